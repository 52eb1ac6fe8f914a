//! Batches whose key streams from a disk, by reads that the devices share.

use std::time::Duration;

use cuzk_core::{Fault, KeyReport, Priority, Stage};

use crate::rig::{BYTES, Gate, Rig, Step, assert_proved, eventually, setup};

/// Cards whose batches should have four to six partitions. A pass takes longer than any test.
fn on_a_disk(
    devices: usize,
    budget: u64,
    script: impl Fn(&Step) -> Result<bool, Fault<String>> + Send + Sync + 'static,
) -> Rig {
    let mut cards = setup(devices, budget);
    (cards.takes_turns, cards.batch_size) = (true, 2);
    let rig = cards.start(script);
    let mut report = KeyReport::default();
    report.batch_sizes = (0..devices).map(|device| (device, 4..=6)).collect();
    report.shared_pass = Some(Duration::from_secs(3600));
    // It does not fit, so that no card starts on the first partition.
    (report.sizes.device, report.sizes.least) = (1000, 1);
    *rig.shared.report.lock() = Some(report);
    rig
}

fn batches(rig: &Rig) -> Vec<String> {
    rig.shared.batches.lock().clone()
}

#[test]
fn a_lone_job_is_divided_only_where_that_is_quicker() {
    for (partitions, expected) in [(4, vec!["aaaa"]), (10, vec!["aa", "aaaa", "aaaa"])] {
        // No batch ends before all have begun.
        let (gate, held) = Gate::pair();
        let rig = on_a_disk(4, u64::MAX, move |step| held.hold_if(step.stage == Stage::Prove));
        let ticket = rig.submit("a", partitions);
        eventually(|| batches(&rig).len() == expected.len());
        gate.open();
        assert_proved(ticket, partitions);
        let mut batches = batches(&rig);
        batches.sort();
        assert_eq!(batches, expected);
    }
}

#[test]
fn a_short_batch_waits_for_a_job_that_is_being_checked_and_for_a_busy_cards_turn_to_end() {
    let [(checked, until_checked), (proved, until_proved)] = [Gate::pair(), Gate::pair()];
    let (submitted, until_submitted) = Gate::pair();
    let rig = on_a_disk(1, u64::MAX, move |step| match (step.stage, &*step.job) {
        (Stage::Check, "a") => until_submitted.hold_if(true),
        (Stage::Check, "b") => until_checked.hold_if(true),
        (stage, _) => until_proved.hold_if(stage == Stage::Prove),
    });
    let mut tickets = vec![rig.submit("a", 2), rig.submit("b", 2)];
    submitted.open();
    let after_syntheses = |count| {
        eventually(|| rig.steps(Stage::Synthesize).len() == count);
        std::thread::sleep(Duration::from_millis(100));
    };
    after_syntheses(2);
    checked.open();
    eventually(|| batches(&rig) == ["aabb"]);
    for (job, syntheses) in [("c", 6), ("d", 8)] {
        tickets.push(rig.submit(job, 2));
        after_syntheses(syntheses);
    }
    proved.open();
    tickets.into_iter().for_each(|ticket| assert_proved(ticket, 2));
    assert_eq!(batches(&rig), ["aabb", "ccdd"]);
}

#[test]
fn the_partitions_of_a_deadline_start_together() {
    let (gate, held) = Gate::pair();
    let rig = on_a_disk(2, u64::MAX, move |step| {
        held.hold_if(step.stage == Stage::Synthesize && step.partition == 1)
    });
    let report = || rig.shared.report.lock();
    report().as_mut().unwrap().batch_sizes = (0..2).map(|device| (device, 1..=1)).collect();
    let ticket = rig.submit_with("post", 0, Priority::High, 2);
    eventually(|| rig.steps(Stage::Synthesize).len() == 2 && rig.steps(Stage::Load).len() == 2);
    std::thread::sleep(Duration::from_millis(200));
    assert!(rig.steps(Stage::Prove).is_empty());
    gate.open();
    assert_proved(ticket, 2);
}

#[test]
fn a_batch_is_not_cut_short_by_memory_that_is_about_to_be_free() {
    let rig = on_a_disk(1, 6 * BYTES, |step| {
        if step.stage == Stage::Verify {
            std::thread::sleep(Duration::from_millis(30 * (step.partition as u64 % 6)));
        }
        Ok(true)
    });
    assert_proved(rig.submit("a", 18), 18);
    assert_eq!(batches(&rig), ["aaaaaa"; 3]);
}
