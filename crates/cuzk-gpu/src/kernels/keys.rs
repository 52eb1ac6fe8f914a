//! Launches `cuda/keys.cuh`: points to and from a key file's encoding, multiples of one point, and sums
//! in affine form.

use blstrs::Scalar;

use super::capacity::Capacity;
use super::launch::{BLOCK, CURVE_BLOCK, Xyzz, kernel};
use super::lists::Lists;
use super::msm::Buckets;
use crate::Error;
use crate::driver::{Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// Points that share one inversion.
const POINTS_PER_INVERSION: usize = 64;

/// Queues the conversion of `points` from a file's encoding. It lowers `first_bad` to the index of any
/// point that is not on the curve, counted from `first`.
pub(crate) fn decode_points<G: Curve>(
    stream: &Stream,
    points: Span<'_, G>,
    first: usize,
    allows_infinity: bool,
    first_bad: Span<'_, u32>,
) -> Result<(), Error> {
    let first_bad = first_bad.first(1).address();
    let arguments = arguments![
        points.address(),
        points.len() as u32,
        first as u32,
        u32::from(allows_infinity),
        first_bad
    ];
    let grid = Grid::covering(points.len(), CURVE_BLOCK);
    // SAFETY: a span is in bounds, and `first` has checked that there is an index.
    unsafe { stream.launch(&kernel::<G>("decode"), grid, arguments) }
}

/// Queues the conversion of `points` to a file's encoding, at the start of `out`.
pub(crate) fn encode_points<G: Curve>(
    stream: &Stream,
    points: Span<'_, G>,
    out: Span<'_, u8>,
) -> Result<(), Error> {
    let out = out.first(points.bytes().len()).address();
    let arguments = arguments![points.address(), points.len() as u32, out];
    let grid = Grid::covering(points.len(), CURVE_BLOCK);
    // SAFETY: a span is in bounds, and `first` has checked the length of the output.
    unsafe { stream.launch(&kernel::<G>("encode"), grid, arguments) }
}

/// Fills `out` with the affine forms of the leading `points`.
pub(super) fn normalize<G: Curve>(
    stream: &Stream,
    points: Span<'_, Xyzz<G>>,
    out: Span<'_, G>,
) -> Result<(), Error> {
    let arguments = arguments![points.first(out.len()).address(), out.len() as u32, out.address()];
    let grid = Grid::covering(out.len().div_ceil(POINTS_PER_INVERSION), CURVE_BLOCK);
    // SAFETY: a span is in bounds, and `first` has checked the length of the input.
    unsafe { stream.launch(&kernel::<G>("normalize"), grid, arguments) }
}

/// The working memory for multiples of one point, from a table of its digits' multiples.
pub(crate) struct FixedBase<'a, G> {
    windows: Windows,
    buckets: Buckets<'a, G>,
    scalars: Span<'a, Scalar>,
    entries: Span<'a, u32>,
    ends: Span<'a, u32>,
}

impl<'a, G: Curve> FixedBase<'a, G> {
    /// For up to `count` multiples at a time.
    pub(crate) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        windows: Windows,
        count: usize,
    ) -> Self {
        let entries = count * windows.count as usize;
        Self {
            windows,
            buckets: Buckets::new(capacity, arena, entries, count, false),
            scalars: arena.take(count),
            entries: arena.take(entries),
            ends: arena.take(count),
        }
    }

    /// Queues a multiple for each of `scalars`, to the start of `out`. `table` holds infinity, and then
    /// window by window the multiples for the magnitudes 1, 2 and so on.
    pub(crate) fn multiply(
        &self,
        stream: &Stream,
        table: Span<'_, G>,
        scalars: &[Scalar],
        out: Span<'_, G>,
    ) -> Result<(), Error> {
        let Self { windows, entries, .. } = *self;
        let table = table.first(1 + windows.buckets(0..windows.count));
        let ends = self.ends.first(scalars.len());
        stream.upload(self.scalars, scalars)?;
        let count = scalars.len() as u32;
        let arguments =
            arguments![self.scalars.address(), count, windows, entries.address(), ends.address()];
        // SAFETY: `first` has checked that there are no more scalars than everything was sized for, and that the
        // table has an entry for every digit of every window.
        unsafe {
            stream.launch("key_list_multiples", Grid::covering(scalars.len(), BLOCK), arguments)?;
            self.buckets.sum(stream, table.into(), Lists { entries: Some(entries), ends })?;
        }
        normalize(stream, self.buckets.sums, out.first(scalars.len()))
    }
}

/// The working memory for summing consecutive runs of points.
pub(crate) struct RunSums<'a, G> {
    buckets: Buckets<'a, G>,
    points: Span<'a, G>,
    ends: Span<'a, u32>,
}

impl<'a, G: Curve> RunSums<'a, G> {
    /// For `points` points in `runs` runs.
    pub(crate) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        points: usize,
        runs: usize,
    ) -> Self {
        Self {
            buckets: Buckets::new(capacity, arena, points, runs, false),
            points: arena.take(points),
            ends: arena.take(runs),
        }
    }

    /// The sum of each run of `points`. `ends` says where each stops, and no run is empty.
    pub(crate) fn sums(
        &self,
        stream: &Stream,
        points: &[G],
        ends: &[u32],
    ) -> Result<Vec<G>, Error> {
        assert!(ends.is_sorted() && ends.last() == Some(&(points.len() as u32)));
        stream.upload(self.points, points)?;
        stream.upload(self.ends, ends)?;
        let runs = Lists { entries: None, ends: self.ends.first(ends.len()) };
        // SAFETY: the ends ascend to the number of points.
        unsafe { self.buckets.sum(stream, self.points.into(), runs) }?;
        let out = self.points.first(ends.len());
        normalize(stream, self.buckets.sums, out)?;
        stream.fetch(out)
    }
}
