use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

const MAGIC: &[u8; 4] = b"cuzk";
const CHECKSUM_LEN: usize = 32;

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
        let mut bytes = fs::read(&self.path).ok()?;
        let header_len = MAGIC.len() + size_of::<u32>() + CHECKSUM_LEN;
        let split = bytes.split_at_checked(header_len);
        if split.is_none_or(|(header, payload)| header != self.header(payload)) {
            tracing::warn!(path = %self.path.display(), "ignoring a damaged or outdated file");
            return None;
        }
        bytes.drain(..header_len);
        Some(bytes)
    }

    /// Replaces the file atomically and durably, creating its directory if need be.
    pub fn write(&self, payload: &[u8]) -> io::Result<()> {
        let dir = self.path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(&self.header(payload))?;
        file.write_all(payload)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        fs::File::open(dir)?.sync_all()
    }

    /// Like [`Self::write`], for callers that work without the cache: failure is only a warning.
    pub fn write_or_warn(&self, payload: &[u8]) {
        if let Err(error) = self.write(payload) {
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

        let newer = StoredFile { version: 2, ..file.clone() };
        let foreign = StoredFile { identity: "other".into(), ..file.clone() };
        assert_eq!((newer.read(), foreign.read()), (None, None));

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
}
