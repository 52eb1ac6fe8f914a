//! Which devices a job may use, and what follows when one fails.
//!
//! Each test narrows the one before it. A device is *available* to a job if it is in service and the job has not ruled
//! it out, *suitable* if it is also large enough, *trusted* unless it has failed the job while a suitable one has not,
//! and *eligible* unless it is stalled for the job's lane while a trusted one is not.

use std::time::Instant;

use super::Scheduler;
use super::state::{Availability, DeviceStep, JobState, KeyState, MemoryShortage};
use crate::task::JobFailure;
use crate::{Failure, Fault, Job, JobId, Lane};

/// How often a step must have failed before faults end its job. Every suitable device must have failed the job too.
const ATTEMPTS_PER_STEP: usize = 3;
/// How many times within `memory_wait` a job tries a device that is short of memory.
const SHORTAGE_RETRIES: u32 = 60;

/// What a job does after a device has failed one of its steps.
pub(super) enum Retry {
    TryAgain,
    GiveUp { attempts: usize },
}

impl<J: Job> Scheduler<J> {
    /// The least room that a device needs for a job's key, or 0 until the key is open.
    fn room_needed(&self, job: &JobState<J>) -> u64 {
        let sizes = self.keys.get(&job.key()).map(KeyState::sizes).unwrap_or_default();
        let whole = sizes.device.saturating_add(sizes.working);
        if sizes.least > 0 { whole.min(sizes.least) } else { whole }
    }

    /// Whether a device is in service, the job's terms and lane allow it, and the job has not given up on it.
    fn is_available(&self, job: &JobState<J>, device: usize) -> bool {
        let shortage = job.fault_history.shortages.get(&device);
        self.devices[device].in_service()
            && (job.lane() != Lane::Background || self.takes_background(device))
            && job.device_failure.is_none()
            && job.terms().device.is_none_or(|only| only == device)
            && shortage.is_none_or(|shortage| shortage.retry_at.is_some())
    }

    /// Whether a device is available to a job, and large enough for its key.
    pub(super) fn is_suitable(&self, job: &JobState<J>, device: usize) -> bool {
        self.is_available(job, device) && self.room_needed(job) <= self.devices[device].room
    }

    /// Whether every suitable device has failed the job.
    fn has_failed_everywhere(&self, job: &JobState<J>) -> bool {
        (0..self.devices.len()).all(|device| {
            job.fault_history.failed_on.contains(&device) || !self.is_suitable(job, device)
        })
    }

    /// Whether a job may use a device.
    pub(super) fn is_eligible(&self, job: &JobState<J>, device: usize) -> bool {
        self.is_trusted(job, device) && !self.avoids_stall(job, device)
    }

    /// Whether a device is stalled for a job, which has another that is neither that nor short of memory.
    pub(super) fn avoids_stall(&self, job: &JobState<J>, device: usize) -> bool {
        let is_stalled =
            |device: usize| self.devices[device].stalled_for.is_some_and(|lane| job.lane() >= lane);
        let is_way_out = |other: usize| {
            !is_stalled(other)
                && self.is_trusted(job, other)
                && !job.fault_history.shortages.contains_key(&other)
        };
        is_stalled(device) && (0..self.devices.len()).any(is_way_out)
    }

    /// Whether a device is suitable for a job. The job avoids those that have failed it, while there are others.
    fn is_trusted(&self, job: &JobState<J>, device: usize) -> bool {
        self.is_suitable(job, device)
            && (!job.fault_history.failed_on.contains(&device) || self.has_failed_everywhere(job))
    }

    /// Fails if no device is suitable for a job.
    fn check_devices(&self, job: &JobState<J>) -> Result<(), JobFailure<J>> {
        let available = (0..self.devices.len()).filter(|&device| self.is_available(job, device));
        let largest_room = available.map(|device| self.devices[device].room).max();
        let needed = self.room_needed(job);
        match largest_room {
            None => Err(Failure::NoDevice),
            Some(room) if needed > room => Err(Failure::KeyTooLarge { needed, room }),
            Some(_) => Ok(()),
        }
    }

    /// Fails the checked jobs that have no suitable device, or could never get the host memory for a partition.
    pub(super) fn fail_infeasible_jobs(&mut self) {
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            let job = &self.jobs[&id];
            let Some(plan) = job.plan().filter(|&plan| !job.has_only_to_combine(plan)) else {
                continue;
            };
            if let Err(failure) = self.check_devices(job) {
                self.fail_on_devices(id, failure);
            } else if let Err(failure) = self.check_budget(job, plan) {
                self.fail(id, failure);
            }
        }
    }

    /// Handles a device's error in one step with a key. A load may be for no job.
    pub(super) fn handle_fault(
        &mut self,
        job: Option<JobId>,
        key: J::Key,
        step: DeviceStep,
        device: usize,
        fault: Fault<JobFailure<J>>,
        now: Instant,
    ) {
        match (fault, job) {
            (Fault::Job(failure), Some(id)) => self.fail(id, failure),
            (Fault::Full(failure), Some(id)) => self.wait_for_memory(id, device, failure, now),
            (Fault::Job(error) | Fault::Full(error), None) => {
                tracing::warn!(?key, device, %error, "cannot bring the key back");
            }
            (Fault::Fatal(failure), _) => {
                self.mark_lost(device, Availability::Broken, failure.to_string())
            }
            (Fault::StaleKey, _) => self.devices[device].mark_stale(key),
            (Fault::Device(failure), _) => {
                tracing::warn!(device, error = %failure, "the device failed");
                self.count_device_fault(device, now);
                if let Some(id) = job
                    && let Retry::GiveUp { .. } = self.count_failed_attempt(id, step, device)
                {
                    self.fail_on_devices(id, failure);
                }
            }
        }
    }

    /// Adds a failed step to a job's history, and says whether the job should now give up. Call it after
    /// [`Self::count_device_fault`], which may take the device out of service.
    pub(super) fn count_failed_attempt(
        &mut self,
        id: JobId,
        step: DeviceStep,
        device: usize,
    ) -> Retry {
        let Some(job) = self.jobs.get_mut(&id) else { return Retry::TryAgain };
        job.fault_history.failed_on.insert(device);
        let failures = job.fault_history.failures.entry(step).or_default();
        *failures += 1;
        let attempts = *failures;
        if attempts >= ATTEMPTS_PER_STEP && self.has_failed_everywhere(&self.jobs[&id]) {
            Retry::GiveUp { attempts }
        } else {
            Retry::TryAgain
        }
    }

    /// Has a job try again soon on a device that is short of memory. After `memory_wait` the job gives up on that
    /// device, and ends with `failure` if no other is suitable.
    fn wait_for_memory(&mut self, id: JobId, device: usize, failure: JobFailure<J>, now: Instant) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.devices[device].low_memory = true;
        let shortage = job.fault_history.shortages.entry(device).or_insert_with(|| {
            tracing::warn!(device, error = %failure, "waiting for the device's memory");
            MemoryShortage { since: now, retry_at: None }
        });
        let wait = self.config.memory_wait;
        shortage.retry_at =
            if now - shortage.since < wait { Some(now + wait / SHORTAGE_RETRIES) } else { None };
        if self.check_devices(&self.jobs[&id]).is_err() {
            self.fail_on_devices(id, failure);
        }
    }
}
