//! From one proof's rows to the scalars of its MSM over H.

use blstrs::Scalar;
use cuzk_synth::Matrix;

use super::batch::Batch;
use super::plan::Plan;
use super::staging::RowValues;
use crate::Error;
use crate::driver::Arena;
use crate::inputs::ProofInput;
use crate::kernels::{CardWitness, Vector};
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

    /// Queues the quotient, and returns where H's coefficients will be, in bit-reversed order.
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
            self.divide_through_host(batch, &mut on_host)?;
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
        batch.ntt.quotient(a, b, self.scratch)?;
        Ok(a)
    }

    /// Fills both vectors of rows. B's wait `on_host` for as long as the witness has their place.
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
        batch.timer.begin(Stage::Quotient, Some(self.proof))?;
        for (first, products) in (0..).step_by(part.len()).zip(on_host.chunks_mut(part.len())) {
            ntt.multiply(a.skip(first), b.skip(first), part)?;
            stream.download(part, products)?;
        }
        ntt.onto_coset(a)?;
        ntt.onto_coset(b)?;
        ntt.multiply(a, b, a)?;
        stream.upload(b, on_host)?;
        ntt.forward(b)?;
        ntt.divide(a, None, b)
    }
}
