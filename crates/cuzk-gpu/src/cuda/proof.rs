//! One proof on the card: what is staged outside the lock, and what is computed under it.

use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use group::Group;

use super::circuit::CardCircuit;
use super::context::Context;
use super::memory::{Arena, Span};
use super::msm::{Msm, Pairing};
use super::ntt::Ntt;
use super::stream::Stream;
use super::witness::{CardWitness, Masks, WitnessMsm};
use crate::assembly::Sums;
use crate::prover::Source;
use crate::windows::Windows;
use crate::{Error, Key, Timings};

/// Room for the partial sums of one MSM, with any windows, and for a sum of ones.
const SUMS_PER_MSM: usize = 384;

type Vector<'a> = Span<'a, Scalar>;

enum Rows<'a> {
    Uploaded([Vector<'a>; 2]),
    Evaluated(&'a CardCircuit),
}

/// A worker's own memory: its inputs and its results.
pub(super) struct Staged<'a> {
    witness: CardWitness<'a>,
    masks: Masks<'a>,
    rows: Rows<'a>,
    /// H, L, A and B.
    g1_sums: Span<'a, G1Projective>,
    g2_sums: Span<'a, G2Projective>,
}

impl<'a> Staged<'a> {
    pub(super) fn new(
        context: &Arc<Context>,
        arena: &mut Arena<'a>,
        key: &Key,
        source: Source<'a>,
    ) -> Result<Self, Error> {
        let (masks, rows) = match source {
            Source::Assigned(assignment) => (
                Masks::new(arena.take(Masks::words(&assignment.densities))),
                Rows::Uploaded([arena.take(key.domain()), arena.take(key.domain())]),
            ),
            Source::Compiled(circuit, _) => {
                let circuit = circuit
                    .on_card
                    .as_ref()
                    .filter(|circuit| Arc::ptr_eq(circuit.context(), context));
                let circuit = circuit.ok_or(Error::ForeignHandle)?;
                (circuit.masks(), Rows::Evaluated(circuit))
            }
        };
        Ok(Self {
            witness: CardWitness::new(arena, source.witness()),
            masks,
            rows,
            g1_sums: arena.take(4 * SUMS_PER_MSM),
            g2_sums: arena.take(SUMS_PER_MSM),
        })
    }

    pub(super) fn upload(&self, stream: &Stream, source: Source<'_>) -> Result<(), Error> {
        // The sums are fetched whole, and no MSM fills all of its room.
        stream.fill(self.g1_sums, 0)?;
        stream.fill(self.g2_sums, 0)?;
        if let (Source::Assigned(assignment), Rows::Uploaded(vectors)) = (source, &self.rows) {
            self.masks.upload(stream, &assignment.densities)?;
            for (vector, rows) in vectors.iter().zip([assignment.a(), assignment.b()]) {
                stream.fill(vector.skip(rows.len()), 0)?;
                stream.upload(*vector, rows)?;
            }
        }
        self.witness.upload(stream, source.witness())
    }

    /// Fetches what [`Work::run`] left, and finishes the five MSMs.
    pub(super) fn sums(&self, stream: &Stream, windows: [Windows; 5]) -> Result<Sums, Error> {
        fn with_ones<P: Group>(windows: Windows, sums: &[P]) -> P {
            sums[0] + windows.combine(&sums[1..])
        }
        let (g1, g2) = (stream.fetch(self.g1_sums)?, stream.fetch(self.g2_sums)?);
        let [l, a, b_g1] = [1, 2, 3].map(|msm| with_ones(windows[msm], &g1[msm * SUMS_PER_MSM..]));
        Ok(Sums { h: windows[0].combine(&g1), l, a, b_g1, b_g2: with_ones(windows[4], &g2) })
    }
}

/// The memory that the workers share. Each step reuses what the steps before it no longer need.
pub(super) struct Work<'a> {
    vectors: [Vector<'a>; 3],
    h_points: Span<'a, G1Affine>,
    h: Msm<'a, G1Affine>,
    /// L, A and B.
    g1: [WitnessMsm<'a, G1Affine>; 3],
    g2: WitnessMsm<'a, G2Affine>,
    /// How far into the arena any step reaches.
    pub(super) bytes: usize,
}

impl<'a> Work<'a> {
    pub(super) fn new(
        context: &Arc<Context>,
        arena: Arena<'a>,
        key: &'a Key,
        staged: &Staged<'a>,
    ) -> Result<Self, Error> {
        let (n, mut for_h) = (key.domain(), arena);
        let a = match staged.rows {
            Rows::Uploaded([a, _]) => a,
            Rows::Evaluated(_) => for_h.take(n),
        };
        let mut for_quotient = for_h;
        let b = match staged.rows {
            Rows::Uploaded([_, b]) => b,
            Rows::Evaluated(_) => for_quotient.take(n),
        };
        let vectors = [a, b, for_quotient.take(n)];
        let h = Msm::new(context, &mut for_h, n - 1, n - 1)?;

        let g1 = |points: &'a crate::points::Points<_>| {
            WitnessMsm::new(context, arena, &staged.witness, points.on_card(context)?)
        };
        let g1 = [g1(&key.l)?, g1(&key.a)?, g1(&key.b_g1)?];
        let (g2, g2_bytes) =
            WitnessMsm::new(context, arena, &staged.witness, key.b_g2.on_card(context)?)?;
        let bytes = g1
            .iter()
            .fold(for_h.used().max(for_quotient.used()).max(g2_bytes), |most, msm| most.max(msm.1));
        Ok(Self {
            vectors,
            h_points: key.h.on_card(context)?,
            h,
            g1: g1.map(|msm| msm.0),
            g2,
            bytes,
        })
    }

    /// Runs every kernel of the proof, without letting the card run dry. Returns the windows of H, L, A, and B
    /// in G1 and G2.
    ///
    /// # Safety
    ///
    /// `staged` must be the one given to `new`, and be uploaded. Its source must fit the key, and a
    /// witness must fit its circuit.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        ntt: &Ntt<'_>,
        staged: &Staged<'_>,
        timings: &mut Timings,
    ) -> Result<[Windows; 5], Error> {
        let Staged { witness, masks, .. } = staged;
        let [a, b, c] = self.vectors;
        let start = stream.mark()?;
        witness.rank(stream)?;
        if let Rows::Evaluated(circuit) = staged.rows {
            // SAFETY: the witness is ranked, and the caller vouches for its size.
            unsafe { circuit.evaluate(stream, witness, [a, b]) }?;
        }
        let evaluated = stream.mark()?;
        ntt.quotient(a, b, c)?;
        let divided = stream.mark()?;

        let g1_sums = |msm: usize| staged.g1_sums.skip(msm * SUMS_PER_MSM).first(SUMS_PER_MSM);
        let (h, order) = (a.first(a.len() - 1), Pairing::Reversed(a.len().ilog2()));
        // SAFETY: the key has n - 1 points for H, and only n - 1 itself reverses to n - 1.
        unsafe { self.h.run(stream, self.h_points, h, order, g1_sums(0)) }?;
        let h_summed = stream.mark()?;

        // SAFETY: the source fits the key, so each query has as many points as its mask has bits.
        unsafe {
            for (index, (msm, mask)) in self.g1.iter().zip([masks.l, masks.a, masks.b]).enumerate()
            {
                msm.run(stream, witness, mask, g1_sums(index + 1))?;
            }
            self.g2.run(stream, witness, masks.b, staged.g2_sums)?;
        }
        timings.witness_msms = stream.mark()?.since(&h_summed)?;
        timings.h_msm = h_summed.since(&divided)?;
        timings.quotient = divided.since(&evaluated)?;
        timings.matrices = evaluated.since(&start)?;
        let [l, a, b] = self.g1.each_ref().map(WitnessMsm::windows);
        Ok([self.h.windows(), l, a, b, self.g2.windows()])
    }
}
