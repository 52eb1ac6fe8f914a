//! The prover of Groth (2016), section 3.2, for a batch of proofs on a card. The host then only assembles.

use super::batch::Batch;
use super::h_msm::HMsm;
use super::plan::{Plan, WitnessPass};
use super::quotient::Quotient;
use super::schedule::{Round, Step, rounds};
use super::staging::Staged;
use super::streamer::KeyStreamer;
use super::witness_msms::WitnessMsms;
use crate::Error;
use crate::base::timings::Stage;
use crate::driver::Arena;
use crate::kernels::{CardWitness, NonzeroMask};

/// The memory that the workers share. Each step reuses what the steps before it no longer need.
pub(super) struct Workspace<'a> {
    /// The witnesses, if they are not staged.
    witnesses: Vec<CardWitness<'a>>,
    witness_msms: WitnessMsms<'a>,
    quotients: Vec<Quotient<'a>>,
    h_msm: HMsm<'a>,
    pub(super) rounds: Vec<(Round<'a>, KeyStreamer<'a>)>,
}

impl<'a> Workspace<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'a>, staged: &Staged<'a>) -> Self {
        let rounds = rounds(plan);
        let (apart, with_proofs) = rounds.split_at(usize::from(rounds[0].proofs.is_empty()));
        let mut for_witness_pass = *arena;
        let witnesses = match plan.witness_pass {
            WitnessPass::Unstaged => plan.witnesses(&mut for_witness_pass),
            WitnessPass::First | WitnessPass::Spread => Vec::new(),
        };
        let first_streamer = KeyStreamer::new(&mut for_witness_pass, apart);

        // A round's results come first. Its quotients and then its MSMs take turns with the memory after those.
        let evaluates = staged.rows.iter().any(Option::is_none);
        let result_len = if evaluates { plan.layout.domain } else { 0 };
        let results = Vec::from_iter((0..plan.round_len).map(|_| arena.take(result_len)));
        let mut new_mask = || NonzeroMask::new(arena, plan.layout.domain);
        let masks =
            Vec::from_iter(results.iter().map(|_| plan.layout.is_derived().then(&mut new_mask)));
        let mut for_msms = *arena;
        let streamer = KeyStreamer::new(&mut for_msms, with_proofs);
        let for_quotients = if plan.prefetches { for_msms } else { *arena };
        let mut quotients = Vec::new();
        for (proof, &uploaded) in staged.rows.iter().enumerate() {
            let mut own = for_quotients;
            let (result, mask) = (results[proof % plan.round_len], masks[proof % plan.round_len]);
            quotients.push(Quotient::new(&mut own, plan, proof, result, mask, uploaded));
            arena.cover(own);
        }
        if apart.is_empty() {
            for_witness_pass = for_msms;
        }
        let mut witness_msms = WitnessMsms::new(&mut for_witness_pass, plan);
        let mut h_msm = HMsm::new(&mut for_msms, plan);
        arena.cover(for_witness_pass);
        arena.cover(for_msms);
        witness_msms.extend_to(arena);
        h_msm.extend_to(arena);

        let with_streamer = |round: Round<'a>| match round.proofs.is_empty() {
            true => (round, first_streamer),
            false => (round, streamer),
        };
        let rounds = rounds.into_iter().map(with_streamer).collect();
        Self { witnesses, witness_msms, quotients, h_msm, rounds }
    }

    /// Queues every kernel of the batch. They leave each MSM's partial sums in the staged results.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan and the staged memory given to `new`.
    pub(super) unsafe fn prove(&self, batch: &Batch<'_, '_>) -> Result<(), Error> {
        let (witnesses, early) = (self.ready_witnesses(batch)?, batch.plan.early_witnesses());
        let mut late = &witnesses[early..];
        let mut ready_the_rest = || {
            if !late.is_empty() {
                batch.timer.begin(Stage::Upload, None)?;
                (batch.await_late_witnesses)()?;
            }
            std::mem::take(&mut late).iter().try_for_each(|witness| witness.rank(batch.stream))
        };
        for (round, streamer) in &self.rounds {
            let quotients = &self.quotients[round.proofs.clone()];
            streamer.run(batch, &round.steps, |receiver| {
                for quotient in quotients {
                    batch.stop.check()?;
                    if quotient.proof >= early {
                        ready_the_rest()?;
                    }
                    // h = (A·B - C) / Z, from the rows' values. A derived key has h's linear terms in L.
                    // SAFETY: its staged witness is ranked, and the caller vouches for the batch.
                    unsafe { quotient.run(batch) }?;
                }
                for step in &round.steps {
                    batch.stop.check()?;
                    // SAFETY: the step is the plan's, and the round's quotients are queued. The witnesses are uploaded
                    // and ranked, and those that are not staged are needed before the first quotient only.
                    receiver.with_points(batch, step, |points| unsafe {
                        match step.columns {
                            // Σ hᵢ·Hᵢ, for each proof of the round.
                            None => self.h_msm.run(batch, step, points, quotients),
                            // Σ aᵢ·Lᵢ, Σ aᵢ·Aᵢ or Σ aᵢ·Bᵢ, for each witness a of the batch.
                            Some(chunk) => {
                                ready_the_rest()?;
                                batch.await_values(chunk)?;
                                self.witness_msms.run(batch, step.query, chunk, points, witnesses)
                            }
                        }
                    })?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// About how many products in the base field take as long as a step of a round.
    pub(super) fn products(&self, plan: Plan<'_>, round: &Round<'_>, step: &Step<'_>) -> f64 {
        match step.columns {
            None => round.proofs.len() as f64 * HMsm::products(plan, step),
            Some(_) => self.witness_msms.products(step.query),
        }
    }

    /// The batch's witnesses on the card, with the ranking of the early ones queued.
    fn ready_witnesses<'s>(
        &'s self,
        batch: &'s Batch<'_, '_>,
    ) -> Result<&'s [CardWitness<'s>], Error> {
        let mut witnesses = &batch.staged.witnesses;
        if batch.plan.witness_pass == WitnessPass::Unstaged {
            batch.timer.begin(Stage::Upload, None)?;
            for (witness, input) in self.witnesses.iter().zip(batch.inputs) {
                witness.upload(batch.stream, input.witness())?;
            }
            witnesses = &self.witnesses;
        }
        batch.timer.begin(Stage::MsmPreparation, None)?;
        let early = &witnesses[..batch.plan.early_witnesses()];
        early.iter().try_for_each(|witness| witness.rank(batch.stream))?;
        Ok(witnesses)
    }
}
