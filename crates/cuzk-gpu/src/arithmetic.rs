//! MSMs and transforms on their own.

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use ff::PrimeField;
use rayon::prelude::*;

use crate::curve::Curve;
use crate::domain::{inverse_power_of_two, reverse};
use crate::{Error, Prover, steps};

/// Points go to the device this many at a time, which bounds the memory at about 6 GiB.
const PIECE: usize = 1 << 24;

impl Prover {
    /// The sum of the products of `points` and `scalars`, of which there must be equally many.
    pub fn msm_g1(&self, points: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective, Error> {
        self.msm(points, scalars)
    }

    /// The sum of the products of `points` of G2 and `scalars`, of which there must be equally many.
    pub fn msm_g2(&self, points: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective, Error> {
        self.msm(points, scalars)
    }

    fn msm<G: Curve>(&self, points: &[G], scalars: &[Scalar]) -> Result<G::Curve, Error> {
        if points.len() != scalars.len() {
            let (points, scalars) = (points.len(), scalars.len());
            return Err(Error::Length(format!("an MSM has {points} points and {scalars} scalars")));
        }
        let pieces = points.chunks(PIECE).zip(scalars.chunks(PIECE));
        pieces
            .map(
                |(points, scalars)| Ok(steps::msm(self, &steps::points(self, points)?, scalars)?.0),
            )
            .sum()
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
