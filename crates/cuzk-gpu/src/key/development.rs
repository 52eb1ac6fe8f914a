//! Development keys: the setup of Groth (2016), section 3.2, with a trapdoor that comes from a seed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine, Scalar};
use cuzk_synth::{CompiledCircuit, Matrix};
use ff::Field;
use group::Curve as _;
use group::prime::PrimeCurveAffine;
use rand::SeedableRng;
use rayon::prelude::*;

use super::layout::KeyLayout;
use super::query::{Columns, Query};
use super::shift::Shift;
use super::source::{KeySource, Origin};
use crate::Error;
use crate::base::options::Progress;
use crate::math::domain::{
    fill_geometric_sums, fill_powers, inverse_power_of_two, inverse_root_of_unity, root_of_unity,
};

/// Logarithms that a CPU thread computes at a time.
const LOGARITHMS_PER_TASK: usize = 1 << 14;

/// Replaces a polynomial's values on the domain by those of its slope.
pub(crate) type Slope<'a> = &'a dyn Fn(&mut [Scalar]) -> Result<(), Error>;

/// A key's secrets, and the logarithms of its points.
struct Trapdoor<'a> {
    circuit: &'a CompiledCircuit,
    tau: Scalar,
    /// `τ^n - 1`.
    vanishing: Scalar,
    over_delta: Scalar,
    vk: VerifyingKey<Bls12>,
    /// For each column, its point in A, in B and in L. Those of L are zero for the inputs.
    a: Vec<Scalar>,
    b: Vec<Scalar>,
    l: Vec<Scalar>,
}

impl KeySource {
    /// An insecure key for `circuit`. Its logarithms are computed here, and its points when they are needed.
    pub fn development(
        circuit: &CompiledCircuit,
        seed: u64,
        progress: &Progress,
    ) -> Result<Self, Error> {
        let mut trapdoor = Trapdoor::new(circuit, seed, progress)?;
        let mut l = std::mem::take(&mut trapdoor.l);
        l.drain(..circuit.shape().inputs);
        trapdoor.into_key(l)
    }

    /// What deriving would make of [`Self::development`]'s key, but computed on the logarithms. It shares no
    /// step over points with the real derivation, and so is that one's twin.
    pub(crate) fn derived_development(
        circuit: &CompiledCircuit,
        seed: u64,
        progress: &Progress,
        slope: Slope<'_>,
    ) -> Result<Self, Error> {
        let mut trapdoor = Trapdoor::new(circuit, seed, progress)?;
        let shift = Shift::of(circuit);
        let h = trapdoor.h_in_lagrange_basis();
        let mut l = std::mem::take(&mut trapdoor.l);
        for matrix in [Matrix::B, Matrix::C] {
            let weight = |(row, h): (usize, &Scalar)| match matrix {
                Matrix::C => -h,
                _ if shift.get(row) => *h,
                _ => Scalar::ZERO,
            };
            let weights = transposed_slope(h.par_iter().enumerate().map(weight).collect(), slope)?;
            let [sums] = circuit.layout().column_sums([matrix], |first, out| {
                out.copy_from_slice(&weights[first..][..out.len()]);
            });
            l.par_iter_mut().zip(sums).for_each(|(l, sum)| *l += sum);
        }
        Ok(trapdoor.into_key(Vec::new())?.into_derived(shift, listed(h), listed(l)))
    }
}

impl<'a> Trapdoor<'a> {
    fn new(circuit: &'a CompiledCircuit, seed: u64, progress: &Progress) -> Result<Self, Error> {
        let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(seed);
        let [tau, alpha, beta, gamma, delta] = std::array::from_fn(|_| Scalar::random(&mut rng));
        // A random scalar is not zero.
        let [over_gamma, over_delta] = [gamma, delta].map(|x| x.invert().unwrap_or(Scalar::ZERO));
        let shape = circuit.shape();
        let vanishing = tau.pow_vartime([shape.domain() as u64]) - Scalar::ONE;

        let advance = progress.step("the key's polynomials", shape.rows);
        let matrices = [Matrix::A, Matrix::B, Matrix::C];
        let [a, b, mut l] = circuit.layout().column_sums(matrices, |first, out| {
            lagrange(shape.domain().ilog2(), tau, vanishing, first, out);
            advance(out.len());
        });
        (&a, &b, &mut l).into_par_iter().enumerate().for_each(|(column, (a, b, l))| {
            *l = (beta * a + alpha * b + *l)
                * if column < shape.inputs { over_gamma } else { over_delta };
        });
        let (ic, of_aux) = l.split_at_mut(shape.inputs);
        if let Some(index) = of_aux.par_iter().position_first(Scalar::is_zero_vartime) {
            return Err(Error::Unconstrained(index));
        }

        let g1 = |k: &Scalar| (G1Affine::generator() * k).to_affine();
        let g2 = |k: &Scalar| (G2Affine::generator() * k).to_affine();
        let vk = VerifyingKey {
            alpha_g1: g1(&alpha),
            beta_g1: g1(&beta),
            beta_g2: g2(&beta),
            gamma_g2: g2(&gamma),
            delta_g1: g1(&delta),
            delta_g2: g2(&delta),
            ic: ic.par_iter().map(g1).collect(),
        };
        ic.fill(Scalar::ZERO);
        Ok(Self { circuit, tau, vanishing, over_delta, vk, a, b, l })
    }

