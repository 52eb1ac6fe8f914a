//! Which keys each device has. Each pass first plans the keys that a device should have, and then loads and unloads
//! towards that plan.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::Scheduler;
use super::state::{DeviceState, HostCopy, JobState, KeyState, Residency};
use crate::task::Task;
use crate::{Job, JobId};

/// What a device would have to unload for a new key. The fields are compared in order, and less is cheaper.
#[derive(PartialEq, PartialOrd)]
struct LoadCost {
    evicts_key_with_jobs: bool,
    evicts_any_key: bool,
}

impl<J: Job> Scheduler<J> {
    /// Whether any device has loaded the key or is loading it.
    pub(super) fn is_on_any_device(&self, key: J::Key) -> bool {
        self.devices.iter().any(|state| state.holds(key))
    }

    /// Whether these keys fit a device together. A single key always counts as fitting, since it may stream, and keys
    /// that take none of the device's room are not counted.
    pub(super) fn keys_fit(
        &self,
        device: &DeviceState<J::Key>,
        keys: impl Iterator<Item = J::Key>,
    ) -> bool {
        let mut count = 0;
        let mut key_bytes = 0u64;
        let mut working_bytes = device.peak_working_bytes;
        for sizes in keys.map(|key| self.keys[&key].sizes()).filter(|sizes| sizes.device > 0) {
            count += 1;
            key_bytes = key_bytes.saturating_add(sizes.device);
            working_bytes = working_bytes.max(sizes.working);
        }
        count <= 1
            || (!device.low_memory && key_bytes.saturating_add(working_bytes) <= device.room_now)
    }

    /// The devices that are eligible for a job and are planned to have its key.
    pub(super) fn candidate_devices(&self, job: &JobState<J>) -> impl Iterator<Item = usize> {
        (0..self.devices.len()).filter(move |&device| self.is_candidate(job, device))
    }

    fn is_candidate(&self, job: &JobState<J>, device: usize) -> bool {
        self.devices[device].plans(job.key()) && self.is_eligible(job, device)
    }

    /// Whether a device may load or prove for a job now: the job is checked, the device is one of its candidates, and
    /// any pause after a shortage of the device's memory is over.
    pub(super) fn may_run_on(&self, job: &JobState<J>, device: usize, now: Instant) -> bool {
        let shortage = job.fault_history.shortages.get(&device);
        job.plan().is_some()
            && self.is_candidate(job, device)
            && shortage.is_none_or(|shortage| shortage.retry_at.is_some_and(|at| at <= now))
    }

    /// Decides which keys each device should have. One device's plan depends on the others', so this repeats until no
    /// plan changes, or for a bounded number of rounds.
    pub(super) fn plan_keys(&mut self, now: Instant) {
        for _ in 0..2 * self.devices.len() {
            let mut has_changed = false;
            for device in 0..self.devices.len() {
                let planned = self.keys_for_device(device, now);
                has_changed |= planned != self.devices[device].planned_keys;
                self.devices[device].planned_keys = planned;
            }
            if !has_changed {
                break;
            }
        }
    }

    /// The keys that a device should have: those of its most urgent jobs, and then as many of its present and its
    /// former keys as fit.
    fn keys_for_device(&self, device: usize, now: Instant) -> Vec<J::Key> {
        let state = &self.devices[device];
        let order = self.order_preferring(|key| state.holds(key));
        let jobs_to_serve = order.iter().map(|id| &self.jobs[id]).filter(|job| {
            self.undispatched_partitions(job) > 0
                && self.is_eligible(job, device)
                && self.keys.get(&job.key()).is_some_and(KeyState::is_charged)
                && (state.holds(job.key()) || self.should_load(job, device, now))
        });
        let may_stay_without_jobs = |&key: &J::Key| {
            if self.stopping {
                state.has_loaded(key)
            } else {
                state.in_service() && state.holds(key)
            }
        };
        let mut present = Vec::from_iter(state.keys.keys().copied().filter(may_stay_without_jobs));
        present.sort_by_key(|key| Reverse(self.keys[key].eviction_rank()));
        let may_return =
            |key: &J::Key| state.in_service() && !self.stopping && self.keys[key].is_charged();
        let former = state.former_keys.iter().copied().filter(may_return);

        let mut planned = Vec::new();
        for key in jobs_to_serve.map(JobState::key).chain(present).chain(former) {
            if self.keys[&key].is_active()
                && !planned.contains(&key)
                && self.keys_fit(state, planned.iter().copied().chain([key]))
            {
                planned.push(key);
            }
        }
        planned
    }

    /// How many of a job's partitions have yet to go to a device: those that are waiting, in synthesis or ready.
    pub(super) fn undispatched_partitions(&self, job: &JobState<J>) -> usize {
        let in_flight = self.in_flight.values().filter(|partition| partition.job == job.id());
        job.waiting.len() + in_flight.filter(|partition| partition.awaits_device()).count()
    }

