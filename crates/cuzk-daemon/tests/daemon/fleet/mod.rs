//! Fronts, workers and a NATS server, as real processes.

mod doctor;
mod faults;
mod logins;
mod nats;
mod scripted;
mod store;

use std::fs;
use std::time::{Duration, Instant};

use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_filecoin::internal::write_development_keys;
use cuzk_filecoin::{Config, Devices};
use tonic::Code;

use crate::disks::{FOR_EVER, delay_reads, on_slow_disk};
use crate::harness::{Daemon, Home, eventually};
use crate::keys::{STATE_DIR, keyed, small};
use nats::{Nats, start_front};

const BEGINS: &str = "proving task=";

fn name_of(worker: &Daemon) -> String {
    worker.log().lines().find_map(|line| line.split_once("working as ")).unwrap().1.into()
}

#[test]
#[ignore = "needs nats-server"]
fn two_fronts_share_one_proof_of_a_52_mb_request_and_leave_nothing_stored() {
    let (mut request, nats) = (small(1), Nats::start(&[]));
    // A WindowPoSt does not read this field, but it travels.
    request.comm_d_new = vec![7; 52_000_000];
    let fronts = [(); 2].map(|()| nats.front(""));
    let ids = fronts.each_ref().map(|front| front.submit(&request).unwrap());
    eventually(|| matches!(nats.stored(), (1, 52_000_000..)).then_some(()));

    let worker = nats.worker();
    let proofs = [0, 1].map(|index| fronts[index].assert_ends_proved(&ids[index], &request));
    assert_eq!((&proofs[0], worker.log().matches(BEGINS).count()), (&proofs[1], 1));
    eventually(|| (nats.stored() == (0, 0)).then_some(()));

    let name = name_of(&worker);
    let status: serde_json::Value = serde_json::from_str(&fronts[0].get("/status").1).unwrap();
    assert_eq!(status["workers"][0]["worker"], name);
    assert_eq!(
        (fronts[0].metric("cuzk_fleet_workers"), fronts[0].metric("cuzk_gpu_workers")),
        (1.0, 2.0)
    );
    assert!(fronts[0].metrics().contains(&format!("{name}/cpu\"}} 1")));
    worker.terminate();
    assert_eq!(worker.exit_code(), Some(0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_killed_workers_partition_is_running_elsewhere_within_30_seconds() {
    let slow = Fixture { sealed: false, ..keyed("winning-2k", "cpu") }.request().unwrap();
    let nats = Nats::start(&[]);
    let (front, doomed) = (nats.front(""), nats.worker());
    let id = front.submit(&slow).unwrap();
    doomed.await_log(BEGINS);
    drop(doomed);
    let (killed, other) = (Instant::now(), nats.worker());
    other.await_log(BEGINS);
    assert!(killed.elapsed() < Duration::from_secs(30));
    front.assert_ends_proved(&id, &slow);
    assert_eq!(front.status().total_proofs_completed, 1);
}

#[test]
#[ignore = "needs nats-server"]
fn jobs_outlive_their_front_and_a_restart_of_nats_with_or_without_its_data() {
    let (requests, mut nats) = ([1, 2, 3].map(small), Nats::start(&[]));
    let home = nats.front_home("");
    let first = start_front(&home);
    let id = first.submit(&requests[0]).unwrap();
    eventually(|| (nats.stored().0 == 1).then_some(()));
    drop(first);
    let (worker, front) = (nats.worker(), start_front(&home));
    front.assert_ends_proved(&id, &requests[0]);

    for (index, keep_data) in [(1, true), (2, false)] {
        let id = eventually(|| front.submit(&requests[index]).ok());
        eventually(|| (worker.log().matches(BEGINS).count() > index).then_some(()));
        nats.kill();
        eventually(|| (front.get("/readyz") == (503, "NATS is down\n".into())).then_some(()));
        assert_eq!(front.submit(&small(9)).unwrap_err().code(), Code::Unavailable);
        nats.restart(keep_data);
        front.assert_ends_proved(&id, &requests[index]);
    }
    assert_eq!(front.status().total_proofs_completed, 3);
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_that_is_told_to_stop_does_not_wait_for_nats_to_come_back() {
    let (request, mut nats) = (small(1), Nats::start(&[]));
    let (front, worker) = (nats.front(""), nats.worker());
    front.submit(&request).unwrap();
    worker.await_log(BEGINS);
    nats.kill();
    worker.terminate();
    assert_eq!(worker.exit_code(), Some(0));
}

#[test]
#[ignore = "needs an NVIDIA GPU and nats-server"]
fn gpu_two_workers_share_the_partitions_of_one_proof() {
    let (snap, nats) = (keyed("snap-8m", "0"), Nats::start(&[]));
    let flags = ["--device", "0", "--allow-dev-keys", "worker", "--nats", &nats.url()];
    let (front, workers) =
        (nats.front(""), [(); 2].map(|()| Home::new("srs.preload = ['snap-8m']").start(&flags)));
    eventually(|| (front.metric("cuzk_fleet_workers") == 2.0).then_some(()));
    workers.iter().for_each(|worker| worker.await_log("ready"));
    front.assert_proves(snap, 768);
    let begun = workers.map(|worker| worker.log().matches(BEGINS).count());
    assert!(begun[0] + begun[1] == 4 && !begun.contains(&0), "{begun:?}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_with_other_keys_cannot_return_a_bad_proof() {
    let (request, nats, mut home) = (small(1), Nats::start(&[]), Home::new(""));
    home.params = home.path("other keys");
    let mut config = Config::default();
    config.devices = Devices::Cpu;
    let prover = config.open_prover().unwrap();
    write_development_keys(&prover, request.circuit().unwrap(), 2, &home.params, &STATE_DIR)
        .unwrap();
    let (front, faulty) = (nats.front(""), nats.worker_in(home));
    front.assert_fails(request.clone(), "invalid proof of partition 0 3 times");

    // The retry finds the last bad answer still stored.
    let _sound = nats.worker();
    eventually(|| (front.metric("cuzk_fleet_workers") == 2.0).then_some(()));
    assert!(stock_verify(&request, &front.prove(&request)).unwrap());
    faulty.await_log("are its keys the fleet's?");
    assert!(front.metric("cuzk_device_faults_total{device=\"fleet\"}") >= 4.0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_job_that_no_worker_can_prove_fails_with_the_cause() {
    let (request, nats, mut home) = (small(1), Nats::start(&[]), Home::new(""));
    let key = cuzk_filecoin::internal::key_path(&home.path("circuits"), request.circuit().unwrap())
        .unwrap();
    fs::write(key, "").unwrap();
    home.params = home.path("circuits");
    let (front, worker) = (nats.front("fleet.worker_wait = '1s'"), nats.worker_in(home));
    front.assert_fails(request, "no worker has been able to prove wpost-2k");
    worker.await_log("is empty");
    eventually(|| (nats.stored().0 == 0).then_some(()));
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_that_is_only_trying_a_failed_key_again_does_not_make_a_front_ready() {
    small(1);
    let nats = Nats::start(&[]);
    let front = nats.front_home("srs.preload = ['wpost-2k']");
    let front = front.start(&["--allow-dev-keys", "--http", "127.0.0.1:0"]);
    for (key_failures, unusable, readiness) in
        [("{}", 0.0, 200), (r#"{"wpost-2k":"stalled"}"#, 1.0, 503)]
    {
        let heartbeat = format!(
            r#"{{"format":1,"worker":"w","circuits":["wpost-2k"],"key_failures":{key_failures},
            "resident":[],"slots":{readiness},"tasks":[],"devices":[]}}"#
        );
        eventually(|| {
            nats.call(async |jetstream| {
                jetstream
                    .client()
                    .publish("cuzk.heartbeats", heartbeat.clone().into())
                    .await
                    .unwrap();
                jetstream.client().flush().await.unwrap();
            });
            let is_heard = front.metric("cuzk_gpu_workers") == f64::from(readiness);
            (is_heard && front.get("/readyz").0 == readiness).then_some(())
        });
        assert_eq!(front.metric("cuzk_key_unusable{circuit=\"wpost-2k\"}"), unusable);
    }
}

/// The only worker's disk stalls while it checks its key's digest.
fn a_stalled_worker_fails_the_job(hang_timeout: &str, worker_wait: &str) {
    let (request, nats) = (small(1), Nats::start(&[]));
    let home = Home::new(&format!("gpus.hang_timeout = '{hang_timeout}'"));
    delay_reads(&home, FOR_EVER);
    let flags = ["--device", "cpu", "worker", "--nats", &nats.url()];
    let front = nats.front(&format!("fleet.worker_wait = '{worker_wait}'"));
    let worker = home.run(&mut on_slow_disk(&home, &flags));
    eventually(|| (front.metric("cuzk_fleet_workers") == 1.0).then_some(()));
    let id = front.submit(&request).unwrap();
    let cause = front.result(&id, 170_000).error_message;
    let start = format!("no worker has been able to prove wpost-2k for {worker_wait}: on worker ");
    assert!(cause.starts_with(&(start + &name_of(&worker))), "{cause}");
    assert!(cause.contains(".params") && cause.contains("its disk has not answered"), "{cause}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_job_fails_with_the_cause_when_the_only_workers_disk_stalls() {
    a_stalled_worker_fails_the_job("2s", "5s");
}

/// The worker tries its key again after a minute.
#[test]
#[ignore = "needs nats-server, and takes over a minute"]
fn long_a_workers_tries_at_a_stalled_disk_do_not_keep_a_job_waiting() {
    a_stalled_worker_fails_the_job("10s", "70s");
}

#[test]
#[ignore = "needs nats-server"]
fn workers_that_share_a_host_and_a_state_directory_differ_and_keep_their_names() {
    let (nats, home) = (Nats::start(&[]), Home::new(""));
    let front = nats.front("");
    let [first, second] = [(); 2].map(|()| nats.worker_in(home.clone()));
    eventually(|| (front.metric("cuzk_fleet_workers") == 2.0).then_some(()));
    let name = name_of(&second);
    assert_ne!(name_of(&first), name);
    drop(second);
    assert_eq!(name_of(&nats.worker_in(home)), name);
}
