//! A request on its way to becoming a job.

use cuzk_filecoin::{Error, Request};
use prost::Message;

use super::identity::{job_id, label};
use crate::proto::SubmitProofRequest;
use crate::refusal::Reason;

/// A request with its job's id.
pub(crate) struct Submission {
    pub(super) id: String,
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
        let id = job_id(&request);
        request.label = label(&id, &request.label);
        Ok(Self { id, request, caller, encoded })
    }
}

/// Why a request did not become a job.
pub(crate) enum Refusal {
    /// The request is at fault.
    Invalid(Error),
    /// The daemon cannot take it now. If that will pass, `submission` can be tried again, though not durably.
    Busy { reason: Reason, message: String, submission: Option<Box<Submission>> },
}
