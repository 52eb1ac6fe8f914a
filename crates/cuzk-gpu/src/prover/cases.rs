//! Random inputs with known answers, so that a benchmark can check what it times, and a card can be tested.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};
use ff::Field;
use rand::SeedableRng;
use rayon::prelude::*;

use crate::key::Points;
use crate::math::curve::Curve;
use crate::math::domain::{reverse, root_of_unity};
use crate::prover::steps;
use crate::{Error, Prover};

const CHUNK: usize = 1 << 14;

/// Fills `out` with uniform scalars that depend only on its length.
pub fn fill_random(out: &mut [Scalar]) {
    out.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, out)| {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(chunk as u64);
        out.fill_with(|| Scalar::random(&mut rng));
    });
}

/// Point `i` is the generator times this to the power `i`, like a key's H.
fn ratio() -> Scalar {
    Scalar::random(rand_chacha::ChaCha20Rng::seed_from_u64(1))
}

/// `count` points on the prover's device, for [`msm_answer`].
pub fn msm_points<G: Curve>(prover: &Prover, count: usize) -> Result<Points<G>, Error> {
    let ratio = ratio();
    let powers = |range: Range<usize>, out: &mut [Scalar]| {
        crate::math::domain::fill_powers(ratio.pow_vartime([range.start as u64]), ratio, out);
    };
    steps::multiples(prover, "making points", count, powers)
}

/// The MSM of `scalars` and [`msm_points`].
pub fn msm_answer<G: Curve>(scalars: &[Scalar]) -> G::Curve {
    G::generator() * evaluate(scalars, ratio())
}

/// A position in the bit-reversed transform of `values`, and what belongs there.
pub fn ntt_sample(values: &[Scalar]) -> (usize, Scalar) {
    let (log_n, position) = (values.len().ilog2(), values.len() / 3 * 2);
    (
        position,
        evaluate(values, root_of_unity(log_n).pow_vartime([reverse(position, log_n) as u64])),
    )
}

/// Fails unless a small MSM and a small transform on the prover's device have their known answers.
pub fn self_test(prover: &Prover) -> Result<(), Error> {
    let mut scalars = vec![Scalar::ZERO; 64];
    fill_random(&mut scalars);
    let (sum, _) = steps::msm(prover, &msm_points::<G1Affine>(prover, scalars.len())?, &scalars)?;
    let is_sum_right = sum == msm_answer::<G1Affine>(&scalars);
    let (position, value) = ntt_sample(&scalars);
    steps::ntt(prover, &mut scalars)?;
    match is_sum_right && scalars[position] == value {
        true => Ok(()),
        false => Err(Error::Unusable("it computes wrong results".into())),
    }
}

fn evaluate(coefficients: &[Scalar], x: Scalar) -> Scalar {
    let horner = |coefficients: &[Scalar], x: Scalar| {
        coefficients.iter().rfold(Scalar::ZERO, |sum, c| sum * x + c)
    };
    let chunks: Vec<Scalar> =
        coefficients.par_chunks(CHUNK).map(|chunk| horner(chunk, x)).collect();
    horner(&chunks, x.pow_vartime([CHUNK as u64]))
}
