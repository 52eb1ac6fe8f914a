//! Moves that the store asks for: a key is to be loaded again, or is to lose its host copy.
//!
//! A move that only makes proofs quicker waits until no deadline does. The keys then come back by themselves, through
//! `placement` and `copies`.

use std::time::Instant;

use super::Scheduler;
use super::state::{HostCopy, Residency};
use crate::task::Task;
use crate::{Job, KeyReport, Lane};

impl<J: Job> Scheduler<J> {
    /// Records each device's [`room_now`](crate::Device::room_now).
    pub(crate) fn note_rooms(&mut self, rooms: impl Iterator<Item = u64>) {
        for (state, room) in self.devices.iter_mut().zip(rooms) {
            state.room_now = room.min(state.room);
        }
    }

    /// Records what the store says of each open key, and releases what a key no longer needs of the budget.
    pub(crate) fn note_reports(&mut self, report_of: impl Fn(J::Key) -> Option<KeyReport>) {
        for (&key, state) in self.keys.iter_mut().filter(|(_, state)| state.report.is_some()) {
            if let Some(report) = report_of(key) {
                state.reserved.host = state.reserved.host.min(report.sizes.host);
                for (&device, sizes) in &report.batch_sizes {
                    let on_device =
                        self.devices.get_mut(device).and_then(|own| own.keys.get_mut(&key));
                    if let Some(Residency::Loaded { batch_size }) = on_device {
                        *batch_size = (*sizes.end()).max(1);
                    }
                }
                state.report = Some(report);
            }
        }
    }

    pub(super) fn follow_reports(&mut self, now: Instant) {
        for key in Vec::from_iter(self.keys.keys().copied()) {
            let state = &self.keys[&key];
            let Some(report) = state.report.clone().filter(|_| state.is_active()) else { continue };
            let is_calm = !self.has_deadlines()
                && self.jobs_of(key).all(|job| job.lane() == Lane::Background);
            let is_needless = self.is_on_any_device(key) && !self.has_use_for_a_copy(key);
            if state.host_copy == HostCopy::Present
                && (report.sizes.copy == 0 || (is_calm && (report.is_copy_outdated || is_needless)))
            {
                self.update_key(key, |state| state.host_copy = HostCopy::Leaving);
            }
            if self.keys[&key].host_copy == HostCopy::Leaving {
                self.take_copy_away(key, &report.copy_users);
            }
            // A key that is about to get a copy would only have to be loaded once more.
            if is_calm && !self.awaits_a_copy(key, now) {
                report.misplaced_on.iter().for_each(|&device| self.devices[device].mark_stale(key));
            }
        }
    }

    /// Has a key's copy's `users` unload it, and discards the copy once no device needs it.
    fn take_copy_away(&mut self, key: J::Key, users: &[usize]) {
        users.iter().for_each(|&device| self.devices[device].mark_stale(key));
        let is_in_use = users.iter().any(|&device| self.devices[device].keys.contains_key(&key))
            || self.devices.iter().any(|device| device.is_loading(key));
        if !is_in_use {
            self.update_key(key, |state| state.host_copy = HostCopy::Discarding);
            self.start(Task::Discard(key));
        }
    }
}
