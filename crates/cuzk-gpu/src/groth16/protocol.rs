//! The prover of Groth (2016), section 3.2, for a batch of proofs on a card. The host then only assembles.

use super::batch::Batch;
use super::h_msm::HMsm;
use super::plan::Plan;
use super::quotient::Quotient;
use super::staging::Staged;
use super::witness_msms::WitnessMsms;
use crate::Error;
use crate::driver::Arena;
use crate::kernels::CardWitness;
use crate::timings::Stage;

/// The memory that the workers share. Each step reuses what the steps before it no longer need.
pub(super) struct Workspace<'a> {
    /// The witnesses of a low-memory plan, which are not staged.
    witnesses: Vec<CardWitness<'a>>,
    witness_msms: WitnessMsms<'a>,
    proofs: Vec<(Quotient<'a>, HMsm<'a>)>,
}

impl<'a> Workspace<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>, staged: &Staged<'a>) -> Self {
        let start = *arena;
        let witnesses = if plan.low_memory { plan.witnesses(arena) } else { Vec::new() };
        let witness_msms = WitnessMsms::new(arena, plan);
        let mut proofs = Vec::new();
        for (proof, &uploaded) in staged.rows.iter().enumerate() {
            let mut own = start;
            let (quotient, quotient_reach) = Quotient::new(&mut own, plan, proof, uploaded);
            proofs.push((quotient, HMsm::new(&mut own, plan, proof)));
            arena.cover(quotient_reach);
            arena.cover(own);
        }
        Self { witnesses, witness_msms, proofs }
    }

    /// Queues every kernel of the batch. They leave each MSM's partial sums in the staged results.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan and the staged memory given to `new`.
    pub(super) unsafe fn prove(&self, batch: &Batch<'_, '_>) -> Result<(), Error> {
        let witnesses = self.ready_witnesses(batch)?;
        // SAFETY: the witnesses are uploaded and ranked, and the caller vouches for the batch.
        unsafe {
            // Σ aᵢ·Lᵢ, Σ aᵢ·Aᵢ and Σ aᵢ·Bᵢ over each witness a, in one pass over those queries.
            self.witness_msms.run(batch, witnesses)?;
            for (quotient, h_msm) in &self.proofs {
                // h = (A·B - C) / Z, from the rows' values. A derived key has h's linear terms in L.
                let h = quotient.run(batch)?;
                // Σ hᵢ·Hᵢ.
                h_msm.run(batch, h)?;
            }
        }
        Ok(())
    }

    /// The batch's witnesses on the card, with their ranking queued.
    fn ready_witnesses<'s>(
        &'s self,
        batch: &'s Batch<'_, '_>,
    ) -> Result<&'s [CardWitness<'s>], Error> {
        if batch.plan.low_memory {
            batch.timer.begin(Stage::Upload, None)?;
            for (witness, input) in self.witnesses.iter().zip(batch.inputs) {
                witness.upload(batch.stream, input.witness())?;
            }
        }
        let witnesses =
            if batch.plan.low_memory { &self.witnesses } else { &batch.staged.witnesses };
        batch.timer.begin(Stage::MsmPreparation, None)?;
        witnesses.iter().try_for_each(|witness| witness.rank(batch.stream))?;
        Ok(witnesses)
    }
}
