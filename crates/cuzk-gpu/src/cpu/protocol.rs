//! The prover of Groth (2016), section 3.2, on the CPU.

use std::collections::BTreeMap;

use blstrs::Scalar;
use cuzk_synth::Matrix;
use ff::Field;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::msm::{msm, witness_msm};
use super::ntt::{quotient, slope};
use crate::Error;
use crate::base::compute_threads::ComputeThreads;
use crate::base::options::Progress;
use crate::base::timings::{Timings, timed};
use crate::key::{Key, Points, Query, Shift};
use crate::math::curve::Curve;
use crate::math::domain::reverse;
use crate::proof::assembly::Sums;
use crate::proof::inputs::ProofInput;

#[derive(Default)]
pub(crate) struct Cpu {
    /// One proof already uses every core, so a second at once would only double the memory.
    lock: Mutex<()>,
}

impl Cpu {
    /// One proof's sums of `queries`. The caller has checked that `input` fits `key`.
    pub(crate) fn sums(
        &self,
        threads: &ComputeThreads,
        key: &Key,
        queries: &[Query],
        input: ProofInput<'_>,
        progress: &Progress,
        timings: &mut Timings,
    ) -> Result<Sums, Error> {
        let _lock = timed(&mut timings.lock_wait, || self.lock.lock());
        threads.run(|| prove(key, queries, input, progress, timings))?
    }
}

fn prove(
    key: &Key,
    queries: &[Query],
    input: ProofInput<'_>,
    progress: &Progress,
    timings: &mut Timings,
) -> Result<Sums, Error> {
    let points = key.g1[&Query::H].on_host()?;
    let [a, b] = timed(&mut timings.matrices, || rows(input, key.domain()))?;
    let h = timed(&mut timings.quotient, || match &key.shift {
        None => coefficients(a, b, &progress.step("quotient", 6)),
        Some(shift) => derived_scalars(a, &b, shift, &progress.step("quotient", 4)),
    });
    let advance = progress.step("H MSM", points.len());
    let h_sum = timed(&mut timings.h_msm, || msm(points, &h[..points.len()], &advance));
    drop(h);

    let advance = progress.step("witness MSMs", (queries.len() - 1) * key.layout.aux);
    let mut sums =
        timed(&mut timings.witness_msms, || witness_sums(key, queries, input, &advance))?;
    sums.g1.insert(Query::H, h_sum);
    Ok(sums)
}

/// The values of the rows in A and in B, padded with zeros to `domain`.
fn rows(input: ProofInput<'_>, domain: usize) -> Result<[Vec<Scalar>; 2], Error> {
    let [mut a, mut b] = [(); 2].map(|()| vec![Scalar::ZERO; domain]);
    match input {
        ProofInput::Assigned(assignment) => {
            a[..assignment.shape.rows].copy_from_slice(assignment.a());
            b[..assignment.shape.rows].copy_from_slice(assignment.b());
        }
        ProofInput::Compiled(circuit, witness) => {
            circuit.compiled().evaluate(Matrix::A, witness, &mut a)?;
            circuit.compiled().evaluate(Matrix::B, witness, &mut b)?;
        }
    }
    Ok([a, b])
}

/// The quotient's coefficients, in natural order.
fn coefficients(mut a: Vec<Scalar>, mut b: Vec<Scalar>, advance: &dyn Fn(usize)) -> Vec<Scalar> {
    quotient(&mut a, &mut b, advance);
    b.par_iter_mut().enumerate().for_each(|(i, h)| *h = a[reverse(i, a.len().ilog2())]);
    b
}

/// The scalars for a derived key's H: `(a - u)·slope(b) + b·slope(a)`. Its L makes up the rest of the quotient.
fn derived_scalars(
    mut a: Vec<Scalar>,
    b: &[Scalar],
    shift: &Shift,
    advance: &dyn Fn(usize),
) -> Vec<Scalar> {
    let mut first_term = b.to_vec();
    slope(&mut first_term);
    (&mut first_term, &a).into_par_iter().enumerate().for_each(|(row, (term, a))| {
        *term *= if shift.get(row) { a - Scalar::ONE } else { *a };
    });
    advance(2);
    slope(&mut a);
    (&mut a, b, first_term).into_par_iter().for_each(|(a, b, first_term)| *a = *a * b + first_term);
    advance(2);
    a
}

/// The sums of those `queries` that go over the witness.
pub(super) fn witness_sums(
    key: &Key,
    queries: &[Query],
    input: ProofInput<'_>,
    advance: &(dyn Fn(usize) + Sync),
) -> Result<Sums, Error> {
    Ok(Sums {
        g1: sums_in_group(key, &key.g1, queries, input, advance)?,
        g2: sums_in_group(key, &key.g2, queries, input, advance)?,
    })
}

fn sums_in_group<G: Curve>(
    key: &Key,
    group: &BTreeMap<Query, Points<G>>,
    queries: &[Query],
    input: ProofInput<'_>,
    advance: &(dyn Fn(usize) + Sync),
) -> Result<BTreeMap<Query, G::Curve>, Error> {
    let mut sums = BTreeMap::new();
    for &query in queries {
        if let (Some(points), Some(columns)) = (group.get(&query), key.layout.columns(query)) {
            let used = columns.bits(input.densities());
            let points = points.on_host()?;
            sums.insert(
                query,
                witness_msm(points, &used.inputs, &used.aux, input.witness(), advance),
            );
        }
    }
    Ok(sums)
}
