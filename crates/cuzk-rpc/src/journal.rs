//! Accepted jobs on disk: `ID.request` until a job ends, and `ID.result` from then on. Each holds a
//! message of the protocol.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use cuzk_synth::internal::StoredFile;
use prost::Message;

use crate::proto::{AwaitProofResponse, SubmitProofRequest};

const FORMAT_VERSION: u32 = 1;
/// A younger temporary file may be that of another daemon with the same directory.
const LONGEST_WRITE: Duration = Duration::from_secs(600);
const REQUEST: &str = "request";
const RESULT: &str = "result";

pub(crate) struct Journal(pub(crate) PathBuf);

/// A lock on a request's file. Another daemon with the same directory leaves that job alone.
pub(crate) struct Claim {
    _file: File,
}

impl Journal {
    fn file(&self, id: &str, extension: &str) -> StoredFile {
        let path = self.0.join(format!("{id}.{extension}"));
        StoredFile { path, version: FORMAT_VERSION, identity: format!("job {id} {extension}") }
    }

    fn ids(&self, extension: &str) -> Vec<(String, SystemTime)> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut ids = Vec::from_iter(entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let id = name.strip_suffix(extension)?.strip_suffix('.')?;
            Some((id.to_owned(), entry.metadata().ok()?.modified().ok()?))
        }));
        ids.sort_by_key(|(_, written)| *written);
        ids
    }

    /// `request` is an encoded `SubmitProofRequest`.
    pub(crate) fn accept(&self, id: &str, request: &[u8]) -> io::Result<Claim> {
        let stored = self.file(id, REQUEST);
        stored.write(request)?;
        let file = File::open(stored.path)?;
        // If that fails, the worst is that two daemons prove the job.
        file.try_lock().ok();
        Ok(Claim { _file: file })
    }

    /// After an error the request stays, and the next start proves it again.
    pub(crate) fn end(&self, result: &AwaitProofResponse) -> io::Result<()> {
        self.file(&result.job_id, RESULT).write(&result.encode_to_vec())?;
        fs::remove_file(self.file(&result.job_id, REQUEST).path).ok();
        Ok(())
    }

    pub(crate) fn forget(&self, id: &str) {
        fs::remove_file(self.file(id, RESULT).path).ok();
    }

    /// Removes the temporary files of daemons that were killed while they wrote one.
    pub(crate) fn remove_half_written(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|about| about.modified())
                .ok()
                .and_then(|at| at.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(".tmp") && age > Some(LONGEST_WRITE)
            {
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    /// The results, each with the time of its job's end.
    pub(crate) fn results(&self) -> impl Iterator<Item = (AwaitProofResponse, SystemTime)> {
        self.ids(RESULT).into_iter().filter_map(|(id, written)| {
            let bytes = self.file(&id, RESULT).read()?;
            Some((AwaitProofResponse::decode(&bytes[..]).ok()?, written))
        })
    }

    /// Claims the unfinished jobs that no live daemon has, oldest first.
    pub(crate) fn unfinished(&self) -> Vec<(String, Claim)> {
        let claim = |(id, _): (String, _)| {
            let file = File::open(self.file(&id, REQUEST).path).ok()?;
            file.try_lock().ok()?;
            Some((id, Claim { _file: file }))
        };
        self.ids(REQUEST).into_iter().filter_map(claim).collect()
    }

    /// `None` if its file is damaged.
    pub(crate) fn request(&self, id: &str) -> Option<SubmitProofRequest> {
        SubmitProofRequest::decode(&self.file(id, REQUEST).read()?[..]).ok()
    }
}
