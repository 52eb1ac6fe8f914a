//! A key file's bytes in host memory.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Key;
use super::file::KeyFile;
use crate::cuda::HostBuffer;
use crate::threads::in_parallel;
use crate::{Error, Prover};

/// Bytes that a thread reads at a time.
const READ: usize = 16 << 20;

/// A key file in host memory, pinned if the prover that read it has a card. Any prover can load it,
/// and a key that streams from it keeps its memory.
pub struct KeyImage {
    pub(super) path: PathBuf,
    pub(super) bytes: Arc<HostBuffer<u8>>,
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
        Ok(Self { path: path.into(), bytes: bytes.into() })
    }

    /// The `len` bytes that `write` writes.
    pub(super) fn written(
        prover: &Prover,
        path: &Path,
        len: usize,
        write: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut bytes = HostBuffer::new(prover.context(), len)?;
        write(&mut &mut bytes[..])?;
        Ok(Self { path: path.into(), bytes: bytes.into() })
    }

    /// For benchmarks: what the file at `path` would hold if `key` were written there.
    #[doc(hidden)]
    pub fn of(prover: &Prover, key: &Key, path: &Path) -> Result<Self, Error> {
        Self::written(prover, path, super::file::length(&key.vk, key.footprint()), |out| {
            key.write(out)
        })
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
