//! Overlap, memory, and the ways in which a job ends early.

use std::sync::atomic::Ordering::SeqCst;

use cuzk_core::{Failure, Priority, Stage};

use crate::rig::{BYTES, Gate, assert_proved, setup, terms};

#[test]
fn twenty_jobs_finish_under_a_budget_for_two_partitions() {
    let rig = setup(2, 2 * BYTES + 50).start(|_| Ok(true));
    let tickets = Vec::from_iter((0..20).map(|n| rig.submit("any", n % 5)));
    tickets.into_iter().enumerate().for_each(|(n, ticket)| assert_proved(ticket, n % 5));
    assert!(rig.shared.peak_bytes.load(SeqCst) <= 2 * BYTES);
    rig.await_no_reservations();
}

#[test]
fn a_job_that_can_never_fit_fails_at_once_with_the_numbers() {
    let rig = setup(1, BYTES - 1).start(|_| Ok(true));
    let failure = rig.submit("large", 1).wait().unwrap_err();
    assert_eq!(
        failure.to_string(),
        "a partition needs 100 bytes of memory, and the budget allows 99"
    );
    assert_eq!(rig.steps(Stage::Synthesize), []);
}

#[test]
fn peak_memory_does_not_grow_with_the_partitions() {
    let rig = setup(1, u64::MAX).start(|_| Ok(true));
    assert_proved(rig.submit("non-interactive", 126), 126);
    // Two ahead of the device and one on it. The others are being verified or freed.
    assert!(rig.shared.peak_bytes.load(SeqCst) <= 8 * BYTES);
}

#[test]
fn synthesis_overlaps_the_device_within_a_job_and_across_jobs() {
    let (gate, held) = Gate::pair();
    let rig = setup(1, u64::MAX).start(move |step| held.hold_if(step.stage == Stage::Prove));
    let first = rig.submit("first", 2);
    rig.await_step(Stage::Prove, "first");
    let second = rig.submit("second", 1);
    rig.await_step(Stage::Synthesize, "second");
    assert_eq!((rig.steps(Stage::Synthesize).len(), rig.steps(Stage::Prove).len()), (3, 1));
    gate.open();
    assert_proved(first, 2);
    assert_proved(second, 1);
}

#[test]
fn a_cancelled_job_ends_at_once_and_starts_nothing_more() {
    let (gate, held) = Gate::pair();
    let rig = setup(1, u64::MAX).start(move |step| held.hold_if(step.stage == Stage::Prove));
    let running = rig.submit("running", 100);
    rig.await_step(Stage::Prove, "running");
    let waiting = rig.submit("waiting", 100);
    let ids = [waiting.id(), running.id(), running.id()];
    assert_eq!(ids.map(|id| rig.engine.cancel(id)), [Some(false), Some(true), None]);
    assert!(
        [running, waiting]
            .into_iter()
            .all(|ticket| matches!(ticket.wait(), Err(Failure::Cancelled)))
    );
    gate.open();
    rig.await_no_reservations();
    assert_eq!(rig.steps(Stage::Prove).len(), 1);
}

#[test]
fn a_full_lane_refuses_jobs_and_leaves_room_for_urgent_ones() {
    let ((gate, held), mut setup) = (Gate::pair(), setup(1, u64::MAX));
    (setup.config.max_jobs, setup.config.request_budget) = (2, 160);
    let rig = setup.start(move |step| held.hold_if(step.stage == Stage::Check));
    let submit = |priority, bytes| {
        let mut terms = terms("any", 0, priority);
        terms.request_bytes = bytes;
        rig.try_submit(terms, 1)
    };
    assert!(matches!(
        submit(Priority::Low, 121),
        Err(Failure::OverBudget { needed: 121, budget: 120, .. })
    ));
    let mut tickets = vec![submit(Priority::Low, 100).unwrap()];
    assert!(matches!(
        submit(Priority::Normal, 21),
        Err(Failure::Overloaded { jobs: 1, bytes: 100 })
    ));
    tickets.push(submit(Priority::Normal, 20).unwrap());
    assert!(matches!(submit(Priority::Normal, 0), Err(Failure::Overloaded { jobs: 2, .. })));
    tickets.extend([submit(Priority::High, 30).unwrap(), submit(Priority::Critical, 10).unwrap()]);
    gate.open();
    tickets.into_iter().for_each(|ticket| assert_proved(ticket, 1));
    rig.await_no_reservations();
}

#[test]
fn dropping_the_engine_ends_its_jobs() {
    let rig = setup(1, BYTES).start(|_| Ok(true));
    let endless = rig.submit("endless", 100_000);
    drop(rig);
    assert!(matches!(endless.wait(), Err(Failure::Stopped)));
}

#[test]
fn an_exempt_job_gets_into_a_full_lane() {
    let ((gate, held), mut setup) = (Gate::pair(), setup(1, u64::MAX));
    setup.config.max_jobs = 1;
    let rig = setup.start(move |step| held.hold_if(step.stage == Stage::Check));
    let first = rig.submit("first", 1);
    let mut warm_up = terms("warm-up", 0, Priority::Normal);
    assert!(matches!(rig.try_submit(warm_up.clone(), 1), Err(Failure::Overloaded { .. })));
    warm_up.is_exempt = true;
    let second = rig.try_submit(warm_up, 1).unwrap();
    gate.open();
    assert_proved(first, 1);
    assert_proved(second, 1);
}
