//! Batches whose key streams from a disk. Each costs a pass over the key, whatever its length, and devices that make
//! their passes at the same time share the reads. So such a batch is worth filling, and worth starting beside others.
//!
//! It waits only for work that is under way, and for no step of that longer than a pass takes. A job that comes alone
//! thus waits for nothing.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{InFlightPartition, JobState, Step};
use crate::{Job, Lane};

impl<J: Job> Scheduler<J> {
    /// The fewest partitions that are worth a batch on a device, if another could take them too.
    pub(super) fn least_batch_size(&self, device: usize, key: J::Key) -> usize {
        let sizes = self.keys[&key].report.as_ref().and_then(|own| own.batch_sizes.get(&device));
        sizes.map_or(1, |sizes| *sizes.start())
    }

    /// Whether a device should not yet start a batch of `len` for `first`, since that would cost the disk a pass.
    /// `target_len` would fill it.
    pub(super) fn would_waste_a_pass(
        &self,
        device: usize,
        first: &JobState<J>,
        len: usize,
        target_len: usize,
        now: Instant,
    ) -> bool {
        let report = self.keys[&first.key()].report.as_ref();
        let Some(pass) = report.and_then(|report| report.shared_pass) else { return false };
        if first.lane() == Lane::Express {
            return false;
        }
        // A busy device may have more to take by the end of its turn.
        let could_grow = || {
            self.is_proving_on(device)
                || self.awaits_checks(first, pass, now)
                || self.awaits_freed_memory(first)
        };
        (len < target_len && could_grow()) || self.awaits_other_devices(first, len, pass, now)
    }

    /// Whether a job for one device should leave its key unloaded until the like jobs for other devices are checked. Their
    /// loads can then share their reads too.
    pub(super) fn awaits_other_loads(&self, job: &JobState<J>) -> bool {
        let is_tied = |job: &JobState<J>| job.terms().device.is_some();
        job.lane() == Lane::Background
            && is_tied(job)
            && self.peers(job).any(|other| is_tied(other) && other.plan().is_none())
    }

    /// The jobs that could be in one batch with `job`, which is among them.
    pub(super) fn peers(&self, job: &JobState<J>) -> impl Iterator<Item = &JobState<J>> {
        self.jobs_of(job.key()).filter(move |other| other.lane() == job.lane())
    }

    fn partitions_of_peers(
        &self,
        job: &JobState<J>,
    ) -> impl Iterator<Item = &InFlightPartition<J>> {
        let partitions = self.in_flight.values();
        partitions.filter(move |other| other.key == job.key() && other.lane == job.lane())
    }

    /// Whether a job has waited for less than a `pass`, beside its own check and its key's load.
    fn is_recent(job: &JobState<J>, pass: Duration, now: Instant) -> bool {
        now - job.submitted < pass + job.times.check + job.times.key_wait
    }

    fn awaits_checks(&self, first: &JobState<J>, pass: Duration, now: Instant) -> bool {
        Self::is_recent(first, pass, now) && self.peers(first).any(|job| job.plan().is_none())
    }

    /// Whether more partitions will be synthesised, once those that have just been proved have freed their memory.
    fn awaits_freed_memory(&self, first: &JobState<J>) -> bool {
        let is_ending =
            |own: &InFlightPartition<J>| matches!(own.step, Step::Verifying { .. } | Step::Freeing);
        self.peers(first).any(|job| !job.waiting.is_empty())
            && self.partitions_of_peers(first).any(is_ending)
    }

    /// Whether no pass is under way, and other devices are about to have batches beside one of `len`.
    fn awaits_other_devices(
        &self,
        first: &JobState<J>,
        len: usize,
        pass: Duration,
        now: Instant,
    ) -> bool {
        let is_free = |&device: &usize| {
            self.devices[device].stalled_for.is_none()
                && self.calls_on(device).all(|call| call.lane != first.lane())
                && self.peers(first).any(|job| self.may_run_on(job, device, now))
        };
        let free = Vec::from_iter((0..self.devices.len()).filter(is_free));
        let partitions = || self.partitions_of_peers(first);
        if free.len() < 2 || partitions().any(InFlightPartition::is_proving) {
            return false;
        }
        let ready = partitions().filter(|partition| partition.is_ready()).count();
        let is_synthesizing =
            partitions().any(|own| own.is_synthesizing() && now - own.synthesis_start < pass);
        let is_loading = free.iter().any(|&device| !self.devices[device].has_loaded(first.key()));
        let awaits_partitions = is_synthesizing || self.awaits_checks(first, pass, now);
        let batch_size =
            |&device: &usize| self.devices[device].batch_size(first.key()).unwrap_or(len);
        (ready < free.iter().map(batch_size).sum() && awaits_partitions)
            || (ready > len && is_loading && Self::is_recent(first, pass, now))
    }
}