    /// The ceremony's key, with these logarithms for L.
    fn into_key(self, l: Vec<Scalar>) -> Result<KeySource, Error> {
        let Self { circuit, tau, vanishing, over_delta, vk, a, b, .. } = self;
        let h = Origin::Multiples(Arc::new(move |range, out| {
            let first = tau.pow_vartime([range.start as u64]) * vanishing * over_delta;
            fill_powers(first, tau, out);
        }));
        let of_columns = |mut logarithms: Vec<Scalar>, columns: Columns| {
            let bits = columns.bits(circuit.densities());
            let mut is_kept = bits.iter();
            logarithms.retain(|_| is_kept.next() == Some(true));
            logarithms.shrink_to_fit();
            listed(logarithms)
        };
        let (a, b) = rayon::join(|| of_columns(a, Columns::InA), || of_columns(b, Columns::InB));
        let origins = BTreeMap::from([
            (Query::H, h),
            (Query::L, listed(l)),
            (Query::A, a),
            (Query::BG1, b.clone()),
            (Query::BG2, b),
        ]);
        KeySource::new(Path::new("(development key)"), vk, KeyLayout::of(circuit), origins)
    }

    /// The inverse transform of H's logarithms, with zero for the top one that H lacks. Row `i` has
    /// `(L_i(τ) - τ^(n-1) ω^i / n) (τ^n - 1) / δ`, where `L_i` is its Lagrange polynomial.
    fn h_in_lagrange_basis(&self) -> Vec<Scalar> {
        let n = self.circuit.shape().domain();
        let omega = root_of_unity(n.ilog2());
        let top = self.tau.pow_vartime([n as u64 - 1]) * inverse_power_of_two(n.ilog2());
        let scale = self.vanishing * self.over_delta;
        let mut h: Vec<Scalar> = rayon::iter::repeat_n(Scalar::ZERO, n).collect();
        h.par_chunks_mut(LOGARITHMS_PER_TASK).enumerate().for_each(|(task, out)| {
            let first = task * LOGARITHMS_PER_TASK;
            lagrange(n.ilog2(), self.tau, self.vanishing, first, out);
            let mut lacking = top * omega.pow_vartime([first as u64]);
            for h in out {
                *h = (*h - lacking) * scale;
                lacking *= omega;
            }
        });
        h
    }
}

/// The transpose of the slope's matrix `S`, times `values`. `S + Sᵀ` takes the mean from each value.
fn transposed_slope(values: Vec<Scalar>, slope: Slope<'_>) -> Result<Vec<Scalar>, Error> {
    let mean = values.par_iter().sum::<Scalar>() * inverse_power_of_two(values.len().ilog2());
    let mut result: Vec<Scalar> = values.par_iter().copied().collect();
    slope(&mut result)?;
    result.par_iter_mut().zip(values).for_each(|(slope, value)| *slope = value - mean - *slope);
    Ok(result)
}

/// The points with these logarithms.
fn listed(logarithms: Vec<Scalar>) -> Origin {
    Origin::Multiples(Arc::new(move |range, out| out.copy_from_slice(&logarithms[range])))
}

/// The Lagrange polynomials of rows `first..`, at `tau`: `((τ^n - 1) / n) / (τ ω^-i - 1)`.
fn lagrange(log_n: u32, tau: Scalar, vanishing: Scalar, first: usize, out: &mut [Scalar]) {
    let scale = vanishing * inverse_power_of_two(log_n);
    fill_geometric_sums(scale, tau, inverse_root_of_unity(log_n), first, out);
}
