//! Bad requests and bad keys.

use std::fs;

use cuzk_filecoin::{Kind, Request};
use cuzk_rpc::proto::SubmitProofRequest;
use filecoin_proofs_api::RegisteredPoStProof::StackedDrgWindow2KiBV1_2;

use crate::harness::{Daemon, Home, ON_CPU};
use crate::keys::{keyed, params_dir, small};

fn window_key_name() -> String {
    format!("v28-{}.params", StackedDrgWindow2KiBV1_2.circuit_identifier().unwrap())
}

#[test]
fn bad_requests_are_refused_before_any_key_loads_and_the_daemon_goes_on() {
    let (fixture, daemon) = (keyed("wpost-2k", "cpu"), Daemon::with(""));
    daemon.assert_fails(SubmitProofRequest::default(), "proof_kind 0 is not a kind");
    daemon.assert_fails(Request::new(Kind::Snap, 99), "registered_proof 99 is unknown");
    let mut largest = Request::new(Kind::PoRep, 8);
    largest.vanilla_proof = vec![b'x'; 255 << 20];
    daemon.assert_fails(largest, "not a JSON object");
    let mut wrong = fixture.request().unwrap();
    wrong.randomness[0] ^= 1;
    daemon.assert_fails(wrong, "other nodes than the randomness selects");
    assert_eq!(daemon.status().loaded_srs, []);
    assert_eq!(daemon.metric("cuzk_device_faults_total{device=\"cpu\"}"), 0.0);

    daemon.assert_proves(fixture, 192);
    let status = daemon.status();
    assert_eq!((status.total_proofs_completed, status.total_proofs_failed), (1, 3));
    assert_eq!(
        Vec::from_iter(status.loaded_srs.iter().map(|key| (&*key.circuit_id, key.ref_count))),
        [("wpost-2k", 0)]
    );
    let queues =
        status.queues.iter().map(|queue| (&*queue.proof_kind, queue.pending + queue.in_progress));
    assert_eq!(
        Vec::from_iter(queues),
        [("porep-c2", 0), ("snap-update", 0), ("window-post", 0), ("winning-post", 0)]
    );
}

