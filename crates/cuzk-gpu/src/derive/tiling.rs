//! How a vector of points is cut into tiles that fit a card.
//!
//! A vector of `n` points is a matrix of `n / tile` rows. The low stages of a transform stay within a row, and the
//! high ones within a column. So a transform is one pass over the rows, and one over bands of columns.

use std::ops::Range;

use crate::key::BLOCK_POINTS;

/// A tile of this many points takes 1.25 GiB of a card, and the low stages over it a few seconds.
const TILE: usize = 1 << 22;

/// Which of a vector's points a tile has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TileShape {
    /// Consecutive points.
    Row,
    /// A run of consecutive points from each row, at one offset in all of them.
    Band,
}

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub(super) domain: usize,
    /// The points in a tile.
    pub(super) tile: usize,
}

impl Tiling {
    /// Tiles of `wanted` points, or as near to that as leaves each band a point in each row.
    pub(super) fn new(domain: usize, wanted: Option<usize>) -> Self {
        let least = 1 << domain.ilog2().div_ceil(2);
        Self { domain, tile: wanted.unwrap_or(TILE).next_power_of_two().clamp(least, domain) }
    }

    /// The number of tiles in a vector of the domain's size, whatever their shape.
    pub(super) fn rows(self) -> usize {
        self.domain / self.tile
    }

    /// The points that a band has from each row.
    pub(super) fn run(self) -> usize {
        self.tile / self.rows()
    }

    /// The points under one checksum. No block lies in two tiles.
    pub(super) fn block_points(self) -> usize {
        self.run().min(BLOCK_POINTS)
    }

    /// Row `index` of a vector of `len` points.
    pub(super) fn row(self, index: usize, len: usize) -> Range<usize> {
        len.min(index * self.tile)..len.min((index + 1) * self.tile)
    }

    /// The points of tile `index` in a vector of `len` points, in their order in the tile.
    pub(super) fn ranges(self, shape: TileShape, index: usize, len: usize) -> Vec<Range<usize>> {
        match shape {
            TileShape::Row => vec![self.row(index, len)],
            TileShape::Band => {
                let starts = (0..self.rows()).map(|row| row * self.tile + index * self.run());
                starts.map(|start| start..start + self.run()).collect()
            }
        }
    }
}
