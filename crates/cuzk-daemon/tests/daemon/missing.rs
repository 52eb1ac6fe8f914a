//! The series by which the alerts tell of what ought to be there, as the real events give them.

use std::fs;

use cuzk_filecoin::internal::key_path;

use crate::derived::home_with_derived_key;
use crate::doctor::own_keys;
use crate::emulated::start;
use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::keys::small;

fn await_series(daemon: &Daemon, line: &str) {
    eventually(|| daemon.metrics().lines().any(|own| own == line).then_some(()));
}

#[test]
fn the_daemon_after_a_crash_says_so_and_one_after_a_stop_or_beside_another_does_not() {
    let home = Home::new("");
    let unclean = |daemon: &Daemon| daemon.metric("cuzk_last_exit_unclean");
    let crashing = home.start(ON_CPU);
    assert_eq!([unclean(&crashing), unclean(&home.start(ON_CPU))], [0.0; 2]);
    drop(crashing);
    let next = home.start(ON_CPU);
    assert_eq!(unclean(&next), 1.0);
    next.terminate();
    assert_eq!(next.exit_code(), Some(0));
    assert_eq!(unclean(&home.start(ON_CPU)), 0.0);
}

#[test]
fn the_first_stalled_upload_is_an_increase_and_development_keys_show() {
    let daemon = Daemon::with("");
    assert_eq!(daemon.metric(r#"cuzk_refusals_total{proof_kind="unknown",reason="stalled"}"#), 0.0);
    assert_eq!(daemon.metric("cuzk_dev_keys_allowed"), 1.0);
    assert_eq!(Home::new("").start(&["--device", "cpu"]).metric("cuzk_dev_keys_allowed"), 0.0);
}

#[test]
fn a_key_file_that_goes_is_unusable_until_it_is_back() {
    small(1);
    let mut home = Home::new("");
    own_keys(&mut home);
    let (key, away) =
        (key_path(&home.params, "porep-2k".parse().unwrap()).unwrap(), home.path("away"));
    fs::write(&away, "").unwrap();
    std::os::unix::fs::symlink(&away, &key).unwrap();
    let daemon = home.start(ON_CPU);
    daemon.await_log("ready");
    // This is as if its disk were unmounted.
    fs::remove_file(&away).unwrap();
    await_series(&daemon, r#"cuzk_key_unusable{circuit="porep-2k"} 1"#);
    fs::write(&away, "").unwrap();
    eventually(|| (!daemon.metrics().contains("cuzk_key_unusable{")).then_some(()));
}

#[test]
fn a_derived_key_that_is_set_aside_has_a_series() {
    let (home, _) = home_with_derived_key("");
    fs::write(home.path("derived/wpost-2k.derived"), "damaged").unwrap();
    let daemon = home.start(ON_CPU);
    assert!(!daemon.metrics().contains("cuzk_derived_key_set_aside"));
    daemon.prove(&small(1));
    await_series(&daemon, r#"cuzk_derived_key_set_aside{circuit="wpost-2k"} 1"#);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_card_that_does_not_open_or_has_gone_since_the_last_start_is_out_of_service() {
    let missing = |daemon: Daemon| {
        let text = daemon.metrics();
        let lines = text.lines().filter(|line| line.starts_with("cuzk_device_in_service{"));
        let out = lines.filter_map(|line| line.strip_suffix("\"} 0")?.chars().last());
        String::from_iter(out)
    };
    let home = Home::new("");
    assert_eq!(missing(start(&home, &[("CARDS", "3"), ("BUSY", "1")])), "1");
    assert_eq!(missing(start(&home, &[("CARDS", "3")])), "");
    assert_eq!(missing(start(&home, &[("CARDS", "2")])), "2");
    let without_cards = home.run(home.command(&["--allow-dev-keys"]).env("EMULATED_CARDS", "0"));
    assert_eq!(missing(without_cards), "012");
    assert_eq!(missing(home.start(ON_CPU)), "");
}
