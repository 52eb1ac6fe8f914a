//! The lock that Curio and Lotus hold while they download keys: a POSIX lock on the whole of an empty `fetch.lock`,
//! which its holder removes at the end.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, fcntl_lock};

pub(super) struct DirectoryLock {
    path: PathBuf,
    _file: File,
}

impl DirectoryLock {
    /// Waits for any other holder.
    pub(super) fn take(dir: &Path) -> Result<Self> {
        let path = dir.join("fetch.lock");
        let cannot = || format!("cannot lock {}", path.display());
        loop {
            let file = File::create(&path).with_context(cannot)?;
            if fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
                tracing::info!("waiting for the program that holds {}", path.display());
                fcntl_lock(&file, FlockOperation::LockExclusive).with_context(cannot)?;
            }
            // The last holder may have removed the file that is locked now.
            let locked = file.metadata().with_context(cannot)?.ino();
            if path.metadata().is_ok_and(|named| named.ino() == locked) {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
