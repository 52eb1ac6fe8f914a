//! A request on its way to becoming a job.

use cuzk_filecoin::{Error, Kind, Request};
use prost::Message;

use crate::proto::SubmitProofRequest;
use crate::wire::job_id::JobId;
use crate::wire::refusal::Reason;

/// Of a caller's `request_id`, this many characters are kept.
const LONGEST_REQUEST_ID: usize = 200;

/// What the log and the status call a job.
#[derive(Clone)]
pub(crate) struct JobName {
    pub(crate) id: JobId,
    pub(crate) kind: Kind,
    pub(crate) request_id: String,
    pub(crate) miner: u64,
}

/// A request with its job's id.
pub(crate) struct Submission {
    pub(crate) id: JobId,
    pub(crate) request: Request,
    /// Who has sent it, for the log.
    pub(super) caller: String,
    /// What goes into the journal, if the job is to survive a restart.
    pub(super) encoded: Option<Vec<u8>>,
}

impl Submission {
    /// It hashes the whole request.
    pub(crate) fn new(
        wire: SubmitProofRequest,
        caller: String,
        is_durable: bool,
    ) -> Result<Self, Error> {
        let encoded = is_durable.then(|| wire.encode_to_vec());
        let mut request = Request::try_from(wire)?;
        let id = JobId::of(&request);
        request.tag = Some(id.0);
        request.label = request.label.chars().take(LONGEST_REQUEST_ID).collect();
        Ok(Self { id, request, caller, encoded })
    }

    pub(crate) fn name(&self) -> JobName {
        let Request { kind, label, miner_id, .. } = &self.request;
        JobName { id: self.id, kind: *kind, request_id: label.clone(), miner: *miner_id }
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.encoded.is_some()
    }
}

/// Why a request did not become a job.
pub(crate) enum Refusal {
    /// The request is at fault.
    Invalid(Error),
    /// The daemon cannot take it now. If that will pass, `submission` can be tried again, though not durably.
    Busy { reason: Reason, message: String, submission: Option<Box<Submission>> },
}
