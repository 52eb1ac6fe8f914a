//! Fits a batch into the memory that its key leaves on a card. `placing.rs` decides how much that is.
//!
//! Every size here comes from laying a plan out, in which the quotient and each MSM take what they need. Where memory
//! is short, the planner lays out every plan and takes the quickest that fits. It does so when a key is placed, and keeps
//! the plans worth trying. A batch then lays out only the first few of those.

mod placing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::candidates::{candidates, finer_cuts, suits, variants};
use super::chunks::ColumnCuts;
use super::estimate::{Estimate, Speeds, estimate};
use super::plan::{
    MemoryRequirement, PENDING_CHUNKS, Plan, Rows, StepId, ThirdVector, WitnessPass,
};
use super::protocol::Workspace;
use super::staging::Staged;
use crate::Error;
use crate::base::threads::map_in_parallel;
use crate::base::tuning::Tuning;
use crate::driver::Arena;
use crate::kernels::{Capacity, Methods, MsmSettings, Roots};
use crate::key::{DiskLimits, KeyLayout, Placement, Query};

/// The driver rounds each of a plan's three allocations up to 2 MiB.
pub(super) const ROUNDING_BYTES: usize = 6 << 20;

/// A card that waits for its key is free for other work, and the key may come faster than was measured. So a second
/// of waiting counts this much less than one of computing.
const DISCOUNT_ON_WAITING: f64 = 0.125;

/// A plan that overlaps a witness's generation counts this much less. It is an estimate of the part of a
/// WindowPoSt's time that the overlap hides on 16 cores.
const DISCOUNT_ON_OVERLAP: f64 = 0.2;

static NO_STEPS: BTreeSet<StepId> = BTreeSet::new();

/// What plans depend on, beside their key and their proofs.
#[derive(Clone)]
pub(super) struct Planner {
    pub(super) capacity: Capacity,
    /// Shared with the card's express prover. A trial can change them.
    pub(super) methods: Arc<Mutex<Methods>>,
    /// In bytes a second.
    pub(super) link_speed: u64,
    pub(super) tuning: Tuning,
}

/// A plan, with the memory that it takes.
type Planned<'a> = (Plan<'a>, MemoryRequirement);

