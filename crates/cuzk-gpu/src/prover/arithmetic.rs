//! MSMs and transforms on their own.

use std::fmt;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use ff::PrimeField;
use rayon::prelude::*;

use crate::key::Points;
use crate::math::curve::Curve;
use crate::math::domain::{inverse_power_of_two, reverse};
use crate::prover::steps;
use crate::{Error, Prover};

/// Points go to the device this many at a time, which bounds the memory at about 6 GiB.
const PIECE: usize = 1 << 24;
/// The kernels number a window's entries, with their padding, in 31 bits.
const MOST_BASES: usize = 1 << 30;

/// Points that stay on a prover's device for many MSMs. `G` is [`G1Affine`] or [`G2Affine`].
pub struct Bases<G>(Points<G>);

impl<G: Curve> fmt::Debug for Bases<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bases").field("len", &self.0.len()).finish_non_exhaustive()
    }
}

impl Prover {
    /// Copies points of G1 or of G2 onto the device, where they stay until the result is dropped.
    pub fn load_bases<G: Curve>(&self, points: &[G]) -> Result<Bases<G>, Error> {
        if points.len() > MOST_BASES {
            let found = points.len();
            return Err(Error::Length(format!("there are {found} bases, and the limit is 2^30")));
        }
        steps::points(self, points).map(Bases)
    }

    /// The sum of the products of `scalars` and the leading `bases`. There may not be more scalars than bases.
    pub fn msm<G: Curve>(&self, bases: &Bases<G>, scalars: &[Scalar]) -> Result<G::Curve, Error> {
        if scalars.len() > bases.0.len() {
            return Err(mismatch(bases.0.len(), scalars.len()));
        }
        Ok(steps::msm(self, &bases.0, scalars)?.0)
    }

    /// The sum of the products of `points` and `scalars`, of which there must be equally many.
    pub fn msm_g1(&self, points: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective, Error> {
        self.msm_in_pieces(points, scalars)
    }

    /// The sum of the products of `points` of G2 and `scalars`, of which there must be equally many.
    pub fn msm_g2(&self, points: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective, Error> {
        self.msm_in_pieces(points, scalars)
    }

    fn msm_in_pieces<G: Curve>(&self, points: &[G], scalars: &[Scalar]) -> Result<G::Curve, Error> {
        if points.len() != scalars.len() {
            return Err(mismatch(points.len(), scalars.len()));
        }
        let pieces = points.chunks(PIECE).zip(scalars.chunks(PIECE));
        pieces.map(|(points, scalars)| self.msm(&self.load_bases(points)?, scalars)).sum()
    }

    /// Replaces a polynomial's coefficients by its values at the powers of the root of unity that bellperson
    /// uses, both in natural order. Their number must be a power of two.
    pub fn ntt(&self, values: &mut [Scalar]) -> Result<(), Error> {
        let (n, most) = (values.len(), Scalar::S - 1);
        if !n.is_power_of_two() || n.ilog2() > most {
            return Err(Error::Length(format!(
                "a transform needs a power of two up to 2^{most} values, and has {n}"
            )));
        }
        let mut reversed = values.to_vec();
        steps::ntt(self, &mut reversed)?;
        values
            .par_iter_mut()
            .enumerate()
            .for_each(|(i, value)| *value = reversed[reverse(i, n.ilog2())]);
        Ok(())
    }

    /// Undoes [`ntt`](Self::ntt).
    pub fn inverse_ntt(&self, values: &mut [Scalar]) -> Result<(), Error> {
        self.ntt(values)?;
        values[1..].reverse();
        let scale = inverse_power_of_two(values.len().ilog2());
        values.par_iter_mut().for_each(|value| *value *= scale);
        Ok(())
    }
}

fn mismatch(points: usize, scalars: usize) -> Error {
    Error::Length(format!("an MSM has {points} points and {scalars} scalars"))
}
