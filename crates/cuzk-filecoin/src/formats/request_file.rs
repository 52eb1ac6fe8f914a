//! cuzk's own file for a Snap or PoSt request: a JSON object with the request's fields.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::vanilla_list::decode_base64;
use crate::base::error::require;
use crate::{Error, Request};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct RequestFile {
    format: u32,
    kind: String,
    registered_proof: u64,
    miner_id: u64,
    sector_number: u64,
    partition_index: u32,
    #[serde(with = "hex")]
    randomness: Vec<u8>,
    #[serde(with = "hex")]
    comm_r_old: Vec<u8>,
    #[serde(with = "hex")]
    comm_r_new: Vec<u8>,
    #[serde(with = "hex")]
    comm_d_new: Vec<u8>,
    /// Each vanilla proof in base64.
    vanilla_proofs: Vec<String>,
}

pub(super) fn write(request: Request) -> Result<Vec<u8>, Error> {
    let vanilla_proofs = request.vanilla_proofs.iter().map(|proof| BASE64_STANDARD.encode(proof));
    let file = RequestFile {
        format: FORMAT_VERSION,
        kind: request.kind.to_string(),
        registered_proof: request.registered_proof,
        miner_id: request.miner_id,
        sector_number: request.sector_number,
        partition_index: request.partition_index,
        randomness: request.randomness,
        comm_r_old: request.comm_r_old,
        comm_r_new: request.comm_r_new,
        comm_d_new: request.comm_d_new,
        vanilla_proofs: vanilla_proofs.collect(),
    };
    serde_json::to_vec_pretty(&file).map_err(Error::internal)
}

/// Reads a file whose `format` key is `version`.
pub(super) fn read(json: &[u8], version: u32) -> Result<Request, Error> {
    require!(
        version == FORMAT_VERSION,
        "the file has format {version}, and this version reads {FORMAT_VERSION}"
    );
    let file: RequestFile = serde_json::from_slice(json).map_err(damaged_json)?;
    Ok(Request {
        miner_id: file.miner_id,
        sector_number: file.sector_number,
        partition_index: file.partition_index,
        randomness: file.randomness,
        comm_r_old: file.comm_r_old,
        comm_r_new: file.comm_r_new,
        comm_d_new: file.comm_d_new,
        vanilla_proofs: decode_base64(&file.vanilla_proofs)?,
        ..Request::new(file.kind.parse()?, file.registered_proof)
    })
}

pub(super) fn damaged_json(error: serde_json::Error) -> Error {
    Error::input(format!("the file's JSON is damaged: {}", crate::base::error::quoted(error)))
}
