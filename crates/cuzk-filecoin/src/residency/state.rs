//! The one state of an open key, and what the scheduler and a status are told of it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey};
use blstrs::Bls12;
use cuzk_core::{KeyReport, KeySizes, Reserved};
use cuzk_gpu::internal::{KeySource, Placement};
use cuzk_gpu::{Key, LoadedCircuit, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::{Mutex, RwLock};

use super::form::{DerivedKey, Form};
use super::sizing::{Forecast, SiteForecast};
use crate::CircuitId;

/// A key that the engine has opened and not yet closed.
pub(super) struct OpenKey {
    pub(super) circuit: CircuitId,
    pub(super) compiled: Arc<CompiledCircuit>,
    /// Whether the key is in a file, from which it can stream. Only a benchmark's is not.
    pub(super) has_file: bool,
    /// As in [`KeyFacts`](super::KeyFacts).
    pub(super) partitions: Arc<()>,
    /// From the key's first load. A later one must find the same.
    pub(super) verifier: OnceLock<(VerifyingKey<Bls12>, Arc<PreparedVerifyingKey<Bls12>>)>,
    pub(super) standby: Standby,
    /// Each load holds this for reading until it is ready to read the key. It then waits to lock it for writing, so that
    /// the loads of several cards begin their reads together, and share them.
    pub(super) preparing: RwLock<()>,
    /// Held while a forecast is made, which is slow.
    pub(super) forecasting: Mutex<()>,
    /// Never held for long, since the scheduler takes it under its own lock.
    pub(super) state: Mutex<KeyState>,
}

/// Where a key lies, and where it should. Whatever is neither on a device nor pinned is in its file.
pub(super) struct KeyState {
    pub(super) derived: DerivedKey,
    pub(super) forecast: Arc<Forecast>,
    /// Whether the budget and the host have room for the forecast's copy.
    pub(super) may_pin: bool,
    /// If they have not, the bytes that may be pinned of what streams.
    pub(super) partial_copy: u64,
    pub(super) pinned: Option<Pinned>,
    /// By device.
    pub(super) seats: BTreeMap<usize, Arc<Seat>>,
    /// By device, the host memory that its seat or its load takes.
    pub(super) claims: BTreeMap<usize, u64>,
    /// What the scheduler's budget holds for the key.
    pub(super) reserved: Reserved,
}

/// A key's copy in pinned memory, which all cards share.
#[derive(Clone)]
pub(super) struct Pinned {
    pub(super) source: KeySource,
    pub(super) form: Form,
    /// It has the points that stream with this placement. With `None` it has all.
    pub(super) part: Option<Placement>,
    pub(super) bytes: u64,
}

/// A key on one device.
pub(super) struct Seat {
    pub(super) key: Key,
    pub(super) circuit: LoadedCircuit,
    pub(super) verifier: Arc<PreparedVerifyingKey<Bls12>>,
    pub(super) form: Form,
    /// The room in the forecast that it was placed by.
    pub(super) room: usize,
    /// Whether it found less room than that.
    pub(super) is_cramped: bool,
    /// Whether it was placed to leave after one batch.
    pub(super) is_one_batch: bool,
    /// Set once what has made it cramped or short-lived is gone.
    pub(super) is_outgrown: AtomicBool,
    pub(super) streaming: Option<Streaming>,
    /// The upkeep has it follow the disk's speed.
    pub(super) batching: Mutex<Batching>,
    /// Whether it holds the key's copy. It may stream from its file too, if that has only a part of what it needs.
    pub(super) uses_copy: bool,
}

/// What a key's batches on one device should be.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Batching {
    /// As in [`KeyReport::batch_sizes`](cuzk_core::KeyReport::batch_sizes).
    pub(super) sizes: RangeInclusive<usize>,
    /// The time for which the longest batch reads from the disk, if it does.
    pub(super) reading: Option<Duration>,
}

/// A key's use by the CPU that stands by for the cards.
#[derive(Default)]
pub(super) struct Standby {
    /// Locked while the key loads.
    pub(super) seat: Mutex<Option<Arc<CpuSeat>>>,
    /// How long the quickest proof has taken.
    pub(super) quickest: Mutex<Option<Duration>>,
}

pub(super) struct CpuSeat {
    pub(super) prover: Prover,
    pub(super) key: Key,
    pub(super) circuit: LoadedCircuit,
    pub(super) verifier: Arc<PreparedVerifyingKey<Bls12>>,
}

/// Where the sections of a key that a card has no room for come from, in each pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Streaming {
    /// The sections are kept in pinned host memory.
    Pinned,
    /// The sections are read from the key's file, but for any part of them that is pinned.
    File,
}

impl fmt::Display for Streaming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pinned => "pinned memory",
            Self::File => "its file",
        })
    }
}

