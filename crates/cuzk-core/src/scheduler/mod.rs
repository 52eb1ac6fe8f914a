//! The scheduler's whole state, and its decisions.
//!
//! It has no threads and no clock, and calls no job or device. Each call to [`Scheduler::poll`] works out
//! afresh what should happen and returns tasks; what comes of them goes to [`Scheduler::complete`].

mod batches;
mod copies;
mod events;
mod faults;
mod host;
mod memory;
mod pace;
mod placement;
mod recall;
mod report;
#[cfg(test)]
mod simulation;
mod state;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use crate::task::{AdmittedJob, Charge, Failed, InFlightId, PartitionRef, Reply, Task};
use crate::{Config, Device, Failure, Finished, InUse, Job, JobId, Terms};
use state::{Availability, Check, DeviceState, InFlightPartition, JobState, KeyState};

pub(crate) struct Scheduler<J: Job> {
    config: Config,
    jobs: BTreeMap<JobId, JobState<J>>,
    in_flight: BTreeMap<InFlightId, InFlightPartition<J>>,
    keys: BTreeMap<J::Key, KeyState>,
    devices: Vec<DeviceState<J::Key>>,
    /// The background batches that their devices would give up, by their first partition, and the flag that asks it.
    recallable: BTreeMap<InFlightId, Arc<AtomicBool>>,
    /// The checks under way in each lane, and the jobs that are combining their outputs.
    checks: [usize; 3],
    request_bytes: Arc<AtomicU64>,
    last_job: u64,
    last_flight: InFlightId,
    /// What the next poll returns.
    tasks: Vec<Task<J>>,
    /// The lost devices that have not been told.
    newly_lost: Vec<usize>,
    /// Whether a decision has been made that others may follow from.
    needs_another_pass: bool,
    stopping: bool,
}

impl<J: Job> Scheduler<J> {
    pub(crate) fn new(mut config: Config, devices: &[Arc<dyn Device<J>>]) -> Self {
        config.synthesis_threads = config.synthesis_threads.max(1);
        let station = |device: &Arc<dyn Device<J>>| DeviceState {
            workers: [device.workers().max(1), device.express_workers().max(1)],
            takes_turns: device.takes_turns(),
            last_turn_ended: None,
            room: device.room(),
            patience: device.patience(),
            progress: None,
            service: Availability::InService,
            consecutive_faults: 0,
            faults: 0,
            proved: 0,
            calls: 0,
            keys: BTreeMap::new(),
            planned_keys: Vec::new(),
            working: 0,
            low_memory: false,
        };
        Self {
            config,
            jobs: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            keys: BTreeMap::new(),
            devices: devices.iter().map(station).collect(),
            recallable: BTreeMap::new(),
            checks: [0; 3],
            request_bytes: Arc::default(),
            last_job: 0,
            last_flight: 0,
            tasks: Vec::new(),
            newly_lost: Vec::new(),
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
        self.last_job += 1;
        let (id, charge) =
            (JobId(self.last_job), Charge::new(&self.request_bytes, terms.request_bytes));
        let entry = JobState {
            of: Arc::new(AdmittedJob { job, id, terms, charge }),
            reply,
            check: Check::Waiting,
            waiting: Default::default(),
            outputs: Default::default(),
            is_combining: false,
            submitted: now,
            keyless: None,
            started: None,
            times: Default::default(),
            overtaken: 0,
            fault_history: Default::default(),
        };
        self.jobs.insert(id, entry);
        id
    }

    pub(crate) fn cancel(&mut self, id: JobId) -> Option<bool> {
        let started = self.jobs.get(&id)?.started.is_some();
        self.fail(id, Failure::Cancelled);
        Some(started)
    }

    /// The channel hangs up when the key is closed.
    pub(crate) fn evict(&mut self, key: J::Key) -> Result<mpsc::Receiver<()>, InUse> {
        let (jobs, (watcher, closed)) = (self.jobs_of(key).count(), mpsc::channel());
        if jobs > 0 {
            return Err(InUse { jobs });
        }
        if let Some(state) = self.keys.get_mut(&key) {
            state.request_close();
            state.watchers.push(watcher);
        }
        Ok(closed)
    }

    pub(crate) fn stop(&mut self) {
        self.stopping = true;
        while let Some(&id) = self.jobs.keys().next() {
            self.fail(id, Failure::Stopped);
        }
    }

    /// The tasks that are on lost devices, and may never end.
    pub(crate) fn abandoned_tasks(&self) -> usize {
        self.devices.iter().filter(|station| station.is_lost()).map(|station| station.calls).sum()
    }

    /// The tasks to start now.
    pub(crate) fn poll(&mut self, now: Instant) -> Vec<Task<J>> {
        self.watch_devices(now);
        self.needs_another_pass = true;
        while std::mem::take(&mut self.needs_another_pass) {
            self.fail_infeasible_jobs();
            self.plan_keys(now);
            self.free_unwanted_partitions();
            let order = self.order(|key| self.is_placed(key));
            for device in 0..self.devices.len() {
                self.move_keys(device, &order, now);
            }
            self.close_pending_keys();
            self.serve_on_host(&order, now);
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

    /// The jobs in the order of service, given which keys are at hand. No job goes before one of a more urgent lane.
    fn order(&self, at_hand: impl Fn(J::Key) -> bool) -> Vec<JobId> {
        let mut order = Vec::from_iter(self.jobs.keys().copied());
        order.sort_by_cached_key(|id| {
            let entry = &self.jobs[id];
            let overdue = entry.overtaken >= self.config.max_overtakes.max(1);
            let grouped =
                !self.config.group_by_key || entry.has_device_constraints() || at_hand(entry.key());
            Reverse((entry.lane(), overdue, entry.of.terms.priority, grouped))
        });
        order
    }

    fn jobs_of(&self, key: J::Key) -> impl Iterator<Item = &JobState<J>> {
        self.jobs.values().filter(move |entry| entry.key() == key)
    }

    /// A partition in flight, unless its job is over.
    fn part(&self, flight: InFlightId) -> Option<PartitionRef<J>> {
        let InFlightPartition { job, partition, .. } = *self.in_flight.get(&flight)?;
        Some(PartitionRef { of: self.jobs.get(&job)?.of.clone(), partition, flight })
    }

    fn fail(&mut self, id: JobId, failure: Failed<J>) {
        if let Some(entry) = self.remove(id) {
            self.start(Task::Reply(entry.of, entry.reply, Err(failure)));
        }
    }

    fn finish(&mut self, id: JobId) {
        let Some(JobState { of, reply, outputs, mut times, submitted, started, .. }) =
            self.remove(id)
        else {
            return;
        };
        let before_synthesis = started.unwrap_or(submitted) - submitted;
        times.queue_wait = before_synthesis.saturating_sub(times.check + times.key_wait);
        let outputs = outputs.into_values().collect();
        self.start(Task::Reply(of, reply, Ok(Finished { outputs, times })));
    }

    /// Only a lane's oldest job counts who overtakes it. If all did, a burst of urgent jobs would make a whole
    /// backlog overdue at once.
    fn remove(&mut self, id: JobId) -> Option<JobState<J>> {
        let entry = self.jobs.remove(&id)?;
        if entry.started.is_some() {
            let mut earlier = self.jobs.range_mut(..id).map(|(_, earlier)| earlier);
            if let Some(oldest) = earlier.find(|earlier| earlier.lane() == entry.lane()) {
                oldest.overtaken += 1;
            }
        }
        if self.jobs.is_empty() {
            self.devices.iter_mut().for_each(|station| station.low_memory = false);
        }
        Some(entry)
    }
}
