//! Whether a daemon or a worker is using a state directory. Each holds a shared lock on a file there, which the system
//! lifts when the process ends.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use cuzk_filecoin::Config;

fn lock_path(state_dir: &Path) -> PathBuf {
    state_dir.join("running.lock")
}

/// Counts this process as running until the result is dropped. A daemon also serves where it can lock nothing.
pub(crate) fn announce(config: &Config) -> Vec<File> {
    let own = lock_path(&config.state_dir);
    fs::create_dir_all(&config.state_dir).ok();
    File::create_new(&own).ok();
    // systemd-tmpfiles deletes old files from these two places, but spares a folder that is locked.
    let is_cleaned =
        |dir: &&PathBuf| ["/tmp", "/var/tmp"].iter().any(|place| dir.starts_with(place));
    let dirs = [&config.params_dir, &config.state_dir].into_iter().chain(&config.derived_dir);
    let files = dirs.filter(is_cleaned).chain([&own]).filter_map(|path| File::open(path).ok());
    files.filter(|file| file.try_lock_shared().is_ok()).collect()
}

pub(crate) fn is_daemon_running(state_dir: &Path) -> bool {
    let file = File::options().write(true).open(lock_path(state_dir));
    file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}
