//! Launches `cuda/pairs.cuh`: halves a list of sorted entries a few times, by batched affine additions.

use super::capacity::Capacity;
use super::launch::{Agreement, CURVE_BLOCK, kernel};
use crate::Error;
use crate::curve::Curve;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};

/// The entries that a thread halves at a time. Fewer would not pay for its inversions.
const ENTRIES_PER_THREAD: usize = 512;

pub(super) const AGREEMENTS: &[Agreement] =
    &[("sizeof(Terms<Fp>)", size_of::<Terms>()), ("sizeof(Pairs<Fp>)", size_of::<PairArguments>())];

/// A list of affine points, as the kernels take it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Terms {
    x: Address,
    y: Address,
    entries: Address,
}

impl Terms {
    /// The points that `entries` pick.
    pub(super) fn picked<G>(points: Span<'_, G>, entries: Span<'_, u32>) -> Self {
        let x = points.address();
        Self { x, y: x + size_of::<G>() as u64 / 2, entries: entries.address() }
    }

    /// All x coordinates in the first half of `memory`, and all y coordinates in the second.
    fn in_planes<G>(memory: Span<'_, G>) -> Self {
        let x = memory.address();
        Self { x, y: x + memory.bytes().len() as u64 / 2, entries: 0 }
    }
}

#[repr(C)]
struct PairArguments {
    input: Terms,
    out: Terms,
    scratch: Address,
    total: Address,
    levels: u32,
    tile: u32,
    processors: u32,
}

/// How often to halve the entries. Each bucket is padded to a multiple of 2 to that power, so it depends
/// on how full they are. `is_wanted` overrides the choice by the card and the size.
pub(super) fn halving_levels<G: Curve>(
    capacity: &Capacity,
    is_wanted: Option<bool>,
    entries: usize,
    buckets: usize,
) -> u32 {
    let worthwhile = (entries / buckets).max(1).ilog2().saturating_sub(2).min(4);
    let fills_card = entries >= capacity.resident_threads::<G>().add_pairs * ENTRIES_PER_THREAD;
    match is_wanted {
        Some(true) => worthwhile.max(2),
        None if fills_card && capacity.has_fast_memory() => worthwhile,
        Some(false) | None => 0,
    }
}

/// The memory of the affine additions. Both spans hold coordinates, two to an item.
pub(super) struct Halving<'a, G> {
    terms: Span<'a, G>,
    scratch: Span<'a, G>,
    levels: u32,
    blocks: usize,
    tile: usize,
    processors: usize,
}

impl<'a, G: Curve> Halving<'a, G> {
    /// For entries that leave at most `terms` terms after `levels` halvings.
    pub(super) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        terms: usize,
        levels: u32,
    ) -> Self {
        let blocks = capacity.resident_threads::<G>().add_pairs / CURVE_BLOCK;
        let tile = ((terms / blocks + 1) << levels).min(ENTRIES_PER_THREAD * CURVE_BLOCK);
        Self {
            terms: arena.take(terms),
            scratch: arena.take((blocks * 3 * tile).div_ceil(4)),
            levels,
            blocks,
            tile,
            processors: capacity.processors,
        }
    }

    /// Queues the halvings of the first `total[0]` entries of `input`, and returns the terms that they leave.
    ///
    /// # Safety
    ///
    /// The first `total[0]` entries, padded to a multiple of 2 to the power of the levels, must each be all ones or
    /// pick one of the input's points. They must leave no more terms than `new` was told.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        input: Terms,
        total: Span<'_, u32>,
    ) -> Result<Terms, Error> {
        let out = Terms::in_planes(self.terms);
        let pairs = PairArguments {
            input,
            out,
            scratch: self.scratch.address(),
            total: total.first(1).address(),
            levels: self.levels,
            tile: self.tile as u32,
            processors: self.processors as u32,
        };
        let grid = Grid::covering(self.blocks * CURVE_BLOCK, CURVE_BLOCK);
        // SAFETY: `new` has made room for the terms and for each block's tile. The caller vouches for the input.
        unsafe { stream.launch(&kernel::<G>("add_pairs"), grid, arguments![pairs]) }?;
        Ok(out)
    }
}
