//! A worker's own memory: the inputs that it uploads, and the results that it fetches, outside the lock.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};

use super::plan::{Plan, Rows, WitnessPass};
use super::results::Results;
use crate::Error;
use crate::base::threads::in_parallel;
use crate::driver::{Arena, Event, Span, Stream};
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
    /// Proof `i`'s witness takes its turn in the one at `i` modulo their number.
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
        let (rows, places) = (rows.collect(), plan.staged_witnesses());
        let witness = |place| plan.witness(arena, (place..plan.proofs.len()).step_by(places));
        Self {
            masks,
            shift,
            rows,
            witnesses: (0..places).map(witness).collect(),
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
                return Err(section.judge_report(index as usize));
            }
        }
        Ok(())
    }

    /// Uploads all but the witnesses of later rounds. `key` and `inputs` are those that the plan was made for.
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
        upload_witnesses(stream, &self.witnesses, inputs)?;
        stream.wait()
    }

    /// Runs `work` while a thread uploads the witnesses of later rounds. `inputs` are those that need a quotient.
    pub(super) fn while_uploading_the_rest<T>(
        &self,
        stream: &mut Stream,
        inputs: &[ProofInput<'_>],
        work: impl FnOnce(&LaterWitnesses) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let places = &self.witnesses[..];
        let (free, freed) = mpsc::channel::<Event>();
        let (done, uploaded) = mpsc::channel();
        let upload_all = move || {
            let stream = &*stream;
            for (round, event) in inputs.chunks(places.len()).skip(1).zip(freed) {
                done.send(event.wait().and_then(|()| upload_witnesses(stream, places, round))).ok();
            }
        };
        thread::scope(|scope| {
            // Dropping it ends the thread, also after an error.
            let later = LaterWitnesses { free, uploaded };
            if (1..inputs.len()).contains(&places.len()) {
                let thread = thread::Builder::new().name("cuzk-upload".into());
                thread.spawn_scoped(scope, upload_all).map_err(Error::Thread)?;
            }
            work(&later)
        })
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
            let (g1, g2) = (g1(), g2());
            // G2's sums take as long as all of G1's, and a lone proof has threads to spare.
            let mut sums = Vec::from_iter(proofs.map(|_| Sums::default()));
            let in_each_group = sums.iter_mut().enumerate().flat_map(|(proof, Sums { g1, g2 })| {
                [(proof, Totals::G2(g2)), (proof, Totals::G1(g1))]
            });
            in_parallel(Vec::from_iter(in_each_group).into_iter(), |own| {
                own.for_each(|(proof, totals)| match totals {
                    Totals::G1(totals) => *totals = g1.totals(proof),
                    Totals::G2(totals) => *totals = g2.totals(proof),
                });
                Ok(())
            })?;
            Ok(sums)
        })
    }
}

fn upload_witnesses(
    stream: &Stream,
    places: &[CardWitness<'_>],
    inputs: &[ProofInput<'_>],
) -> Result<(), Error> {
    places.iter().zip(inputs).try_for_each(|(place, input)| place.upload(stream, input.witness()))
}

/// The kernels' end of the thread that uploads each later round's witnesses, behind the MSMs of the round before.
pub(super) struct LaterWitnesses {
    /// Each event is the point from which the staged witnesses are free.
    free: mpsc::Sender<Event>,
    uploaded: mpsc::Receiver<Result<(), Error>>,
}

impl LaterWitnesses {
    /// Lets the next round's witnesses come, once the kernels that are queued on `stream` are done.
    pub(super) fn release(&self, stream: &Stream) -> Result<(), Error> {
        // There is no thread after the last round.
        self.free.send(stream.mark()?).ok();
        Ok(())
    }

    /// Waits for the next round's witnesses.
    pub(super) fn wait(&self) -> Result<(), Error> {
        self.uploaded.recv().map_err(|_| Error::Stopped)?
    }
}

/// Where a proof's sums in one group go.
enum Totals<'a> {
    G1(&'a mut BTreeMap<Query, G1Projective>),
    G2(&'a mut BTreeMap<Query, G2Projective>),
}
