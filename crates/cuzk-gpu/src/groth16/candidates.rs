//! Every way in which a batch could be carried out.

use super::chunks::MOST_CHUNKS;
use super::plan::{PENDING_CHUNKS, Plan, Rows, ThirdVector, WitnessPass};
use crate::base::tuning::PlanChoices;
use crate::kernels::{MsmSettings, Roots};
use crate::key::DiskLimits;

/// Smaller chunks would cost a batch more than its last proof gains.
const MOST_CHUNKS_OF_A_BATCH: usize = 64;
/// Each proof that shares a pass over H holds a vector. Beyond this many, those would serve better as points of H.
const LONGEST_ROUND: usize = 2;
/// A full-size MSM has twelve or thirteen windows, so each of this many shares has about one.
const H_SHARES: u32 = 12;

/// The lengths of the batches that `proofs` proofs may be divided into: all of them, half of them, and so on.
pub(super) fn batch_lens(proofs: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(proofs), |&len| (len > 1).then(|| len.div_ceil(2)))
}

/// The variants of `largest`, for each of its [`batch_lens`].
pub(super) fn candidates<'a>(largest: Plan<'a>, forced: &PlanChoices) -> Vec<Plan<'a>> {
    batch_lens(largest.proofs.len()).flat_map(|len| variants(largest, len, forced)).collect()
}

/// The plans for the first `len` of `largest`'s proofs. Of two `forced` choices that exclude each other, the one varied
/// first holds.
pub(super) fn variants<'a>(largest: Plan<'a>, len: usize, forced: &PlanChoices) -> Vec<Plan<'a>> {
    let msm = MsmSettings { group_entries: 0, ..largest.msm };
    let roots = Roots::shortest(largest.layout.domain);
    let batch = Plan { proofs: &largest.proofs[..len], msm, roots, ..largest };
    let mut plans = vec![batch];
    vary(&mut plans, forced.third_vector, third_vectors, |plan, one| plan.third_vector = one);
    vary(&mut plans, forced.witness_pass, witness_passes, |plan, one| plan.witness_pass = one);
    vary(&mut plans, forced.round_len, round_lens, |plan, one| plan.round_len = one);
    vary(&mut plans, forced.prefetches, prefetching, |plan, one| plan.prefetches = one);
    vary(&mut plans, forced.chunk_count, chunk_counts, |plan, one| plan.chunk_count = one);
    vary(&mut plans, forced.cuts_resident_h, resident_h_cuts, |plan, one| {
        plan.cuts_resident_h = one
    });
    vary(&mut plans, forced.h_shares, h_shares, |plan, one| plan.h_shares = one);
    vary(&mut plans, forced.affine_buckets, bucket_methods, |plan, affine_buckets| {
        plan.msm = MsmSettings { affine_buckets, ..plan.msm }
    });
    plans
}

/// A batch's `choices`, and then the same with twice as many chunks, and so on.
pub(super) fn finer_cuts(choices: PlanChoices) -> impl Iterator<Item = PlanChoices> {
    std::iter::successors(Some(choices), |&choices| {
        let count = choices.chunk_count.filter(|&count| count < MOST_CHUNKS_OF_A_BATCH)?;
        Some(PlanChoices { chunk_count: Some(2 * count), ..choices })
    })
}

/// Whether a host that streams the key from this `disk`, and `may_use_host` memory for a vector, allows a plan.
pub(super) fn suits(plan: Plan<'_>, may_use_host: bool, disk: Option<DiskLimits>) -> bool {
    let longest_section =
        plan.layout.counts().map(|(query, count)| count * query.group().point_bytes()).max();
    let step = longest_section.unwrap_or(0) / plan.chunk_count;
    (may_use_host || plan.third_vector != ThirdVector::OnHost)
        && (plan.chunk_count >= MOST_CHUNKS_OF_A_BATCH
            || disk.is_none_or(|disk| step <= disk.longest_step))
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

fn chunk_counts(plan: Plan<'_>) -> Vec<usize> {
    let fewest = if plan.overlaps_generation() { PENDING_CHUNKS } else { 1 };
    let most = if plan.proofs.len() == 1 { MOST_CHUNKS } else { MOST_CHUNKS_OF_A_BATCH };
    (fewest.ilog2()..=most.ilog2()).map(|log| 1 << log).collect()
}

fn resident_h_cuts(plan: Plan<'_>) -> Vec<bool> {
    if plan.chunk_count > 1 { vec![false, true] } else { vec![false] }
}

fn h_shares(plan: Plan<'_>) -> Vec<u32> {
    if plan.layout.is_derived() && !plan.cuts_resident_h { vec![1, H_SHARES] } else { vec![1] }
}

/// Affine additions take more memory, which may serve better as points.
fn bucket_methods(plan: Plan<'_>) -> Vec<Option<bool>> {
    match plan.msm.affine_buckets {
        None if plan.msm.prefers_affine => vec![None, Some(false)],
        chosen => vec![chosen],
    }
}
