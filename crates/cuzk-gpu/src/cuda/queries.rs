//! The MSMs over a batch's witnesses, which share one pass over L, A and B.

use blstrs::{G1Affine, G2Affine, Scalar};

use super::card::Card;
use super::context::Context;
use super::cuts::Piece;
use super::feed::{Feed, Pieces, Supply};
use super::laps::{Laps, Stage};
use super::memory::{Address, Arena, Span};
use super::msm::{Msm, Scalars};
use super::plan::{LARGEST_BATCH, Plan};
use super::proof::Staged;
use super::results::{Query, Results, Share};
use super::scan::Counts;
use super::sort::Pairing;
use super::stream::{BLOCK, Grid, arguments};
use super::witness::{CardWitness, rank};
use crate::Error;
use crate::curve::Curve;
use crate::points::Points;
use crate::windows::Windows;

#[repr(C)]
struct OnesArguments {
    of: [Address; LARGEST_BATCH],
    witnesses: u32,
}

pub(super) struct Queries<'a> {
    feed: Feed<'a>,
    g1: [QueryMsms<'a, G1Affine>; 3],
    /// Unless the CPU computes it.
    g2: Option<QueryMsms<'a, G2Affine>>,
}

impl<'a> Queries<'a> {
    pub(super) fn new(
        context: &Context,
        arena: &mut Arena<'a>,
        plan: &Plan<'a>,
    ) -> Result<Self, Error> {
        let (key, mut streamed) = (plan.key, Pieces::default());
        let g1 = [(Query::L, &key.l), (Query::A, &key.a), (Query::B, &key.b_g1)];
        let g2 = plan.with_b_g2.then_some(&key.b_g2);
        let ranges = |query| plan.columns().map(move |piece| piece.points(query));
        g1.iter().for_each(|&(query, points)| streamed.add(points, ranges(query)));
        g2.inspect(|points| streamed.add(points, ranges(Query::B)));
        let feed = Feed::new(arena, streamed);
        // The queries take turns with the rest.
        let start = *arena;
        let [l, a, b] =
            g1.map(|(query, points)| QueryMsms::new(context, start, arena, plan, query, points));
        let g2 = g2
            .map(|points| QueryMsms::new(context, start, arena, plan, Query::B, points))
            .transpose()?;
        Ok(Self { feed, g1: [l?, a?, b?], g2 })
    }

    /// # Safety
    ///
    /// `witnesses` must be those of the plan's sources, uploaded and ranked, and those must fit its key.
    /// `staged` must be the plan's too, and be uploaded.
    pub(super) unsafe fn run(
        &self,
        card: &Card,
        laps: &Laps<'_>,
        staged: &Staged<'_>,
        witnesses: &[CardWitness<'_>],
    ) -> Result<(), Error> {
        let masks = staged.masks;
        // SAFETY: the sources fit the key, so each query has as many points as its mask has bits.
        self.feed.run(card, laps.stream, |supply| unsafe {
            for (msms, mask) in self.g1.iter().zip([masks.l, masks.a, masks.b]) {
                msms.run(
                    supply,
                    Pass { laps, mask, witnesses, results: &staged.g1, as_one_stage: None },
                )?;
            }
            let pass = Pass {
                laps,
                mask: masks.b,
                witnesses,
                results: &staged.g2,
                as_one_stage: Some(Stage::BG2),
            };
            self.g2.as_ref().map_or(Ok(()), |msms| msms.run(supply, pass))
        })
    }
}

/// What one query's MSMs read and write.
struct Pass<'a, 'b, G: Curve> {
    laps: &'a Laps<'a>,
    mask: Span<'a, u64>,
    witnesses: &'a [CardWitness<'a>],
    results: &'a Results<'b, G>,
    as_one_stage: Option<Stage>,
}

impl<G: Curve> Pass<'_, '_, G> {
    fn begin(&self, stage: Stage, owner: Option<usize>) -> Result<(), Error> {
        self.laps.begin(self.as_one_stage.unwrap_or(stage), owner)
    }
}

/// The working memory of one query.
struct QueryMsms<'a, G> {
    query: Query,
    points: &'a Points<G>,
    pieces: Vec<Piece<'a>>,
    mask_ranks: Counts<'a>,
    method: Method<'a, G>,
    msm: Msm<'a, G>,
}

enum Method<'a, G> {
    /// Zeros are skipped, ones are summed, and only the wide variables go through `msm`.
    Split { ones: Box<Msm<'a, G>>, wide_points: Span<'a, u32> },
    /// Every variable does.
    Plain { scalars: Span<'a, Scalar> },
}

