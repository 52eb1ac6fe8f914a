//! Development keys: the setup of Groth (2016), section 3.2, with a trapdoor that comes from a seed.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use bellperson::groth16::VerifyingKey;
use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_synth::{Bits, CompiledCircuit};
use ff::{BatchInverter, Field};
use group::Curve as _;
use group::prime::PrimeCurveAffine;
use rand::SeedableRng;
use rayon::prelude::*;

use super::{Footprint, Key, KeyImage, KeySource, file};
use crate::cpu::Table;
use crate::curve::Curve;
use crate::domain::{fill_powers, inverse_power_of_two, root_of_unity};
use crate::steps::{from_table, multiples};
use crate::{Error, Prover};

pub(crate) fn generate(
    prover: &Prover,
    circuit: &CompiledCircuit,
    seed: u64,
    keep_free: usize,
) -> Result<Key, Error> {
    let footprint = Footprint::of(circuit);
    let (stays, room) = footprint.place(prover, keep_free)?;
    let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(seed);
    let [tau, alpha, beta, gamma, delta] = std::array::from_fn(|_| Scalar::random(&mut rng));
    // A random scalar is not zero.
    let [over_gamma, over_delta] = [gamma, delta].map(|x| x.invert().unwrap_or(Scalar::ZERO));
    let (shape, densities) = (circuit.shape(), circuit.densities());
    let vanishing = tau.pow_vartime([shape.domain() as u64]) - Scalar::ONE;

    let advance = prover.progress.step("key: polynomials", shape.rows);
    let [mut u, mut v, mut w] = circuit.layout().column_sums(|first, out| {
        lagrange(shape.domain().ilog2(), tau, vanishing, first, out);
        advance(out.len());
    });
    (&u, &v, &mut w).into_par_iter().enumerate().for_each(|(column, (u, v, w))| {
        *w = (beta * u + alpha * v + *w)
            * if column < shape.inputs { over_gamma } else { over_delta };
    });
    let (ic, l) = w.split_at(shape.inputs);
    if let Some(index) = l.par_iter().position_first(Scalar::is_zero_vartime) {
        return Err(Error::Unconstrained(index));
    }
    keep_used(&mut u, &Bits::repeat(true, shape.inputs), &densities.a_aux);
    keep_used(&mut v, &densities.b_inputs, &densities.b_aux);

    let h = |range: Range<usize>, out: &mut [Scalar]| {
        let first = tau.pow_vartime([range.start as u64]) * vanishing * over_delta;
        fill_powers(first, tau, out);
    };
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
    let [in_l, in_a, in_b] = [l, &u, &v].map(copy_from);
    let g1: [Logs<'_>; 4] = [
        ("key: H", shape.domain() - 1, &h),
        ("key: L", l.len(), &in_l),
        ("key: A", u.len(), &in_a),
        ("key: B in G1", v.len(), &in_b),
    ];
    let g2: Logs<'_> = ("key: B in G2", v.len(), &in_b);
    if stays == [true; 5] {
        let [h, l, a, b] = g1.map(|(name, count, logs)| multiples(prover, name, count, logs));
        return Ok(Key::new(vk, [h?, l?, a?, b?], multiples(prover, g2.0, g2.1, g2.2)?, room));
    }
    let image = KeyImage::written(
        prover,
        Path::new("(development key)"),
        file::length(&vk, footprint),
        |out| {
            vk.write(&mut *out).map_err(Error::Write)?;
            g1.into_iter().try_for_each(|logs| write_multiples::<G1Affine>(prover, logs, out))?;
            write_multiples::<G2Affine>(prover, g2, out)
        },
    )?;
    file::read(prover, KeySource::Image(&image), keep_free, &AtomicBool::new(false))
}

/// A section's name, its length, and what writes the logarithms of a range of its points.
type Logs<'a> = (&'a str, usize, &'a (dyn Fn(Range<usize>, &mut [Scalar]) + Sync));

/// Writes a section that the device has no room for, a piece at a time.
fn write_multiples<G: Curve>(
    prover: &Prover,
    (name, count, logs): Logs<'_>,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let (advance, table, piece) =
        (prover.progress.step(name, count), Table::<G>::new(count), count.div_ceil(32));
    file::write_count(count, out)?;
    (0..count).step_by(piece.max(1)).try_for_each(|first| {
        let logs = |range: Range<usize>, out: &mut [Scalar]| {
            logs(first + range.start..first + range.end, out)
        };
        file::write_points(
            &from_table(prover, &table, piece.min(count - first), &logs, &advance)?,
            out,
        )
    })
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

fn keep_used(columns: &mut Vec<Scalar>, inputs: &Bits, aux: &Bits) {
    let mut used = [inputs, aux].into_iter().flat_map(|bits| (0..bits.len()).map(|i| bits.get(i)));
    columns.retain(|_| used.next() == Some(true));
}

fn copy_from(scalars: &[Scalar]) -> impl Fn(Range<usize>, &mut [Scalar]) + Sync {
    |range, out| out.copy_from_slice(&scalars[range])
}
