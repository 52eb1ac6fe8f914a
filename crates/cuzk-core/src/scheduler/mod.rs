//! The scheduler's whole state, and its decisions.
//!
//! It has no threads and no clock, and calls no job or device. Each call to [`Scheduler::poll`] works out
//! afresh what should happen and returns tasks; their results go to [`Scheduler::complete`].
//!
//! # Invariants
//!
//! Every accepted job gets exactly one reply, and a successful one has a verified output for each partition, in order.
//! Until then each partition of a checked job is in one place: waiting, in flight or verified. Only an overdue express
//! one has a double, on another device or on the host. A partition in flight holds its memory until its work is dropped, even if its job has ended or its
//! device is lost. Requests stay within `request_budget`, but for exempt jobs, and keys and partitions within `budget`
//! and `express_budget`. A key is open before it is copied, loaded or used for synthesis, is loaded on a device for as
//! long as it proves there, and has left every device that is not lost before it is closed. The keys on a device fit
//! its room together, except that a single one may stream. A batch has one key and one lane, and at most the device's
//! batch size. No job stands before one of a more urgent lane, and background work is never given a device's next turn,
//! a device's memory or host memory that a more urgent job is waiting for. Only background batches are recalled. Once
//! the queue is empty, each key comes to lie as its store's last report says, as far as the budget allows. Once all
//! jobs have ended, all tasks have returned and all keys are evicted, no memory is reserved. The tests in `simulation`
//! hold the scheduler to these under random load and faults.

mod batches;
mod choice;
mod copies;
mod events;
mod faults;
mod host;
mod memory;
mod moves;
mod order;
mod pace;
mod passes;
mod placement;
mod recall;
mod report;
mod service;
#[cfg(test)]
mod simulation;
mod standby;
mod state;
mod watchdog;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use crate::task::{AdmittedJob, Charge, InFlightId, JobFailure, PartitionRef, Reply, Task};
use crate::{Config, Device, Failure, Finished, Health, InUse, Job, JobId, Lane, Terms};
use state::{DeviceState, InFlightPartition, JobState, KeyState};

pub(crate) struct Scheduler<J: Job> {
    config: Config,
    /// The unfinished jobs, oldest first.
    jobs: BTreeMap<JobId, JobState<J>>,
    /// The partitions that hold memory, in the order in which their syntheses began.
    in_flight: BTreeMap<InFlightId, InFlightPartition<J>>,
    keys: BTreeMap<J::Key, KeyState>,
    /// Everywhere in the scheduler, a `device` that is a number is an index into this.
    devices: Vec<DeviceState<J::Key>>,
    /// The stop flag of each running batch that may be recalled, under the batch's first partition.
    recallable: BTreeMap<InFlightId, Arc<AtomicBool>>,
    /// How many checks each lane is running. Combining a job's outputs counts as a check.
    running_checks: BTreeMap<Lane, usize>,
    /// The total of all jobs' [`Charge`]s.
    request_bytes: Arc<AtomicU64>,
    last_job_id: u64,
    last_in_flight_id: InFlightId,
    /// The tasks that the next poll returns.
    tasks: Vec<Task<J>>,
    /// What [`Device::note_health`] has yet to be called with.
    changes_of_health: Vec<(usize, Health)>,
    /// The job of the partition that the host is proving. That job may have ended.
    on_host: Option<JobId>,
    /// Whether this pass of [`Self::poll`] has made a decision that others may follow from.
    needs_another_pass: bool,
    stopping: bool,
}

impl<J: Job> Scheduler<J> {
    pub(crate) fn new(mut config: Config, devices: &[Arc<dyn Device<J>>]) -> Self {
        config.synthesis_threads = config.synthesis_threads.max(1);
        Self {
            config,
            jobs: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            keys: BTreeMap::new(),
            devices: devices.iter().map(|device| DeviceState::new(&**device)).collect(),
            recallable: BTreeMap::new(),
            running_checks: BTreeMap::new(),
            request_bytes: Arc::default(),
            last_job_id: 0,
            last_in_flight_id: 0,
            tasks: Vec::new(),
            changes_of_health: Vec::new(),
            on_host: None,
            needs_another_pass: false,
            stopping: false,
        }
    }

    /// Queues a job that [`Self::admit`] has let in.
    pub(crate) fn push(
        &mut self,
        job: J,
        terms: Terms<J::Key>,
        reply: Reply<J>,
        now: Instant,
    ) -> JobId {
        self.last_job_id += 1;
        let id = JobId(self.last_job_id);
        let charge = Charge::new(&self.request_bytes, terms.request_bytes);
        let round = self.round_for(&terms);
        let admitted = AdmittedJob { job, id, terms, charge };
        self.jobs.insert(id, JobState::new(admitted, reply, round, now));
        id
    }

