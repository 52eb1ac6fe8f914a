//! The latest jobs that have failed, for the status page.

use std::collections::VecDeque;
use std::time::Instant;

use cuzk_filecoin::{Error, Kind};
use parking_lot::Mutex;

use super::identity::split_label;

const FAILURES_KEPT: usize = 20;
/// A WindowPoSt's error can list thousands of sectors. The log has them all.
const CAUSE_CHARS: usize = 500;

#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) job_id: String,
    pub(crate) request_id: String,
    pub(crate) kind: Kind,
    pub(crate) at: Instant,
    pub(crate) cause: String,
}

#[derive(Default)]
pub(super) struct RecentFailures(Mutex<VecDeque<Failure>>);

impl RecentFailures {
    /// `label` is that of the job's request.
    pub(super) fn push(&self, kind: Kind, label: &str, error: &Error) {
        let (job_id, request_id) = split_label(label);
        let cause = error.to_string().chars().take(CAUSE_CHARS).collect();
        let failure = Failure {
            job_id: job_id.into(),
            request_id: request_id.into(),
            kind,
            at: Instant::now(),
            cause,
        };
        let mut failures = self.0.lock();
        failures.push_front(failure);
        failures.truncate(FAILURES_KEPT);
    }

    /// Newest first.
    pub(super) fn list(&self) -> Vec<Failure> {
        self.0.lock().iter().cloned().collect()
    }
}
