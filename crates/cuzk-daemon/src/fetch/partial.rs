//! Unfinished downloads.
//!
//! A key's first is `NAME.partial`. When a gateway's reply does not continue it, only the digest of a whole file can
//! tell which is wrong. So it stays, and the reply goes to `NAME.partial.1`, and so on.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use cuzk_gpu::Progress;
use rustix::fs::OFlags;

/// The name of a `key`'s unfinished download with this `index`.
pub(super) fn partial_path(key: &Path, index: usize) -> PathBuf {
    match index {
        0 => key.with_added_extension("partial"),
        _ => key.with_added_extension(format!("partial.{index}")),
    }
}

/// The start of a file on the disk, with its hash so far. One that is left empty is deleted.
pub(super) struct Partial {
    path: PathBuf,
    file: File,
    pub(super) mark: Mark,
}

/// How far a download has got.
#[derive(Clone, Default)]
pub(super) struct Mark {
    pub(super) len: u64,
    hasher: blake2b_simd::State,
}

impl Partial {
    pub(super) fn open(path: PathBuf, progress: &Progress) -> Result<Self> {
        let open = || {
            let mut options = File::options();
            // Other users may write to the folder, and a link of theirs must not lead anywhere.
            options
                .read(true)
                .append(true)
                .create(true)
                .custom_flags(OFlags::NOFOLLOW.bits() as i32);
            let mut file = options.open(&path)?;
            let mut mark = Mark { len: file.metadata()?.len(), ..Mark::default() };
            let advance = progress.step("reading what is downloaded already", mark.len as usize);
            while let read @ 1.. = io::copy(&mut (&mut file).take(64 << 20), &mut mark.hasher)? {
                advance(read as usize);
            }
            io::Result::Ok((file, mark))
        };
        let (file, mark) = open().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, file, mark })
    }

    pub(super) fn has_digest(&self, digest: &str) -> bool {
        self.mark.hasher.finalize().to_hex()[..32] == *digest
    }

    /// Takes the `bytes` that a gateway has at `position`, which is not past the end. It returns `false` and changes
    /// nothing if the file has others there.
    pub(super) fn extend(&mut self, position: u64, bytes: &[u8]) -> Result<bool> {
        let (known, new) =
            bytes.split_at((self.mark.len - position).min(bytes.len() as u64) as usize);
        let cannot = || format!("cannot use {}", self.path.display());
        let mut own = vec![0; known.len()];
        self.file.read_exact_at(&mut own, position).with_context(cannot)?;
        if own != known {
            return Ok(false);
        }
        self.file.write_all(new).with_context(cannot)?;
        self.mark.hasher.update(new);
        self.mark.len += new.len() as u64;
        Ok(true)
    }

    pub(super) fn go_back_to(&mut self, mark: Mark) -> io::Result<()> {
        self.mark = mark;
        self.file.set_len(self.mark.len)
    }

    /// Fails if the disk is known to lack room for a file of `total` bytes.
    pub(super) fn check_room(&self, total: u64) -> Result<()> {
        let needed = ByteSize(total.saturating_sub(self.mark.len));
        let free = crate::disk::free_bytes(&self.path)?.unwrap_or(needed);
        ensure!(needed <= free, "it needs {needed} more, and its disk has {free} free");
        Ok(())
    }

    /// Makes this the `key`, for every user to read, and deletes the key's other downloads.
    pub(super) fn publish(self, key: &Path) -> Result<()> {
        // Only the file's owner can, and some file systems have no modes.
        self.file.set_permissions(Permissions::from_mode(0o644)).ok();
        self.file.sync_all()?;
        let is_there = |path: &PathBuf| path.exists();
        let all = Vec::from_iter((0..).map(|index| partial_path(key, index)).take_while(is_there));
        fs::rename(&self.path, key).with_context(|| format!("cannot replace {}", key.display()))?;
        all.iter().for_each(|other| drop(fs::remove_file(other)));
        Ok(())
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if self.mark.len == 0 {
            fs::remove_file(&self.path).ok();
        }
    }
}
