//! Vector-matrix products, which key generation needs.

use bellperson::Index;
use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::layout::{Instance, Layout, MINUS_ONE, ONE};
use crate::slices::split;

/// Instances handled before their imports' shares are added in. It bounds the temporary memory.
const WAVE: usize = 256;

impl Layout {
    /// For A, B and C: each column's entries, weighted by row and summed. Inputs come first, then
    /// the aux variables. `weights(first_row, out)` writes the weights of consecutive rows.
    pub fn column_sums(&self, weights: impl Fn(usize, &mut [Scalar]) + Sync) -> [Vec<Scalar>; 3] {
        let (inputs, columns) = (self.shape.inputs, self.shape.inputs + self.shape.aux);
        let mut sums: [Vec<Scalar>; 3] =
            std::array::from_fn(|_| rayon::iter::repeat_n(Scalar::ZERO, columns).collect());
        for wave in self.instances.chunks(WAVE) {
            let first = inputs + wave[0].first_aux;
            let [a, b, c] = sums.each_mut().map(|sums| {
                split(&mut sums[first..], wave.iter().map(|i| self.templates[i.template].aux))
            });
            let imported: Vec<[Vec<Scalar>; 3]> = (wave, a, b, c)
                .into_par_iter()
                .map(|(instance, a, b, c)| self.instance_sums(instance, &weights, [a, b, c]))
                .collect();
            for (instance, shares) in wave.iter().zip(imported) {
                for (sums, shares) in sums.iter_mut().zip(shares) {
                    for (import, share) in instance.imports.iter().zip(shares) {
                        match import.index() {
                            Index::Input(index) => sums[index] += share,
                            Index::Aux(index) => sums[inputs + index] += share,
                        }
                    }
                }
            }
        }
        sums
    }

    /// Adds to the sums of the instance's `own` variables, and returns its imports' shares.
    fn instance_sums(
        &self,
        instance: &Instance,
        weights: impl Fn(usize, &mut [Scalar]),
        mut own: [&mut [Scalar]; 3],
    ) -> [Vec<Scalar>; 3] {
        let template = &self.templates[instance.template];
        let mut row_weights = vec![Scalar::ZERO; template.rows()];
        weights(instance.first_row, &mut row_weights);
        std::array::from_fn(|matrix| {
            let mut imported = vec![Scalar::ZERO; instance.imports.len()];
            for (row, weight) in row_weights.iter().enumerate() {
                for term in template.matrices[matrix].row(row) {
                    let sum = match (term.slot as usize).checked_sub(template.aux) {
                        Some(import) => &mut imported[import],
                        None => &mut own[matrix][term.slot as usize],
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
