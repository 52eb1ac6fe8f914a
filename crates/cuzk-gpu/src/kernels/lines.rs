//! Launches `cuda/lines.cuh`: from the buckets of a group of windows to the lists of their columns and rows.

use std::ops::Range;

use super::affine::AffineSums;
use super::capacity::Capacity;
use super::launch::{Agreement, BLOCK};
use super::lists::{Lists, Points};
use super::pieces::{Cut, PieceArguments};
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;
use crate::math::windows::Windows;

pub(super) const AGREEMENTS: &[Agreement] = &[("sizeof(Lines)", size_of::<LineArguments>())];

#[repr(C)]
struct LineArguments {
    pieces: PieceArguments,
    starts: Address,
    offsets: Address,
    entries: Address,
    windows: Windows,
    first_window: u32,
    column_bits: u32,
}

/// The working memory for the sums of the buckets' pieces, and for the lines that list them.
pub(super) struct Lines<'a, G> {
    /// The memory that is free again once the lines are listed.
    pub(super) after_lists: Arena<'a>,
    windows: Windows,
    pieces: AffineSums<'a, G>,
    starts: Counts<'a>,
    entries: Span<'a, u32>,
    offsets: Span<'a, u32>,
}

impl<'a, G: Curve> Lines<'a, G> {
    /// For groups of up to `group_len` of the `windows`, whose buckets are cut so.
    pub(super) fn new(
        capacity: &Capacity,
        arena: &mut Arena<'a>,
        windows: Windows,
        group_len: u32,
        cut: Cut,
    ) -> Self {
        let pieces = AffineSums::new(capacity, arena, cut);
        let mut own = pieces.after_sums;
        let lines = windows.lines(group_len);
        let this = Self {
            windows,
            starts: Counts::new(&mut own, lines.buckets(0..lines.count) + 1),
            entries: own.take(2 * cut.most_pieces()),
            after_lists: own,
            offsets: own.take(windows.buckets(0..group_len)),
            pieces,
        };
        arena.cover(own);
        this
    }

    /// Queues the sums of the pieces of a `group`'s `buckets`. It returns those sums, and the lists of them that are
    /// the buckets of [`Windows::lines`].
    ///
    /// # Safety
    ///
    /// The buckets must be as [`AffineSums::run`] requires of its lists.
    pub(super) unsafe fn list(
        &self,
        stream: &Stream,
        group: Range<u32>,
        points: Points<'_, G>,
        buckets: Lists<'_>,
    ) -> Result<(Points<'a, G>, Lists<'a>), Error> {
        assert_eq!(buckets.ends.len(), self.windows.buckets(group.clone()));
        let lines = self.windows.lines(group.len() as u32);
        let starts = self.starts.first(lines.buckets(0..lines.count) + 1);
        // SAFETY: the caller vouches for the buckets.
        let summed = unsafe { self.pieces.run(stream, points, buckets) }?;
        let arguments = LineArguments {
            pieces: summed.arguments,
            starts: starts.values.address(),
            offsets: self.offsets.first(buckets.ends.len()).address(),
            entries: self.entries.address(),
            windows: self.windows,
            first_window: group.start,
            column_bits: self.windows.column_bits(),
        };
        let each_bucket = Grid::covering(buckets.ends.len(), BLOCK);
        let each_piece = Grid::covering(self.pieces.sums.len(), BLOCK);
        stream.fill(starts.values, 0)?;
        // SAFETY: `first` has checked that each line has a start and each bucket an offset, and `new` has made room
        // for two entries for each piece.
        unsafe {
            stream.launch("lines_count", each_bucket, arguments![arguments])?;
            starts.scan(stream)?;
            stream.launch("lines_fill", each_piece, arguments![arguments])?;
        }
        let lists = Lists { entries: Some(self.entries), ends: starts.values.skip(1) };
        Ok((self.pieces.sums.into(), lists))
    }
}
