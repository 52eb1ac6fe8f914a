//! Records the result of each task.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::faults::Retry;
use super::state::{Check, DeviceStep, HostCopy, InFlightPartition, KeyState, Residency, Step};
use crate::task::{DeviceResult, Event, InFlightId, JobFailure, ProofAttempt, Task, Verdict};
use crate::{Failure, Fault, Job, JobId, KeyReport, Lane, Plan};

impl<J: Job> Scheduler<J> {
    /// Records the result of a task that ran for `took`. Call [`Self::poll`] afterwards.
    pub(crate) fn complete(&mut self, event: Event<J>, took: Duration, now: Instant) {
        match event {
            Event::Checked(id, lane, result) => {
                self.release_check_slot(lane);
                match result {
                    Ok(plan) => self.on_checked(id, plan, took, now),
                    Err(failure) => self.fail(id, failure),
                }
            }
            Event::Opened(_, key, Ok(sizes)) => self.update_key(key, |state| {
                state.report = Some(KeyReport { sizes, ..KeyReport::default() })
            }),
            // Each other job with this key opens it again, and so gets an error of its own.
            Event::Opened(id, key, Err(failure)) => {
                self.keys.remove(&key);
                self.fail(id, failure);
            }
            Event::Fetched(key, Ok(())) => {
                self.update_key(key, |state| state.host_copy = HostCopy::Present)
            }
            Event::Fetched(key, Err(error)) => {
                tracing::warn!(?key, %error, "cannot keep the key in host memory");
                self.withhold_copy(key, now);
                self.on_copy_gone(key);
            }
            Event::Discarded(key) => self.on_copy_gone(key),
            Event::Closed(key) => {
                self.keys.remove(&key);
                self.devices
                    .iter_mut()
                    .for_each(|state| state.former_keys.retain(|&other| other != key));
            }
            Event::Loaded { job, key, device, result } => {
                self.on_loaded(job, key, device, result, now)
            }
            Event::Unloaded { key, device } => {
                self.devices[device].running_calls -= 1;
                self.devices[device].keys.remove(&key);
            }
            Event::Synthesized(id, result) => self.on_synthesized(id, result, took),
            Event::Proved { attempts, device } => self.on_batch_returned(attempts, device, now),
            Event::Verified(id, work, result) => self.on_verified(id, work, result, took, now),
            Event::ProvedOnHost(id, index, output) => self.on_proved_on_host(id, index, output),
            Event::Freed(id) => {
                self.in_flight.remove(&id);
            }
            Event::Combined(id, lane, result) => {
                self.release_check_slot(lane);
                match result {
                    Ok(outputs) => self.on_combined(id, outputs),
                    Err(failure) => self.fail(id, failure),
                }
            }
            Event::Replied => {}
        }
    }

    fn on_copy_gone(&mut self, key: J::Key) {
        self.update_key(key, |state| {
            (state.host_copy, state.reserved.copy) = (HostCopy::Absent, 0)
        });
    }

    fn release_check_slot(&mut self, lane: Lane) {
        *self.running_checks.entry(lane).or_default() -= 1;
    }

    fn set_step(&mut self, id: InFlightId, step: Step<J::Work>) {
        if let Some(partition) = self.in_flight.get_mut(&id) {
            partition.step = step;
        }
    }

    fn free(&mut self, id: InFlightId, work: J::Work) {
        self.set_step(id, Step::Freeing);
        self.start(Task::Free(id, work));
    }

