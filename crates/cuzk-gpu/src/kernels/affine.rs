//! Launches `cuda/affine.cuh`: sums the pieces of lists by affine additions.

use std::ops::RangeInclusive;

use super::capacity::Capacity;
use super::digits::Pairing;
use super::launch::{Agreement, CURVE_BLOCK, kernel};
use super::lists::{Lists, PointArguments, Points};
use super::pieces::{Cut, CutLists, PieceArguments, Pieces};
use super::scan::Counts;
use super::sort::{Sort, Sorted};
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::curve::{Curve, GroupId};
use crate::math::windows::Windows;

/// The most additions of a thread that share an inversion. With more, too few rows would be left for blocks to even out
/// their ends.
const MOST_SLOTS: usize = 96;
/// The bounds on the entries of the longest piece, and the bits of that number.
const LONGEST_PIECE: RangeInclusive<usize> = 4..=48;
const LENGTH_BITS: usize = 6;
/// The bytes that a begun addition leaves in memory.
const G1_SLOPE_BYTES: usize = 96;
const G2_SLOPE_BYTES: usize = 288;

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("MOST_SLOTS", MOST_SLOTS),
    ("sizeof(Slope<Fp>)", G1_SLOPE_BYTES),
    ("sizeof(Slope<Fp2>)", G2_SLOPE_BYTES),
    ("sizeof(AffineSums<Fp>)", size_of::<SumArguments>()),
];

#[repr(C)]
struct SumArguments {
    pieces: PieceArguments,
    points: PointArguments,
    order: Address,
    sums: Address,
    slopes: Address,
    queues: Address,
    claimed: Address,
    slots: u32,
}

/// How to cut `entries` entries in `lists` lists for affine additions.
pub(super) fn cut_for<G: Curve>(capacity: &Capacity, entries: usize, lists: usize) -> Cut {
    // Each further entry of the longest piece costs every thread a share of an inversion, and each further piece costs
    // about one addition. The two balance near the square root of a thread's entries.
    let of_a_thread = entries / capacity.resident_threads::<G>().sum_pieces;
    let longest = (of_a_thread * 2 / 3).isqrt().clamp(*LONGEST_PIECE.start(), *LONGEST_PIECE.end());
    Cut { entries, lists, longest }
}

/// The working memory for the sums of pieces.
pub(super) struct AffineSums<'a, G> {
    /// The memory that is free again once the pieces are summed.
    pub(super) after_sums: Arena<'a>,
    /// One for each piece.
    pub(super) sums: Span<'a, G>,
    pieces: Pieces<'a>,
    by_length: Sort<'a>,
    order: Sorted<'a>,
    slopes: Span<'a, u8>,
    queues: Span<'a, u32>,
    claimed: Span<'a, u32>,
    blocks: usize,
    slots: usize,
}

impl<'a, G: Curve> AffineSums<'a, G> {
    pub(super) fn new(capacity: &Capacity, arena: &mut Arena<'a>, cut: Cut) -> Self {
        let room = cut.most_pieces();
        let rows = cut.expected_pieces().div_ceil(CURVE_BLOCK).max(1);
        let blocks = rows.min(capacity.resident_threads::<G>().sum_pieces / CURVE_BLOCK);
        let slots = rows.div_ceil(blocks).min(MOST_SLOTS);
        let all_slots = blocks * CURVE_BLOCK * slots;
        let slope_bytes = match G::GROUP {
            GroupId::G1 => G1_SLOPE_BYTES,
            GroupId::G2 => G2_SLOPE_BYTES,
        };
        let lengths = Windows::for_patterns(LENGTH_BITS);
        Self {
            sums: arena.take(room),
            pieces: Pieces::new(arena, cut),
            after_sums: *arena,
            by_length: Sort::new(capacity, arena, lengths, 1, room, room),
            order: Sorted { entries: arena.take(room), ends: Counts::new(arena, 1 << LENGTH_BITS) },
            slopes: arena.take(all_slots * slope_bytes),
            queues: arena.take(all_slots * cut.longest),
            claimed: arena.take(1),
            blocks,
            slots,
        }
    }

    /// Queues the cutting of `lists`, and the sums of their pieces.
    ///
    /// # Safety
    ///
    /// The lists' ends must ascend to no more entries than the cut was made for, and each entry must pick one of
    /// `points`.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        points: Points<'_, G>,
        lists: Lists<'_>,
    ) -> Result<CutLists<'a>, Error> {
        // SAFETY: the caller vouches for the ends. A piece's key is below the longest length, and `new` has made room
        // to order the most pieces.
        let cut = unsafe {
            let cut = self.pieces.cut(stream, lists, Some(self.by_length.keys))?;
            self.by_length.run(stream, 0..1, self.sums.len(), Pairing::InOrder, self.order)?;
            cut
        };
        let sums = SumArguments {
            pieces: cut.arguments,
            points: points.arguments(),
            order: self.order.entries.address(),
            sums: self.sums.address(),
            slopes: self.slopes.address(),
            queues: self.queues.address(),
            claimed: self.claimed.address(),
            slots: self.slots as u32,
        };
        let grid = Grid::covering(self.blocks * CURVE_BLOCK, CURVE_BLOCK);
        stream.fill(self.claimed, 0)?;
        // SAFETY: `new` has made room for each piece's sum and for each block's slots. The caller vouches for the
        // entries.
        unsafe { stream.launch(&kernel::<G>("sum_pieces"), grid, arguments![sums]) }?;
        Ok(cut)
    }
}
