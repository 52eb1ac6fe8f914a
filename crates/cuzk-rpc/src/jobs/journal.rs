//! Accepted jobs on disk: `ID.request` until a job ends, and `ID.result` from then on. Each holds a
//! message of the protocol.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use cuzk_filecoin::Request;
use cuzk_synth::internal::StoredFile;
use prost::Message;

use crate::proto::{AwaitProofResponse, SubmitProofRequest};
use crate::wire::job_id::JobId;
use crate::wire::peek::{Method, PEEKED, leading_fields};

const FORMAT_VERSION: u32 = 1;
const REQUEST: &str = "request";
const RESULT: &str = "result";

pub(crate) struct Journal(pub(crate) PathBuf);

/// A lock on a request's file. Another daemon with the same directory leaves that job alone.
pub(crate) struct Claim {
    _file: File,
}

impl Journal {
    fn file(&self, id: JobId, extension: &str) -> StoredFile {
        let path = self.0.join(format!("{id}.{extension}"));
        StoredFile { path, version: FORMAT_VERSION, identity: format!("job {id} {extension}") }
    }

    fn ids(&self, extension: &str) -> Vec<(JobId, SystemTime)> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut ids = Vec::from_iter(entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let id = name.strip_suffix(extension)?.strip_suffix('.')?;
            Some((JobId::parse(id)?, entry.metadata().ok()?.modified().ok()?))
        }));
        ids.sort_by_key(|(_, written)| *written);
        ids
    }

    /// `request` is an encoded `SubmitProofRequest`.
    pub(crate) fn accept(&self, id: JobId, request: &[u8]) -> io::Result<Claim> {
        let stored = self.file(id, REQUEST);
        stored.write(request)?;
        let file = File::open(stored.path)?;
        // If that fails, the worst is that two daemons prove the job.
        file.try_lock().ok();
        Ok(Claim { _file: file })
    }

    /// Puts a job's result in place of its request and of any earlier result. If the result cannot be written,
    /// those two go all the same: the job is then unknown after a restart, but it does not come back.
    pub(crate) fn end(&self, id: JobId, result: &AwaitProofResponse) -> io::Result<()> {
        let stored = self.file(id, RESULT);
        let bytes = result.encode_to_vec();
        let written = stored.write(&bytes);
        fs::remove_file(self.file(id, REQUEST).path).ok();
        written.or_else(|_| {
            self.forget(id);
            // On a full disk, the request has left room.
            stored.write(&bytes)
        })
    }

    pub(crate) fn forget(&self, id: JobId) {
        fs::remove_file(self.file(id, RESULT).path).ok();
    }

    /// Removes what a daemon that was killed has left: temporary files, and the requests of jobs that had ended.
    pub(crate) fn tidy(&self) {
        StoredFile::remove_half_written(&self.0);
        for (id, accepted) in self.ids(REQUEST) {
            let ended = self.file(id, RESULT).path.metadata().and_then(|about| about.modified());
            if ended.is_ok_and(|ended| ended > accepted) {
                fs::remove_file(self.file(id, REQUEST).path).ok();
            }
        }
    }

    /// The results, each with the time of its job's end. Damaged ones are removed.
    pub(crate) fn results(&self) -> impl Iterator<Item = (JobId, AwaitProofResponse, SystemTime)> {
        self.ids(RESULT).into_iter().filter_map(|(id, written)| {
            let stored = self.file(id, RESULT);
            let bytes = stored.read();
            if bytes.is_none() && stored.is_damaged() {
                self.forget(id);
            }
            Some((id, AwaitProofResponse::decode(&bytes?[..]).ok()?, written))
        })
    }

    /// Claims the unfinished jobs that no live daemon has, oldest first.
    pub(crate) fn unfinished(&self) -> Vec<(JobId, Claim)> {
        let claim = |(id, _): (JobId, _)| {
            let file = File::open(self.file(id, REQUEST).path).ok()?;
            file.try_lock().ok()?;
            Some((id, Claim { _file: file }))
        };
        self.ids(REQUEST).into_iter().filter_map(claim).collect()
    }

    /// A request's kind and priority, with none of its payload. It reads only the start of the file.
    pub(crate) fn leading_fields(&self, id: JobId) -> Option<Request> {
        leading_fields(Method::SubmitProof, &self.file(id, REQUEST).peek(PEEKED)?)
    }

    /// `None` if its file is damaged.
    pub(crate) fn request(&self, id: JobId) -> Option<SubmitProofRequest> {
        SubmitProofRequest::decode(&self.file(id, REQUEST).read()?[..]).ok()
    }
}
