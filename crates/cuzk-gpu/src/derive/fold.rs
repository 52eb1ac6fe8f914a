//! Folds the quotient's linear terms into L: the transposes of B and C, times vectors of points.

use std::ops::Range;

use blstrs::G1Affine;
use cuzk_synth::Matrix;
use cuzk_synth::internal::{Entry, Layout, MINUS_ONE, ONE};
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::arithmetic::{Arithmetic, Step};
use super::tiling::Tiling;
use crate::Error;
use crate::key::Section;
use crate::math::curve::Curve;

/// Affine additions on the host that share one inversion.
const ADDITIONS_PER_TASK: usize = 1 << 10;

/// What `L' = L + Bᵀ·for_b - Cᵀ·for_c` is made from.
pub(super) struct Fold<'a> {
    pub(super) circuit: &'a Layout,
    pub(super) tiling: Tiling,
    /// The ceremony's L, which has no points for the inputs.
    pub(super) l: &'a Section,
    pub(super) for_b: Section,
    pub(super) for_c: Section,
}

impl Fold<'_> {
    /// The ceremony's points of these columns, with infinity for each input.
    pub(super) fn original(&self, columns: Range<usize>) -> Result<Vec<G1Affine>, Error> {
        let inputs = self.circuit.shape.inputs;
        let mut points: Vec<_> =
            rayon::iter::repeat_n(G1Affine::identity(), columns.len()).collect();
        let first_aux = inputs.clamp(columns.start, columns.end);
        let of_aux = &mut points[first_aux - columns.start..];
        self.l.decode_into(first_aux.saturating_sub(inputs), of_aux, &|_| Ok(()))?;
        Ok(points)
    }

    /// The points of L' for these columns.
    pub(super) fn columns(
        &self,
        arithmetic: &mut Arithmetic<'_>,
        columns: Range<usize>,
    ) -> Result<Vec<G1Affine>, Error> {
        let mut sums = self.original(columns.clone())?;
        for (matrix, vector) in [(Matrix::B, &self.for_b), (Matrix::C, &self.for_c)] {
            for tile in 0..self.tiling.rows() {
                let rows = self.tiling.row(tile, self.circuit.shape.rows);
                let mut entries = self.circuit.entries(matrix, rows, columns.clone());
                let (Some(first), Some(last)) = (entries.first(), entries.last()) else { continue };
                let rows = first.row as usize..last.row as usize + 1;
                let of_rows: Vec<G1Affine> = vector.decode(rows.clone(), &|_| Ok(()))?;
                entries.par_sort_unstable_by_key(|entry| entry.column);
                // Half a tile of terms takes no more of the card than a tile of a transform.
                for entries in entries.chunks(self.tiling.tile.div_ceil(2)) {
                    let term = |entry: &Entry| {
                        let point = of_rows[entry.row as usize - rows.start];
                        let is_negated = (entry.coefficient == MINUS_ONE) != (matrix == Matrix::C);
                        if is_negated { -point } else { point }
                    };
                    let mut terms: Vec<_> = entries.par_iter().map(term).collect();
                    self.apply_coefficients(arithmetic, entries, &mut terms)?;
                    add_to_columns(arithmetic, entries, &terms, &mut sums, columns.start)?;
                }
            }
        }
        Ok(sums)
    }

    /// Multiplies the terms whose entries' coefficients are neither 1 nor -1 by those.
    fn apply_coefficients(
        &self,
        arithmetic: &mut Arithmetic<'_>,
        entries: &[Entry],
        terms: &mut [G1Affine],
    ) -> Result<(), Error> {
        let has_factor = |&index: &usize| !matches!(entries[index].coefficient, ONE | MINUS_ONE);
        let indices: Vec<usize> = (0..entries.len()).into_par_iter().filter(has_factor).collect();
        let factor = |index: usize| self.circuit.coefficients[entries[index].coefficient as usize];
        let (mut products, factors): (Vec<_>, Vec<_>) =
            indices.par_iter().map(|&index| (terms[index], factor(index))).unzip();
        arithmetic.apply(&mut products, &[Step::Multiply(&factors)])?;
        indices.into_iter().zip(products).for_each(|(index, product)| terms[index] = product);
        Ok(())
    }
}

/// Adds each term to the sum of its entry's column. The entries are sorted by column, and `sums` starts at
/// `first_column`.
fn add_to_columns(
    arithmetic: &mut Arithmetic<'_>,
    entries: &[Entry],
    terms: &[G1Affine],
    sums: &mut [G1Affine],
    first_column: usize,
) -> Result<(), Error> {
    let mut places = Vec::new();
    let mut ends = Vec::new();
    for run in entries.chunk_by(|one, next| one.column == next.column) {
        places.push(run[0].column as usize - first_column);
        ends.push(ends.last().unwrap_or(&0) + run.len() as u32);
    }
    let mut totals = arithmetic.sum_runs(terms, &ends)?;
    let tasks =
        totals.par_chunks_mut(ADDITIONS_PER_TASK).zip(places.par_chunks(ADDITIONS_PER_TASK));
    tasks.for_each(|(totals, places)| {
        G1Affine::add_each(totals, &Vec::from_iter(places.iter().map(|&place| sums[place])));
    });
    places.into_iter().zip(totals).for_each(|(place, total)| sums[place] = total);
    Ok(())
}