    /// Ends a job. Returns whether any of its partitions had begun, or `None` if it is already over.
    pub(crate) fn cancel(&mut self, id: JobId) -> Option<bool> {
        let started = self.jobs.get(&id)?.started.is_some();
        self.fail(id, Failure::Cancelled);
        Some(started)
    }

    /// Starts to unload and close a key that no job needs. The returned channel hangs up when the key is closed.
    pub(crate) fn evict(&mut self, key: J::Key) -> Result<mpsc::Receiver<()>, InUse> {
        let jobs = self.jobs_of(key).count();
        if jobs > 0 {
            return Err(InUse { jobs });
        }
        let (waiter, closed) = mpsc::channel();
        if let Some(state) = self.keys.get_mut(&key) {
            state.request_close();
            state.close_waiters.push(waiter);
        }
        Ok(closed)
    }

    /// Fails every unfinished job. The next poll stops the loads that are under way.
    pub(crate) fn stop(&mut self) {
        self.stopping = true;
        while let Some(&id) = self.jobs.keys().next() {
            self.fail(id, Failure::Stopped);
        }
    }

    /// How many tasks are on lost devices, and so may never end.
    pub(crate) fn abandoned_tasks(&self) -> usize {
        self.devices.iter().filter(|state| state.is_lost()).map(|state| state.running_calls).sum()
    }

    /// Makes every decision that is due, and returns the tasks to start now.
    pub(crate) fn poll(&mut self, now: Instant) -> Vec<Task<J>> {
        self.watch_devices(now);
        self.end_rests(now);
        self.double_overdue_partitions(now);
        self.needs_another_pass = true;
        while self.needs_another_pass {
            self.needs_another_pass = false;
            self.fail_infeasible_jobs();
            self.stand_by(now);
            self.follow_reports(now);
            self.plan_keys(now);
            self.free_unwanted_partitions();
            let order = self.service_order();
            for device in 0..self.devices.len() {
                self.unload_unplanned_keys(device, now);
                self.load_planned_keys(device, &order, now);
            }
            self.close_pending_keys();
            self.start_host_steps(&order, now);
            // Last, since a batch waits for the syntheses that have just begun.
            self.start_proofs(&order, now);
        }
        self.recall_batches(now);
        std::mem::take(&mut self.tasks)
    }

    fn start(&mut self, task: Task<J>) {
        self.tasks.push(task);
        self.needs_another_pass = true;
    }

    fn jobs_of(&self, key: J::Key) -> impl Iterator<Item = &JobState<J>> {
        self.jobs.values().filter(move |job| job.key() == key)
    }

    fn has_jobs(&self, key: J::Key) -> bool {
        self.jobs_of(key).next().is_some()
    }

    /// Whether a job of the deadline lane is waiting, for which the disk and the devices should be free.
    fn has_deadlines(&self) -> bool {
        self.jobs.values().any(|job| job.lane() == Lane::Deadline)
    }

    /// Whether any partition is being proved on a device.
    fn is_proving_on(&self, device: usize) -> bool {
        self.in_flight.values().any(|partition| partition.is_proving_on(device))
    }

    /// Changes a key's state, if it has one.
    fn update_key(&mut self, key: J::Key, change: impl FnOnce(&mut KeyState)) {
        if let Some(state) = self.keys.get_mut(&key) {
            change(state);
        }
    }

    /// What a task needs of a partition in flight, or `None` if its job is over.
    fn partition_ref(&self, id: InFlightId) -> Option<PartitionRef<J>> {
        let partition = self.in_flight.get(&id)?;
        let admitted = self.jobs.get(&partition.job)?.admitted.clone();
        Some(PartitionRef { admitted, index: partition.index, id })
    }

    /// Ends a job with a failure, unless it is already over.
    fn fail(&mut self, id: JobId, failure: JobFailure<J>) {
        if let Some(job) = self.remove(id) {
            self.start(Task::Reply(job.admitted, job.reply, Err(failure)));
        }
    }

    /// Ends a job with its outputs, unless it is already over.
    fn finish(&mut self, id: JobId) {
        let Some(job) = self.remove(id) else { return };
        let mut times = job.times;
        let before_synthesis = job.started.unwrap_or(job.submitted) - job.submitted;
        times.queue_wait = before_synthesis.saturating_sub(times.check + times.key_wait);
        let outputs = job.outputs.into_values().collect();
        self.start(Task::Reply(job.admitted, job.reply, Ok(Finished { outputs, times })));
    }

    /// Takes a job out of the queue. If it had started, it may have overtaken others.
    fn remove(&mut self, id: JobId) -> Option<JobState<J>> {
        let job = self.jobs.remove(&id)?;
        if job.started.is_some() {
            self.count_overtaking(&job);
        }
        if self.jobs.is_empty() {
            for state in &mut self.devices {
                state.low_memory = false;
            }
        }
        Some(job)
    }
}