#[test]
fn a_bad_key_fails_its_request_by_name_and_the_directory_is_left_alone() {
    let (fixture, name, dir) =
        (keyed("wpost-2k", "cpu"), window_key_name(), tempfile::tempdir().unwrap());
    let (request, good) = (fixture.request().unwrap(), fs::read(params_dir().join(&name)).unwrap());
    let mut home = Home::new("");
    home.params = dir.path().into();
    let daemon = home.start(ON_CPU);
    daemon.assert_fails(request.clone(), &format!("{name} is missing"));

    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    // The same points under other counts: the first of `a` becomes the last of `l`.
    let mut other_circuit = good.clone();
    let count_at = |at: usize| u32::from_be_bytes(good[at..at + 4].try_into().unwrap());
    let next = |at: usize| at + 4 + 96 * count_at(at) as usize;
    let (l, a) = (next(next(864)), next(next(next(864))));
    other_circuit[l..l + 4].copy_from_slice(&(count_at(l) + 1).to_be_bytes());
    other_circuit[a..a + 4].copy_from_slice(&(count_at(a) - 1).to_be_bytes());
    other_circuit[a..a + 100].rotate_left(4);

    for (content, cause) in [
        (&[][..], "is empty"),
        (&good[..9000], "is cut short"),
        (&flipped, "is damaged"),
        (&other_circuit, "does not fit wpost-2k"),
    ] {
        fs::write(dir.path().join(&name), content).unwrap();
        daemon.assert_fails(request.clone(), &format!("{name} {cause}"));
    }
    fs::write(dir.path().join(&name), good).unwrap();
    daemon.assert_proves(fixture, 192);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_key_that_is_not_filecoins_is_refused_by_name_and_hashed_only_once() {
    let (request, refusal) = (small(1), format!("{} is not Filecoin's", window_key_name()));
    let home = Home::new("");
    for is_first_start in [true, false] {
        let daemon = home.start(&["--device", "cpu"]);
        daemon.assert_fails(request.clone(), &refusal);
        daemon.await_log(&refusal);
        assert_eq!(daemon.log().contains("checking the key's digest"), is_first_start);
    }
    Home::new("srs.preload = ['wpost-2k']").assert_start_fails(&["--device", "cpu"], &refusal);
}

#[test]
fn a_job_above_the_budget_fails_with_both_sizes() {
    let daemon = Daemon::with("memory.total_budget = '4MiB'");
    daemon.await_log("the memory budget is set by the configuration");
    daemon.assert_fails(small(1), "bytes of memory, and the budget allows 3407872");
}

#[test]
fn a_mistake_in_the_configuration_stops_the_start_and_an_old_key_only_warns() {
    Home::new("[memory]\nsafety_margn = '1G'")
        .assert_start_fails(ON_CPU, "did you mean `safety_margin`?");
    let daemon = Daemon::with("pipeline.enabled = true\nlogging.format = 'json'");
    let first: serde_json::Value =
        serde_json::from_str(daemon.log().lines().next().unwrap()).unwrap();
    assert_eq!(first["fields"]["message"], "pipeline.enabled is no longer needed, and is ignored");
}

#[test]
fn doctor_and_version_work_without_a_card_and_doctor_says_what_to_fix() {
    let (_, mut home) = (small(1), Home::new(""));
    let run = |home: &Home, arguments: &[&str]| {
        let output = home.command(arguments).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    assert!(
        matches!(run(&home, &["--version"]), (true, text) if text.starts_with("cuzk-daemon 0."))
    );
    let (passed, text) = run(&home, &["doctor", "--allow-dev-keys"]);
    assert!(passed && text.contains("the budget is") && text.contains("wpost-2k"), "{text}");

    home.params = home.path("circuits");
    let (passed, text) = run(&home, &["doctor", "--device", "cpu"]);
    assert!(!passed && text.contains("there is no key in") && text.contains("--params"), "{text}");
    fs::write(home.params.join(window_key_name()), "a key").unwrap();
    let (passed, text) = run(&home, &["doctor", "--device", "99"]);
    assert!(
        !passed && text.contains("there is no card 99") && text.contains("is not Filecoin's"),
        "{text}"
    );
}

/// Once the key has been loaded, the witness is the check.
#[test]
fn a_window_post_names_the_same_bad_sectors_before_and_after_its_key_has_loaded() {
    let (good, daemon) = (crate::keys::small(1), Daemon::with(""));
    for _ in 0..2 {
        for (spoilt, names) in
            [(&[1][..], "request: sector 3: "), (&[0, 1], "request: sector 2, sector 3: ")]
        {
            let mut bad = good.clone();
            // comm_r follows the sector's number.
            spoilt.iter().for_each(|&sector| bad.vanilla_proofs[sector][8] ^= 1);
            daemon.assert_fails(bad, names);
        }
        daemon.prove(&good);
    }
    assert_eq!(daemon.metric("cuzk_device_partitions_total{device=\"cpu\"}"), 1.0);
    assert_eq!(daemon.metric("cuzk_device_faults_total{device=\"cpu\"}"), 0.0);
}

#[test]
fn a_fault_in_the_last_block_is_named_before_and_after_its_key_has_loaded() {
    let (good, daemon) = (keyed("winning-2k", "cpu").request().unwrap(), Daemon::with(""));
    let mut bad = good.clone();
    let last_sibling = bad.vanilla_proofs[0].len() - 64 - 8 - 32;
    bad.vanilla_proofs[0][last_sibling] ^= 1;
    for _ in 0..2 {
        daemon.assert_fails(bad.clone(), "a Merkle path does not lead to comm_r_last");
        daemon.prove(&good);
    }
    assert_eq!(daemon.metric("cuzk_device_faults_total{device=\"cpu\"}"), 0.0);
}
