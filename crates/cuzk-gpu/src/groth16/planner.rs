//! Fits a key and its batches into a card's memory.
//!
//! Every size here comes from laying a plan out, in which the quotient and each MSM take what they need. Where memory
//! is short, the planner lays out every plan and takes the quickest that fits. It does so when a key is placed, and keeps
//! the plans worth trying. A batch then lays out only the first few of those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::candidates::{batch_lens, candidates, finer_cuts, suits, variants};
use super::chunks::ColumnCuts;
use super::estimate::{Estimate, Speeds, estimate};
use super::plan::{
    LARGEST_BATCH, MemoryRequirement, PENDING_CHUNKS, Plan, Rows, StepId, ThirdVector, WitnessPass,
};
use super::protocol::Workspace;
use super::staging::Staged;
use crate::Error;
use crate::base::threads::map_in_parallel;
use crate::base::tuning::Tuning;
use crate::driver::Arena;
use crate::kernels::{Capacity, Methods, MsmSettings, Roots};
use crate::key::{DiskLimits, Footprint, KeyLayout, Place, Placement, PlanAhead, Query, Workload};

/// The driver rounds each of a plan's three allocations up to 2 MiB.
pub(super) const ROUNDING_BYTES: usize = 6 << 20;

/// Other cards and programs want the link too. So a placement is charged this part of the time for which it uses the
/// link, even where the kernels hide that time.
const COST_OF_TRAFFIC: f64 = 0.125;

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

