//! Which keys each device has.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::Scheduler;
use super::state::{DeviceState, HostCopy, JobState, KeyLifecycle, Placement};
use crate::task::Task;
use crate::{Job, JobId};

impl<J: Job> Scheduler<J> {
    pub(super) fn is_placed(&self, key: J::Key) -> bool {
        self.devices.iter().any(|station| station.holds(key))
    }

    /// Whether these keys fit a device together. Any one alone is taken to.
    pub(super) fn fit(
        &self,
        station: &DeviceState<J::Key>,
        keys: impl Iterator<Item = J::Key>,
    ) -> bool {
        let (mut count, mut bytes, mut working) = (0, 0u64, station.working);
        for sizes in keys.map(|key| self.keys[&key].sizes()).filter(|sizes| sizes.device > 0) {
            (count, bytes) = (count + 1, bytes.saturating_add(sizes.device));
            working = working.max(sizes.working);
        }
        count <= 1 || (!station.low_memory && bytes.saturating_add(working) <= station.room)
    }

    /// The devices that may prove a job and are to have its key.
    pub(super) fn candidate_devices(&self, entry: &JobState<J>) -> impl Iterator<Item = usize> {
        (0..self.devices.len()).filter(move |&device| {
            self.devices[device].planned_keys.contains(&entry.key())
                && self.is_eligible(entry, device)
        })
    }

    /// Decides which keys each device keeps. A device may leave a key to one that has been planned already, so this
    /// goes round until no plan changes, or for a bounded number of passes.
    pub(super) fn plan_keys(&mut self, now: Instant) {
        for _ in 0..2 * self.devices.len() {
            let mut has_changed = false;
            for device in 0..self.devices.len() {
                let keep = self.keys_to_keep(device, now);
                has_changed |= keep != self.devices[device].planned_keys;
                self.devices[device].planned_keys = keep;
            }
            if !has_changed {
                break;
            }
        }
    }

    /// The keys of a device's most urgent jobs, and then as many of its others as fit.
    fn keys_to_keep(&self, device: usize, now: Instant) -> Vec<J::Key> {
        let station = &self.devices[device];
        let order = self.order(|key| station.holds(key));
        let wanted = order.iter().map(|id| &self.jobs[id]).filter(|entry| {
            self.unplaced_partitions(entry) > 0
                && self.is_eligible(entry, device)
                && self.keys.get(&entry.key()).is_some_and(|state| state.charged)
                && (station.holds(entry.key()) || self.should_load(entry, device, now))
        });
        let stays_idle = |&key: &J::Key| match self.stopping {
            true => station.has_loaded(key),
            false => station.in_service() && station.holds(key),
        };
        let mut idle = Vec::from_iter(station.keys.keys().copied().filter(stays_idle));
        idle.sort_by_key(|key| Reverse(self.keys[key].eviction_rank()));

        let mut keep = Vec::new();
        for key in wanted.map(JobState::key).chain(idle) {
            let is_new = self.keys[&key].lifecycle == KeyLifecycle::Active && !keep.contains(&key);
            if is_new && self.fit(station, keep.iter().copied().chain([key])) {
                keep.push(key);
            }
        }
        keep
    }

    pub(super) fn unplaced_partitions(&self, entry: &JobState<J>) -> usize {
        let in_flight = self.in_flight.values().filter(|flight| flight.job == entry.of.id);
        entry.waiting.len() + in_flight.filter(|flight| flight.awaits_device()).count()
    }

    /// A device loads a key only if there is a partition for it to prove, after the devices that have the
    /// key or would give up less for it.
    fn should_load(&self, entry: &JobState<J>, device: usize, now: Instant) -> bool {
        let (key, own_loss) = (entry.key(), self.loss(device, entry.key()));
        let goes_first = |&other: &usize| {
            self.devices[other].planned_keys.contains(&key)
                || (self.is_eligible(entry, other) && self.loss(other, key) < own_loss)
        };
        let ahead =
            (0..self.devices.len()).filter(|&other| other != device).filter(goes_first).count();
        let partitions = || self.jobs_of(key).map(|entry| self.unplaced_partitions(entry)).sum();
        self.keys[&key].copy != HostCopy::Fetching
            && !self.wants_copy(key, now)
            && (ahead == 0 || entry.has_device_constraints() || ahead < partitions())
    }

    /// Whether a device would give up a key with jobs for this one, and whether it would give up any.
    fn loss(&self, device: usize, key: J::Key) -> [bool; 2] {
        let station = &self.devices[device];
        let is_there = |other: &J::Key| {
            station.keys.contains_key(other) || station.planned_keys.contains(other)
        };
        [true, false].map(|with_jobs| {
            let counts = |other: &J::Key| {
                is_there(other) && (!with_jobs || self.jobs_of(*other).next().is_some())
            };
            !self.fit(
                station,
                self.keys.keys().copied().filter(|other| *other == key || counts(other)),
            )
        })
    }

    /// Unloads what a device is not to keep, once its partitions there are done, and loads what fits.
    pub(super) fn move_keys(&mut self, device: usize, order: &[JobId], now: Instant) {
        let station = &self.devices[device];
        let is_leaving = |key: &J::Key| {
            !station.planned_keys.contains(key) || matches!(station.keys[key], Placement::Stale)
        };
        let leaving = station.keys.keys().copied().filter(is_leaving);
        for key in Vec::from_iter(leaving) {
            let in_use =
                self.in_flight.values().any(|flight| flight.key == key && flight.is_on(device));
            let station = &mut self.devices[device];
            match &station.keys[&key] {
                Placement::Loading { stop, .. } => stop.store(true, Ordering::Relaxed),
                Placement::Loaded { .. } | Placement::Stale if !in_use => {
                    station.keys.insert(key, Placement::Unloading { since: now });
                    station.calls += 1;
                    self.start(Task::Unload(key, device));
                }
                Placement::Loaded { .. } | Placement::Stale | Placement::Unloading { .. } => {}
            }
        }

        for id in order {
            let (station, Some(entry)) = (&self.devices[device], self.jobs.get(id)) else {
                continue;
            };
            let (key, of) = (entry.key(), entry.of.clone());
            if self.may_call(entry, device, now)
                && !station.keys.contains_key(&key)
                && self.fit(station, station.keys.keys().copied().chain([key]))
            {
                let (station, stop) = (&mut self.devices[device], Arc::<AtomicBool>::default());
                station.keys.insert(key, Placement::Loading { since: now, stop: stop.clone() });
                let sizes = self.keys[&key].sizes();
                station.working = station
                    .working
                    .max(sizes.working.min(station.room.saturating_sub(sizes.device)));
                station.calls += 1;
                self.start(Task::Load(of, device, stop));
            }
        }
    }

    /// Whether a device may load or prove for a job now.
    pub(super) fn may_call(&self, entry: &JobState<J>, device: usize, now: Instant) -> bool {
        let shortage = entry.fault_history.short_on.get(&device);
        entry.plan().is_some()
            && self.devices[device].planned_keys.contains(&entry.key())
            && self.is_eligible(entry, device)
            && shortage.is_none_or(|shortage| shortage.retry.is_some_and(|retry| retry <= now))
    }
}
