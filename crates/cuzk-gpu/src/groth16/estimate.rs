//! How long a plan would take. The times are for comparing, with each other and with a disk's, and need not be exact.

use blstrs::Scalar;

use super::plan::{Plan, ThirdVector, WitnessPass};
use super::protocol::Workspace;
use super::schedule::Step;
use crate::key::DiskLimits;

/// The speeds that a plan is judged at.
#[derive(Clone, Copy)]
pub(super) struct Speeds {
    /// Products in the base field, a second.
    pub(super) products: f64,
    /// Bytes over the card's link, a second.
    pub(super) link: f64,
    /// What the key streams from, unless that is the host's memory.
    pub(super) disk: Option<DiskLimits>,
}

/// A batch's time, in seconds.
pub(super) struct Estimate {
    /// For which it has the card.
    pub(super) seconds: f64,
    /// The part of that in which the card waits for the key.
    pub(super) waiting: f64,
}

/// Follows the card and the streamer's two buffers step by step. The disk reads ahead, as far as its ring allows.
pub(super) fn estimate(plan: Plan<'_>, workspace: &Workspace<'_>, speeds: Speeds) -> Estimate {
    let (mut now, mut waiting, mut read) = (0.0, 0.0, 0f64);
    for (round, _) in &workspace.rounds {
        let start = now;
        now += round.proofs.clone().map(|proof| quotient(plan, proof, speeds)).sum::<f64>();
        let mut link_free = if plan.prefetches { start } else { now };
        let mut buffers_free = [link_free; 2];
        for step in &round.steps {
            let computing = workspace.products(plan, round, step) / speeds.products;
            if !step.is_fed {
                now += computing;
                continue;
            }
            let points = (step.streamed.len() * step.query.group().point_bytes()) as f64;
            link_free = link_free.max(buffers_free[0]);
            if let Some(DiskLimits { speed, read_ahead, .. }) = speeds.disk {
                let earliest = link_free - read_ahead as f64 / speed as f64;
                read = earliest.max(read) + points / speed as f64;
            }
            let crossing = (points + slice_bytes(plan, step) as f64) / speeds.link;
            link_free = (link_free + crossing).max(read);
            waiting += (link_free - now).max(0.0);
            now = now.max(link_free) + computing;
            buffers_free = [buffers_free[1], now];
        }
    }
    Estimate { seconds: now, waiting }
}

/// The bytes of the witnesses that cross the link for a step.
fn slice_bytes(plan: Plan<'_>, step: &Step<'_>) -> usize {
    step.columns.filter(|_| plan.slices_witnesses()).map_or(0, |chunk| {
        plan.proofs.len() * chunk.words().len() * 2 * size_of::<u64>()
            + plan.elements_in(chunk) * size_of::<Scalar>()
    })
}

/// The seconds for one proof's matrices and transforms, with the copies that the card waits for meanwhile.
fn quotient(plan: Plan<'_>, proof: usize, speeds: Speeds) -> f64 {
    let n = plan.layout.domain;
    let is_derived = plan.layout.is_derived();
    // Measured at 2^27, in products of the base field for each value.
    let each_transform = 0.22 * f64::from(n.ilog2());
    let transforms = if is_derived { 4.0 } else { 6.0 };
    let matrices = if plan.third_vector == ThirdVector::Evaluated { 3.5 } else { 1.5 };

    let vectors = match plan.third_vector {
        ThirdVector::OnCard | ThirdVector::Evaluated => 0,
        ThirdVector::OnHost if is_derived => 3,
        ThirdVector::OnHost => 4,
    };
    let witnesses = usize::from(plan.witness_pass == WitnessPass::Unstaged);
    let scalars = vectors * n + witnesses * plan.cuts.whole().elements(proof).len();
    n as f64 * (transforms * each_transform + matrices) / speeds.products
        + (scalars * size_of::<Scalar>()) as f64 / speeds.link
}
