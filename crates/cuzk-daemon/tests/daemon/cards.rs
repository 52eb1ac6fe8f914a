//! A card that hangs or returns garbage, alone or beside a sound one.

use std::fs;

use crate::derived::home_with_derived_key;
use crate::emulated::{start, with_fault};
use crate::harness::Home;
use crate::keys::{keyed, small};

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_winning_post_does_not_wait_until_its_emulated_card_counts_as_hung() {
    let (fixture, home) = (keyed("winning-2k", "cpu"), Home::new("gpus.hang_timeout = '1h'"));
    let daemon = start(&home, &[("CARDS", "2"), ("HUNG", "0")]);
    daemon.assert_proves(fixture, 192);
    assert_eq!(daemon.metric("cuzk_device_in_service{device=\"0\"}"), 1.0);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn the_cpu_proves_a_winning_post_when_the_only_emulated_card_is_hung_or_poisoned() {
    let fixture = keyed("winning-2k", "cpu");
    for (fault, exit_code) in [("HUNG", 0), ("POISONED", 1)] {
        let daemon = start(&Home::new("gpus.hang_timeout = '1h'"), &[(fault, "0")]);
        daemon.assert_proves(fixture, 192);
        // It does not wait for the hung card to be given up.
        daemon.terminate();
        let (code, log) = daemon.end();
        assert!(
            [Some(0), Some(exit_code)].contains(&code) && log.contains("on=\"the CPU\""),
            "{log}"
        );
    }
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_card_whose_driver_hangs_in_an_allocation_a_pin_or_a_free_is_lost() {
    for fault in ["stuck-alloc", "stuck-pin", "stuck-free"] {
        let home = Home::new("gpus.hang_timeout = '3s'");
        let mut command = with_fault(&home, fault, &["--allow-dev-keys", "--device", "0"]);
        let daemon = home.run(command.env("STUCK", home.path("stuck")));
        daemon.await_log("ready");
        fs::write(home.path("stuck"), "").unwrap();
        daemon.submit(&small(1)).unwrap();
        daemon.await_log("no device is left in service: it has not answered for 3s");
        assert_eq!(daemon.exit_code(), Some(1), "{fault}");
    }
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_card_that_hangs_in_a_load_is_lost_once_it_has_been_silent() {
    let (request, home) = (small(1), Home::new("gpus.hang_timeout = '3s'"));
    let daemon = start(&home, &[("HUNG", "0")]);
    daemon.submit(&request).unwrap();
    daemon.await_log("no device is left in service: it has not answered for 3s");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn garbage_from_an_emulated_card_is_its_fault_and_neither_the_jobs_nor_the_keys() {
    for (fault, step) in [("garbage", "check a key's points"), ("miscounts", "count the scalars")] {
        let (home, _) = home_with_derived_key("");
        let daemon = home.run(&mut with_fault(&home, fault, &["--allow-dev-keys"]));
        assert_eq!(daemon.prove(&small(1)).len(), 192);
        let faults =
            |card| daemon.metric(&format!("cuzk_device_faults_total{{device=\"{card}\"}}"));
        assert!(faults(0) >= 1.0 && faults(1) == 0.0, "{fault}");
        daemon.await_log(&format!("CUDA failed to {step}"));
        assert!(!daemon.log().contains("set aside"), "{fault}");
    }
}
