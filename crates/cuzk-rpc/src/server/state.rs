//! What a server's calls share. It is there before the service is, so that a starting daemon answers at once.

use std::sync::Arc;

use cuzk_filecoin::Kind;
use tokio::sync::SetOnce;
use tonic::Status;

use crate::counters::Counters;
use crate::jobs::Jobs;
use crate::server::admission::Admission;
use crate::wire::error_status;
use crate::wire::refusal::Reason;

pub(crate) struct ServerState {
    pub(crate) build: String,
    pub(crate) admission: Admission,
    pub(crate) counters: Arc<Counters>,
    /// Set once the devices are open and the journal is read. Calls wait for it.
    pub(crate) jobs: SetOnce<Arc<Jobs>>,
}

impl ServerState {
    /// Logs and counts a refusal, and returns what its caller gets.
    pub(crate) fn refuse(&self, kind: Option<Kind>, reason: Reason, message: String) -> Status {
        let name = kind.map(tracing::field::display);
        tracing::warn!(kind = name, reason = reason.label(), "refused a call: {message}");
        self.counters.count_refusal(kind, reason);
        error_status::of_refusal(reason, message)
    }
}
