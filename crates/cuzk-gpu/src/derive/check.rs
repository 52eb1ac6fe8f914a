//! Checks every point of a derived key against the original, by MSMs over random vectors.
//!
//! The transform's matrix is symmetric, so `⟨idft(v), dft(x)⟩ = ⟨v, x⟩` for any vectors. Write `ramp` for the
//! multiplication of entry `k` by `k / n`. Then for any `x` and any `w`:
//!
//! ```text
//! ⟨Q, dft x⟩     = ⟨H, x⟩
//! ⟨for_c, dft x⟩ = ⟨H, ramp x⟩
//! ⟨for_b, dft x⟩ = ⟨Q∘u, dft ramp x⟩
//! ⟨L' - L, w⟩    = ⟨for_b, Bw⟩ - ⟨for_c, Cw⟩
//! ```
//!
//! Each of `x` and `w` is the powers of a random scalar, so the transforms have closed forms and every tile can be
//! checked alone. One random combination of the four is summed. By the lemma of Schwartz and Zippel, a wrong point
//! of G1 passes with a chance below 2^-220.
//!
//! A device that computes nothing would find that sum to be zero too. So each MSM has one more term, which is random,
//! and which the host takes out again.

use std::ops::Range;

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_synth::Matrix;
use cuzk_synth::internal::{Entry, Powers};
use ff::Field;
use group::Group;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::fold::Fold;
use crate::Error;
use crate::base::threads::on_threads;
use crate::key::{DerivedFile, Query, Section, Shift};
use crate::math::domain::{fill_geometric_sums, inverse_power_of_two, root_of_unity};
use crate::prover::Prover;

/// Scalars that a CPU thread computes at a time.
const SCALARS_PER_TASK: usize = 1 << 12;

/// The vectors that are compared, and the random scalars by which they are.
pub(super) struct Check<'a> {
    prover: &'a Prover,
    original_h: &'a Section,
    fold: &'a Fold<'a>,
    h: Section,
    l: Section,
    shift: Shift,
    /// `x` is the powers of this.
    rho: Scalar,
    x: Powers,
    /// `w` is these powers from the first on, so that no equation has a known weight.
    w: Powers,
    weight_of_c: Scalar,
    weight_of_b: Scalar,
}

impl<'a> Check<'a> {
    pub(super) fn new(
        prover: &'a Prover,
        original_h: &'a Section,
        fold: &'a Fold<'a>,
        key: &DerivedFile,
    ) -> Result<Self, Error> {
        let [rho, sigma, weight_of_b, weight_of_c] =
            [(); 4].map(|()| Scalar::random(rand::rngs::OsRng));
        let l = Section::of_blocks(key.l.clone(), Query::L);
        Ok(Self {
            prover,
            original_h,
            fold,
            h: Section::of_blocks(key.h.clone(), Query::H),
            shift: key.read_shift()?,
            rho,
            x: Powers::new(rho, fold.tiling.domain),
            w: Powers::new(sigma, l.count),
            l,
            weight_of_c,
            weight_of_b,
        })
    }

    /// The number of tiles that [`Self::run`] counts.
    pub(super) fn tiles(&self) -> usize {
        self.h.count.max(self.l.count).div_ceil(self.fold.tiling.tile)
    }

    /// Fails unless the equations hold. `advance` hears of each tile.
    pub(super) fn run(&self, workers: usize, advance: &(dyn Fn() + Sync)) -> Result<(), Error> {
        let tiling = self.fold.tiling;
        let total = Mutex::new(G1Projective::identity());
        on_threads(workers, 0..self.tiles(), |tiles| {
            for tile in tiles {
                let of_rows = self.sum_of_rows(tiling.row(tile, self.h.count))?;
                let of_columns = self.sum_of_columns(tiling.row(tile, self.l.count))?;
                *total.lock() += of_rows + of_columns;
                advance();
            }
            Ok(())
        })?;
        if total.into_inner().is_identity().into() { Ok(()) } else { Err(Error::Underived) }
    }

    /// The terms of `L' - L` in these columns.
    fn sum_of_columns(&self, columns: Range<usize>) -> Result<G1Projective, Error> {
        let original = self.fold.original(columns.clone())?;
        let w = |column| self.w.get(column + 1);
        let scalars = columns.clone().into_par_iter().map(w).collect();
        Ok(self.msm(&self.l, columns, w)? - self.masked_msm(original, scalars)?)
    }

