//! When a device that computes one call at a time gets its next background batch.
//!
//! A call's turn is the time for which it has such a device to itself. If a batch went as soon as a slot was free, it
//! would hold that slot for a whole turn before its own, and a job with a deadline would find none. So it goes when the
//! turn before it is nearly over.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{Step, Turn};
use crate::task::InFlightId;
use crate::{Job, Lane};

/// A batch goes this long before its turn is expected, or a quarter of a turn if that is more.
const MIN_LEAD_TIME: Duration = Duration::from_secs(1);

/// A batch that has its turn on a device or is waiting for it. Express batches take no turns.
struct RunningBatch<K> {
    key: K,
    partitions: usize,
    /// When it was sent or when the device's last turn ended, whichever is later.
    turn_start: Instant,
}

impl<J: Job> Scheduler<J> {
    /// The batch whose first partition is `leader`, if there is one and it takes a turn on `device`.
    fn batch_led_by(&self, leader: InFlightId, device: usize) -> Option<RunningBatch<J::Key>> {
        let partition = self.in_flight.get(&leader)?;
        let state = &self.devices[device];
        let Step::Proving { since, batch_len: Some(partitions), .. } = partition.step else {
            return None;
        };
        if !partition.is_proving_on(device) || !state.takes_turns || partition.lane == Lane::Express
        {
            return None;
        }
        let turn_start = state.last_turn_ended.map_or(since, |ended| ended.max(since));
        Some(RunningBatch { key: partition.key, partitions, turn_start })
    }

    /// Whether the batch whose first partition is `leader` was sent to its device before any other that takes a turn.
    fn has_turn(&self, leader: InFlightId, device: usize) -> bool {
        let batches =
            self.in_flight.iter().filter(|(id, _)| self.batch_led_by(**id, device).is_some());
        let first = batches.min_by_key(|(_, partition)| partition.proving_since(device));
        first.is_some_and(|(&id, _)| id == leader)
    }

    /// Records how long the batch whose first partition is `leader` had the device, now that it has returned.
    pub(super) fn record_turn(&mut self, leader: InFlightId, device: usize, now: Instant) {
        let Some(RunningBatch { key, partitions, turn_start }) = self.batch_led_by(leader, device)
        else {
            return;
        };
        let is_recalled = self.is_recalled(leader);
        if !is_recalled || self.has_turn(leader, device) {
            self.devices[device].last_turn_ended = Some(now);
        }
        if is_recalled {
            return;
        }
        let Some(state) = self.keys.get_mut(&key) else { return };
        let length = now - turn_start;
        // A short batch says little about a full one, unless it shows that the device has become faster.
        let keeps_estimate = state.turns.get(&device).is_some_and(|last| {
            partitions < last.partitions
                && length >= last.length.mul_f64(partitions as f64 / last.partitions as f64)
        });
        if !keeps_estimate {
            state.turns.insert(device, Turn { partitions, length });
        }
    }

    /// Whether a device has a batch that is far from its end, so that the next background batch should be held.
    /// Without an estimate the answer is no, since a batch that is late leaves the device idle.
    pub(super) fn is_too_early_for_batch(&self, device: usize, now: Instant) -> bool {
        // A deadline's call may still be staging, and a later batch could then take the turn before it.
        let has_deadline = self.calls_on(device).any(|call| call.lane == Lane::Deadline);
        if has_deadline && self.devices[device].takes_turns {
            return true;
        }
        let mut batches = self.in_flight.keys().filter_map(|&id| self.batch_led_by(id, device));
        batches.any(|batch| {
            let Some(length) = self.expected_turn_length(&batch, device) else { return false };
            let lead_time = MIN_LEAD_TIME.max(length / 4);
            now - batch.turn_start + lead_time < length
        })
    }

    /// Whether the batch whose first partition is `leader` is expected to end about now. One that is long overdue is
    /// not, nor one that still waits for its turn, nor one that is larger than the one measured.
    pub(super) fn is_about_to_end(&self, leader: InFlightId, device: usize, now: Instant) -> bool {
        let Some(batch) = self.batch_led_by(leader, device) else { return false };
        let Some(length) = self.expected_turn_length(&batch, device) else { return false };
        length.abs_diff(now - batch.turn_start) <= MIN_LEAD_TIME
            && self.has_turn(leader, device)
            && batch.partitions <= self.keys[&batch.key].turns[&device].partitions
    }

    /// Estimates a batch's turn from its key's measured one on the device, if there is one.
    fn expected_turn_length(
        &self,
        batch: &RunningBatch<J::Key>,
        device: usize,
    ) -> Option<Duration> {
        let last = self.keys.get(&batch.key)?.turns.get(&device)?;
        // The estimate is never scaled up, since a larger batch may take hardly longer.
        let fraction = batch.partitions.min(last.partitions) as f64 / last.partitions as f64;
        Some(last.length.mul_f64(fraction))
    }
}
