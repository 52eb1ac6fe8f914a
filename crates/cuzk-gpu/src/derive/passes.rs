//! The passes of a derivation, each from vectors in files to another.

use std::time::Duration;

use blstrs::{G1Affine, Scalar};
use cuzk_synth::CompiledCircuit;
use ff::Field;
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::arithmetic::{Arithmetic, Step};
use super::check::Check;
use super::fold::Fold;
use super::tiling::{TileShape, Tiling};
use super::workshop::Workshop;
use crate::Error;
use crate::base::threads::on_threads;
use crate::key::{Blocks, Query, Section, Shift};
use crate::math::domain::{inverse_power_of_two, reverse};
use crate::prover::Prover;

/// Threads that each take tiles from the disk, through the device and back. With three, a card always has work.
const MOST_WORKERS: usize = 3;
/// What a worker takes of a card for each point of its tile.
const BYTES_PER_POINT: usize = 320;
/// How often a derivation that is in the way looks whether it still is.
const PAUSE: Duration = Duration::from_millis(100);
/// The cost of checking a tile, in the unit of [`Pass::cost`].
const CHECK_COST: usize = 4;

/// A pass, named after the vector that it writes. A transform's first pass leaves a half-way vector.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// H, sorted so that each row holds what a row of its bit-reversed order does.
    SortedH,
    HalfwayToQ,
    /// `Q = idft(H)`.
    Q,
    HalfwayToC,
    /// `for_c = SᵀQ = idft(ramp(H))`.
    ForC,
    HalfwayFromQ,
    /// The rest of `dft(Q∘u)`, the ramp, and the first half of the way back.
    HalfwayToB,
    /// `for_b = Sᵀ(Q∘u) = idft(ramp(dft(Q∘u)))`.
    ForB,
    /// `L' = L + Bᵀ·for_b - Cᵀ·for_c`.
    L,
}

impl Pass {
    const ALL: [Self; 9] = [
        Self::SortedH,
        Self::HalfwayToQ,
        Self::Q,
        Self::HalfwayToC,
        Self::ForC,
        Self::HalfwayFromQ,
        Self::HalfwayToB,
        Self::ForB,
        Self::L,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::SortedH => "sorted-h",
            Self::HalfwayToQ => "halfway-to-q",
            Self::Q => "q",
            Self::HalfwayToC => "halfway-to-c",
            Self::ForC => "for-c",
            Self::HalfwayFromQ => "halfway-from-q",
            Self::HalfwayToB => "halfway-to-b",
            Self::ForB => "for-b",
            Self::L => "l",
        }
    }

    fn shape(self) -> TileShape {
        match self {
            Self::HalfwayToQ | Self::HalfwayToC | Self::HalfwayToB | Self::L => TileShape::Row,
            Self::SortedH | Self::Q | Self::ForC | Self::HalfwayFromQ | Self::ForB => {
                TileShape::Band
            }
        }
    }

    /// The pass whose vector this one is the last to read. That keeps at most four vectors on the disk.
    fn frees(self) -> Option<Self> {
        match self {
            Self::Q => Some(Self::HalfwayToQ),
            Self::HalfwayToC => Some(Self::SortedH),
            Self::ForC => Some(Self::HalfwayToC),
            Self::HalfwayToB => Some(Self::HalfwayFromQ),
            Self::ForB => Some(Self::HalfwayToB),
            Self::SortedH | Self::HalfwayToQ | Self::HalfwayFromQ | Self::L => None,
        }
    }

    /// About how long a tile takes, in stages of a transform over it.
    fn cost(self, tiling: Tiling) -> usize {
        let low_stages = tiling.tile.ilog2() as usize;
        match self {
            Self::SortedH => 1,
            Self::HalfwayToQ | Self::HalfwayToC => low_stages + 2,
            Self::HalfwayToB => 2 * low_stages + 2,
            Self::Q | Self::ForC | Self::HalfwayFromQ | Self::ForB => {
                tiling.rows().ilog2().max(1) as usize
            }
            Self::L => 6,
        }
    }
}

/// A derivation under way.
pub(super) struct Derivation<'a> {
    pub(super) prover: &'a Prover,
    pub(super) circuit: &'a CompiledCircuit,
    /// The ceremony's H.
    pub(super) h: &'a Section,
    /// The ceremony's L.
    pub(super) l: &'a Section,
    pub(super) shift: &'a Shift,
    pub(super) tiling: Tiling,
    pub(super) workshop: &'a Workshop,
    /// Says whether more urgent work wants the device.
    pub(super) is_in_the_way: &'a (dyn Fn() -> bool + Sync),
}

