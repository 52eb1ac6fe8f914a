//! Launches `cuda/transform.cuh`: scalar products and stages of a transform, over points of G1.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};
use ff::{Field, PrimeField};

use super::keys::normalize;
use super::launch::{BLOCK, CURVE_BLOCK, Xyzz};
use crate::Error;
use crate::driver::{Arena, Grid, Span, Stream, arguments};
use crate::math::domain::{inverse_root_of_unity, root_of_unity};

/// Points on the card, between their upload and their download.
pub(crate) struct PointTile<'a> {
    stream: &'a Stream,
    affine: Span<'a, G1Affine>,
    points: Span<'a, Xyzz<G1Affine>>,
    scalars: Span<'a, Scalar>,
}

/// One or two stages of a transform, over blocks of `2^stages` parts.
#[derive(Clone, Copy)]
struct Level {
    first_block: usize,
    part: usize,
    stages: u32,
}

impl<'a> PointTile<'a> {
    pub(crate) fn new(stream: &'a Stream, arena: &mut Arena<'a>, len: usize) -> Self {
        Self { stream, affine: arena.take(len), points: arena.take(len), scalars: arena.take(len) }
    }

    fn len(&self) -> usize {
        self.points.len()
    }

    /// There must be as many `points` as the tile was made for.
    pub(crate) fn upload(&self, points: &[G1Affine]) -> Result<(), Error> {
        assert_eq!(points.len(), self.len());
        self.stream.upload(self.affine, points)?;
        let arguments = arguments![self.affine.address(), self.len() as u32, self.points.address()];
        // SAFETY: both spans have the tile's length.
        unsafe {
            self.stream.launch("transform_lift", Grid::covering(self.len(), CURVE_BLOCK), arguments)
        }
    }

    pub(crate) fn download(&self, out: &mut [G1Affine]) -> Result<(), Error> {
        normalize(self.stream, self.points, self.affine)?;
        self.stream.download(self.affine, out)
    }

    /// Multiplies each point by its own scalar.
    pub(crate) fn multiply(&self, scalars: &[Scalar]) -> Result<(), Error> {
        assert_eq!(scalars.len(), self.len());
        self.stream.upload(self.scalars, scalars)?;
        self.multiply_runs(1, 1)
    }

    /// Multiplies point `i` by `constant + slope·k`, where `k` is `first + i` with `bits` bits reversed.
    pub(crate) fn ramp(
        &self,
        constant: Scalar,
        slope: Scalar,
        first: usize,
        bits: u32,
    ) -> Result<(), Error> {
        self.fill_scalars(constant, slope, first, bits)?;
        self.multiply_runs(1, 1)
    }

    /// The first `stages` stages of the forward transform of block `block`, which the tile is. The tile's length
    /// must be a power of two.
    pub(crate) fn forward(&self, block: usize, stages: u32) -> Result<(), Error> {
        for level in self.levels(block, stages) {
            self.twiddle(level, root_of_unity(Scalar::S))?;
            if level.stages == 2 {
                self.butterflies(2 * level.part)?;
                self.multiply_last_parts(level, root_of_unity(2))?;
            }
            self.butterflies(level.part)?;
        }
        Ok(())
    }

    /// Undoes [`Self::forward`], but for a factor of 2 for each stage.
    pub(crate) fn inverse(&self, block: usize, stages: u32) -> Result<(), Error> {
        for level in self.levels(block, stages).into_iter().rev() {
            self.butterflies(level.part)?;
            if level.stages == 2 {
                self.multiply_last_parts(level, inverse_root_of_unity(2))?;
                self.butterflies(2 * level.part)?;
            }
            self.twiddle(level, inverse_root_of_unity(Scalar::S))?;
        }
        Ok(())
    }

    /// The stages in pairs, from the widest on. An odd one goes first, where its twiddle is most often one.
    fn levels(&self, block: usize, stages: u32) -> Vec<Level> {
        assert!(self.len().is_power_of_two() && stages <= self.len().ilog2());
        let level = |depths: Range<u32>| Level {
            first_block: block << depths.start,
            part: self.len() >> depths.end,
            stages: depths.len() as u32,
        };
        let ends = (1..=stages).filter(|end| (stages - end).is_multiple_of(2));
        ends.map(|end| level(end.saturating_sub(2)..end)).collect()
    }

    /// Multiplies all parts but each block's first by their twiddles, which are powers of `generator`.
    fn twiddle(&self, level: Level, generator: Scalar) -> Result<(), Error> {
        let Level { first_block, part, stages } = level;
        let count = self.len() - (self.len() >> stages);
        let scalars = self.scalars.address();
        let arguments =
            arguments![scalars, count as u32, generator, first_block as u32, part as u32, stages];
        // SAFETY: there is a scalar for each point of the tile.
        unsafe {
            self.stream.launch("transform_twiddles", Grid::covering(count, BLOCK), arguments)
        }?;
        self.multiply_runs((part << stages) - part, part << stages)
    }

    fn multiply_last_parts(&self, level: Level, factor: Scalar) -> Result<(), Error> {
        self.fill_scalars(factor, Scalar::ZERO, 0, 0)?;
        self.multiply_runs(level.part, level.part << level.stages)
    }

    fn fill_scalars(
        &self,
        constant: Scalar,
        slope: Scalar,
        first: usize,
        bits: u32,
    ) -> Result<(), Error> {
        let slope = slope * Scalar::from(1 << 32);
        let arguments = arguments![
            self.scalars.address(),
            self.len() as u32,
            constant,
            slope,
            first as u32,
            bits
        ];
        // SAFETY: there is a scalar for each point of the tile.
        unsafe {
            self.stream.launch("transform_ramp", Grid::covering(self.len(), BLOCK), arguments)
        }
    }

    /// Multiplies the last `run` of every `period` points by the leading scalars.
    fn multiply_runs(&self, run: usize, period: usize) -> Result<(), Error> {
        assert!(run <= period);
        let count = self.len() / period * run;
        let arguments = arguments![
            self.points.address(),
            self.scalars.address(),
            count as u32,
            run as u32,
            period as u32
        ];
        // SAFETY: the runs lie in whole periods of the tile, and there is a scalar for each of its points.
        unsafe {
            self.stream.launch("transform_multiply", Grid::covering(count, CURVE_BLOCK), arguments)
        }
    }

    fn butterflies(&self, distance: usize) -> Result<(), Error> {
        let pairs = self.len() / (2 * distance) * distance;
        let arguments = arguments![self.points.address(), pairs as u32, distance as u32];
        // SAFETY: the pairs lie in whole blocks of the tile.
        unsafe {
            self.stream.launch(
                "transform_butterflies",
                Grid::covering(pairs, CURVE_BLOCK),
                arguments,
            )
        }
    }
}
