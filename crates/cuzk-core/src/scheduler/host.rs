//! The steps on the host: checks, opening and closing keys, synthesis, and combining outputs.

use std::time::Instant;

use super::Scheduler;
use super::state::{Check, HostCopy, InFlightPartition, KeyLifecycle, KeyState, Step};
use crate::task::Task;
use crate::{Job, JobId, Plan};

impl<J: Job> Scheduler<J> {
    /// Starts each job's next steps. Once a job waits for memory, none after it gets any: or a large one
    /// might wait for ever.
    pub(super) fn serve_on_host(&mut self, order: &[JobId], now: Instant) {
        let mut memory_is_open = true;
        for (rank, id) in order.iter().enumerate() {
            // A decision can give an earlier job's key a device in the next round, and that job then needs memory.
            memory_is_open &= !self.needs_another_pass;
            let Some(entry) = self.jobs.get_mut(id) else { continue };
            let checks = &mut self.checks[entry.lane() as usize];
            match entry.check {
                Check::Waiting if *checks < self.config.synthesis_threads => {
                    (entry.check, *checks) = (Check::Running, *checks + 1);
                    let of = entry.of.clone();
                    self.start(Task::Check(of));
                }
                Check::Waiting | Check::Running => {}
                Check::Passed(plan) if entry.has_only_to_combine(plan) => {
                    if !entry.is_combining && *checks < self.config.synthesis_threads {
                        entry.is_combining = true;
                        *checks += 1;
                        let outputs = std::mem::take(&mut entry.outputs).into_values().collect();
                        let task = Task::Combine(entry.of.clone(), outputs);
                        self.start(task);
                    }
                }
                Check::Passed(plan) => match (self.open_key(*id, now), plan.partitions) {
                    (false, _) => {}
                    (true, 0) => self.finish(*id),
                    (true, _) => self.advance(&order[..=rank], plan, &mut memory_is_open, now),
                },
            }
        }
    }

    /// Whether a job's key is open and stays so. If nothing is known of the key, this opens it.
    fn open_key(&mut self, id: JobId, now: Instant) -> bool {
        let of = self.jobs[&id].of.clone();
        if let Some(state) = self.keys.get(&of.terms.key) {
            return state.sizes.is_some() && state.lifecycle == KeyLifecycle::Active;
        }
        let state = KeyState {
            sizes: None,
            charged: false,
            copy: HostCopy::None,
            lifecycle: KeyLifecycle::Active,
            priority: of.terms.priority,
            last_used: now,
            turns: Default::default(),
            watchers: Vec::new(),
        };
        self.keys.insert(of.terms.key, state);
        self.start(Task::Open(of));
        false
    }

    /// Gets memory for the last of `front`, the jobs that go first: for its key, for a copy of that, and
    /// for its partitions.
    fn advance(&mut self, front: &[JobId], plan: Plan, memory_is_open: &mut bool, now: Instant) {
        let id = front[front.len() - 1];
        let key = self.jobs[&id].key();
        let mut reserve = |this: &mut Self, bytes| {
            *memory_is_open &=
                bytes == 0 || (*memory_is_open && this.reclaim_host_memory(bytes, front));
            bytes == 0 || *memory_is_open
        };
        if !self.keys[&key].charged {
            if !reserve(self, self.keys[&key].sizes().host) {
                return;
            }
            self.keys.entry(key).and_modify(|state| state.charged = true);
            self.needs_another_pass = true;
        }
        if self.wants_copy(key, now) {
            if self.clear_way_for_copy(key, now) && reserve(self, self.keys[&key].sizes().copy) {
                self.keys.entry(key).and_modify(|state| state.copy = HostCopy::Fetching);
                self.start(Task::Fetch(self.jobs[&id].of.clone()));
            }
            return;
        }

        let reserved = self.uses_express_budget(&self.jobs[&id], plan);
        while self.may_synthesize(front)
            && match reserved {
                true => self.express_bytes() + plan.partition_bytes <= self.config.express_budget,
                false => reserve(self, plan.partition_bytes),
            }
        {
            self.synthesize(id, plan.partition_bytes, reserved, now);
        }
    }

    /// Partitions of jobs further back do not count against the lookahead, so that an urgent job takes
    /// the next slot on a device.
    fn may_synthesize(&self, front: &[JobId]) -> bool {
        let entry = &self.jobs[&front[front.len() - 1]];
        if entry.waiting.is_empty() {
            return false;
        }
        let (tuning, threads) = (self.config.tuning, self.config.synthesis_threads);
        let in_lane = || {
            let in_flight = self.in_flight.values().filter(|flight| flight.lane == entry.lane());
            in_flight.filter(|flight| !matches!(flight.step, Step::Stranded))
        };
        let running = in_lane().filter(|flight| matches!(flight.step, Step::Synthesizing));
        let ahead = in_lane().filter(|flight| {
            flight.awaits_device() && flight.key == entry.key() && front.contains(&flight.job)
        });
        let batch_size = |device: usize| self.devices[device].batch_size(&entry.key()).unwrap_or(1);
        let wanted: usize = self.candidate_devices(entry).map(batch_size).sum();
        let has_place = match tuning.in_flight {
            _ if tuning.whole_proofs && entry.started.is_some() => true,
            Some(most) => in_lane().count() < most.get(),
            None => ahead.count() + 1 < threads + wanted,
        };
        let is_proving =
            |flight: &InFlightPartition<J>| matches!(flight.step, Step::Proving { .. });
        wanted > 0
            && running.count() < threads
            && has_place
            && !(tuning.no_overlap && self.in_flight.values().any(is_proving))
    }

    fn synthesize(&mut self, job: JobId, bytes: u64, reserved: bool, now: Instant) {
        let Some(entry) = self.jobs.get_mut(&job) else { return };
        let Some(partition) = entry.waiting.pop_first() else { return };
        entry.started.get_or_insert(now);
        let (key, lane, step) = (entry.key(), entry.lane(), Step::Synthesizing);
        self.last_flight += 1;
        let flight =
            InFlightPartition { job, key, lane, partition, bytes, reserved, step, begun: now };
        self.in_flight.insert(self.last_flight, flight);
        if let Some(part) = self.part(self.last_flight) {
            self.start(Task::Synthesize(part));
        }
    }

    pub(super) fn close_pending_keys(&mut self) {
        let is_unused = |key: J::Key, state: &KeyState| {
            let mut in_flight = self.in_flight.values().filter(|flight| flight.key == key);
            state.sizes.is_some()
                && !matches!(state.copy, HostCopy::Fetching | HostCopy::Discarding { .. })
                && in_flight.all(|flight| matches!(flight.step, Step::Stranded))
                && self.devices.iter().all(|station| !station.keys.contains_key(&key))
        };
        let doomed =
            self.keys.iter().filter(|(_, state)| state.lifecycle == KeyLifecycle::PendingClose);
        let unused = doomed.filter_map(|(&key, state)| is_unused(key, state).then_some(key));
        for key in Vec::from_iter(unused) {
            self.keys.entry(key).and_modify(|state| state.lifecycle = KeyLifecycle::Closing);
            self.start(Task::Close(key));
        }
    }
}
