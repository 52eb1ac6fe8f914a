//! Launches `cuda/pairs.cuh` and `msm.cuh`: from sorted entries to weighed sums.

use std::ops::Range;

use super::context::Context;
use super::memory::{Address, Arena, Span};
use super::stream::{CURVE_BLOCK, Grid, Stream, arguments};
use crate::Error;
use crate::curve::Curve;
use crate::windows::Windows;

const HEAD_FAN_IN: usize = 4;
/// Summing fewer entries takes a few milliseconds, and is not worth a pause.
const PAUSE_FROM: usize = 1 << 24;
/// A thread's share of the terms is at least this, since each share costs a further full addition.
const SMALLEST_SHARE: usize = 16;
/// And about this at most, so that the last blocks of a launch do not run alone for long.
const LARGEST_SHARE: usize = 256;
/// The entries that a thread halves at a time. Fewer would not pay for its inversions.
const TILE_SHARE: usize = 512;
/// With slower memory than this, in bytes for each cycle of a multiprocessor, affine additions would wait
/// for it longer than XYZZ ones take. An H100 has 12, and GeForce cards 3 to 7.
const FAST_MEMORY: usize = 10;

#[derive(Clone, Copy)]
#[repr(C)]
struct Terms {
    x: Address,
    y: Address,
    entries: Address,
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

#[repr(C)]
struct BucketArguments {
    terms: Terms,
    ends: Address,
    sums: Address,
    heads: Address,
    head_buckets: Address,
    count: u32,
    threads: u32,
    levels: u32,
}

/// The name of one group's version of a kernel.
pub(super) fn kernel<G: Curve>(name: &str) -> String {
    format!("{}_{name}", G::KERNELS)
}

/// How often to halve the entries with affine additions. Each bucket is padded to a multiple of 2 to that
/// power, so it depends on how full they are.
pub(super) fn halvings<G: Curve>(
    context: &Context,
    entries: usize,
    buckets: usize,
) -> Result<u32, Error> {
    let worthwhile = (entries / buckets).max(1).ilog2().saturating_sub(2).min(4);
    let threads = context.resident_threads(&kernel::<G>("add_pairs"), CURVE_BLOCK)?;
    Ok(match context.tuning.affine_buckets {
        Some(true) => worthwhile.max(2),
        None if entries >= threads * TILE_SHARE && context.bytes_per_cycle()? >= FAST_MEMORY => {
            worthwhile
        }
        Some(false) | None => 0,
    })
}

/// The memory of the affine additions. Both spans hold coordinates, two to an item.
struct Halving<'a, G> {
    terms: Span<'a, G>,
    scratch: Span<'a, G>,
    blocks: usize,
    tile: usize,
}

/// The sums of lists of points.
pub(super) struct Buckets<'a, G> {
    /// XYZZ points, which have twice the size of affine ones.
    pub(super) sums: Span<'a, [G; 2]>,
    heads: Span<'a, [G; 2]>,
    head_buckets: Span<'a, u32>,
    levels: u32,
    halving: Option<Halving<'a, G>>,
}

impl<'a, G: Curve> Buckets<'a, G> {
    /// For `entries` entries, with their padding, that are halved `levels` times.
    pub(super) fn new(
        context: &Context,
        arena: &mut Arena<'a>,
        entries: usize,
        buckets: usize,
        levels: u32,
    ) -> Result<Self, Error> {
        let resident = |name| context.resident_threads(&kernel::<G>(name), CURVE_BLOCK);
        let terms = entries.div_ceil(1 << levels);
        let whole_waves = terms.div_ceil(LARGEST_SHARE).next_multiple_of(resident("accumulate")?);
        let threads = whole_waves.min(terms / SMALLEST_SHARE).max(1);
        let blocks = resident("add_pairs")? / CURVE_BLOCK;
        let tile = ((terms / blocks + 1) << levels).min(TILE_SHARE * CURVE_BLOCK);
        Ok(Self {
            sums: arena.take(buckets),
            heads: arena.take(threads),
            head_buckets: arena.take(threads),
            levels,
            halving: (levels > 0).then(|| Halving {
                terms: arena.take(terms),
                scratch: arena.take((blocks * 3 * tile).div_ceil(4)),
                blocks,
                tile,
            }),
        })
    }

