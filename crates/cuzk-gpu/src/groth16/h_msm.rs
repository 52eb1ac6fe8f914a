//! One proof's MSM over H.

use blstrs::G1Affine;

use super::batch::Batch;
use super::plan::Plan;
use super::results::PartialSums;
use super::streamer::KeyStreamer;
use crate::Error;
use crate::domain::reverse;
use crate::driver::Arena;
use crate::kernels::{Msm, Pairing, Scalars, Vector};
use crate::key::Query;
use crate::timings::Stage;

/// The working memory of one proof's MSM over H.
pub(super) struct HMsm<'a> {
    proof: usize,
    streamer: KeyStreamer<'a>,
    msm: Msm<'a, G1Affine>,
}

impl<'a> HMsm<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>, proof: usize) -> Self {
        let streamer = KeyStreamer::new(arena, plan, [Query::H].into_iter());
        let msm = Msm::new(&plan.msm, arena, plan.h_chunk_len(), plan.h_chunk_len());
        Self { proof, streamer, msm }
    }

    /// Queues the MSM of the quotient's `coefficients`, which are in bit-reversed order.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`.
    pub(super) unsafe fn run(
        &self,
        batch: &Batch<'_, '_>,
        coefficients: Vector<'_>,
    ) -> Result<(), Error> {
        // A chunk's coefficients are evenly spaced, and bit-reversed among themselves.
        let pairing = Pairing::Reversed(batch.plan.h_chunk_len().ilog2());
        let stride = coefficients.len() / batch.plan.h_chunk_len();
        self.streamer.run(batch, |receiver| {
            for (index, chunk) in batch.plan.point_chunks(Query::H).into_iter().enumerate() {
                let values = coefficients.skip(reverse(index, stride.ilog2()));
                let scalars = Scalars { values, stride, count: chunk.len(), pairing };
                let points = receiver.next(batch, &batch.key.g1[&Query::H], chunk)?;
                batch.timer.begin(Stage::HMsm, Some(self.proof))?;
                let meaning = PartialSums::Windows { windows: self.msm.windows, proof: self.proof };
                let out = batch.staged.g1.next(Query::H, meaning);
                // SAFETY: the one index that a chunk can lack is all ones, and only that reverses to itself.
                unsafe { self.msm.run(batch.stream, points, scalars, out) }?;
            }
            Ok(())
        })
    }
}
