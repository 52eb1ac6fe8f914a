//! Calls a background batch back from a device that a job with a deadline is waiting for.
//!
//! The batch's work so far is lost, and its partitions are proved again. That costs sealing seconds, a few times an
//! hour, and saves the deadline as much.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Scheduler;
use super::state::{InFlightPartition, Step};
use crate::task::InFlightId;
use crate::{Job, Lane};

impl<J: Job> Scheduler<J> {
    pub(super) fn recall_batches(&self, now: Instant) {
        for (&leader, stop) in &self.recallable {
            if !stop.load(Ordering::Relaxed) && self.should_recall(leader, now) {
                stop.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Whether the call that `leader` stands for has been called back.
    pub(super) fn is_recalled(&self, leader: InFlightId) -> bool {
        self.recallable.get(&leader).is_some_and(|stop| stop.load(Ordering::Relaxed))
    }

    fn should_recall(&self, leader: InFlightId, now: Instant) -> bool {
        let InFlightPartition { key, step: Step::Proving { device, since, .. }, .. } =
            self.in_flight[&leader]
        else {
            return false;
        };
        let keep = &self.devices[device].planned_keys;
        let mut urgent = self.jobs.values().filter(|entry| entry.lane() == Lane::Deadline);
        let needs_its_memory = !keep.contains(&key)
            && urgent.any(|entry| keep.contains(&entry.key()) && self.is_eligible(entry, device));

        let is_any_slot_coming = self.recallable.keys().any(|&other| self.is_recalled(other));
        let mut urgent = self.in_flight.values().filter(|flight| flight.lane == Lane::Deadline);
        let needs_its_turn = urgent.any(|flight| match flight.step {
            // A batch that began after the deadline's call waits for that, and not the other way round.
            Step::Proving { device: on, since: began, .. } => on == device && began > since,
            Step::Ready(_) => {
                !is_any_slot_coming
                    && self.devices[device].has_loaded(flight.key)
                    && self.jobs.get(&flight.job).is_some_and(|job| self.may_call(job, device, now))
            }
            _ => false,
        });
        (needs_its_memory || needs_its_turn) && !self.is_about_to_end(leader, device, now)
    }
}
