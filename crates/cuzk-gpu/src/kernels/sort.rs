//! Launches `cuda/sort.cuh`.

use std::ops::Range;

use super::capacity::Capacity;
use super::digits::Pairing;
use super::launch::Agreement;
use super::lists::Lists;
use super::pieces::{Cut, PieceArguments, Pieces};
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::windows::Windows;

const MOST_THREADS: usize = 1024;
const WARP: usize = 32;
/// The bins that a thread scans, and the fewest keys that it should have.
const OWN_BINS: usize = 4;
const OWN_KEYS: usize = 8;
/// A block tells this many bits' worth of bins apart.
const LOG_BINS: u32 = (MOST_THREADS * OWN_BINS).ilog2();
/// With fewer keys than this, a block would spend its time on its bins.
const SHORTEST_SLICE: usize = 4096;

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("SORT_BLOCK", MOST_THREADS),
    ("SORT_OWN_BINS", OWN_BINS),
    ("sizeof(Sort)", size_of::<SortArguments>()),
];

#[derive(Clone, Copy)]
#[repr(C)]
struct SortArguments {
    slices: PieceArguments,
    keys: Address,
    points: Address,
    bin_cursors: Address,
    bucket_cursors: Address,
    fine_keys: Address,
    binned: Address,
    sorted: Address,
    windows: Windows,
    count: u32,
    first_window: u32,
    point_rows: u32,
    reversed_bits: u32,
    fine_bits: u32,
    coarse_slice: u32,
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
    coarse: Level,
    /// There unless a block can tell all of a window's buckets apart.
    fine: Option<FineLevel<'a>>,
}

/// The kernels of one level, and the slice of the keys that each of their blocks takes.
#[derive(Clone, Copy)]
struct Level {
    name: &'static str,
    slice: usize,
    threads: usize,
    shared_bytes: usize,
}

struct FineLevel<'a> {
    level: Level,
    /// The low bits of a key, which this level sorts by.
    bits: u32,
    bins: Counts<'a>,
    slices: Pieces<'a>,
    keys: Span<'a, u16>,
    entries: Span<'a, u32>,
}

impl Level {
    /// For `keys` keys of the type `Key`, in `lists` lists with `bins` bins each. Slices are as long as shared memory
    /// allows, if that leaves every multiprocessor a few.
    fn new<Key>(
        name: &'static str,
        capacity: &Capacity,
        keys: usize,
        lists: usize,
        bins: usize,
    ) -> Self {
        let for_bins = size_of::<u32>() << LOG_BINS;
        let for_each_key = size_of::<u32>() + size_of::<Key>();
        let longest = (capacity.shared_bytes() - for_bins) / for_each_key;
        let slice = (keys / (4 * capacity.processors())).max(SHORTEST_SLICE).min(longest);
        let slice = slice / WARP * WARP;
        let threads = (slice.min(keys / lists) / OWN_KEYS).max(bins / OWN_BINS);
        let threads = threads.next_multiple_of(WARP).clamp(WARP, MOST_THREADS);
        Self { name, slice, threads, shared_bytes: for_bins + slice * for_each_key }
    }

    fn blocks(self, slices: usize) -> Grid {
        Grid::covering(slices * self.threads, self.threads)
    }

    /// Queues the level's count, scan and scatter.
    ///
    /// # Safety
    ///
    /// `cursors` must be this level's in `sort`, and the grid must have a block for each slice. The rest of `sort`
    /// must be as [`Sort::run`] makes it.
    unsafe fn run(
        self,
        stream: &Stream,
        sort: SortArguments,
        grid: Grid,
        cursors: Counts<'_>,
    ) -> Result<(), Error> {
        let Self { name, shared_bytes, .. } = self;
        stream.fill(cursors.values, 0)?;
        // SAFETY: `new` has counted the shared memory of a slice, and the caller vouches for the rest.
        unsafe {
            stream.launch(&format!("sort_count_{name}"), grid, arguments![sort])?;
            cursors.scan(stream)?;
            let grid = grid.with_shared_memory(shared_bytes);
            stream.launch(&format!("sort_scatter_{name}"), grid, arguments![sort])
        }
    }
}

