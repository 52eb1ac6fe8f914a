//! The rows that make a variable a bit.

use bellperson::Index;
use rustc_hash::FxHashMap;

use super::layout::{Layout, MINUS_ONE, ONE, Template, Term};
use crate::{Bits, Matrix};

impl Layout {
    /// For each row, whether its A is `1 - x` and its B is `x`, for some variable `x`.
    pub fn boolean_rows(&self) -> Bits {
        let mut known = FxHashMap::default();
        let mut rows = Bits::default();
        for instance in &self.instances {
            let template = &self.templates[instance.template];
            let constant =
                instance.imports.iter().position(|import| import.index() == Index::Input(0));
            let constant = constant.map(|import| (template.aux + import) as u32);
            let own = known.entry((instance.template, constant));
            rows.append(own.or_insert_with(|| boolean_rows(template, constant)));
        }
        rows
    }
}

/// `constant` is the slot of the constant one, if the block uses it.
fn boolean_rows(template: &Template, constant: Option<u32>) -> Bits {
    let mut rows = Bits::default();
    for row in 0..template.rows() {
        let terms = |matrix: Matrix| template.matrices[matrix as usize].row(row);
        let is_boolean = match (terms(Matrix::A), terms(Matrix::B), constant) {
            (a @ [_, _], &[Term { slot, coefficient: ONE }], Some(constant)) => {
                a.contains(&Term { slot: constant, coefficient: ONE })
                    && a.contains(&Term { slot, coefficient: MINUS_ONE })
            }
            _ => false,
        };
        rows.push(is_boolean.into(), 1);
    }
    rows
}
