//! Recalls a background batch from a device that a job with a deadline is waiting for.
//!
//! The batch's partitions go back to wait. A device that keeps what it has finished of them loses next to nothing.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Scheduler;
use super::state::{InFlightPartition, JobState, Step};
use crate::task::InFlightId;
use crate::{Job, Lane};

impl<J: Job> Scheduler<J> {
    /// Sets the stop flag of each background batch that is in a deadline's way.
    pub(super) fn recall_batches(&self, now: Instant) {
        for (&leader, stop) in &self.recallable {
            if !stop.load(Ordering::Relaxed) && self.should_recall(leader, now) {
                stop.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Whether the batch whose first partition is `leader` has been recalled.
    pub(super) fn is_recalled(&self, leader: InFlightId) -> bool {
        self.recallable.get(&leader).is_some_and(|stop| stop.load(Ordering::Relaxed))
    }

    fn should_recall(&self, leader: InFlightId, now: Instant) -> bool {
        let InFlightPartition { key, step: Step::Proving { device, since, .. }, .. } =
            self.in_flight[&leader]
        else {
            return false;
        };
        let mut batch =
            self.in_flight.values().filter(|own| own.proving_since(device) == Some(since));
        let is_in_the_way = self.deadline_needs_room_of(key, device)
            || self.deadline_needs_turn(device, since, now)
            || (batch.any(InFlightPartition::holds_main_budget)
                && self.deadline_needs_host_memory());
        is_in_the_way && !self.is_about_to_end(leader, device, now)
    }

    /// Whether `key` is to leave a device that is planned to have the key of a job with a deadline.
    fn deadline_needs_room_of(&self, key: J::Key, device: usize) -> bool {
        let state = &self.devices[device];
        let mut urgent = self.jobs.values().filter(|job| job.lane() == Lane::Deadline);
        !state.plans(key)
            && urgent.any(|job| state.plans(job.key()) && self.is_eligible(job, device))
    }

    /// Whether a job with a deadline can begin no partition, until a batch that has not been recalled frees its memory.
    fn deadline_needs_host_memory(&self) -> bool {
        let in_lane = |partition: &InFlightPartition<J>| partition.lane == Lane::Deadline;
        let urgent = self.jobs.values().filter(|job| job.lane() == Lane::Deadline);
        let needs = urgent.filter(|job| !job.waiting.is_empty()).filter_map(|job| {
            let key = self.keys.get(&job.key())?;
            Some(job.plan()?.partition_bytes + key.sizes().host.saturating_sub(key.reserved.host))
        });
        let Some(needed) = needs.min().filter(|_| !self.in_flight.values().any(in_lane)) else {
            return false;
        };
        // The partitions of a batch have gone to one device at one moment.
        let call_of = |partition: &InFlightPartition<J>| match partition.step {
            Step::Proving { device, since, .. } => Some((device, since)),
            _ => None,
        };
        let running = self.recallable.keys().filter(|&&leader| !self.is_recalled(leader));
        let running = Vec::from_iter(running.map(|leader| call_of(&self.in_flight[leader])));
        let held = self.partition_bytes(|partition| running.contains(&call_of(partition)));
        self.key_bytes() + held + needed > self.attainable_budget()
    }

    /// Whether a partition with a deadline waits for the batch that went to `device` at `batch_start`: either its own
    /// call is queued behind the batch, or it is ready and has no slot.
    fn deadline_needs_turn(&self, device: usize, batch_start: Instant, now: Instant) -> bool {
        let mut urgent =
            self.in_flight.values().filter(|partition| partition.lane == Lane::Deadline);
        urgent.any(|partition| {
            if let Some(since) = partition.proving_since(device) {
                // A batch that began after the deadline's call waits for that, and not the other way round.
                return since > batch_start;
            }
            partition.is_ready()
                && self.jobs.get(&partition.job).is_some_and(|job| {
                    self.may_prove_on(job, device, now) && !self.is_slot_coming(job, now)
                })
        })
    }

    /// Whether a batch has been recalled from a device that is answering, and may take a job's next partition.
    fn is_slot_coming(&self, job: &JobState<J>, now: Instant) -> bool {
        self.recallable.keys().filter(|&&leader| self.is_recalled(leader)).any(|leader| {
            let Step::Proving { device, .. } = self.in_flight[leader].step else { return false };
            self.devices[device].stalled_for.is_none() && self.may_prove_on(job, device, now)
        })
    }
}
