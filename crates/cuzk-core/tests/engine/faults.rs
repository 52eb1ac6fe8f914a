//! Devices and jobs that fail.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cuzk_core::{Failure, Fault, Health, Priority, Stage};

use crate::rig::{BYTES, Gate, assert_proved, eventually, setup};

#[test]
fn only_an_invalid_partition_is_redone_and_its_device_has_one_fault() {
    let corrupted = AtomicBool::new(false);
    let rig = setup(1, u64::MAX).start(move |step| {
        Ok(step.stage != Stage::Prove || step.partition != 1 || corrupted.swap(true, SeqCst))
    });
    assert_proved(rig.submit("job", 3), 3);
    let mut proved = Vec::from_iter(rig.steps(Stage::Prove).iter().map(|step| step.partition));
    proved.sort();
    assert_eq!((proved, rig.faults()), (vec![0, 1, 1, 2], vec![1]));
}

#[test]
fn a_device_that_always_corrupts_fails_the_job_alone_and_rests_beside_a_sound_one() {
    let alone = setup(1, u64::MAX).start(|_| Ok(false));
    assert!(matches!(
        alone.submit("job", 1).wait(),
        Err(Failure::Invalid { partition: 0, attempts: 3 })
    ));
    assert_eq!(alone.engine.status().devices[0].health, Health::InService);

    let pair = setup(2, u64::MAX).start(|step| Ok(step.device == 1));
    eventually(|| {
        assert_proved(pair.submit("job", 4), 4);
        pair.engine.status().devices[0].health == Health::Resting
    });
    let faults = pair.faults();
    assert_proved(pair.submit("job", 4), 4);
    assert!(
        faults[1] == 0
            && pair.steps(Stage::Prove).iter().rev().take(4).all(|step| step.device == 1)
    );
}

#[test]
fn an_error_or_a_panic_in_any_stage_ends_only_its_job() {
    for stage in
        [Stage::Check, Stage::Open, Stage::Load, Stage::Synthesize, Stage::Prove, Stage::Verify]
    {
        // A device's step has three tries, and each panic there is its fault.
        let faults = if matches!(stage, Stage::Load | Stage::Prove) { 3 } else { 0 };
        let calls = AtomicU64::new(0);
        let rig = setup(1, BYTES).start(move |step| {
            match (step.stage == stage).then(|| calls.fetch_add(1, SeqCst)) {
                Some(0) => Err(Fault::Job("bad input".into())),
                Some(call) if call <= faults.max(1) => panic!("boom"),
                _ => Ok(true),
            }
        });
        assert!(
            matches!(rig.submit("a", 3).wait(), Err(Failure::Job(message)) if message.contains("bad input"))
        );
        assert!(
            matches!(rig.submit("b", 3).wait(), Err(Failure::Panicked(message)) if message == "boom")
        );
        assert_proved(rig.submit("c", 3), 3);
        rig.await_no_reservations();
        assert_eq!(rig.faults(), [faults], "{stage}");
    }
}

#[test]
fn a_device_that_panics_is_at_fault_and_the_job_goes_on_elsewhere() {
    for stage in [Stage::Load, Stage::Prove] {
        let rig = setup(2, u64::MAX).start(move |step| {
            assert!(step.stage != stage || step.device == 1, "a count is out of bounds");
            Ok(true)
        });
        assert_proved(rig.submit("job", 1), 1);
        assert_eq!(rig.faults(), [1, 0], "{stage}");
    }
}

#[test]
fn a_panic_in_copying_a_key_costs_only_the_copy() {
    let rig = setup(1, u64::MAX)
        .start(|step| if step.stage == Stage::Fetch { panic!("boom") } else { Ok(true) });
    [1, 2]
        .into_iter()
        .for_each(|key| assert_proved(rig.submit_with("job", key, Priority::Normal, 1), 1));
    assert_eq!(rig.jobs_at(Stage::Fetch), ["2"]);
    rig.await_no_reservations();
}

