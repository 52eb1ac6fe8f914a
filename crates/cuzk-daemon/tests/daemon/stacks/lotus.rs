//! `cuzk-daemon lotus-worker`, in the faults that a real miner cannot be made to have.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::stock_verify_window;
use cuzk_rpc::proto::ErrorCode;
use serde_json::{Value, json};

use super::miner::{Miner, TOKENS, body, commit2, link, sector_ref};
use super::scripted::{PROOF, Scripted};
use super::{constructed, six_sectors, spoil};
use crate::harness::{Daemon, eventually, outcome};

const ROLES: [&str; 3] = ["winning-post", "window-post", "sealing"];
const CLOSED: &str = "00000000-0000-0000-0000-000000000000";

fn sessions(miner: &Miner, worker: &Daemon) -> [Value; 3] {
    ROLES.map(|role| miner.call(worker, role, body("Session", json!([]))).unwrap())
}

fn kept_calls(miner: &Miner) -> Vec<PathBuf> {
    let entries = fs::read_dir(miner.home.path("lotus-calls")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn number_of(vanilla_proof: &[u8]) -> u64 {
    u64::from_le_bytes(*vanilla_proof.first_chunk().unwrap())
}

/// Gives the miner's storage the sectors of a WindowPoSt, and returns the call for them.
fn window_post(miner: &Miner, request: &Request) -> String {
    let challenges = Vec::from_iter(request.vanilla_proofs.iter().map(|proof| {
        let (number, cid) = (number_of(proof), link(&proof[8..40]));
        miner.records.lock().sectors.insert(number, Some(proof.clone()));
        json!({"SealProof": 5, "SectorNumber": number, "SealedCID": cid, "Challenge": [1], "Update": false})
    }));
    let randomness = BASE64_STANDARD.encode(&request.randomness);
    body("GenerateWindowPoSt", json!([10, 1000, challenges, 0, randomness]))
}

#[test]
fn it_joins_once_the_daemon_answers_and_again_under_new_sessions_when_the_miner_restarts() {
    let (miner, daemon) = (Miner::start(), Scripted::start());
    daemon.script.lock().is_gone = true;
    let worker = miner.worker(&daemon.address, &[]);
    worker.await_log("taking no new work, since the daemon at");
    assert!(miner.records.lock().workers.is_empty());

    daemon.script.lock().is_gone = false;
    let urls = ROLES.map(|role| format!("http://{}/{role}", worker.address));
    assert_eq!(miner.await_joins(3), urls);
    let first = sessions(&miner, &worker);
    miner.records.lock().restarts += 1;
    assert_eq!(miner.await_joins(6), [urls.clone(), urls].concat());
    let all = [first, sessions(&miner, &worker)].concat();
    assert!(!all.contains(&json!(CLOSED)) && HashSet::<Value>::from_iter(all).len() == 6);
}

#[test]
#[ignore = "waits for a minute"]
fn long_it_leaves_while_the_daemon_is_gone_and_comes_back_with_it() {
    let (miner, daemon) = (Miner::start(), Scripted::start());
    let worker = miner.worker(&daemon.address, &[]);
    miner.await_joins(3);
    daemon.script.lock().is_gone = true;
    worker.await_log("taking no new work");
    assert_eq!(sessions(&miner, &worker), [CLOSED; 3]);
    daemon.script.lock().is_gone = false;
    miner.await_joins(6);
}

#[test]
fn every_call_needs_an_admin_token_and_none_is_logged() {
    let (miner, daemon) = (Miner::start(), Scripted::start());
    let worker = miner.worker(&daemon.address, &["--log-level", "trace,hyper=trace,reqwest=trace"]);
    let call = commit2(&constructed("porep-2k"));
    for url in miner.await_joins(3) {
        let version = |token| miner.send(&url, token, body("Version", json!([])));
        assert_eq!(
            version(Some(TOKENS[1])),
            (200, r#"{"jsonrpc":"2.0","id":7,"result":67328}"#.into())
        );
        for token in [None, Some(TOKENS[2]), Some("secret.of.nobody")] {
            assert_eq!(version(token).0, 401);
        }
    }
    // The worker answers before it has read the body, so this does not wait for an answer.
    let mut stranger = TcpStream::connect(worker.address.to_string()).unwrap();
    let head =
        format!("POST /sealing HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", call.len());
    stranger.write_all((head + &call).as_bytes()).ok();
    eventually(|| (worker.log().matches("it has no token").count() == 4).then_some(()));
    assert!(kept_calls(&miner).is_empty() && daemon.script.lock().requests.is_empty());
    worker.terminate();
    let (code, log) = worker.end();
    assert!(code == Some(0) && !log.contains("secret"), "{log}");
}

#[test]
fn a_worker_that_could_never_join_says_why_and_exits() {
    let (miner, daemon) = (Miner::start(), Scripted::start());
    let assert_fails = |token, cause| {
        let (succeeded, log) = outcome(&mut miner.worker_command(token, &["-a", &daemon.address]));
        assert!(!succeeded && log.contains(cause) && !log.contains("secret"), "{log}");
    };
    assert_fails("secret.of.nobody", "the miner refuses the token");
    assert_fails(TOKENS[2], "lacks the permission `admin`");
    assert_fails("secret with spaces", "MINER_API_INFO does not start with a token");
    fs::remove_dir(miner.home.path("lotus-calls")).unwrap();
    fs::write(miner.home.path("lotus-calls"), "").unwrap();
    assert_fails(TOKENS[0], "cannot keep calls in");
}

#[test]
fn an_accepted_call_is_returned_through_passing_faults_a_killed_worker_and_an_absent_miner() {
    let (miner, daemon, request) = (Miner::start(), Scripted::start(), constructed("porep-2k"));
    daemon.script.lock().holds = true;
    let worker = miner.worker(&daemon.address, &[]);
    let call = miner.call(&worker, "sealing", commit2(&request)).unwrap();
    assert_eq!(call["Sector"], json!({"Miner": 1000, "Number": request.sector_number}));
    daemon.await_requests(1);
    drop(worker);

    let worker = miner.worker(&daemon.address, &[]);
    daemon.await_requests(2);
    miner.records.lock().is_away = true;
    let mut script = daemon.script.lock();
    script.failures = [ErrorCode::Unavailable, ErrorCode::File, ErrorCode::Cancelled].into();
    script.holds = false;
    drop(script);
    worker.await_log("the return waits");
    miner.records.lock().is_away = false;

    let proved = json!([call, BASE64_STANDARD.encode(PROOF), null]);
    assert_eq!(miner.await_return(), ("ReturnSealCommit2".into(), proved));
    eventually(|| kept_calls(&miner).is_empty().then_some(()));
    let requests = &daemon.script.lock().requests;
    assert!(requests.len() > 3 && requests.iter().all(|again| *again == requests[0]));
}

#[test]
fn a_bad_input_or_a_damaged_file_is_returned_as_an_error_and_another_miners_call_is_left() {
    let (miner, daemon, mut request) = (Miner::start(), Scripted::start(), constructed("porep-2k"));
    let assert_returns = |method: &str, call: &Value, cause: &str| {
        let (returned, params) = miner.await_return();
        assert_eq!((returned.as_str(), &params[0], &params[1]), (method, call, &Value::Null));
        assert!(params[2]["Message"].as_str().unwrap().contains(cause), "{params}");
        eventually(|| {
            kept_calls(&miner)
                .iter()
                .all(|path| !path.to_str().unwrap().contains("-1000-"))
                .then_some(())
        });
    };
    let worker = miner.worker(&daemon.address, &[]);
    let seal = |body| miner.call(&worker, "sealing", body).unwrap();
    let call = seal(body("SealCommit2", json!([sector_ref(&request), "e30="])));
    assert_returns("ReturnSealCommit2", &call, "missing field `registered_proof`");

    daemon.script.lock().failures = [ErrorCode::InvalidRequest].into();
    let [old, new, data] = [1, 2, 3].map(|byte| link(&[byte; 32]));
    let call =
        seal(body("ProveReplicaUpdate2", json!([sector_ref(&request), old, new, data, ["AA=="]])));
    assert_returns("ReturnProveReplicaUpdate2", &call, "INVALID_REQUEST");
    let sent = daemon.script.lock().requests.pop().unwrap();
    assert_eq!((sent.registered_proof, sent.miner_id), (0, 1000));
    assert_eq!([sent.comm_r_old, sent.comm_r_new, sent.comm_d_new], [[1; 32], [2; 32], [3; 32]]);

    daemon.script.lock().holds = true;
    let call = seal(commit2(&request));
    let damaged = kept_calls(&miner).remove(0);
    request.miner_id = 1001;
    seal(commit2(&request));
    drop(worker);
    fs::write(damaged, "cuzk").unwrap();
    daemon.script.lock().holds = false;
    let _worker = miner.worker(&daemon.address, &[]);
    assert_returns("ReturnSealCommit2", &call, "damaged");
    assert_eq!(kept_calls(&miner).len(), 1);
}

#[test]
fn unreadable_stalled_and_faulty_sectors_are_skipped_at_once_and_the_rest_are_proved() {
    let (mut request, miner, daemon) = (six_sectors(), Miner::start(), Daemon::with(""));
    let worker = miner.worker(&daemon.address.to_string(), &["--read-timeout", "10s"]);
    let call = window_post(&miner, &request);
    let sectors = &mut miner.records.lock().sectors.clone();
    sectors.remove(&2);
    spoil(sectors.get_mut(&3).unwrap().as_mut().unwrap());
    sectors.insert(5, None);
    // It is sound, and another sector's.
    sectors.insert(6, sectors[&7].clone());
    miner.records.lock().sectors = sectors.clone();
    let skipped = [2, 3, 5, 6].map(|number| json!({"Miner": 1000, "Number": number}));
    let result = miner.call(&worker, "window-post", call).unwrap();
    assert_eq!(result, json!({"PoStProofs": null, "Skipped": skipped}));
    daemon.await_log("sector 5: the caller could not read it");

    request.vanilla_proofs.retain(|proof| [4, 7].contains(&number_of(proof)));
    let result = miner.call(&worker, "window-post", window_post(&miner, &request)).unwrap();
    let proof = BASE64_STANDARD.decode(result["PoStProofs"]["ProofBytes"].as_str().unwrap());
    assert!(stock_verify_window(&[&request], &proof.unwrap()).unwrap());
}

#[test]
fn a_stopping_worker_takes_no_more_sealing_and_answers_its_open_post() {
    let (miner, daemon) = (Miner::start(), Scripted::start());
    daemon.script.lock().holds = true;
    let worker = miner.worker(&daemon.address, &[]);
    miner.await_joins(3);
    let call = window_post(&miner, &constructed("wpost-2k"));
    std::thread::scope(|scope| {
        let open = scope.spawn(|| miner.call(&worker, "window-post", call));
        daemon.await_requests(1);
        worker.terminate();
        eventually(|| (sessions(&miner, &worker)[2] == CLOSED).then_some(()));
        assert!(!sessions(&miner, &worker)[..2].contains(&json!(CLOSED)));
        daemon.script.lock().holds = false;
        let result = open.join().unwrap().unwrap();
        assert_eq!(result["PoStProofs"]["ProofBytes"], BASE64_STANDARD.encode(PROOF));
    });
    assert_eq!(worker.exit_code(), Some(0));
}

#[test]
fn a_malformed_or_oversized_call_gets_its_cause_and_the_worker_goes_on() {
    let (miner, daemon) = (Miner::start(), Scripted::start());
    let worker = miner.worker(&daemon.address, &[]);
    let sector = json!({"ID": {"Miner": 1000, "Number": 1}, "ProofType": 5});
    let randomness = BASE64_STANDARD.encode([0; 32]);
    for (body, cause) in [
        (String::new(), "not one JSON-RPC 2.0 call: EOF"),
        ("[]".into(), "not one JSON-RPC 2.0 call"),
        (body("Unseal", json!([])), "no method `Filecoin.Unseal`"),
        (body("SealCommit2", json!([sector])), "invalid length 1"),
        (body("SealCommit2", json!([sector, "?"])), "not base64"),
        (body("SealCommit2", json!(["x".repeat(1 << 20), ""])), "invalid type: string"),
        (
            body("ProveReplicaUpdate2", json!([sector, {"/": "bafy"}])),
            "not the CID of a commitment",
        ),
        (body("GenerateWindowPoSt", json!([10, 1000, [], 0, "AA=="])), "has 1 bytes instead of 32"),
        (body("GenerateWinningPoSt", json!([0, 1000, [], randomness])), "has 0 sectors"),
    ] {
        let error = miner.call(&worker, "sealing", body).unwrap_err();
        assert!(error.contains(cause) && error.len() < 400, "{error:.400}");
    }

    // No byte of its body is sent, so the refusal waits for none.
    let (mut stream, mut reply) =
        (TcpStream::connect(worker.address.to_string()).unwrap(), String::new());
    let (token, length) = (TOKENS[1], (100 << 20) + 1);
    let head = format!("Authorization: Bearer {token}\r\nContent-Length: {length}");
    write!(stream, "POST /sealing HTTP/1.0\r\n{head}\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.contains(" 413 ") && reply.ends_with("it has more than 100 MiB"), "{reply}");
    assert_eq!(miner.call(&worker, "sealing", body("Paths", json!([]))), Ok(json!([])));
    assert!(kept_calls(&miner).is_empty());
}
