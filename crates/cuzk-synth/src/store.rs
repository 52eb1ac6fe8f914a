use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAGIC: &[u8; 4] = b"cuzk";
const CHECKSUM_LEN: usize = 32;
const HEADER_LEN: usize = MAGIC.len() + size_of::<u32>() + CHECKSUM_LEN;
/// Starts the names of temporary files. An embedder may keep a file in a directory that other programs use.
const TEMPORARY: &str = ".tmp-cuzk-";
/// A writer locks its temporary file just after it has created it. This covers the moment between.
const TIME_TO_LOCK: Duration = Duration::from_secs(1);

/// A file that cuzk keeps: `cuzk`, the format version as a little-endian u32, a BLAKE2b-256 checksum, and the
/// payload. The checksum also covers `identity`, so a file made for anything else does not open.
#[derive(Clone, Debug)]
pub struct StoredFile {
    /// Where the file is.
    pub path: PathBuf,
    /// The version of the payload's format.
    pub version: u32,
    /// Everything that the payload depends on.
    pub identity: String,
}

impl StoredFile {
    /// The payload, or `None` if the file is missing, damaged, outdated or someone else's.
    pub fn read(&self) -> Option<Vec<u8>> {
        let warn = |error: &io::Error| {
            if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
                tracing::warn!(path = %self.path.display(), %error, "ignoring a file that cannot be read");
            }
        };
        let mut bytes = fs::read(&self.path).inspect_err(warn).ok()?;
        if !self.is_valid(&bytes) {
            tracing::warn!(path = %self.path.display(), "ignoring a damaged or outdated file");
            return None;
        }
        bytes.drain(..HEADER_LEN);
        Some(bytes)
    }

    /// The first `len` bytes of the payload at most. Nothing is checked, so they are only a hint of what it holds.
    pub fn peek(&self, len: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let file = fs::File::open(&self.path).ok()?;
        file.take((HEADER_LEN + len) as u64).read_to_end(&mut bytes).ok()?;
        bytes.get(HEADER_LEN..).map(Vec::from)
    }

    /// Whether the file can be read, and is neither valid nor of a later version.
    pub fn is_damaged(&self) -> bool {
        fs::read(&self.path).is_ok_and(|bytes| {
            let version = bytes.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk());
            let is_later =
                version.is_some_and(|&version| u32::from_le_bytes(version) > self.version);
            !is_later && !self.is_valid(&bytes)
        })
    }

    fn is_valid(&self, bytes: &[u8]) -> bool {
        bytes
            .split_at_checked(HEADER_LEN)
            .is_some_and(|(header, payload)| header == self.header(payload))
    }

    /// Removes from `dir` the temporary files of writers that were killed.
    pub fn remove_half_written(dir: &Path) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        for entry in entries
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(TEMPORARY.as_bytes()))
        {
            let Ok(file) = fs::File::open(entry.path()) else { continue };
            let written = file.metadata().and_then(|about| about.modified());
            let is_old = written.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > TIME_TO_LOCK));
            if is_old && file.try_lock().is_ok() {
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    /// Replaces the file atomically and durably, creating its directory if need be. Only its owner can read it.
    pub fn write(&self, payload: &[u8]) -> io::Result<()> {
        self.write_with_mode(payload, 0o600)
    }

    /// Replaces a cache, which any user can read. One user may fill a cache that another then runs with.
    pub fn write_shared(&self, payload: &[u8]) -> io::Result<()> {
        self.write_with_mode(payload, 0o644)
    }

    fn write_with_mode(&self, payload: &[u8], mode: u32) -> io::Result<()> {
        let dir = self.path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(dir)?;
        Self::remove_half_written(dir);
        let mut file = tempfile::Builder::new()
            .prefix(TEMPORARY)
            .permissions(fs::Permissions::from_mode(mode))
            .tempfile_in(dir)?;
        // On a file system without locks, nobody can lock the file to remove it either.
        file.as_file().try_lock().ok();
        file.write_all(&self.header(payload))?;
        file.write_all(payload)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        fs::File::open(dir)?.sync_all()
    }

    /// Replaces a cache for a caller that can do without it, so failure is only a warning.
    pub fn write_or_warn(&self, payload: &[u8]) {
        if let Err(error) = self.write_shared(payload) {
            tracing::warn!(path = %self.path.display(), %error, "cannot write the cache");
        }
    }

    fn header(&self, payload: &[u8]) -> Vec<u8> {
        let checksum = blake2b_simd::Params::new()
            .hash_length(CHECKSUM_LEN)
            .to_state()
            .update(&(self.identity.len() as u64).to_le_bytes())
            .update(self.identity.as_bytes())
            .update(payload)
            .finalize();
        [MAGIC, &self.version.to_le_bytes(), checksum.as_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_intact_file_of_the_same_version_and_identity_opens() {
        let dir = tempfile::tempdir().unwrap();
        let file =
            StoredFile { path: dir.path().join("new/file"), version: 1, identity: "mine".into() };
        assert_eq!(file.read(), None);
        file.write(b"payload").unwrap();
        assert_eq!(file.read().unwrap(), b"payload");
        assert_eq!(file.peek(3).unwrap(), b"pay");

        let newer = StoredFile { version: 2, ..file.clone() };
        let foreign = StoredFile { identity: "other".into(), ..file.clone() };
        assert_eq!((newer.read(), foreign.read()), (None, None));
        let older = StoredFile { version: 0, ..file.clone() };
        assert_eq!([&file, &older, &foreign].map(StoredFile::is_damaged), [false, false, true]);

        let good = fs::read(&file.path).unwrap();
        for index in 0..good.len() {
            let mut flipped = good.clone();
            flipped[index] ^= 1;
            for damaged in [&flipped[..], &good[..index]] {
                fs::write(&file.path, damaged).unwrap();
                assert_eq!(file.read(), None);
            }
        }
    }

    #[test]
    fn a_write_removes_what_killed_writers_left_and_no_other_file() {
        let dir = tempfile::tempdir().unwrap();
        let names = [".tmp-cuzk-dead", ".tmp-cuzk-live", ".tmpForeign"];
        let [_dead, live, _foreign] = names.map(|name| {
            let file = fs::File::create(dir.path().join(name)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
            file
        });
        live.lock().unwrap();
        let file = StoredFile { path: dir.path().join("file"), version: 1, identity: "".into() };
        file.write(b"").unwrap();
        assert_eq!(names.map(|name| dir.path().join(name).exists()), [false, true, true]);
    }
}
