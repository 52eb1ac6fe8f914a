//! Pippenger's method: digits (`cuda/digits.cuh`), a sort, and buckets. No result is fetched here.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};

use super::buckets::{Buckets, halvings};
use super::context::Context;
use super::memory::{Arena, Span};
use super::scan::Counts;
use super::sort::{Pairing, Sort, Sorted};
use super::stream::{BLOCK, Grid, Stream, arguments};
use crate::Error;
use crate::curve::Curve;
use crate::windows::Windows;

/// Windows are sorted and summed in groups of two or more, with this many entries in G1 and half as many
/// in G2. The least fills the card. The most bounds the memory, and the time for which an express proof waits.
const GROUP_ENTRIES: Range<usize> = 1 << 26..1 << 28;

/// `count` scalars, `stride` apart from the start of `values`.
#[derive(Clone, Copy)]
pub(super) struct Scalars<'a> {
    pub(super) values: Span<'a, Scalar>,
    pub(super) stride: usize,
    pub(super) count: usize,
    pub(super) pairing: Pairing<'a>,
}

impl<'a> Scalars<'a> {
    pub(super) fn all(values: Span<'a, Scalar>, pairing: Pairing<'a>) -> Self {
        Self { values, stride: 1, count: values.len(), pairing }
    }
}

/// The working memory of one MSM.
pub(super) struct Msm<'a, G> {
    pub(super) windows: Windows,
    windows_per_group: u32,
    sort: Sort<'a>,
    sorted: Sorted<'a>,
    buckets: Buckets<'a, G>,
}

impl<'a, G: Curve> Msm<'a, G> {
    /// For up to `scalars` scalars, of which at most `used` have a point.
    pub(super) fn new(
        context: &Context,
        arena: &mut Arena<'a>,
        scalars: usize,
        used: usize,
    ) -> Result<Self, Error> {
        Self::with_windows(context, arena, Windows::for_msm(used), scalars, used)
    }

    pub(super) fn with_windows(
        context: &Context,
        arena: &mut Arena<'a>,
        windows: Windows,
        scalars: usize,
        used: usize,
    ) -> Result<Self, Error> {
        let most_entries = (2 * scalars).clamp(GROUP_ENTRIES.start, GROUP_ENTRIES.end)
            * size_of::<G1Affine>()
            / size_of::<G>();
        let groups = (windows.count as usize).div_ceil((most_entries / scalars.max(1)).max(1));
        let windows_per_group = windows.count.div_ceil(groups as u32);
        let (entries, buckets) =
            (used * windows_per_group as usize, windows.buckets(0..windows_per_group));
        let levels = halvings::<G>(context, entries, buckets)?;
        let padded = entries + buckets.min(entries) * ((1 << levels) - 1);
        let sorted = Sorted {
            entries: arena.take(padded),
            ends: Counts::new(arena, buckets),
            unit: 1 << levels,
        };
        let mut for_sort = *arena;
        let sort = Sort::new(&mut for_sort, windows, windows_per_group, scalars, used);
        let buckets = Buckets::new(context, arena, padded, buckets, levels)?;
        arena.cover(for_sort);
        Ok(Self { windows, windows_per_group, sort, sorted, buckets })
    }

    /// Queues the MSM. [`Windows::combine`] gives its value from `out`.
    ///
    /// # Safety
    ///
    /// The pairing must give at most `used` of the scalars a point, and each such index must be in `points`.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        scalars: Scalars<'_>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let (windows, Scalars { values, stride, count, pairing }) = (self.windows, scalars);
        let values = values.first((count * stride).saturating_sub(stride - 1)).address();
        let list = match pairing {
            Pairing::Listed(list) => list.first(count).address(),
            Pairing::InOrder | Pairing::Reversed(_) => 0,
        };
        for first in (0..windows.count).step_by(self.windows_per_group as usize) {
            let end = windows.count.min(first + self.windows_per_group);
            let keys = self.keys().first(count * (end - first) as usize).address();
            let arguments =
                arguments![values, stride as u32, list, count as u32, windows, first, end, keys];
            // SAFETY: `first` has checked the lengths of the values, the list and the keys. A digit's magnitude
            // is at most its window's number of buckets. The caller vouches for the pairing.
            unsafe {
                stream.launch("msm_digits", Grid::covering(count, BLOCK), arguments)?;
                self.sum_keys(stream, first..end, points, count, pairing, out)?;
            }
        }
        Ok(())
    }

    /// Where the keys of a group go.
    pub(super) fn keys(&self) -> Span<'a, u32> {
        self.sort.keys
    }

    /// The rest of [`Self::run`] for one group, whose rows have `count` keys each.
    ///
    /// # Safety
    ///
    /// That of `run`, and each key must be all ones or one of its window's buckets.
    pub(super) unsafe fn sum_keys(
        &self,
        stream: &Stream,
        group: Range<u32>,
        points: Span<'_, G>,
        count: usize,
        pairing: Pairing<'_>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        // SAFETY: `with_windows` has made room for the entries and their padding.
        unsafe {
            let ends = self.sort.run(stream, group.clone(), count, pairing, self.sorted)?;
            self.buckets.sum(stream, points, self.sorted.entries, ends)?;
        }
        self.buckets.reduce(stream, self.windows, group, out)?;
        if stream.context().tuning.sync_each_batch { stream.wait() } else { Ok(()) }
    }
}
