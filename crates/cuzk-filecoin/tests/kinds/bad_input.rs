//! Each way in which a request can be wrong is refused at the door, with its cause.

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::{Statement, compiled_circuit};
use cuzk_filecoin::{Error, Request};
use cuzk_synth::Witness;
use serde_json::{Value, json};

use crate::{fixture, unsealed};

#[track_caller]
fn assert_refused(good: &Request, change: impl FnOnce(&mut Request), cause: &str) {
    let mut request = good.clone();
    change(&mut request);
    match Statement::new(&request).err() {
        Some(Error::Input(message)) => assert!(message.contains(cause), "{message}"),
        other => panic!("expected `{cause}`, and got {other:?}"),
    }
}

/// Edits the JSON inside `Phase1Out`.
pub fn edit_c1(request: &mut Request, change: impl FnOnce(&mut Value)) {
    let mut wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let mut c1 = serde_json::from_slice(
        &BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap(),
    )
    .unwrap();
    change(&mut c1);
    wrapper["Phase1Out"] = BASE64_STANDARD.encode(c1.to_string()).into();
    request.vanilla_proof = wrapper.to_string().into();
}

#[test]
fn porep_wrapper() {
    let good = &unsealed("porep-2k");
    assert_refused(good, |r| r.vanilla_proof.clear(), "not a JSON object");
    assert_refused(good, |r| r.vanilla_proof.truncate(1000), "EOF");
    assert_refused(good, |r| r.vanilla_proof[500] = b'!', "not base64");
    assert_refused(good, |r| r.miner_id = 1001, "not sealed by miner 1001");
    assert_refused(good, |r| r.sector_number = 7, "for sector 7, but its SectorNum is 2");
    assert_refused(good, |r| r.sector_size = 4096, "sector_size is 4096");
    assert_refused(
        good,
        |r| (r.sector_size, r.registered_proof) = (0, 8),
        "for 32GiB sectors, but its SectorSize is 2048",
    );
    assert_refused(good, |r| r.registered_proof = 20, "registered_proof 20 is unknown");
}

#[test]
fn porep_content() {
    let good = &unsealed("porep-2k");
    let set = |pointer: &str, value: Value, cause: &str| {
        assert_refused(good, |r| edit_c1(r, |c1| *c1.pointer_mut(pointer).unwrap() = value), cause);
    };
    let (zero, other) = (json!(vec![0; 32]), json!(vec![1; 32]));
    set(
        "/registered_proof",
        json!("StackedDrg8MiBV1_1"),
        "Phase1Out is a StackedDrg8MiBV1_1 proof",
    );
    set("/registered_proof", json!("StackedDrg2KiBV1"), "proof type");
    set("/comm_r", json!(vec![255; 32]), "not a canonical field element");
    set("/comm_r", other.clone(), "partition 0: comm_r is not the hash");
    set("/seed", zero, "is zero");
    set("/seed", other.clone(), "other nodes than the seed selects");
    set("/ticket", other.clone(), "with this ticket");

    let partitions = "/vanilla_proofs/StackedDrg2KiBV1";
    set(partitions, json!([]), "has 1 partitions, but the request has 0");
    set(partitions, json!([[]]), "partition 0 has 0 challenges instead of 2");
    let in_second = |pointer: &str, value: &Value, cause: &str| {
        set(
            &format!("{partitions}/0/1/{pointer}"),
            value.clone(),
            &format!("partition 0, challenge 1: {cause}"),
        );
    };
    // The stock vanilla verifier lets this one through.
    in_second("comm_d_proofs/data/Single/path/path/3/hashes/0", &other, "its path in tree D");
    in_second(
        "comm_r_last_proof/data/Single/path/path/0/hashes/6",
        &other,
        "the encoded node is not in tree R",
    );
    in_second(
        "comm_r_last_proof/data/Single/path/path/0/index",
        &json!(8),
        "a Merkle path does not have the shape",
    );
    in_second("replica_column_proofs/exp_parents/7/column/rows/1", &other, "a parent's column");
    in_second(
        "replica_column_proofs/c_x/inclusion_proof/data/Single/root",
        &other,
        "the challenged node's column",
    );
    in_second(
        "replica_column_proofs/drg_parents",
        &json!([]),
        "it has the wrong number of parents",
    );
    in_second("labeling_proofs", &json!([]), "it has the wrong number of layers");
}

#[test]
fn porep_as_go_reencodes_it_and_with_another_outer_proof_type() {
    let mut request = fixture("porep-2k").request().unwrap();
    let expected = Statement::new(&request).unwrap().public_inputs(0).to_vec();
    // `Value` sorts the keys, as Go does.
    edit_c1(&mut request, |_| ());
    (request.registered_proof, request.sector_size) = (10, 0);
    assert_eq!(Statement::new(&request).unwrap().public_inputs(0), expected);
}

/// Where the first path's leaf starts in a 2 KiB PoSt's vanilla proof.
const FIRST_LEAF: usize = 8 + 32 + 8 + 8 + 4 + 32;

