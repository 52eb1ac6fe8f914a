//! Keys that want to move, as rivals take the devices, the host runs short, and derived keys come and go.

use std::collections::BTreeMap;

use rand::Rng;

use crate::{KeySizes, Reserved};

/// Key 0 is the express one. No two of keys 1 to 3 fit the smaller devices, key 3 streams on the smallest,
/// key 4 fits none, and key 5 fits beside key 3 on the largest.
pub(super) const KEYS: [KeySizes; 6] = [
    KeySizes { device: 0, working: 0, least: 0, host: 0, copy: 0, streams: false },
    KeySizes { device: 44, working: 15, least: 0, host: 3, copy: 44, streams: false },
    KeySizes { device: 57, working: 19, least: 0, host: 5, copy: 57, streams: false },
    KeySizes { device: 50, working: 15, least: 10, host: 40, copy: 32, streams: false },
    KeySizes { device: 200, working: 1, least: 0, host: 1, copy: 0, streams: false },
    KeySizes { device: 20, working: 15, least: 0, host: 2, copy: 20, streams: false },
];
/// The room of each device.
pub(super) const ROOMS: [u64; 4] = [80, 80, 100, 60];

/// A key's vector on the host, for each device of which a rival leaves less than [`CRAMPED`].
const VECTOR: u64 = 2;
const CRAMPED: u64 = 30;

/// What decides where a fresh start would put each key.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Weather {
    /// What other programs have taken of each device.
    pub(super) rivals: [u64; ROOMS.len()],
    /// Whether they leave the host nothing for copies.
    pub(super) is_host_short: bool,
    /// For each key, the version of its derived file, or 0 if it has none that works.
    pub(super) derived: [u8; KEYS.len()],
}

/// How a key lies on one device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Seat {
    pub(super) derived: u8,
    /// What stays on the device.
    pub(super) resident: u64,
    pub(super) streams_from_copy: bool,
    pub(super) on_host: u64,
}

/// A key's copy in host memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Copied {
    derived: u8,
    pub(super) bytes: u64,
}

/// An open key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct OpenKey {
    pub(super) seats: BTreeMap<usize, Seat>,
    pub(super) copy: Option<Copied>,
    /// Whether it has been loaded, and so takes its host memory.
    pub(super) is_used: bool,
    pub(super) reserved: Reserved,
}

impl Weather {
    pub(super) fn change(&mut self, rng: &mut impl Rng) {
        match rng.gen_range(0..3) {
            0 => self.rivals[rng.gen_range(0..ROOMS.len())] = [0, 0, 20, 45][rng.gen_range(0..4)],
            1 => self.is_host_short = rng.gen_bool(0.3),
            _ => self.derived[rng.gen_range(0..KEYS.len())] = rng.gen_range(0..3),
        }
    }

    /// Where a load would put a key now. Only a key with a `least` can stream.
    pub(super) fn seat(&self, key: usize, device: usize, copy: Option<Copied>) -> Seat {
        let KeySizes { device: whole, working, least, .. } = KEYS[key];
        let room = ROOMS[device] - self.rivals[device];
        let resident = if least > 0 { whole.min(room - working) } else { whole };
        let covers =
            |copy: Copied| copy.derived == self.derived[key] && resident + copy.bytes >= whole;
        Seat {
            derived: self.derived[key],
            resident,
            streams_from_copy: resident < whole && copy.is_some_and(covers),
            on_host: if least > 0 && room < CRAMPED { VECTOR } else { 0 },
        }
    }

    /// A key's sizes, if nothing of it were loaded.
    pub(super) fn sizes(&self, key: usize) -> KeySizes {
        let mut sizes = KEYS[key];
        let seats = (0..ROOMS.len()).map(|device| self.seat(key, device, None));
        sizes.host += seats.clone().map(|seat| seat.on_host).sum::<u64>();
        let streamed = seats.map(|seat| sizes.device - seat.resident).max().unwrap_or(0);
        if streamed > 0 {
            (sizes.copy, sizes.streams) = (streamed, true);
        }
        if self.is_host_short {
            sizes.copy = 0;
        }
        sizes
    }

    pub(super) fn copy(&self, key: usize) -> Copied {
        Copied { derived: self.derived[key], bytes: self.sizes(key).copy }
    }
}

impl OpenKey {
    pub(super) fn on_host(&self, key: usize) -> u64 {
        let own = if self.is_used { KEYS[key].host } else { 0 };
        own + self.seats.values().map(|seat| seat.on_host).sum::<u64>()
    }

    pub(super) fn host_bytes(&self, key: usize) -> u64 {
        self.on_host(key) + self.copy.map_or(0, |copy| copy.bytes)
    }
}