fn fitting(plan: Plan<'_>, room: usize) -> Option<Planned<'_>> {
    Some((plan, lay_out(plan).0)).filter(|(_, memory)| memory.bytes() <= room)
}

fn lay_out(plan: Plan<'_>) -> (MemoryRequirement, Workspace<'_>) {
    let mut slot = Arena::measuring();
    let mut shared = Arena::measuring();
    let workspace = Workspace::new(&mut shared, plan, &Staged::new(&mut slot, plan));
    let memory = MemoryRequirement {
        slot_bytes: slot.used(),
        shared_bytes: shared.used(),
        roots: plan.roots,
    };
    (memory, workspace)
}

/// The plan that saves no memory for a proof whose witness is yet to be generated.
pub(super) fn pending(largest: Plan<'_>) -> Plan<'_> {
    Plan { is_witness_pending: true, chunk_count: PENDING_CHUNKS, ..largest }
}

impl Planner {
    pub(super) fn msm_settings(&self) -> MsmSettings {
        MsmSettings {
            capacity: self.capacity,
            prefers_affine: self.methods.lock().affine_buckets,
            affine_buckets: self.tuning.affine_buckets,
            waits_for_each_group: self.tuning.sync_each_batch,
            shares: 1,
            group_entries: 0,
        }
    }

    /// Whether transforms make short passes.
    pub(super) fn has_short_passes(&self) -> bool {
        self.tuning.short_passes.unwrap_or_else(|| self.methods.lock().short_passes)
    }

    /// The plan that saves no memory.
    pub(super) fn largest<'a>(
        &self,
        layout: &'a KeyLayout,
        resident: &'a BTreeMap<Query, usize>,
        proofs: &'a [Rows],
        cuts: &'a ColumnCuts,
    ) -> Plan<'a> {
        Plan {
            layout,
            resident,
            proofs,
            cuts,
            chunk_count: 1,
            cuts_resident_h: false,
            h_shares: 1,
            round_len: 1,
            third_vector: ThirdVector::OnCard,
            witness_pass: WitnessPass::First,
            prefetches: false,
            roots: Roots::full_len(layout.domain),
            // The memory that the MSM over H takes is there for the others too.
            msm: MsmSettings { group_entries: 2 * layout.domain, ..self.msm_settings() },
            plain_witness_msms: self.tuning.plain_witness_msms,
            sums_repeats: self.tuning.sums_repeats,
            is_witness_pending: false,
            kept_h: 0,
            kept_steps: &NO_STEPS,
        }
    }

    fn speeds(&self, disk: Option<DiskLimits>) -> Speeds {
        Speeds { products: self.capacity.products_per_second(), link: self.link_speed as f64, disk }
    }

    /// The seconds that a plan takes for each of its proofs, if the key streams from this `disk` or from memory.
    fn time(&self, plan: Plan<'_>, workspace: &Workspace<'_>, disk: Option<DiskLimits>) -> f64 {
        let Estimate { seconds, waiting } = estimate(plan, workspace, self.speeds(disk));
        let discount = if plan.overlaps_generation() { DISCOUNT_ON_OVERLAP } else { 0.0 };
        (seconds - waiting * DISCOUNT_ON_WAITING) * (1.0 - discount) / plan.proofs.len() as f64
    }

    /// `largest`, if nothing streams and it fits `room`. No plan is quicker then.
    fn as_it_is<'a>(&self, largest: Plan<'a>, room: usize) -> Option<Planned<'a>> {
        let is_quickest = !largest.streams() && self.tuning.plans == Default::default();
        is_quickest.then(|| fitting(largest, room))?
    }

    /// The quickest plan that takes at most `room` bytes, for the first of `largest`'s proofs.
    pub(super) fn within<'a>(
        &self,
        largest: Plan<'a>,
        room: usize,
        placement: &Placement,
    ) -> Result<Planned<'a>, Error> {
        let len = largest.proofs.len();
        let alike = placement.plans.iter();
        let alike = alike.filter(|ahead| ahead.is_witness_pending == largest.is_witness_pending);
        // The whole batch takes the plans for the next greater length, or for the greatest. Shorter ones take a part.
        let lens = alike.clone().map(|ahead| ahead.proofs);
        let nearest = lens.clone().filter(|&other| other >= len).min().or(lens.max());
        let mut made_ahead =
            alike.filter(|ahead| Some(ahead.proofs) <= nearest).flat_map(|ahead| {
                let len = if Some(ahead.proofs) == nearest { len } else { ahead.proofs };
                // A batch that is longer than was planned for has larger slices, unless its chunks are smaller.
                let cuts = finer_cuts(ahead.choices).take(len.div_ceil(ahead.proofs));
                cuts.flat_map(move |choices| variants(largest, len, &choices))
            });
        let ready = self.as_it_is(largest, room);
        match ready.or_else(|| made_ahead.find_map(|plan| fitting(plan, room))) {
            Some(planned) => Ok(planned),
            None => self.search(largest, room, placement),
        }
    }

    /// Lays out every plan. That is for a key without a workload, and for a batch that is unlike its key's.
    fn search<'a>(
        &self,
        largest: Plan<'a>,
        room: usize,
        placement: &Placement,
    ) -> Result<Planned<'a>, Error> {
        let judged = self.judge(candidates(largest, &self.tuning.plans), placement);
        let mut planned = judged.iter().map(|&(_, planned)| planned);
        planned.find(|(_, memory)| memory.bytes() <= room).ok_or_else(|| {
            let needed = judged.iter().map(|(_, (_, memory))| memory.bytes()).min();
            Error::CardMemory { needed: needed.unwrap_or(usize::MAX), available: room }
        })
    }

    /// The `plans` that a placement allows, each with its seconds for a proof. The quickest is first.
    fn judge<'a>(
        &self,
        mut plans: Vec<Plan<'a>>,
        placement: &Placement,
    ) -> Vec<(f64, Planned<'a>)> {
        plans.retain(|&plan| suits(plan, placement.has_vector_on_host, placement.disk));
        let mut judged = Vec::from_iter(map_in_parallel(&plans, |&plan| {
            let (memory, workspace) = lay_out(plan);
            (self.time(plan, &workspace, placement.disk), (plan, memory))
        }));
        judged.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        judged
    }
}
