//! How long a plan would take. The planner only compares these times, so they need not be exact.

use blstrs::Scalar;

use super::plan::{Plan, ThirdVector, WitnessPass};
use super::protocol::Workspace;
use crate::kernels::Roots;

/// The speeds that a plan is judged at.
#[derive(Clone, Copy)]
pub(super) struct Speeds {
    /// Products in the base field, a second.
    pub(super) products: f64,
    /// Bytes over the card's link, a second.
    pub(super) link: f64,
    /// Bytes of the key that reach the card in a second, from wherever they stream.
    pub(super) key: f64,
}

/// A batch's time, in seconds.
pub(super) struct Estimate {
    /// For which it has the card.
    pub(super) seconds: f64,
    /// The part of that in which the card waits for the key.
    pub(super) waiting: f64,
}

/// Follows the card and the streamer's two buffers step by step.
pub(super) fn estimate(plan: Plan<'_>, workspace: &Workspace<'_>, speeds: Speeds) -> Estimate {
    let mut now = 0.0;
    let mut waiting = 0.0;
    for (round, _) in &workspace.rounds {
        let start = now;
        now += round.proofs.clone().map(|proof| quotient(plan, proof, speeds)).sum::<f64>();
        let mut link_free = if plan.prefetches { start } else { now };
        let mut buffers_free = [link_free; 2];
        for step in &round.steps {
            let computing = workspace.products(plan, round, step) / speeds.products;
            if !step.streams() {
                now += computing;
                continue;
            }
            let bytes = step.streamed.len() * step.query.group().point_bytes();
            link_free = link_free.max(buffers_free[0]) + bytes as f64 / speeds.key;
            waiting += (link_free - now).max(0.0);
            now = now.max(link_free) + computing;
            buffers_free = [buffers_free[1], now];
        }
    }
    Estimate { seconds: now, waiting }
}

/// The seconds for one proof's matrices and transforms, with the copies that the card waits for meanwhile.
fn quotient(plan: Plan<'_>, proof: usize, speeds: Speeds) -> f64 {
    let n = plan.layout.domain;
    let is_derived = plan.layout.is_derived();
    // Measured at 2^27, in products of the base field for each value.
    let each_transform = 0.22 * f64::from(n.ilog2()) * Roots::slowdown(n, plan.roots);
    let transforms = if is_derived { 4.0 } else { 6.0 };
    let matrices = if plan.third_vector == ThirdVector::Evaluated { 3.5 } else { 1.5 };

    let vectors = match plan.third_vector {
        ThirdVector::OnCard | ThirdVector::Evaluated => 0,
        ThirdVector::OnHost if is_derived => 3,
        ThirdVector::OnHost => 4,
    };
    let witnesses = if plan.witness_pass == WitnessPass::Unstaged { 2 } else { 0 };
    let scalars = vectors * n + witnesses * plan.cuts.whole().elements(proof).len();
    n as f64 * (transforms * each_transform + matrices) / speeds.products
        + (scalars * size_of::<Scalar>()) as f64 / speeds.link
}
