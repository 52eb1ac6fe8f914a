//! Who goes first, and how keys move for them.

use cuzk_core::Priority::{Critical, High, Low, Normal};
use cuzk_core::{Failure, Stage};

use crate::rig::{BYTES, Gate, KEY_BYTES, assert_proved, eventually, setup, terms};

#[test]
fn an_express_job_waits_for_no_partition_check_key_load_or_memory() {
    let ((gate, held), mut setup) = (Gate::pair(), setup(2, 3 * BYTES));
    setup.config.express_budget = BYTES;
    let rig = setup.start(move |step| {
        held.hold_if(
            step.is(Stage::Prove, "sealing")
                || step.is(Stage::Load, "2")
                || step.is(Stage::Check, "slow"),
        )
    });
    let sealing = rig.submit_with("sealing", 1, Normal, 1);
    rig.await_step(Stage::Prove, "sealing");
    let mut others = vec![sealing, rig.submit_with("window", 2, High, 1)];
    rig.await_step(Stage::Load, "2");
    others.extend(
        [Normal, Normal, High, High].map(|priority| rig.submit_with("slow", 1, priority, 1)),
    );
    rig.await_step(Stage::Synthesize, "window");

    assert_proved(rig.submit_with("winning", 0, Critical, 1), 1);
    assert_eq!(rig.engine.status().jobs.len(), 6);
    gate.open();
    others.into_iter().for_each(|ticket| assert_proved(ticket, 1));
}

#[test]
fn a_deadline_job_takes_the_next_slot_and_the_memory_of_waiting_partitions() {
    let (gate, held) = Gate::pair();
    let rig = setup(1, 2 * BYTES).start(move |step| held.hold_if(step.stage == Stage::Prove));
    let sealing = Vec::from_iter((0..10).map(|_| rig.submit("sealing", 3)));
    rig.await_step(Stage::Prove, "sealing");
    eventually(|| rig.engine.status().memory.partitions == 2 * BYTES);

    let window = rig.submit_with("window", 0, High, 1);
    eventually(|| {
        rig.engine.timeline().iter().any(|span| {
            span.label == "window" && span.stage == Stage::Synthesize && span.end.is_some()
        })
    });
    gate.open();
    assert_proved(window, 1);
    sealing.into_iter().for_each(|ticket| assert_proved(ticket, 3));
    assert_eq!(rig.jobs_at(Stage::Prove)[..3], ["sealing", "window", "sealing"]);
}

#[test]
fn low_priority_is_not_starved() {
    let ((gate, held), mut setup) = (Gate::pair(), setup(1, BYTES));
    setup.config.max_overtakes = 4;
    let rig = setup.start(move |step| held.hold_if(step.stage == Stage::Open));
    let low = rig.submit_with("low", 0, Low, 1);
    let others = [("high", High), ("normal", Normal)].into_iter().cycle().take(20);
    let others = Vec::from_iter(others.map(|(job, priority)| rig.submit_with(job, 0, priority, 1)));
    eventually(|| rig.engine.status().jobs.iter().all(|job| job.partitions == 1));
    gate.open();
    others.into_iter().chain([low]).for_each(|ticket| assert_proved(ticket, 1));
    assert_eq!(rig.jobs_at(Stage::Prove).iter().position(|job| job == "low"), Some(10 + 4));
}

#[test]
fn keys_that_do_not_fit_together_switch_through_host_memory() {
    let (gate, held) = Gate::pair();
    let rig = setup(1, u64::MAX).start(move |step| held.hold_if(step.is(Stage::Prove, "sealing")));
    let places = || {
        Vec::from_iter(
            rig.engine.status().keys.iter().map(|key| (key.devices.len(), key.on_host, key.jobs)),
        )
    };
    let sealing = rig.submit_with("sealing", 1, Normal, 3);
    rig.await_step(Stage::Prove, "sealing");

    // The disk is read while the device still proves.
    let window = rig.submit_with("window", 2, High, 1);
    eventually(|| places() == [(1, false, 1), (0, true, 1)]);
    assert_eq!(rig.engine.evict(2).unwrap_err().jobs, 1);
    gate.open();
    assert_proved(window, 1);
    assert_proved(sealing, 3);
    assert_proved(rig.submit_with("window", 2, High, 1), 1);
    assert_eq!(rig.jobs_at(Stage::Prove), ["sealing", "window", "sealing", "sealing", "window"]);
    assert_eq!(rig.jobs_at(Stage::Load), ["1", "2", "1", "2"]);
    assert_eq!(rig.jobs_at(Stage::Fetch), ["2", "1"]);
    assert_eq!(rig.engine.status().memory.keys, 2 * KEY_BYTES);

    [1, 2].into_iter().for_each(|key| rig.engine.evict(key).unwrap());
    assert_eq!(places(), []);
    rig.await_no_reservations();
}

#[test]
fn two_devices_share_one_jobs_partitions() {
    let (gate, held) = Gate::pair();
    let rig = setup(2, u64::MAX).start(move |step| held.hold_if(step.stage == Stage::Prove));
    let ticket = rig.submit_with("shared", 1, Normal, 10);
    eventually(|| rig.engine.status().devices.iter().all(|device| device.jobs == [ticket.id()]));
    gate.open();
    assert_proved(ticket, 10);
    assert_eq!(rig.steps(Stage::Prove).len(), 10);
}

#[test]
fn a_job_that_combines_its_outputs_keeps_its_place_and_its_bytes_and_holds_up_no_other_lane() {
    let ((gate, held), mut setup) = (Gate::pair(), setup(1, u64::MAX));
    (setup.config.max_jobs, setup.config.synthesis_threads) = (2, 1);
    let rig =
        setup.start(move |step| held.hold_if(step.stage == Stage::Verify && step.partition == 2));
    let mut first = terms("combined", 0, Normal);
    first.request_bytes = 7;
    let combinations =
        || rig.steps(Stage::Verify).iter().filter(|step| step.partition == 2).count();
    let first = rig.try_submit(first, 2).unwrap();
    eventually(|| combinations() == 1);
    let second = rig.submit("combined too", 2);
    let third = rig.try_submit(terms("third", 0, Normal), 1);
    assert!(matches!(third, Err(Failure::Overloaded { jobs: 2, bytes: 7 })));

    assert_proved(rig.submit_with("post", 0, High, 1), 1);
    assert_eq!((combinations(), rig.engine.status().jobs[0].done), (1, 2));
    gate.open();
    [first, second].into_iter().for_each(|ticket| assert_proved(ticket, 2));
    rig.await_no_reservations();
}

#[test]
fn two_jobs_with_deadlines_take_a_card_each() {
    let ((gate, held), mut cards) = (Gate::pair(), setup(2, u64::MAX));
    cards.takes_turns = true;
    let rig = cards.start(move |step| held.hold_if(step.is(Stage::Prove, "window")));
    rig.preload(1);
    let tickets = [(); 2].map(|()| rig.submit_with("window", 1, High, 1));
    let loads = || Vec::from_iter(rig.engine.status().devices.iter().map(|card| card.jobs.len()));
    eventually(|| loads().iter().sum::<usize>() == 2);
    assert_eq!(loads(), [1, 1]);
    gate.open();
    tickets.into_iter().for_each(|ticket| assert_proved(ticket, 1));
}
