//! A WindowPoSt, or all the sectors that stand in its way.

use std::collections::BTreeSet;
use std::time::Duration;

use cuzk_rpc::ProofClient;
use cuzk_rpc::proto::SubmitProofRequest;

use super::reads::Sector;
use crate::base::error::Fault;

pub(crate) enum WindowPost {
    Proved(Vec<u8>),
    /// Every sector that is unreadable or faulty, ascending. The miner asks again without them.
    Skipped(Vec<u64>),
}

/// Proves `request` with the vanilla proofs of `sectors`.
pub(crate) async fn prove(
    daemon: &ProofClient,
    mut request: SubmitProofRequest,
    sectors: Vec<Sector>,
    patience: Duration,
) -> Result<WindowPost, Fault> {
    let mut skipped = BTreeSet::new();
    for (number, read) in sectors {
        // The daemon must still see the other sectors, in their places, so that one reply names their faults too. It
        // takes a sector's number alone to mean that the sector could not be read.
        request.vanilla_proofs.push(read.unwrap_or_else(|_| {
            skipped.insert(number);
            number.to_le_bytes().into()
        }));
    }
    if skipped.is_empty() || skipped.len() < request.vanilla_proofs.len() {
        match daemon.prove(request, patience).await {
            Ok(proof) => return Ok(WindowPost::Proved(proof)),
            Err(failure) if skipped.is_empty() && failure.faulty_sectors.is_empty() => {
                return Err(failure.message);
            }
            Err(failure) => skipped.extend(failure.faulty_sectors),
        }
    }
    tracing::warn!(?skipped, "sectors are unreadable or faulty");
    Ok(WindowPost::Skipped(skipped.into_iter().collect()))
}