impl Derivation<'_> {
    /// Runs all but the first `finished` passes, and then checks the key.
    pub(super) fn run(&self, finished: usize) -> Result<(), Error> {
        let (done, to_do) = Pass::ALL.split_at(finished.min(Pass::ALL.len()));
        let cost = |passes: &[Pass]| {
            passes.iter().map(|&pass| self.tiles(pass) * pass.cost(self.tiling)).sum()
        };
        let checked_tiles = self.tiling.rows().max(self.tiles(Pass::L));
        let total: usize = cost(&Pass::ALL);
        let advance =
            self.prover.progress.step("deriving the key", total + checked_tiles * CHECK_COST);
        done.iter()
            .flat_map(|pass| pass.frees())
            .for_each(|pass| self.workshop.remove_vector(pass.name()));

        // What is already done is reported at once, so that the pace after that is the true one.
        let mut unreported: usize = cost(done);
        for (index, &pass) in to_do.iter().enumerate() {
            let output = self.output(pass)?;
            let tiles = Vec::from_iter(
                (0..self.tiles(pass)).filter(|&tile| !self.has_tile(&output, pass, tile)),
            );
            let cost = pass.cost(self.tiling);
            advance(std::mem::take(&mut unreported) + (self.tiles(pass) - tiles.len()) * cost);
            tracing::debug!(
                pass = pass.name(),
                tiles = tiles.len(),
                "a pass of the derivation begins"
            );
            self.write_tiles(pass, tiles, &output, &|| advance(cost))?;
            self.workshop.finish_pass(&output, finished + index + 1)?;
            if let Some(unneeded) = pass.frees() {
                self.workshop.remove_vector(unneeded.name());
            }
        }
        advance(unreported);

        tracing::debug!("the check of the derived key begins");
        let fold = self.fold()?;
        Check::new(self.prover, self.h, &fold, &self.workshop.key)?.run(self.workers(), &|| {
            advance(CHECK_COST);
            self.give_way(|| self.prover.manager().free_working_memory());
        })
    }

    /// As many as the card has room for, so that a derivation can do with what a daemon leaves free.
    fn workers(&self) -> usize {
        let room = self.prover.manager().room().unwrap_or(usize::MAX);
        (room / (BYTES_PER_POINT * self.tiling.tile)).clamp(1, MOST_WORKERS)
    }

    /// If the derivation is in the way, calls `free_memory` and waits until it is not.
    fn give_way(&self, free_memory: impl FnOnce()) {
        if (self.is_in_the_way)() {
            free_memory();
            while (self.is_in_the_way)() {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// The number of points in a pass's vector.
    fn len(&self, pass: Pass) -> usize {
        let shape = self.circuit.shape();
        if pass == Pass::L { shape.inputs + shape.aux } else { self.tiling.domain }
    }

    fn tiles(&self, pass: Pass) -> usize {
        self.len(pass).div_ceil(self.tiling.tile)
    }

    fn output(&self, pass: Pass) -> Result<Blocks, Error> {
        match pass {
            Pass::Q => Ok(self.workshop.key.h.clone()),
            Pass::L => Ok(self.workshop.key.l.clone()),
            _ => self.workshop.vector(pass.name()),
        }
    }

    fn input(&self, pass: Pass) -> Result<Section, Error> {
        Ok(Section::of_blocks(self.output(pass)?, Query::H))
    }

    fn fold(&self) -> Result<Fold<'_>, Error> {
        Ok(Fold {
            circuit: self.circuit.layout(),
            tiling: self.tiling,
            l: self.l,
            for_b: self.input(Pass::ForB)?,
            for_c: self.input(Pass::ForC)?,
        })
    }

    /// Whether an earlier run has written this tile whole.
    fn has_tile(&self, output: &Blocks, pass: Pass, tile: usize) -> bool {
        let size = size_of::<G1Affine>();
        let ranges = self.tiling.ranges(pass.shape(), tile, self.len(pass));
        ranges.iter().all(|range| output.verify(range.start * size, range.len() * size).is_ok())
    }

    fn write_tiles(
        &self,
        pass: Pass,
        tiles: Vec<usize>,
        output: &Blocks,
        advance: &(dyn Fn() + Sync),
    ) -> Result<(), Error> {
        on_threads(self.workers(), tiles.into_iter(), |tiles| {
            let mut arithmetic = Arithmetic::new(self.prover.loader().card)?;
            for tile in tiles {
                self.give_way(|| arithmetic.free_memory());
                let points = self.compute(&mut arithmetic, pass, tile)?;
                let ranges = self.tiling.ranges(pass.shape(), tile, self.len(pass));
                let runs = points.par_chunks(ranges[0].len()).zip(&ranges);
                runs.try_for_each(|(points, range)| output.write_points(range.start, points))?;
                advance();
            }
            Ok(())
        })
    }

    /// One tile of a pass's vector.
    fn compute(
        &self,
        arithmetic: &mut Arithmetic<'_>,
        pass: Pass,
        tile: usize,
    ) -> Result<Vec<G1Affine>, Error> {
        let bits = self.tiling.domain.ilog2();
        let low = self.tiling.tile.ilog2();
        let high = bits - low;
        let first = tile * self.tiling.tile;
        // No stage divides, so these two also bring the inverse transform's factor of 1 / n.
        let over_n =
            Step::Ramp { constant: inverse_power_of_two(bits), slope: Scalar::ZERO, first, bits };
        let ramp = Step::Ramp {
            constant: Scalar::ZERO,
            slope: inverse_power_of_two(2 * bits),
            first,
            bits,
        };
        let forward_low = Step::Forward { block: tile, stages: low };
        let inverse_low = Step::Inverse { block: tile, stages: low };
        let forward_high = Step::Forward { block: 0, stages: high };
        let inverse_high = Step::Inverse { block: 0, stages: high };

        let read = |input| self.read(input, pass.shape(), tile);
        let (mut points, steps) = match pass {
            Pass::SortedH => return self.sorted_h(tile),
            Pass::HalfwayToQ => (bit_reversed(&read(Pass::SortedH)?), vec![over_n, inverse_low]),
            Pass::Q => (read(Pass::HalfwayToQ)?, vec![inverse_high]),
            Pass::HalfwayToC => (bit_reversed(&read(Pass::SortedH)?), vec![ramp, inverse_low]),
            Pass::ForC => (read(Pass::HalfwayToC)?, vec![inverse_high]),
            Pass::HalfwayFromQ => (self.shifted(read(Pass::Q)?, tile), vec![forward_high]),
            Pass::HalfwayToB => (read(Pass::HalfwayFromQ)?, vec![forward_low, ramp, inverse_low]),
            Pass::ForB => (read(Pass::HalfwayToB)?, vec![inverse_high]),
            Pass::L => {
                return self.fold()?.columns(arithmetic, self.tiling.row(tile, self.len(pass)));
            }
        };
        arithmetic.apply(&mut points, &steps)?;
        Ok(points)
    }

    fn infinite_tile(&self) -> Vec<G1Affine> {
        rayon::iter::repeat_n(G1Affine::identity(), self.tiling.tile).collect()
    }

    /// A tile of the vector that `pass` has written.
    fn read(&self, pass: Pass, shape: TileShape, tile: usize) -> Result<Vec<G1Affine>, Error> {
        let input = self.input(pass)?;
        let ranges = self.tiling.ranges(shape, tile, input.count);
        let mut points = self.infinite_tile();
        let runs = points.par_chunks_mut(ranges[0].len()).zip(&ranges);
        runs.try_for_each(|(out, range)| input.decode_into(range.start, out, &|_| Ok(())))?;
        Ok(points)
    }

    /// Deals a row of H out over a band. Row `r` of the result gets the points whose index, modulo the number of
    /// rows, is `r` with its bits reversed. H lacks its top point, which no quotient uses: that is infinite here.
    fn sorted_h(&self, tile: usize) -> Result<Vec<G1Affine>, Error> {
        let range = self.tiling.row(tile, self.h.count);
        let mut points = self.infinite_tile();
        self.h.decode_into(range.start, &mut points[..range.len()], &|_| Ok(()))?;
        let rows = self.tiling.rows();
        let run = self.tiling.run();
        let dealt = |place: usize| points[place % run * rows + reverse(place / run, rows.ilog2())];
        Ok((0..points.len()).into_par_iter().map(dealt).collect())
    }

    /// A band of Q times the shift.
    fn shifted(&self, mut points: Vec<G1Affine>, tile: usize) -> Vec<G1Affine> {
        let rows =
            self.tiling.ranges(TileShape::Band, tile, self.tiling.domain).into_iter().flatten();
        for (point, row) in points.iter_mut().zip(rows) {
            if !self.shift.get(row) {
                *point = G1Affine::identity();
            }
        }
        points
    }
}

fn bit_reversed(points: &[G1Affine]) -> Vec<G1Affine> {
    (0..points.len())
        .into_par_iter()
        .map(|index| points[reverse(index, points.len().ilog2())])
        .collect()
}
