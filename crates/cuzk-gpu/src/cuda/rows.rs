//! From one proof's rows to its quotient, and the MSM over that.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};
use cuzk_synth::Matrix;

use super::card::Card;
use super::context::Context;
use super::feed::{Feed, Pieces};
use super::laps::{Laps, Stage};
use super::memory::{Arena, Span};
use super::msm::{Msm, Scalars};
use super::ntt::Ntt;
use super::plan::Plan;
use super::proof::Staged;
use super::results::{Query, Share};
use super::sort::Pairing;
use super::stream::Stream;
use super::witness::CardWitness;
use crate::domain::reverse;
use crate::prover::Source;
use crate::{Assignment, Error};

/// With two vectors, the products on the domain leave for the host in this many parts.
const PARTS: usize = 128;

pub(super) type Vector<'a> = Span<'a, Scalar>;

pub(super) fn upload_rows(
    stream: &Stream,
    assignment: &Assignment,
    vectors: [Vector<'_>; 2],
) -> Result<(), Error> {
    vectors.iter().zip([assignment.a(), assignment.b()]).try_for_each(|(vector, rows)| {
        stream.fill(vector.skip(rows.len()), 0)?;
        stream.upload(*vector, rows)
    })
}

/// The working memory of these steps for one proof of a batch.
pub(super) struct Rows<'a> {
    plan: Plan<'a>,
    owner: usize,
    /// In a tight plan the third is only one part long.
    vectors: [Vector<'a>; 3],
    /// In a tight plan, the witness lies where B goes.
    witness: Option<CardWitness<'a>>,
    feed: Feed<'a>,
    msm: Msm<'a, G1Affine>,
}

/// The points of each piece of H. The last is one short.
fn ranges(plan: &Plan<'_>) -> impl Iterator<Item = Range<usize>> + use<> {
    let (n, len) = (plan.key.domain(), plan.h_piece());
    (0..n).step_by(len).map(move |first| first..(n - 1).min(first + len))
}

impl<'a> Rows<'a> {
    pub(super) fn new(
        context: &Context,
        arena: &mut Arena<'a>,
        plan: &Plan<'a>,
        staged: &Staged<'a>,
        owner: usize,
    ) -> Result<Self, Error> {
        let (n, uploaded) = (plan.key.domain(), staged.rows[owner]);
        let a = uploaded.map_or_else(|| arena.take(n), |[a, _]| a);
        let (mut for_witness, mut for_quotient) = (*arena, *arena);
        let witness = plan
            .is_tight
            .then(|| CardWitness::new(&mut for_witness, plan.sources[owner].witness()));
        let b = uploaded.map_or_else(|| for_quotient.take(n), |[_, b]| b);
        let c = for_quotient.take(if plan.is_tight { n.div_ceil(PARTS) } else { n });

        let mut streamed = Pieces::default();
        streamed.add(&plan.key.h, ranges(plan));
        let feed = Feed::new(arena, streamed);
        let msm = Msm::new(context, arena, plan.h_piece(), plan.h_piece())?;
        arena.cover(for_witness);
        arena.cover(for_quotient);
        Ok(Self { plan: *plan, owner, vectors: [a, b, c], witness, feed, msm })
    }

    /// # Safety
    ///
    /// `staged` must be the one given to `new`, uploaded and ranked, and a witness must fit its circuit.
    pub(super) unsafe fn run(
        &self,
        card: &Card,
        laps: &Laps<'_>,
        ntt: &Ntt<'_>,
        staged: &Staged<'_>,
    ) -> Result<(), Error> {
        let ([a, b, c], stream, owner) = (self.vectors, laps.stream, Some(self.owner));
        match &self.witness {
            // SAFETY: the caller vouches for the witness.
            Some(witness) => unsafe { self.quotient_in_two_vectors(card, laps, ntt, witness) }?,
            None => {
                if let Source::Compiled(circuit, _) = self.plan.sources[self.owner] {
                    let (circuit, witness) =
                        (circuit.on(stream.context())?, &staged.witnesses[self.owner]);
                    laps.begin(Stage::Matrices, owner)?;
                    for (matrix, out) in [(Matrix::A, a), (Matrix::B, b)] {
                        // SAFETY: as above.
                        unsafe { circuit.evaluate(stream, matrix, witness, out) }?;
                    }
                }
                laps.begin(Stage::Quotient, owner)?;
                ntt.quotient(a, b, c)?;
            }
        }

        // H is in bit-reversed order, so a piece's scalars are evenly spaced, and bit-reversed among themselves.
        let (bits, stride) = (self.plan.h_piece().ilog2(), a.len() / self.plan.h_piece());
        self.feed.run(card, stream, |supply| {
            ranges(&self.plan).enumerate().try_for_each(|(piece, range)| {
                let (values, count) = (a.skip(reverse(piece, stride.ilog2())), range.len());
                let points = supply.next(laps, &self.plan.key.h, range)?;
                laps.begin(Stage::HMsm, owner)?;
                let out = staged.g1.next(Query::H, Share::Windows(self.msm.windows, self.owner));
                let scalars = Scalars { values, stride, count, pairing: Pairing::Reversed(bits) };
                // SAFETY: the one index that a piece can lack is all ones, and only that reverses to itself.
                unsafe { self.msm.run(stream, points, scalars, out) }
            })
        })
    }

    /// [`Ntt::quotient`], with host memory in place of the third vector.
    ///
    /// # Safety
    ///
    /// The source's witness must fit its circuit.
    unsafe fn quotient_in_two_vectors(
        &self,
        card: &Card,
        laps: &Laps<'_>,
        ntt: &Ntt<'_>,
        witness: &CardWitness<'_>,
    ) -> Result<(), Error> {
        let ([a, b, part], stream, owner) = (self.vectors, laps.stream, Some(self.owner));
        laps.begin(Stage::Upload, owner)?;
        let mut on_host = card.staging.take(a.len())?;
        match self.plan.sources[self.owner] {
            Source::Assigned(assignment) => upload_rows(stream, assignment, [a, b])?,
            Source::Compiled(circuit, values) => {
                let circuit = circuit.on(stream.context())?;
                witness.upload(stream, values)?;
                laps.begin(Stage::Matrices, owner)?;
                witness.rank(stream)?;
                // SAFETY: the witness is ranked, and the caller vouches for its size.
                unsafe {
                    circuit.evaluate(stream, Matrix::B, witness, a)?;
                    stream.download(a, &mut on_host)?;
                    circuit.evaluate(stream, Matrix::A, witness, a)?;
                }
                stream.upload(b, &on_host)?;
            }
        }
        laps.begin(Stage::Quotient, owner)?;
        for (first, products) in (0..).step_by(part.len()).zip(on_host.chunks_mut(part.len())) {
            ntt.multiply(a.skip(first), b.skip(first), part)?;
            stream.download(part, products)?;
        }
        ntt.shift(a)?;
        ntt.shift(b)?;
        ntt.multiply(a, b, a)?;
        stream.upload(b, &on_host)?;
        ntt.forward(b)?;
        ntt.divide(a, None, b)
    }
}
