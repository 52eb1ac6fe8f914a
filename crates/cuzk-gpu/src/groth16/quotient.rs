//! From one proof's rows to the scalars of its MSM over H.

use blstrs::Scalar;
use cuzk_synth::Matrix;

use super::batch::Batch;
use super::plan::{Plan, ThirdVector, WitnessPass};
use super::staging::RowValues;
use crate::Error;
use crate::base::timings::Stage;
use crate::driver::{Arena, Span};
use crate::kernels::{CardMatrices, CardWitness, NonzeroMask, PackedScalars, Vector, Weights};
use crate::proof::inputs::ProofInput;

/// A third vector on the host passes over the link in this many parts.
const PARTS: usize = 128;

/// The working memory of one proof's quotient.
pub(super) struct Quotient<'a> {
    pub(super) proof: usize,
    rows: RowValues<'a>,
    /// The third vector, or one part of it if that is on the host.
    scratch: Vector<'a>,
    /// Room for the witness, unless that is staged. With the third vector on the host, it is where B's rows will go.
    witness: Option<CardWitness<'a>>,
    /// There for a derived key, many of whose scalars are zero.
    mask: Option<NonzeroMask<'a>>,
}

impl<'a> Quotient<'a> {
    /// Its scalars will be in the `uploaded` rows, or else in `result`. What it takes from `arena` is free once it
    /// has run.
    pub(super) fn new(
        arena: &mut Arena<'a>,
        plan: Plan<'_>,
        proof: usize,
        result: Vector<'a>,
        mask: Option<NonzeroMask<'a>>,
        uploaded: Option<RowValues<'a>>,
    ) -> Self {
        let n = plan.layout.domain;
        let mut for_witness = *arena;
        let rows = uploaded.unwrap_or_else(|| RowValues { a: result, b: arena.take(n) });
        let scratch = arena.take(match plan.third_vector {
            ThirdVector::OnCard => n,
            ThirdVector::Evaluated => 0,
            ThirdVector::OnHost => n.div_ceil(PARTS),
        });
        if plan.third_vector != ThirdVector::OnHost {
            for_witness = *arena;
        }
        let is_unstaged = plan.witness_pass == WitnessPass::Unstaged;
        let witness = is_unstaged.then(|| plan.witness(&mut for_witness, [proof].into_iter()));
        arena.cover(for_witness);
        Self { proof, rows, scratch, witness, mask }
    }

    /// Where [`Self::run`] leaves its scalars. For a ceremony's key they are H's coefficients in bit-reversed order.
    /// For a derived key they are `(a - u)·slope(b) + b·slope(a)` for each row, divided by the slopes' scale, and
    /// [packed](Self::packed).
    pub(super) fn scalars(&self) -> Vector<'a> {
        self.rows.a
    }

    /// The scalars, if they are for a derived key.
    pub(super) fn packed(&self) -> Option<PackedScalars<'a>> {
        self.mask.map(|mask| PackedScalars::new(self.scalars(), mask))
    }

    /// Queues the quotient.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`, and this proof's staged witness ranked.
    pub(super) unsafe fn run(&self, batch: &Batch<'_, '_>) -> Result<(), Error> {
        // SAFETY: the caller vouches for the batch.
        unsafe { self.compute(batch) }?;
        let Some(packed) = self.packed() else { return Ok(()) };
        batch.timer.begin(Stage::HMsm, Some(self.proof))?;
        packed.pack(batch.stream)
    }

    /// Queues the quotient's scalars, without packing them.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`, and this proof's staged witness ranked.
    unsafe fn compute(&self, batch: &Batch<'_, '_>) -> Result<(), Error> {
        let Batch { stream, ntt, staged, timer, .. } = batch;
        let RowValues { a, b } = self.rows;
        if batch.plan.third_vector == ThirdVector::OnHost {
            let mut on_host = batch.card.staging.take(a.len())?;
            // SAFETY: the caller vouches for the batch.
            unsafe { self.fill_rows_through_host(batch, &mut on_host) }?;
            timer.begin(Stage::Quotient, Some(self.proof))?;
            return match staged.shift {
                None => self.divide_through_host(batch, &mut on_host),
                Some(shift) => self.weigh_slopes_through_host(batch, shift, &on_host),
            };
        }
        let compiled = self.ready_witness(batch)?;
        if let Some((matrices, witness)) = compiled {
            // SAFETY: the witness is ranked, and the caller vouches that it fits its circuit.
            unsafe {
                matrices.evaluate(stream, Matrix::A, witness, a)?;
                matrices.evaluate(stream, Matrix::B, witness, b)?;
            }
        }
        timer.begin(Stage::Quotient, Some(self.proof))?;
        let Some(shift) = staged.shift else { return ntt.quotient(a, b, self.scratch) };
        let by_a_less_u = Some(Weights { factor: a, shift: Some(shift), addend: None });
        match compiled.filter(|_| batch.plan.third_vector == ThirdVector::Evaluated) {
            Some((matrices, witness)) => {
                ntt.slope(b, by_a_less_u, b)?;
                ntt.slope(a, None, a)?;
                timer.begin(Stage::Matrices, Some(self.proof))?;
                // SAFETY: the witness is ranked, and the caller vouches that it fits its circuit.
                unsafe { matrices.weigh(stream, Matrix::B, witness, a, b) }
            }
            None => {
                ntt.slope(b, by_a_less_u, self.scratch)?;
                let by_b = Weights { factor: b, shift: None, addend: Some(self.scratch) };
                ntt.slope(a, Some(by_b), a)
            }
        }
    }

    /// On the compiled route, the proof's matrices and its ranked witness on the card. It begins their stage.
    fn ready_witness<'s>(
        &'s self,
        batch: &'s Batch<'_, '_>,
    ) -> Result<Option<(&'s CardMatrices, &'s CardWitness<'s>)>, Error> {
        let Batch { stream, timer, .. } = *batch;
        let Some(circuit) = batch.circuits[self.proof] else { return Ok(None) };
        let witness = match &self.witness {
            Some(own) => {
                timer.begin(Stage::Upload, Some(self.proof))?;
                own.upload(stream, batch.inputs[self.proof].witness())?;
                own.rank(stream)?;
                own
            }
            None => &batch.staged.witnesses[self.proof % batch.staged.witnesses.len()],
        };
        timer.begin(Stage::Matrices, Some(self.proof))?;
        Ok(Some((&circuit.on(stream.context())?.matrices, witness)))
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
        on_host: &mut [Scalar],
    ) -> Result<(), Error> {
        let Batch { stream, timer, .. } = *batch;
        let RowValues { a, b } = self.rows;
        if let ProofInput::Assigned(assignment) = batch.inputs[self.proof] {
            timer.begin(Stage::Upload, Some(self.proof))?;
            return self.rows.upload(stream, assignment);
        }
        let Some((matrices, witness)) = self.ready_witness(batch)? else { return Ok(()) };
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
