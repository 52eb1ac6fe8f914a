//! The commands for a running daemon, and who may give them.

use std::fs;
use std::process::{Command, Stdio};

use cuzk_filecoin::Priority;
use cuzk_filecoin::fixtures::stock_verify;
use cuzk_rpc::Client;
use cuzk_rpc::internal::control::control_client::ControlClient;
use cuzk_rpc::internal::control::{DrainRequest, ListJobsRequest, ResumeRequest, SelfTestRequest};
use cuzk_rpc::proto::await_proof_response::Status as Outcome;
use cuzk_rpc::proto::{EvictSrsRequest, GetStatusRequest};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tonic::Code;
use tonic::transport::Channel;

use crate::access::{authority, signed_by};
use crate::emulated::{start, with_fault};
use crate::harness::{Daemon, Home, ON_CPU, eventually, outcome};
use crate::keys::small;

const WITH_HTTP: &[&str] = &["--device", "cpu", "--allow-dev-keys", "--http", "127.0.0.1:0"];

/// A command that finds the daemon where its settings have it listen.
fn command(daemon: &Daemon, arguments: &[&str]) -> Command {
    let mut home = daemon.home.clone();
    home.listen = daemon.address.to_string();
    home.command(arguments)
}

#[track_caller]
fn succeeds(daemon: &Daemon, arguments: &[&str]) -> String {
    let (has_succeeded, text) = outcome(&mut command(daemon, arguments));
    assert!(has_succeeded, "{text}");
    text
}

#[track_caller]
fn assert_fails(daemon: &Daemon, arguments: &[&str], cause: &str) {
    let (has_succeeded, text) = outcome(&mut command(daemon, arguments));
    assert!(!has_succeeded && text.contains(cause), "{text}");
}

#[test]
fn jobs_are_listed_with_their_miners_who_take_turns_and_one_is_cancelled() {
    let daemon = Home::new("").hold().start(WITH_HTTP);
    let ids = [(1, 1001), (2, 1001), (3, 1001), (4, 1002)].map(|(seed, miner)| {
        let mut request = small(seed);
        (request.miner_id, request.label) = (miner, "\u{1b}[2J\nforged".into());
        daemon.submit(&request).unwrap()
    });
    let listed: Value = serde_json::from_str(&succeeds(&daemon, &["jobs", "--json"])).unwrap();
    let shown: Value = serde_json::from_str(&daemon.get("/status").1).unwrap();
    for jobs in [&listed, &shown["jobs"]] {
        let miners = jobs.as_array().unwrap().iter().map(|job| &job["miner"]);
        assert_eq!(Vec::from_iter(miners), [1001, 1002, 1001, 1001]);
    }
    assert_eq!(shown["host"], *rustix::system::uname().nodename().to_string_lossy());
    let build = shown["version"].as_str().unwrap();
    assert!(succeeds(&daemon, &["--version"]).trim().ends_with(&format!(" {build}")));
    assert_eq!(daemon.metric(&format!("cuzk_build_info{{version=\"{build}\"}}")), 1.0);
    daemon.await_log("miner=1002");

    succeeds(&daemon, &["cancel", &ids[3].to_uppercase()]);
    assert_eq!(daemon.result(&ids[3], 0).status(), Outcome::Cancelled);
    let table = succeeds(&daemon, &["jobs"]);
    assert!(table.lines().count() == 4 && !table.contains('\u{1b}'), "{table}");
    assert!(ids[..3].iter().all(|id| table.contains(id)), "{table}");
    assert_fails(&daemon, &["cancel", "12"], "there is no job \"12\"");
}

#[test]
fn a_drained_host_ends_its_sealing_proves_posts_and_holds_new_sealing_until_it_is_resumed() {
    let [mut begun, mut later, post] = [1, 2, 3].map(small);
    (begun.priority, later.priority) = (Priority::Normal, Priority::Normal);
    let daemon = Home::new("").hold().start(WITH_HTTP);
    let id = daemon.submit(&begun).unwrap();
    let mut drain = command(&daemon, &["drain"]).stdout(Stdio::null()).spawn().unwrap();
    eventually(|| (daemon.get("/readyz") == (503, "drained\n".into())).then_some(()));
    assert_eq!((drain.try_wait().unwrap(), daemon.metric("cuzk_drained")), (None, 1.0));
    assert_eq!(daemon.submit(&later).unwrap_err().code(), Code::Unavailable);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| daemon.prove(&later));
        daemon.await_log("a call waits: the daemon is drained");
        daemon.home.release();
        assert!(drain.wait().unwrap().success());
        assert_eq!(daemon.result(&id, 1).status(), Outcome::Completed);
        assert!(stock_verify(&post, &daemon.prove(&post)).unwrap() && !waiting.is_finished());
        succeeds(&daemon, &["resume"]);
        assert!(stock_verify(&later, &waiting.join().unwrap()).unwrap());
    });
    assert_eq!(daemon.get("/readyz").0, 200);
    assert_fails(&daemon, &["drain", "0"], "`0` is not one of the cards in use: none");
}

#[test]
fn a_self_test_proves_through_the_daemon_and_names_what_fails() {
    small(1);
    let mut home = Home::new("");
    home.listen = format!("unix://{}", home.path("cuzk.sock").display());
    let (has_succeeded, text) = outcome(&mut home.command(&["self-test"]));
    assert!(!has_succeeded && text.contains("no daemon answers on unix://"), "{text}");
    let daemon = home.start(ON_CPU);
    assert_fails(&daemon, &["self-test"], "srs.preload has none");
    let text = succeeds(&daemon, &["self-test", "wpost-2k"]);
    assert!(text.starts_with("wpost-2k on device cpu: proved and verified"), "{text}");
    assert_eq!(daemon.metric("cuzk_device_partitions_total{device=\"cpu\"}"), 1.0);
    assert_fails(&daemon, &["self-test", "wpost-512m"], "is missing");
}

