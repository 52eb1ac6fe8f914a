//! Fits a key and its batches into a card's memory.
//!
//! Every figure here comes from laying a plan out, in which the quotient and each MSM take what they need.

use std::collections::BTreeMap;

use super::chunks::{ColumnCuts, MOST_CHUNKS};
use super::plan::{MemoryRequirement, Plan, Rows};
use super::protocol::Workspace;
use super::staging::Staged;
use crate::Error;
use crate::driver::Arena;
use crate::kernels::{Capacity, MsmSettings, Roots};
use crate::key::{Footprint, KeyLayout, Place, Placement, Query};
use crate::tuning::Tuning;

/// The driver rounds each of a plan's three allocations up to 2 MiB.
pub(super) const ROUNDING_BYTES: usize = 6 << 20;
/// Smaller chunks would cost a batch more than its last proof gains.
const MOST_CHUNKS_OF_A_BATCH: usize = 32;

/// What plans depend on, beside their key and their proofs.
#[derive(Clone)]
pub(super) struct Planner {
    pub(super) capacity: Capacity,
    pub(super) tuning: Tuning,
}

fn measure(plan: Plan<'_>, has_short_roots: bool) -> MemoryRequirement {
    let mut slot = Arena::measuring();
    let mut shared = Arena::measuring();
    Workspace::new(&mut shared, plan, &Staged::new(&mut slot, plan));
    let roots = Roots::needed(plan.layout.domain, has_short_roots);
    MemoryRequirement { slot_bytes: slot.used(), shared_bytes: shared.used(), roots }
}

impl Planner {
    pub(super) fn msm_settings(&self) -> MsmSettings {
        MsmSettings {
            capacity: self.capacity,
            affine_buckets: self.tuning.affine_buckets,
            waits_for_each_group: self.tuning.sync_each_batch,
        }
    }

    /// The plan that saves no memory.
    pub(super) fn fastest<'a>(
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
            low_memory: false,
            msm: self.msm_settings(),
            plain_witness_msms: self.tuning.plain_witness_msms,
        }
    }

    /// `fastest`, and then ever slower and smaller plans. They give up, in this order: whole queries for chunks
    /// of them, proofs of the batch, and the third vector of the quotient.
    fn candidates<'a>(&self, fastest: Plan<'a>) -> Vec<Plan<'a>> {
        let modes: &[bool] = if self.tuning.two_vectors { &[true] } else { &[false, true] };
        let mut plans = Vec::new();
        for &low_memory in modes {
            for count in (1..=fastest.proofs.len()).rev() {
                let proofs = &fastest.proofs[..count];
                let most = if count == 1 { MOST_CHUNKS } else { MOST_CHUNKS_OF_A_BATCH };
                let fewest = self.tuning.fewest_chunks.clamp(1, most);
                let chunk_counts = (fewest.ilog2()..=most.ilog2()).map(|log| 1 << log);
                plans.extend(chunk_counts.map(|chunk_count| Plan {
                    proofs,
                    chunk_count,
                    low_memory,
                    ..fastest
                }));
            }
        }
        plans
    }

    /// The best plan for the first of `fastest`'s proofs that takes at most `room` bytes.
    pub(super) fn within<'a>(
        &self,
        fastest: Plan<'a>,
        room: usize,
    ) -> Result<(Plan<'a>, MemoryRequirement), Error> {
        let has_short_roots = room < self.full_speed_bytes(fastest.layout);
        let mut needed = usize::MAX;
        for plan in self.candidates(fastest) {
            let memory = measure(plan, has_short_roots);
            if memory.bytes() <= room {
                let Plan { chunk_count, low_memory, .. } = plan;
                let proofs = plan.proofs.len();
                tracing::debug!(proofs, chunk_count, low_memory, ?memory, room, "planned a batch");
                return Ok((plan, memory));
            }
            needed = needed.min(memory.bytes());
        }
        Err(Error::CardMemory { needed, available: room })
    }

    /// The working memory of the densest proof, with the whole key on the card.
    fn full_speed_bytes(&self, layout: &KeyLayout) -> usize {
        let resident = layout.counts().collect();
        let cuts = ColumnCuts::densest(layout);
        measure(self.fastest(layout, &resident, &[Rows::Evaluated], &cuts), false).bytes()
    }

    pub(super) fn footprint(&self, layout: &KeyLayout) -> Footprint {
        let nothing_resident = layout.queries().map(|query| (query, 0)).collect();
        let cuts = ColumnCuts::densest(layout);
        let streaming = self.fastest(layout, &nothing_resident, &[Rows::Uploaded], &cuts);
        let sizes = self.candidates(streaming).into_iter().map(|plan| measure(plan, true).bytes());
        let least = sizes.min().unwrap_or(0) + ROUNDING_BYTES;
        Footprint { working: least.max(self.full_speed_bytes(layout) + ROUNDING_BYTES), least }
    }

    /// Where a key lies on a card that has `room` bytes for it and its proofs. Points stay on the card as far as
    /// they leave the working memory whole.
    pub(super) fn place(&self, layout: &KeyLayout, room: usize) -> Placement {
        let for_points = match self.tuning.stream_keys {
            true => 0,
            false => room.saturating_sub(self.footprint(layout).working),
        };
        if !self.tuning.b_g2_on_cpu {
            return Placement::on_card(layout, room, for_points);
        }
        let mut placement =
            Placement::on_card(&layout.clone().without(Query::BG2), room, for_points);
        placement.places.insert(Query::BG2, Place::Host);
        placement
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    fn planner() -> Planner {
        Planner { capacity: Capacity::of_an_h100(), tuning: Tuning::default() }
    }

    #[test]
    fn a_32gib_porep_wants_three_vectors_and_can_do_with_two() {
        let Footprint { working, least } = planner().footprint(&KeyLayout::of_a_32gib_porep());
        assert!((17 * GIB..19 * GIB).contains(&working), "{working}");
        assert!((8 * GIB..87 * GIB / 10).contains(&least), "{least}");
    }

    #[test]
    fn whatever_room_a_key_is_placed_in_its_densest_proof_has_a_plan() {
        let layout = KeyLayout::of_a_32gib_porep();
        let planner = planner();
        let cuts = ColumnCuts::densest(&layout);
        let Footprint { working, least } = planner.footprint(&layout);
        for room in (least..80 * GIB).step_by(GIB) {
            let placement = planner.place(&layout, room);
            let resident = placement.resident(layout.queries());
            let fastest = planner.fastest(&layout, &resident, &[Rows::Evaluated], &cuts);
            let (plan, _) = planner.within(fastest, placement.room).unwrap();
            assert!(room < working || !plan.low_memory, "{room}");
            assert!(room < working + layout.bytes() || plan.chunk_count == 1, "{room}");
        }
    }
}
