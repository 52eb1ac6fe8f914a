//! Records what has come of each task.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{Check, HostCopy, InFlightPartition, KeyState, Placement, Step};
use crate::task::{Attempt, Event, Failed, InFlightId, OnDevice, Task, Verdict};
use crate::{Failure, Fault, Job, JobId, Plan};

impl<J: Job> Scheduler<J> {
    /// `took` is the time that the task ran for.
    pub(crate) fn complete(&mut self, event: Event<J>, took: Duration, now: Instant) {
        match event {
            Event::Checked(id, lane, result) => {
                self.checks[lane as usize] -= 1;
                match result {
                    Ok(plan) => self.checked(id, plan, took, now),
                    Err(failure) => self.fail(id, failure),
                }
            }
            Event::Opened(_, key, Ok(sizes)) => {
                self.update_key(key, |state| state.sizes = Some(sizes))
            }
            // Each other job with this key opens it again, and so gets an error of its own.
            Event::Opened(id, key, Err(failure)) => {
                self.keys.remove(&key);
                self.fail(id, failure);
            }
            Event::Fetched(key, Ok(())) => {
                self.update_key(key, |state| state.copy = HostCopy::Present)
            }
            Event::Fetched(key, Err(error)) => {
                tracing::warn!(?key, %error, "cannot keep the key in host memory");
                self.update_key(key, |state| state.copy = HostCopy::Never);
            }
            Event::Discarded(key) => self.update_key(key, |state| {
                let again = state.copy == HostCopy::Discarding { again: true };
                state.copy = if again { HostCopy::None } else { HostCopy::Never };
            }),
            Event::Closed(key) => drop(self.keys.remove(&key)),
            Event::Loaded(id, key, device, result) => self.loaded(id, key, device, result, now),
            Event::Unloaded(key, device) => {
                self.devices[device].calls -= 1;
                self.devices[device].keys.remove(&key);
            }
            Event::Synthesized(flight, result) => self.synthesized(flight, result, took),
            Event::Proved(attempts, device) => {
                self.devices[device].calls -= 1;
                attempts.iter().for_each(|(flight, ..)| self.end_turn(*flight, device, now));
                self.recallable.remove(&attempts[0].0);
                attempts.into_iter().for_each(|attempt| self.proved(attempt, now));
            }
            Event::Verified(flight, work, result) => self.verified(flight, work, result, took, now),
            Event::Freed(flight) => drop(self.in_flight.remove(&flight)),
            Event::Combined(id, lane, result) => {
                self.checks[lane as usize] -= 1;
                match (result, self.jobs.get_mut(&id)) {
                    (Ok(outputs), Some(entry)) => {
                        entry.outputs = outputs.into_iter().enumerate().collect();
                        self.finish(id);
                    }
                    (Ok(_), None) => {}
                    (Err(failure), _) => self.fail(id, failure),
                }
            }
            Event::Replied => {}
        }
    }

    fn update_key(&mut self, key: J::Key, change: impl FnOnce(&mut KeyState)) {
        self.keys.entry(key).and_modify(change);
    }

    fn set_step(&mut self, flight: InFlightId, step: Step<J::Work>) {
        self.in_flight.entry(flight).and_modify(|flight| flight.step = step);
    }

    fn free(&mut self, flight: InFlightId, work: J::Work) {
        self.set_step(flight, Step::Freeing);
        self.start(Task::Free(flight, work));
    }

    fn checked(&mut self, id: JobId, plan: Plan, took: Duration, now: Instant) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        entry.of.charge.release(plan.released_bytes);
        (entry.check, entry.times.check) = (Check::Passed(plan), took);
        entry.waiting = (0..plan.partitions).collect();
        let is_loaded = self.devices.iter().any(|station| station.has_loaded(entry.key()));
        entry.keyless = (!is_loaded).then_some(now);
    }

    fn loaded(
        &mut self,
        id: JobId,
        key: J::Key,
        device: usize,
        result: OnDevice<J, usize>,
        now: Instant,
    ) {
        let station = &mut self.devices[device];
        station.calls -= 1;
        // A lost device has no placements.
        let Some(Placement::Loading { stop, .. }) = station.keys.remove(&key) else { return };
        match result {
            Ok(batch_size) => {
                station.keys.insert(key, Placement::Loaded { batch_size });
                for entry in self.jobs.values_mut().filter(|entry| entry.key() == key) {
                    entry.times.key_wait +=
                        entry.keyless.take().map_or(Duration::ZERO, |t| now - t);
                }
            }
            Err(_) if stop.load(Ordering::Relaxed) => {}
            Err(fault) => {
                if matches!(fault, Fault::Job(_)) {
                    // The next job starts again from the file, which may have been replaced by then.
                    self.update_key(key, KeyState::request_close);
                }
                self.handle_fault((id, None), device, fault, now);
            }
        }
    }

    fn synthesized(
        &mut self,
        flight: InFlightId,
        result: Result<J::Work, Failed<J>>,
        took: Duration,
    ) {
        let id = self.in_flight[&flight].job;
        self.jobs.entry(id).and_modify(|entry| entry.times.synthesis += took);
        match result {
            Ok(work) => self.set_step(flight, Step::Ready(work)),
            Err(failure) => {
                self.in_flight.remove(&flight);
                self.fail(id, failure);
            }
        }
    }

    fn proved(&mut self, (flight, work, result): Attempt<J>, now: Instant) {
        let InFlightPartition { job, partition, step: Step::Proving { device, .. }, .. } =
            self.in_flight[&flight]
        else {
            return self.free(flight, work);
        };
        match (result, self.part(flight)) {
            (Ok(output), Some(part)) => {
                if let Some(entry) = self.jobs.get_mut(&job) {
                    entry.fault_history.short_on.remove(&device);
                }
                self.set_step(flight, Step::Verifying { device });
                self.start(Task::Verify(part, work, output));
            }
            (Ok(_), None) => self.free(flight, work),
            (Err(fault), _) => {
                self.set_step(flight, Step::Ready(work));
                self.handle_fault((job, Some(partition)), device, fault, now);
            }
        }
    }

    fn verified(
        &mut self,
        flight: InFlightId,
        work: J::Work,
        result: Result<Verdict<J::Output>, Failed<J>>,
        took: Duration,
        now: Instant,
    ) {
        let InFlightPartition { job, partition, step: Step::Verifying { device }, .. } =
            self.in_flight[&flight]
        else {
            return self.free(flight, work);
        };
        self.jobs.entry(job).and_modify(|entry| entry.times.verification += took);
        match result {
            Ok(Verdict::Valid(output)) => {
                self.free(flight, work);
                let station = &mut self.devices[device];
                (station.consecutive_faults, station.proved) = (0, station.proved + 1);
                let Some(entry) = self.jobs.get_mut(&job) else { return };
                entry.outputs.insert(partition, output);
                if entry
                    .plan()
                    .is_some_and(|plan| plan.partitions == entry.done() && !plan.combines)
                {
                    self.finish(job);
                }
            }
            Ok(Verdict::Excused) => self.set_step(flight, Step::Ready(work)),
            Ok(Verdict::Invalid) => {
                tracing::warn!(device, partition, "the device returned an invalid proof");
                self.set_step(flight, Step::Ready(work));
                if let Some(attempts) = self.blame((job, Some(partition)), device, now) {
                    self.fail(job, Failure::Invalid { partition, attempts });
                }
            }
            Err(failure) => {
                self.free(flight, work);
                self.fail(job, failure);
            }
        }
    }
}
