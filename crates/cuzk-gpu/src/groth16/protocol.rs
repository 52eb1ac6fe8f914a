//! The prover of Groth (2016), section 3.2, for a batch of proofs on a card. The host then only assembles.

use super::batch::Batch;
use super::h_msm::HMsm;
use super::plan::{Plan, StepId, WitnessPass};
use super::quotient::Quotient;
use super::schedule::{Round, Step, rounds};
use super::staging::Staged;
use super::streamer::{Feed, ReadyStep, Streamer};
use super::witness_msms::WitnessMsms;
use crate::Error;
use crate::base::timings::Stage;
use crate::driver::Arena;
use crate::kernels::NonzeroMask;

/// The memory that the workers share. Each step reuses what the steps before it no longer need.
pub(super) struct Workspace<'a> {
    witness_msms: WitnessMsms<'a>,
    quotients: Vec<Quotient<'a>>,
    h_msm: HMsm<'a>,
    pub(super) rounds: Vec<(Round<'a>, Streamer<'a>)>,
}

/// What a batch has queued every kernel of.
#[derive(Default)]
pub(super) struct Finished {
    /// The steps over the witnesses.
    pub(super) steps: Vec<StepId>,
    /// How many of its first proofs have their whole MSM over H.
    pub(super) h_msms: usize,
}

impl<'a> Workspace<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'a>, staged: &Staged<'a>) -> Self {
        let rounds = rounds(plan);
        let is_spread = plan.witness_pass == WitnessPass::Spread;
        let (apart, with_proofs) = rounds.split_at(usize::from(!is_spread));
        let mut for_witness_pass = *arena;
        let first_streamer =
            Streamer::new(&mut for_witness_pass, plan, apart.iter().flat_map(|round| &round.steps));

        // A round's results come first. Its quotients and then its MSMs take turns with the memory after those.
        let evaluates = staged.rows.iter().any(Option::is_none);
        let result_len = if evaluates { plan.layout.domain } else { 0 };
        let results = Vec::from_iter((0..plan.round_len).map(|_| arena.take(result_len)));
        let mut new_mask = || NonzeroMask::new(arena, plan.layout.domain);
        let masks =
            Vec::from_iter(results.iter().map(|_| plan.layout.is_derived().then(&mut new_mask)));
        let mut for_msms = *arena;
        let streamer =
            Streamer::new(&mut for_msms, plan, with_proofs.iter().flat_map(|round| &round.steps));
        let for_quotients = if plan.prefetches { for_msms } else { *arena };
        let mut quotients = Vec::new();
        for (proof, &uploaded) in staged.rows.iter().enumerate() {
            let mut own = for_quotients;
            let (result, mask) = (results[proof % plan.round_len], masks[proof % plan.round_len]);
            quotients.push(Quotient::new(&mut own, plan, proof, result, mask, uploaded));
            arena.cover(own);
        }
        if is_spread {
            for_witness_pass = for_msms;
        }
        let mut witness_msms = WitnessMsms::new(&mut for_witness_pass, plan);
        let mut h_msm = HMsm::new(&mut for_msms, plan);
        arena.cover(for_witness_pass);
        arena.cover(for_msms);
        witness_msms.extend_to(arena);
        h_msm.extend_to(arena);

        let with_streamer = |round: Round<'a>| match round.proofs.is_empty() && !is_spread {
            true => (round, first_streamer),
            false => (round, streamer),
        };
        let rounds = rounds.into_iter().map(with_streamer).collect();
        Self { witness_msms, quotients, h_msm, rounds }
    }

    /// Queues every kernel of the batch. They leave each MSM's partial sums in the staged results. It notes what is
    /// `finished` as it goes, and a stop comes between two steps.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan and the staged memory given to `new`.
    pub(super) unsafe fn prove(
        &self,
        batch: &Batch<'_, '_>,
        finished: &mut Finished,
    ) -> Result<(), Error> {
        let mut feed = Feed::new(batch, self.rounds.iter().map(|(round, _)| round))?;
        let takes_turns = batch.plan.witness_pass == WitnessPass::Spread;
        for (index, (round, streamer)) in self.rounds.iter().enumerate() {
            let quotients = &self.quotients[round.proofs.clone()];
            if index > 0 && takes_turns {
                batch.timer.begin(Stage::Upload, None)?;
                batch.later_witnesses.wait()?;
            }
            if index == 0 || takes_turns {
                batch.timer.begin(Stage::MsmPreparation, None)?;
                batch.staged.witnesses.iter().try_for_each(|own| own.rank(batch.stream))?;
            }
            streamer.run(batch, &mut feed, &round.steps, |receiver| {
                for quotient in quotients {
                    batch.stop.check()?;
                    // h = (A·B - C) / Z, from the rows' values. A derived key has h's linear terms in L.
                    // SAFETY: its staged witness is ranked, and the caller vouches for the batch.
                    unsafe { quotient.run(batch) }?;
                }
                batch.later_witnesses.release(batch.stream)?;
                for planned in &round.steps {
                    batch.stop.check()?;
                    receiver.with_step(batch, planned, |ReadyStep { step, points, slices }| {
                        // SAFETY: the step is the plan's, with its own points and slices, and the round's quotients
                        // are queued.
                        unsafe {
                            match step.columns {
                                // Σ hᵢ·Hᵢ, for each proof of the round.
                                None => self.h_msm.run(batch, step, points, quotients),
                                // Σ aᵢ·Lᵢ, Σ aᵢ·Aᵢ or Σ aᵢ·Bᵢ, for each witness a of the batch.
                                Some(chunk) => {
                                    self.witness_msms.run(batch, step.query, chunk, points, &slices)
                                }
                            }
                        }?;
                        finished.steps.extend(step.id());
                        Ok(())
                    })?;
                }
                Ok(())
            })?;
            finished.h_msms = round.proofs.end;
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
}
