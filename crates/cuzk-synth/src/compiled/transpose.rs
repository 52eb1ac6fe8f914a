//! Vector-matrix products, which key generation needs.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::layout::{Instance, Layout, MINUS_ONE, ONE};
use crate::Matrix;
use crate::slices::split;

/// Instances handled before their imports' shares are added in. It bounds the temporary memory.
const WAVE: usize = 256;

impl Layout {
    /// For each of `matrices`: each column's entries, weighted by row and summed. Inputs come first, then
    /// the aux variables. `weights(first_row, out)` writes the weights of consecutive rows.
    pub fn column_sums<const N: usize>(
        &self,
        matrices: [Matrix; N],
        weights: impl Fn(usize, &mut [Scalar]) + Sync,
    ) -> [Vec<Scalar>; N] {
        let inputs = self.shape.inputs;
        let zeros = |_| rayon::iter::repeat_n(Scalar::ZERO, inputs + self.shape.aux).collect();
        let mut sums: [Vec<Scalar>; N] = matrices.map(zeros);
        for wave in self.instances.chunks(WAVE) {
            let first = inputs + wave[0].first_aux;
            let lengths = wave.iter().map(|instance| self.templates[instance.template].aux);
            let mut parts =
                sums.each_mut().map(|sums| split(&mut sums[first..], lengths.clone()).into_iter());
            let own = Vec::from_iter(
                wave.iter().map(|_| parts.each_mut().map(|parts| parts.next().unwrap_or_default())),
            );
            let imported: Vec<[Vec<Scalar>; N]> = (wave, own)
                .into_par_iter()
                .map(|(instance, own)| self.instance_sums(instance, matrices, &weights, own))
                .collect();
            drop(parts);
            for (instance, shares) in wave.iter().zip(imported) {
                for (sums, shares) in sums.iter_mut().zip(shares) {
                    for (import, share) in instance.imports.iter().zip(shares) {
                        sums[self.column(import.index())] += share;
                    }
                }
            }
        }
        sums
    }

    /// Adds to the sums of the instance's `own` variables, and returns its imports' shares.
    fn instance_sums<const N: usize>(
        &self,
        instance: &Instance,
        matrices: [Matrix; N],
        weights: impl Fn(usize, &mut [Scalar]),
        mut own: [&mut [Scalar]; N],
    ) -> [Vec<Scalar>; N] {
        let template = &self.templates[instance.template];
        let mut row_weights = vec![Scalar::ZERO; template.rows()];
        weights(instance.first_row, &mut row_weights);
        std::array::from_fn(|index| {
            let mut imported = vec![Scalar::ZERO; instance.imports.len()];
            for (row, weight) in row_weights.iter().enumerate() {
                for term in template.matrices[matrices[index] as usize].row(row) {
                    let sum = match (term.slot as usize).checked_sub(template.aux) {
                        Some(import) => &mut imported[import],
                        None => &mut own[index][term.slot as usize],
                    };
                    match term.coefficient {
                        ONE => *sum += weight,
                        MINUS_ONE => *sum -= weight,
                        other => *sum += self.coefficients[other as usize] * weight,
                    }
                }
            }
            imported
        })
    }
}
