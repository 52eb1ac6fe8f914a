//! One batch of proofs on the card: what is staged outside the lock, and what is computed under it.

use std::sync::Arc;

use blstrs::{G1Affine, G2Affine};

use super::card::Card;
use super::context::Context;
use super::laps::{Laps, Stage};
use super::memory::Arena;
use super::ntt::Ntt;
use super::plan::Plan;
use super::queries::Queries;
use super::results::Results;
use super::rows::{Rows, Vector, upload_rows};
use super::stream::Stream;
use super::witness::{CardWitness, Masks};
use crate::Error;
use crate::assembly::Sums;
use crate::prover::Source;

/// A worker's own memory: its inputs and its results. In a tight plan the inputs come later.
pub(super) struct Staged<'a> {
    plan: Plan<'a>,
    pub(super) masks: Masks<'a>,
    pub(super) witnesses: Vec<CardWitness<'a>>,
    /// For each source, A and B if they are uploaded.
    pub(super) rows: Vec<Option<[Vector<'a>; 2]>>,
    pub(super) g1: Results<'a, G1Affine>,
    pub(super) g2: Results<'a, G2Affine>,
}

fn witnesses<'a>(arena: &mut Arena<'a>, plan: &Plan<'_>, are_here: bool) -> Vec<CardWitness<'a>> {
    let sources = plan.sources.iter().filter(|_| are_here);
    sources.map(|source| CardWitness::new(arena, source.witness())).collect()
}

fn upload_witnesses(
    stream: &Stream,
    plan: &Plan<'_>,
    witnesses: &[CardWitness<'_>],
) -> Result<(), Error> {
    witnesses
        .iter()
        .zip(plan.sources)
        .try_for_each(|(to, source)| to.upload(stream, source.witness()))
}

impl<'a> Staged<'a> {
    pub(super) fn new(
        context: &Arc<Context>,
        arena: &mut Arena<'a>,
        plan: &Plan<'a>,
    ) -> Result<Self, Error> {
        let (n, count) = (plan.key.domain(), plan.sources.len());
        let masks = match plan.sources[0] {
            Source::Assigned(assignment) => {
                Masks::new(arena.take(Masks::words(&assignment.densities)))
            }
            Source::Compiled(circuit, _) => circuit.on(context)?.masks(),
        };
        let are_uploaded =
            |source: &Source<'_>| matches!(source, Source::Assigned(_)) && !plan.is_tight;
        let rows = plan
            .sources
            .iter()
            .map(|source| are_uploaded(source).then(|| [arena.take(n), arena.take(n)]));
        // In each piece, a query has an MSM for each proof and one for all their ones.
        let for_query = plan.pieces * (count + 1);
        Ok(Self {
            plan: *plan,
            masks,
            rows: rows.collect(),
            witnesses: witnesses(arena, plan, !plan.is_tight),
            g1: Results::new(arena, 4 * for_query),
            g2: Results::new(arena, for_query),
        })
    }

    pub(super) fn upload(&self, stream: &Stream) -> Result<(), Error> {
        self.g1.clear(stream)?;
        self.g2.clear(stream)?;
        if let Source::Assigned(assignment) = self.plan.sources[0] {
            self.masks.upload(stream, &assignment.densities)?;
        }
        for (source, rows) in self.plan.sources.iter().zip(&self.rows) {
            if let (Source::Assigned(assignment), Some(rows)) = (source, rows) {
                upload_rows(stream, assignment, *rows)?;
            }
        }
        upload_witnesses(stream, &self.plan, &self.witnesses)?;
        stream.wait()
    }

    /// Fetches what [`Work::run`] left. The function finishes each proof's five MSMs, and needs no card.
    pub(super) fn fetch(
        &self,
        stream: &Stream,
    ) -> Result<impl FnOnce() -> Vec<Sums> + use<>, Error> {
        let (count, g1, g2) =
            (self.plan.sources.len(), self.g1.fetch(stream)?, self.g2.fetch(stream)?);
        Ok(move || {
            let both = g1.totals(count).into_iter().zip(g2.totals(count));
            both.map(|([h, l, a, b_g1], [.., b_g2])| Sums { h, l, a, b_g1, b_g2 }).collect()
        })
    }
}

/// The memory that the workers share. Each step reuses what the steps before it no longer need.
pub(super) struct Work<'a> {
    /// Those of a tight plan.
    witnesses: Vec<CardWitness<'a>>,
    queries: Queries<'a>,
    rows: Vec<Rows<'a>>,
}

impl<'a> Work<'a> {
    pub(super) fn new(
        context: &Context,
        arena: &mut Arena<'a>,
        staged: &Staged<'a>,
    ) -> Result<Self, Error> {
        let (plan, start) = (&staged.plan, *arena);
        let witnesses = witnesses(arena, plan, plan.is_tight);
        let queries = Queries::new(context, arena, plan)?;
        let rows = (0..plan.sources.len()).map(|owner| {
            let mut own = start;
            Rows::new(context, &mut own, plan, staged, owner).inspect(|_| arena.cover(own))
        });
        Ok(Self { witnesses, queries, rows: rows.collect::<Result<_, _>>()? })
    }

    /// Queues every kernel of the batch, without letting the card run dry.
    ///
    /// # Safety
    ///
    /// `staged` must be the one given to `new`, and be uploaded. Its sources must fit the key, and a
    /// witness must fit its circuit.
    pub(super) unsafe fn run(
        &self,
        card: &Card,
        laps: &Laps<'_>,
        ntt: &Ntt<'_>,
        staged: &Staged<'_>,
    ) -> Result<(), Error> {
        let mut witnesses = &staged.witnesses[..];
        if staged.plan.is_tight {
            witnesses = &self.witnesses;
            laps.begin(Stage::Upload, None)?;
            upload_witnesses(laps.stream, &staged.plan, witnesses)?;
        }
        laps.begin(Stage::Preparation, None)?;
        witnesses.iter().try_for_each(|witness| witness.rank(laps.stream))?;
        // SAFETY: the witnesses are ranked, and the caller vouches for the rest.
        unsafe {
            self.queries.run(card, laps, staged, witnesses)?;
            self.rows.iter().try_for_each(|rows| rows.run(card, laps, ntt, staged))
        }
    }
}