#[test]
fn the_work_of_a_device_that_never_returns_moves_and_the_status_keeps_answering() {
    let ((gate, held), mut setup) = (Gate::pair(), setup(2, u64::MAX));
    setup.patience = Some(Duration::from_millis(500));
    let (hung, other) = Gate::pair();
    let rig = setup.start(move |step| match (step.stage, step.device) {
        (Stage::Prove, 0) => {
            hung.open();
            held.hold_if(true)
        }
        (stage, _) => other.hold_if(stage == Stage::Prove),
    });
    assert_proved(rig.submit("job", 4), 4);
    let devices = rig.engine.status().devices;
    assert!(matches!(&devices[0].health, Health::Lost(reason) if reason.contains("500ms")));
    assert_eq!((devices[1].proved, rig.faults()), (4, vec![1, 0]));
    // Nor does dropping the engine wait for it.
    drop(rig);
    gate.open();
}

#[test]
fn a_slow_call_is_hung_only_once_its_progress_stops() {
    let ((gate, held), mut setup) = (Gate::pair(), setup(1, u64::MAX));
    setup.patience = Some(Duration::from_secs(1));
    let rig = setup.start(move |step| held.hold_if(step.stage == Stage::Prove));
    let ticket = rig.submit("job", 1);
    eventually(|| !rig.steps(Stage::Prove).is_empty());
    for _ in 0..60 {
        rig.shared.progress.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(rig.faults(), [0]);
    assert!(matches!(ticket.wait(), Err(Failure::NoDevice)));
    gate.open();
}

#[test]
fn a_fatal_fault_loses_the_device_and_the_last_loss_ends_all_jobs() {
    let rig = setup(2, u64::MAX).start(|step| {
        match step.stage == Stage::Prove && (step.device == 0 || step.job == "last") {
            true => Err(Fault::Fatal("poisoned".into())),
            false => Ok(true),
        }
    });
    assert_proved(rig.submit("job", 6), 6);
    assert!(matches!(rig.submit("last", 2).wait(), Err(Failure::NoDevice)));
    assert!(
        rig.engine
            .status()
            .devices
            .iter()
            .all(|device| device.health == Health::Lost("poisoned".into()))
    );
    rig.await_no_reservations();
}

#[test]
fn a_job_waits_for_a_devices_memory_and_ends_either_way() {
    let (refusals, mut setup) = (AtomicUsize::new(0), setup(1, u64::MAX));
    setup.config.memory_wait = Duration::from_secs(2);
    let rig = setup.start(move |step| {
        match step.is(Stage::Prove, "never")
            || (step.stage == Stage::Prove && refusals.fetch_add(1, SeqCst) == 1)
        {
            true => Err(Fault::Full("9 bytes are needed and 1 is free".into())),
            false => Ok(true),
        }
    });
    assert_proved(rig.submit("later", 3), 3);
    assert_eq!(
        rig.submit("never", 1).wait().unwrap_err().to_string(),
        "9 bytes are needed and 1 is free"
    );
    assert_eq!(rig.faults(), [0]);
}

#[test]
fn a_stale_key_is_loaded_again_and_nobody_is_blamed() {
    let proofs = AtomicUsize::new(0);
    let rig = setup(1, u64::MAX).start(move |step| {
        match step.stage == Stage::Prove && proofs.fetch_add(1, SeqCst) == 1 {
            true => Err(Fault::StaleKey),
            false => Ok(true),
        }
    });
    assert_proved(rig.submit("job", 4), 4);
    assert_eq!(rig.jobs_at(Stage::Load).len(), 2);
    assert_eq!(rig.faults(), [0]);
}

#[test]
fn an_overdue_express_job_is_proved_by_another_device_long_before_the_first_counts_as_hung() {
    for (stage, is_preloaded) in [(Stage::Prove, true), (Stage::Prove, false), (Stage::Load, false)]
    {
        let ((gate, held), mut setup) = (Gate::pair(), setup(2, u64::MAX));
        setup.patience = Some(Duration::from_secs(3600));
        let rig = setup.start(move |step| {
            held.hold_if(step.stage == stage && step.device == 0 && step.job != "preload")
        });
        if is_preloaded {
            rig.preload(0);
        }
        assert_proved(rig.submit_with("winning", 0, Priority::Critical, 1), 1);
        let proofs = rig.steps(Stage::Prove);
        assert!(proofs.iter().any(|step| step.job == "winning" && step.device == 1));
        gate.open();
        rig.await_no_reservations();
        assert_eq!(rig.faults(), [0, 0]);
    }
}
