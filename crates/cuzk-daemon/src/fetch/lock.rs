//! The lock that Curio and Lotus hold while they download keys, maybe as other users: a POSIX lock on the whole of an
//! empty `fetch.lock`, which its holder removes at the end.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, OFlags, fcntl_lock};

pub(super) struct Lock {
    /// `None` if the lock is shared, and so is not this process's to remove.
    path: Option<PathBuf>,
    _file: File,
}

impl Lock {
    /// Waits for any other holder. There is no lock if the folder has none, and this user cannot write there.
    pub(super) fn take(dir: &Path) -> Result<Option<Self>> {
        use FlockOperation::*;
        let path = dir.join("fetch.lock");
        let cannot = || format!("cannot lock {}", path.display());
        let open = |may_write: bool| {
            let mut options = File::options();
            options.read(true).write(may_write).create(may_write);
            options.custom_flags(OFlags::NOFOLLOW.bits() as i32).open(&path)
        };
        loop {
            // Another user's file can only be read. A shared lock on that still keeps its owner waiting.
            let (file, is_exclusive) = match open(true).map_err(|_| open(false)) {
                Ok(file) => (file, true),
                Err(Ok(file)) => (file, false),
                Err(Err(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(Err(error)) => return Err(error).with_context(cannot),
            };
            let (at_once, in_turn) = match is_exclusive {
                true => (NonBlockingLockExclusive, LockExclusive),
                false => (NonBlockingLockShared, LockShared),
            };
            if fcntl_lock(&file, at_once).is_err() {
                tracing::info!("waiting for the program that holds {}", path.display());
                fcntl_lock(&file, in_turn).with_context(cannot)?;
            }
            // The last holder may have removed the file that is locked now.
            let locked = file.metadata().with_context(cannot)?.ino();
            if path.metadata().is_ok_and(|named| named.ino() == locked) {
                // Curio opens it for writing, also after a crash has left it.
                file.set_permissions(Permissions::from_mode(0o666)).ok();
                return Ok(Some(Self { path: is_exclusive.then_some(path), _file: file }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.path.as_ref().map(fs::remove_file);
    }
}
