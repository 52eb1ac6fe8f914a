//! Launches `cuda/bundles.cuh` and `cuda/pairs.cuh`: sums bundles of sorted entries by batched affine additions.

use std::ops::Range;

use super::capacity::Capacity;
use super::launch::{Agreement, BLOCK, CURVE_BLOCK, kernel};
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;

/// The most entries that a thread halves at a time, for a short list and for a long one. Fewer would not pay for its
/// inversions, and more would take much memory.
const ENTRIES_PER_THREAD: Range<usize> = 256..512;
/// A shorter list gains 2 ms at most, and its memory would double the room that a card keeps for WinningPoSt.
pub(super) const FEWEST_ENTRIES: usize = 3 << 22;
/// Buckets with fewer entries on average gain too little to be worth the memory.
const FEWEST_ENTRIES_PER_BUCKET: usize = 8;

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("sizeof(Sorted)", size_of::<SortedArguments>()),
    ("sizeof(Terms<Fp>)", size_of::<Terms>()),
    ("sizeof(Pairs<Fp>)", size_of::<PairArguments>()),
];

/// A sort's result, as the kernels take it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct SortedArguments {
    entries: Address,
    ends: Address,
    bundle_starts: Address,
    buckets: u32,
    most_bundles: u32,
    large_levels: u32,
    small_levels: u32,
}

impl SortedArguments {
    pub(super) fn without_bundles(entries: Span<'_, u32>, ends: Span<'_, u32>) -> Self {
        let buckets = ends.len() as u32;
        Self {
            entries: entries.address(),
            ends: ends.address(),
            bundle_starts: 0,
            buckets,
            most_bundles: 0,
            large_levels: 0,
            small_levels: 0,
        }
    }
}

/// A list of affine points, as the kernels take it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Terms {
    x: Address,
    y: Address,
    firsts: Address,
}

impl Terms {
    /// The points of the bundles that start at `firsts`.
    fn bundled<G>(points: Span<'_, G>, firsts: Span<'_, u32>) -> Self {
        let x = points.address();
        Self { x, y: x + size_of::<G>() as u64 / 2, firsts: firsts.address() }
    }

    /// All x coordinates in the first half of `memory`, and all y coordinates in the second.
    fn in_planes<G>(memory: Span<'_, G>) -> Self {
        let x = memory.address();
        Self { x, y: x + memory.bytes().len() as u64 / 2, firsts: 0 }
    }
}

#[repr(C)]
struct PairArguments {
    sorted: SortedArguments,
    input: Terms,
    out: Terms,
    scratch: Address,
    claimed: Address,
    tile: u32,
}

/// How often to halve a list of `entries`, so that a large bundle has 2 to that power. `is_wanted` overrides the
/// choice by the card and the size.
pub(super) fn halving_levels(
    capacity: &Capacity,
    is_wanted: Option<bool>,
    entries: usize,
    entries_per_bucket: usize,
) -> u32 {
    // Larger bundles leave fewer sums to the XYZZ additions, but more entries over. The two costs balance where a
    // bundle's square is about three times the bucket.
    let worthwhile = match entries_per_bucket {
        ..FEWEST_ENTRIES_PER_BUCKET => 0,
        _ => ((6 * entries_per_bucket).ilog2() / 2).min(4),
    };
    match is_wanted {
        Some(true) => worthwhile.max(2),
        None if entries >= FEWEST_ENTRIES && capacity.has_fast_memory() => worthwhile,
        Some(false) | None => 0,
    }
}

/// How often a small bundle is halved, if a large one is halved `levels` times.
fn small_levels(levels: u32) -> u32 {
    levels.div_ceil(2)
}

/// About how many bundles of both sizes `entries` in `buckets` make, if the scalars are uniform. It is never
/// fewer than the large bundles of any scalars.
fn expected_bundles(entries: usize, buckets: usize, levels: u32) -> usize {
    // A bucket has half a large bundle left over on average, of which all but half a small one is in small bundles.
    let small_in_large = 1 << (levels - small_levels(levels));
    let small_bundles = buckets * (small_in_large - 1) / 2;
    let bundles = (entries >> levels) + small_bundles - small_bundles / small_in_large;
    bundles.min(entries >> small_levels(levels))
}