    /// Sums the points of one bucket for each of `ends`. An entry is a point's index, whose top bit negates.
    ///
    /// # Safety
    ///
    /// `entries` must be no longer than `new` was told, and `ends` must ascend to at most their number, also
    /// when rounded up for the halvings. Each entry up to there must be an index into `points`, or all ones.
    pub(super) unsafe fn sum(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        entries: Span<'_, u32>,
        ends: Span<'_, u32>,
    ) -> Result<(), Error> {
        let pause = || if entries.len() >= PAUSE_FROM { stream.pause() } else { Ok(()) };
        let (x, coordinate, levels) = (points.address(), size_of::<G>() as u64 / 2, self.levels);
        let mut terms = Terms { x, y: x + coordinate, entries: entries.address() };
        if let Some(halving) = &self.halving {
            let x = halving.terms.address();
            let out = Terms { x, y: x + halving.terms.len() as u64 * coordinate, entries: 0 };
            let pairs = PairArguments {
                input: std::mem::replace(&mut terms, out),
                out,
                scratch: halving.scratch.address(),
                total: ends.skip(ends.len() - 1).address(),
                levels,
                tile: halving.tile as u32,
                processors: stream.context().processors()? as u32,
            };
            let grid = Grid::covering(halving.blocks * CURVE_BLOCK, CURVE_BLOCK);
            pause()?;
            // SAFETY: `new` has made room for the terms and for each block's tile. The caller vouches for
            // the rest.
            unsafe { stream.launch(&kernel::<G>("add_pairs"), grid, arguments![pairs]) }?;
        }

        stream.fill(self.sums.first(ends.len()), 0)?;
        let threads = self.heads.len();
        let buckets = BucketArguments {
            terms,
            ends: ends.address(),
            sums: self.sums.address(),
            heads: self.heads.address(),
            head_buckets: self.head_buckets.address(),
            count: ends.len() as u32,
            threads: threads as u32,
            levels,
        };
        let grid = Grid::covering(threads, CURVE_BLOCK);
        pause()?;
        // SAFETY: there is a head for each thread and a sum for each end. The caller vouches for the rest.
        unsafe { stream.launch(&kernel::<G>("accumulate"), grid, arguments![buckets]) }?;
        pause()?;
        let mut stride = 1;
        while stride < threads {
            // SAFETY: as above, and `accumulate` has set every head's bucket.
            unsafe {
                stream.launch(&kernel::<G>("merge_heads"), grid, arguments![buckets, stride as u32])
            }?;
            stride *= HEAD_FAN_IN;
        }
        Ok(())
    }

    /// Weighs the buckets of a `group` of windows, and writes what [`Windows::combine`] needs of them.
    pub(super) fn reduce(
        &self,
        stream: &Stream,
        windows: Windows,
        group: Range<u32>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let sums = self.sums.first(windows.buckets(group.clone())).address();
        let (levels, first) = (windows.width(group.start) - 1, group.start);
        for level in 1..=levels {
            let half = 1u32 << (levels - level);
            let grid = Grid::covering((half * level) as usize, CURVE_BLOCK).times(group.len());
            // SAFETY: the kernel stays within each window's buckets, and the group's all fit.
            unsafe {
                stream.launch(&kernel::<G>("fold"), grid, arguments![sums, windows, first, half])
            }?;
        }
        let out = out.first(windows.partial_sums()).address();
        let grid = Grid::covering(1, CURVE_BLOCK).times(group.len());
        // SAFETY: `first` has checked both lengths.
        unsafe {
            stream.launch(&kernel::<G>("gather"), grid, arguments![sums, windows, first, out])
        }
    }
}
