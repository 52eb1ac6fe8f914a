//! The directory in which a derivation keeps its unfinished key and its intermediate vectors.
//!
//! A pass counts as finished once its output is on the disk and the record says so. Within a pass, a tile is
//! finished if its blocks pass their checksums. So nothing else has to be written in order.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use blstrs::G1Affine;
use cuzk_synth::internal::StoredFile;

use crate::Error;
use crate::key::{Blocks, DerivedFile, Header, Shift, cannot_write};

/// Raise this when the passes change, so that an unfinished derivation starts again.
const FORMAT_VERSION: u32 = 1;
const KEY: &str = "key";

/// A derivation's directory. Its user has the [`Turn`].
pub(super) struct Workshop {
    dir: PathBuf,
    header: Header,
    record: StoredFile,
    pub(super) key: DerivedFile,
}

/// The directory for a derivation whose result goes to `out`.
fn dir_for(out: &Path) -> PathBuf {
    out.with_added_extension("partial")
}

/// The room that an unfinished derivation for `out` takes on its disk.
pub(super) fn held_bytes(out: &Path) -> u64 {
    let files = fs::read_dir(dir_for(out)).into_iter().flatten().flatten();
    files.flat_map(|file| file.metadata()).map(|about| about.blocks() * 512).sum()
}

fn open_file(path: &Path) -> Result<File, Error> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).open(path);
    opened.map_err(cannot_write(path))
}

fn remove_files(dir: &Path) -> Result<(), Error> {
    let remove_all = || fs::read_dir(dir)?.try_for_each(|file| fs::remove_file(file?.path()));
    remove_all().map_err(cannot_write(dir))
}

/// The right to derive into one file. It is a lock on a plain file that is open for writing, since NFS keeps a lock on
/// a directory within each host.
pub(super) struct Turn {
    path: PathBuf,
    _lock: File,
    /// Whether another derivation had it first.
    pub(super) has_waited: bool,
}

impl Turn {
    /// Waits until no other process is deriving into `out`.
    pub(super) fn take(out: &Path) -> Result<Self, Error> {
        let path = out.with_added_extension("lock");
        fs::create_dir_all(path.with_file_name("")).map_err(cannot_write(out))?;
        let mut has_waited = false;
        loop {
            let file = open_file(&path)?;
            if let Err(error) = file.try_lock() {
                if matches!(error, TryLockError::WouldBlock) {
                    tracing::info!("waiting for another derivation of {}", out.display());
                }
                has_waited = true;
                file.lock().map_err(cannot_write(&path))?;
            }
            // The last holder removes the file, and a lock on that one keeps nobody out.
            let inode = |about: fs::Metadata| about.ino();
            if path.metadata().map(inode).ok() == file.metadata().map(inode).ok() {
                return Ok(Self { path, _lock: file, has_waited });
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

impl Workshop {
    /// Opens the directory for `out`, and returns it with the number of its finished passes. What any other
    /// derivation has left there is removed.
    pub(super) fn open(
        out: &Path,
        header: Header,
        shift: &Shift,
        tile: usize,
    ) -> Result<(Self, usize), Error> {
        let dir = dir_for(out);
        fs::create_dir_all(&dir).map_err(cannot_write(&dir))?;
        let inputs =
            blake2b_simd::blake2b(&[header.to_bytes(), shift.to_bytes()].concat()).to_hex();
        let identity = format!("derivation of {inputs} in tiles of {tile}");
        let record =
            StoredFile { path: dir.join("finished-passes"), version: FORMAT_VERSION, identity };
        let finished = match record.read().as_deref() {
            Some(&[finished]) => finished.into(),
            _ => {
                remove_files(&dir)?;
                record.write(&[0]).map_err(cannot_write(&record.path))?;
                0
            }
        };
        let path = dir.join(KEY);
        let key = DerivedFile::begin(open_file(&path)?, &path, &header, shift)?;
        Ok((Self { dir, header, record, key }, finished))
    }

    /// Whether `path` is one of its files.
    pub(super) fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.dir)
    }

    /// The intermediate vector called `name`, which has a point for each row of the domain.
    pub(super) fn vector(&self, name: &'static str) -> Result<Blocks, Error> {
        let path = self.dir.join(name);
        let len = self.header.domain * size_of::<G1Affine>();
        Ok(self.header.blocks(&open_file(&path)?.into(), &path, name, 0, len))
    }

    /// Frees an intermediate vector's room, if it has any.
    pub(super) fn remove_vector(&self, name: &str) {
        fs::remove_file(self.dir.join(name)).ok();
    }

    /// Records that `finished` passes are done, of which the last has written `output`.
    pub(super) fn finish_pass(&self, output: &Blocks, finished: usize) -> Result<(), Error> {
        output.sync().map_err(cannot_write(&output.path))?;
        self.record.write(&[finished as u8]).map_err(cannot_write(&self.record.path))
    }

    /// Moves the finished key to `out`, and removes the directory.
    pub(super) fn publish(self, out: &Path) -> Result<(), Error> {
        // A crash before the directory is gone must not leave a record of passes whose key has left.
        fs::remove_file(&self.record.path).map_err(cannot_write(&self.record.path))?;
        let parent = self.dir.join("..");
        let publish = || {
            self.key.h.sync()?;
            fs::rename(self.dir.join(KEY), out)?;
            File::open(parent)?.sync_all()
        };
        publish().map_err(cannot_write(out))?;
        self.discard()
    }

    /// Removes the directory, so that the next derivation starts again.
    pub(super) fn discard(self) -> Result<(), Error> {
        remove_files(&self.dir)?;
        fs::remove_dir(&self.dir).map_err(cannot_write(&self.dir))
    }
}