    /// The terms of H, Q, `for_b` and `for_c` in these rows.
    fn sum_of_rows(&self, rows: Range<usize>) -> Result<G1Projective, Error> {
        let n = self.h.count;
        let over_n = inverse_power_of_two(n.ilog2());
        let omega = Powers::new(root_of_unity(n.ilog2()), n);
        let vanishing = self.x.get(n) - Scalar::ONE;
        // A random scalar is no root of unity.
        let over_vanishing = vanishing.invert().unwrap_or(Scalar::ZERO);
        let mut dft_x = vec![Scalar::ZERO; rows.len()];
        dft_x.par_chunks_mut(SCALARS_PER_TASK).enumerate().for_each(|(task, out)| {
            let first = rows.start + task * SCALARS_PER_TASK;
            fill_geometric_sums(vanishing, self.rho, omega.get(1), first, out);
        });
        let dft_x = |row: usize| dft_x[row - rows.start];
        // With y = ρω^row, dft x is (y^n - 1) / (y - 1). This is y / n times its derivative.
        let dft_ramp_x = |row: usize| {
            let y = self.rho * omega.get(row);
            (vanishing + Scalar::ONE - y * dft_x(row) * over_n) * dft_x(row) * over_vanishing
        };

        let of_q = self.msm(&self.h, rows.clone(), |row| match self.shift.get(row) {
            true => dft_x(row) - self.weight_of_b * dft_ramp_x(row),
            false => dft_x(row),
        })?;
        let ramp = self.weight_of_c * over_n;
        let in_original = rows.start.min(n - 1)..rows.end.min(n - 1);
        let of_h = self.msm(self.original_h, in_original, |k| {
            self.x.get(k) * (Scalar::ONE + ramp * Scalar::from(k as u64))
        })?;
        let bw = self.product(Matrix::B, rows.clone());
        let of_b = self.msm(&self.fold.for_b, rows.clone(), |row| {
            self.weight_of_b * dft_x(row) - bw[row - rows.start]
        })?;
        let cw = self.product(Matrix::C, rows.clone());
        let of_c = self.msm(&self.fold.for_c, rows.clone(), |row| {
            self.weight_of_c * dft_x(row) + cw[row - rows.start]
        })?;
        Ok(of_q - of_h + of_b + of_c)
    }

    /// These rows of `matrix` times `w`.
    fn product(&self, matrix: Matrix, rows: Range<usize>) -> Vec<Scalar> {
        let circuit = self.fold.circuit;
        let entries = circuit.entries(matrix, rows.clone(), 0..self.l.count);
        let term = |entry: &Entry| {
            circuit.coefficients[entry.coefficient as usize] * self.w.get(entry.column as usize + 1)
        };
        let mut values = vec![Scalar::ZERO; rows.len()];
        values.par_chunks_mut(SCALARS_PER_TASK).enumerate().for_each(|(task, out)| {
            let first = rows.start + task * SCALARS_PER_TASK;
            let start = entries.partition_point(|entry| (entry.row as usize) < first);
            for entry in &entries[start..] {
                let Some(value) = out.get_mut(entry.row as usize - first) else { break };
                *value += term(entry);
            }
        });
        values
    }

    fn msm(
        &self,
        points: &Section,
        range: Range<usize>,
        scalar: impl Fn(usize) -> Scalar + Send + Sync,
    ) -> Result<G1Projective, Error> {
        let points: Vec<G1Affine> = points.decode(range.clone(), &|_| Ok(()))?;
        self.masked_msm(points, range.into_par_iter().map(scalar).collect())
    }

    /// An MSM in which the device's answer is never zero.
    fn masked_msm(
        &self,
        mut points: Vec<G1Affine>,
        mut scalars: Vec<Scalar>,
    ) -> Result<G1Projective, Error> {
        let (point, scalar) = (G1Projective::generator(), Scalar::random(rand::rngs::OsRng));
        points.push(point.into());
        scalars.push(scalar);
        Ok(self.prover.msm_g1(&points, &scalars)? - point * scalar)
    }
}
