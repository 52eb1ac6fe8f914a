//! A card that hangs or returns garbage, beside a sound one.

use crate::emulated::start;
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