    fn on_checked(&mut self, id: JobId, plan: Plan, took: Duration, now: Instant) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.admitted.charge.release(plan.released_bytes);
        job.check = Check::Passed(plan);
        job.times.check = took;
        job.waiting = (0..plan.partitions).collect();
        if !self.devices.iter().any(|state| state.has_loaded(job.key())) {
            job.awaiting_key_since = Some(now);
        }
    }

    fn on_loaded(
        &mut self,
        id: Option<JobId>,
        key: J::Key,
        device: usize,
        result: DeviceResult<J, usize>,
        now: Instant,
    ) {
        let state = &mut self.devices[device];
        state.running_calls -= 1;
        // A device that was lost meanwhile has no keys.
        let Some(Residency::Loading { since, stop }) = state.keys.remove(&key) else { return };
        if !matches!(result, Err(Fault::StaleKey)) {
            state.former_keys.retain(|&other| other != key);
        }
        match result {
            Ok(batch_size) => {
                state.keys.insert(key, Residency::Loaded { batch_size });
                self.update_key(key, |state| state.load_time = now - since);
                for job in self.jobs.values_mut().filter(|job| job.key() == key) {
                    if let Some(since) = job.awaiting_key_since.take() {
                        job.times.key_wait += now - since;
                    }
                }
            }
            // A load that was told to stop may return any error.
            Err(_) if stop.load(Ordering::Relaxed) => {}
            Err(fault) => {
                if matches!(fault, Fault::Job(_)) {
                    // The next job starts again from the file, which may have been replaced by then.
                    self.update_key(key, KeyState::request_close);
                }
                self.handle_fault(id, key, DeviceStep::LoadKey, device, fault, now);
            }
        }
    }

    fn on_synthesized(
        &mut self,
        id: InFlightId,
        result: Result<J::Work, JobFailure<J>>,
        took: Duration,
    ) {
        let job_id = self.in_flight[&id].job;
        if let Some(job) = self.jobs.get_mut(&job_id) {
            job.times.synthesis += took;
        }
        match result {
            Ok(work) => self.set_step(id, Step::Ready(work)),
            Err(failure) => {
                self.in_flight.remove(&id);
                self.fail(job_id, failure);
            }
        }
    }

    fn on_batch_returned(&mut self, attempts: Vec<ProofAttempt<J>>, device: usize, now: Instant) {
        let leader = attempts[0].id;
        self.devices[device].running_calls -= 1;
        self.record_turn(leader, device, now);
        self.recallable.remove(&leader);
        for attempt in attempts {
            self.on_proved(attempt, now);
        }
    }

    fn on_proved(&mut self, attempt: ProofAttempt<J>, now: Instant) {
        let ProofAttempt { id, work, result } = attempt;
        let InFlightPartition {
            job: job_id, key, index, step: Step::Proving { device, .. }, ..
        } = self.in_flight[&id]
        else {
            // It was stranded, and has gone back to wait.
            return self.free(id, work);
        };
        match result {
            None => self.set_step(id, Step::Ready(work)),
            Some(Ok(output)) => {
                let Some(partition) = self.partition_ref(id) else { return self.free(id, work) };
                if let Some(job) = self.jobs.get_mut(&job_id) {
                    job.fault_history.shortages.remove(&device);
                }
                self.set_step(id, Step::Verifying { device });
                self.start(Task::Verify(partition, work, output));
            }
            Some(Err(fault)) => {
                self.set_step(id, Step::Ready(work));
                let step = DeviceStep::Prove { partition: index };
                self.handle_fault(Some(job_id), key, step, device, fault, now);
            }
        }
    }

    fn on_verified(
        &mut self,
        id: InFlightId,
        work: J::Work,
        result: Result<Verdict<J::Output>, JobFailure<J>>,
        took: Duration,
        now: Instant,
    ) {
        let InFlightPartition {
            job: job_id,
            index: partition,
            step: Step::Verifying { device },
            ..
        } = self.in_flight[&id]
        else {
            return self.free(id, work);
        };
        if let Some(job) = self.jobs.get_mut(&job_id) {
            job.times.verification += took;
        }
        match result {
            Ok(Verdict::Valid(output)) => {
                self.free(id, work);
                self.devices[device].consecutive_faults = 0;
                self.devices[device].proved += 1;
                self.accept_output(job_id, partition, output);
            }
            Ok(Verdict::Excused) => self.set_step(id, Step::Ready(work)),
            Ok(Verdict::Invalid) => {
                tracing::warn!(device, partition, "the device returned an invalid proof");
                self.set_step(id, Step::Ready(work));
                self.count_device_fault(device, now);
                let step = DeviceStep::Prove { partition };
                if let Retry::GiveUp { attempts } = self.count_failed_attempt(job_id, step, device)
                {
                    self.fail_on_devices(job_id, Failure::Invalid { partition, attempts });
                }
            }
            Err(failure) => {
                self.free(id, work);
                self.fail(job_id, failure);
            }
        }
    }

    /// Keeps a partition's first verified output. The last one finishes the job, unless its outputs are to be combined.
    pub(super) fn accept_output(&mut self, id: JobId, partition: usize, output: J::Output) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if job.has_verified(partition) {
            return;
        }
        job.waiting.remove(&partition);
        job.outputs.insert(partition, output);
        if let Some(plan) = job.plan()
            && job.verified_partitions() == plan.partitions
            && !plan.combines
        {
            self.finish(id);
        }
    }

    fn on_combined(&mut self, id: JobId, outputs: Vec<J::Output>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.outputs = outputs.into_iter().enumerate().collect();
        self.finish(id);
    }
}
