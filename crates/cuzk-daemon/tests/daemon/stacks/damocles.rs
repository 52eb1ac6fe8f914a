//! `cuzk-daemon damocles`, driven by Damocles's own client on really sealed sectors, and then with bad lines.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::fixtures::{Replica, stock_verify};
use cuzk_rpc::proto::ErrorCode;
use filecoin_proofs_api::RegisteredPoStProof::{self, *};
use filecoin_proofs_api::post::{verify_window_post, verify_winning_post};
use filecoin_proofs_api::{PublicReplicaInfo, SectorId};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use vc_processors::core::ext::{BoxedFinalizeHook, BoxedPrepareHook, ProducerBuilder};
use vc_processors::core::{Processor as _, Task};

use super::processor::{BINARY, Processor, arguments, c2_task};
use super::scripted::{PROOF, Scripted};
use super::{c1_json, constructed};
use crate::harness::{Daemon, eventually};
use crate::keys::keyed;

const SEED: [u8; 32] = [0x2a; 32];
const STAGES: [&str; 4] = ["c2", "snap_prove", "window_post", "winning_post"];

/// A task of one of [`STAGES`]. The crate's own task types would bring OpenCL and older Filecoin crates.
#[derive(Debug, Serialize, Deserialize)]
struct Json<const STAGE: usize>(Box<RawValue>);

impl<const STAGE: usize> Task for Json<STAGE> {
    const STAGE: &'static str = STAGES[STAGE];
    type Output = Value;
}

/// Starts a processor as a Damocles worker does, and returns the call that gives it a task.
fn spawn<const STAGE: usize>(
    daemon: &Daemon,
    flags: &[&str],
) -> impl Fn(Box<RawValue>) -> anyhow::Result<Value> + use<STAGE> {
    let mut arguments = arguments(STAGES[STAGE], &daemon.address.to_string());
    arguments.extend(flags.iter().map(|flag| flag.to_string()));
    type Builder<T> = ProducerBuilder<BoxedPrepareHook<T>, BoxedFinalizeHook<T>>;
    let builder = Builder::<Json<STAGE>>::new(BINARY.into(), arguments);
    let producer = builder.stable_timeout(Duration::from_secs(60)).spawn().unwrap();
    move |task| producer.process(Json::<STAGE>(task))
}

/// Call [`keyed`] first, which says where sealing keeps its cache.
fn seal<const N: usize>(sectors: [u64; N]) -> [Replica; N] {
    sectors.map(|sector| Replica::seal(sector).unwrap())
}

fn post(proof_type: RegisteredPoStProof, replicas: &[&Replica]) -> Box<RawValue> {
    let replicas = Vec::from_iter(replicas.iter().map(|replica| {
        let Replica { sector, comm_r, cache_dir, sealed_file, .. } = replica;
        json!({"sector_id": sector, "comm_r": comm_r, "cache_dir": cache_dir, "sealed_file": sealed_file})
    }));
    let task =
        json!({"miner_id": 1000, "proof_type": proof_type, "replicas": replicas, "seed": SEED});
    to_raw_value(&task).unwrap()
}

/// Whether the stock verifier accepts the one proof in a PoSt's output.
fn is_valid(proof_type: RegisteredPoStProof, replicas: &[&Replica], output: &Value) -> bool {
    let [proof]: [String; 1] = serde_json::from_value(output["proofs"].clone()).unwrap();
    let proof = BASE64_STANDARD.decode(proof).unwrap();
    let public = BTreeMap::from_iter(replicas.iter().map(|replica| {
        (SectorId::from(replica.sector), PublicReplicaInfo::new(proof_type, replica.comm_r))
    }));
    match proof_type {
        StackedDrgWinning2KiBV1 => verify_winning_post(&SEED, &proof, &public, [0; 32]),
        _ => verify_window_post(&SEED, &[(proof_type, &proof)], &public, [0; 32]),
    }
    .unwrap()
}

fn bytes(output: &Value) -> Vec<u8> {
    serde_json::from_value(output.clone()).unwrap()
}

#[test]
fn c2() {
    let (request, daemon) = (keyed("porep-2k", "cpu").request().unwrap(), Daemon::with(""));
    let task = RawValue::from_string(c2_task(&request)).unwrap();
    let output = spawn::<0>(&daemon, &[])(task).unwrap();
    assert!(stock_verify(&request, &bytes(&output["proof"])).unwrap());
}

