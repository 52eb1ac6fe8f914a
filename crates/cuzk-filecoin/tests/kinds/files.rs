//! Requests from files: ours, and other programs'.

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::fixtures::MINER_ID;
use cuzk_filecoin::internal::{Statement, read_request, write_request};
use cuzk_filecoin::{Kind, Request};
use filecoin_proofs::SectorShape2KiB;
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use group::prime::PrimeCurveAffine;
use serde_json::Value;

use crate::{fixture, unsealed};

fn given(sector_number: u64) -> Request {
    let mut given = Request::new(Kind::PoRep, 8);
    (given.miner_id, given.sector_number) = (MINER_ID, sector_number);
    given
}

fn as_windows_saves(json: &[u8]) -> Vec<u8> {
    let pretty = format!("{:#}", serde_json::from_slice::<Value>(json).unwrap());
    format!("\u{feff}{pretty}\n").replace('\n', "\r\n").into()
}

#[test]
fn our_files_round_trip_also_with_a_bom_and_crlf() {
    for circuit in ["snap-2k", "wpost-2k", "winning-2k"] {
        let request = unsealed(circuit);
        let file = write_request(request.clone()).unwrap();
        assert_eq!(read_request(&file, &given(0)).unwrap(), request);
        assert_eq!(read_request(&as_windows_saves(&file), &given(0)).unwrap(), request);
    }
}

#[test]
fn every_form_of_a_c1_output_gives_the_same_statement() {
    let request = fixture("porep-2k").request().unwrap();
    let wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let bare = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap();
    let c1: SealCommitPhase1Output = serde_json::from_slice(&bare).unwrap();
    let binary = bincode::serialize(&filecoin_proofs::SealCommitPhase1Output::<SectorShape2KiB> {
        vanilla_proofs: c1.vanilla_proofs.try_into().unwrap(),
        comm_r: c1.comm_r,
        comm_d: c1.comm_d,
        replica_id: c1.replica_id,
        seed: c1.seed,
        ticket: c1.ticket,
    });

    let (expected, wrapped) =
        (Statement::new(&request).unwrap(), write_request(request.clone()).unwrap());
    for file in
        [as_windows_saves(&wrapped), wrapped, as_windows_saves(&bare), bare, binary.unwrap()]
    {
        let read = read_request(&file, &given(request.sector_number)).unwrap();
        assert_eq!((read.registered_proof, read.sector_size), (5, 2048));
        assert_eq!(Statement::new(&read).unwrap().public_inputs(0), expected.public_inputs(0));
    }
}

#[test]
fn a_list_of_vanilla_proofs_takes_the_rest_from_the_caller() {
    let (request, mut rest) = (unsealed("winning-2k"), unsealed("winning-2k"));
    let text = BASE64_STANDARD.encode(rest.vanilla_proofs.remove(0));
    for file in [format!("[{text:?}]"), format!("{text:?}\n")] {
        assert_eq!(read_request(file.as_bytes(), &rest).unwrap(), request);
    }
}

#[test]
fn a_file_of_the_wrong_kind_is_called_what_it_looks_like() {
    let point = blstrs::G1Affine::generator();
    for (file, what) in [
        (&b" \n"[..], "is empty"),
        (b"\xff\xfe{\0", "UTF-16"),
        (b"\x1f\x8b\x08\0", "compressed"),
        (&point.to_uncompressed(), "a key"),
        (&point.to_compressed().repeat(4), "a finished proof"),
        (br#"{"labels": {}, "comm_d": []}"#, "PreCommit1"),
        (br#"{"a": 1}"#, "neither a C1 output nor"),
        (br#"{"format": 2}"#, "format 2"),
        (br#"{"Phase1Out": "ab"#, "JSON is damaged"),
        (br#"["YQ=="]"#, "name their kind with -t"),
        (b"[1]", "not of base64 strings"),
        (&[1, 0, 0, 0, 0, 0, 0, 0, 9], "not the bincode of a C1 output"),
        (b"hello", "neither JSON nor"),
    ] {
        let message = read_request(file, &given(1)).unwrap_err().to_string();
        assert!(message.contains(what), "{message}");
    }
}
