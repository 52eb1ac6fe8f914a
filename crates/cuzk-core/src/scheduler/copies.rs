//! Which keys get a copy in host memory.
//!
//! A key that stays on its device needs none. Once the open keys no longer fit a device together, each
//! goes through host memory on its next way there. So a device keeps proving while the disk is read, and
//! later switches take only an upload.

use std::time::Instant;

use super::Scheduler;
use super::state::{HostCopy, KeyLifecycle, KeyState};
use crate::Job;
use crate::task::Task;

impl<J: Job> Scheduler<J> {
    /// Whether the key should be copied before any device loads it.
    pub(super) fn wants_copy(&self, key: J::Key, now: Instant) -> bool {
        let state = &self.keys[&key];
        let open = || self.keys.keys().copied();
        state.copy == HostCopy::None
            && state.sizes().copy > 0
            && !self.is_placed(key)
            && self.devices.iter().all(|station| !station.planned_keys.contains(&key))
            && self.devices.iter().any(|station| station.in_service() && !self.fit(station, open()))
            && self.excess(key)
                <= self.displaceable(key, now).map(|(_, rival)| rival.copy_bytes()).sum()
    }

    /// Discards lesser copies for this key's, and returns whether its way is clear.
    pub(super) fn clear_way_for_copy(&mut self, key: J::Key, now: Instant) -> bool {
        if self.excess(key) == 0 {
            return true;
        }
        if self.displaceable(key, now).all(|(_, rival)| rival.copy == HostCopy::Present) {
            let least = self.displaceable(key, now).min_by_key(|(_, rival)| rival.eviction_rank());
            if let Some(rival) = least.map(|(rival, _)| rival) {
                self.discard_copy(rival, true);
            }
        }
        false
    }

    /// Does nothing while a device is reading the copy. `again` says whether another may be made.
    pub(super) fn discard_copy(&mut self, key: J::Key, again: bool) {
        if self.devices.iter().all(|station| !station.holds(key) || station.has_loaded(key)) {
            self.keys.entry(key).and_modify(|state| state.copy = HostCopy::Discarding { again });
            self.start(Task::Discard(key));
        }
    }

    /// By how much a copy would take the keys past their share. A sixteenth is left for partitions.
    fn excess(&self, key: J::Key) -> u64 {
        let share = self.attainable_budget() / 16 * 15;
        (self.key_bytes() + self.keys[&key].sizes().copy).saturating_sub(share)
    }

    fn displaceable(&self, key: J::Key, now: Instant) -> impl Iterator<Item = (J::Key, &KeyState)> {
        let priority = self.keys[&key].priority;
        let yields = move |rival: J::Key, state: &KeyState| {
            let is_idle = self.jobs_of(rival).next().is_none()
                && now - state.last_used >= self.config.eviction_min_idle;
            match state.copy {
                HostCopy::Discarding { .. } => true,
                HostCopy::Present if state.lifecycle == KeyLifecycle::Active => {
                    state.priority < priority || (state.priority == priority && is_idle)
                }
                _ => false,
            }
        };
        self.keys.iter().map(|(&rival, state)| (rival, state)).filter(move |&(k, s)| yields(k, s))
    }
}