#[test]
fn snap_prove() {
    let (request, daemon) = (keyed("snap-2k", "cpu").request().unwrap(), Daemon::with(""));
    let task = json!({
        "registered_proof": "StackedDrg2KiBV1",
        "vannilla_proofs": request.vanilla_proofs,
        "comm_r_old": request.comm_r_old,
        "comm_r_new": request.comm_r_new,
        "comm_d_new": request.comm_d_new,
    });
    let output = spawn::<1>(&daemon, &[])(to_raw_value(&task).unwrap()).unwrap();
    assert!(stock_verify(&request, &bytes(&output)).unwrap());
}

#[test]
fn window_post_of_three_partitions_in_any_order_and_in_both_versions() {
    keyed("wpost-2k", "cpu");
    let (daemon, sealed) = (Daemon::with(""), seal([9, 3, 700, 4, 1]));
    let process = spawn::<2>(&daemon, &[]);
    // The manager puts a good sector in the place of each that it skips.
    let replicas = Vec::from_iter(sealed.iter().chain([&sealed[0]]));
    for proof_type in [StackedDrgWindow2KiBV1_2, StackedDrgWindow2KiBV1] {
        let output = process(post(proof_type, &replicas)).unwrap();
        assert!(is_valid(proof_type, &replicas, &output) && output["faults"] == json!([]));
    }
}

#[test]
fn window_post_names_damaged_missing_stalled_and_mistaken_sectors_at_once() {
    keyed("wpost-2k", "cpu");
    let (daemon, mut sealed) = (Daemon::with(""), seal([0, 1, 2, 3, 4, 5, 6, 7]));
    fs::write(&sealed[0].sealed_file, [1; 2048]).unwrap();
    // These are not even field elements, and the Filecoin crates panic.
    fs::write(&sealed[2].sealed_file, [0xff; 2048]).unwrap();
    fs::remove_file(&sealed[3].sealed_file).unwrap();
    // To open a pipe that nobody writes to is like reading a dead disk.
    let stalled = sealed[5].cache_dir.join("p_aux");
    fs::remove_file(&stalled).unwrap();
    mkfifoat(CWD, &stalled, Mode::RWXU).unwrap();
    // Its files are sound, and are another sector's. Only the daemon can tell.
    sealed[6].comm_r = sealed[7].comm_r;

    let process = spawn::<2>(&daemon, &["--read-timeout", "10s"]);
    let proof_type = StackedDrgWindow2KiBV1_2;
    let output = process(post(proof_type, &sealed.each_ref())).unwrap();
    assert_eq!(output, json!({"proofs": [], "faults": [0, 2, 3, 5, 6]}));
    let rest = [&sealed[1], &sealed[4], &sealed[7]];
    assert!(is_valid(proof_type, &rest, &process(post(proof_type, &rest)).unwrap()));
}

#[test]
fn winning_post() {
    keyed("winning-2k", "cpu");
    let (daemon, [replica]) = (Daemon::with(""), seal([11]));
    let (process, proof_type) = (spawn::<3>(&daemon, &[]), StackedDrgWinning2KiBV1);
    assert!(is_valid(proof_type, &[&replica], &process(post(proof_type, &[&replica])).unwrap()));

    fs::remove_file(&replica.sealed_file).unwrap();
    let error = process(post(proof_type, &[&replica])).unwrap_err().to_string();
    assert!(error.starts_with("sector 11: ") && error.contains("does not exist"), "{error}");
}

