//! A request of any kind is accepted, or refused as bad input. Even a panic that is caught is a finding.
#![no_main]

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::{Statement, read_request, write_request};
use cuzk_filecoin::{Error, Kind, Request};
use cuzk_fuzz::edit;
use serde_json::Value;

static VALID: LazyLock<[Request; 5]> = LazyLock::new(|| {
    ["porep-2k", "snap-2k", "wpost-2k", "winning-2k", "wpost-64g"].map(|name| {
        let usual = Fixture::new(name.parse().unwrap(), 1);
        Fixture { sealed: false, sectors: Some(1), ..usual }.request().unwrap()
    })
});

fn edit_inside_the_wrapper(wrapper: &mut Vec<u8>, script: &[u8]) {
    let mut json: Value = serde_json::from_slice(wrapper).unwrap();
    let mut inner = BASE64_STANDARD.decode(json["Phase1Out"].as_str().unwrap()).unwrap();
    edit(&mut inner, script);
    json["Phase1Out"] = BASE64_STANDARD.encode(inner).into();
    *wrapper = json.to_string().into();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [which, part, number, script @ ..] = input else { return };
    let mut request = VALID[usize::from(*which) % VALID.len()].clone();
    match (part % 8, request.kind) {
        (0, _) => {
            let mut file = write_request(request.clone()).unwrap();
            edit(&mut file, script);
            let Ok(read) = read_request(&file, &request) else { return };
            request = read;
        }
        (1, _) => (request.registered_proof, request.sector_size) = ((*number).into(), 0),
        (2, Kind::Snap) => edit(&mut request.comm_r_new, script),
        (2, _) => edit(&mut request.randomness, script),
        (_, Kind::PoRep) => edit_inside_the_wrapper(&mut request.vanilla_proof, script),
        _ => edit(&mut request.vanilla_proofs[0], script),
    }
    if let Err(error) = Statement::new(&request) {
        assert!(matches!(error, Error::Input(_)), "{error}");
    }
});
