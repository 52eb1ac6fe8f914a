//! Folders for keys, and the room on their disks.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use cuzk_filecoin::internal::check_links;

/// Every user can add files, and delete only their own.
const SHARED: u32 = 0o1777;

/// Makes the folder unless it is there. In a place that is everyone's, as `/var/tmp` is, so is the folder: Curio could
/// have made it too, and will want to write to it.
pub(crate) fn create_folder(dir: &Path) -> Result<()> {
    let create = || {
        check_links(dir)?;
        if dir.try_exists()? {
            return Ok(());
        }
        fs::create_dir_all(dir)?;
        if dir.join("..").metadata()?.mode() & SHARED == SHARED {
            fs::set_permissions(dir, Permissions::from_mode(SHARED))?;
        }
        io::Result::Ok(())
    };
    create().with_context(|| format!("cannot use {}", dir.display()))
}

/// What is free where `path` is. A file system that does not know its size, as some over FUSE do not, gives `None`.
pub(crate) fn free_bytes(path: &Path) -> Result<Option<ByteSize>> {
    let disk =
        rustix::fs::statvfs(path).with_context(|| format!("cannot measure {}", path.display()))?;
    Ok((disk.f_blocks > 0).then(|| ByteSize(disk.f_bavail.saturating_mul(disk.f_frsize))))
}

/// What one file system has to hold.
pub(crate) struct Demand {
    /// A folder on it.
    pub(crate) dir: PathBuf,
    pub(crate) needed: ByteSize,
}

/// Sums the bytes that are to be written at each path, which need not exist, by file system.
pub(crate) fn demands(files: &[(PathBuf, u64)]) -> Result<Vec<Demand>> {
    let mut by_device = BTreeMap::new();
    for (path, bytes) in files.iter().filter(|(_, bytes)| *bytes > 0) {
        let path = std::path::absolute(path)?;
        let dir = path.ancestors().find(|dir| dir.is_dir()).unwrap_or(Path::new("/"));
        let new = || Demand { dir: dir.into(), needed: ByteSize(0) };
        by_device.entry(dir.metadata()?.dev()).or_insert_with(new).needed += *bytes;
    }
    Ok(by_device.into_values().collect())
}
