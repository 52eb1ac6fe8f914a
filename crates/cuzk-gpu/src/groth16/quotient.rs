//! From one proof's rows to the scalars of its MSM over H.

use blstrs::Scalar;
use cuzk_synth::Matrix;

use super::batch::Batch;
use super::plan::Plan;
use super::staging::RowValues;
use crate::Error;
use crate::driver::{Arena, Span};
use crate::inputs::ProofInput;
use crate::kernels::{CardWitness, Vector, Weights};
use crate::timings::Stage;

/// With two vectors, a third passes between the card and the host in this many parts.
const PARTS: usize = 128;

/// The working memory of one proof's quotient.
pub(super) struct Quotient<'a> {
    proof: usize,
    rows: RowValues<'a>,
    /// A third vector, or in a low-memory plan one part of it.
    scratch: Vector<'a>,
    /// In a low-memory plan, room for the witness where B's rows will go.
    witness: Option<CardWitness<'a>>,
}

impl<'a> Quotient<'a> {
    /// The result lives in `arena`'s memory, or in the `uploaded` rows. All else lies beyond that, in memory that
    /// the next step reuses. Returns an arena that covers it.
    pub(super) fn new(
        arena: &mut Arena<'a>,
        plan: Plan<'_>,
        proof: usize,
        uploaded: Option<RowValues<'a>>,
    ) -> (Self, Arena<'a>) {
        let n = plan.layout.domain;
        let a = uploaded.map_or_else(|| arena.take(n), |rows| rows.a);
        let mut for_witness = *arena;
        let witness = plan.low_memory.then(|| plan.witness(&mut for_witness, proof));
        let mut reach = *arena;
        let b = uploaded.map_or_else(|| reach.take(n), |rows| rows.b);
        let scratch = reach.take(if plan.low_memory { n.div_ceil(PARTS) } else { n });
        reach.cover(for_witness);
        (Self { proof, rows: RowValues { a, b }, scratch, witness }, reach)
    }

    /// Queues the quotient, and returns where its scalars will be. For a ceremony's key they are H's coefficients
    /// in bit-reversed order. For a derived key they are `(a - u)·slope(b) + b·slope(a)` for each row, divided
    /// by the slopes' scale.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`, and its staged witnesses ranked.
    pub(super) unsafe fn run(&self, batch: &Batch<'_, '_>) -> Result<Vector<'a>, Error> {
        let RowValues { a, b } = self.rows;
        if let Some(witness) = &self.witness {
            let mut on_host = batch.card.staging.take(a.len())?;
            // SAFETY: the caller vouches for the batch.
            unsafe { self.fill_rows_through_host(batch, witness, &mut on_host) }?;
            batch.timer.begin(Stage::Quotient, Some(self.proof))?;
            match batch.staged.shift {
                None => self.divide_through_host(batch, &mut on_host)?,
                Some(shift) => self.weigh_slopes_through_host(batch, shift, &on_host)?,
            }
            return Ok(a);
        }
        if let ProofInput::Compiled(circuit, _) = batch.inputs[self.proof] {
            let matrices = &circuit.on(&batch.card.context)?.matrices;
            let witness = &batch.staged.witnesses[self.proof];
            batch.timer.begin(Stage::Matrices, Some(self.proof))?;
            // SAFETY: the caller vouches that the witness is ranked and fits its circuit.
            unsafe {
                matrices.evaluate(batch.stream, Matrix::A, witness, a)?;
                matrices.evaluate(batch.stream, Matrix::B, witness, b)?;
            }
        }
        batch.timer.begin(Stage::Quotient, Some(self.proof))?;
        let Batch { ntt, staged, .. } = batch;
        match staged.shift {
            None => ntt.quotient(a, b, self.scratch)?,
            shift @ Some(_) => {
                ntt.slope(b, Some(Weights { factor: a, shift, addend: None }), self.scratch)?;
                ntt.slope(
                    a,
                    Some(Weights { factor: b, shift: None, addend: Some(self.scratch) }),
                    a,
                )?;
            }
        }
        Ok(a)
    }

    /// Fills both vectors of rows. Evaluated rows of B wait `on_host` while the witness has their place, and
    /// stay there.
    ///
    /// # Safety
    ///
    /// The proof's witness must fit its circuit.
    unsafe fn fill_rows_through_host(
        &self,
        batch: &Batch<'_, '_>,
        witness: &CardWitness<'_>,
        on_host: &mut [Scalar],
    ) -> Result<(), Error> {
        let Batch { stream, timer, .. } = *batch;
        let RowValues { a, b } = self.rows;
        timer.begin(Stage::Upload, Some(self.proof))?;
        let (circuit, values) = match batch.inputs[self.proof] {
            ProofInput::Assigned(assignment) => return self.rows.upload(stream, assignment),
            ProofInput::Compiled(circuit, values) => (circuit, values),
        };
        let matrices = &circuit.on(stream.context())?.matrices;
        witness.upload(stream, values)?;
        timer.begin(Stage::Matrices, Some(self.proof))?;
        witness.rank(stream)?;
        // SAFETY: the witness is ranked, and the caller vouches for its size.
        unsafe {
            matrices.evaluate(stream, Matrix::B, witness, a)?;
            stream.download(a, on_host)?;
            matrices.evaluate(stream, Matrix::A, witness, a)?;
        }
        stream.upload(b, on_host)
    }

    /// The six transforms, with the products on the domain `on_host` in place of a third vector.
    fn divide_through_host(
        &self,
        batch: &Batch<'_, '_>,
        on_host: &mut [Scalar],
    ) -> Result<(), Error> {
        let Batch { stream, ntt, .. } = batch;
        let RowValues { a, b } = self.rows;
        let part = self.scratch;
        for (first, products) in (0..).step_by(part.len()).zip(on_host.chunks_mut(part.len())) {
            ntt.multiply(a.skip(first), b.skip(first), None, part)?;
            stream.download(part, products)?;
        }
        ntt.onto_coset(a)?;
        ntt.onto_coset(b)?;
        ntt.multiply(a, b, None, a)?;
        stream.upload(b, on_host)?;
        ntt.forward(b)?;
        ntt.divide(a, None, b)
    }

    /// The four transforms, with B's rows on the host in place of a third vector. `evaluated` has those rows,
    /// unless the proof's assignment does.
    fn weigh_slopes_through_host(
        &self,
        batch: &Batch<'_, '_>,
        shift: Span<'_, u64>,
        evaluated: &[Scalar],
    ) -> Result<(), Error> {
        let Batch { stream, ntt, .. } = batch;
        let RowValues { a, b } = self.rows;
        let part = self.scratch;
        ntt.slope(b, Some(Weights { factor: a, shift: Some(shift), addend: None }), b)?;
        ntt.slope(a, None, a)?;
        let rows_of_b = match batch.inputs[self.proof] {
            ProofInput::Assigned(assignment) => assignment.b(),
            ProofInput::Compiled(..) => evaluated,
        };
        for (first, rows) in (0..).step_by(part.len()).zip(rows_of_b.chunks(part.len())) {
            let out = a.skip(first).first(rows.len());
            stream.upload(part, rows)?;
            ntt.multiply(out, part, Some(b.skip(first)), out)?;
        }
        // Past the last row both factors are zero.
        stream.fill(a.skip(rows_of_b.len()), 0)
    }
}
