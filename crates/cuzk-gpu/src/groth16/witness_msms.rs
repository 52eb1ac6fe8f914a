//! The MSMs over a batch's witnesses, which share one pass over L, A and B. Each chunk of points serves the proofs in
//! groups, one group after the other.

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
use crate::kernels::{
    Counts, LARGEST_GROUP, Msm, MsmSettings, Pairing, RankedMask, Repeats, Scalars, WitnessSlice,
};
use crate::key::{Columns, Query};
use crate::math::curve::{Curve, GroupId};
use crate::math::windows::Windows;

/// A group's MSMs over the wide variables of a chunk run as one if they have no more scalars than this in all. Apart,
/// each is too small to fill a card, and pays for the latency of its last kernels.
const MOST_SCALARS_TOGETHER: usize = 1 << 25;

/// With fewer wide variables than this in a run, looking for repeats costs more than it gains.
const FEWEST_SCALARS_FOR_REPEATS: usize = 1 << 20;

/// The working memory of the MSMs over the witnesses. The queries take turns with it.
pub(super) struct WitnessMsms<'a> {
    start: Arena<'a>,
    bytes: usize,
    /// The work of each query's largest chunk, as [`Msm::products`] counts it.
    products: BTreeMap<Query, f64>,
}

/// The ways in which a step can spend memory for speed.
#[derive(Clone, Copy)]
struct Extras {
    /// As in [`MsmSettings`].
    group_entries: usize,
    sums_repeats: Option<bool>,
}

impl Extras {
    /// The extras that a plan has room for. Any others are taken where the memory of other steps happens to suffice.
    fn of(plan: Plan<'_>) -> Self {
        let sums_repeats = plan.sums_repeats.or(Some(false));
        Self { group_entries: plan.msm.group_entries, sums_repeats }
    }
}

impl<'a> WitnessMsms<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>) -> Self {
        // This aligns the start, so that a query takes as many bytes from there as from a measuring arena.
        arena.take::<u8>(0);
        let mut this = Self { start: *arena, bytes: 0, products: BTreeMap::new() };
        for (query, columns) in plan.witness_queries() {
            let (bytes, products) = match query.group() {
                GroupId::G1 => {
                    QueryMsms::<G1Affine>::measure(plan, query, columns, Extras::of(plan))
                }
                GroupId::G2 => {
                    QueryMsms::<G2Affine>::measure(plan, query, columns, Extras::of(plan))
                }
            };
            this.bytes = this.bytes.max(bytes);
            this.products.insert(query, products);
        }
        arena.take::<u8>(this.bytes);
        this
    }

    /// Lets the MSMs use all that `arena` has handed out beyond their start. Nothing that lies there may be needed
    /// again after one of their steps.
    pub(super) fn extend_to(&mut self, arena: &Arena<'a>) {
        self.bytes = arena.used() - self.start.used();
    }

    /// About how many products in the base field take as long as the MSMs over a chunk of `query`.
    pub(super) fn products(&self, query: Query) -> f64 {
        self.products[&query]
    }

    /// The working memory of a query, with as many extras as fit.
    fn quickest_that_fits<G: Curve>(
        &self,
        plan: Plan<'_>,
        query: Query,
        columns: Columns,
    ) -> QueryMsms<'a, G> {
        let wanted = [usize::MAX, plan.msm.group_entries]
            .map(|group_entries| Extras { group_entries, sums_repeats: plan.sums_repeats });
        let fits = |&extras: &Extras| {
            QueryMsms::<G>::measure(plan, query, columns, extras).0 <= self.bytes
        };
        let extras = wanted.into_iter().find(fits).unwrap_or(Extras::of(plan));
        QueryMsms::new(&mut { self.start }, plan, query, columns, extras)
    }

    /// Queues every witness's MSM over the `points` that `query` has in a `chunk`.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`, and the chunk must be that plan's.
    /// `witnesses` must be its inputs' slices of that chunk, uploaded and ranked.
    pub(super) unsafe fn run(
        &self,
        batch: &Batch<'_, '_>,
        query: Query,
        chunk: ColumnChunk<'_>,
        points: Span<'_, u8>,
        witnesses: &[WitnessSlice<'_>],
    ) -> Result<(), Error> {
        let g1 = GroupPass { batch, witnesses, results: &batch.staged.g1 };
        let g2 = GroupPass { batch, witnesses, results: &batch.staged.g2 };
        let Some(columns) = batch.plan.layout.columns(query) else { return Ok(()) };
        // SAFETY: the caller vouches for the batch, the chunk and the witnesses.
        unsafe {
            match query.group() {
                GroupId::G1 => {
                    self.quickest_that_fits(batch.plan, query, columns).run(&g1, chunk, points)
                }
                GroupId::G2 => {
                    self.quickest_that_fits(batch.plan, query, columns).run(&g2, chunk, points)
                }
            }
        }
    }
}

