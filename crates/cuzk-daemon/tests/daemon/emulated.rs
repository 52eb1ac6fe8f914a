//! Cards and faults, which only `cuda/emulator` can make.

use std::process::Command;
use std::time::Duration;

use cuzk_core::Stage;
use cuzk_filecoin::fixtures::stock_verify;
use cuzk_filecoin::{Config, Service};
use cuzk_rpc::proto::ProveRequest;
use cuzk_rpc::proto::srs_status::Tier;
use rustix::fs::{CWD, Mode, mkfifoat};
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::{Daemon, Home, ON_CPU};
use crate::keys::{STATE_DIR, keyed, params_dir, small};

/// What other programs leave of a card on which a 2 KiB WindowPoSt's key has to stream.
pub const FREE_FOR_STREAMING: &str = "36000000";

pub fn start(home: &Home, settings: &[(&str, &str)]) -> Daemon {
    let mut command = home.command(&["--allow-dev-keys"]);
    let daemon = home.run(
        command.envs(settings.iter().map(|(name, value)| (format!("EMULATED_{name}"), value))),
    );
    daemon.await_log("proving on emulated card");
    daemon
}

/// A daemon's command, with `faulty_card.c` between it and two emulated cards.
pub fn with_fault(home: &Home, fault: &str, arguments: &[&str]) -> Command {
    let paths =
        Vec::from_iter(std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap()));
    let emulator =
        paths.iter().map(|dir| dir.join("libcuda.so.1")).find(|path| path.exists()).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/faulty_card.c");
    let mut compiler = Command::new("cc");
    compiler.args([
        "-shared",
        "-fPIC",
        &format!("-DEMULATOR={emulator:?}"),
        source,
        "-ldl",
        "-Wl,--no-as-needed",
    ]);
    assert!(
        compiler.arg(emulator).arg("-o").arg(home.path("libcuda.so.1")).status().unwrap().success()
    );
    let mut command = home.command(arguments);
    command.env(
        "LD_LIBRARY_PATH",
        std::env::join_paths([home.path("")].into_iter().chain(paths)).unwrap(),
    );
    command.env("FAULT", fault).env("EMULATED_CARDS", "2");
    command
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_copy_waits_for_its_stream_even_if_no_event_can_be_made() {
    let home = Home::new("");
    // Opening a card times its link with uploads.
    let daemon = home.run(&mut with_fault(&home, "no-events", &["--allow-dev-keys"]));
    daemon.await_log("proving on emulated card");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn work_moves_from_a_poisoned_card_an_unlisted_one_is_never_opened_and_pinning_may_be_refused() {
    let (fixture, home) = (
        keyed("wpost-2k", "cpu"),
        Home::new("gpus.devices = [0, 'GPU-e0e0e0e0-e0e0-e0e0-e0e0-e0e0e0e0e0e2']"),
    );
    let daemon =
        start(&home, &[("CARDS", "3"), ("POISONED", "0"), ("FORBIDDEN", "1"), ("NO_PINNING", "1")]);
    daemon.assert_proves(fixture, 192);
    assert_eq!(Vec::from_iter(daemon.status().gpus.iter().map(|card| card.ordinal)), [0, 2]);
    assert_eq!(
        [0, 2].map(|card| daemon.metric(&format!("cuzk_device_in_service{{device=\"{card}\"}}"))),
        [0.0, 1.0]
    );
    daemon.await_log("proved and verified");
    // Once for each card.
    assert_eq!(daemon.log().matches("cannot pin memory").count(), 2);
}

/// Once the key is on the card, the second sector is checked only by its witness, which is made during the proof.
#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_witness_is_made_during_its_proof_and_its_faults_are_not_the_cards() {
    let request = small(1);
    let mut config = Config::default();
    config.params_dir = params_dir();
    config.state_dir = STATE_DIR.clone();
    config.allow_dev_keys = true;
    config.tuning.overlaps_witness = Some(true);
    let service = Service::start(config).unwrap();
    service.preload(&[request.circuit().unwrap()]).unwrap();

    let mut faulty = request.clone();
    let second = &mut faulty.vanilla_proofs[1];
    second[8] ^= 1;
    let id = u64::from_le_bytes(*second.first_chunk().unwrap());
    assert_eq!(service.prove(faulty).unwrap_err().faulty_sectors(), [id]);
    // Only a deferred witness takes a bad request as far as the card.
    let proving = service.timeline().into_iter().filter(|span| span.stage == Stage::Prove);
    assert_eq!(proving.count(), 2);

    assert!(stock_verify(&request, &service.prove(request.clone()).unwrap().proof).unwrap());
    assert_eq!(service.status().engine.devices[0].faults, 0);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_daemon_that_waits_for_its_kernels_answers_at_once_and_holds_a_call() {
    let request = small(1);
    let home = Home::new("");
    drop(start(&home, &[]));
    // Each cached kernel becomes a pipe that nobody writes to.
    std::fs::remove_file(home.path("kernels")).unwrap();
    std::fs::create_dir(home.path("kernels")).unwrap();
    for cached in std::fs::read_dir(STATE_DIR.join("kernels")).unwrap() {
        mkfifoat(CWD, home.path("kernels").join(cached.unwrap().file_name()), Mode::RWXU).unwrap();
    }
    let daemon = home.start(&["--allow-dev-keys"]);
    daemon.runtime.block_on(async {
        let mut health = HealthClient::new(daemon.channel().await);
        let reply = health.check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(reply.into_inner().status(), ServingStatus::NotServing);
        let mut client = cuzk_rpc::connect(&daemon.address).await.unwrap();
        let call = client.prove(ProveRequest { submit: Some(request.into()) });
        assert!(tokio::time::timeout(Duration::from_secs(1), call).await.is_err());
    });
    assert!(!daemon.log().contains("proving on"));
}

/// Proves three jobs at once on two cards, so that the second card needs buffers that the first never had.
fn assert_outlives_card_0(fault: &[(&str, &str)], config: &str) {
    let requests = [1, 2, 3, 4].map(small);
    let daemon = start(&Home::new(config), &[&[("CARDS", "2")], fault].concat());
    daemon.prove(&requests[0]);
    assert_eq!(daemon.metric("cuzk_device_in_service{device=\"0\"}"), 0.0);
    let ids = [1, 2, 3].map(|index| daemon.submit(&requests[index]).unwrap());
    for (id, request) in ids.iter().zip(&requests[1..]) {
        daemon.assert_ends_proved(id, request);
    }
    assert!(!daemon.log().contains("cannot pin memory"));
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn memory_is_pinned_without_a_poisoned_card_0() {
    assert_outlives_card_0(&[("POISONED", "0")], "");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn long_memory_is_pinned_without_a_hung_card_0() {
    let config = "gpus.gpu_workers_per_device = 1";
    assert_outlives_card_0(&[("HUNG", "0"), ("FAULT_AFTER", "30")], config);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn the_daemon_exits_when_its_only_card_is_poisoned_and_the_next_one_proves_the_job() {
    let (request, home) = (small(1), Home::new("").hold());
    let daemon = start(&home, &[("POISONED", "0")]);
    let id = daemon.submit(&request).unwrap();
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| daemon.try_prove(small(2)));
        daemon.await_jobs(2);
        home.release();
        assert_eq!(caller.join().unwrap().unwrap_err().code(), Code::Unavailable);
    });
    daemon.await_log("no device is left in service: CUDA failed to launch a kernel");
    assert_eq!(daemon.exit_code(), Some(1));
    home.start(ON_CPU).assert_ends_proved(&id, &request);
    assert_eq!(start(&home, &[]).metric("cuzk_device_faults_total{device=\"0\"}"), 1.0);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_connection_that_outlives_the_server_does_not_free_memory_under_a_closing_driver() {
    let daemon = start(&Home::new(""), &[("EXIT_MS", "500")]);
    let _watching = daemon.runtime.block_on(async {
        let mut client = HealthClient::new(daemon.channel().await);
        client.watch(HealthCheckRequest::default()).await.unwrap()
    });
    daemon.terminate();
    let (code, log) = daemon.end();
    assert!(code == Some(0) && !log.contains("CUDA_ERROR"), "{log}");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_card_that_others_have_filled_fails_the_job_with_the_bytes_needed_and_free() {
    let (request, home) = (small(1), Home::new("gpus.memory_wait = '100ms'"));
    let daemon = start(&home, &[("FREE_BYTES", "1000000")]);
    daemon.assert_fails(request, "out of GPU memory: 15150612 bytes are needed and 0 are free");
    assert_eq!(daemon.metric("cuzk_device_faults_total{device=\"0\"}"), 0.0);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_key_streams_under_a_limit_and_below_the_floor_the_error_has_both_sizes() {
    // The first 1280 MiB are set aside.
    let (request, home) = (small(1), Home::new("gpus.vram_limit = '1281MiB'"));
    start(&home, &[]).assert_fails(request, "1048576");

    // The limit would do, but other programs leave no room for the points.
    let fixture = keyed("wpost-2k", "cpu");
    for (budget, source) in [("auto", "pinned memory"), ("10MiB", "its file")] {
        let home =
            Home::new(&format!("gpus.vram_limit = '2GiB'\nmemory.total_budget = '{budget}'"));
        let daemon = start(&home, &[("FREE_BYTES", FREE_FOR_STREAMING)]);
        daemon.assert_proves(fixture, 192);
        daemon.await_log(&format!("the key streams from {source}"));
    }
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn long_a_key_that_has_left_the_card_comes_back_from_host_memory() {
    let [fixture, _] = ["wpost-2k", "wpost-8m"].map(|circuit| keyed(circuit, "cpu"));
    let mut home = Home::new("srs.preload = ['wpost-2k', 'wpost-8m']\ngpus.headroom = '0'");
    home.params = home.path("params");
    std::os::unix::fs::symlink(params_dir(), &home.params).unwrap();
    // What is set aside, and room for the larger key with its working memory, but not for both keys.
    let daemon = start(&home, &[("BYTES", &((1280u64 + 50) << 20).to_string())]);
    let tiers = || Vec::from_iter(daemon.status().loaded_srs.iter().map(|key| key.tier()));
    daemon.await_log("ready");
    assert_eq!(tiers(), [Tier::Warm, Tier::Hot]);
    // A request that is faulty in its last sector only does not displace the other key.
    let mut faulty = small(1);
    faulty.vanilla_proofs[1][8] ^= 1;
    daemon.assert_fails(faulty, "comm_r is not the hash");
    assert_eq!(tiers(), [Tier::Warm, Tier::Hot]);
    std::fs::remove_file(&home.params).unwrap();
    daemon.assert_proves(fixture, 192);
    assert_eq!(tiers(), [Tier::Hot, Tier::Warm]);
}