impl<'a> Sort<'a> {
    /// For `rows` windows at a time, of `count` keys each, of which at most `used` have a bucket.
    pub(super) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        windows: Windows,
        rows: u32,
        count: usize,
        used: usize,
    ) -> Self {
        let [all_keys, entries] = [count, used].map(|in_a_row| in_a_row * rows as usize);
        let keys = arena.take(all_keys);
        let key_bits = windows.width(0) - 1;
        assert!(key_bits <= 2 * LOG_BINS);
        let fine = (key_bits > LOG_BINS).then(|| {
            let bits = key_bits.div_ceil(2).min(LOG_BINS);
            let bins = windows.buckets(0..rows) >> bits;
            let level = Level::new::<u16>("fine", capacity, entries, bins, 1 << bits);
            FineLevel {
                level,
                bits,
                bins: Counts::new(arena, bins),
                slices: Pieces::new(arena, Cut { entries, lists: bins, longest: level.slice }),
                keys: arena.take(entries),
                entries: arena.take(entries),
            }
        });
        let coarse_bins = 1 << (key_bits - fine.as_ref().map_or(0, |fine| fine.bits));
        let coarse = Level::new::<u32>("coarse", capacity, all_keys, rows as usize, coarse_bins);
        Self { keys, windows, coarse, fine }
    }

    /// Sorts a `group` of windows of `count` keys each, and returns its buckets. A pairing's list may cover several
    /// rows, and starts again after those.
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
    ) -> Result<Lists<'b>, Error> {
        let ends = into.ends.first(self.windows.buckets(group.clone()));
        let (points, point_rows, reversed_bits) = match pairing {
            Pairing::InOrder => (0, 1, 0),
            Pairing::Reversed(bits) => (0, 1, bits),
            Pairing::Listed(list) => (list.address(), list.len() / count.max(1), 0),
        };
        let one_level = SortArguments {
            slices: PieceArguments::default(),
            keys: self.keys.first(count * group.len()).address(),
            points,
            bin_cursors: ends.values.address(),
            bucket_cursors: ends.values.address(),
            fine_keys: 0,
            binned: into.entries.address(),
            sorted: into.entries.address(),
            windows: self.windows,
            count: count as u32,
            first_window: group.start,
            point_rows: point_rows as u32,
            reversed_bits,
            fine_bits: 0,
            coarse_slice: self.coarse.slice as u32,
        };
        let of_rows = self.coarse.blocks(count.div_ceil(self.coarse.slice)).times(group.len());
        let buckets = Lists { entries: Some(into.entries), ends: ends.values };
        let Some(fine) = &self.fine else {
            // SAFETY: there is a cursor for each bucket. The caller vouches for the keys and the room.
            return unsafe { self.coarse.run(stream, one_level, of_rows, ends) }.map(|()| buckets);
        };

        let bins = fine.bins.first(ends.values.len() >> fine.bits);
        let sort = SortArguments {
            bin_cursors: bins.values.address(),
            fine_keys: fine.keys.address(),
            binned: fine.entries.address(),
            fine_bits: fine.bits,
            ..one_level
        };
        // SAFETY: there is a cursor for each bin and each bucket, and `new` has made room for the entries between the
        // levels. The caller vouches for the keys and the room.
        unsafe {
            self.coarse.run(stream, sort, of_rows, bins)?;
            let bins = Lists { entries: None, ends: bins.values };
            let sort =
                SortArguments { slices: fine.slices.cut(stream, bins, None)?.arguments, ..sort };
            fine.level.run(stream, sort, fine.level.blocks(fine.slices.cut.most_pieces()), ends)?;
        }
        Ok(buckets)
    }
}
