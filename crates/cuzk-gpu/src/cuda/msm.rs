//! Launches `cuda/digits.cuh`, `sort.cuh` and `msm.cuh`. No result is fetched here.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};

use super::context::Context;
use super::memory::{Address, Arena, Span};
use super::scan::Counts;
use super::stream::{BLOCK, CURVE_BLOCK, Grid, Stream, arguments};
use crate::Error;
use crate::curve::Curve;
use crate::windows::Windows;

const SORT_ITEMS: usize = 8;
const HEAD_FAN_IN: usize = 4;
/// Windows are sorted and summed in groups of at most this many entries in G1, and a quarter of it in G2.
/// That bounds the memory, and the time for which an express proof waits.
const GROUP_ENTRIES: usize = 1 << 28;
/// Summing fewer entries takes a few milliseconds, and is not worth a pause.
const PAUSE_FROM: usize = 1 << 24;
/// The buckets that a scatter writes to at one time. One 32-byte sector each has to fit the L2 cache.
const SLICE_BUCKETS: usize = 1 << 18;
/// A thread's share of the entries is at least this, since each share costs a further full addition.
const SMALLEST_SHARE: usize = 16;
/// And about this at most, so that the last blocks of a launch do not run alone for long.
const LARGEST_SHARE: usize = 256;

/// An XYZZ point: twice the size of an affine one.
pub(super) type Xyzz<G> = [G; 2];

#[repr(C)]
struct BucketArguments {
    points: Address,
    entries: Address,
    ends: Address,
    sums: Address,
    heads: Address,
    head_buckets: Address,
    count: u32,
    threads: u32,
}

#[repr(C)]
struct SortArguments {
    digits: Address,
    points: Address,
    cursors: Address,
    entries: Address,
    windows: Windows,
    count: u32,
    first_window: u32,
    slice_size: u32,
    reversed_bits: u32,
}

/// Lists of points, and their sums.
pub(super) struct Buckets<'a, G> {
    /// Indices of points, bucket by bucket. The top bit negates.
    pub(super) entries: Span<'a, u32>,
    pub(super) sums: Span<'a, Xyzz<G>>,
    heads: Span<'a, Xyzz<G>>,
    head_buckets: Span<'a, u32>,
}

impl<'a, G: Curve> Buckets<'a, G> {
    pub(super) fn new(
        context: &Context,
        arena: &mut Arena<'a>,
        entries: usize,
        buckets: usize,
    ) -> Result<Self, Error> {
        let resident = context.resident_threads(&kernel::<G>("accumulate"), CURVE_BLOCK)?;
        let whole_waves = entries.div_ceil(LARGEST_SHARE).next_multiple_of(resident);
        let threads = whole_waves.min(entries / SMALLEST_SHARE).max(1);
        Ok(Self {
            entries: arena.take(entries),
            sums: arena.take(buckets),
            heads: arena.take(threads),
            head_buckets: arena.take(threads),
        })
    }

    /// Sums the points of one bucket for each of `ends`.
    ///
    /// # Safety
    ///
    /// `ends` must ascend to at most the number of entries, and each entry up to there must be an index
    /// into `points`.
    pub(super) unsafe fn sum(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        ends: Span<'_, u32>,
    ) -> Result<(), Error> {
        stream.fill(self.sums.first(ends.len()), 0)?;
        let threads = self.heads.len();
        let buckets = BucketArguments {
            points: points.address(),
            entries: self.entries.address(),
            ends: ends.address(),
            sums: self.sums.address(),
            heads: self.heads.address(),
            head_buckets: self.head_buckets.address(),
            count: ends.len() as u32,
            threads: threads as u32,
        };
        let grid = Grid::covering(threads, CURVE_BLOCK);
        let pause = || if self.entries.len() >= PAUSE_FROM { stream.pause() } else { Ok(()) };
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

    /// Writes the first bucket's sum to `out`.
    pub(super) fn gather_first(
        &self,
        stream: &Stream,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        self.gather(stream, Windows::ONE_BUCKET, 0..1, out)
    }

    /// Weighs the buckets of a `group` of windows, and writes what [`Windows::combine`] needs of them.
    fn reduce(
        &self,
        stream: &Stream,
        windows: Windows,
        group: Range<u32>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let sums = self.sums.first(windows.buckets(group.clone())).address();
        let levels = windows.width(group.start) - 1;
        for level in 1..=levels {
            let half = 1u32 << (levels - level);
            let grid = Grid::covering((half * level) as usize, CURVE_BLOCK).times(group.len(), 1);
            // SAFETY: the kernel stays within each window's buckets, and the group's all fit.
            unsafe {
                stream.launch(
                    &kernel::<G>("fold"),
                    grid,
                    arguments![sums, windows, group.start, half],
                )
            }?;
        }
        self.gather(stream, windows, group, out)
    }

    fn gather(
        &self,
        stream: &Stream,
        windows: Windows,
        group: Range<u32>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let sums = self.sums.first(windows.buckets(group.clone())).address();
        let out = out.first(windows.partial_sums()).address();
        let grid = Grid::covering(1, CURVE_BLOCK).times(group.len(), 1);
        // SAFETY: `first` has checked both lengths.
        unsafe {
            stream.launch(&kernel::<G>("gather"), grid, arguments![sums, windows, group.start, out])
        }
    }
}

/// The name of one group's version of a kernel.
pub(super) fn kernel<G: Curve>(name: &str) -> String {
    format!("{}_{name}", G::KERNELS)
}

/// Which point a scalar belongs to.
#[derive(Clone, Copy)]
pub(super) enum Pairing<'a> {
    /// Scalar `i` to point `i`.
    InOrder,
    /// To the point whose index has this many bits of `i` reversed.
    Reversed(u32),
    /// To the point that the list names, or to none where it has `u32::MAX`.
    Listed(Span<'a, u32>),
}

/// The working memory of one MSM.
pub(super) struct Msm<'a, G> {
    windows: Windows,
    windows_per_group: u32,
    digits: Span<'a, u32>,
    cursors: Counts<'a>,
    buckets: Buckets<'a, G>,
}

