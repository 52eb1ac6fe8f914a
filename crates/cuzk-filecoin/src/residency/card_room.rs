//! How much of a card a key may take, beside WinningPoSt and other programs.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cuzk_gpu::Prover;
use cuzk_gpu::internal::{CONTEXT_BYTES, Footprint};
use parking_lot::Mutex;

use super::activity::Activity;
use crate::{Config, Error, Kind};

/// The bytes of each card that are left for WinningPoSt's key and working memory.
pub const FOR_EXPRESS: usize = 640 << 20;
/// One sample can be off by an allocation that is under way, so no fewer than this many change the room.
const FEWEST_SAMPLES: usize = 3;

/// A device as a place for keys: a card, or the CPU.
pub(super) struct Site {
    pub(super) prover: Prover,
    pub(super) express: Prover,
    /// The calls that use `prover`'s working memory.
    pub(super) activity: Activity,
    /// The upkeep keeps this fresh, so that a status never waits for a hung driver.
    pub(super) free_bytes: AtomicU64,
    /// Grows while its calls generate witnesses.
    pub(super) witness_chunks: AtomicU64,
    pub(super) is_lost: AtomicBool,
    pub(super) is_drained: AtomicBool,
    /// `None` on the CPU.
    room: Mutex<Option<CardRoom>>,
    /// The samples of its capacity since one last agreed with `room`. They are all above it or all below.
    strays: Mutex<VecDeque<(Instant, usize)>>,
}

/// What a card would have for a key if the service had nothing else on it.
#[derive(Clone, Copy)]
pub(super) struct CardRoom {
    /// The bytes that are free or are the service's own, as far as `vram_limit` allows.
    capacity: usize,
    /// The part of the configured headroom that `vram_limit` does not leave free anyway.
    headroom: usize,
}

/// What a key wants of a card.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub(super) kind: Kind,
    pub(super) footprint: Footprint,
    pub(super) key_bytes: usize,
    pub(super) matrix_bytes: usize,
}

impl Site {
    pub(super) fn new(prover: Prover, config: &Config) -> Result<Self, Error> {
        let this = Self {
            express: prover.express()?,
            prover,
            activity: Activity::new(),
            free_bytes: AtomicU64::new(0),
            witness_chunks: AtomicU64::new(0),
            is_lost: AtomicBool::new(false),
            is_drained: AtomicBool::new(false),
            room: Mutex::default(),
            strays: Mutex::default(),
        };
        this.settle(config);
        Ok(this)
    }

    /// The bytes that the scheduler can give to keys if no other program takes any.
    pub(super) fn total_room(&self, config: &Config) -> u64 {
        self.prover.card().map_or(u64::MAX, |card| {
            let total = config.vram_limit.unwrap_or(u64::MAX).min(card.total_bytes as u64);
            total.saturating_sub((CONTEXT_BYTES + FOR_EXPRESS) as u64)
        })
    }

    /// The bytes that the scheduler can give to keys, beside what other programs have taken.
    pub(super) fn room_now(&self) -> u64 {
        self.room().map_or(u64::MAX, |room| room.capacity.saturating_sub(FOR_EXPRESS) as u64)
    }

    /// The working memory that the card could have now, and still leave the headroom and WinningPoSt's part.
    pub(super) fn spare_bytes(&self) -> usize {
        let manager = self.prover.manager();
        let left = FOR_EXPRESS + self.room().map_or(0, |room| room.headroom);
        manager.room().unwrap_or(0).saturating_sub(left).max(manager.working_bytes())
    }

    /// The room that has lasted, or that a load or a proof has last met. It never waits for the card.
    pub(super) fn room(&self) -> Option<CardRoom> {
        *self.room.lock()
    }

    /// `None` on the CPU, or if the card has failed.
    fn measure(&self, config: &Config) -> Option<CardRoom> {
        let usage = self.prover.manager().usage();
        self.free_bytes.store(usage.map_or(0, |usage| usage.free as u64), Ordering::Relaxed);
        let unlimited = usage?.free + usage?.held;
        let capacity = unlimited.min(usage?.limit);
        Some(CardRoom {
            capacity,
            headroom: (config.headroom as usize).saturating_sub(unlimited - capacity),
        })
    }

    /// Takes the room as it is at this moment.
    pub(super) fn settle(&self, config: &Config) {
        if let Some(room) = self.measure(config) {
            *self.room.lock() = Some(room);
            self.strays.lock().clear();
        }
    }

    /// Measures the card. Once its capacity has differed from the room for `release_after`, the room follows.
    pub(super) fn sample(&self, config: &Config) {
        let (Some(now), Some(room)) = (self.measure(config), self.room()) else { return };
        let lasting =
            lasting(&mut self.strays.lock(), room.capacity, now.capacity, config.release_after);
        if let Some(capacity) = lasting {
            *self.room.lock() = Some(CardRoom { capacity, ..now });
        }
    }
}

