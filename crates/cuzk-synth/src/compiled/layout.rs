use std::ops::Range;

use bellperson::Index;
use blstrs::Scalar;
use serde::{Deserialize, Serialize};

use crate::{Bits, Densities, Error, Matrix, Shape};

/// Where 1 is among the coefficients.
pub const ONE: u32 = 0;
/// Where -1 is among the coefficients.
pub const MINUS_ONE: u32 = 1;

/// A variable in 32 bits: its index, with the top bit set for an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Import(pub(super) u32);

impl Import {
    const INPUT: u32 = 1 << 31;

    pub(super) fn new(index: Index) -> Self {
        match index {
            Index::Input(index) => Self(index as u32 | Self::INPUT),
            Index::Aux(index) => Self(index as u32),
        }
    }

    /// The variable.
    #[inline]
    pub fn index(self) -> Index {
        match self.0.checked_sub(Self::INPUT) {
            Some(input) => Index::Input(input as usize),
            None => Index::Aux(self.0 as usize),
        }
    }
}

/// A nonzero entry of a template's matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[repr(C)]
pub struct Term {
    /// Below the template's `aux`, one of the block's own variables. From there on, an import.
    pub slot: u32,
    /// An index into [`Layout::coefficients`].
    pub coefficient: u32,
}

/// A matrix in compressed sparse row form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sparse {
    /// Where each row's terms start, and then their total.
    pub starts: Vec<u32>,
    /// The terms, row by row.
    pub terms: Vec<Term>,
}

impl Default for Sparse {
    fn default() -> Self {
        Self { starts: vec![0], terms: Vec::new() }
    }
}

impl Sparse {
    /// The terms of one row.
    #[inline]
    pub fn row(&self, row: usize) -> &[Term] {
        &self.terms[self.starts[row] as usize..self.starts[row + 1] as usize]
    }

    pub(super) fn end_row(&mut self) {
        self.starts.push(self.terms.len() as u32);
    }
}

/// A block of rows that does not depend on its place in the circuit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template {
    /// The number of aux variables that the block allocates.
    pub aux: usize,
    /// A, B and C.
    pub matrices: [Sparse; 3],
}

impl Template {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.matrices[0].starts.len() - 1
    }
}

/// One use of a template.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    /// An index into [`Layout::templates`].
    pub template: usize,
    /// The block's first row in the circuit.
    pub first_row: usize,
    /// The first aux variable that the block allocates.
    pub first_aux: usize,
    /// The inputs and the earlier aux variables that it uses.
    pub imports: Vec<Import>,
}

impl Instance {
    /// The variable in `slot` of `template`.
    #[inline]
    pub(super) fn variable(&self, template: &Template, slot: u32) -> Index {
        match (slot as usize).checked_sub(template.aux) {
            Some(import) => self.imports[import].index(),
            None => Index::Aux(self.first_aux + slot as usize),
        }
    }
}

/// A compiled circuit as plain data. The instances cover the rows and the aux variables, in order.
#[derive(Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The size of the whole.
    pub shape: Shape,
    /// Each distinct nonzero coefficient.
    pub coefficients: Vec<Scalar>,
    /// Each distinct block.
    pub templates: Vec<Template>,
    /// The circuit, block by block.
    pub instances: Vec<Instance>,
    /// The rows of each block that the caller named as repeating.
    pub(super) blocks: Vec<Range<usize>>,
}

impl Layout {
    /// A variable's place among the inputs followed by the aux variables.
    #[inline]
    pub(super) fn column(&self, variable: Index) -> usize {
        match variable {
            Index::Input(index) => index,
            Index::Aux(index) => self.shape.inputs + index,
        }
    }

    /// Appends a block whose own variables and rows follow those so far.
    pub(super) fn push(&mut self, template: usize, imports: Vec<Import>) {
        let (first_row, first_aux) = (self.shape.rows, self.shape.aux);
        self.instances.push(Instance { template, first_row, first_aux, imports });
        self.shape.rows += self.templates[template].rows();
        self.shape.aux += self.templates[template].aux;
    }

    /// Appends `input · 0 = 0` for each input, which makes the inputs' polynomials independent.
    pub(super) fn append_input_rows(&mut self) -> Result<(), Error> {
        let inputs = 0..self.shape.inputs;
        let mut template = Template::default();
        for slot in inputs.clone() {
            let term = Term { slot: slot as u32, coefficient: ONE };
            template.matrices[0].terms.push(term);
            template.matrices.iter_mut().for_each(Sparse::end_row);
        }
        self.templates.push(template);
        let imports = inputs.map(|index| Import::new(Index::Input(index))).collect();
        self.push(self.templates.len() - 1, imports);
        check_size(self.shape)
    }

    pub(super) fn densities(&self) -> Densities {
        let (_, a_aux) = self.used(Matrix::A);
        let (b_inputs, b_aux) = self.used(Matrix::B);
        Densities { a_aux, b_inputs, b_aux }
    }

    /// The inputs and the aux variables that appear in `matrix`.
    fn used(&self, matrix: Matrix) -> (Bits, Bits) {
        let slots_used = |template: &Template| {
            let (mut own, mut imported) = (Bits::repeat(false, template.aux), Vec::new());
            for term in &template.matrices[matrix as usize].terms {
                match (term.slot as usize).checked_sub(template.aux) {
                    Some(import) => imported.push(import),
                    None => own.set(term.slot as usize),
                }
            }
            imported.sort_unstable();
            imported.dedup();
            (own, imported)
        };
        let by_template: Vec<_> = self.templates.iter().map(slots_used).collect();
        let (mut inputs, mut aux) = (Bits::repeat(false, self.shape.inputs), Bits::default());
        for instance in &self.instances {
            let (own, imported) = &by_template[instance.template];
            aux.append(own);
            for &import in imported {
                match instance.imports[import].index() {
                    Index::Input(index) => inputs.set(index),
                    Index::Aux(index) => aux.set(index),
                }
            }
        }
        (inputs, aux)
    }
}

pub(super) fn check_size(shape: Shape) -> Result<(), Error> {
    match shape.rows.max(shape.inputs.saturating_add(shape.aux)) < Import::INPUT as usize {
        true => Ok(()),
        false => Err(Error::TooLarge(shape)),
    }
}
