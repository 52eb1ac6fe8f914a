//! What a new operator meets: keys that are not there yet, and a daemon that has to say what is wrong.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use cuzk_filecoin::internal::key_path;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::doctor::without_privilege;
use crate::harness::{Home, ON_CPU, eventually};
use crate::keys::small;

const WITH_HTTP: &[&str] = &["--device", "cpu", "--allow-dev-keys", "--http", "127.0.0.1:0"];

#[test]
fn a_daemon_is_ready_only_while_it_has_keys_and_once_their_slow_circuits_are_compiled() {
    let mut home = Home::new("");
    home.params = home.path("not-mounted");
    let daemon = home.start(WITH_HTTP);
    let await_reason = |reason: &str| {
        daemon.await_log(reason);
        let (code, text) = daemon.get("/readyz");
        assert!(code == 503 && text.contains(reason), "{text}");
        assert_eq!(daemon.metric("cuzk_ready"), 0.0);
    };
    await_reason("not-mounted: No such file or directory");
    fs::create_dir(&home.params).unwrap();
    await_reason("not-mounted: there is no key in it");

    fs::write(key_path(&home.params, "snap-8m".parse().unwrap()).unwrap(), "a key").unwrap();
    eventually(|| (daemon.metric("cuzk_ready") == 1.0).then_some(()));
    assert!(home.path("circuits/snap-8m.r1cs").exists());
    assert_eq!(
        daemon.metric(&format!("cuzk_build_info{{version=\"{}\"}}", env!("CUZK_BUILD"))),
        1.0
    );
}

#[test]
fn a_job_leaves_its_caller_its_age_its_wait_and_its_failure_and_a_hangup_is_survived() {
    let daemon = Home::new("gpus.gpu_workers_per_device = 1").hold().start(WITH_HTTP);
    let status = || serde_json::from_str::<Value>(&daemon.get("/status").1).unwrap();
    let ids = [1, 2].map(|seed| daemon.submit(&small(seed)).unwrap());
    daemon.await_log("accepted caller=\"127.0.0.1:");
    let oldest = r#"cuzk_oldest_job_age_seconds{proof_kind="window_post"}"#;
    eventually(|| (daemon.metric(oldest) >= 1.0).then_some(()));
    assert!(status()["jobs"][0]["age_seconds"].as_f64().unwrap() >= 1.0);
    kill_process(Pid::from_child(&daemon.process), Signal::HUP).unwrap();
    daemon.await_log("reloaded the configuration");

    daemon.home.release();
    // One of the two waits for the other's whole turn on the device.
    for result in ids.map(|id| daemon.result(&id, 0)) {
        let stages =
            result.queue_wait_ms + result.srs_load_ms + result.synthesis_ms + result.gpu_compute_ms;
        assert!(stages * 10 >= result.total_ms * 9, "{result:?}");
    }
    daemon.await_log("on=\"the CPU\"");

    let mut unmasked = (3..).map(small).find(|request| request.randomness[31] < 0x30).unwrap();
    unmasked.randomness[31] |= 0x40;
    unmasked.label = "mine".into();
    daemon.assert_fails(unmasked, "the randomness is not masked");
    let status = status();
    let failure = &status["failures"][0];
    assert_eq!([&failure["request_id"], &failure["kind"]], ["mine", "window-post"]);
    assert!(
        failure["cause"].as_str().unwrap().contains("not masked")
            && status["allows_dev_keys"] == true
    );
}

#[test]
fn a_lock_that_another_user_has_left_does_not_matter_or_is_named() {
    let mut home = Home::new("");
    home.listen = format!("unix://{}", home.path("socket").display());
    let lock = File::create(home.path("socket.lock")).unwrap();
    lock.set_permissions(Permissions::from_mode(0o000)).unwrap();
    let (_, text) = crate::harness::outcome(&mut without_privilege(home.command(ON_CPU)));
    assert!(text.contains("socket.lock: Permission denied"), "{text}");
    lock.set_permissions(Permissions::from_mode(0o444)).unwrap();
    home.run(&mut without_privilege(home.command(ON_CPU))).status();
}

#[test]
fn the_alerts_and_the_dashboard_use_only_metrics_that_a_daemon_has() {
    let (request, daemon) = (small(1), Home::new("srs.preload = ['wpost-2k']").start(ON_CPU));
    daemon.prove(&request);
    let exported = daemon.metrics();
    // Only a card, a front or a bad derived key gives these.
    let others = [
        "cuzk_derived_key_set_aside",
        "cuzk_device_disk_bytes_total",
        "cuzk_device_free_bytes",
        "cuzk_device_link_bytes_total",
        "cuzk_fleet_workers",
    ];
    for file in ["alerts.yml", "dashboard.json"] {
        let path = format!("{}/../../packaging/monitoring/{file}", env!("CARGO_MANIFEST_DIR"));
        let text = fs::read_to_string(path).unwrap();
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        for name in words.filter(|word| word.starts_with("cuzk_") && !others.contains(word)) {
            let is_exported =
                [' ', '{'].iter().any(|next| exported.contains(&format!("\n{name}{next}")));
            assert!(is_exported, "{name}");
        }
    }
    assert!(
        exported
            .contains(r#"cuzk_proof_duration_seconds_bucket{proof_kind="winning_post",le="8"}"#)
    );
}
