//! Partitions that share a call to a device.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cuzk_core::{Failure, Fault, Priority, Stage};

use crate::rig::{BYTES, Gate, Rig, Setup, assert_proved, eventually, setup};

/// Batches of four, which wait for longer than any test.
fn patient(devices: usize, budget: u64) -> Setup {
    let mut setup = setup(devices, budget);
    (setup.batch_size, setup.config.max_batch_wait) = (4, Duration::from_secs(3600));
    setup
}

fn batches(rig: &Rig) -> Vec<String> {
    rig.shared.batches.lock().clone()
}

#[test]
fn a_batch_waits_for_other_jobs_and_an_urgent_job_never_does() {
    let rig = patient(1, u64::MAX).start(|_| Ok(true));
    let first = rig.submit("a", 3);
    eventually(|| rig.steps(Stage::Synthesize).len() == 3);
    assert_proved(rig.submit_with("post", 0, Priority::High, 1), 1);
    assert_eq!(rig.jobs_at(Stage::Prove), ["post"]);
    assert_proved(rig.submit("b", 5), 5);
    assert_proved(first, 3);
    assert_eq!(batches(&rig), ["aaab", "bbbb"]);
}

#[test]
fn a_batch_goes_when_its_wait_is_over_or_memory_allows_no_more() {
    let mut brief = patient(1, u64::MAX);
    brief.config.max_batch_wait = Duration::from_millis(100);
    let rig = brief.start(|_| Ok(true));
    assert_proved(rig.submit("a", 3), 3);
    assert_eq!(batches(&rig), ["aaa"]);

    let rig = patient(1, 2 * BYTES).start(|_| Ok(true));
    let _long = rig.submit("a", 100);
    eventually(|| batches(&rig).first().is_some_and(|batch| batch == "aa"));
}

#[test]
fn an_idle_card_starts_on_the_first_partition_and_a_busy_one_waits_for_a_full_batch() {
    let mut card = setup(1, u64::MAX);
    card.batch_size = 4;
    card.takes_turns = true;
    let (proving, until_proving) = Gate::pair();
    let (batched, until_batched) = Gate::pair();
    let rig = card.start(move |step| match (step.stage, step.partition) {
        (Stage::Synthesize, partition) => until_proving.hold_if(partition > 0),
        (Stage::Prove, 0) => {
            proving.open();
            until_batched.hold_if(true)
        }
        (Stage::Prove, _) => {
            batched.open();
            Ok(true)
        }
        _ => Ok(true),
    });
    assert_proved(rig.submit("a", 5), 5);
    assert_eq!(batches(&rig), ["aaaa"]);
}

#[test]
fn a_later_job_starts_no_short_batch_while_an_earlier_one_is_filling_it() {
    let mut setup = setup(1, u64::MAX);
    setup.batch_size = 4;
    let [(checked, until_checked), (made, until_made)] = [Gate::pair(), Gate::pair()];
    let (begun, until_begun) = Gate::pair();
    let rig = setup.start(move |step| match (step.stage, &*step.job) {
        (Stage::Check, "a") => until_checked.hold_if(true),
        (Stage::Synthesize, "a") => {
            begun.open();
            until_made.hold_if(true)
        }
        (Stage::Synthesize, "b") => {
            checked.open();
            until_begun.hold_if(true)
        }
        _ => Ok(true),
    });
    let [earlier, later] = [rig.submit("a", 3), rig.submit("b", 1)];
    // Both threads are the earlier job's once the later one's partition is ready.
    eventually(|| rig.steps(Stage::Synthesize).len() == 3);
    made.open();
    assert_proved(earlier, 3);
    assert_proved(later, 1);
    assert_eq!(batches(&rig), ["aaab"]);
}

#[test]
fn no_third_batch_is_made_while_the_second_waits_for_its_turn() {
    let mut card = patient(1, u64::MAX);
    card.takes_turns = true;
    let (gate, held) = Gate::pair();
    let rig = card.start(move |step| held.hold_if(step.stage == Stage::Prove));
    let ticket = rig.submit("a", 16);
    eventually(|| rig.steps(Stage::Prove).len() == 2 && rig.steps(Stage::Synthesize).len() >= 9);
    std::thread::sleep(Duration::from_millis(100));
    // Two batches, and a partition for the second thread.
    assert_eq!(rig.steps(Stage::Synthesize).len(), 9);
    gate.open();
    assert_proved(ticket, 16);
    assert_eq!(batches(&rig), ["aaaa"; 4]);
}

