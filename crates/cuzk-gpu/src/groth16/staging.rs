//! A worker's own memory: the inputs that it uploads, and the results that it fetches, outside the lock.

use blstrs::{G1Affine, G2Affine};

use super::plan::{Plan, Rows, WitnessPass};
use super::results::Results;
use crate::Error;
use crate::base::threads::in_parallel;
use crate::driver::{Arena, Span, Stream};
use crate::kernels::{CardWitness, Vector};
use crate::key::{Key, Masks, Query};
use crate::proof::assembly::Sums;
use crate::proof::assignment::Assignment;
use crate::proof::inputs::ProofInput;

/// The values of a proof's rows in A and in B, padded with zeros to the domain's size.
#[derive(Clone, Copy)]
pub(super) struct RowValues<'a> {
    pub(super) a: Vector<'a>,
    pub(super) b: Vector<'a>,
}

impl RowValues<'_> {
    pub(super) fn upload(self, stream: &Stream, assignment: &Assignment) -> Result<(), Error> {
        for (vector, rows) in [(self.a, assignment.a()), (self.b, assignment.b())] {
            stream.fill(vector.skip(rows.len()), 0)?;
            stream.upload(vector, rows)?;
        }
        Ok(())
    }
}

/// A batch's inputs and results. A plan whose witnesses are not staged has no rows here either.
pub(super) struct Staged<'a> {
    /// Room for the circuit's masks, unless the first proof brings a loaded circuit that has them.
    pub(super) masks: Option<Span<'a, u64>>,
    /// Room for a derived key's shift.
    pub(super) shift: Option<Span<'a, u64>>,
    /// For each proof, its rows if they are uploaded.
    pub(super) rows: Vec<Option<RowValues<'a>>>,
    pub(super) witnesses: Vec<CardWitness<'a>>,
    pub(super) g1: Results<'a, G1Affine>,
    pub(super) g2: Results<'a, G2Affine>,
    /// For each of [`Query::ALL`], the first point that has streamed and is not on the curve, or all ones.
    first_bad_points: Span<'a, u32>,
}

impl<'a> Staged<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>) -> Self {
        let layout = plan.layout;
        let is_staged = plan.witness_pass != WitnessPass::Unstaged;
        let masks = (plan.proofs[0] == Rows::Uploaded)
            .then(|| arena.take(Masks::words(layout.inputs, layout.aux)));
        let shift = layout.is_derived().then(|| arena.take(layout.domain.div_ceil(64)));
        let rows = plan.proofs.iter().map(|&rows| {
            (rows == Rows::Uploaded && is_staged)
                .then(|| RowValues { a: arena.take(layout.domain), b: arena.take(layout.domain) })
        });
        Self {
            masks,
            shift,
            rows: rows.collect(),
            witnesses: if is_staged { plan.witnesses(arena) } else { Vec::new() },
            g1: Results::new(arena, plan),
            g2: Results::new(arena, plan),
            first_bad_points: arena.take(Query::ALL.len()),
        }
    }

    pub(super) fn first_bad_point(&self, query: Query) -> Span<'a, u32> {
        self.first_bad_points.skip(Query::ALL.iter().take_while(|&&other| other != query).count())
    }

    /// Fails if a point of `key` that has streamed was not on the curve.
    pub(super) fn check_points(&self, stream: &Stream, key: &Key) -> Result<(), Error> {
        for (query, index) in Query::ALL.into_iter().zip(stream.fetch(self.first_bad_points)?) {
            if let Some(section) = key.section(query).filter(|_| index != u32::MAX) {
                return Err(section.bad_point(index as usize));
            }
        }
        Ok(())
    }

    /// `key` and `inputs` are those that the plan was made for.
    pub(super) fn upload(
        &self,
        stream: &Stream,
        key: &Key,
        inputs: &[ProofInput<'_>],
    ) -> Result<(), Error> {
        self.g1.clear(stream)?;
        self.g2.clear(stream)?;
        stream.fill(self.first_bad_points, u8::MAX)?;
        if let Some((room, shift)) = self.shift.zip(key.shift.as_ref()) {
            stream.upload(room, shift.words())?;
        }
        if let Some(masks) = self.masks {
            Masks::new(masks).upload(stream, inputs[0].densities())?;
        }
        for (input, rows) in inputs.iter().zip(&self.rows) {
            if let (ProofInput::Assigned(assignment), Some(rows)) = (input, rows) {
                rows.upload(stream, assignment)?;
            }
        }
        for (input, witness) in inputs.iter().zip(&self.witnesses) {
            witness.upload(stream, input.witness())?;
        }
        stream.wait()
    }

    /// Fetches the partial sums. The function that it returns finishes each proof's MSMs, and needs no card.
    pub(super) fn fetch(
        &self,
        stream: &Stream,
    ) -> Result<impl FnOnce() -> Result<Vec<Sums>, Error> + use<>, Error> {
        let proofs = 0..self.rows.len();
        let g1 = self.g1.fetch(stream)?;
        let g2 = self.g2.fetch(stream)?;
        Ok(move || {
            let mut sums = Vec::from_iter(proofs.map(|_| Sums::default()));
            in_parallel(sums.iter_mut().enumerate(), |own| {
                own.for_each(|(proof, sums)| {
                    *sums = Sums { g1: g1.totals(proof), g2: g2.totals(proof) }
                });
                Ok(())
            })?;
            Ok(sums)
        })
    }
}
