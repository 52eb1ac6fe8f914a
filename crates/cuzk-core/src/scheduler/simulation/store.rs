//! A key store that reports where the weather would have its keys, and checks the moves that it is given.

use super::keys::OpenKey;
use super::world::{FakeJob, SharedWorld, World};
use crate::{KeyReport, KeySizes, KeyStore, Reserved};

impl World {
    /// Puts a key on a device, and returns false if the budget does not hold that yet.
    pub(super) fn place(&mut self, key: usize, device: usize) -> bool {
        let Some(open) = self.open.get_mut(&key) else { return false };
        let mut placed = OpenKey { is_used: true, ..open.clone() };
        placed.seats.insert(device, self.weather.seat(key, device, open.copy));
        let is_held = placed.on_host(key) <= open.reserved.host;
        if is_held {
            *open = placed;
        }
        is_held
    }

    /// The keys on a device.
    pub(super) fn loaded(&self, device: usize) -> impl Iterator<Item = usize> + Clone {
        self.open
            .iter()
            .filter(move |(_, open)| open.seats.contains_key(&device))
            .map(|(&key, _)| key)
    }
}

pub(super) struct FakeStore(pub(super) SharedWorld);

impl KeyStore<FakeJob> for FakeStore {
    fn open(&self, key: usize) -> Result<KeySizes, String> {
        let mut world = self.0.lock();
        world.random_failure()?;
        let is_new = world.open.insert(key, OpenKey::default()).is_none();
        world.require(is_new, "a key is opened once");
        Ok(world.weather.sizes(key))
    }

    fn fetch(&self, key: usize) -> Result<(), String> {
        let mut world = self.0.lock();
        world.random_failure()?;
        let copy = world.weather.copy(key);
        let open = world.open.get_mut(&key).ok_or("it is closed")?;
        if copy.bytes != open.reserved.copy {
            return Err("the copy has changed its size".into());
        }
        let is_new = open.copy.replace(copy).is_none();
        world.require(is_new, "a key is copied once");
        world.check_budget();
        Ok(())
    }

    fn discard(&self, key: usize) {
        let mut world = self.0.lock();
        let is_free = world.open.get_mut(&key).is_some_and(|open| {
            open.copy.take().is_some() && open.seats.values().all(|seat| !seat.streams_from_copy)
        });
        world.require(is_free, "no device streams from a copy that is discarded");
    }

    fn close(&self, key: usize) {
        let mut world = self.0.lock();
        let is_unloaded = world.open.remove(&key).is_some_and(|open| open.seats.is_empty());
        world.require(is_unloaded, "a key is unloaded before it is closed");
    }

    fn report(&self, key: usize) -> Option<KeyReport> {
        let World { open, weather, .. } = &mut *self.0.lock();
        let open = open.get_mut(&key)?;
        let mut report = KeyReport { sizes: weather.sizes(key), ..KeyReport::default() };
        for (&device, seat) in &open.seats {
            let wanted = weather.seat(key, device, open.copy);
            report.sizes.host += seat.on_host.saturating_sub(wanted.on_host);
            report.misplaced_on.extend((*seat != wanted).then_some(device));
            report.copy_users.extend(seat.streams_from_copy.then_some(device));
        }
        report.is_copy_outdated = open.copy.is_some_and(|copy| copy != weather.copy(key));
        open.reserved.host = open.reserved.host.min(report.sizes.host);
        Some(report)
    }

    fn note_budget(&self, keys: &[(usize, Reserved)], _: u64) {
        let mut world = self.0.lock();
        for (key, reserved) in keys {
            world.open.entry(*key).and_modify(|open| open.reserved = *reserved);
        }
    }
}
