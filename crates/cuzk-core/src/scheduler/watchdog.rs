//! Devices that stop answering.
//!
//! One that has been quiet for longer than its patience is hung, and is lost. Long before that it is *stalled*: nothing
//! counts against it, but jobs with deadlines keep away from it while they have another device.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{Availability, JobState, Residency, Step};
use crate::{Job, Lane};

/// A call may go without progress for this many times its device's patience, if it may be waiting for the host.
const HOST_FACTOR: u32 = 15;
/// A device is stalled for the express lane once it has kept any request, or an express job, waiting for this long.
pub(super) const EXPRESS_STALL: Duration = Duration::from_secs(1);
/// A device is stalled for the deadline lane once it has kept a request waiting for this long. A job that leaves it may
/// have to load a large key elsewhere.
const DEADLINE_STALL: Duration = Duration::from_secs(10);

impl<J: Job> Scheduler<J> {
    /// Records a device's [`progress`](crate::Device::progress) and [`silence`](crate::Device::silence).
    pub(crate) fn note_activity(
        &mut self,
        device: usize,
        progress: u64,
        silence: Option<Duration>,
        now: Instant,
    ) {
        let state = &mut self.devices[device];
        state.silence = silence;
        if state.progress.is_none_or(|(earlier, _)| earlier != progress) {
            state.progress = Some((progress, now));
        }
    }

    /// Gives up on hung devices, and notes which others are stalled. A device without a patience is neither.
    pub(super) fn watch_devices(&mut self, now: Instant) {
        for device in 0..self.devices.len() {
            let state = &self.devices[device];
            let Some(patience) = state.patience.filter(|_| !state.is_lost()) else { continue };
            if let Some(reason) = self.sign_of_a_hang(device, patience, now) {
                self.mark_lost(device, Availability::Hung, reason);
            }
            self.devices[device].stalled_for = self.stalled_lane(device, now);
        }
    }

    fn sign_of_a_hang(&self, device: usize, patience: Duration, now: Instant) -> Option<String> {
        let state = &self.devices[device];
        if state.silence.is_some_and(|silence| silence > patience) {
            return Some(format!("it has not answered for {patience:?}"));
        }
        // That leaves calls that are stuck on the host, and devices that cannot tell their silence.
        let for_host = patience.saturating_mul(HOST_FACTOR);
        let for_proof = match state.silence {
            Some(_) => for_host,
            None => patience.saturating_mul(state.largest_batch().try_into().unwrap_or(u32::MAX)),
        };
        let proofs = self.calls_on(device).filter_map(|call| call.proving_since(device));
        let moves = state.keys.values().filter_map(|residency| match *residency {
            Residency::Loading { since, .. } | Residency::Unloading { since } => Some(since),
            Residency::Loaded { .. } | Residency::Stale { .. } => None,
        });
        let mut calls =
            proofs.map(|since| (since, for_proof)).chain(moves.map(|since| (since, for_host)));
        let (_, limit) = calls.find(|&(since, limit)| {
            now - state.progress.map_or(since, |(_, at)| at.max(since)) > limit
        })?;
        Some(format!("a call has made no progress in {limit:?}"))
    }

    /// The least urgent lane for which a device is stalled, if there is one.
    fn stalled_lane(&self, device: usize, now: Instant) -> Option<Lane> {
        let state = &self.devices[device];
        let silence = state.silence.unwrap_or_default();
        let express_calls = self.calls_on(device).filter(|call| call.lane == Lane::Express);
        let proofs = express_calls.filter_map(|call| call.proving_since(device));
        let loads = state.keys.iter().filter_map(|(&key, residency)| match *residency {
            Residency::Loading { since, .. }
                if self.jobs_of(key).any(|job| job.lane() == Lane::Express) =>
            {
                Some(since)
            }
            _ => None,
        });
        if silence > DEADLINE_STALL {
            Some(Lane::Deadline)
        } else if silence > EXPRESS_STALL
            || proofs.chain(loads).any(|since| now - since > EXPRESS_STALL)
        {
            Some(Lane::Express)
        } else {
            None
        }
    }

    /// Has each overdue express partition proved once more, if its job has another device. The first valid output wins.
    pub(super) fn double_overdue_partitions(&mut self, now: Instant) {
        let overdue = self.in_flight.iter().filter(|(_, partition)| {
            let Step::Proving { device, since, .. } = partition.step else { return false };
            let has_another_device = |job: &JobState<J>| self.avoids_stall(job, device);
            partition.lane == Lane::Express
                && !partition.is_doubled
                && now - since > EXPRESS_STALL
                && self.jobs.get(&partition.job).is_some_and(has_another_device)
        });
        for id in Vec::from_iter(overdue.map(|(&id, _)| id)) {
            if let Some(partition) = self.in_flight.get_mut(&id)
                && let Some(job) = self.jobs.get_mut(&partition.job)
            {
                tracing::warn!(
                    job = job.terms().label,
                    "an express partition is overdue, and goes to another device too"
                );
                partition.is_doubled = true;
                job.requeue(partition.index);
            }
        }
    }
}
