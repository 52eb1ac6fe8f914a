//! The MSMs over a batch's witnesses, which share one pass over L, A and B.

use std::collections::BTreeMap;
use std::ops::Range;

use blstrs::{G1Affine, G2Affine, Scalar};

use super::batch::Batch;
use super::chunks::ColumnChunk;
use super::plan::Plan;
use super::results::{PartialSums, Results};
use crate::Error;
use crate::base::timings::Stage;
use crate::driver::{Arena, Span};
use crate::kernels::{CardWitness, Counts, Msm, Pairing, PeriodicMsm, RankedMask, Scalars};
use crate::key::{Columns, Query};
use crate::math::curve::{Curve, GroupId};
use crate::math::windows::Windows;

/// A batch's MSMs over the wide variables of a chunk run as one if they have no more scalars than this in all. Apart,
/// each is too small to fill a card, and pays for the latency of its last kernels.
const MOST_SCALARS_TOGETHER: usize = 1 << 25;

/// The working memory of the MSMs over the witnesses. The queries take turns with it.
pub(super) struct WitnessMsms<'a> {
    g1: BTreeMap<Query, QueryMsms<'a, G1Affine>>,
    g2: BTreeMap<Query, QueryMsms<'a, G2Affine>>,
}

impl<'a> WitnessMsms<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>) -> Self {
        let start = *arena;
        let g1 = QueryMsms::of_group(start, arena, plan);
        let g2 = QueryMsms::of_group(start, arena, plan);
        Self { g1, g2 }
    }

    /// About how many products in the base field take as long as the MSMs over a chunk of `query`.
    pub(super) fn products(&self, query: Query) -> f64 {
        match query.group() {
            GroupId::G1 => self.g1[&query].products,
            GroupId::G2 => self.g2[&query].products,
        }
    }

    /// Queues every witness's MSM over the `points` that `query` has in a `chunk`.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`, and the chunk must be that plan's.
    /// `witnesses` must be those of its inputs, uploaded and ranked.
    pub(super) unsafe fn run(
        &self,
        batch: &Batch<'_, '_>,
        query: Query,
        chunk: ColumnChunk<'_>,
        points: Span<'_, u8>,
        witnesses: &[CardWitness<'_>],
    ) -> Result<(), Error> {
        let g1 = GroupPass { batch, witnesses, results: &batch.staged.g1 };
        let g2 = GroupPass { batch, witnesses, results: &batch.staged.g2 };
        // SAFETY: the caller vouches for the batch, the chunk and the witnesses.
        unsafe {
            match query.group() {
                GroupId::G1 => self.g1[&query].run(&g1, chunk, points),
                GroupId::G2 => self.g2[&query].run(&g2, chunk, points),
            }
        }
    }
}

fn queries_in(plan: Plan<'_>, group: GroupId) -> impl Iterator<Item = (Query, Columns)> {
    plan.witness_queries().filter(move |(query, _)| query.group() == group)
}

/// What the MSMs in one group read and write.
struct GroupPass<'a, 'b, G: Curve> {
    batch: &'a Batch<'a, 'b>,
    witnesses: &'a [CardWitness<'a>],
    results: &'a Results<'b, G>,
}

impl<G: Curve> GroupPass<'_, '_, G> {
    /// All work in G2 is timed as one stage.
    fn begin(&self, stage: Stage, proof: Option<usize>) -> Result<(), Error> {
        let stage = if G::GROUP == GroupId::G2 { Stage::BG2 } else { stage };
        self.batch.timer.begin(stage, proof)
    }
}

/// The working memory of one query.
struct QueryMsms<'a, G> {
    query: Query,
    columns: Columns,
    mask_ranks: Counts<'a>,
    method: Method<'a, G>,
    msm: Msm<'a, G>,
    /// How many proofs `msm` serves in one run.
    proofs_per_run: usize,
    /// The work of the largest chunk, as [`Msm::products`] counts it.
    products: f64,
}

enum Method<'a, G> {
    /// Zeros are skipped, ones are summed, and only the wide variables go through Pippenger's method.
    /// `wide_points` has a row for each proof of a run. With `repeats`, a run is one proof.
    Split {
        ones: Box<Msm<'a, G>>,
        wide_points: Span<'a, u32>,
        repeats: Option<Box<PeriodicMsm<'a, G>>>,
    },
    /// Every variable goes through Pippenger's method.
    Plain { scalars: Span<'a, Scalar> },
}

