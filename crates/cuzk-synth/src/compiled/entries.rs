//! A rectangle of a matrix as a plain list.

use std::ops::Range;

use rayon::prelude::*;

use super::layout::{Instance, Layout};
use crate::Matrix;

/// A nonzero entry of a circuit's matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its row.
    pub row: u32,
    /// Its variable. The inputs come first, and then the aux variables.
    pub column: u32,
    /// An index into [`Layout::coefficients`].
    pub coefficient: u32,
}

impl Layout {
    /// The entries of `matrix` within these rows and columns, row by row.
    pub fn entries(&self, matrix: Matrix, rows: Range<usize>, columns: Range<usize>) -> Vec<Entry> {
        let end_row =
            |instance: &Instance| instance.first_row + self.templates[instance.template].rows();
        let first = self.instances.partition_point(|instance| end_row(instance) <= rows.start);
        let end = self.instances.partition_point(|instance| instance.first_row < rows.end);
        let instances = self.instances[first..end.max(first)].par_iter();
        let columns = &columns;
        let entries_of = |instance: &Instance| {
            let template = &self.templates[instance.template];
            let mut entries = Vec::new();
            for row in rows.start.max(instance.first_row)..rows.end.min(end_row(instance)) {
                for term in template.matrices[matrix as usize].row(row - instance.first_row) {
                    let column = self.column(instance.variable(template, term.slot));
                    if columns.contains(&column) {
                        let coefficient = term.coefficient;
                        entries.push(Entry { row: row as u32, column: column as u32, coefficient });
                    }
                }
            }
            entries
        };
        instances
            .filter(|instance| self.uses_any(instance, columns))
            .flat_map_iter(entries_of)
            .collect()
    }

    fn uses_any(&self, instance: &Instance, columns: &Range<usize>) -> bool {
        let first_own = self.shape.inputs + instance.first_aux;
        let end_own = first_own + self.templates[instance.template].aux;
        first_own.max(columns.start) < end_own.min(columns.end)
            || instance.imports.iter().any(|import| columns.contains(&self.column(import.index())))
    }
}