impl<'a, G: Curve> Msm<'a, G> {
    /// For `scalars` scalars, of which at most `used` have a point.
    pub(super) fn new(
        context: &Context,
        arena: &mut Arena<'a>,
        scalars: usize,
        used: usize,
    ) -> Result<Self, Error> {
        let windows = Windows::for_msm(used);
        let most_entries = GROUP_ENTRIES / (size_of::<G>() / size_of::<G1Affine>()).pow(2);
        let groups = (windows.count as usize).div_ceil((most_entries / used.max(1)).max(1));
        let windows_per_group = windows.count.div_ceil(groups as u32);
        let buckets = windows.buckets(0..windows_per_group);
        Ok(Self {
            windows,
            windows_per_group,
            digits: arena.take(scalars * windows.count as usize),
            cursors: Counts::new(arena, buckets),
            buckets: Buckets::new(context, arena, used * windows_per_group as usize, buckets)?,
        })
    }

    pub(super) fn windows(&self) -> Windows {
        self.windows
    }

    /// Queues the MSM. [`Windows::combine`] gives its value from `out`.
    ///
    /// # Safety
    ///
    /// `pairing` must give at most `used` of the scalars a point, and each such index must be in `points`.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        scalars: Span<'_, Scalar>,
        pairing: Pairing<'_>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let (windows, count) = (self.windows, scalars.len());
        let (list, reversed_bits) = match pairing {
            Pairing::InOrder => (0, 0),
            Pairing::Reversed(bits) => (0, bits),
            Pairing::Listed(list) => (list.first(count).address(), 0),
        };
        let digits = self.digits.first(count * windows.count as usize).address();
        let arguments = arguments![scalars.address(), list, count as u32, windows, digits];
        // SAFETY: `first` has checked the lengths of the list and of the digits.
        unsafe { stream.launch("msm_digits", Grid::covering(count, BLOCK), arguments) }?;

        for first_window in (0..windows.count).step_by(self.windows_per_group as usize) {
            let group = first_window..windows.count.min(first_window + self.windows_per_group);
            let cursors = self.cursors.first(windows.buckets(group.clone()));
            let sort = SortArguments {
                digits,
                points: list,
                cursors: cursors.values.address(),
                entries: self.buckets.entries.address(),
                windows,
                count: count as u32,
                first_window,
                slice_size: SLICE_BUCKETS as u32,
                reversed_bits,
            };
            let grid = Grid::covering(count.div_ceil(SORT_ITEMS), BLOCK);
            let slices = windows.buckets(first_window..first_window + 1).div_ceil(SLICE_BUCKETS);
            stream.fill(cursors.values, 0)?;
            // SAFETY: a digit's magnitude is at most its window's number of buckets, and each of those
            // has a cursor. There is an entry for each used scalar in each of the group's windows. The
            // scatter leaves the cursors at the buckets' ends, and the caller vouches for the indices.
            unsafe {
                stream.launch("msm_count", grid.times(1, group.len()), arguments![sort])?;
                cursors.scan(stream)?;
                stream.launch("msm_scatter", grid.times(slices, group.len()), arguments![sort])?;
                self.buckets.sum(stream, points, cursors.values)?;
            }
            self.buckets.reduce(stream, windows, group, out)?;
        }
        Ok(())
    }
}