impl<'a, G: Curve> QueryMsms<'a, G> {
    /// Each of the group's queries takes its memory from `start` on, and `reach` then covers the most of them.
    fn of_group(start: Arena<'a>, reach: &mut Arena<'a>, plan: Plan<'_>) -> BTreeMap<Query, Self> {
        let one = |(query, columns)| {
            let mut arena = start;
            let msms = Self::new(&mut arena, plan, query, columns);
            reach.cover(arena);
            (query, msms)
        };
        queries_in(plan, G::GROUP).map(one).collect()
    }

    fn new(arena: &mut Arena<'a>, plan: Plan<'_>, query: Query, columns: Columns) -> Self {
        let most =
            |of: &dyn Fn(ColumnChunk<'_>) -> usize| plan.column_chunks().map(of).max().unwrap_or(0);
        let points = most(&|chunk| chunk.points(columns).len());
        let mask_ranks = Counts::new(arena, most(&|chunk| chunk.words().len()) + 1);
        if plan.plain_witness_msms {
            let method = Method::Plain { scalars: arena.take(points) };
            let msm = Msm::new(&plan.msm, arena, points, points);
            let products = plan.proofs.len() as f64 * msm.products;
            return Self { query, columns, mask_ranks, method, msm, proofs_per_run: 1, products };
        }

        let proofs = 0..plan.proofs.len();
        let most_of_a_proof = |of: &dyn Fn(ColumnChunk<'_>, usize) -> Range<usize>| {
            most(&|chunk| proofs.clone().map(|proof| of(chunk, proof).len()).max().unwrap_or(0))
        };
        let elements = most_of_a_proof(&|chunk, proof| chunk.elements(proof));
        let before_repeats = most_of_a_proof(&|chunk, proof| chunk.before_repeats(proof));
        let bits = most(&|chunk| {
            proofs.clone().map(|proof| 64 * chunk.words().len() - chunk.elements(proof).len()).sum()
        });
        // The ones are done with before the wide variables start, so the two share their memory.
        let mut for_ones = *arena;
        let patterns = Windows::for_patterns(proofs.len());
        let ones =
            Msm::with_windows(&plan.msm, &mut for_ones, patterns, 1, points, points.min(bits));
        let period = plan.repeats().map(|repeats| repeats.period).max();
        let run_together = period.is_none() && proofs.len() * elements <= MOST_SCALARS_TOGETHER;
        let proofs_per_run = if run_together { proofs.len() } else { 1 };
        let wide_points = arena.take(proofs_per_run * elements);
        // The repeats are summed apart from the other wide variables, and share their memory too.
        let mut for_repeats = *arena;
        let repeats = period.map(|period| {
            let scalars = plan.repeats().map(|repeats| repeats.elements.len()).max().unwrap_or(0);
            Box::new(PeriodicMsm::new(
                &plan.msm,
                &mut for_repeats,
                period,
                scalars,
                scalars.min(points),
            ))
        });
        let used = before_repeats.min(points);
        let windows = plan.msm.windows_for(used);
        let msm = Msm::with_windows(
            &plan.msm,
            arena,
            windows,
            proofs_per_run as u32,
            before_repeats,
            used,
        );
        arena.cover(for_ones);
        arena.cover(for_repeats);
        let each_run = msm.products + repeats.as_ref().map_or(0.0, |repeats| repeats.products());
        let products = ones.products + (proofs.len() / proofs_per_run) as f64 * each_run;
        let method = Method::Split { ones: Box::new(ones), wide_points, repeats };
        Self { query, columns, mask_ranks, method, msm, proofs_per_run, products }
    }

    /// # Safety
    ///
    /// The pass's batch must be as its type describes, with the plan given to `new`, and its witnesses must be
    /// uploaded and ranked. `chunk` must be one of the plan's.
    unsafe fn run(
        &self,
        pass: &GroupPass<'_, '_, G>,
        chunk: ColumnChunk<'_>,
        points: Span<'_, u8>,
    ) -> Result<(), Error> {
        let batch = pass.batch;
        let points = points.items(chunk.points(self.columns).len());
        let mask = batch.masks()?.of(self.columns);
        pass.begin(Stage::MsmPreparation, None)?;
        let mask = RankedMask::new(batch.stream, mask, chunk.words(), self.mask_ranks)?;
        // SAFETY: the inputs fit the key, so the chunk has as many points as its mask has bits. The caller
        // vouches for the plan and the witnesses.
        unsafe {
            self.sum_ones(pass, &mask, points)?;
            for first in (0..pass.witnesses.len()).step_by(self.proofs_per_run) {
                self.sum_others(pass, &mask, points, chunk, first..first + self.proofs_per_run)?;
            }
        }
        Ok(())
    }

    /// Sums, for all proofs at once, the points whose variable is one.
    ///
    /// # Safety
    ///
    /// `mask` and `points` must be those of one of the plan's chunks, and the pass's witnesses the plan's.
    unsafe fn sum_ones(
        &self,
        pass: &GroupPass<'_, '_, G>,
        mask: &RankedMask<'_>,
        points: Span<'_, G>,
    ) -> Result<(), Error> {
        let Method::Split { ones, .. } = &self.method else { return Ok(()) };
        let out = pass.results.next(self.query, PartialSums::Ones);
        // SAFETY: `first` has checked that each point has a key. A pattern is a bucket, and no wide column is
        // among the ones, so those fit their entries.
        unsafe {
            mask.write_patterns(pass.witnesses, ones.keys().first(points.len()))?;
            pass.begin(Stage::BitSums, None)?;
            ones.sum_keys(pass.batch.stream, 0..1, points, points.len(), Pairing::InOrder, out)
        }
    }

    /// Takes the MSMs of one run's `proofs` over the variables that [`Self::sum_ones`] leaves.
    ///
    /// # Safety
    ///
    /// `mask` and `points` must be those of `chunk`, which must be the plan's. The pass's witnesses must be the
    /// plan's too, and be ranked.
    unsafe fn sum_others(
        &self,
        pass: &GroupPass<'_, '_, G>,
        mask: &RankedMask<'_>,
        points: Span<'_, G>,
        chunk: ColumnChunk<'_>,
        proofs: Range<usize>,
    ) -> Result<(), Error> {
        let stream = pass.batch.stream;
        let timed_proof = (proofs.len() == 1).then_some(proofs.start);
        let room_for = |windows| {
            pass.results.next(self.query, PartialSums::Windows { windows, proofs: proofs.clone() })
        };
        pass.begin(Stage::MsmPreparation, timed_proof)?;
        match &self.method {
            Method::Split { wide_points, repeats: periodic_msm, .. } => {
                let lens = proofs.clone().map(|proof| chunk.elements(proof).len());
                let row_len = lens.max().unwrap_or(0);
                let mut lists = wide_points.first(proofs.len() * row_len);
                let mut scalars = Vec::new();
                for (row, proof) in proofs.clone().enumerate() {
                    let witness = &pass.witnesses[proof];
                    // SAFETY: the row is as long as any proof's elements in the chunk.
                    unsafe { mask.match_elements(witness, lists.skip(row * row_len)) }?;
                    scalars.push(witness.elements.slice(chunk.before_repeats(proof)));
                }
                pass.begin(Stage::TailMsms, timed_proof)?;
                if let Some((repeats, msm)) = chunk.repeats(proofs.start).zip(periodic_msm.as_ref())
                {
                    let period = pass.witnesses[proofs.start]
                        .elements
                        .slice(repeats.elements)
                        .first(repeats.period);
                    let list = lists.skip(scalars[0].len());
                    // SAFETY: a column's rank in the mask is the index of one of `points`, and no two columns have
                    // the same.
                    unsafe { msm.run(stream, points, period, list, room_for(msm.windows())) }?;
                    lists = lists.first(scalars[0].len());
                }
                if lists.len() == 0 {
                    return Ok(());
                }
                // SAFETY: a column's rank in the mask is the index of one of `points`, and no two columns have
                // the same.
                unsafe {
                    self.msm.run_listed(stream, points, &scalars, lists, room_for(self.msm.windows))
                }
            }
            Method::Plain { scalars } => {
                let scalars = scalars.first(points.len());
                // SAFETY: `first` has checked that there is a scalar for each point.
                unsafe { mask.expand(&pass.witnesses[proofs.start], scalars) }?;
                pass.begin(Stage::TailMsms, timed_proof)?;
                let out = room_for(self.msm.windows);
                // SAFETY: there is a point for each scalar.
                unsafe {
                    self.msm.run(stream, points, Scalars::all(scalars, Pairing::InOrder), out)
                }
            }
        }
    }
}
