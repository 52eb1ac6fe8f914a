//! A compiled circuit's A and B on the card, in the layout of `cuda/r1cs.cuh`.

use std::cmp::Reverse;
use std::sync::Arc;

use bellperson::Index;
use blstrs::Scalar;
use cuzk_synth::internal::{Layout, Term};
use cuzk_synth::{CompiledCircuit, Matrix};

use super::context::Context;
use super::memory::{Address, Buffer, Span};
use super::stream::{BLOCK, Grid, Stream, arguments};
use super::witness::{CardWitness, Masks, first_aux_column};
use crate::Error;

#[repr(C)]
struct Row {
    index: u32,
    first_term: u32,
    end_term: u32,
}

#[repr(C)]
struct Tile {
    first_listed: u32,
    listed: u32,
    first_row: u32,
    first_column: u32,
    own: u32,
    first_import: u32,
}

#[repr(C)]
struct MatrixArguments {
    tiles: Address,
    rows: Address,
    terms: Address,
    imports: Address,
    coefficients: Address,
}

struct CardMatrix {
    rows: Buffer<Row>,
    terms: Buffer<Term>,
}

pub(crate) struct CardCircuit {
    tiles: Buffer<Tile>,
    matrices: [CardMatrix; 2],
    imports: Buffer<u32>,
    coefficients: Buffer<Scalar>,
    masks: Buffer<u64>,
    rows: usize,
}

impl CardCircuit {
    pub(crate) fn new(context: &Arc<Context>, circuit: &CompiledCircuit) -> Result<Self, Error> {
        let layout = circuit.layout();
        let (tiles, imports) = tiles_and_imports(layout);
        let masks = Buffer::new(context, Masks::words(circuit.densities()))?;
        Masks::new(masks.span()).upload(&Stream::new(context)?, circuit.densities())?;
        Ok(Self {
            tiles: Buffer::from_slice(context, &tiles)?,
            matrices: [
                upload_matrix(context, layout, Matrix::A)?,
                upload_matrix(context, layout, Matrix::B)?,
            ],
            imports: Buffer::from_slice(context, &imports)?,
            coefficients: Buffer::from_slice(context, &layout.coefficients)?,
            masks,
            rows: layout.shape.rows,
        })
    }

    /// What [`new`](Self::new) would allocate.
    pub(crate) fn bytes_for(circuit: &CompiledCircuit) -> usize {
        let Layout { coefficients, templates, instances, .. } = circuit.layout();
        let shared = templates.iter().map(|template| {
            let terms =
                [Matrix::A, Matrix::B].map(|one| &template.matrices[one as usize].terms[..]);
            2 * template.rows() * size_of::<Row>() + terms.map(size_of_val).iter().sum::<usize>()
        });
        let own = instances.iter().map(|instance| {
            templates[instance.template].rows().div_ceil(BLOCK) * size_of::<Tile>()
                + instance.imports.len() * size_of::<u32>()
        });
        shared.chain(own).sum::<usize>()
            + size_of_val(&coefficients[..])
            + Masks::words(circuit.densities()) * size_of::<u64>()
    }

    pub(crate) fn size_in_bytes(&self) -> usize {
        let [a, b] =
            self.matrices.each_ref().map(|m| [m.rows.span().bytes(), m.terms.span().bytes()]);
        let shared = [
            self.tiles.span().bytes(),
            self.imports.span().bytes(),
            self.coefficients.span().bytes(),
            self.masks.span().bytes(),
        ];
        a.iter().chain(&b).chain(&shared).map(|span| span.len()).sum()
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        self.tiles.context()
    }

    pub(super) fn masks(&self) -> Masks<'_> {
        Masks::new(self.masks.span())
    }

    /// Queues the product of A or B with `witness`, padded with zeros.
    ///
    /// # Safety
    ///
    /// `witness` must be ranked, and have this circuit's numbers of inputs and aux variables.
    pub(super) unsafe fn evaluate(
        &self,
        stream: &Stream,
        matrix: Matrix,
        witness: &CardWitness<'_>,
        out: Span<'_, Scalar>,
    ) -> Result<(), Error> {
        stream.fill(out.skip(self.rows), 0)?;
        let matrix = &self.matrices[matrix as usize];
        let matrix = MatrixArguments {
            tiles: self.tiles.span().address(),
            rows: matrix.rows.span().address(),
            terms: matrix.terms.span().address(),
            imports: self.imports.span().address(),
            coefficients: self.coefficients.span().address(),
        };
        let grid = Grid::covering(self.tiles.span().len() * BLOCK, BLOCK);
        let arguments = arguments![matrix, witness.arguments(0), out.address()];
        // SAFETY: there is a tile for each block, `skip` has checked that every row fits `out`, and each
        // slot leads to a column of the circuit, which the caller says the witness has.
        unsafe { stream.launch("r1cs_product", grid, arguments) }
    }
}

/// Both matrices list the templates' rows in the same ranges, so they share their tiles.
fn tiles_and_imports(layout: &Layout) -> (Vec<Tile>, Vec<u32>) {
    let first_aux = first_aux_column(layout.shape.inputs);
    let sizes = layout.templates.iter().map(|template| template.rows());
    let first_listed: Vec<usize> =
        sizes.scan(0, |total, rows| Some(std::mem::replace(total, *total + rows))).collect();
    let (mut tiles, mut imports) = (Vec::new(), Vec::new());
    for instance in &layout.instances {
        let template = &layout.templates[instance.template];
        tiles.extend((0..template.rows()).step_by(BLOCK).map(|first| Tile {
            first_listed: (first_listed[instance.template] + first) as u32,
            listed: (template.rows() - first).min(BLOCK) as u32,
            first_row: instance.first_row as u32,
            first_column: (first_aux + instance.first_aux) as u32,
            own: template.aux as u32,
            first_import: imports.len() as u32,
        }));
        imports.extend(instance.imports.iter().map(|import| match import.index() {
            Index::Input(index) => index as u32,
            Index::Aux(index) => (first_aux + index) as u32,
        }));
    }
    (tiles, imports)
}

fn upload_matrix(
    context: &Arc<Context>,
    layout: &Layout,
    matrix: Matrix,
) -> Result<CardMatrix, Error> {
    let (mut rows, mut terms) = (Vec::new(), Vec::new());
    for template in &layout.templates {
        let sparse = &template.matrices[matrix as usize];
        let mut order: Vec<usize> = (0..template.rows()).collect();
        order.sort_by_key(|&row| Reverse(sparse.row(row).len()));
        for index in order {
            let first_term = terms.len() as u32;
            terms.extend_from_slice(sparse.row(index));
            let end_term = u32::try_from(terms.len())
                .map_err(|_| cuzk_synth::Error::TooLarge(layout.shape))?;
            rows.push(Row { index: index as u32, first_term, end_term });
        }
    }
    Ok(CardMatrix {
        rows: Buffer::from_slice(context, &rows)?,
        terms: Buffer::from_slice(context, &terms)?,
    })
}
