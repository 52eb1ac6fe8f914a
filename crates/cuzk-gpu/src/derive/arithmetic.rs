//! The operations on points that a derivation needs, on a card and in their plainest form on the CPU.

use blstrs::{G1Affine, G1Projective, Scalar};
use ff::{Field, PrimeField};
use group::Curve as _;
use rayon::prelude::*;

use crate::Error;
use crate::driver::{Arena, Reusable, Stream};
use crate::kernels::{PointTile, RunSums};
use crate::key::KeyCard;
use crate::math::curve::Curve;
use crate::math::domain::{inverse_root_of_unity, reverse, root_of_unity};

/// What is done to a tile of points. Blocks and roots are those of `cuda/ntt.cuh`.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    /// The first `stages` stages of the forward transform of block `block`, which the tile is.
    Forward { block: usize, stages: u32 },
    /// Undoes `Forward`, but for a factor of 2 for each stage.
    Inverse { block: usize, stages: u32 },
    /// Multiplies point `i` by `constant + slope·k`, where `k` is `first + i` with `bits` bits reversed.
    Ramp { constant: Scalar, slope: Scalar, first: usize, bits: u32 },
    /// Multiplies each point by its own scalar.
    Multiply(&'a [Scalar]),
}

/// One thread's use of a device.
pub(super) enum Arithmetic<'a> {
    Cpu,
    Card { card: &'a KeyCard, stream: Stream, memory: Reusable },
}

impl<'a> Arithmetic<'a> {
    pub(super) fn new(card: Option<&'a KeyCard>) -> Result<Self, Error> {
        let Some(card) = card else { return Ok(Self::Cpu) };
        Ok(Self::Card { card, stream: Stream::new(&card.context)?, memory: Reusable::default() })
    }

    pub(super) fn free_memory(&mut self) {
        if let Self::Card { memory, .. } = self {
            *memory = Reusable::default();
        }
    }

    /// Takes `points` through `steps`, in place.
    pub(super) fn apply(
        &mut self,
        points: &mut [G1Affine],
        steps: &[Step<'_>],
    ) -> Result<(), Error> {
        let Self::Card { card, stream, memory } = self else {
            let mut tile: Vec<G1Projective> = points.par_iter().map(Into::into).collect();
            steps.iter().for_each(|&step| apply_on_cpu(&mut tile, step));
            points.par_iter_mut().zip(tile).for_each(|(out, point)| *out = point.to_affine());
            return Ok(());
        };
        let mut measure = Arena::measuring();
        PointTile::new(stream, &mut measure, points.len());
        let mut arena = memory.arena(&card.context, measure.used())?;
        let tile = PointTile::new(stream, &mut arena, points.len());
        tile.upload(points)?;
        for &step in steps {
            match step {
                Step::Forward { block, stages } => tile.forward(block, stages)?,
                Step::Inverse { block, stages } => tile.inverse(block, stages)?,
                Step::Ramp { constant, slope, first, bits } => {
                    tile.ramp(constant, slope, first, bits)?
                }
                Step::Multiply(scalars) => tile.multiply(scalars)?,
            }
        }
        tile.download(points)
    }

    /// The sum of each run of `points`. `ends` says where each stops, and no run is empty.
    pub(super) fn sum_runs(
        &mut self,
        points: &[G1Affine],
        ends: &[u32],
    ) -> Result<Vec<G1Affine>, Error> {
        let Self::Card { card, stream, memory } = self else {
            let start = |run: usize| run.checked_sub(1).map_or(0, |before| ends[before] as usize);
            let sum = |run| G1Affine::sum(&points[start(run)..ends[run] as usize]).to_affine();
            return Ok((0..ends.len()).into_par_iter().map(sum).collect());
        };
        let mut measure = Arena::measuring();
        RunSums::<G1Affine>::new(&card.capacity, &mut measure, points.len(), ends.len());
        let mut arena = memory.arena(&card.context, measure.used())?;
        RunSums::new(&card.capacity, &mut arena, points.len(), ends.len())
            .sums(stream, points, ends)
    }
}

fn apply_on_cpu(tile: &mut [G1Projective], step: Step<'_>) {
    match step {
        Step::Forward { block, stages } => (0..stages).for_each(|depth| {
            stage(tile, block, depth, root_of_unity(Scalar::S), |x, y, root| {
                let product = times(*y, root);
                *y = *x - product;
                *x += product;
            })
        }),
        Step::Inverse { block, stages } => (0..stages).rev().for_each(|depth| {
            stage(tile, block, depth, inverse_root_of_unity(Scalar::S), |x, y, root| {
                let difference = *x - *y;
                *x += *y;
                *y = times(difference, root);
            })
        }),
        Step::Ramp { constant, slope, first, bits } => {
            tile.par_iter_mut().enumerate().for_each(|(index, point)| {
                *point *= constant + slope * Scalar::from(reverse(first + index, bits) as u64);
            })
        }
        Step::Multiply(scalars) => {
            tile.par_iter_mut().zip(scalars).for_each(|(point, k)| *point *= k)
        }
    }
}

fn times(point: G1Projective, factor: Scalar) -> G1Projective {
    if factor == Scalar::ONE { point } else { point * factor }
}

/// Applies `butterfly` across the halves of each block that lies `depth` stages below block `top`, which the tile
/// is. A block's root is a power of `generator`, which is of order 2^32.
fn stage(
    tile: &mut [G1Projective],
    top: usize,
    depth: u32,
    generator: Scalar,
    butterfly: impl Fn(&mut G1Projective, &mut G1Projective, Scalar) + Sync,
) {
    let len = tile.len() >> depth;
    tile.par_chunks_mut(len).enumerate().for_each(|(index, block)| {
        let root = generator.pow_vartime([reverse((top << depth) + index, Scalar::S - 1) as u64]);
        let (low, high) = block.split_at_mut(len / 2);
        low.par_iter_mut().zip(high).for_each(|(x, y)| butterfly(x, y, root));
    });
}