#[test]
fn a_bad_job_fails_alone() {
    let rig = patient(1, u64::MAX).start(|step| match step.is(Stage::Prove, "x") {
        true => Err(Fault::Job("bad".into())),
        false => Ok(true),
    });
    let [good, bad, other] =
        [("a", 2), ("x", 1), ("b", 1)].map(|(job, count)| rig.submit(job, count));
    assert!(matches!(bad.wait(), Err(Failure::Job(_))));
    assert_proved(good, 2);
    assert_proved(other, 1);
    assert_eq!((batches(&rig), rig.faults()), (vec!["aaxb".into()], vec![0]));
}

#[test]
fn a_job_that_always_makes_its_device_panic_costs_the_rest_of_its_batch_nothing() {
    let mut brief = patient(1, u64::MAX);
    brief.config.max_batch_wait = Duration::from_millis(300);
    let rig = brief.start(|step| {
        assert!(!step.is(Stage::Prove, "x"));
        Ok(true)
    });
    let [good, bad, other] =
        [("a", 2), ("x", 1), ("b", 1)].map(|(job, count)| rig.submit(job, count));
    assert!(matches!(bad.wait(), Err(Failure::Panicked(_))));
    assert_proved(good, 2);
    assert_proved(other, 1);
    assert_eq!(rig.faults(), [3]);
}

#[test]
fn a_fault_of_the_device_counts_once_and_its_batch_is_proved_again_as_one() {
    let has_failed = AtomicBool::new(false);
    let rig = patient(1, u64::MAX).start(move |step| {
        match step.stage == Stage::Prove && !has_failed.swap(true, SeqCst) {
            true => Err(Fault::Device("a launch has failed".into())),
            false => Ok(true),
        }
    });
    assert_proved(rig.submit("a", 4), 4);
    assert_eq!((batches(&rig), rig.faults()), (vec!["aaaa".into(); 2], vec![1]));
}

#[test]
fn a_batch_keeps_its_time_when_its_key_goes_stale() {
    let mut card = patient(1, u64::MAX);
    (card.takes_turns, card.patience) = (true, Some(Duration::from_secs(1)));
    let calls = AtomicUsize::new(0);
    let rig = card.start(move |step| {
        match (step.stage == Stage::Prove).then(|| calls.fetch_add(1, SeqCst)) {
            // That is longer than one partition may take, and shorter than four may.
            Some(0) => std::thread::sleep(Duration::from_secs(2)),
            Some(1) => return Err(Fault::StaleKey),
            _ => {}
        }
        Ok(true)
    });
    assert_proved(rig.submit("a", 8), 8);
    assert_eq!((rig.jobs_at(Stage::Load).len(), rig.faults()), (2, vec![0]));
}

#[test]
fn idle_devices_divide_a_proof() {
    let ((gate, held), mut setup) = (Gate::pair(), patient(2, u64::MAX));
    setup.config.max_batch_wait = Duration::ZERO;
    let rig = setup.start(move |step| held.hold_if(step.stage == Stage::Synthesize));
    let ticket = rig.submit("a", 4);
    eventually(|| rig.engine.status().keys.first().is_some_and(|key| key.devices.len() == 2));
    gate.open();
    assert_proved(ticket, 4);
    assert_eq!(batches(&rig)[0], "aa");
}

#[test]
fn the_switches_order_synthesis_and_proofs() {
    let order = |change: fn(&mut cuzk_core::Tuning)| {
        let mut setup = setup(1, u64::MAX);
        change(&mut setup.config.tuning);
        let rig = setup.start(|_| Ok(true));
        assert_proved(rig.submit("a", 6), 6);
        let of = |stage| {
            Vec::from_iter(rig.engine.timeline().into_iter().filter(|span| span.stage == stage))
        };
        (of(Stage::Synthesize), of(Stage::Prove))
    };
    let (made, proved) = order(|tuning| tuning.whole_proofs = true);
    assert!(made.iter().all(|span| span.end.unwrap() <= proved[0].start));
    let (made, proved) = order(|tuning| tuning.no_overlap = true);
    assert!(made.iter().all(|a| {
        proved.iter().all(|b| a.end.unwrap() <= b.start || b.end.unwrap() <= a.start)
    }));
    assert!(proved[0].start < made[5].start);
}
