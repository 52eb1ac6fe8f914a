//! Launches `cuda/pieces.cuh`: cuts lists into pieces of a bounded length.

use super::launch::{Agreement, BLOCK};
use super::lists::{ListArguments, Lists};
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};

pub(super) const AGREEMENTS: &[Agreement] = &[("sizeof(Pieces)", size_of::<PieceArguments>())];

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct PieceArguments {
    lists: ListArguments,
    starts: Address,
    firsts: Address,
    owners: Address,
    longest: u32,
}

/// How up to `entries` entries in up to `lists` lists are cut.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub(super) entries: usize,
    pub(super) lists: usize,
    /// The most entries in a piece.
    pub(super) longest: usize,
}

impl Cut {
    /// The most pieces, whatever the lists' lengths.
    pub(super) fn most_pieces(self) -> usize {
        let lists = self.lists.min(self.entries);
        lists + (self.entries - lists) / self.longest
    }

    /// About how many pieces there are, if the lists' lengths are those of uniform scalars.
    pub(super) fn expected_pieces(self) -> usize {
        let lists = self.lists.min(self.entries);
        lists.max(lists / 2 + self.entries / self.longest).min(self.most_pieces())
    }
}

/// The memory that says where each piece is.
pub(super) struct Pieces<'a> {
    pub(super) cut: Cut,
    starts: Counts<'a>,
    firsts: Span<'a, u32>,
    owners: Span<'a, u32>,
}

/// Lists whose cutting is queued.
pub(super) struct CutLists<'a> {
    pub(super) arguments: PieceArguments,
    /// Each list again, as the numbers of its pieces.
    pub(super) of_pieces: Lists<'a>,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, cut: Cut) -> Self {
        Self {
            cut,
            starts: Counts::new(arena, cut.lists + 1),
            firsts: arena.take(cut.most_pieces() + 1),
            owners: arena.take(cut.most_pieces()),
        }
    }

    /// Queues the cutting of `lists`. Any `keys` get one for each piece that there is room for: how much shorter than
    /// the longest it is, or all ones past the last.
    ///
    /// # Safety
    ///
    /// The lists' ends must ascend to no more entries than the cut was made for.
    pub(super) unsafe fn cut(
        &self,
        stream: &Stream,
        lists: Lists<'_>,
        keys: Option<Span<'_, u32>>,
    ) -> Result<CutLists<'a>, Error> {
        let starts = self.starts.first(lists.ends.len() + 1);
        let pieces = PieceArguments {
            lists: lists.arguments(),
            starts: starts.values.address(),
            firsts: self.firsts.address(),
            owners: self.owners.address(),
            longest: self.cut.longest as u32,
        };
        let (keys, room) = keys.map_or((0, 0), |keys| {
            (keys.first(self.owners.len()).address(), self.owners.len() as u32)
        });
        let each_start = Grid::covering(starts.values.len(), BLOCK);
        let each_first = Grid::covering(self.firsts.len(), BLOCK);
        // SAFETY: `first` has checked the room for the starts and the keys, and `new` has made room for the most
        // pieces that the caller's lists can have.
        unsafe {
            stream.launch("pieces_count", each_start, arguments![pieces])?;
            starts.scan(stream)?;
            stream.launch("pieces_locate", each_first, arguments![pieces, keys, room])?;
        }
        let of_pieces = Lists { entries: None, ends: starts.values.skip(1) };
        Ok(CutLists { arguments: pieces, of_pieces })
    }
}
