//! The MSMs over H.

use blstrs::G1Affine;

use super::batch::Batch;
use super::plan::Plan;
use super::quotient::Quotient;
use super::results::PartialSums;
use super::schedule::Step;
use crate::Error;
use crate::domain::reverse;
use crate::driver::{Arena, Span};
use crate::kernels::{Msm, NonzeroList, Pairing, Scalars, Vector, slope_scale};
use crate::key::Query;
use crate::timings::Stage;

/// The working memory of an MSM over a chunk of H.
pub(super) struct HMsm<'a> {
    /// There for a derived key, many of whose scalars are zero.
    nonzero: Option<NonzeroList<'a>>,
    /// Where the MSM's own memory starts. That is enough for the longest chunk.
    for_msm: Arena<'a>,
}

impl<'a> HMsm<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>) -> Self {
        let len = plan.longest_h_chunk();
        let nonzero = plan.layout.is_derived().then(|| NonzeroList::new(arena, len));
        let for_msm = *arena;
        Msm::<G1Affine>::new(&plan.msm, arena, len, len);
        Self { nonzero, for_msm }
    }

    /// About how many products in the base field take as long as one proof's MSM over `len` points.
    pub(super) fn products(plan: Plan<'_>, len: usize) -> f64 {
        // With PoRep's derived key, a third of the scalars are zero.
        let count = if plan.layout.is_derived() { len - len / 3 } else { len };
        Msm::<G1Affine>::new(&plan.msm, &mut Arena::measuring(), count, count).products
    }

    /// Queues the MSM of each quotient's scalars for a step's `points`.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`. The step must be that plan's, and the
    /// quotients must be queued.
    pub(super) unsafe fn run(
        &self,
        batch: &Batch<'_, '_>,
        step: &Step<'_>,
        points: Span<'_, u8>,
        quotients: &[Quotient<'a>],
    ) -> Result<(), Error> {
        let Batch { plan, stream, timer, .. } = *batch;
        let points = points.items(step.points.len());
        for quotient in quotients {
            let proof = quotient.proof;
            let values = quotient.scalars();
            timer.begin(Stage::HMsm, Some(proof))?;
            let scalars = match &self.nonzero {
                Some(list) => list.select(stream, values.slice(step.points.clone()))?,
                None => coefficients_of_step(values, step),
            };
            let msm = self.msm_for(plan, scalars.count);
            let windows = msm.windows;
            let meaning = match self.nonzero {
                Some(_) => PartialSums::Scaled { windows, proof, scale: slope_scale(values.len()) },
                None => PartialSums::Windows { windows, proofs: proof..proof + 1 },
            };
            // SAFETY: a list holds indices into the chunk. Among bit-reversed ones, the one index that a
            // chunk can lack is all ones, and only that reverses to itself.
            unsafe { msm.run(stream, points, scalars, batch.staged.g1.next(Query::H, meaning)) }?;
        }
        Ok(())
    }

    /// The MSM that suits `count` scalars, unless its windows take more memory than the longest chunk's.
    fn msm_for(&self, plan: Plan<'_>, count: usize) -> Msm<'a, G1Affine> {
        let bytes = |count| {
            let mut arena = Arena::measuring();
            Msm::<G1Affine>::new(&plan.msm, &mut arena, count, count);
            arena.used()
        };
        let most = plan.longest_h_chunk();
        let count = if bytes(count) <= bytes(most) { count } else { most };
        Msm::new(&plan.msm, &mut { self.for_msm }, count, count)
    }
}

/// The scalars for a step's points, among `coefficients` in bit-reversed order. They are evenly spaced there, and
/// bit-reversed among themselves.
fn coefficients_of_step<'a>(coefficients: Vector<'a>, step: &Step<'_>) -> Scalars<'a> {
    let count = step.points.len();
    let len = step.full_len;
    let stride = coefficients.len() / len;
    let values = coefficients.skip(reverse(step.points.start / len, stride.ilog2()));
    Scalars { values, stride, count, pairing: Pairing::Reversed(len.ilog2()) }
}
