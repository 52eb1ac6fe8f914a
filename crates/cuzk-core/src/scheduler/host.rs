//! The steps on the host: checks, opening and closing keys, synthesis, and combining outputs.

use std::time::Instant;

use super::Scheduler;
use super::state::{Check, HostCopy, InFlightPartition, KeyLifecycle, KeyState, Step};
use crate::task::Task;
use crate::{Job, JobId, Lane, Plan};

/// A job's request for host memory, in one pass over the queue.
struct MemoryClaim<'a> {
    /// The job and all that are served before it. Memory is never taken from these for it.
    protected: &'a [JobId],
    /// Whether the main budget gives nothing more in this pass.
    is_blocked: &'a mut bool,
}

impl<J: Job> Scheduler<J> {
    /// Starts each job's next steps on the host. Once a job waits for memory, no job after it gets any, since a large
    /// one might otherwise wait for ever.
    pub(super) fn start_host_steps(&mut self, order: &[JobId], now: Instant) {
        let mut memory_is_blocked = false;
        for (position, &id) in order.iter().enumerate() {
            // A decision can give an earlier job's key a device in the next pass, and that job then needs memory.
            if self.needs_another_pass {
                memory_is_blocked = true;
            }
            let Some(job) = self.jobs.get(&id) else { continue };
            match job.check {
                Check::Waiting => self.start_check(id),
                Check::Running => {}
                Check::Passed(plan) if job.has_only_to_combine(plan) => self.start_combining(id),
                Check::Passed(plan) => match self.keys.get(&job.key()) {
                    None => self.open_key(id, now),
                    // The key is still opening, or has to close before it can be opened again.
                    Some(key) if key.report.is_none() || !key.is_active() => {}
                    Some(_) if plan.partitions == 0 => self.finish(id),
                    Some(_) => {
                        let claim = MemoryClaim {
                            protected: &order[..=position],
                            is_blocked: &mut memory_is_blocked,
                        };
                        self.allocate_for_job(id, plan, claim, now);
                    }
                },
            }
        }
        if !memory_is_blocked && !self.needs_another_pass {
            self.allocate_for_idle_keys(now);
        }
    }

    /// Gives what no job wants of the budget to the keys that have no job, so that they can come back to their places.
    fn allocate_for_idle_keys(&mut self, now: Instant) {
        for key in Vec::from_iter(self.keys.keys().copied()) {
            let state = &self.keys[&key];
            if !state.is_used || !state.is_active() || self.has_jobs(key) {
                continue;
            }
            let sizes = state.sizes();
            if !state.is_charged() {
                if sizes.host - state.reserved.host <= self.free_host_bytes() {
                    self.charge(key);
                }
            } else if self.is_due_a_copy(key, now)
                && self.make_room_for_a_copy(key, now)
                && sizes.copy <= self.free_host_bytes()
            {
                self.start_fetch(key, None);
            }
        }
    }

    /// Reserves what a key's loads take on the host. The budget must have the bytes free.
    fn charge(&mut self, key: J::Key) {
        self.update_key(key, |state| {
            (state.is_used, state.reserved.host) = (true, state.sizes().host)
        });
        self.needs_another_pass = true;
    }

    /// Takes one of a lane's slots for checks, and returns whether one was free.
    fn try_take_check_slot(&mut self, lane: Lane) -> bool {
        let running = self.running_checks.entry(lane).or_default();
        if *running >= self.config.synthesis_threads {
            return false;
        }
        *running += 1;
        true
    }

    /// Starts a job's check, if its lane has a free slot.
    fn start_check(&mut self, id: JobId) {
        if !self.try_take_check_slot(self.jobs[&id].lane()) {
            return;
        }
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.check = Check::Running;
        let task = Task::Check(job.admitted.clone());
        self.start(task);
    }

    /// Starts to combine a job's outputs, if that has not begun and its lane has a free slot for checks.
    fn start_combining(&mut self, id: JobId) {
        if self.jobs[&id].is_combining || !self.try_take_check_slot(self.jobs[&id].lane()) {
            return;
        }
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.is_combining = true;
        let outputs = std::mem::take(&mut job.outputs).into_values().collect();
        let task = Task::Combine(job.admitted.clone(), outputs);
        self.start(task);
    }

    fn open_key(&mut self, id: JobId, now: Instant) {
        let admitted = self.jobs[&id].admitted.clone();
        self.keys.insert(admitted.terms.key, KeyState::new(admitted.terms.priority, now));
        self.start(Task::Open(admitted));
    }

