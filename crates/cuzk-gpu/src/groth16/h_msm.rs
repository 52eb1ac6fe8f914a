//! One proof's MSM over H.

use blstrs::G1Affine;

use super::batch::Batch;
use super::plan::Plan;
use super::results::PartialSums;
use super::streamer::KeyStreamer;
use crate::Error;
use crate::domain::reverse;
use crate::driver::Arena;
use crate::kernels::{Msm, NonzeroList, Pairing, Scalars, Vector, slope_scale};
use crate::key::Query;
use crate::timings::Stage;

/// The working memory of one proof's MSM over H.
pub(super) struct HMsm<'a> {
    proof: usize,
    streamer: KeyStreamer<'a>,
    /// There for a derived key, many of whose scalars are zero.
    nonzero: Option<NonzeroList<'a>>,
    /// Where the MSM's own memory starts. That is enough for a whole chunk of scalars.
    for_msm: Arena<'a>,
}

impl<'a> HMsm<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>, proof: usize) -> Self {
        let len = plan.h_chunk_len();
        let streamer = KeyStreamer::new(arena, plan, [Query::H].into_iter());
        let nonzero = plan.layout.is_derived().then(|| NonzeroList::new(arena, len));
        let for_msm = *arena;
        Msm::<G1Affine>::new(&plan.msm, arena, len, len);
        Self { proof, streamer, nonzero, for_msm }
    }

    /// Queues the MSM of the `quotient`'s scalars.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`.
    pub(super) unsafe fn run(
        &self,
        batch: &Batch<'_, '_>,
        quotient: Vector<'a>,
    ) -> Result<(), Error> {
        let Batch { plan, stream, timer, .. } = *batch;
        let proof = self.proof;
        self.streamer.run(batch, |receiver| {
            for (index, chunk) in plan.point_chunks(Query::H).into_iter().enumerate() {
                let points = receiver.next(batch, &batch.key.g1[&Query::H], chunk.clone())?;
                timer.begin(Stage::HMsm, Some(proof))?;
                let scalars = match &self.nonzero {
                    Some(list) => list.select(stream, quotient.slice(chunk))?,
                    None => coefficients_of_chunk(plan, quotient, index, chunk.len()),
                };
                let msm = self.msm_for(plan, scalars.count);
                let windows = msm.windows;
                let meaning = match self.nonzero {
                    Some(_) => {
                        PartialSums::Scaled { windows, proof, scale: slope_scale(quotient.len()) }
                    }
                    None => PartialSums::Windows { windows, proof },
                };
                // SAFETY: a list holds indices into the chunk. Among bit-reversed ones, the one index that a
                // chunk can lack is all ones, and only that reverses to itself.
                unsafe {
                    msm.run(stream, points, scalars, batch.staged.g1.next(Query::H, meaning))
                }?;
            }
            Ok(())
        })
    }

    /// The MSM that suits `count` scalars, unless its windows take more memory than a whole chunk's.
    fn msm_for(&self, plan: Plan<'_>, count: usize) -> Msm<'a, G1Affine> {
        let bytes = |count| {
            let mut arena = Arena::measuring();
            Msm::<G1Affine>::new(&plan.msm, &mut arena, count, count);
            arena.used()
        };
        let most = plan.h_chunk_len();
        let count = if bytes(count) <= bytes(most) { count } else { most };
        Msm::new(&plan.msm, &mut { self.for_msm }, count, count)
    }
}

/// The `count` scalars of chunk `index`, among `coefficients` in bit-reversed order. They are evenly spaced there,
/// and bit-reversed among themselves.
fn coefficients_of_chunk<'a>(
    plan: Plan<'_>,
    coefficients: Vector<'a>,
    index: usize,
    count: usize,
) -> Scalars<'a> {
    let stride = coefficients.len() / plan.h_chunk_len();
    let values = coefficients.skip(reverse(index, stride.ilog2()));
    Scalars { values, stride, count, pairing: Pairing::Reversed(plan.h_chunk_len().ilog2()) }
}
