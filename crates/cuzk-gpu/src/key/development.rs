//! Development keys: the setup of Groth (2016), section 3.2, with a trapdoor that comes from a seed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_synth::CompiledCircuit;
use ff::{BatchInverter, Field};
use group::Curve as _;
use group::prime::PrimeCurveAffine;
use rand::SeedableRng;
use rayon::prelude::*;

use super::layout::KeyLayout;
use super::query::{Columns, Query};
use super::source::{KeySource, Origin};
use crate::Error;
use crate::domain::{fill_powers, inverse_power_of_two, root_of_unity};
use crate::options::Progress;

impl KeySource {
    /// An insecure key for `circuit`. Its logarithms are computed here, and its points when they are needed.
    pub fn development(
        circuit: &CompiledCircuit,
        seed: u64,
        progress: &Progress,
    ) -> Result<Self, Error> {
        let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(seed);
        let [tau, alpha, beta, gamma, delta] = std::array::from_fn(|_| Scalar::random(&mut rng));
        // A random scalar is not zero.
        let [over_gamma, over_delta] = [gamma, delta].map(|x| x.invert().unwrap_or(Scalar::ZERO));
        let shape = circuit.shape();
        let vanishing = tau.pow_vartime([shape.domain() as u64]) - Scalar::ONE;

        let advance = progress.step("the key's polynomials", shape.rows);
        let [u, v, mut w] = circuit.layout().column_sums(|first, out| {
            lagrange(shape.domain().ilog2(), tau, vanishing, first, out);
            advance(out.len());
        });
        (&u, &v, &mut w).into_par_iter().enumerate().for_each(|(column, (u, v, w))| {
            *w = (beta * u + alpha * v + *w)
                * if column < shape.inputs { over_gamma } else { over_delta };
        });
        if let Some(index) = w[shape.inputs..].par_iter().position_first(Scalar::is_zero_vartime) {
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
            ic: w[..shape.inputs].par_iter().map(g1).collect(),
        };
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
        let b = of_columns(v, Columns::InB);
        let origins = BTreeMap::from([
            (Query::H, h),
            (Query::L, of_columns(w, Columns::Aux)),
            (Query::A, of_columns(u, Columns::InA)),
            (Query::BG1, b.clone()),
            (Query::BG2, b),
        ]);
        Self::new(Path::new("(development key)"), vk, KeyLayout::of(circuit), origins)
    }
}

/// The points with these logarithms.
fn listed(logarithms: Vec<Scalar>) -> Origin {
    Origin::Multiples(Arc::new(move |range, out| out.copy_from_slice(&logarithms[range])))
}

/// The Lagrange polynomials of rows `first..`, at `tau`: `(τ^n - 1) ω^i / (n (τ - ω^i))`, computed as
/// `((τ^n - 1) / n) / (τ ω^-i - 1)`.
fn lagrange(log_n: u32, tau: Scalar, vanishing: Scalar, first: usize, out: &mut [Scalar]) {
    let step = root_of_unity(log_n).pow_vartime([(1 << log_n) - 1]);
    fill_powers(tau * step.pow_vartime([first as u64]), step, out);
    out.iter_mut().for_each(|x| *x -= Scalar::ONE);
    BatchInverter::invert_with_external_scratch(out, &mut vec![Scalar::ZERO; out.len()]);
    let scale = vanishing * inverse_power_of_two(log_n);
    out.iter_mut().for_each(|x| *x *= scale);
}