/// Adds a `sample` to the `strays`. If they have lasted for `time`, returns the one that is nearest to `present`.
fn lasting(
    strays: &mut VecDeque<(Instant, usize)>,
    present: usize,
    sample: usize,
    time: Duration,
) -> Option<usize> {
    strays.retain(|&(_, stray)| sample != present && (stray > present) == (sample > present));
    strays.extend((sample != present).then(|| (Instant::now(), sample)));
    let has_lasted = strays.len() >= FEWEST_SAMPLES && strays[0].0.elapsed() >= time;
    has_lasted.then(|| {
        strays.drain(..).map(|(_, stray)| stray).min_by_key(|stray| stray.abs_diff(present))
    })?
}

impl Needs {
    /// The part of `room` that makes a difference: with more, the whole key stays and proves at full speed.
    pub(super) fn useful(self, room: usize) -> usize {
        room.min(self.key_bytes + self.footprint.working)
    }
}

impl CardRoom {
    /// What a key leaves for other programs. A small key leaves no more than its own working memory.
    pub(super) fn headroom(self, footprint: Footprint) -> usize {
        self.headroom.min(footprint.working)
    }

    /// The bytes that a key's points and its proofs may take. If they could not run otherwise, they also get the
    /// headroom, and a WindowPoSt gets WinningPoSt's part too.
    pub(super) fn for_key(self, Needs { kind, footprint, matrix_bytes, .. }: Needs) -> usize {
        // This allows for the driver's rounding, and for kernels that it loads when they are first used.
        let available = self.capacity.saturating_sub(matrix_bytes + footprint.working / 512);
        let beside_express = available.saturating_sub(FOR_EXPRESS.min(footprint.working));
        let usual = beside_express.saturating_sub(self.headroom(footprint));
        match kind {
            Kind::WinningPost => available,
            Kind::WindowPost => usual.max(footprint.least.min(available)),
            Kind::PoRep | Kind::Snap => usual.max(footprint.least.min(beside_express)),
        }
    }

    /// Whether a key that was placed in `placed` bytes should be placed again. A move costs a load, so the room must have
    /// grown by a sixteenth, or other programs must have taken all of the headroom and more. `has_run_short` says that a
    /// load or a proof has found too little.
    pub(super) fn calls_for_a_move(self, needs: Needs, placed: usize, has_run_short: bool) -> bool {
        let (before, now) = (needs.useful(placed), needs.useful(self.for_key(needs)));
        let has_grown = now > before
            && (now > before + before / 16
                || now == needs.useful(usize::MAX)
                || before < needs.footprint.least);
        let slack = if has_run_short { 0 } else { before / 128 };
        let has_shrunk = Self { headroom: 0, ..self }.for_key(needs) + slack < before;
        now >= needs.footprint.least && (has_grown || has_shrunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn needs(kind: Kind) -> Needs {
        let footprint = Footprint { working: 18_000 * MIB, least: 8000 * MIB };
        Needs { kind, footprint, key_bytes: 40_000 * MIB, matrix_bytes: 0 }
    }

    /// A card that has this many MiB for a key, WinningPoSt and the headroom.
    fn card(mib: usize) -> CardRoom {
        CardRoom { capacity: mib * MIB + 18_000 * MIB / 512, headroom: 2000 * MIB }
    }

    #[test]
    fn the_headroom_is_left_unless_a_key_could_not_prove_without_it() {
        let rooms = |kind| [23_000, 10_000, 8300].map(|mib| card(mib).for_key(needs(kind)) / MIB);
        assert_eq!(rooms(Kind::PoRep), [20_360, 8000, 7660]);
        assert_eq!(rooms(Kind::WindowPost), [20_360, 8000, 8000]);
    }

    #[test]
    fn a_key_moves_both_ways_but_not_for_the_headroom_nor_onto_a_card_that_is_too_small() {
        let needs = needs(Kind::PoRep);
        let moves = |from, to| card(to).calls_for_a_move(needs, card(from).for_key(needs), false);
        assert_eq!([21_100, 23_900, 3000].map(|to| moves(23_000, to)), [false; 3]);
        assert_eq!([20_000, 25_000].map(|to| moves(23_000, to)), [true; 2]);
        assert!(moves(60_000, 61_000) && !moves(61_000, 80_000) && !moves(80_000, 59_000));
    }

    #[test]
    fn the_room_follows_only_a_change_that_lasts() {
        let strays = &mut VecDeque::new();
        let rooms = [50, 50, 100, 50, 150, 140, 160]
            .map(|sample| lasting(strays, 100, sample, Duration::ZERO));
        assert_eq!(rooms, [None, None, None, None, None, None, Some(140)]);
    }
}
