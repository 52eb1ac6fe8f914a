//! A PoRep's C1 output in the three forms that other programs write: wrapped JSON, bare JSON and bincode.

use filecoin_proofs_api::RegisteredSealProof;
use serde::Deserialize;

use crate::base::error::quoted;
use crate::base::merkle::Node;
use crate::base::registry;
use crate::kinds::porep::wire::{Challenges, Phase1Output, Tagged, Wrapper};
use crate::{CircuitId, Error, Kind, Request, SectorSize, kinds};

/// `filecoin_proofs::SealCommitPhase1Output`, which does not name its proof type or its sector size.
#[derive(Deserialize)]
struct UntypedOutput {
    vanilla_proofs: Challenges,
    comm_r: Node,
    comm_d: Node,
    replica_id: Node,
    seed: [u8; 32],
    ticket: [u8; 32],
}

/// Reads the JSON object with `SectorNum`, `SectorSize` and `Phase1Out` that Curio and `lotus-bench` write.
pub(super) fn read_wrapped(json: &[u8], defaults: &Request) -> Result<Request, Error> {
    #[derive(Deserialize)]
    struct Header {
        registered_proof: RegisteredSealProof,
    }
    let wrapper = Wrapper::parse(json)?;
    let header: Header = wrapper.content()?;
    let mut request = empty_request(header.registered_proof, defaults);
    request.sector_number = wrapper.sector_num;
    request.vanilla_proof = json.into();
    Ok(request)
}

/// Reads the JSON of `filecoin_proofs_api`'s `SealCommitPhase1Output`, without a wrapper.
pub(super) fn read_bare(json: &[u8], defaults: &Request) -> Result<Request, Error> {
    let invalid = |error| {
        Error::input(format!("the file looks like a C1 output, but is not one: {}", quoted(error)))
    };
    request_for(&serde_json::from_slice(json).map_err(invalid)?, defaults)
}

/// From the JSON of `filecoin_proofs_api`'s `SealCommitPhase1Output`, the chain's number for its proof type and its
/// bincode. The stock type would take nodes that are not field elements, and panic on them later.
pub fn c1_as_bincode(json: &[u8]) -> Result<(u64, Vec<u8>), Error> {
    let output: Phase1Output = serde_json::from_slice(json)
        .map_err(|error| Error::input(format!("the C1 output is not valid: {}", quoted(error))))?;
    // `bincode::serialize` would convert every node twice, once only to count the bytes.
    let mut bytes = Vec::new();
    bincode::serialize_into(&mut bytes, &output).map_err(Error::internal)?;
    Ok((registry::number_of(&registry::SEAL, output.registered_proof), bytes))
}

/// Reads the bincode that SupraSeal writes. The proof type is that of `defaults` if the sector sizes agree, and
/// otherwise the network's current one.
pub(super) fn read_bincode(bytes: &[u8], defaults: &Request) -> Result<Request, Error> {
    let invalid = |fault| {
        Error::input(format!("the file is binary, but is not the bincode of a C1 output: {fault}"))
    };
    let untyped: UntypedOutput = kinds::decode(bytes).map_err(invalid)?;
    let size = sector_size(&untyped.vanilla_proofs);
    let size = size.ok_or_else(|| invalid("its paths fit no sector size".into()))?;
    let circuit = CircuitId { kind: Kind::PoRep, size };
    let proof_type = match defaults.circuit() {
        Ok(default) if default == circuit => defaults.registered_proof as usize,
        _ => registry::current(circuit),
    };
    let output = Phase1Output {
        registered_proof: registry::SEAL[proof_type],
        vanilla_proofs: Tagged::new(size, untyped.vanilla_proofs),
        comm_r: untyped.comm_r,
        comm_d: untyped.comm_d,
        replica_id: untyped.replica_id,
        seed: untyped.seed,
        ticket: untyped.ticket,
    };
    request_for(&output, defaults)
}

/// The sector size whose tree D is as deep as the first challenge's path.
fn sector_size(challenges: &Challenges) -> Option<SectorSize> {
    let depth = challenges.iter().flatten().next()?.comm_d_proofs.steps.len();
    SectorSize::ALL.into_iter().find(|size| size.nodes().ilog2() as usize == depth)
}

/// The request that Curio would send for `output`, with the miner and sector of `defaults`.
fn request_for(output: &Phase1Output, defaults: &Request) -> Result<Request, Error> {
    let mut request = empty_request(output.registered_proof, defaults);
    request.vanilla_proof =
        Wrapper::encode(request.sector_number, request.circuit()?.size, output)?;
    Ok(request)
}

/// A PoRep request with the miner and sector of `defaults`, and no vanilla proof. A proof type that is not in the
/// registry gets a number that [`Request::circuit`] refuses.
fn empty_request(proof_type: RegisteredSealProof, defaults: &Request) -> Request {
    let mut request = Request::new(Kind::PoRep, registry::number_of(&registry::SEAL, proof_type));
    request.miner_id = defaults.miner_id;
    request.sector_number = defaults.sector_number;
    request
}
