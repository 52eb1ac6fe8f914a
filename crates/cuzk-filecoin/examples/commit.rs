//! Proves the C1 output, in JSON on standard input, of sector 1 of miner 1000.

use cuzk_filecoin::{Config, Service};
use filecoin_proofs_api::seal::{SealCommitPhase1Output, verify_seal};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let c1: SealCommitPhase1Output = serde_json::from_reader(std::io::stdin().lock())?;
    let (mut prover_id, sector) = ([0; 32], 1.into());
    prover_id[..2].copy_from_slice(&[0xe8, 0x07]); // 1000 in LEB128

    let mut config = Config::default(); // Keys are in FIL_PROOFS_PARAMETER_CACHE.
    config.allow_dev_keys = std::env::args().any(|flag| flag == "--allow-dev-keys");
    let service = Service::start(config)?;
    let proof = service.seal_commit_phase2(c1.clone(), prover_id, sector)?.proof;

    let SealCommitPhase1Output { registered_proof, comm_r, comm_d, ticket, seed, .. } = c1;
    assert!(verify_seal(
        registered_proof,
        comm_r,
        comm_d,
        prover_id,
        sector,
        ticket,
        seed,
        &proof
    )?);
    println!("{}", hex::encode(proof));
    Ok(())
}
