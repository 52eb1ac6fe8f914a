//! The host's three budgets: for requests, for express partitions, and the main one for keys and all other
//! partitions. What keys and partitions reserve is summed from the state, so nothing can leak from a counter.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Scheduler;
use super::state::{HostCopy, InFlightPartition, JobState, KeyState, Step};
use crate::task::{InFlightId, JobFailure, Task};
use crate::{Failure, Job, JobId, Lane, Memory, Plan, Reserved, Terms};

impl<J: Job> Scheduler<J> {
    /// Fails unless the queue can accept a job with these terms now.
    pub(crate) fn admit(&self, terms: &Terms<J::Key>) -> Result<(), JobFailure<J>> {
        let lane = terms.lane();
        let needed = terms.request_bytes;
        let whole = self.config.request_budget;
        let budget = match lane {
            Lane::Background => whole - whole / 4,
            Lane::Deadline => whole - whole / 16,
            Lane::Express => whole,
        };
        if needed > budget {
            return Err(Failure::OverBudget { what: "the request", needed, budget });
        }
        let jobs = self.jobs.values().filter(|job| job.lane() == lane).count();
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
            partitions: self.partition_bytes(|_| true),
        }
    }

    /// What each key holds of the main budget.
    pub(crate) fn reserved(&self) -> Vec<(J::Key, Reserved)> {
        self.keys.iter().map(|(&key, state)| (key, state.reserved)).collect()
    }

    /// What no key or partition holds of the main and the express budget.
    pub(crate) fn unreserved(&self) -> u64 {
        self.free_host_bytes().saturating_add(self.config.express_budget - self.express_bytes())
    }

    /// What all keys and their host copies hold of the main budget.
    pub(super) fn key_bytes(&self) -> u64 {
        self.keys.values().map(KeyState::host_bytes).sum()
    }

    /// What partitions hold of the express budget.
    pub(super) fn express_bytes(&self) -> u64 {
        self.partition_bytes(|partition| partition.in_express_budget)
    }

    /// The bytes of the partitions in flight that `filter` selects.
    pub(super) fn partition_bytes(&self, filter: impl Fn(&InFlightPartition<J>) -> bool) -> u64 {
        self.in_flight
            .values()
            .filter(|partition| filter(partition))
            .map(|partition| partition.bytes)
            .sum()
    }

    /// What is unreserved of the main budget.
    pub(super) fn free_host_bytes(&self) -> u64 {
        let partitions = self.partition_bytes(|partition| !partition.in_express_budget);
        self.config.budget - (self.key_bytes() + partitions)
    }

    /// The main budget, less what calls to lost devices hold and may never free.
    pub(super) fn attainable_budget(&self) -> u64 {
        let stranded = self
            .partition_bytes(|partition| partition.is_stranded() && !partition.in_express_budget);
        self.config.budget - stranded
    }

    /// The express budget, less what calls to lost devices hold and may never free.
    fn attainable_express_budget(&self) -> u64 {
        let stranded = self
            .partition_bytes(|partition| partition.is_stranded() && partition.in_express_budget);
        self.config.express_budget - stranded
    }

    /// Whether a job's partitions count against the express budget: it is an express job, and one of them fits there.
    pub(super) fn uses_express_budget(&self, job: &JobState<J>, plan: Plan) -> bool {
        job.lane() == Lane::Express && plan.partition_bytes <= self.attainable_express_budget()
    }

    /// Fails if a job's key and one partition would not fit the main budget even if they were alone.
    pub(super) fn check_budget(&self, job: &JobState<J>, plan: Plan) -> Result<(), JobFailure<J>> {
        let for_key = self.keys.get(&job.key()).map_or(0, |state| state.sizes().host);
        let for_partition =
            if self.uses_express_budget(job, plan) { 0 } else { plan.partition_bytes };
        let needed = for_key.saturating_add(for_partition);
        let budget = self.attainable_budget();
        if needed > budget {
            return Err(Failure::OverBudget { what: "a partition", needed, budget });
        }
        Ok(())
    }

    /// Starts to free `shortfall` bytes of the main budget. It takes ready partitions first, newest first. Only when
    /// no memory will come back by itself does it take a host copy, or else a key. The partitions and keys of the
    /// `protected` jobs stay.
    pub(super) fn reclaim_host_memory(
        &mut self,
        shortfall: u64,
        protected: &[JobId],
        now: Instant,
    ) {
        let is_freeing = |partition: &InFlightPartition<J>| {
            !partition.in_express_budget && matches!(partition.step, Step::Freeing)
        };
        while self.partition_bytes(is_freeing) < shortfall {
            let victim = self.in_flight.iter().rfind(|(_, partition)| {
                partition.holds_main_budget()
                    && partition.is_ready()
                    && !protected.contains(&partition.job)
            });
            let Some((&victim, _)) = victim else { break };
            self.free_and_requeue(victim);
        }

        let will_be_freed = |partition: &InFlightPartition<J>| {
            partition.holds_main_budget() && !partition.is_stranded()
        };
        let is_releasing_memory =
            |state: &KeyState| !state.is_active() || state.is_losing_its_copy();
        if !self.in_flight.values().any(will_be_freed)
            && !self.keys.values().any(is_releasing_memory)
        {
            self.reclaim_from_a_key(protected, now);
        }
    }

    /// Has one host copy leave, and not come back for a while. If there is none, closes one key that no `protected` job needs.
    fn reclaim_from_a_key(&mut self, protected: &[JobId], now: Instant) {
        let is_needed = |key| self.jobs_of(key).any(|job| protected.contains(&job.id()));
        if let Some(key) = self.first_to_evict(|_, state| state.host_copy == HostCopy::Present) {
            self.withhold_copy(key, now);
            self.update_key(key, |state| state.host_copy = HostCopy::Leaving);
            self.needs_another_pass = true;
        } else if let Some(key) =
            self.first_to_evict(|key, state| state.host_bytes() > 0 && !is_needed(key))
        {
            self.update_key(key, KeyState::request_close);
            self.needs_another_pass = true;
        }
    }

    /// The key with the lowest eviction rank among those that `filter` selects.
    fn first_to_evict(&self, filter: impl Fn(J::Key, &KeyState) -> bool) -> Option<J::Key> {
        let keys = self.keys.iter().filter(|(key, state)| filter(**key, state));
        keys.min_by_key(|(_, state)| state.eviction_rank()).map(|(&key, _)| key)
    }

    /// Frees the ready partitions that no device will prove: their job is over, or has no candidate device.
    pub(super) fn free_unwanted_partitions(&mut self) {
        let is_wanted = |partition: &InFlightPartition<J>| {
            let job = self.jobs.get(&partition.job);
            job.is_some_and(|job| self.candidate_devices(job).next().is_some())
        };
        let unwanted = self
            .in_flight
            .iter()
            .filter(|(_, partition)| partition.is_ready() && !is_wanted(partition));
        for id in Vec::from_iter(unwanted.map(|(&id, _)| id)) {
            self.free_and_requeue(id);
        }
    }

    /// Frees a ready partition, to be synthesised again if its job goes on.
    fn free_and_requeue(&mut self, id: InFlightId) {
        let Some(partition) = self.in_flight.get_mut(&id) else { return };
        let Some(work) = partition.take_work(Step::Freeing) else { return };
        if let Some(job) = self.jobs.get_mut(&partition.job) {
            job.requeue(partition.index);
        }
        self.start(Task::Free(id, work));
    }
}
