//! Files that released daemons wrote, which every later one has to read. Never write them again with newer code.
//!
//! `wpost.json` is from `cuzk-bench gen -t wpost --sectors 1 --seed 7 --partition 2`, and `snap.json` from
//! `cuzk-bench gen -t snap`. `jobs/` is the journal of a daemon that had ended three jobs, and was killed while it
//! had the request of `wpost.json`. `faults/` is from a daemon whose emulated card was poisoned once.

use std::fs;
use std::path::PathBuf;

use cuzk_filecoin::internal::{Statement, read_request};
use cuzk_filecoin::{Kind, Request};
use cuzk_rpc::proto::AwaitProofResponse;
use cuzk_rpc::proto::await_proof_response::Status as Outcome;

use crate::harness::{Daemon, Home, ON_CPU};
use crate::keys::keyed;

const UNFINISHED_JOB: &str = "5db41fe465efc804e639f5c30219df04";
const COMPLETED_JOB: &str = "c06afd0283cb665caba2821ed6885a23";
const FAILED_JOB: &str = "6cbc4137dc66a8c6e6f5e2a183e648d9";
const CANCELLED_JOB: &str = "7cc4cfb0168fa2e6a153577ccda49fa8";

fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/daemon/released").join(name)
}

fn request_in(name: &str) -> Request {
    read_request(&fs::read(path(name)).unwrap(), &Request::new(Kind::PoRep, 0)).unwrap()
}

/// A daemon that starts with a copy of the journal.
fn upgraded_daemon() -> Daemon {
    let home = Home::new("");
    fs::create_dir(home.path("jobs")).unwrap();
    for file in fs::read_dir(path("jobs")).unwrap().map(Result::unwrap) {
        // A result expires by its file's age, so the copy must be new.
        fs::write(home.path("jobs").join(file.file_name()), fs::read(file.path()).unwrap())
            .unwrap();
    }
    home.start(ON_CPU)
}

#[test]
fn a_daemon_proves_the_unfinished_job_and_returns_the_results_in_a_released_journal() {
    keyed("wpost-2k", "cpu");
    let daemon = upgraded_daemon();
    let request = request_in("wpost.json");
    daemon.assert_ends_proved(UNFINISHED_JOB, &request);
    // A caller that sends the request again joins that job.
    assert_eq!(daemon.submit(&request).unwrap(), UNFINISHED_JOB);

    let completed_file = fs::read(path(&format!("jobs/{COMPLETED_JOB}.result"))).unwrap();
    let completed = AwaitProofResponse {
        job_id: COMPLETED_JOB.into(),
        status: Outcome::Completed.into(),
        // It follows the file's header, the job's id, the status, and its own tag and length.
        proof: completed_file[79..][..192].into(),
        srs_load_ms: 1087,
        synthesis_ms: 45,
        gpu_compute_ms: 6627,
        total_ms: 8143,
        ..AwaitProofResponse::default()
    };
    assert_eq!(daemon.result(COMPLETED_JOB, 0), completed);
    let failed = daemon.result(FAILED_JOB, 0);
    assert_eq!(failed.status(), Outcome::Failed);
    assert_eq!(failed.error_message, "invalid request: the list of sectors is empty");
    assert_eq!(daemon.result(CANCELLED_JOB, 0).status(), Outcome::Cancelled);
}

#[test]
fn released_request_files_are_read_and_pass_every_check() {
    let post = request_in("wpost.json");
    assert_eq!((post.registered_proof, post.miner_id, post.partition_index), (10, 1000, 2));
    assert_eq!(Statement::new(&post).unwrap().circuit().to_string(), "wpost-2k");

    let snap = request_in("snap.json");
    assert_eq!((snap.registered_proof, snap.miner_id, snap.sector_number), (0, 1000, 1));
    assert_eq!(Statement::new(&snap).unwrap().circuit().to_string(), "snap-2k");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_card_keeps_its_released_count_of_faults() {
    let home = Home::new("");
    fs::create_dir(home.path("faults")).unwrap();
    for file in fs::read_dir(path("faults")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), home.path("faults").join(file.file_name())).unwrap();
    }
    let daemon = crate::emulated::start(&home, &[]);
    assert_eq!(daemon.metric("cuzk_device_faults_total{device=\"0\"}"), 1.0);
}
