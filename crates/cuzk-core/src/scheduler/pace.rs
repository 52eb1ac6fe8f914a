//! When a device whose calls take turns gets its next background batch.
//!
//! If a batch went as soon as a worker was free, it would hold that worker for a whole turn before its own, and a job
//! with a deadline would find none. So it goes when the turn before it is nearly over.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{Step, Turn};
use crate::task::InFlightId;
use crate::{Job, Lane};

/// A batch goes this long before its turn is expected, or a quarter of a turn if that is more.
const SHORTEST_LEAD: Duration = Duration::from_secs(1);

/// A call to a device, with other than express jobs.
struct Call<K> {
    key: K,
    partitions: usize,
    /// When its turn began, as far as the ends of calls tell.
    since: Instant,
}

impl<J: Job> Scheduler<J> {
    /// The call that `flight` leads, if it is on a device whose calls take turns.
    fn call_led_by(&self, flight: InFlightId, on: usize) -> Option<Call<J::Key>> {
        let (flight, station) = (self.in_flight.get(&flight)?, &self.devices[on]);
        match flight.step {
            Step::Proving { device, since, leads: Some(partitions) }
                if device == on && station.takes_turns && flight.lane != Lane::Express =>
            {
                let since = station.last_turn_ended.map_or(since, |ended| ended.max(since));
                Some(Call { key: flight.key, partitions, since })
            }
            _ => None,
        }
    }

    /// Notes how long the call that `flight` leads has had the device, now that it has returned.
    pub(super) fn end_turn(&mut self, flight: InFlightId, device: usize, now: Instant) {
        let Some(Call { key, partitions, since }) = self.call_led_by(flight, device) else {
            return;
        };
        self.devices[device].last_turn_ended = Some(now);
        if self.is_recalled(flight) {
            return;
        }
        let Some(state) = self.keys.get_mut(&key) else { return };
        let length = now - since;
        // A short batch says little about a full one, unless it shows that the device has become faster.
        let is_less_telling = state.turns.get(&device).is_some_and(|last| {
            partitions < last.partitions
                && length >= last.length.mul_f64(partitions as f64 / last.partitions as f64)
        });
        if !is_less_telling {
            state.turns.insert(device, Turn { partitions, length });
        }
    }

    /// Whether a device has a call that is far from its end. Every doubt counts as no, since a batch that is
    /// late leaves the device idle.
    pub(super) fn is_early_for(&self, device: usize, now: Instant) -> bool {
        let mut calls =
            self.in_flight.keys().filter_map(|&flight| self.call_led_by(flight, device));
        calls.any(|call| {
            self.expected_length(&call, device)
                .is_some_and(|length| now - call.since + SHORTEST_LEAD.max(length / 4) < length)
        })
    }

    /// Whether the call that `flight` leads is expected to end about now. One that is long overdue is not.
    pub(super) fn is_about_to_end(&self, flight: InFlightId, device: usize, now: Instant) -> bool {
        self.call_led_by(flight, device).is_some_and(|call| {
            self.expected_length(&call, device)
                .is_some_and(|length| length.abs_diff(now - call.since) <= SHORTEST_LEAD)
        })
    }

    fn expected_length(&self, call: &Call<J::Key>, device: usize) -> Option<Duration> {
        let last = self.keys.get(&call.key)?.turns.get(&device)?;
        // A larger batch shares more, and may take hardly longer.
        let share = call.partitions.min(last.partitions) as f64 / last.partitions as f64;
        Some(last.length.mul_f64(share))
    }
}