/// What the MSMs in G1 or in G2 read and write.
struct GroupPass<'a, 'b, G: Curve> {
    batch: &'a Batch<'a, 'b>,
    witnesses: &'a [WitnessSlice<'a>],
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
    /// The most proofs in a group.
    group_len: usize,
    /// How many proofs `msm` serves in one run: one, or a group.
    proofs_per_run: usize,
    /// The work of the largest chunk, as [`Msm::products`] counts it.
    products: f64,
}

enum Method<'a, G> {
    /// Zeros are skipped, ones are summed, and only the wide variables go through Pippenger's method.
    /// `wide_points` has a row for each proof of a run.
    Split {
        ones: Box<Msm<'a, G>>,
        wide_points: Span<'a, u32>,
        repeats: Option<Box<Repeats<'a, G>>>,
    },
    /// Every variable goes through Pippenger's method.
    Plain { scalars: Span<'a, Scalar> },
}

impl<'a, G: Curve> QueryMsms<'a, G> {
    /// The bytes and the products of a query with these `extras`.
    fn measure(plan: Plan<'_>, query: Query, columns: Columns, extras: Extras) -> (usize, f64) {
        let mut arena = Arena::measuring();
        let products = QueryMsms::<G>::new(&mut arena, plan, query, columns, extras).products;
        (arena.used(), products)
    }

