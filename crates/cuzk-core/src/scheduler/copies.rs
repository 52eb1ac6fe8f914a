//! Which keys get a copy in host memory.
//!
//! A key that stays whole on its device needs none. One that streams wants a copy to stream from. And once the open keys
//! no longer fit a device together, each is copied before its next load. So a device keeps proving while the disk is
//! read, and later switches take only an upload. A key that has had to go without its copy gets it when it can.

use std::time::Instant;

use super::Scheduler;
use super::state::{DeviceState, HostCopy, KeyState};
use crate::task::Task;
use crate::{Job, JobId};

impl<J: Job> Scheduler<J> {
    /// Whether the open keys do not fit some device together.
    pub(super) fn must_switch_keys(&self) -> bool {
        let is_too_small = |device: &DeviceState<J::Key>| {
            device.in_service() && !self.keys_fit(device, self.keys.keys().copied())
        };
        self.devices.iter().any(is_too_small)
    }

    pub(super) fn has_use_for_a_copy(&self, key: J::Key) -> bool {
        self.keys[&key].sizes().streams || self.must_switch_keys()
    }

    /// Whether a key lacks a copy that would serve it, and that the budget could hold.
    fn could_have_a_copy(&self, key: J::Key, now: Instant) -> bool {
        let state = &self.keys[&key];
        let bytes = state.sizes().copy;
        let displaceable_bytes =
            || self.displaceable_copies(key, now).map(|(_, other)| other.reserved.copy).sum();
        state.host_copy == HostCopy::Absent
            && bytes > 0
            && state.copy_withheld.is_none_or(|(until, withheld)| until <= now || withheld != bytes)
            && self.has_use_for_a_copy(key)
            && self.copy_shortfall(key) <= displaceable_bytes()
    }

    /// Whether a key should be copied to host memory before any device loads it.
    pub(super) fn wants_host_copy(&self, key: J::Key, now: Instant) -> bool {
        !self.is_on_any_device(key)
            && !self.devices.iter().any(|device| device.plans(key))
            && self.could_have_a_copy(key, now)
    }

    /// Whether a key that has been loaded without a copy should get one now, while its devices go on proving.
    pub(super) fn is_due_a_copy(&self, key: J::Key, now: Instant) -> bool {
        let state = &self.keys[&key];
        let is_owed = state.has_switched || (state.sizes().streams && state.is_used);
        is_owed
            && state.is_active()
            && !self.stopping
            && !self.has_deadlines()
            && self.could_have_a_copy(key, now)
    }

    /// Whether a key's copy is being made, or is about to be.
    pub(super) fn awaits_a_copy(&self, key: J::Key, now: Instant) -> bool {
        self.keys[&key].host_copy == HostCopy::Fetching || self.is_due_a_copy(key, now)
    }

    /// Starts to copy a key, for a job if one waits for that. The budget must have the bytes free.
    pub(super) fn start_fetch(&mut self, key: J::Key, job: Option<JobId>) {
        self.update_key(key, |state| {
            state.host_copy = HostCopy::Fetching;
            state.reserved.copy = state.sizes().copy;
        });
        self.start(Task::Fetch(key, job.map(|id| self.jobs[&id].admitted.clone())));
    }

    /// Whether a key's copy could be made without discarding another. If not, this has the lowest-ranked copy that it
    /// may displace leave, unless one is leaving already.
    pub(super) fn make_room_for_a_copy(&mut self, key: J::Key, now: Instant) -> bool {
        if self.copy_shortfall(key) == 0 {
            return true;
        }
        let displaceable = || self.displaceable_copies(key, now);
        if !displaceable().any(|(_, other)| other.is_losing_its_copy())
            && let Some((victim, _)) = displaceable().min_by_key(|(_, other)| other.eviction_rank())
        {
            self.update_key(victim, |state| state.host_copy = HostCopy::Leaving);
            self.needs_another_pass = true;
        }
        false
    }

    /// Keeps a key from getting a copy like its last for a while.
    pub(super) fn withhold_copy(&mut self, key: J::Key, now: Instant) {
        let until = now + self.config.eviction_min_idle.max(self.config.memory_wait);
        self.update_key(key, |state| state.copy_withheld = Some((until, state.reserved.copy)));
    }

    /// By how many bytes a key's host copy would take the keys past their limit. A copy for switching leaves a sixteenth
    /// of the main budget for partitions.
    fn copy_shortfall(&self, key: J::Key) -> u64 {
        let (sizes, budget) = (self.keys[&key].sizes(), self.attainable_budget());
        let limit = if sizes.streams { budget } else { budget / 16 * 15 };
        (self.key_bytes() + sizes.copy).saturating_sub(limit)
    }

    /// The keys whose host copies give way to `key`'s, or are leaving anyway. A copy that a key streams from gives way to
    /// none. Any other gives way to such a copy, to one of a higher priority, and when it is idle, to a job's of its own.
    fn displaceable_copies(
        &self,
        key: J::Key,
        now: Instant,
    ) -> impl Iterator<Item = (J::Key, &KeyState)> {
        let own = &self.keys[&key];
        let gives_way = move |&(other, state): &(J::Key, &KeyState)| {
            let is_idle =
                !self.has_jobs(other) && now - state.last_used >= self.config.eviction_min_idle;
            let is_outranked = own.sizes().streams
                || state.priority < own.priority
                || (state.priority == own.priority && is_idle && self.has_jobs(key));
            let may_go = state.host_copy == HostCopy::Present && state.is_active();
            state.is_losing_its_copy() || (may_go && !state.sizes().streams && is_outranked)
        };
        self.keys.iter().map(|(&other, state)| (other, state)).filter(gives_way)
    }
}
