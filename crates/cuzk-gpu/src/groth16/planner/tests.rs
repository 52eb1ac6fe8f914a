use super::*;
use crate::base::tuning::PlanChoices;
use crate::key::{Footprint, Workload};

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
    let traffic = batches * placement.traffic(&layout, plan.proofs.len().div_ceil(plan.round_len));
    (plan.choices(), [traffic, placement.streamed_bytes(&layout)].map(|bytes| bytes.div_ceil(GIB)))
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
    let planner = Planner { tuning: Tuning { plans: forced, ..Tuning::default() }, ..planner() };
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
    assert_chosen(&derived, PlanChoices { h_shares: Some(12), ..free }, |plan| plan.h_shares == 12);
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
        let forced = PlanChoices { third_vector: Some(ThirdVector::OnHost), ..Default::default() };
        let tuning = Tuning { plans: forced, ..Tuning::default() };
        let ahead = Planner { tuning, ..planner.clone() }.within(largest, room, &placement);
        let [ahead, searched] = [ahead, planner.search(largest, room, &placement)]
            .map(|planned| planned.map(|(plan, _)| (plan.proofs.len(), plan.choices())).unwrap());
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