    /// Whether a device that lacks a job's key should load it. It should if a partition is left for it after one for
    /// each better device, which is one that plans the key or could load it more cheaply, and is worth waiting for. A key
    /// that is to get a host copy waits for that.
    fn should_load(&self, job: &JobState<J>, device: usize, now: Instant) -> bool {
        let key = job.key();
        let cost = self.load_cost(device, key);
        let is_better = |&other: &usize| {
            (self.devices[other].plans(key) && !self.avoids_stall(job, other))
                || (self.is_eligible(job, other) && self.load_cost(other, key) < cost)
        };
        let others = (0..self.devices.len()).filter(|&other| other != device);
        let better_devices = others
            .filter(is_better)
            .filter(|&other| self.is_worth_waiting_for(job, other, now))
            .count();
        let partitions = || self.jobs_of(key).map(|job| self.undispatched_partitions(job)).sum();
        self.keys[&key].host_copy != HostCopy::Fetching
            && !self.wants_host_copy(key, now)
            && (better_devices == 0
                || job.has_device_constraints()
                || better_devices < partitions())
    }

    fn load_cost(&self, device: usize, key: J::Key) -> LoadCost {
        let state = &self.devices[device];
        let is_there = |other: J::Key| state.keys.contains_key(&other) || state.plans(other);
        let all = self.keys.keys().copied().filter(|&other| other == key || is_there(other));
        let with_jobs = all.clone().filter(|&other| other == key || self.has_jobs(other));
        LoadCost {
            evicts_key_with_jobs: !self.keys_fit(state, with_jobs),
            evicts_any_key: !self.keys_fit(state, all),
        }
    }

    /// Unloads a device's unplanned and stale keys, each once no batch there uses it, and stops unplanned loads.
    pub(super) fn unload_unplanned_keys(&mut self, device: usize, now: Instant) {
        let state = &self.devices[device];
        let is_leaving = |&key: &J::Key| {
            !state.plans(key) || matches!(state.keys[&key], Residency::Stale { .. })
        };
        let leaving = Vec::from_iter(state.keys.keys().copied().filter(is_leaving));
        for key in leaving {
            let in_use = self
                .in_flight
                .values()
                .any(|partition| partition.key == key && partition.is_proving_on(device));
            let state = &mut self.devices[device];
            match &state.keys[&key] {
                Residency::Loading { stop, .. } => stop.store(true, Ordering::Relaxed),
                Residency::Loaded { .. } | Residency::Stale { .. } if !in_use => {
                    state.keys.insert(key, Residency::Unloading { since: now });
                    state.former_keys.retain(|&other| other != key);
                    state.former_keys.insert(0, key);
                    state.running_calls += 1;
                    self.start(Task::Unload { key, device });
                }
                Residency::Loaded { .. }
                | Residency::Stale { .. }
                | Residency::Unloading { .. } => {}
            }
        }
    }

    /// Loads the planned keys that a device lacks, each once it fits beside those that are still there. A key without a
    /// job waits for any deadline, and for its copy.
    pub(super) fn load_planned_keys(&mut self, device: usize, order: &[JobId], now: Instant) {
        for id in order {
            let is_due =
                |job: &&_| self.may_run_on(job, device, now) && !self.awaits_other_loads(job);
            if let Some(job) = self.jobs.get(id).filter(is_due) {
                self.try_load(job.key(), Some(*id), device, now);
            }
        }
        for key in self.devices[device].planned_keys.clone() {
            if !self.has_jobs(key) && !self.has_deadlines() && !self.awaits_a_copy(key, now) {
                self.try_load(key, None, device, now);
            }
        }
    }

    fn try_load(&mut self, key: J::Key, job: Option<JobId>, device: usize, now: Instant) {
        let state = &self.devices[device];
        if state.keys.contains_key(&key)
            || !self.keys[&key].is_charged()
            || self.keys[&key].is_losing_its_copy()
            || !self.keys_fit(state, state.keys.keys().copied().chain([key]))
        {
            return;
        }
        let must_switch_keys = self.must_switch_keys();
        self.update_key(key, |state| state.has_switched |= must_switch_keys);
        let admitted = job.map(|id| self.jobs[&id].admitted.clone());
        let sizes = self.keys[&key].sizes();
        let stop = Arc::new(AtomicBool::new(false));
        let state = &mut self.devices[device];
        state.keys.insert(key, Residency::Loading { since: now, stop: stop.clone() });
        let working_bytes = sizes.working.min(state.room.saturating_sub(sizes.device));
        state.peak_working_bytes = state.peak_working_bytes.max(working_bytes);
        state.running_calls += 1;
        self.start(Task::Load { key, admitted, device, stop });
    }
}
