//! Every way in which a batch could be carried out.

use super::chunks::MOST_CHUNKS;
use super::plan::{PENDING_CHUNKS, Plan, Rows, ThirdVector, WitnessPass};
use crate::base::tuning::PlanChoices;
use crate::kernels::{MsmSettings, Roots};

/// Smaller chunks would cost a batch more than its last proof gains.
const MOST_CHUNKS_OF_A_BATCH: usize = 64;
/// Each proof that shares a pass over H holds a vector. Beyond this many, those would serve better as points of H.
const LONGEST_ROUND: usize = 3;
/// The memory of an MSM hardly shrinks with still shorter chunks. With a derived key, steps share its
/// windows instead.
const MOST_RESIDENT_H_CHUNKS: usize = 8;

/// The variants of `largest`, for all of its proofs, for half of them, and so on.
pub(super) fn candidates<'a>(largest: Plan<'a>, forced: &PlanChoices) -> Vec<Plan<'a>> {
    let all = largest.proofs;
    let counts =
        std::iter::successors(Some(all.len()), |&count| (count > 1).then(|| count.div_ceil(2)));
    let msm = MsmSettings { group_entries: 0, ..largest.msm };
    counts
        .flat_map(|count| variants(Plan { proofs: &all[..count], msm, ..largest }, forced))
        .collect()
}

/// The plans for just the proofs of `batch`. Of two `forced` choices that exclude each other, the one varied first holds.
fn variants<'a>(batch: Plan<'a>, forced: &PlanChoices) -> Vec<Plan<'a>> {
    let mut plans = vec![batch];
    vary(&mut plans, forced.third_vector, third_vectors, |plan, one| plan.third_vector = one);
    vary(&mut plans, forced.witness_pass, witness_passes, |plan, one| plan.witness_pass = one);
    vary(&mut plans, forced.round_len, round_lens, |plan, one| plan.round_len = one);
    vary(&mut plans, forced.prefetches, prefetching, |plan, one| plan.prefetches = one);
    vary(&mut plans, forced.chunk_count, chunk_counts, |plan, one| plan.chunk_count = one);
    vary(&mut plans, forced.resident_h_chunk_count, resident_h_chunk_counts, |plan, one| {
        plan.resident_h_chunk_count = one
    });
    vary(&mut plans, forced.h_shares, h_shares, |plan, one| plan.h_shares = one);
    vary(&mut plans, None, |plan| Roots::lens(plan.layout.domain), |plan, one| plan.roots = one);
    vary(&mut plans, None, bucket_methods, |plan, affine_buckets| {
        plan.msm = MsmSettings { affine_buckets, ..plan.msm }
    });
    plans
}

/// Replaces each plan by one for each of its `options`. If any plan has the `forced` option, only plans with that
/// remain: the planner would otherwise avoid a slow option by taking a plan that lacks it.
fn vary<'a, T: Copy + PartialEq>(
    plans: &mut Vec<Plan<'a>>,
    forced: Option<T>,
    options: impl Fn(Plan<'a>) -> Vec<T>,
    set: impl Fn(&mut Plan<'a>, T),
) {
    let forced = forced.filter(|forced| plans.iter().any(|&plan| options(plan).contains(forced)));
    for mut plan in std::mem::take(plans) {
        for option in
            options(plan).into_iter().filter(|&option| forced.is_none_or(|forced| option == forced))
        {
            set(&mut plan, option);
            plans.push(plan);
        }
    }
}

fn third_vectors(plan: Plan<'_>) -> Vec<ThirdVector> {
    match plan.layout.is_derived() && !plan.proofs.contains(&Rows::Uploaded) {
        true => vec![ThirdVector::OnCard, ThirdVector::Evaluated, ThirdVector::OnHost],
        false => vec![ThirdVector::OnCard, ThirdVector::OnHost],
    }
}

fn witness_passes(plan: Plan<'_>) -> Vec<WitnessPass> {
    match plan.third_vector {
        ThirdVector::OnCard => vec![WitnessPass::First, WitnessPass::Spread],
        ThirdVector::Evaluated => {
            vec![WitnessPass::First, WitnessPass::Spread, WitnessPass::Unstaged]
        }
        ThirdVector::OnHost => vec![WitnessPass::Unstaged],
    }
}

fn round_lens(plan: Plan<'_>) -> Vec<usize> {
    match plan.witness_pass {
        WitnessPass::First | WitnessPass::Spread => {
            (1..=LONGEST_ROUND.min(plan.proofs.len())).collect()
        }
        WitnessPass::Unstaged => vec![1],
    }
}

fn prefetching(plan: Plan<'_>) -> Vec<bool> {
    // A third vector on the host has the link while the quotient runs.
    let may_prefetch = plan.streams() && plan.third_vector != ThirdVector::OnHost;
    if may_prefetch { vec![false, true] } else { vec![false] }
}

fn powers_of_two(most: usize) -> Vec<usize> {
    (0..=most.ilog2()).map(|log| 1 << log).collect()
}

fn chunk_counts(plan: Plan<'_>) -> Vec<usize> {
    let mut counts =
        powers_of_two(if plan.proofs.len() == 1 { MOST_CHUNKS } else { MOST_CHUNKS_OF_A_BATCH });
    counts.retain(|&count| count >= PENDING_CHUNKS || !plan.overlaps_generation());
    counts
}

fn resident_h_chunk_counts(plan: Plan<'_>) -> Vec<usize> {
    let most = if plan.layout.is_derived() { 1 } else { MOST_RESIDENT_H_CHUNKS };
    let mut counts = powers_of_two(plan.chunk_count.min(most));
    if plan.chunk_count > most {
        counts.push(plan.chunk_count);
    }
    counts
}

/// A full-size MSM has twelve or thirteen windows, so a share has all of them, about two, or about one.
fn h_shares(plan: Plan<'_>) -> Vec<u32> {
    let may_share = plan.layout.is_derived() && plan.resident_h_chunk_count == 1;
    if may_share { vec![1, 6, 12] } else { vec![1] }
}

/// Affine additions take over 2 GiB of scratch memory, which may serve better as points.
fn bucket_methods(plan: Plan<'_>) -> Vec<Option<bool>> {
    match plan.msm.affine_buckets {
        None if plan.msm.capacity.has_fast_memory() => vec![None, Some(false)],
        chosen => vec![chosen],
    }
}
