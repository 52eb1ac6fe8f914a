//! Launches `cuda/msm.cuh`: from sorted entries to the buckets' sums, and from those to weighed sums.

use std::ops::Range;

use super::capacity::Capacity;
use super::launch::{Agreement, CURVE_BLOCK, Xyzz, kernel};
use super::pairs::{Halving, SortedArguments, Terms, expected_terms};
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// The heads that one thread adds at each level of their tree.
const HEAD_FAN_IN: usize = 4;
/// Summing fewer entries takes a few milliseconds, and is not worth a pause.
const PAUSE_FROM: usize = 1 << 24;
/// A thread sums at least this many terms, since each thread costs a further full addition.
const FEWEST_TERMS_PER_THREAD: usize = 16;
/// A thread sums about this many terms at most, so that the last blocks of a launch do not run alone for long.
const MOST_TERMS_PER_THREAD: usize = 256;

pub(super) const AGREEMENTS: &[Agreement] =
    &[("HEAD_FAN_IN", HEAD_FAN_IN), ("sizeof(Buckets<Fp>)", size_of::<BucketArguments>())];

#[repr(C)]
struct BucketArguments {
    sorted: SortedArguments,
    points: Address,
    bundle_sums: Terms,
    sums: Address,
    heads: Address,
    head_buckets: Address,
    threads: u32,
}

/// The sums of lists of points.
pub(super) struct Buckets<'a, G> {
    pub(super) sums: Span<'a, Xyzz<G>>,
    heads: Span<'a, Xyzz<G>>,
    head_buckets: Span<'a, u32>,
    halving: Option<Halving<'a, G>>,
}

impl<'a, G: Curve> Buckets<'a, G> {
    /// For up to `entries` entries, whose large bundles are halved `levels` times.
    pub(super) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        entries: usize,
        buckets: usize,
        levels: u32,
    ) -> Self {
        let terms = expected_terms(entries, buckets, levels);
        let wave = capacity.resident_threads::<G>().accumulate;
        let whole_waves = terms.div_ceil(MOST_TERMS_PER_THREAD).next_multiple_of(wave);
        let threads = whole_waves.min(terms / FEWEST_TERMS_PER_THREAD).max(1);
        Self {
            sums: arena.take(buckets),
            heads: arena.take(threads),
            head_buckets: arena.take(threads),
            halving: (levels > 0).then(|| Halving::new(capacity, arena, entries, buckets, levels)),
        }
    }

    /// Sums the points of one bucket for each of `ends`. An entry is a point's index, whose top bit negates.
    ///
    /// # Safety
    ///
    /// `entries` must be no longer than `new` was told, and `ends` must ascend to at most their number. Each
    /// entry up to there must be an index into `points`.
    pub(super) unsafe fn sum(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        entries: Span<'_, u32>,
        ends: Span<'_, u32>,
    ) -> Result<(), Error> {
        let pause = || if entries.len() >= PAUSE_FROM { stream.pause() } else { Ok(()) };
        let mut sorted = SortedArguments::without_bundles(entries, ends);
        let mut bundle_sums = Terms::default();
        if let Some(halving) = &self.halving {
            pause()?;
            // SAFETY: the caller vouches for the entries and their ends.
            (sorted, bundle_sums) = unsafe { halving.run(stream, points, sorted) }?;
        }

        stream.fill(self.sums.first(ends.len()), 0)?;
        let threads = self.heads.len();
        let buckets = BucketArguments {
            sorted,
            points: points.address(),
            bundle_sums,
            sums: self.sums.address(),
            heads: self.heads.address(),
            head_buckets: self.head_buckets.address(),
            threads: threads as u32,
        };
        let grid = Grid::covering(threads, CURVE_BLOCK);
        pause()?;
        // SAFETY: there is a head for each thread and a sum for each end. The caller vouches for the entries.
        unsafe { stream.launch(&kernel::<G>("accumulate"), grid, arguments![buckets]) }?;
        pause()?;
        let mut stride = 1;
        while stride < threads {
            // SAFETY: there is a head for each thread, and `accumulate` has set every head's bucket.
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
        let first = group.start;
        let levels = windows.width(first) - 1;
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