/// About how many terms `entries` in `buckets` leave to the XYZZ additions, if the scalars are uniform.
pub(super) fn expected_terms(entries: usize, buckets: usize, levels: u32) -> usize {
    let single_entries = buckets * ((1 << small_levels(levels)) - 1) / 2;
    entries.min(expected_bundles(entries, buckets, levels) + single_entries)
}

/// The memory of the affine additions.
pub(super) struct Halving<'a, G> {
    bundle_starts: Counts<'a>,
    firsts: Span<'a, u32>,
    claimed: Span<'a, u32>,
    /// These two hold coordinates, two to an item.
    sums: Span<'a, G>,
    scratch: Span<'a, G>,
    levels: u32,
    blocks: usize,
    /// The most large bundles that a block takes at a time.
    tile: usize,
}

impl<'a, G: Curve> Halving<'a, G> {
    /// For up to `entries` entries in up to `buckets` buckets.
    pub(super) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        entries: usize,
        buckets: usize,
        levels: u32,
    ) -> Self {
        let large_bundles = (entries >> levels).max(1);
        let bundles = expected_bundles(entries, buckets, levels).max(1);
        let threads = capacity.resident_threads::<G>().add_pairs;
        let blocks = threads / CURVE_BLOCK;
        let per_thread =
            (entries / threads / 4).clamp(ENTRIES_PER_THREAD.start, ENTRIES_PER_THREAD.end);
        let tile = ((per_thread >> levels) * CURVE_BLOCK).min(large_bundles.div_ceil(blocks));
        Self {
            bundle_starts: Counts::new(arena, 2 * buckets + 1),
            firsts: arena.take(bundles),
            claimed: arena.take(2),
            sums: arena.take(bundles),
            scratch: arena.take((blocks * 3 * (tile << levels)).div_ceil(4)),
            levels,
            blocks,
            tile,
        }
    }

    /// Queues the sums of the bundles. It returns the entries with their bundles, and those sums.
    ///
    /// # Safety
    ///
    /// `sorted` must have no more entries than `new` was told, its ends must ascend, and each entry must pick one of
    /// `points`.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        sorted: SortedArguments,
    ) -> Result<(SortedArguments, Terms), Error> {
        let starts = self.bundle_starts.first(2 * sorted.buckets as usize + 1);
        let sorted = SortedArguments {
            bundle_starts: starts.values.address(),
            most_bundles: self.sums.len() as u32,
            large_levels: self.levels,
            small_levels: small_levels(self.levels),
            ..sorted
        };
        let out = Terms::in_planes(self.sums);
        let pairs = PairArguments {
            sorted,
            input: Terms::bundled(points, self.firsts),
            out,
            scratch: self.scratch.address(),
            claimed: self.claimed.address(),
            tile: self.tile as u32,
        };
        let each_bucket = Grid::covering(sorted.buckets as usize, BLOCK);
        let each_bundle = Grid::covering(self.firsts.len(), BLOCK);
        let resident = Grid::covering(self.blocks * CURVE_BLOCK, CURVE_BLOCK);
        stream.fill(self.claimed, 0)?;
        // SAFETY: `first` has checked the room for the starts. `new` has made room for every large bundle and for
        // each block's tile, and the kernels form no more bundles than there is room for. The caller vouches for
        // the entries.
        unsafe {
            stream.launch("bundles_count", each_bucket, arguments![sorted])?;
            starts.scan(stream)?;
            stream.launch(
                "bundles_locate",
                each_bundle,
                arguments![sorted, self.firsts.address()],
            )?;
            stream.launch(&kernel::<G>("add_pairs"), resident, arguments![pairs])?;
        }
        Ok((sorted, out))
    }
}