impl<'a, G: Curve> QueryMsms<'a, G> {
    /// Takes its memory from `arena`, and has `reach` cover that.
    fn new(
        context: &Context,
        mut arena: Arena<'a>,
        reach: &mut Arena<'a>,
        plan: &Plan<'a>,
        query: Query,
        points: &'a Points<G>,
    ) -> Result<Self, Error> {
        let (pieces, batch) = (Vec::from_iter(plan.columns()), 0..plan.sources.len());
        let most = |of: &dyn Fn(&Piece<'_>) -> usize| pieces.iter().map(of).max().unwrap_or(0);
        let count = most(&|piece| piece.points(query).len());
        let mask_ranks = Counts::new(&mut arena, most(&|piece| piece.words().len()) + 1);
        let (method, msm) = if context.tuning.plain_witness_msms {
            (
                Method::Plain { scalars: arena.take(count) },
                Msm::new(context, &mut arena, count, count)?,
            )
        } else {
            let elements = most(&|piece| {
                batch.clone().map(|own| piece.elements(own).len()).max().unwrap_or(0)
            });
            let bits = most(&|piece| {
                batch.clone().map(|own| 64 * piece.words().len() - piece.elements(own).len()).sum()
            });
            // The ones are done with before the wide variables start, so they share their memory.
            let (mut for_ones, patterns) = (arena, Windows::for_patterns(batch.len()));
            let ones = Box::new(Msm::with_windows(
                context,
                &mut for_ones,
                patterns,
                count,
                count.min(bits),
            )?);
            reach.cover(for_ones);
            let wide_points = arena.take(elements);
            (
                Method::Split { ones, wide_points },
                Msm::new(context, &mut arena, elements, elements.min(count))?,
            )
        };
        reach.cover(arena);
        Ok(Self { query, points, pieces, mask_ranks, method, msm })
    }

    /// # Safety
    ///
    /// That of [`Queries::run`], and the mask must be this query's.
    unsafe fn run(&self, supply: &mut Supply<'a>, pass: Pass<'_, '_, G>) -> Result<(), Error> {
        self.pieces.iter().try_for_each(|piece| {
            let points = supply.next(pass.laps, self.points, piece.points(self.query))?;
            // SAFETY: these are the piece's points, and the caller vouches for the rest.
            unsafe { self.sum_piece(&pass, piece, points) }
        })
    }

    /// # Safety
    ///
    /// That of [`Self::run`], and `points` must be the piece's.
    unsafe fn sum_piece(
        &self,
        pass: &Pass<'_, '_, G>,
        piece: &Piece<'_>,
        points: Span<'_, G>,
    ) -> Result<(), Error> {
        let (stream, words) = (pass.laps.stream, piece.words());
        let (grid, columns) = (Grid::covering(64 * words.len(), BLOCK), 64 * words.len() as u32);
        pass.begin(Stage::Preparation, None)?;
        let mask = rank(stream, pass.mask.slice(words.clone()), self.mask_ranks)?;
        if let Method::Split { ones, .. } = &self.method {
            let mut bits =
                OnesArguments { of: [0; LARGEST_BATCH], witnesses: pass.witnesses.len() as u32 };
            for (address, witness) in bits.of.iter_mut().zip(pass.witnesses) {
                *address = witness.ones.slice(words.clone()).address();
            }
            let keys = ones.keys().first(points.len()).address();
            // SAFETY: a column's rank in the mask is the index of a point, and each of those has a key. A
            // pattern is a bucket, and no wide column is among the ones, so those fit their entries.
            unsafe {
                stream.launch("witness_patterns", grid, arguments![bits, mask, columns, keys])?;
                pass.begin(Stage::BitSums, None)?;
                let out = pass.results.next(self.query, Share::Ones);
                ones.sum_keys(stream, 0..1, points, points.len(), Pairing::InOrder, out)?;
            }
        }
        for (owner, witness) in pass.witnesses.iter().enumerate() {
            let elements = witness.elements.slice(piece.elements(owner));
            let (kernel, out, scalars) = match self.method {
                Method::Split { wide_points, .. } => (
                    "witness_match_wide",
                    wide_points.address(),
                    Scalars::all(elements, Pairing::Listed(wide_points)),
                ),
                Method::Plain { scalars } => (
                    "witness_expand",
                    scalars.address(),
                    Scalars::all(scalars.first(points.len()), Pairing::InOrder),
                ),
            };
            pass.begin(Stage::Preparation, Some(owner))?;
            // SAFETY: `new` has made room for the piece's elements, or for a scalar for each point. No two
            // columns get the same point.
            unsafe {
                stream.launch(
                    kernel,
                    grid,
                    arguments![witness.arguments(words.start), mask, columns, out],
                )?;
                pass.begin(Stage::TailMsms, Some(owner))?;
                let out = pass.results.next(self.query, Share::Windows(self.msm.windows, owner));
                self.msm.run(stream, points, scalars, out)?;
            }
        }
        Ok(())
    }
}
