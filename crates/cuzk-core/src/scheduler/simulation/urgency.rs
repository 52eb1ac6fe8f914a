//! The rule that no job with a deadline waits behind background work that was not already on a device.

use std::time::Instant;

use super::world::FakeJob;
use crate::Lane;
use crate::scheduler::Scheduler;
use crate::scheduler::state::{Check, HostCopy, JobState, KeyLifecycle, Step};
use crate::task::{AdmittedJob, Task};

impl Scheduler<FakeJob> {
    /// What `task`, which the last poll has started, takes from a more urgent job that is waiting for it.
    pub(super) fn taken_from_a_deadline(
        &self,
        task: &Task<FakeJob>,
        now: Instant,
    ) -> Option<&'static str> {
        let mut urgent = self.jobs.values().filter(|entry| entry.lane() > Lane::Background);
        let is_background = |of: &AdmittedJob<FakeJob>| of.terms.lane() == Lane::Background;
        match task {
            Task::Prove(batch, device, _) if is_background(&batch[0].0.of) => {
                urgent.find_map(|entry| {
                    if self.awaits_a_turn(entry, *device, now) {
                        return Some("a device's next turn");
                    }
                    self.awaits_room_on(entry, *device, now)
                        .then_some("a device that its key needs")
                })
            }
            Task::Load(of, device, _) if is_background(of) => urgent
                .any(|entry| self.awaits_room_on(entry, *device, now))
                .then_some("a device's memory"),
            Task::Synthesize(part)
                if is_background(&part.of) && self.in_flight[&part.flight].bytes > 0 =>
            {
                urgent.any(|entry| self.awaits_memory(entry, now)).then_some("the host's memory")
            }
            _ => None,
        }
    }

    /// Whether a job of the deadline lane has a partition that `device` could prove now.
    fn awaits_a_turn(&self, entry: &JobState<FakeJob>, device: usize, now: Instant) -> bool {
        let mut own = self.in_flight.values().filter(|flight| flight.job == entry.of.id);
        let is_held = self.config.tuning.whole_proofs
            && own.clone().any(|flight| matches!(flight.step, Step::Synthesizing));
        entry.lane() == Lane::Deadline
            && !is_held
            && own.any(|flight| matches!(flight.step, Step::Ready(_)))
            && self.devices[device].has_loaded(entry.key())
            && self.may_call(entry, device, now)
    }

    /// Whether a job's key is ready on the host and could go to `device`, and yet no device is to have it. A more
    /// urgent job's key may keep it out.
    fn awaits_room_on(&self, entry: &JobState<FakeJob>, device: usize, now: Instant) -> bool {
        let is_urgent = |key| self.jobs_of(key).any(|other| other.lane() > Lane::Background);
        self.unplaced_partitions(entry) > 0
            && self.has_key_ready(entry, now)
            && self.is_eligible(entry, device)
            && self.candidate_devices(entry).next().is_none()
            && !self.devices[device].planned_keys.iter().any(|&key| key != 0 && is_urgent(key))
    }

    /// Whether a job has a partition that only memory keeps from being synthesised.
    fn awaits_memory(&self, entry: &JobState<FakeJob>, now: Instant) -> bool {
        let Check::Passed(plan) = entry.check else { return false };
        let lane_is_idle = self.in_flight.values().all(|flight| flight.lane != entry.lane());
        !entry.waiting.is_empty()
            && lane_is_idle
            && !self.uses_express_budget(entry, plan)
            && self.has_key_ready(entry, now)
            && self.candidate_devices(entry).next().is_some()
    }

    fn has_key_ready(&self, entry: &JobState<FakeJob>, now: Instant) -> bool {
        self.keys.get(&entry.key()).is_some_and(|state| {
            state.charged
                && state.lifecycle == KeyLifecycle::Active
                && state.copy != HostCopy::Fetching
        }) && !self.wants_copy(entry.key(), now)
    }
}
