//! Launches `cuda/repeats.cuh`: sums the points whose scalars are equal, before an MSM takes them.

use blstrs::Scalar;

use super::capacity::Capacity;
use super::digits::Pairing;
use super::keys::normalize;
use super::launch::{Agreement, BLOCK};
use super::lists::{Lists, Points};
use super::msm::Buckets;
use super::scan::Counts;
use super::sort::{Sort, Sorted};
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// There is room for a sum for every so many scalars. Filecoin's circuits have one for about every 18.
const SCALARS_PER_SUM: usize = 12;
/// The most buckets that a sort tells apart.
const MOST_SUMS: usize = 1 << 24;

pub(super) const AGREEMENTS: &[Agreement] = &[("sizeof(Repeats)", size_of::<RepeatArguments>())];

#[derive(Clone, Copy)]
#[repr(C)]
struct RepeatArguments {
    points: Address,
    leaders: Address,
    numbers: Address,
    count: u32,
}

/// The working memory for the repeats of one MSM, or of several that run together.
pub(crate) struct Repeats<'a, G> {
    /// The memory that is free again once the points are summed.
    pub(crate) after_sums: Arena<'a>,
    sums: Span<'a, G>,
    /// The leader of each scalar, and then its point in the MSM.
    lists: Span<'a, u32>,
    numbers: Counts<'a>,
    table: Span<'a, u32>,
    sort: Sort<'a>,
    sorted: Sorted<'a>,
    buckets: Buckets<'a, G>,
}

impl<'a, G: Curve> Repeats<'a, G> {
    /// For `msms` MSMs of up to `row_len` scalars each.
    pub(crate) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        msms: usize,
        row_len: usize,
    ) -> Self {
        let count = msms * row_len;
        let most_sums = count.div_ceil(SCALARS_PER_SUM).clamp(2, MOST_SUMS);
        let window = Windows::for_patterns(most_sums.next_power_of_two().ilog2() as usize);
        let (sums, lists) = (arena.take(most_sums), arena.take(count));
        let after_sums = *arena;
        let sorted =
            Sorted { entries: arena.take(count), ends: Counts::new(arena, window.buckets(0..1)) };
        // The search and the sort are over before the points are summed, so they share their memory with that.
        let mut for_sort = *arena;
        let sort = Sort::new(capacity, &mut for_sort, window, 1, count, count);
        let (numbers, table) = (Counts::new(&mut for_sort, count + 1), for_sort.take(2 * row_len));
        // Most lists have two or three points, which is too few for affine additions.
        let buckets = Buckets::new(capacity, arena, count, most_sums, false);
        arena.cover(for_sort);
        Self { after_sums, sums, lists, numbers, table, sort, sorted, buckets }
    }

    /// Queues the sums. `lists` has a row for each of `scalars`, all of one length, with each scalar's point or all
    /// ones for none. It returns points and lists that give the same MSMs, in which no more scalars have a point.
    ///
    /// # Safety
    ///
    /// Each point in the lists must be an index into `points`.
    pub(crate) unsafe fn sum<'b>(
        &'b self,
        stream: &Stream,
        points: Span<'b, G>,
        scalars: &[Span<'_, Scalar>],
        lists: Span<'_, u32>,
    ) -> Result<(Points<'b, G>, Span<'b, u32>), Error> {
        let count = lists.len();
        let row_len = count / scalars.len();
        let (leaders, numbers) = (self.lists.first(count), self.numbers.first(count + 1));
        let repeats = RepeatArguments {
            points: lists.address(),
            leaders: leaders.address(),
            numbers: numbers.values.address(),
            count: count as u32,
        };
        stream.fill(leaders, 0xff)?;
        stream.fill(numbers.values, 0)?;
        for (row, own) in scalars.iter().enumerate() {
            assert!(own.len() <= row_len);
            let table = self.table.first(2 * own.len());
            let [first, len, table_len] = [row * row_len, own.len(), table.len()].map(|n| n as u32);
            let arguments =
                arguments![repeats, own.address(), first, len, table.address(), table_len];
            stream.fill(table, 0xff)?;
            // SAFETY: the scalars fit their row, and `first` has checked the other lengths.
            unsafe { stream.launch("repeats_find", Grid::covering(own.len(), BLOCK), arguments) }?;
        }
        numbers.scan(stream)?;

        let keys = self.sort.keys.first(count).address();
        let arguments = arguments![repeats, points.len() as u32, self.sums.len() as u32, keys];
        // SAFETY: a key is the number of one of the sums, and `new` has made room for an entry for each scalar. The
        // caller vouches for the lists.
        unsafe {
            stream.launch("repeats_assign", Grid::covering(count, BLOCK), arguments)?;
            let by_key = self.sort.run(stream, 0..1, count, Pairing::Listed(lists), self.sorted)?;
            let by_key = Lists { ends: by_key.ends.first(self.sums.len()), ..by_key };
            self.buckets.sum(stream, points.into(), by_key)?;
        }
        normalize(stream, self.buckets.sums, self.sums)?;
        Ok((Points { main: points, extra: self.sums }, leaders))
    }
}
