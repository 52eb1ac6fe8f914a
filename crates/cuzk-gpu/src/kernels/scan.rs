//! Launches `cuda/scan.cuh`.

use super::launch::{Agreement, BLOCK};
use crate::Error;
use crate::driver::{Arena, Grid, Span, Stream, arguments};

/// The counts that a block scans.
const TILE: usize = 8 * BLOCK;

pub(super) const AGREEMENTS: &[Agreement] = &[("SCAN_ITEMS * BLOCK", TILE)];

/// An array of counts, with the room that scanning it takes.
#[derive(Clone, Copy)]
pub(crate) struct Counts<'a> {
    pub(super) values: Span<'a, u32>,
    /// The totals of the tiles, then of the tiles of those, and so on.
    totals: Span<'a, u32>,
}

impl<'a> Counts<'a> {
    pub(crate) fn new(arena: &mut Arena<'a>, len: usize) -> Self {
        // A geometric series, with up to one more for each of at most three levels.
        Self { values: arena.take(len), totals: arena.take(len / (TILE - 1) + 4) }
    }

    pub(super) fn first(self, len: usize) -> Self {
        Self { values: self.values.first(len), ..self }
    }

    /// Replaces each count by the sum of those before it.
    pub(super) fn scan(self, stream: &Stream) -> Result<(), Error> {
        let len = self.values.len();
        let tiles = len.div_ceil(TILE);
        let totals = Self { values: self.totals.first(tiles), totals: self.totals.skip(tiles) };
        let arguments = arguments![self.values.address(), len as u32, totals.values.address()];
        // SAFETY: there are `len` values, and a total for each block.
        unsafe { stream.launch("scan_tiles", Grid::covering(tiles * BLOCK, BLOCK), arguments) }?;
        if tiles > 1 {
            totals.scan(stream)?;
            // SAFETY: there are `len` values, and a scanned total for each tile of them.
            unsafe { stream.launch("scan_add", Grid::covering(len, BLOCK), arguments) }?;
        }
        Ok(())
    }
}