/// How the calls that need control end for a client at another address than the daemon's.
fn codes_from_elsewhere(daemon: &Daemon) -> [Code; 5] {
    fn code<T>(reply: Result<T, tonic::Status>) -> Code {
        reply.map_or_else(|status| status.code(), |_| Code::Ok)
    }
    daemon.runtime.block_on(async {
        let endpoint = Channel::from_shared(format!("http://{}", daemon.address)).unwrap();
        let channel = endpoint.local_address("127.0.0.2".parse().ok()).connect().await.unwrap();
        let (mut engine, mut control) = (Client::new(channel.clone()), ControlClient::new(channel));
        engine.get_status(GetStatusRequest {}).await.unwrap();
        [
            code(engine.evict_srs(EvictSrsRequest { circuit_id: "wpost-2k".into() }).await),
            code(control.drain(DrainRequest::default()).await),
            code(control.resume(ResumeRequest::default()).await),
            code(control.list_jobs(ListJobsRequest {}).await),
            code(
                control.self_test(SelfTestRequest { circuit_ids: vec!["wpost-512m".into()] }).await,
            ),
        ]
    })
}

#[test]
fn only_the_host_itself_and_the_listed_networks_control_a_daemon() {
    let daemon = Daemon::with("daemon.allow_control = []");
    assert_eq!(codes_from_elsewhere(&daemon), [Code::PermissionDenied; 5]);
    assert_eq!(daemon.metric("cuzk_drained"), 0.0);
    succeeds(&daemon, &["jobs"]);
    fs::write(daemon.home.path("cuzk.toml"), "daemon.allow_control = ['127.0.0.2']").unwrap();
    kill_process(Pid::from_child(&daemon.process), Signal::HUP).unwrap();
    daemon.await_log("reloaded the configuration\n");
    assert_eq!(codes_from_elsewhere(&daemon), [Code::Ok; 5]);
}

#[test]
fn a_daemon_with_tls_is_controlled_with_a_client_certificate() {
    let (ours, home) = (authority("ours"), Home::new(""));
    let ((certificate, key), mut config) = (signed_by(&ours), String::new());
    let files = [("certificate", certificate), ("key", key), ("client_ca", ours.pem())];
    let [certificate, key, ca] = files.map(|(name, content)| {
        fs::write(home.path(name), content).unwrap();
        config += &format!("tls.{name} = {:?}\n", home.path(name));
        home.path(name).display().to_string()
    });
    fs::write(home.path("cuzk.toml"), config).unwrap();
    let daemon = home.start(ON_CPU);
    assert_fails(&daemon, &["drain"], "A daemon with TLS needs --tls-certificate");
    let address = daemon.address.to_string().replace("127.0.0.1", "localhost");
    let flags =
        ["-a", &address, "--tls-certificate", &certificate, "--tls-key", &key, "--tls-ca", &ca];
    assert!(succeeds(&daemon, &[&["drain"], &flags[..]].concat()).contains("the host is drained"));
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn emulated_cards_are_kept_for_posts_drained_resumed_and_forgotten() {
    let mut sealing = small(1);
    sealing.priority = Priority::Normal;
    let home = Home::new("gpus.post_cards = [0]");
    let daemon = start(&home, &[("CARDS", "3"), ("BUSY", "2"), ("POISONED", "1")]);
    let in_service = |card| daemon.metric(&format!("cuzk_device_in_service{{device=\"{card}\"}}"));
    succeeds(&daemon, &["drain", "0"]);
    assert_eq!((in_service(0), daemon.metric("cuzk_device_drained{device=\"0\"}")), (0.0, 1.0));
    assert_fails(&daemon, &["drain", "1"], "no other device is in service; drain the host");
    succeeds(&daemon, &["resume", "GPU-e0e0e0e0-e0e0-e0e0-e0e0-e0e0e0e0e0e0"]);
    assert_eq!(in_service(0), 1.0);

    let missing = "GPU-e0e0e0e0-e0e0-e0e0-e0e0-e0e0e0e0e0e2";
    assert_fails(&daemon, &["resume", missing], "is missing, and only a restart");
    succeeds(&daemon, &["drain", missing]);
    assert!(!daemon.metrics().contains(missing));

    // Sealing would go to card 0 first, were that not kept.
    daemon.submit(&sealing).unwrap();
    eventually(|| (in_service(1) == 0.0).then_some(()));
    assert_fails(&daemon, &["resume", "1"], "CUDA_ERROR_ILLEGAL_ADDRESS; only a restart");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_card_that_has_hung_is_taken_back_once_it_answers() {
    let home = Home::new("gpus.hang_timeout = '3s'");
    let mut command = with_fault(&home, "stuck-alloc", &["--allow-dev-keys"]);
    let daemon = home.run(command.env("STUCK", home.path("stuck")));
    daemon.await_log("ready");
    fs::write(home.path("stuck"), "").unwrap();
    // The job is not left to the other card, whose slow kernels would count as hung too.
    succeeds(&daemon, &["drain", "1"]);
    let id = daemon.submit(&small(1)).unwrap();
    eventually(|| daemon.metrics().contains("cuzk_queue_depth 0").then_some(()));
    succeeds(&daemon, &["cancel", &id]);
    daemon.await_log("the drained device is back in service");
    assert_fails(&daemon, &["resume", "0"], "it has yet to answer");
    fs::remove_file(home.path("stuck")).unwrap();
    eventually(|| outcome(&mut self::command(&daemon, &["resume", "0"])).0.then_some(()));
    assert_eq!(daemon.metric("cuzk_device_in_service{device=\"0\"}"), 1.0);
}
