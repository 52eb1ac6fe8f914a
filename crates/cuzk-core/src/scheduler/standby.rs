//! The host stands by for express jobs. It proves one that the devices are late with or have failed, beside them, and the
//! first valid output wins.

use std::time::Instant;

use super::Scheduler;
use super::state::JobState;
use super::watchdog::EXPRESS_STALL;
use crate::task::{JobFailure, Task};
use crate::{Job, JobId, Lane};

impl<J: Job> JobState<J> {
    /// Until when the host could begin on it.
    fn host_until(&self) -> Option<Instant> {
        let is_free = self.lane() == Lane::Express && self.terms().device.is_none();
        let age = self.plan()?.host_until.filter(|_| is_free && !self.has_host_failed)?;
        Some(self.submitted + age)
    }
}

impl<J: Job> Scheduler<J> {
    /// Ends a job that the devices cannot prove, unless the host may yet.
    pub(super) fn fail_on_devices(&mut self, id: JobId, failure: JobFailure<J>) {
        match self.jobs.get_mut(&id) {
            Some(job) if job.host_until().is_some() => {
                _ = job.device_failure.get_or_insert(failure)
            }
            _ => self.fail(id, failure),
        }
    }

    /// Gives the host the oldest job that is due, and ends those for which it was the last hope and is too late.
    pub(super) fn stand_by(&mut self, now: Instant) {
        let mut hopeless = Vec::new();
        for (&id, job) in self.jobs.iter_mut().filter(|(id, _)| self.on_host != Some(**id)) {
            if job.host_until().is_none_or(|until| until < now) {
                job.provable_since = None;
                hopeless.extend(job.device_failure.take().map(|failure| (id, failure)));
            } else if self.keys.get(&job.key()).is_some_and(|key| key.report.is_some()) {
                job.provable_since.get_or_insert(now);
            }
        }
        hopeless.into_iter().for_each(|(id, failure)| self.fail(id, failure));

        let due = self.jobs.values().filter(|job| self.on_host.is_none() && self.is_due(job, now));
        let mut partitions = due.filter_map(|job| {
            let index = (0..job.plan()?.partitions).find(|&index| !job.has_verified(index))?;
            Some((job.admitted.clone(), index))
        });
        if let Some((admitted, index)) = partitions.next() {
            tracing::warn!(job = admitted.terms.label, "an express partition goes to the CPU too");
            self.on_host = Some(admitted.id);
            self.start(Task::ProveOnHost(admitted, index));
        }
    }

    /// Whether a job's device has had its time, and so has a second one if it has any.
    fn is_due(&self, job: &JobState<J>, now: Instant) -> bool {
        job.provable_since.is_some_and(|since| {
            let devices = (0..self.devices.len()).filter(|&device| self.is_suitable(job, device));
            now - since >= EXPRESS_STALL * devices.take(2).count() as u32
        })
    }

    pub(super) fn on_proved_on_host(&mut self, id: JobId, index: usize, output: Option<J::Output>) {
        self.on_host = None;
        match output {
            Some(output) => self.accept_output(id, index, output),
            None => _ = self.jobs.entry(id).and_modify(|job| job.has_host_failed = true),
        }
    }
}
