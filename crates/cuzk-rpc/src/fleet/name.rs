//! A worker's name: its host's, and an id that it keeps across restarts.
//!
//! Each id is the name of an empty file in the state directory, which the worker that has the id keeps locked. So
//! workers that share a host name, a process id or a state directory still differ.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

/// The directory of the ids. Its name has the version of this format.
const IDS_DIR: &str = "workers-1";

pub(super) struct WorkerName {
    pub(super) text: String,
    /// The id's file, whose lock keeps other workers from taking the id.
    _lock: Option<File>,
}

impl WorkerName {
    /// Takes an id that `state_dir` has free, or else `new_id`. Without a directory that can be written, the name
    /// lasts only as long as the process.
    pub(super) fn claim(state_dir: Option<&Path>, new_id: &str) -> Self {
        let mut id = new_id.to_owned();
        let mut lock = None;
        if let Some(dir) = state_dir {
            match claim_id(&dir.join(IDS_DIR), new_id) {
                Ok((claimed, file)) => {
                    id = claimed;
                    lock = Some(file);
                }
                Err(error) => {
                    tracing::warn!(dir = %dir.display(), %error, "cannot keep the worker's name");
                }
            }
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { text: format!("{host}:{id}"), _lock: lock }
    }
}

/// Locks the first free id in `dir`, or else `new_id`, and returns it with its locked file.
fn claim_id(dir: &Path, new_id: &str) -> io::Result<(String, File)> {
    fs::create_dir_all(dir)?;
    // Workers that start together claim their ids one at a time.
    let dir_lock = File::open(dir)?;
    dir_lock.lock()?;
    let names = fs::read_dir(dir)?.flatten().filter_map(|file| file.file_name().into_string().ok());
    let mut ids = Vec::from_iter(names);
    ids.sort();
    for id in ids.into_iter().chain([new_id.into()]) {
        let file = File::create(dir.join(&id))?;
        match file.try_lock() {
            Ok(()) => return Ok((id, file)),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other("every id is taken"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_takes_the_id_that_the_first_release_has_left() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("workers-1")).unwrap();
        File::create(dir.path().join("workers-1/3f9c01ab")).unwrap();
        assert!(WorkerName::claim(Some(dir.path()), "new").text.ends_with(":3f9c01ab"));
    }

    #[test]
    fn workers_with_one_process_id_differ_and_a_name_outlives_its_worker() {
        let dir = tempfile::tempdir().unwrap();
        let claim = |new_id| WorkerName::claim(Some(dir.path()), new_id);
        let first = claim("a");
        let second = claim("b");
        assert!(first.text.ends_with(":a") && second.text.ends_with(":b"));
        drop(second);
        assert!(claim("c").text.ends_with(":b"));

        let not_a_directory = dir.path().join(IDS_DIR).join("a");
        assert!(WorkerName::claim(Some(&not_a_directory), "d").text.ends_with(":d"));
    }
}
