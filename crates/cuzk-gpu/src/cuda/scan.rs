//! Launches `cuda/scan.cuh`.

use super::memory::{Arena, Span};
use super::stream::{BLOCK, Grid, Stream, arguments};
use crate::Error;

const TILE: usize = 8 * BLOCK;

/// An array of counts, with the room that scanning it takes.
#[derive(Clone, Copy)]
pub(super) struct Counts<'a> {
    pub(super) values: Span<'a, u32>,
    /// The totals of the tiles, then of the tiles of those, and so on.
    totals: Span<'a, u32>,
}

impl<'a> Counts<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, len: usize) -> Self {
        // A geometric series, with up to one more for each of at most three levels.
        Self { values: arena.take(len), totals: arena.take(len / (TILE - 1) + 4) }
    }

    pub(super) fn first(self, len: usize) -> Self {
        Self { values: self.values.first(len), ..self }
    }

    /// Replaces each count by the sum of those before it, each rounded up to a multiple of `unit`.
    pub(super) fn scan(self, stream: &Stream, unit: u32) -> Result<(), Error> {
        let (len, tiles) = (self.values.len(), self.values.len().div_ceil(TILE));
        let totals = Self { values: self.totals.first(tiles), totals: self.totals.skip(tiles) };
        let (values, count, sums) = (self.values.address(), len as u32, totals.values.address());
        let arguments = arguments![values, count, sums, unit];
        // SAFETY: there are `len` values, and a total for each block.
        unsafe { stream.launch("scan_tiles", Grid::covering(tiles * BLOCK, BLOCK), arguments) }?;
        if tiles > 1 {
            totals.scan(stream, 1)?;
            // SAFETY: the first three arguments again, with the same bounds.
            unsafe { stream.launch("scan_add", Grid::covering(len, BLOCK), &arguments[..3]) }?;
        }
        Ok(())
    }
}
