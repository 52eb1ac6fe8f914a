//! Launches `cuda/sort.cuh`.

use std::ops::Range;

use super::digits::Pairing;
use super::launch::Agreement;
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::windows::Windows;

const BLOCK: usize = 1024;
const ITEMS: usize = 8;
/// A block tells this many bits' worth of bins apart.
const LOG_BINS: u32 = 11;

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("SORT_BLOCK", BLOCK),
    ("SORT_ITEMS", ITEMS),
    ("SORT_BINS", 1 << LOG_BINS),
    ("sizeof(Sort)", size_of::<SortArguments>()),
];

#[derive(Clone, Copy)]
#[repr(C)]
struct SortArguments {
    keys: Address,
    points: Address,
    total: Address,
    cursors: Address,
    sorted_keys: Address,
    sorted_entries: Address,
    windows: Windows,
    count: u32,
    rows: u32,
    first_window: u32,
    period: u32,
    reversed_bits: u32,
    fine_bits: u32,
}

/// What a sort leaves: the entries, bucket by bucket, and where each bucket ends.
#[derive(Clone, Copy)]
pub(super) struct Sorted<'a> {
    pub(super) entries: Span<'a, u32>,
    pub(super) ends: Counts<'a>,
}

/// The memory that a sort needs only while it runs.
pub(super) struct Sort<'a> {
    /// The sort's input: a row for each window of a group.
    pub(super) keys: Span<'a, u32>,
    windows: Windows,
    /// The low bits of a key, which the second level sorts by. It is 0 if one level is enough.
    fine_bits: u32,
    bins: Counts<'a>,
    /// The keys and entries between the levels.
    binned: [Span<'a, u32>; 2],
}

impl<'a> Sort<'a> {
    /// For `rows` windows at a time, of `count` keys each, of which at most `used` have a bucket.
    pub(super) fn new(
        arena: &mut Arena<'a>,
        windows: Windows,
        rows: u32,
        count: usize,
        used: usize,
    ) -> Self {
        let (fine_bits, binned) = match windows.width(0) - 1 {
            ..=LOG_BINS => (0, 0),
            bits => ((bits / 2 + 1).min(LOG_BINS).max(bits - LOG_BINS), used * rows as usize),
        };
        Self {
            keys: arena.take(count * rows as usize),
            windows,
            fine_bits,
            bins: Counts::new(arena, windows.buckets(0..rows) >> fine_bits),
            binned: [arena.take(binned), arena.take(binned)],
        }
    }

    /// Sorts a `group` of windows of `count` keys each, and returns the ends of its buckets. A pairing's list may
    /// cover several rows, and starts again after those.
    ///
    /// # Safety
    ///
    /// Each key must be all ones or one of its window's buckets, and at most `used` in a row the latter.
    /// `into` must have room for those. A list must be a whole number of rows long.
    pub(super) unsafe fn run<'b>(
        &self,
        stream: &Stream,
        group: Range<u32>,
        count: usize,
        pairing: Pairing<'_>,
        into: Sorted<'b>,
    ) -> Result<Span<'b, u32>, Error> {
        let level = |sort: SortArguments, keys: usize, cursors: Counts<'_>| {
            let sort = SortArguments { cursors: cursors.values.address(), ..sort };
            let grid = Grid::covering(keys.div_ceil(ITEMS), BLOCK);
            stream.fill(cursors.values, 0)?;
            // SAFETY: there is a cursor for each bin. The caller vouches for the keys and the room.
            unsafe {
                stream.launch("sort_count", grid, arguments![sort])?;
                cursors.scan(stream)?;
                stream.launch("sort_scatter", grid, arguments![sort])
            }
        };
        let buckets = self.windows.buckets(group.clone());
        let mut keys = count * group.len();
        let (points, period, reversed_bits) = match pairing {
            Pairing::InOrder => (0, count, 0),
            Pairing::Reversed(bits) => (0, count, bits),
            Pairing::Listed(list) => (list.address(), list.len(), 0),
        };
        let mut sort = SortArguments {
            keys: self.keys.first(keys).address(),
            points,
            total: 0,
            cursors: 0,
            sorted_keys: 0,
            sorted_entries: into.entries.address(),
            windows: self.windows,
            count: count as u32,
            rows: group.len() as u32,
            first_window: group.start,
            period: period as u32,
            reversed_bits,
            fine_bits: self.fine_bits,
        };
        if self.fine_bits > 0 {
            let bins = self.bins.first(buckets >> self.fine_bits);
            let [sorted_keys, sorted_entries] = self.binned.map(Span::address);
            level(SortArguments { sorted_keys, sorted_entries, ..sort }, keys, bins)?;
            let total = bins.values.skip(bins.values.len() - 1).address();
            sort = SortArguments {
                keys: sorted_keys,
                points: sorted_entries,
                total,
                reversed_bits: 0,
                ..sort
            };
            keys = keys.min(self.binned[0].len());
        }
        let ends = into.ends.first(buckets);
        level(sort, keys, ends)?;
        Ok(ends.values)
    }
}
