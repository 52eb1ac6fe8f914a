//! Launches `cuda/msm.cuh`: from sorted entries to the buckets' sums, and from those to weighed sums.

use std::ops::Range;

use super::affine::{AffineSums, cut_for};
use super::capacity::Capacity;
use super::launch::{Agreement, CURVE_BLOCK, Xyzz, kernel};
use super::lists::{ListArguments, Lists, PointArguments, Points};
use super::pieces::Cut;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// The heads that one thread adds at each level of their tree.
const HEAD_FAN_IN: usize = 4;
/// Summing fewer entries takes a few milliseconds, and is not worth a pause.
pub(super) const PAUSE_FROM: usize = 1 << 24;
/// A thread sums at least this many terms, since each thread costs a further full addition.
const FEWEST_TERMS_PER_THREAD: usize = 16;
/// A thread sums about this many terms at most, so that the last blocks of a launch do not run alone for long.
const MOST_TERMS_PER_THREAD: usize = 256;

pub(super) const AGREEMENTS: &[Agreement] =
    &[("HEAD_FAN_IN", HEAD_FAN_IN), ("sizeof(Buckets<Fp>)", size_of::<BucketArguments>())];

#[repr(C)]
struct BucketArguments {
    lists: ListArguments,
    points: PointArguments,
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
    /// Where affine additions come first. XYZZ ones then add the sums of each list's pieces.
    pieces: Option<AffineSums<'a, G>>,
    pauses: bool,
}

impl<'a, G: Curve> Buckets<'a, G> {
    /// For up to `entries` entries in up to `buckets` lists.
    pub(super) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        entries: usize,
        buckets: usize,
        is_affine: bool,
    ) -> Self {
        let cut = is_affine.then(|| cut_for::<G>(capacity, entries, buckets));
        let terms = cut.map_or(entries, Cut::expected_pieces);
        let wave = capacity.resident_threads::<G>().accumulate;
        let whole_waves = terms.div_ceil(MOST_TERMS_PER_THREAD).next_multiple_of(wave);
        let threads = whole_waves.min(terms / FEWEST_TERMS_PER_THREAD).max(1);
        let mut own = *arena;
        let pieces = cut.map(|cut| AffineSums::new(capacity, arena, cut));
        if let Some(pieces) = &pieces {
            own = pieces.after_sums;
        }
        let this = Self {
            sums: own.take(buckets),
            heads: own.take(threads),
            head_buckets: own.take(threads),
            pieces,
            pauses: entries >= PAUSE_FROM,
        };
        arena.cover(own);
        this
    }

    /// Sums each of the `lists`.
    ///
    /// # Safety
    ///
    /// The lists' ends must ascend to no more entries than `new` was told, and each entry must pick one of `points`.
    pub(super) unsafe fn sum(
        &self,
        stream: &Stream,
        points: Points<'_, G>,
        lists: Lists<'_>,
    ) -> Result<(), Error> {
        let pause = || if self.pauses { stream.pause() } else { Ok(()) };
        pause()?;
        let (points, lists) = match &self.pieces {
            Some(pieces) => {
                // SAFETY: the caller vouches for the lists.
                let cut = unsafe { pieces.run(stream, points, lists) }?;
                (pieces.sums.into(), cut.of_pieces)
            }
            None => (points, lists),
        };

        stream.fill(self.sums.first(lists.ends.len()), 0)?;
        let threads = self.heads.len();
        let buckets = BucketArguments {
            lists: lists.arguments(),
            points: points.arguments(),
            sums: self.sums.address(),
            heads: self.heads.address(),
            head_buckets: self.head_buckets.address(),
            threads: threads as u32,
        };
        let grid = Grid::covering(threads, CURVE_BLOCK);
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

    /// Weighs the sums of a `group` of windows, and writes what [`Windows::combine`] needs of them. The sums are those
    /// of its buckets, or with `are_lines` those of [`Windows::lines`].
    pub(super) fn reduce(
        &self,
        stream: &Stream,
        windows: Windows,
        group: Range<u32>,
        are_lines: bool,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let lines = windows.lines(group.len() as u32);
        let sums = match are_lines {
            true => self.fold(stream, lines, 0..lines.count),
            false => self.fold(stream, windows, group.clone()),
        }?;
        let column_bits = if are_lines { windows.column_bits() } else { 0 };
        let out = out.first(windows.partial_sums()).address();
        let arguments = arguments![sums, windows, group.start, column_bits, out];
        let grid = Grid::covering(1, CURVE_BLOCK).times(group.len());
        // SAFETY: `fold` and `first` have checked both lengths.
        unsafe { stream.launch(&kernel::<G>("gather"), grid, arguments) }
    }

    /// Queues the folding of the sums, as the buckets of a `group` of windows, and returns their address.
    fn fold(&self, stream: &Stream, windows: Windows, group: Range<u32>) -> Result<Address, Error> {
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
        Ok(sums)
    }
}
