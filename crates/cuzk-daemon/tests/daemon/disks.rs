//! A key's disk that is slow, or has stopped answering, is never blamed on a card.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::derived::{derive_on, home_with_derived_key, proves_with_derived_key};
use crate::emulated::FREE_FOR_STREAMING;
use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::keys::small;

pub const FOR_EVER: Duration = Duration::from_secs(3600);

/// A daemon's command, with `slow_disk.c` between it and its keys.
pub fn on_slow_disk(home: &Home, arguments: &[&str]) -> Command {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/slow_disk.c");
    let library = home.path("slow_disk.so");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&library);
    assert!(compiler.status().unwrap().success());
    let mut command = home.command(arguments);
    command.env("LD_PRELOAD", library).env("SLOW_DISK", home.path("delay"));
    command
}

pub fn delay_reads(home: &Home, delay: Duration) {
    fs::write(home.path("delay"), delay.as_millis().to_string()).unwrap();
}

#[track_caller]
fn assert_blameless(daemon: &Daemon, device: &str) {
    let metric = |name| daemon.metric(&format!("cuzk_device_{name}{{device=\"{device}\"}}"));
    assert_eq!((metric("in_service"), metric("faults_total")), (1.0, 0.0));
}

#[test]
fn a_stalled_disk_fails_the_job_with_the_files_name_and_the_next_job_is_proved() {
    let (request, home) = (small(1), Home::new("gpus.hang_timeout = '2s'"));
    delay_reads(&home, FOR_EVER);
    let daemon = home.run(&mut on_slow_disk(&home, ON_CPU));
    daemon
        .assert_fails(request.clone(), ".params cannot be read: its disk has not answered for 2s");
    daemon.await_log(".params cannot be read");
    delay_reads(&home, Duration::ZERO);
    daemon.assert_ends_proved(&daemon.submit(&request).unwrap(), &request);
    assert_blameless(&daemon, "cpu");
}

#[test]
fn a_derived_key_whose_disk_has_stalled_is_taken_back() {
    let (home, _) = home_with_derived_key("gpus.hang_timeout = '1s'");
    delay_reads(&home, FOR_EVER);
    let mut command = on_slow_disk(&home, &[ON_CPU, &["--http", "127.0.0.1:0"]].concat());
    let daemon = home.run(command.env("SLOW_FILES", ".derived"));
    assert_eq!(daemon.prove(&small(1)).len(), 192);
    daemon.await_log("its disk has not answered for 1s. It is tried again in 5s");
    delay_reads(&home, Duration::ZERO);
    daemon.await_log("derived=true");
    assert!(proves_with_derived_key(&daemon, 2) && !daemon.log().contains("Delete"));
}

#[test]
fn derive_pauses_while_a_daemon_beside_it_has_a_deadline() {
    let (request, home) = (small(1), Home::new(""));
    delay_reads(&home, FOR_EVER);
    let daemon = home.run(&mut on_slow_disk(&home, ON_CPU));
    let id = daemon.submit(&request).unwrap();
    eventually(|| home.path("deadline.lock").exists().then_some(()));

    let derive = Daemon::unread(derive_on(&home, "cpu").spawn().unwrap(), home.clone());
    let first_vector = home.path("derived/wpost-2k.derived.partial/sorted-h");
    let written = || first_vector.metadata().ok().map(|about| about.len());
    eventually(written);
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(written(), Some(0));
    delay_reads(&home, Duration::ZERO);
    daemon.assert_ends_proved(&id, &request);
    eventually(|| written().filter(|&bytes| bytes > 0));
    drop(derive);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn two_emulated_cards_stay_in_service_while_their_keys_disk_is_stalled() {
    let (requests, home) = ([1, 2].map(small), Home::new("gpus.hang_timeout = '1s'"));
    delay_reads(&home, FOR_EVER);
    let daemon = home.run(on_slow_disk(&home, &["--allow-dev-keys"]).env("EMULATED_CARDS", "2"));
    daemon.await_log("proving on emulated card");
    for id in requests.map(|request| daemon.submit(&request).unwrap()) {
        let cause = daemon.result(&id, 0).error_message;
        assert!(
            cause.contains(".params") && cause.contains("its disk has not answered"),
            "{cause}"
        );
    }
    // A load would count as hung by now.
    std::thread::sleep(Duration::from_secs(16));
    ["0", "1"].into_iter().for_each(|card| assert_blameless(&daemon, card));
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn long_an_emulated_card_that_streams_from_a_slow_disk_is_not_hung() {
    let config =
        "gpus.hang_timeout = '30s'\ngpus.vram_limit = '2GiB'\nmemory.total_budget = '10MiB'";
    let (requests, home) = ([1, 2, 3, 4].map(small), Home::new(config));
    let mut command = on_slow_disk(&home, &["--allow-dev-keys"]);
    let daemon = home.run(command.env("EMULATED_FREE_BYTES", FREE_FOR_STREAMING));
    daemon.prove(&requests[0]);
    daemon.await_log("the key streams from its file");

    delay_reads(&home, Duration::from_secs(12));
    let start = Instant::now();
    let ids = [1, 2].map(|index| daemon.submit(&requests[index]).unwrap());
    daemon.assert_ends_proved(&ids[0], &requests[1]);
    assert!(start.elapsed() > Duration::from_secs(40), "the disk was not slow enough");
    daemon.assert_ends_proved(&ids[1], &requests[2]);

    delay_reads(&home, FOR_EVER);
    daemon.assert_fails(requests[3].clone(), "its disk has not answered for 30s");
    assert_blameless(&daemon, "0");
}
