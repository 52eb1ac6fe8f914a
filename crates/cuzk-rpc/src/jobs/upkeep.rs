//! What happens to jobs without a caller: recovery, abandonment and expiry.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cuzk_core::Lane;
use cuzk_filecoin::Error;

use super::{Disk, Job, Jobs, Refusal, RunningMark, State, Submission};
use crate::wire::job_id::JobId;

/// Each try reads a whole request from the disk.
const RESUME_INTERVAL: Duration = Duration::from_secs(2);

/// One lane's jobs from the journal that the service does not have yet, oldest first.
#[derive(Default)]
pub(super) struct Resuming {
    jobs: Vec<Arc<Job>>,
    refused: Option<Instant>,
}

impl Jobs {
    /// Takes over what an earlier daemon left in the journal. [`Self::tend`] starts its unfinished jobs.
    pub(crate) fn recover(&self) {
        if self.running_mark.get_or_init(|| RunningMark::set(&self.journal.0)).was_left_behind {
            tracing::warn!("the last daemon did not stop cleanly, so its calls have failed");
        }
        self.journal.tidy();
        for (id, result, ended) in self.journal.results() {
            let job = self.entry(id);
            job.disk.get_or_init(|| Disk::Journal(Lane::Background));
            *job.state.lock() =
                State { ended: Some(ended), kept: Some(result.clone()), ..State::default() };
            job.ending.send_replace(Some(Ok(result)));
        }
        for (id, claim) in self.journal.unfinished() {
            tracing::info!(job_id = id.to_string(), "resuming a job from before the restart");
            let job = self.entry(id);
            let mut state = job.state.lock();
            state.claim = Some(claim);
            state.ended = None;
            drop(state);
            job.ending.send_replace(None);
            let lane =
                self.journal.leading_fields(id).map_or(Lane::Background, |start| start.lane());
            job.disk.get_or_init(|| Disk::Journal(lane));
            self.resuming.lock().entry(lane).or_default().jobs.push(job);
        }
    }

    /// Is called several times a second.
    pub(crate) fn tend(self: &Arc<Self>) {
        self.resume_some();
        let jobs = Vec::from_iter(self.table.lock().values().cloned());
        // Proofs and other endings are bounded apart, so that no failure displaces a proof.
        let (mut proved, mut others) = (Vec::new(), Vec::new());
        for job in jobs {
            let Some(mut state) = job.state.try_lock() else { continue };
            if state.run.is_some() {
                self.stop_if_abandoned(&job, &mut state);
            } else if state.claim.is_none() {
                let ended = if job.has_proof() { &mut proved } else { &mut others };
                ended.push((state.ended, job.id));
            }
        }
        self.expire_oldest(proved);
        self.expire_oldest(others);
    }

    /// Forgets those of the jobs that `ended` too long ago, or are too many.
    fn expire_oldest(&self, mut ended: Vec<(Option<SystemTime>, JobId)>) {
        ended.sort();
        let surplus = ended.len().saturating_sub(self.config.max_results);
        for (rank, (at, id)) in ended.into_iter().enumerate() {
            let age = at.map(|at| at.elapsed().unwrap_or_default());
            if rank < surplus || age.is_none_or(|age| age >= self.config.result_lifetime) {
                self.expire(id, at);
            }
        }
    }

    /// The most urgent lane goes first. Once the service refuses a job, the rest of that lane wait on disk.
    fn resume_some(self: &Arc<Self>) {
        for Resuming { jobs, refused } in self.resuming.lock().values_mut().rev() {
            if refused.is_none_or(|at| at.elapsed() >= RESUME_INTERVAL) {
                let taken = jobs.iter().take_while(|job| self.resume(job)).count();
                jobs.drain(..taken);
                *refused = (!jobs.is_empty()).then(Instant::now);
            }
        }
    }

    /// Returns `false` if it has to be tried again later.
    fn resume(self: &Arc<Self>, job: &Arc<Job>) -> bool {
        let mut state = job.state.lock();
        // A caller may have sent it again, or cancelled it.
        if state.run.is_some() || state.claim.is_none() {
            return true;
        }
        let wire = self.journal.request(job.id);
        let wire =
            wire.ok_or_else(|| Error::Internal("the job's file in the journal is damaged".into()));
        let submission = wire
            .and_then(|wire| Submission::new(wire, "the journal".into(), false))
            .map_err(Refusal::Invalid);
        match submission.and_then(|submission| self.start(job, &mut state, submission)) {
            Ok(()) => {}
            Err(Refusal::Invalid(error)) => self.end(job, &mut state, Err(error)),
            Err(Refusal::Busy { .. }) => return false,
        }
        true
    }

    fn stop_if_abandoned(&self, job: &Job, state: &mut State) {
        if state.claim.is_none()
            && job.ending.receiver_count() == 0
            && state.abandoned.get_or_insert_with(Instant::now).elapsed()
                >= self.config.grace_period
        {
            tracing::info!(job_id = job.id.to_string(), "stopping a job whose callers have gone");
            self.counters.abandoned.inc();
            self.stop(job, state);
        }
    }

    /// Forgets a job, unless it is in use or has run again since it `ended`.
    fn expire(&self, id: JobId, ended: Option<SystemTime>) {
        let is_idle =
            |state: &State| state.run.is_none() && state.claim.is_none() && state.ended == ended;
        // Every call needs the table, so its lock is not held while the disk works.
        if let Some(job) = self.find(id) {
            let mut state = job.state.lock();
            if is_idle(&state) && state.kept.take().is_some() {
                self.journal.forget(id);
            }
        }
        let mut table = self.table.lock();
        let unused = table.get_mut(&id).and_then(Arc::get_mut).map(|job| job.state.get_mut());
        if unused.is_some_and(|state| is_idle(state) && state.kept.is_none()) {
            table.remove(&id);
        }
    }
}
