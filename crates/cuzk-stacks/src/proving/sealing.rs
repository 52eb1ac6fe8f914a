//! A PoRep or a SnapDeals proof. Neither has a near deadline, and a miner gives a sector up after a few failures.

use std::time::Duration;

use cuzk_filecoin::internal::c1_as_bincode;
use cuzk_rpc::ProofClient;
use cuzk_rpc::proto::{ErrorCode, SubmitProofRequest};

use crate::base::error::Fault;

/// The pause after a failed job doubles from the first of these to the second. Such a job may have cost a card's time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// The request for a C1 output in JSON, as both miners have it.
pub(crate) fn porep(miner: u64, sector: u64, c1: &[u8]) -> Result<SubmitProofRequest, Fault> {
    let (proof_type, c1) = c1_as_bincode(c1).map_err(|error| error.to_string())?;
    let request = SubmitProofRequest::porep(proof_type, miner, sector, c1);
    Ok(SubmitProofRequest { request_id: format!("porep-{miner}-{sector}"), ..request })
}

/// Fails only if the request itself is wrong. An operator can mend anything else, so that is logged and waited out.
pub(crate) async fn prove(
    daemon: &ProofClient,
    request: SubmitProofRequest,
) -> Result<Vec<u8>, Fault> {
    let mut pause = FIRST_PAUSE;
    loop {
        match daemon.prove(request.clone(), Duration::MAX).await {
            Ok(proof) => return Ok(proof),
            Err(failure) if failure.code == ErrorCode::InvalidRequest => {
                return Err(failure.message);
            }
            Err(failure) => tracing::warn!(error = failure.message, "trying again in {pause:?}"),
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
