//! The host's budget. What is reserved is summed from the state, so nothing can leak from a counter.

use std::sync::atomic::Ordering;

use super::Scheduler;
use super::state::{HostCopy, InFlightPartition, JobState, KeyLifecycle, KeyState, Step};
use crate::task::{Failed, InFlightId, Task};
use crate::{Failure, Job, JobId, Lane, Memory, Plan, Terms};

impl<J: Job> Scheduler<J> {
    /// Whether the queue has room for a job.
    pub(crate) fn admit(&self, terms: &Terms<J::Key>) -> Result<(), Failed<J>> {
        let (lane, needed, whole) = (terms.lane(), terms.request_bytes, self.config.request_budget);
        let budget = match lane {
            Lane::Background => whole - whole / 4,
            Lane::Deadline => whole - whole / 16,
            Lane::Express => whole,
        };
        if needed > budget {
            return Err(Failure::OverBudget { what: "the request", needed, budget });
        }
        let jobs = self.jobs.values().filter(|entry| entry.lane() == lane).count();
        let bytes = self.request_bytes.load(Ordering::Relaxed);
        if !terms.is_exempt && (jobs >= self.config.max_jobs || bytes > budget - needed) {
            return Err(Failure::Overloaded { jobs, bytes });
        }
        Ok(())
    }

    pub(super) fn memory(&self) -> Memory {
        Memory {
            requests: self.request_bytes.load(Ordering::Relaxed),
            keys: self.key_bytes(),
            partitions: self.flight_bytes(|_| true),
        }
    }

    pub(super) fn key_bytes(&self) -> u64 {
        self.keys.values().map(KeyState::host_bytes).sum()
    }

    pub(super) fn express_bytes(&self) -> u64 {
        self.flight_bytes(|flight| flight.reserved)
    }

    fn flight_bytes(&self, counts: impl Fn(&InFlightPartition<J>) -> bool) -> u64 {
        self.in_flight.values().filter(|flight| counts(flight)).map(|flight| flight.bytes).sum()
    }

    fn stranded_bytes(&self, reserved: bool) -> u64 {
        self.flight_bytes(|flight| {
            flight.reserved == reserved && matches!(flight.step, Step::Stranded)
        })
    }

    /// The budget, less what lost devices hold.
    pub(super) fn attainable_budget(&self) -> u64 {
        self.config.budget - self.stranded_bytes(false)
    }

    /// Whether a job's partitions come from the express budget.
    pub(super) fn uses_express_budget(&self, entry: &JobState<J>, plan: Plan) -> bool {
        entry.lane() == Lane::Express
            && plan.partition_bytes <= self.config.express_budget - self.stranded_bytes(true)
    }

    /// Fails if a job would not fit even if it were alone.
    pub(super) fn check_budget(&self, entry: &JobState<J>, plan: Plan) -> Result<(), Failed<J>> {
        let for_key = self.keys.get(&entry.key()).map_or(0, |state| state.sizes().host);
        let for_partition =
            if self.uses_express_budget(entry, plan) { 0 } else { plan.partition_bytes };
        match (for_key.saturating_add(for_partition), self.attainable_budget()) {
            (needed, budget) if needed <= budget => Ok(()),
            (needed, budget) => Err(Failure::OverBudget { what: "a partition", needed, budget }),
        }
    }

    /// Whether `bytes` are free. If not, this starts to take them from whatever the jobs in `front` do
    /// not need: waiting partitions first, then copies of keys, then keys.
    pub(super) fn reclaim_host_memory(&mut self, bytes: u64, front: &[JobId]) -> bool {
        let used = self.key_bytes() + self.flight_bytes(|flight| !flight.reserved);
        let short = bytes.saturating_sub(self.config.budget - used);
        if short == 0 {
            return true;
        }
        let is_freeing = |flight: &InFlightPartition<J>| {
            !flight.reserved && matches!(flight.step, Step::Freeing)
        };
        while self.flight_bytes(is_freeing) < short {
            let victim = self.in_flight.iter().rfind(|(_, flight)| {
                !flight.reserved
                    && flight.bytes > 0
                    && matches!(flight.step, Step::Ready(_))
                    && !front.contains(&flight.job)
            });
            let Some((&victim, _)) = victim else { break };
            self.put_back(victim);
        }

        let will_end = |flight: &InFlightPartition<J>| {
            !flight.reserved && !matches!(flight.step, Step::Stranded)
        };
        let is_going = |state: &KeyState| {
            state.lifecycle != KeyLifecycle::Active
                || matches!(state.copy, HostCopy::Discarding { .. })
        };
        if !self.in_flight.values().any(will_end) && !self.keys.values().any(is_going) {
            self.give_up_a_key(front);
        }
        false
    }

    fn give_up_a_key(&mut self, front: &[JobId]) {
        let least = |counts: &dyn Fn(J::Key, &KeyState) -> bool| {
            let keys = self.keys.iter().filter(|(key, state)| counts(**key, state));
            keys.min_by_key(|(_, state)| state.eviction_rank()).map(|(&key, _)| key)
        };
        let is_needed = |key| self.jobs_of(key).any(|entry| front.contains(&entry.of.id));
        if let Some(key) = least(&|_, state| state.copy == HostCopy::Present) {
            self.discard_copy(key, false);
        } else if let Some(key) = least(&|key, state| state.host_bytes() > 0 && !is_needed(key)) {
            self.keys.entry(key).and_modify(KeyState::request_close);
            self.needs_another_pass = true;
        }
    }

    /// Frees the ready partitions whose job is over, or whose key no device for them is to have.
    pub(super) fn free_unwanted_partitions(&mut self) {
        let unwanted = self.in_flight.iter().filter(|(_, flight)| {
            matches!(flight.step, Step::Ready(_))
                && self
                    .jobs
                    .get(&flight.job)
                    .is_none_or(|entry| self.candidate_devices(entry).next().is_none())
        });
        for flight in Vec::from_iter(unwanted.map(|(&flight, _)| flight)) {
            self.put_back(flight);
        }
    }

    /// Frees a ready partition, to be synthesised again if its job goes on.
    fn put_back(&mut self, id: InFlightId) {
        let Some(flight) = self.in_flight.get_mut(&id) else { return };
        let Some(work) = flight.take_work(Step::Freeing) else { return };
        if let Some(entry) = self.jobs.get_mut(&flight.job) {
            entry.waiting.insert(flight.partition);
        }
        self.start(Task::Free(id, work));
    }
}
