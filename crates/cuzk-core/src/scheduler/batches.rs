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
        let is_synthesizing =
            |flight: &InFlightPartition<J>| matches!(flight.step, Step::Synthesizing);
        if self.config.tuning.no_overlap && self.in_flight.values().any(is_synthesizing) {
            return;
        }
        for rank in 0..order.len() {
            while let Some((device, batch)) = (0..self.devices.len())
                .find_map(|device| Some((device, self.next_batch(device, &order[rank..], now)?)))
            {
                self.start_batch(device, &batch, now);
            }
        }
    }

    /// The batch to start now with a partition of the first of `jobs`. Those behind it fill it up.
    fn next_batch(&self, device: usize, jobs: &[JobId], now: Instant) -> Option<Vec<InFlightId>> {
        let first =
            self.jobs.get(&jobs[0]).filter(|first| self.has_free_slot(device, first.lane()))?;
        self.ready(first).next().filter(|_| self.may_call(first, device, now))?;
        let mates =
            Vec::from_iter(jobs.iter().filter_map(|id| self.jobs.get(id)).filter(|entry| {
                (entry.key(), entry.lane()) == (first.key(), first.lane())
                    && self.may_call(entry, device, now)
            }));
        let size = self.share(device, &mates, now)?;
        let batch = Vec::from_iter(mates.iter().flat_map(|entry| self.ready(entry)).take(size));

        let is_growing = mates.iter().any(|entry| self.is_synthesizing(entry))
            && !self.should_start_short(device, first.key());
        // Partitions that are not under way lack memory, and would not come however long it waited.
        let awaits_jobs = mates.iter().all(|entry| entry.waiting.is_empty())
            && batch
                .iter()
                .all(|flight| now - self.in_flight[flight].begun < self.config.max_batch_wait);
        let may_fill = batch.len() < size && (is_growing || awaits_jobs);
        let waits =
            first.lane() == Lane::Background && (may_fill || self.is_early_for(device, now));
        (!waits).then_some(batch)
    }

    /// Whether a device should start on the partitions that are ready, and not wait for the synthesis of more. An
    /// idle card should, unless the key streams: a short batch then costs a whole pass over it.
    fn should_start_short(&self, device: usize, key: J::Key) -> bool {
        let station = &self.devices[device];
        let sizes = self.keys[&key].sizes();
        station.takes_turns
            && self.config.max_batch_wait.is_zero()
            && sizes.device.saturating_add(sizes.working) <= station.room
            && !self.in_flight.values().any(|flight| flight.is_on(device))
    }

    /// The size of a full batch of these jobs for a device, or `None` if it is not to take one. Idle devices
    /// get batches first, and divide what there is.
    fn share(&self, device: usize, jobs: &[&JobState<J>], now: Instant) -> Option<usize> {
        let (key, size) = (jobs[0].key(), self.devices[device].batch_size(&jobs[0].key())?);
        let is_idle = |&other: &usize| {
            self.devices[other].has_loaded(key)
                && self.may_call(jobs[0], other, now)
                && !self.in_flight.values().any(|flight| flight.is_on(other))
        };
        let partitions = || jobs.iter().map(|entry| self.unplaced_partitions(entry)).sum::<usize>();
        match (0..self.devices.len()).filter(is_idle).count() {
            idle if size == 1 || idle == 0 => Some(size),
            1 => is_idle(&device).then_some(size),
            idle => is_idle(&device).then(|| size.min(partitions().div_ceil(idle))),
        }
    }

    fn has_free_slot(&self, device: usize, lane: Lane) -> bool {
        let is_express = lane == Lane::Express;
        let calls = self.in_flight.values().filter(|flight| {
            matches!(flight.step, Step::Proving { device: on, leads: Some(_), .. } if on == device)
                && (flight.lane == Lane::Express) == is_express
        });
        calls.count() < self.devices[device].workers[usize::from(is_express)]
    }

    fn is_synthesizing(&self, entry: &JobState<J>) -> bool {
        let mut in_flight = self.in_flight.values();
        in_flight
            .any(|flight| flight.job == entry.of.id && matches!(flight.step, Step::Synthesizing))
    }

    /// A job's partitions that may go to a device.
    fn ready(&self, entry: &JobState<J>) -> impl Iterator<Item = InFlightId> {
        let is_held = self.config.tuning.whole_proofs && self.is_synthesizing(entry);
        self.in_flight.iter().filter_map(move |(&id, flight)| {
            (!is_held && flight.job == entry.of.id && matches!(flight.step, Step::Ready(_)))
                .then_some(id)
        })
    }

    fn start_batch(&mut self, device: usize, in_flight: &[InFlightId], now: Instant) {
        let batch = Vec::from_iter(in_flight.iter().filter_map(|&flight| {
            let (part, leads) =
                (self.part(flight)?, (flight == in_flight[0]).then_some(in_flight.len()));
            let work = self.in_flight.get_mut(&flight)?.take_work(Step::Proving {
                device,
                since: now,
                leads,
            })?;
            Some((part, work))
        }));
        if let Some(state) = self.keys.get_mut(&batch[0].0.of.terms.key) {
            (state.priority, state.last_used) = (batch[0].0.of.terms.priority, now);
        }
        self.devices[device].calls += 1;
        let stop = Arc::<AtomicBool>::default();
        let is_background = batch[0].0.of.terms.lane() == Lane::Background;
        if is_background && batch.len() > 1 && self.devices[device].takes_turns {
            self.recallable.insert(batch[0].0.flight, stop.clone());
        }
        self.start(Task::Prove(batch, device, stop));
    }
}
