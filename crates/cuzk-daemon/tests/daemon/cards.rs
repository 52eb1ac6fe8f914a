//! A card that hangs or returns garbage, beside a sound one.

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