/// Where an open key lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPlace {
    /// Its circuit.
    pub circuit: CircuitId,
    /// Whether it is used in its derived form.
    pub is_derived: bool,
    /// Whether it has a derived key that is not used.
    pub is_set_aside: bool,
    /// The size of all of its points.
    pub bytes: u64,
    /// Each device that has it, with the bytes of the points that stay there.
    pub on_devices: Vec<(usize, u64)>,
    /// The size of its copy in host memory, or 0.
    pub pinned_bytes: u64,
    /// Where it streams from, if it does. Of several devices, the slowest counts.
    pub streaming: Option<Streaming>,
}

impl Pinned {
    /// Whether it has all that streams of the key in this `form` with this `placement`.
    pub(super) fn covers(&self, form: Form, placement: &Placement) -> bool {
        self.form == form && self.part.as_ref().is_none_or(|part| part.streams_all_of(placement))
    }
}

impl KeyState {
    /// What the key takes on the host beside its copy: what it holds now, or what it should if that is more.
    pub(super) fn host_bytes(&self) -> u64 {
        let sites = self.forecast.sites.iter().enumerate();
        let claimed = |(index, site): (usize, &SiteForecast)| {
            self.claims.get(&index).map_or(0, |claim| claim.saturating_sub(site.host_bytes))
        };
        let bytes = self.forecast.sizes.host + sites.map(claimed).sum::<u64>();
        if bytes <= self.forecast.set_aside { 0 } else { bytes }
    }

    /// What the key's copy should have, as in [`Pinned::part`], and its bytes. They are 0 if it should have none.
    pub(super) fn wanted_copy(&self) -> (Option<Placement>, u64) {
        let Forecast { to_pin, layout, sizes, .. } = &*self.forecast;
        if self.may_pin {
            return (to_pin.clone(), sizes.copy);
        }
        let part = to_pin.as_ref().filter(|_| self.partial_copy > 0);
        let part = part.map(|all| all.last_bytes(layout, self.partial_copy as usize));
        let bytes = part.as_ref().map_or(0, |part| part.streamed_bytes(layout));
        (part, bytes as u64)
    }

    pub(super) fn sizes(&self) -> KeySizes {
        let mut sizes = self.forecast.sizes;
        (sizes.host, sizes.copy) = (self.host_bytes(), self.wanted_copy().1);
        sizes
    }

    /// What the budget holds for the key, which partitions cannot have.
    pub(super) fn held_bytes(&self) -> u64 {
        self.host_bytes() + self.reserved.copy
    }

    /// The moves that would bring the key to where it should lie.
    pub(super) fn report(&mut self) -> KeyReport {
        let mut report = KeyReport::default();
        report.sizes = self.sizes();
        self.reserved.host = self.reserved.host.min(report.sizes.host);
        report.is_copy_outdated = self.pinned.as_ref().is_some_and(|pinned| {
            let (form, (part, bytes)) = (self.forecast.form, self.wanted_copy());
            let suffices = part.is_none_or(|part| pinned.covers(form, &part));
            pinned.form != form || pinned.bytes != bytes || !suffices
        });
        for (&device, seat) in &self.seats {
            report.misplaced_on.extend(self.is_misplaced(device, seat).then_some(device));
            report.copy_users.extend(seat.uses_copy.then_some(device));
            let Batching { sizes, reading } = seat.batching.lock().clone();
            report.batch_sizes.insert(device, sizes);
            report.shared_pass = report.shared_pass.max(reading);
        }
        report
    }

    fn is_misplaced(&self, device: usize, seat: &Seat) -> bool {
        let site = &self.forecast.sites[device];
        let has_a_copy_now = seat.streaming == Some(Streaming::File)
            && !seat.is_cramped
            && !seat.uses_copy
            && self.pinned.as_ref().is_some_and(|pinned| pinned.form == site.form);
        (seat.form, seat.room) != (site.form, site.room)
            || has_a_copy_now
            || seat.is_outgrown.load(Ordering::Relaxed)
    }

    pub(super) fn place(&self, circuit: CircuitId) -> KeyPlace {
        let seats = self.seats.iter();
        KeyPlace {
            circuit,
            is_derived: self.derived.form() != Form::Original,
            is_set_aside: self.derived.version.is_some() && self.derived.form() == Form::Original,
            bytes: self.forecast.layout.bytes() as u64,
            on_devices: seats
                .map(|(&device, seat)| (device, seat.key.size_in_bytes() as u64))
                .collect(),
            pinned_bytes: self.pinned.as_ref().map_or(0, |pinned| pinned.bytes),
            streaming: self.seats.values().filter_map(|seat| seat.streaming).max(),
        }
    }

    /// Where the key would lie if it were on every device, and had any copy that it would stream from.
    pub(super) fn forecast_place(&self, circuit: CircuitId) -> KeyPlace {
        let sizes = self.sizes();
        let source = if self.may_pin { Streaming::Pinned } else { Streaming::File };
        KeyPlace {
            on_devices: self
                .forecast
                .sites
                .iter()
                .map(|site| site.resident_bytes)
                .enumerate()
                .collect(),
            pinned_bytes: if sizes.streams { sizes.copy } else { 0 },
            streaming: sizes.streams.then_some(source),
            ..self.place(circuit)
        }
    }
}
