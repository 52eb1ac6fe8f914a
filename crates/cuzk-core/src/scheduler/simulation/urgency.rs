//! The rule that no job with a deadline waits behind background work that was not already on a device.

use std::time::Instant;

use super::world::FakeJob;
use crate::Lane;
use crate::scheduler::Scheduler;
use crate::scheduler::state::{Check, HostCopy, JobState};
use crate::task::{AdmittedJob, Task};

impl Scheduler<FakeJob> {
    /// Names the resource that `task`, which the last poll has started, takes from a more urgent job that is waiting
    /// for it. `None` means that the task takes none.
    pub(super) fn priority_inversion(
        &self,
        task: &Task<FakeJob>,
        now: Instant,
    ) -> Option<&'static str> {
        let mut urgent = self.jobs.values().filter(|job| job.lane() > Lane::Background);
        let is_background =
            |admitted: &AdmittedJob<FakeJob>| admitted.terms.lane() == Lane::Background;
        match task {
            Task::Prove { batch, device, .. } if is_background(&batch[0].0.admitted) => {
                for job in urgent {
                    if self.awaits_a_turn(job, *device, now) {
                        return Some("a device's next turn");
                    }
                    if self.awaits_room_on(job, *device, now) {
                        return Some("a device that its key needs");
                    }
                }
                None
            }
            Task::Load { admitted: Some(admitted), device, .. } if is_background(admitted) => {
                urgent
                    .any(|job| self.awaits_room_on(job, *device, now))
                    .then_some("a device's memory")
            }
            Task::Load { admitted: None, .. } | Task::Fetch(_, None) => {
                self.has_deadlines().then_some("the disk")
            }
            Task::Synthesize(partition)
                if is_background(&partition.admitted)
                    && self.in_flight[&partition.id].bytes > 0 =>
            {
                urgent.any(|job| self.awaits_memory(job, now)).then_some("the host's memory")
            }
            _ => None,
        }
    }

    /// Whether a job of the deadline lane has a partition that `device` could prove now.
    fn awaits_a_turn(&self, job: &JobState<FakeJob>, device: usize, now: Instant) -> bool {
        let mut own = self.in_flight.values().filter(|partition| partition.job == job.id());
        let is_held = self.config.tuning.whole_proofs
            && own.clone().any(|partition| partition.is_synthesizing());
        job.lane() == Lane::Deadline
            && !is_held
            && own.any(|partition| partition.is_ready())
            && self.may_prove_on(job, device, now)
    }

    /// Whether a job's key is ready on the host and could go to `device`, and yet no device is to have it. A more
    /// urgent job's key may keep it out.
    fn awaits_room_on(&self, job: &JobState<FakeJob>, device: usize, now: Instant) -> bool {
        let is_urgent = |key| self.jobs_of(key).any(|other| other.lane() > Lane::Background);
        self.undispatched_partitions(job) > 0
            && self.has_key_ready(job, now)
            && self.is_eligible(job, device)
            && self.candidate_devices(job).next().is_none()
            && !self.devices[device].planned_keys.iter().any(|&key| key != 0 && is_urgent(key))
    }

    /// Whether a job has a partition that only memory keeps from being synthesised.
    fn awaits_memory(&self, job: &JobState<FakeJob>, now: Instant) -> bool {
        let Check::Passed(plan) = job.check else { return false };
        let lane_is_idle = self.in_flight.values().all(|partition| partition.lane != job.lane());
        !job.waiting.is_empty()
            && lane_is_idle
            && !self.uses_express_budget(job, plan)
            && self.has_key_ready(job, now)
            && self.candidate_devices(job).next().is_some()
    }

    fn has_key_ready(&self, job: &JobState<FakeJob>, now: Instant) -> bool {
        self.keys.get(&job.key()).is_some_and(|state| {
            state.is_charged()
                && state.is_active()
                && state.host_copy != HostCopy::Fetching
                && !state.is_losing_its_copy()
        }) && !self.wants_host_copy(job.key(), now)
    }
}