    /// Gives host memory to a job whose key is open, and starts what that allows: first the key's own memory, then
    /// its host copy if it needs one, then the syntheses of partitions.
    fn allocate_for_job(&mut self, id: JobId, plan: Plan, mut claim: MemoryClaim, now: Instant) {
        let key = self.jobs[&id].key();
        let sizes = self.keys[&key].sizes();
        if !self.keys[&key].is_charged() {
            if !self.try_claim(sizes.host - self.keys[&key].reserved.host, &mut claim, now) {
                return;
            }
            self.charge(key);
        }
        let loads_wait = self.wants_host_copy(key, now);
        if loads_wait || self.is_due_a_copy(key, now) {
            if self.make_room_for_a_copy(key, now) && self.try_claim(sizes.copy, &mut claim, now) {
                self.start_fetch(key, Some(id));
            }
            return;
        }

        let in_express_budget = self.uses_express_budget(&self.jobs[&id], plan);
        while self.may_synthesize(id, claim.protected) {
            let has_memory = if in_express_budget {
                self.express_bytes() + plan.partition_bytes <= self.config.express_budget
            } else {
                self.try_claim(plan.partition_bytes, &mut claim, now)
            };
            if !has_memory {
                break;
            }
            self.start_synthesis(id, plan.partition_bytes, in_express_budget, now);
        }
    }

    /// Whether a job may take `bytes` of the main budget now. If they are not free, this starts to reclaim them, and
    /// blocks the budget for the rest of the pass.
    fn try_claim(&mut self, bytes: u64, claim: &mut MemoryClaim, now: Instant) -> bool {
        if bytes == 0 {
            return true;
        }
        if *claim.is_blocked {
            return false;
        }
        let shortfall = bytes.saturating_sub(self.free_host_bytes());
        if shortfall > 0 {
            self.reclaim_host_memory(shortfall, claim.protected, now);
            *claim.is_blocked = true;
        }
        shortfall == 0
    }

    /// Whether a job may start another synthesis, if it gets the memory.
    ///
    /// Synthesis runs ahead by a full batch for each device that is to have the key, and by one partition for each
    /// further thread. Only the partitions of `served_first`, which is this job and those before it, count towards
    /// that, so that an urgent job takes the next slot on a device. A batch that is waiting for its turn on a device
    /// counts too, since that whole turn is time enough to make the next.
    fn may_synthesize(&self, id: JobId, served_first: &[JobId]) -> bool {
        let job = &self.jobs[&id];
        if job.waiting.is_empty() {
            return false;
        }
        let tuning = self.config.tuning;
        let threads = self.config.synthesis_threads;
        let in_lane = || {
            self.in_flight
                .values()
                .filter(|partition| partition.lane == job.lane() && !partition.is_stranded())
        };
        let synthesizing = in_lane().filter(|partition| partition.is_synthesizing());
        let counted = || {
            in_lane().filter(|partition| {
                partition.key == job.key() && served_first.contains(&partition.job)
            })
        };
        let batch_size = |device: usize| self.devices[device].batch_size(job.key()).unwrap_or(1);
        let waiting_for_turn = |device: usize| match batch_size(device) {
            size if size > 1 && self.devices[device].takes_turns => counted()
                .filter(|partition| partition.is_proving_on(device))
                .count()
                .saturating_sub(size),
            _ => 0,
        };
        let lookahead = counted().filter(|partition| partition.awaits_device()).count()
            + self.candidate_devices(job).map(waiting_for_turn).sum::<usize>();
        let device_demand: usize = self.candidate_devices(job).map(batch_size).sum();
        let is_within_limit = lookahead < device_demand + (threads - 1)
            || (tuning.whole_proofs && job.started.is_some());
        device_demand > 0
            && synthesizing.count() < threads
            && is_within_limit
            && !(tuning.no_overlap && self.in_flight.values().any(InFlightPartition::is_proving))
    }

    /// Puts a job's first waiting partition in flight.
    fn start_synthesis(&mut self, id: JobId, bytes: u64, in_express_budget: bool, now: Instant) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(index) = job.waiting.pop_first() else { return };
        job.started.get_or_insert(now);
        let partition = InFlightPartition {
            job: id,
            key: job.key(),
            lane: job.lane(),
            index,
            bytes,
            in_express_budget,
            step: Step::Synthesizing,
            synthesis_start: now,
            is_doubled: false,
        };
        self.last_in_flight_id += 1;
        self.in_flight.insert(self.last_in_flight_id, partition);
        if let Some(partition) = self.partition_ref(self.last_in_flight_id) {
            self.start(Task::Synthesize(partition));
        }
    }

    /// Closes the keys that are waiting for that and are no longer in use.
    pub(super) fn close_pending_keys(&mut self) {
        let closable = self.keys.keys().copied().filter(|&key| self.is_ready_to_close(key));
        for key in Vec::from_iter(closable) {
            self.update_key(key, |state| state.lifecycle = KeyLifecycle::Closing);
            self.start(Task::Close(key));
        }
    }

    fn is_ready_to_close(&self, key: J::Key) -> bool {
        let state = &self.keys[&key];
        let mut partitions = self.in_flight.values().filter(|partition| partition.key == key);
        state.lifecycle == KeyLifecycle::PendingClose
            && state.report.is_some()
            && !matches!(state.host_copy, HostCopy::Fetching | HostCopy::Discarding)
            && partitions.all(InFlightPartition::is_stranded)
            && self.devices.iter().all(|device| !device.keys.contains_key(&key))
    }
}