    fn new(
        arena: &mut Arena<'a>,
        plan: Plan<'_>,
        query: Query,
        columns: Columns,
        extras: Extras,
    ) -> Self {
        let settings = MsmSettings { group_entries: extras.group_entries, ..plan.msm };
        let most =
            |of: &dyn Fn(ColumnChunk<'_>) -> usize| plan.column_chunks().map(of).max().unwrap_or(0);
        let points = most(&|chunk| chunk.points(columns).len());
        let mask_ranks = Counts::new(arena, most(&|chunk| chunk.words().len()) + 1);
        if plan.plain_witness_msms {
            let method = Method::Plain { scalars: arena.take(points) };
            let msm = Msm::new(&settings, arena, points, points);
            let products = plan.proofs.len() as f64 * msm.products;
            let (group_len, proofs_per_run) = (1, 1);
            return Self {
                query,
                columns,
                mask_ranks,
                method,
                msm,
                group_len,
                proofs_per_run,
                products,
            };
        }

        let proofs = 0..plan.proofs.len();
        let groups = proofs.len().div_ceil(LARGEST_GROUP);
        let group_len = proofs.len().div_ceil(groups);
        let elements = most(&|chunk| {
            proofs.clone().map(|proof| chunk.elements(proof).len()).max().unwrap_or(0)
        });
        let bits = most(&|chunk| proofs.len() * 64 * chunk.words().len() - plan.elements_in(chunk));
        // The ones are done with before the wide variables start, so the two share their memory.
        let mut for_ones = *arena;
        let patterns = Windows::for_patterns(group_len);
        let ones =
            Msm::with_windows(&settings, &mut for_ones, patterns, 1, points, points.min(bits));
        let run_together = group_len * elements <= MOST_SCALARS_TOGETHER;
        let proofs_per_run = if run_together { group_len } else { 1 };
        let wide_points = arena.take(proofs_per_run * elements);
        let sums_repeats =
            extras.sums_repeats.unwrap_or(wide_points.len() >= FEWEST_SCALARS_FOR_REPEATS);
        let mut for_msm = *arena;
        let repeats = sums_repeats.then(|| {
            let repeats = Repeats::new(&settings.capacity, arena, proofs_per_run, elements);
            for_msm = repeats.after_sums;
            Box::new(repeats)
        });
        let used = elements.min(points);
        let windows = settings.windows_for(used);
        let msm = Msm::with_windows(
            &settings,
            &mut for_msm,
            windows,
            proofs_per_run as u32,
            elements,
            used,
        );
        arena.cover(for_ones);
        arena.cover(for_msm);
        let runs = proofs.len().div_ceil(proofs_per_run);
        let products = groups as f64 * ones.products + runs as f64 * msm.products;
        let method = Method::Split { ones: Box::new(ones), wide_points, repeats };
        Self { query, columns, mask_ranks, method, msm, group_len, proofs_per_run, products }
    }

    /// # Safety
    ///
    /// The pass's batch must be as its type describes, with the plan given to `new`, and its slices must be
    /// uploaded and ranked. `chunk` must be one of the plan's, and theirs.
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
            let count = pass.witnesses.len();
            for first in (0..count).step_by(self.group_len) {
                self.sum_ones(pass, &mask, points, first..count.min(first + self.group_len))?;
            }
            for first in (0..count).step_by(self.proofs_per_run) {
                self.sum_others(pass, &mask, points, first..first + self.proofs_per_run)?;
            }
        }
        Ok(())
    }

    /// Sums, for a group's `proofs` at once, the points whose variable is one.
    ///
    /// # Safety
    ///
    /// `mask` and `points` must be those of one of the plan's chunks, and the pass's witnesses the plan's.
    unsafe fn sum_ones(
        &self,
        pass: &GroupPass<'_, '_, G>,
        mask: &RankedMask<'_>,
        points: Span<'_, G>,
        proofs: Range<usize>,
    ) -> Result<(), Error> {
        let Method::Split { ones, .. } = &self.method else { return Ok(()) };
        let witnesses = &pass.witnesses[proofs.clone()];
        let out = pass.results.next(pass.batch.stream, self.query, PartialSums::Ones { proofs })?;
        pass.begin(Stage::MsmPreparation, None)?;
        // SAFETY: `first` has checked that each point has a key. A pattern is a bucket, and no wide column is
        // among the ones, so those fit their entries.
        unsafe {
            mask.write_patterns(witnesses, ones.keys().first(points.len()))?;
            pass.begin(Stage::BitSums, None)?;
            ones.sum_keys(
                pass.batch.stream,
                0..1,
                points.into(),
                points.len(),
                Pairing::InOrder,
                out,
            )
        }
    }

    /// Takes the MSMs of one run's `proofs` over the variables that [`Self::sum_ones`] leaves. The last
    /// run may reach past the batch's end.
    ///
    /// # Safety
    ///
    /// `mask`, `points` and the pass's slices must be those of one of the plan's chunks, and the slices be ranked.
    unsafe fn sum_others(
        &self,
        pass: &GroupPass<'_, '_, G>,
        mask: &RankedMask<'_>,
        points: Span<'_, G>,
        proofs: Range<usize>,
    ) -> Result<(), Error> {
        let stream = pass.batch.stream;
        let timed_proof = (proofs.len() == 1).then_some(proofs.start);
        let room_for = |windows| {
            let meaning = PartialSums::Windows { windows, proofs: proofs.clone() };
            pass.results.next(stream, self.query, meaning)
        };
        pass.begin(Stage::MsmPreparation, timed_proof)?;
        match &self.method {
            Method::Split { wide_points, repeats, .. } => {
                let witnesses = &pass.witnesses[proofs.start..proofs.end.min(pass.witnesses.len())];
                let row_len = witnesses.iter().map(|own| own.elements.len()).max().unwrap_or(0);
                let lists = wide_points.first(proofs.len() * row_len);
                if proofs.len() > 1 {
                    // A sort reads whole rows, also past the end of a proof's elements.
                    stream.fill(lists, 0xff)?;
                }
                let mut scalars = Vec::new();
                for (row, witness) in witnesses.iter().enumerate() {
                    // SAFETY: the row is as long as any proof's elements in the chunk.
                    unsafe { mask.match_elements(witness, lists.skip(row * row_len)) }?;
                    scalars.push(witness.elements);
                }
                scalars.resize(proofs.len(), scalars[0].first(0));
                pass.begin(Stage::TailMsms, timed_proof)?;
                if lists.len() == 0 {
                    return Ok(());
                }
                // SAFETY: a column's rank in the mask is the index of one of `points`, and no two columns have
                // the same.
                unsafe {
                    let (points, lists) = match repeats {
                        Some(repeats) => repeats.sum(stream, points, &scalars, lists)?,
                        None => (points.into(), lists),
                    };
                    self.msm.run_listed(
                        stream,
                        points,
                        &scalars,
                        lists,
                        room_for(self.msm.windows)?,
                    )
                }
            }
            Method::Plain { scalars } => {
                let scalars = scalars.first(points.len());
                // SAFETY: `first` has checked that there is a scalar for each point.
                unsafe { mask.expand(&pass.witnesses[proofs.start], scalars) }?;
                pass.begin(Stage::TailMsms, timed_proof)?;
                let out = room_for(self.msm.windows)?;
                // SAFETY: there is a point for each scalar.
                unsafe {
                    self.msm.run(stream, points, Scalars::all(scalars, Pairing::InOrder), out)
                }
            }
        }
    }
}
