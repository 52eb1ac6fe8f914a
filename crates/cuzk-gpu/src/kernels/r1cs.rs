//! Launches `cuda/r1cs.cuh`: a compiled circuit's A and B on the card, times a witness.

use std::cmp::Reverse;
use std::sync::Arc;

use bellperson::Index;
use blstrs::Scalar;
use cuzk_synth::Matrix;
use cuzk_synth::internal::{Layout, Term};

use super::launch::{Agreement, BLOCK};
use super::witness::{CardWitness, first_aux_column};
use crate::Error;
use crate::driver::{Address, Buffer, Context, Grid, Span, Stream, arguments};

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("sizeof(Term)", size_of::<Term>()),
    ("sizeof(Row)", size_of::<Row>()),
    ("sizeof(Tile)", size_of::<Tile>()),
    ("sizeof(Matrix)", size_of::<MatrixArguments>()),
];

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

pub(crate) struct CardMatrices {
    tiles: Buffer<Tile>,
    a: CardMatrix,
    b: CardMatrix,
    imports: Buffer<u32>,
    coefficients: Buffer<Scalar>,
    rows: usize,
}

impl CardMatrices {
    pub(crate) fn new(context: &Arc<Context>, layout: &Layout) -> Result<Self, Error> {
        let (tiles, imports) = tiles_and_imports(layout);
        Ok(Self {
            tiles: Buffer::from_slice(context, &tiles)?,
            a: upload_matrix(context, layout, Matrix::A)?,
            b: upload_matrix(context, layout, Matrix::B)?,
            imports: Buffer::from_slice(context, &imports)?,
            coefficients: Buffer::from_slice(context, &layout.coefficients)?,
            rows: layout.shape.rows,
        })
    }

    /// The bytes that these matrices take on a card.
    pub(crate) fn bytes_for(layout: &Layout) -> usize {
        let Layout { coefficients, templates, instances, .. } = layout;
        let shared = templates.iter().map(|template| {
            let terms =
                [Matrix::A, Matrix::B].map(|one| &template.matrices[one as usize].terms[..]);
            2 * template.rows() * size_of::<Row>() + terms.map(size_of_val).iter().sum::<usize>()
        });
        let own = instances.iter().map(|instance| {
            templates[instance.template].rows().div_ceil(BLOCK) * size_of::<Tile>()
                + instance.imports.len() * size_of::<u32>()
        });
        shared.chain(own).sum::<usize>() + size_of_val(&coefficients[..])
    }

    pub(crate) fn size_in_bytes(&self) -> usize {
        let spans = [
            self.a.rows.span().bytes(),
            self.a.terms.span().bytes(),
            self.b.rows.span().bytes(),
            self.b.terms.span().bytes(),
            self.tiles.span().bytes(),
            self.imports.span().bytes(),
            self.coefficients.span().bytes(),
        ];
        spans.iter().map(|span| span.len()).sum()
    }

    /// Queues the product of A or B with `witness`, padded with zeros.
    ///
    /// # Safety
    ///
    /// `witness` must be ranked, and have this circuit's numbers of inputs and aux variables.
    pub(crate) unsafe fn evaluate(
        &self,
        stream: &Stream,
        matrix: Matrix,
        witness: &CardWitness<'_>,
        out: Span<'_, Scalar>,
    ) -> Result<(), Error> {
        stream.fill(out.skip(self.rows), 0)?;
        let arguments = arguments![self.arguments(matrix), witness.arguments(), out.address()];
        // SAFETY: there is a tile for each block, `skip` has checked that every row fits `out`, and each
        // slot leads to a column of the circuit, which the caller says the witness has.
        unsafe { stream.launch("r1cs_product", self.grid(), arguments) }
    }

    /// Queues `values = values · rows + addend`, for the rows of A or B. Past the last row it writes zeros.
    ///
    /// # Safety
    ///
    /// `witness` must be ranked, and have this circuit's numbers of inputs and aux variables.
    pub(crate) unsafe fn weigh(
        &self,
        stream: &Stream,
        matrix: Matrix,
        witness: &CardWitness<'_>,
        values: Span<'_, Scalar>,
        addend: Span<'_, Scalar>,
    ) -> Result<(), Error> {
        stream.fill(values.skip(self.rows), 0)?;
        let addend = addend.first(self.rows).address();
        let arguments =
            arguments![self.arguments(matrix), witness.arguments(), values.address(), addend];
        // SAFETY: there is a tile for each block, `skip` and `first` have checked that every row fits both
        // vectors, and each slot leads to a column of the circuit, which the caller says the witness has.
        unsafe { stream.launch("r1cs_weigh", self.grid(), arguments) }
    }

    fn grid(&self) -> Grid {
        Grid::covering(self.tiles.span().len() * BLOCK, BLOCK)
    }

    fn arguments(&self, matrix: Matrix) -> MatrixArguments {
        let matrix = match matrix {
            Matrix::A => &self.a,
            Matrix::B => &self.b,
            Matrix::C => unreachable!("no quotient reads C"),
        };
        MatrixArguments {
            tiles: self.tiles.span().address(),
            rows: matrix.rows.span().address(),
            terms: matrix.terms.span().address(),
            imports: self.imports.span().address(),
            coefficients: self.coefficients.span().address(),
        }
    }
}

/// Both matrices list the templates' rows in the same ranges, so they share their tiles.
fn tiles_and_imports(layout: &Layout) -> (Vec<Tile>, Vec<u32>) {
    let first_aux = first_aux_column(layout.shape.inputs);
    let sizes = layout.templates.iter().map(|template| template.rows());
    let first_listed: Vec<usize> =
        sizes.scan(0, |total, rows| Some(std::mem::replace(total, *total + rows))).collect();
    let mut tiles = Vec::new();
    let mut imports = Vec::new();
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
    let mut rows = Vec::new();
    let mut terms = Vec::new();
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
