//! The latest jobs that have failed, for the status page.

use std::collections::VecDeque;
use std::time::Instant;

use cuzk_filecoin::Error;
use parking_lot::Mutex;

use super::submission::JobName;

const FAILURES_KEPT: usize = 20;
/// A WindowPoSt's error can list thousands of sectors. The log has them all.
const CAUSE_CHARS: usize = 500;

#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) job: JobName,
    pub(crate) at: Instant,
    pub(crate) cause: String,
}

#[derive(Default)]
pub(super) struct RecentFailures(Mutex<VecDeque<Failure>>);

impl RecentFailures {
    pub(super) fn push(&self, job: JobName, error: &Error) {
        let cause = error.to_string().chars().take(CAUSE_CHARS).collect();
        let mut failures = self.0.lock();
        failures.push_front(Failure { job, at: Instant::now(), cause });
        failures.truncate(FAILURES_KEPT);
    }

    /// Newest first.
    pub(super) fn list(&self) -> Vec<Failure> {
        self.0.lock().iter().cloned().collect()
    }
}