/// The proofs of a workload's full batch.
fn rows_of(workload: &Workload<'_>) -> Vec<Rows> {
    let rows = if workload.is_compiled { Rows::Evaluated } else { Rows::Uploaded };
    vec![rows; workload.batch_size.clamp(1, LARGEST_BATCH)]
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

    /// For a workload's full batch, half of it and so on, the plans than which no other is both quicker and smaller. The smaller
    /// ones serve if a batch's witnesses are less even than expected, or another program takes some of the room.
    fn plan_ahead(
        &self,
        layout: &KeyLayout,
        placement: &Placement,
        workload: &Workload<'_>,
    ) -> Vec<PlanAhead> {
        let proofs = rows_of(workload);
        let cuts = ColumnCuts::expected(layout, workload, proofs.len());
        let resident = placement.resident(layout.queries());
        let largest = self.largest(layout, &resident, &proofs, &cuts);
        let mut batches = Vec::from_iter(batch_lens(proofs.len()).map(|len| (largest, len)));
        if proofs == [Rows::Evaluated] {
            batches.push((pending(largest), 1));
        }
        if batches.iter().all(|&(largest, _)| self.as_it_is(largest, placement.room).is_some()) {
            return Vec::new();
        }
        let mut kept = Vec::new();
        for (largest, len) in batches {
            // Real witnesses may also need a little less than the expected ones.
            let mut smallest = placement.room + placement.room / 16;
            let judged = self.judge(variants(largest, len, &self.tuning.plans), placement);
            for (seconds, (plan, memory)) in judged {
                if memory.bytes() < smallest {
                    smallest = memory.bytes();
                    let (is_witness_pending, choices) = (plan.is_witness_pending, plan.choices());
                    kept.push((seconds, PlanAhead { proofs: len, is_witness_pending, choices }));
                }
            }
        }
        kept.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        kept.into_iter().map(|(_, ahead)| ahead).collect()
    }

    /// About how long the card computes for each proof of a workload's full batch, or zero if that has no plan.
    fn computing(
        &self,
        layout: &KeyLayout,
        placement: &Placement,
        workload: &Workload<'_>,
    ) -> Duration {
        let proofs = rows_of(workload);
        let cuts = ColumnCuts::expected(layout, workload, proofs.len());
        let resident = placement.resident(layout.queries());
        let largest = self.largest(layout, &resident, &proofs, &cuts);
        self.within(largest, placement.room, placement).map_or(Duration::ZERO, |(plan, _)| {
            let Estimate { seconds, waiting } = estimate(plan, &lay_out(plan).1, self.speeds(None));
            Duration::from_secs_f64((seconds - waiting) / plan.proofs.len() as f64)
        })
    }

    /// The working memory of the densest proof, with the whole key on the card.
    fn full_speed_bytes(&self, layout: &KeyLayout) -> usize {
        let resident = layout.counts().collect();
        let cuts = ColumnCuts::densest(layout);
        lay_out(self.largest(layout, &resident, &[Rows::Evaluated], &cuts)).0.bytes()
    }

    pub(super) fn footprint(&self, layout: &KeyLayout) -> Footprint {
        let nothing_resident = layout.queries().map(|query| (query, 0)).collect();
        let cuts = ColumnCuts::densest(layout);
        let streaming = self.largest(layout, &nothing_resident, &[Rows::Uploaded], &cuts);
        let plans = candidates(streaming, &self.tuning.plans).into_iter();
        let least = plans.map(|plan| lay_out(plan).0.bytes()).min().unwrap_or(0) + ROUNDING_BYTES;
        Footprint { working: least.max(self.full_speed_bytes(layout) + ROUNDING_BYTES), least }
    }

    /// Where a key lies on a card that has `room` bytes for it and its proofs. Without a `workload`, points stay
    /// on the card as far as they leave the working memory of any proof whole.
    pub(super) fn place(
        &self,
        layout: &KeyLayout,
        room: usize,
        workload: Option<&Workload<'_>>,
    ) -> Placement {
        let footprint = self.footprint(layout);
        let on_card = match self.tuning.b_g2_on_cpu {
            true => &layout.clone().without(Query::BG2),
            false => layout,
        };
        let for_points = match self.tuning.stream_keys {
            true => 0,
            false => room.saturating_sub(footprint.working),
        };
        let cautious = Placement::on_card(on_card, room, for_points, 1);
        let mut placement = match workload {
            Some(workload) if cautious.streamed_bytes(on_card) > 0 => {
                self.place_for(on_card, room, footprint, workload)
            }
            Some(_) | None => cautious,
        };
        if self.tuning.b_g2_on_cpu {
            placement.places.insert(Query::BG2, Place::Host);
        }
        match workload {
            Some(workload) => {
                placement.batch_size = rows_of(workload).len();
                placement.plans = self.plan_ahead(layout, &placement, workload);
                if placement.streamed_bytes(layout) > 0 {
                    placement.computing = self.computing(layout, &placement, workload);
                }
            }
            None => placement.has_vector_on_host = true,
        }
        placement
    }

    /// The placement with which a `workload` is quickest. Each plan leaves the rest of the room to points.
    fn place_for(
        &self,
        layout: &KeyLayout,
        room: usize,
        footprint: Footprint,
        workload: &Workload<'_>,
    ) -> Placement {
        let proofs = rows_of(workload);
        let cuts = ColumnCuts::expected(layout, workload, proofs.len());
        let nothing_resident = layout.queries().map(|query| (query, 0)).collect();
        let largest = self.largest(layout, &nothing_resident, &proofs, &cuts);
        let keeps_points = !self.tuning.stream_keys && !workload.is_one_batch;
        let mut plans = candidates(largest, &self.tuning.plans);
        plans.retain(|&plan| suits(plan, workload.may_use_host, workload.disk));
        let placed = map_in_parallel(&plans, |&plan| {
            let passes_over_h = plan.proofs.len().div_ceil(plan.round_len);
            let beside = |bytes: usize| {
                // Real witnesses are not as even as the expected one.
                let working = footprint.least.max(bytes + bytes / 64 + ROUNDING_BYTES);
                let spare = room.checked_sub(working)?;
                let for_points = if keeps_points { spare } else { 0 };
                Some(Placement::on_card(layout, room, for_points, passes_over_h))
            };
            // Resident points of H are in longer chunks, whose MSMs may take some of the room back.
            let streaming = lay_out(plan).0.bytes();
            let most_resident = beside(streaming)?.resident(layout.queries());
            let with_resident = lay_out(Plan { resident: &most_resident, ..plan }).0.bytes();
            let mut placement = beside(streaming.max(with_resident))?;
            placement.disk = workload.disk;
            placement.has_vector_on_host = plan.third_vector == ThirdVector::OnHost;
            let resident = placement.resident(layout.queries());
            let plan = Plan { resident: &resident, ..plan };
            let traffic = placement.traffic(layout, passes_over_h) / plan.proofs.len();
            let courtesy = traffic as f64 / self.link_speed as f64 * COST_OF_TRAFFIC;
            Some((self.time(plan, &lay_out(plan).1, workload.disk) + courtesy, placement))
        });
        let quickest = placed.flatten().min_by(|(one, _), (other, _)| one.total_cmp(other));
        let fallback = || {
            let placement = Placement::on_card(layout, room, 0, 1);
            Placement { disk: workload.disk, has_vector_on_host: true, ..placement }
        };
        quickest.map_or_else(fallback, |(_, placement)| placement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::tuning::PlanChoices;

    const GIB: usize = 1 << 30;
    const NVME: DiskLimits =
        DiskLimits { speed: 3_000_000_000, read_ahead: GIB, longest_step: usize::MAX };

    fn planner() -> Planner {
        let capacity = Capacity::of_an_h100();
        let methods = Arc::new(Methods::of(&capacity, None).into());
        Planner { capacity, methods, link_speed: 12_000_000_000, tuning: Tuning::default() }
    }

    #[test]
    fn a_32gib_porep_wants_three_vectors_and_can_do_with_two() {
        let Footprint { working, least } = planner().footprint(&KeyLayout::of_a_32gib_porep());
        assert!((17 * GIB..19 * GIB).contains(&working), "{working}");
        assert!((8 * GIB..825 * GIB / 100).contains(&least), "{least}");
    }

    fn sealing(disk: Option<DiskLimits>) -> Workload<'static> {
        Workload {
            densities: None,
            batch_size: 10,
            wide_variables: 1_700_000,
            is_compiled: true,
            disk,
            is_one_batch: false,
            may_use_host: true,
        }
    }

    /// The plan for ten partitions of PoRep with a derived key, the GiB that stream for them, and the GiB to pin.
    fn sealing_in(room: usize, disk: Option<DiskLimits>) -> (PlanChoices, [usize; 2]) {
        let layout = KeyLayout::of_a_32gib_porep().derived().without(Query::BG1);
        let workload = sealing(disk);
        let planner = planner();
        let placement = planner.place(&layout, room, Some(&workload));
        let resident = placement.resident(layout.queries());
        let cuts = ColumnCuts::expected(&layout, &workload, 10);
        let largest = planner.largest(&layout, &resident, &[Rows::Evaluated; 10], &cuts);
        let (plan, _) = planner.within(largest, placement.room, &placement).unwrap();
        let batches = 10usize.div_ceil(plan.proofs.len());
        let traffic =
            batches * placement.traffic(&layout, plan.proofs.len().div_ceil(plan.round_len));
        (
            plan.choices(),
            [traffic, placement.streamed_bytes(&layout)].map(|bytes| bytes.div_ceil(GIB)),
        )
    }

    #[test]
    fn on_the_usual_cards_a_porep_keeps_its_traffic_low() {
        // A limit of 23 GiB leaves this much, and one of 15.5 GiB 7.5 less.
        let room = 215 * GIB / 10;
        for disk in [None, Some(NVME)] {
            let (plan, [traffic, pinned]) = sealing_in(room, disk);
            assert_eq!(plan.witness_pass, Some(WitnessPass::Spread));
            assert_eq!(plan.third_vector, Some(ThirdVector::Evaluated));
            assert!(traffic <= 49 && pinned <= 33, "{traffic} and {pinned} GiB");
        }
        let (_, [traffic, pinned]) = sealing_in(room - 75 * GIB / 10, None);
        assert!(traffic <= 109 && pinned <= 41, "{traffic} and {pinned} GiB");
    }

    #[test]
    fn a_card_of_24gb_keeps_h_for_a_batch_of_any_length_and_takes_steps_that_others_can_follow() {
        let layout = KeyLayout::of_a_32gib_porep().derived().without(Query::BG1);
        let disk = DiskLimits { longest_step: 400 << 20, ..NVME };
        let (planner, workload) = (planner(), Workload { batch_size: 30, ..sealing(Some(disk)) });
        let placement = planner.place(&layout, 215 * GIB / 10, Some(&workload));
        assert_eq!(placement.streamed_bytes_of_h(&layout), 0);
        let resident = placement.resident(layout.queries());
        for len in [10, 30, 120] {
            let (rows, cuts) =
                (vec![Rows::Evaluated; len], ColumnCuts::expected(&layout, &workload, len));
            let largest = planner.largest(&layout, &resident, &rows, &cuts);
            let (plan, _) = planner.within(largest, placement.room, &placement).unwrap();
            assert_eq!((plan.proofs.len(), plan.witness_pass), (len, WitnessPass::Spread));
            assert!(plan.chunk_count >= 32, "{len}: {:?}", plan.choices());
        }
    }

    /// Checks the plan for ten partitions on a card with room for the whole key and the largest plan.
    fn assert_chosen(layout: &KeyLayout, forced: PlanChoices, holds: fn(Plan<'_>) -> bool) {
        let planner =
            Planner { tuning: Tuning { plans: forced, ..Tuning::default() }, ..planner() };
        let (resident, cuts) =
            (layout.counts().collect(), ColumnCuts::expected(layout, &sealing(None), 10));
        let largest = planner.largest(layout, &resident, &[Rows::Evaluated; 10], &cuts);
        let placement = Placement { has_vector_on_host: true, ..Placement::default() };
        let (plan, _) = planner.within(largest, 70 * GIB, &placement).unwrap();
        assert!(plan.proofs.len() == 10 && holds(plan), "{forced:?} gave {:?}", plan.choices());
    }

    #[test]
    fn a_forced_choice_brings_the_choices_that_it_needs() {
        let (original, free) = (KeyLayout::of_a_32gib_porep(), PlanChoices::default());
        let derived = original.clone().derived();
        let unstaged = PlanChoices { witness_pass: Some(WitnessPass::Unstaged), ..free };
        for layout in [&original, &derived] {
            assert_chosen(layout, unstaged, |plan| plan.witness_pass == WitnessPass::Unstaged);
            assert_chosen(layout, PlanChoices { cuts_resident_h: Some(true), ..free }, |plan| {
                plan.cuts_resident_h
            });
            assert_chosen(layout, PlanChoices { round_len: Some(2), ..free }, |plan| {
                plan.round_len == 2
            });
        }
        assert_chosen(&derived, PlanChoices { h_shares: Some(12), ..free }, |plan| {
            plan.h_shares == 12
        });
    }

    #[test]
    fn a_choice_that_no_plan_allows_is_ignored() {
        let forced = PlanChoices { h_shares: Some(12), ..PlanChoices::default() };
        assert_chosen(&KeyLayout::of_a_32gib_porep(), forced, |plan| plan.h_shares == 1);
    }

    #[test]
    fn a_plan_that_was_made_ahead_is_the_one_that_a_search_would_find() {
        let layout = KeyLayout::of_a_32gib_porep().derived().without(Query::BG1);
        let (planner, workload) = (planner(), sealing(None));
        let placement = planner.place(&layout, 215 * GIB / 10, Some(&workload));
        let resident = placement.resident(layout.queries());
        // The batch's length, and what another program has taken of its room.
        for (len, taken) in [(10, 0), (5, 0), (1, 0), (10, GIB / 2)] {
            let cuts = ColumnCuts::expected(&layout, &workload, len);
            let largest = planner.largest(&layout, &resident, &[Rows::Evaluated; 10][..len], &cuts);
            let room = placement.room - taken;
            // With no candidates left to search, only a plan that was made ahead can be the result.
            let forced =
                PlanChoices { third_vector: Some(ThirdVector::OnHost), ..Default::default() };
            let tuning = Tuning { plans: forced, ..Tuning::default() };
            let ahead = Planner { tuning, ..planner.clone() }.within(largest, room, &placement);
            let [ahead, searched] =
                [ahead, planner.search(largest, room, &placement)].map(|planned| {
                    planned.map(|(plan, _)| (plan.proofs.len(), plan.choices())).unwrap()
                });
            assert_eq!(ahead, searched, "{len} proofs");
        }
    }

    #[test]
    fn no_batch_puts_a_vector_on_the_host_unless_its_placement_counts_one() {
        let (planner, layout) = (planner(), KeyLayout::of_a_32gib_porep().without(Query::BG1));
        let place = |may_use_host| {
            let workload = Workload { may_use_host, ..sealing(Some(NVME)) };
            planner.place(&layout, 14 * GIB, Some(&workload))
        };
        assert_eq!(place(true).host_bytes(&layout), 4 * GIB);
        let placement = place(false);
        assert_eq!(placement.host_bytes(&layout), 0);
        // Only a plan with a vector on the host would fit what another program has left.
        let (resident, cuts) = (placement.resident(layout.queries()), ColumnCuts::densest(&layout));
        let largest = planner.largest(&layout, &resident, &[Rows::Evaluated], &cuts);
        let refused = planner.within(largest, 9 * GIB, &placement).map(|(_, memory)| memory);
        assert!(matches!(refused, Err(Error::CardMemory { .. })), "{refused:?}");
    }

    #[test]
    fn a_key_for_one_batch_leaves_all_its_room_to_that() {
        let layout = KeyLayout::of_a_32gib_porep();
        let resident_gib = |is_one_batch| {
            let workload = Workload {
                densities: None,
                batch_size: 1,
                wide_variables: layout.aux,
                is_compiled: true,
                disk: Some(NVME),
                is_one_batch,
                may_use_host: true,
            };
            let placement = planner().place(&layout, 21 * GIB, Some(&workload));
            assert_eq!(placement.room + placement.resident_bytes(), 21 * GIB);
            placement.resident_bytes().div_ceil(GIB)
        };
        assert!(resident_gib(false) > 4);
        assert_eq!(resident_gib(true), 0);
    }

    #[test]
    fn a_short_batch_takes_a_full_ones_slot_only_where_two_fit() {
        let layout = KeyLayout::of_a_32gib_porep();
        let (resident, cuts) = (layout.counts().collect(), ColumnCuts::densest(&layout));
        let plan = planner().largest(&layout, &resident, &[Rows::Evaluated], &cuts);
        let (one, _) = lay_out(plan);
        let room = one.bytes() + 19 * one.slot_bytes;
        assert_eq!(one.with_slots_for(10, plan, room).slot_bytes, 10 * one.slot_bytes);
        assert_eq!(one.with_slots_for(10, plan, room - 1), one);
    }

    #[test]
    fn whatever_room_a_key_is_placed_in_its_densest_proof_has_a_plan() {
        let layout = KeyLayout::of_a_32gib_porep();
        let planner = planner();
        let cuts = ColumnCuts::densest(&layout);
        let Footprint { working, least } = planner.footprint(&layout);
        for room in (least..80 * GIB).step_by(2 * GIB) {
            let placement = planner.place(&layout, room, None);
            let resident = placement.resident(layout.queries());
            let largest = planner.largest(&layout, &resident, &[Rows::Evaluated], &cuts);
            let (plan, _) = planner.within(largest, placement.room, &placement).unwrap();
            assert!(room < working || plan.third_vector == ThirdVector::OnCard, "{room}");
            assert!(room < working + layout.bytes() || plan.chunk_count == 1, "{room}");
        }
    }
}