#[test]
fn a_bad_line_is_answered_under_its_id_and_the_processor_goes_on() {
    let daemon = Scripted::start();
    let mut processor = Processor::start("winning_post", &daemon.address);
    let task = |proof_type: &str, sectors: &[u64]| {
        let replica =
            |id| json!({"sector_id": id, "comm_r": SEED, "cache_dir": "", "sealed_file": ""});
        let replicas = Vec::from_iter(sectors.iter().map(replica));
        let task =
            json!({"miner_id": 1, "proof_type": proof_type, "replicas": replicas, "seed": SEED});
        format!(r#"{{"task":{task},"id":9}}"#).into_bytes()
    };
    let long_text = format!(r#"{{"id":4,"task":"{}"}}"#, "x".repeat(1 << 20));
    for (line, id, cause) in [
        (b"hello".to_vec(), 0, "not a winning_post task: expected value"),
        (b"\n \r\n\xff\xfe".to_vec(), 0, "not a winning_post task"),
        (br#"{"task":{}}"#.to_vec(), 0, "missing field `miner_id`"),
        (br#"{"id":2,"task":{"miner_id":1,"#.to_vec(), 2, "EOF"),
        ("\u{feff}{\"id\":3}\r".into(), 3, "missing field `task`"),
        (long_text.into(), 4, "invalid type: string"),
        (task("Unknown RegisteredPoStProof 99", &[1]), 9, "unknown variant `Unknown"),
        (task("StackedDrgWindow2KiBV1", &[1]), 9, "is not a proof type of winning_post"),
        (task("StackedDrgWinning2KiBV1", &[]), 9, "no replicas"),
        (task("StackedDrgWinning2KiBV1", &[1, 2]), 9, "has 2 sectors"),
    ] {
        processor.write([&line[..], b"\n"].concat());
        let reply = processor.reply();
        let error = reply["err_msg"].as_str().unwrap();
        assert!(error.contains(cause) && error.len() < 400, "{error:.400}");
        assert_eq!((&reply["id"], &reply["output"]), (&json!(id), &Value::Null), "{cause}");
    }

    // The refusal does not wait for the end of the line.
    processor.write(format!(r#"{{"id":5,"task":"{}"#, "x".repeat(16 << 20)));
    let refusal = json!({"id": 5, "err_msg": "the line has more than 16 MiB", "output": null});
    assert_eq!(processor.reply(), refusal);
    processor.write("xxx\"}\n{\"id\":6}\n");
    assert_eq!(processor.reply()["id"], 6);
    assert!(daemon.script.lock().requests.is_empty());
}

#[test]
fn sealing_waits_out_all_but_an_invalid_request_and_ends_with_the_input() {
    let daemon = Scripted::start();
    let mut processor = Processor::start("c2", &daemon.address);
    let task = c2_task(&constructed("porep-2k"));
    let line = |id| format!("{{\"id\":{id},\"task\":{task}}}\n");
    daemon.script.lock().failures = [ErrorCode::Device, ErrorCode::Unavailable].into();
    processor.write(line(1));
    let proved = json!({"id": 1, "err_msg": null, "output": {"proof": &PROOF[..]}});
    assert_eq!(processor.reply(), proved);

    daemon.script.lock().failures = [ErrorCode::InvalidRequest].into();
    processor.write(line(2));
    assert_eq!(processor.reply()["err_msg"], "ERROR_CODE_INVALID_REQUEST");

    // A task that waits holds up neither the next reply nor the end.
    daemon.script.lock().holds = true;
    processor.write(line(3) + &line(4).replace("comm_r", "comm_x"));
    assert_eq!(processor.reply()["id"], 4);
    drop(processor.process.stdin.take());
    assert!(eventually(|| processor.process.try_wait().unwrap()).success());
}

/// A valid one needs a sealed sector, so this has an interactive PoRep's partitions, repeated. It goes as far as the
/// daemon's check of its replica id, which follows the parsing and the count of partitions and challenges.
#[test]
#[ignore = "takes 3 GiB"]
fn long_a_non_interactive_porep_of_32_gib_reaches_the_daemon() {
    type Object = BTreeMap<String, Box<RawValue>>;
    let mut c1: Object = serde_json::from_str(&c1_json(&constructed("porep-32g"))).unwrap();
    let mut tagged: BTreeMap<&str, Vec<&RawValue>> =
        serde_json::from_str(c1["vanilla_proofs"].get()).unwrap();
    tagged.values_mut().for_each(|partitions| partitions.resize(126, partitions[0]));
    let partitions = to_raw_value(&tagged).unwrap();
    let proof_type = to_raw_value("StackedDrg32GiBV1_2_Feat_NonInteractivePoRep").unwrap();
    c1.extend([("vanilla_proofs".into(), partitions), ("registered_proof".into(), proof_type)]);
    let c1 = serde_json::to_string(&c1).unwrap();
    assert!(c1.len() > 256 << 20);

    let daemon = Daemon::with("memory.total_budget = '16GiB'");
    let mut processor = Processor::start("c2", &daemon.address.to_string());
    println!("the C1 output has {} bytes of JSON", c1.len());
    processor.write(r#"{"id":1,"task":{"sector_id":2,"miner_id":1000,"c1out":"#);
    processor.write(c1 + "}}\n");
    let reply = processor.reply();
    assert!(reply["err_msg"].as_str().unwrap().contains("not sealed by miner 1000"), "{reply}");
}
