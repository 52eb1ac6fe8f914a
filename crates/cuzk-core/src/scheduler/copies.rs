//! Which keys get a copy in host memory.
//!
//! A key that stays on its device needs none. Once the open keys no longer fit a device together, each is
//! copied to host memory before its next load. So a device keeps proving while the disk is read, and
//! later switches take only an upload.

use std::time::Instant;

use super::Scheduler;
use super::state::{DeviceState, HostCopy, KeyState};
use crate::Job;
use crate::task::Task;

impl<J: Job> Scheduler<J> {
    /// Whether a key should be copied to host memory before any device loads it.
    pub(super) fn wants_host_copy(&self, key: J::Key, now: Instant) -> bool {
        let state = &self.keys[&key];
        let must_switch_keys = |device: &DeviceState<J::Key>| {
            device.in_service() && !self.keys_fit(device, self.keys.keys().copied())
        };
        let displaceable_bytes =
            || self.displaceable_copies(key, now).map(|(_, other)| other.copy_bytes()).sum();
        state.host_copy == HostCopy::Absent
            && state.sizes().copy > 0
            && !self.is_on_any_device(key)
            && !self.devices.iter().any(|device| device.plans(key))
            && self.devices.iter().any(must_switch_keys)
            && self.copy_shortfall(key) <= displaceable_bytes()
    }

    /// Whether a key's host copy could be made without discarding another.
    pub(super) fn host_copy_fits(&self, key: J::Key) -> bool {
        self.copy_shortfall(key) == 0
    }

    /// Discards the lowest-ranked host copy that `key`'s may displace, unless one is being discarded already.
    pub(super) fn displace_a_host_copy(&mut self, key: J::Key, now: Instant) {
        let displaceable = || self.displaceable_copies(key, now);
        if displaceable().any(|(_, other)| other.host_copy != HostCopy::Present) {
            return;
        }
        let lowest = displaceable().min_by_key(|(_, other)| other.eviction_rank());
        if let Some((victim, _)) = lowest {
            self.discard_host_copy(victim, true);
        }
    }

    /// Frees a key's host copy, unless a device is loading from it. Without `may_refetch`, the key gets no other copy
    /// while it stays open.
    pub(super) fn discard_host_copy(&mut self, key: J::Key, may_refetch: bool) {
        if !self.devices.iter().any(|device| device.is_loading(key)) {
            self.update_key(key, |state| state.host_copy = HostCopy::Discarding { may_refetch });
            self.start(Task::Discard(key));
        }
    }

    /// By how many bytes a key's host copy would take the keys past their limit, which is fifteen sixteenths of the
    /// main budget. The rest is left for partitions.
    fn copy_shortfall(&self, key: J::Key) -> u64 {
        let limit = self.attainable_budget() / 16 * 15;
        (self.key_bytes() + self.keys[&key].sizes().copy).saturating_sub(limit)
    }

    /// The keys whose host copies give way to `key`'s: those of a lower priority, idle ones of the same priority, and
    /// those that are being discarded anyway.
    fn displaceable_copies(
        &self,
        key: J::Key,
        now: Instant,
    ) -> impl Iterator<Item = (J::Key, &KeyState)> {
        let priority = self.keys[&key].priority;
        let gives_way = move |&(other, state): &(J::Key, &KeyState)| {
            let is_idle =
                !self.has_jobs(other) && now - state.last_used >= self.config.eviction_min_idle;
            match state.host_copy {
                HostCopy::Discarding { .. } => true,
                HostCopy::Present if state.is_active() => {
                    state.priority < priority || (state.priority == priority && is_idle)
                }
                _ => false,
            }
        };
        self.keys.iter().map(|(&other, state)| (other, state)).filter(gives_way)
    }
}
