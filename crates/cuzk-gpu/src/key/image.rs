//! A key file's bytes in host memory.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Key;
use super::file::KeyFile;
use crate::cuda::HostBuffer;
use crate::threads::in_parallel;
use crate::{Error, Prover};

/// Bytes that a thread reads at a time.
const READ: usize = 16 << 20;

/// A key file in host memory, pinned if the prover that read it has a card. Any prover can load it.
pub struct KeyImage {
    pub(super) path: PathBuf,
    pub(super) bytes: HostBuffer<u8>,
}

impl KeyImage {
    pub(crate) fn read(prover: &Prover, path: &Path) -> Result<Self, Error> {
        let file = KeyFile::open(path)?;
        let mut bytes = HostBuffer::new(prover.context(), file.len as usize)?;
        let advance = prover.progress.step("reading the key", bytes.len());
        in_parallel(bytes.chunks_mut(READ).enumerate(), |chunks| {
            for (index, chunk) in chunks {
                file.read_at((index * READ) as u64, chunk)?;
                advance(chunk.len());
            }
            Ok(())
        })?;
        Ok(Self { path: path.into(), bytes })
    }

    /// For benchmarks: what the file at `path` would hold if `key` were written there.
    #[doc(hidden)]
    pub fn of(prover: &Prover, key: &Key, path: &Path) -> Result<Self, Error> {
        let mut bytes = HostBuffer::new(prover.context(), super::file::length(key))?;
        key.write(&mut bytes[..])?;
        Ok(Self { path: path.into(), bytes })
    }
}

impl fmt::Debug for KeyImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyImage").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Where a key is loaded from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum KeySource<'a> {
    /// A file.
    File(&'a Path),
    /// Host memory.
    Image(&'a KeyImage),
}
