//! The typed client, and the two front ends that are built on it.

mod client;
mod cost;
mod damocles;
mod lotus;
mod miner;
mod processor;
mod scripted;

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::Fixture;
use serde_json::Value;

use crate::keys::keyed;

/// The JSON of a PoRep's C1 output, without Curio's wrapper.
fn c1_json(request: &Request) -> String {
    let wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let json = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap();
    String::from_utf8(json).unwrap()
}

/// A request that needs no sealing and no key.
fn constructed(circuit: &str) -> Request {
    Fixture::unsealed(circuit.parse().unwrap(), 1).request().unwrap()
}

/// A WindowPoSt of sectors 2 to 7, which are three partitions.
fn six_sectors() -> Request {
    let usual = Fixture { sealed: false, ..keyed("wpost-2k", "cpu") };
    let [mut whole, second, third] =
        [0, 1, 2].map(|partition_index| Fixture { partition_index, ..usual }.request().unwrap());
    whole.vanilla_proofs.extend([second.vanilla_proofs, third.vanilla_proofs].concat());
    whole
}

/// Changes comm_r_last, which ends a sector's vanilla proof, so that only the daemon's check can tell.
fn spoil(vanilla_proof: &mut [u8]) {
    vanilla_proof[vanilla_proof.len() - 32] ^= 1;
}