#[test]
fn window_post() {
    let good = &unsealed("wpost-2k");
    assert_refused(good, |r| r.vanilla_proofs.clear(), "the list of sectors is empty");
    assert_refused(
        good,
        |r| r.vanilla_proofs.push(vec![]),
        "has 3 sectors, and one 2KiB wpost proof holds 2",
    );
    assert_refused(good, |r| r.vanilla_proofs.reverse(), "sector 2 follows sector 3");
    assert_refused(
        good,
        |r| r.vanilla_proofs[1] = r.vanilla_proofs[0].clone(),
        "sector 2 follows sector 2",
    );
    assert_refused(good, |r| r.vanilla_proofs[1].truncate(5), "vanilla proof 1 has only 5 bytes");
    assert_refused(
        good,
        |r| r.vanilla_proofs[1].truncate(500),
        "sector 3: its 500 bytes end in the middle",
    );
    assert_refused(
        good,
        |r| r.vanilla_proofs[0].push(0),
        "sector 2: there are bytes after its end",
    );
    assert_refused(good, |r| r.vanilla_proofs[0][40..48].fill(0xff), "sector 2: its");
    assert_refused(
        good,
        |r| r.vanilla_proofs[0][FIRST_LEAF + 31] = 0xff,
        "not a canonical field element",
    );
    assert_refused(good, |r| r.vanilla_proofs[0][8] ^= 1, "sector 2: comm_r is not the hash");
    assert_refused(
        good,
        |r| r.randomness[0] ^= 1,
        "sector 2, sector 3: it opens other nodes than the randomness selects",
    );
    assert_refused(
        good,
        |r| r.randomness[31] = 0xff,
        "randomness is not a canonical field element",
    );
    assert_refused(good, |r| r.randomness.clear(), "randomness has 0 bytes");
    assert_refused(good, |r| r.registered_proof = 0, "registered_proof 0 is unknown for wpost");
    assert_refused(
        good,
        |r| (r.sector_size, r.registered_proof) = (0, 13),
        "the shape of a 32GiB sector's tree",
    );
    assert_refused(
        good,
        |r| (r.registered_proof, r.partition_index) = (5, u32::MAX),
        "other nodes",
    );
}

#[test]
fn a_window_post_error_lists_every_faulty_sector_and_no_other() {
    let mut request = Fixture { sectors: Some(6), ..fixture("wpost-32g") }.request().unwrap();
    request.vanilla_proofs[1][FIRST_LEAF + 100] ^= 1;
    request.vanilla_proofs[3].truncate(100);
    request.vanilla_proofs[5][FIRST_LEAF + 100] ^= 1;
    assert_eq!(
        Statement::new(&request).err().unwrap().to_string(),
        "invalid request: sector 3, sector 7: a Merkle path does not lead to comm_r_last; \
         sector 5: its 100 bytes end in the middle of a value"
    );
}

#[test]
fn winning_post() {
    let good = &unsealed("winning-2k");
    assert_refused(good, |r| r.vanilla_proofs.push(vec![]), "has 2 sectors");
    assert_refused(
        good,
        |r| r.vanilla_proofs = unsealed("wpost-2k").vanilla_proofs[..1].to_vec(),
        "10 Merkle paths instead of 66",
    );
    assert_refused(good, |r| r.randomness[0] ^= 1, "other nodes than the randomness selects");
    // The stock prover checks only the first path.
    let last_sibling = good.vanilla_proofs[0].len() - 64 - 8 - 32;
    assert_refused(
        good,
        |r| r.vanilla_proofs[0][last_sibling] ^= 1,
        "sector 2: a Merkle path does not lead",
    );
}

#[test]
fn snap() {
    let good = &unsealed("snap-8m");
    assert_refused(
        good,
        |r| r.vanilla_proofs.truncate(3),
        "has 4 partitions, but the request has 3",
    );
    assert_refused(
        good,
        |r| r.vanilla_proofs.swap(1, 2),
        "partition 1: its paths are those of partition 2",
    );
    assert_refused(good, |r| r.vanilla_proofs[2].truncate(900), "partition 2: its 900 bytes end");
    assert_refused(good, |r| r.vanilla_proofs[3][32..40].fill(0xff), "partition 3: ");
    assert_refused(good, |r| r.comm_r_new[0] ^= 1, "comm_r_new is not the hash");
    assert_refused(good, |r| r.comm_r_old[0] ^= 1, "comm_r_old is not the hash");
    assert_refused(good, |r| r.comm_d_new[0] ^= 1, "do not lead to comm_d_new");
    assert_refused(
        good,
        |r| std::mem::swap(&mut r.comm_d_new, &mut r.comm_r_new),
        "comm_r_new is not the hash",
    );
    assert_refused(good, |r| r.comm_d_new.truncate(31), "comm_d_new has 31 bytes");
    assert_refused(
        good,
        |r| r.comm_r_old[31] = 0xff,
        "comm_r_old is not a canonical field element",
    );
    assert_refused(good, |r| r.registered_proof = 5, "registered_proof 5 is unknown");
    let last_sibling = good.vanilla_proofs[1].len() - 8 - 32;
    assert_refused(
        good,
        |r| r.vanilla_proofs[1][last_sibling] ^= 1,
        "partition 1, challenge 9: its path in the new replica",
    );
}

#[test]
fn a_failed_self_check_is_blamed_on_the_input_only_if_its_witness_is_unsatisfied() {
    let mut request = unsealed("porep-2k");
    let compiled = compiled_circuit(&crate::state_dir(), request.circuit().unwrap()).unwrap();
    let blame = |request: &Request| {
        let (statement, mut witness) = (Statement::unchecked(request).unwrap(), Witness::new());
        witness.generate(statement.stock_circuit(0).unwrap()).unwrap();
        statement.blame(0, &compiled, &witness)
    };
    blame(&request).unwrap();

    let sibling =
        "/vanilla_proofs/StackedDrg2KiBV1/0/1/comm_d_proofs/data/Single/path/path/2/hashes/0/0";
    edit_c1(&mut request, |c1| {
        let byte = c1.pointer_mut(sibling).unwrap();
        *byte = (byte.as_u64().unwrap() ^ 1).into();
    });
    let message = blame(&request).unwrap_err().to_string();
    let expected = "invalid request: partition 0, challenge 1: the witness does not satisfy";
    assert!(message.starts_with(expected), "{message}");
}
