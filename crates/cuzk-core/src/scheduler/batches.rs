//! Which partitions a device proves next, and which of them together.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::Scheduler;
use super::state::{InFlightPartition, JobState, Step};
use crate::task::{InFlightId, Task};
use crate::{Job, JobId, Lane};

impl<J: Job> Scheduler<J> {
    /// Fills the devices' free slots with the most urgent of the ready partitions. A job is offered every slot again
    /// after each batch: a busy device that left it to an idle one may have to take the rest.
    pub(super) fn start_proofs(&mut self, order: &[JobId], now: Instant) {
        if self.config.tuning.no_overlap
            && self.in_flight.values().any(InFlightPartition::is_synthesizing)
        {
            return;
        }
        for position in 0..order.len() {
            while let Some((device, batch)) = self.next_batch(order, position, now) {
                self.start_batch(device, &batch, now);
            }
        }
    }

    /// The first device that should start a batch now for the job at `position`, and that batch.
    fn next_batch(
        &self,
        order: &[JobId],
        position: usize,
        now: Instant,
    ) -> Option<(usize, Vec<InFlightId>)> {
        let job = self.jobs.get(&order[position])?;
        self.ready_partitions(job).next()?;
        let mut devices = self.devices_in_order(job).into_iter();
        devices
            .find_map(|device| Some((device, self.batch_for_device(device, order, position, now)?)))
    }

    /// The batch that a device should start now for the job at `position`, if any. The later jobs fill it up, if they
    /// have the same key and lane.
    fn batch_for_device(
        &self,
        device: usize,
        order: &[JobId],
        position: usize,
        now: Instant,
    ) -> Option<Vec<InFlightId>> {
        let first = self.jobs.get(&order[position])?;
        if !self.has_free_slot(device, first.lane()) || !self.may_prove_on(first, device, now) {
            return None;
        }
        let is_compatible = |job: &&JobState<J>| {
            job.key() == first.key()
                && job.lane() == first.lane()
                && self.may_run_on(job, device, now)
        };
        let compatible_among = |ids: &[JobId]| {
            Vec::from_iter(ids.iter().filter_map(|id| self.jobs.get(id)).filter(is_compatible))
        };
        let compatible = compatible_among(&order[position..]);
        let target_size = self.target_batch_size(device, &compatible, now)?;
        let ready = compatible.iter().flat_map(|job| self.ready_partitions(job));
        let batch = Vec::from_iter(ready.take(target_size));

        if self.would_waste_a_pass(device, first, batch.len(), target_size, now) {
            return None;
        }
        if first.lane() == Lane::Background {
            // An earlier job whose check has taken longer gets the threads for synthesis, and may fill the batch too.
            let waits_to_fill = batch.len() < target_size
                && self.should_wait_to_fill(device, &batch, &compatible_among(order), now);
            if waits_to_fill || self.is_too_early_for_batch(device, now) {
                return None;
            }
        }
        Some(batch)
    }

    /// Whether a background batch that is not full should wait: for the syntheses that `jobs` have under way, or up to
    /// `max_batch_wait` for jobs that are yet to come.
    fn should_wait_to_fill(
        &self,
        device: usize,
        batch: &[InFlightId],
        jobs: &[&JobState<J>],
        now: Instant,
    ) -> bool {
        let awaits_synthesis = jobs.iter().any(|job| self.is_synthesizing(job))
            && !self.should_start_short(device, jobs[0].key());
        let is_recent = |id| now - self.in_flight[id].synthesis_start < self.config.max_batch_wait;
        // Partitions that are not under way lack memory, and would not come however long the batch waited.
        let awaits_new_jobs =
            jobs.iter().all(|job| job.waiting.is_empty()) && batch.iter().all(is_recent);
        awaits_synthesis || awaits_new_jobs
    }

    /// Whether a device should start on the partitions that are ready, and not wait for the synthesis of more. An
    /// idle card should, unless the key streams: a short batch then costs a whole pass over it.
    fn should_start_short(&self, device: usize, key: J::Key) -> bool {
        let state = &self.devices[device];
        let sizes = self.keys[&key].sizes();
        state.takes_turns
            && self.config.max_batch_wait.is_zero()
            && sizes.device.saturating_add(sizes.working) <= state.room_now
            && !self.is_proving_on(device)
    }

    /// How many of these jobs' partitions make a full batch for a device, or `None` if it is to take no batch. A busy
    /// device leaves batches to idle ones, and several idle devices divide the partitions, as far as that is quicker.
    fn target_batch_size(
        &self,
        device: usize,
        jobs: &[&JobState<J>],
        now: Instant,
    ) -> Option<usize> {
        let key = jobs[0].key();
        let largest = self.devices[device].batch_size(key)?;
        let is_idle = |other: usize| {
            self.devices[other].has_loaded(key)
                && self.may_run_on(jobs[0], other, now)
                && !self.is_proving_on(other)
        };
        let idle_devices = (0..self.devices.len()).filter(|&other| is_idle(other)).count();
        if largest == 1 || idle_devices == 0 {
            return Some(largest);
        }
        if !is_idle(device) {
            return None;
        }
        if idle_devices == 1 {
            return Some(largest);
        }
        let partitions: usize = jobs.iter().map(|job| self.undispatched_partitions(job)).sum();
        let share = partitions.div_ceil(idle_devices).max(self.least_batch_size(device, key));
        Some(largest.min(share))
    }

    /// Whether a device can take another call for a lane. The express lane has its own slots, and the other two use
    /// the same ones, beside any that the deadline lane has to itself.
    fn has_free_slot(&self, device: usize, lane: Lane) -> bool {
        let state = &self.devices[device];
        let is_express = lane == Lane::Express;
        let slots = match lane {
            Lane::Background => state.workers,
            Lane::Deadline => state.workers + state.deadline_workers,
            Lane::Express => state.express_workers,
        };
        let calls = self.calls_on(device).filter(|call| (call.lane == Lane::Express) == is_express);
        calls.count() < slots
    }

    fn is_synthesizing(&self, job: &JobState<J>) -> bool {
        self.in_flight
            .values()
            .any(|partition| partition.job == job.id() && partition.is_synthesizing())
    }

    /// A job's partitions that may go to a device.
    fn ready_partitions(&self, job: &JobState<J>) -> impl Iterator<Item = InFlightId> {
        let is_held = self.config.tuning.whole_proofs && self.is_synthesizing(job);
        self.in_flight
            .iter()
            .filter(move |(_, partition)| {
                !is_held && partition.job == job.id() && partition.is_ready()
            })
            .map(|(&id, _)| id)
    }

    /// Sends ready partitions to a device as one call.
    fn start_batch(&mut self, device: usize, ids: &[InFlightId], now: Instant) {
        let mut batch = Vec::new();
        for &id in ids {
            let batch_len = (id == ids[0]).then_some(ids.len());
            let step = Step::Proving { device, since: now, batch_len };
            if let Some(partition) = self.partition_ref(id)
                && let Some(in_flight) = self.in_flight.get_mut(&id)
                && let Some(work) = in_flight.take_work(step)
            {
                batch.push((partition, work));
            }
        }
        let (leader, _) = &batch[0];
        let terms = &leader.admitted.terms;
        self.update_key(terms.key, |state| {
            state.priority = terms.priority;
            state.last_used = now;
        });
        self.devices[device].running_calls += 1;
        let stop = Arc::new(AtomicBool::new(false));
        if terms.lane() == Lane::Background && self.devices[device].takes_turns {
            self.recallable.insert(leader.id, stop.clone());
        }
        self.start(Task::Prove { batch, device, stop });
    }
}
