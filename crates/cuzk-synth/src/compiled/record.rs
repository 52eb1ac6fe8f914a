//! The constraint system that records a circuit and cuts it into templates.
//!
//! Rows wait in `pending` until a large enough namespace closes. Cuts thus depend on the gadgets and
//! not on their position, and the same gadget gives the same template wherever it stands.

use std::ops::Range;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;
use rustc_hash::FxHashMap;

use super::layout::{Import, Layout, MINUS_ONE, ONE, Sparse, Template, Term};
use crate::shape::is_allocated;
use crate::witness::limbs;
use crate::{Error, Shape};

/// A namespace with this many rows is a block of its own. Smaller blocks would spend more on their
/// lists of imports than sharing saves.
const MIN_BLOCK_ROWS: usize = 2048;
/// A circuit without namespaces is still cut, so that its blocks can be evaluated in parallel.
const MAX_BLOCK_ROWS: usize = 1 << 17;

/// A namespace at the depth that the caller asked about.
pub(super) struct Section {
    pub(super) instances: Range<usize>,
    pub(super) start: Shape,
    pub(super) end: Shape,
}

pub(super) struct Recorder {
    /// The blocks so far. Its shape counts no pending row or variable.
    layout: Layout,
    /// Everything so far.
    position: Shape,
    /// Rows that are in no block yet. Here a term's slot is an [`Import`].
    pending: [Sparse; 3],
    /// Where each open namespace began.
    open: Vec<Shape>,
    coefficients: FxHashMap<[u64; 4], u32>,
    templates: FxHashMap<Template, usize>,
    section_depth: Option<usize>,
    sections: Vec<Section>,
    /// Each variable that was used before it was allocated, with the first such row.
    early_uses: FxHashMap<Index, usize>,
}

impl Recorder {
    pub(super) fn run<C: Circuit<Scalar>>(
        circuit: C,
        section_depth: Option<usize>,
    ) -> Result<(Layout, Vec<Section>), Error> {
        let position = Shape { rows: 0, inputs: 1, aux: 0 };
        let (one, minus_one) = (Scalar::ONE, -Scalar::ONE);
        let mut recorder = Self {
            layout: Layout {
                shape: position,
                coefficients: vec![one, minus_one],
                templates: Vec::new(),
                instances: Vec::new(),
                blocks: Vec::new(),
            },
            position,
            pending: Default::default(),
            open: Vec::new(),
            coefficients: FxHashMap::from_iter([
                (limbs(&one), ONE),
                (limbs(&minus_one), MINUS_ONE),
            ]),
            templates: FxHashMap::default(),
            section_depth,
            sections: Vec::new(),
            early_uses: FxHashMap::default(),
        };
        circuit.synthesize(&mut recorder)?;
        let Shape { inputs, aux, .. } = recorder.position;
        let unallocated = recorder
            .early_uses
            .drain()
            .filter(|&(variable, _)| !is_allocated(variable, inputs, aux));
        if let Some((variable, row)) = unallocated.min_by_key(|&(_, row)| row) {
            return Err(Error::Unallocated { row, variable });
        }
        recorder.cut(recorder.position);
        recorder.layout.shape.inputs = recorder.position.inputs;
        Ok((recorder.layout, recorder.sections))
    }

    fn push_row(&mut self, matrix: usize, lc: &LinearCombination<Scalar>) {
        for (Variable(variable), value) in lc.iter() {
            let key = limbs(value);
            if key == [0; 4] {
                continue;
            }
            if !is_allocated(variable, self.position.inputs, self.position.aux) {
                self.early_uses.entry(variable).or_insert(self.position.rows);
            }
            let coefficient = *self.coefficients.entry(key).or_insert_with(|| {
                self.layout.coefficients.push(*value);
                self.layout.coefficients.len() as u32 - 1
            });
            let slot = Import::new(variable).0;
            self.pending[matrix].terms.push(Term { slot, coefficient });
        }
        self.pending[matrix].end_row();
    }

    /// Makes a block of the pending rows and variables before `end`.
    fn cut(&mut self, end: Shape) {
        let rows = end.rows - self.layout.shape.rows;
        let own = self.layout.shape.aux..end.aux;
        if rows == 0 && own.is_empty() {
            return;
        }
        let mut matrices = self.pending.each_mut().map(|matrix| take_rows(matrix, rows));
        let (mut imports, mut import_slots) = (Vec::new(), FxHashMap::default());
        for term in matrices.iter_mut().flat_map(|matrix| &mut matrix.terms) {
            let variable = Import(term.slot);
            term.slot = match variable.index() {
                Index::Aux(index) if own.contains(&index) => index - own.start,
                _ => *import_slots.entry(variable).or_insert_with(|| {
                    imports.push(variable);
                    own.len() + imports.len() - 1
                }),
            } as u32;
        }
        let template = Template { aux: own.len(), matrices };
        let known = &mut self.layout.templates;
        let index = *self.templates.entry(template).or_insert_with_key(|template| {
            known.push(template.clone());
            known.len() - 1
        });
        self.layout.push(index, imports);
    }

    fn at_section_depth(&self) -> bool {
        self.section_depth == Some(self.open.len())
    }
}

/// Removes the first `rows` rows from `matrix` and returns them.
fn take_rows(matrix: &mut Sparse, rows: usize) -> Sparse {
    let count = matrix.starts[rows];
    let starts = matrix.starts[..=rows].to_vec();
    matrix.starts.drain(..rows);
    matrix.starts.iter_mut().for_each(|start| *start -= count);
    let terms = matrix.terms.drain(..count as usize).collect();
    Sparse { starts, terms }
}

impl ConstraintSystem<Scalar> for Recorder {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.position.aux += 1;
        Ok(Variable(Index::Aux(self.position.aux - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.position.inputs += 1;
        Ok(Variable(Index::Input(self.position.inputs - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        self.push_row(0, &a(LinearCombination::zero()));
        self.push_row(1, &b(LinearCombination::zero()));
        self.push_row(2, &c(LinearCombination::zero()));
        self.position.rows += 1;
        if self.position.rows - self.layout.shape.rows >= MAX_BLOCK_ROWS {
            self.cut(self.position);
        }
    }

    fn push_namespace<NR, N>(&mut self, _: N) {
        self.open.push(self.position);
        if self.at_section_depth() {
            self.cut(self.position);
            let (next, start) = (self.layout.instances.len(), self.position);
            self.sections.push(Section { instances: next..next, start, end: start });
        }
    }

    fn pop_namespace(&mut self) {
        let is_section = self.at_section_depth();
        let Some(start) = self.open.pop() else { return };
        let done = self.layout.shape;
        if is_section || self.position.rows - start.rows.max(done.rows) >= MIN_BLOCK_ROWS {
            if start.rows >= done.rows && start.aux >= done.aux {
                self.cut(start);
            }
            self.cut(self.position);
        }
        if is_section && let Some(section) = self.sections.last_mut() {
            section.instances.end = self.layout.instances.len();
            section.end = self.position;
        }
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
