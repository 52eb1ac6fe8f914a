//! The call that stands in for the Filecoin crates' own.

use filecoin_proofs_api::seal::{SealCommitPhase1Output, SealCommitPhase2Output};
use filecoin_proofs_api::{ProverId, SectorId};

use crate::kinds::porep::wire::Wrapper;
use crate::{Error, Kind, Request, Service, registry};

impl Service {
    /// Stands in for [`filecoin_proofs_api::seal::seal_commit_phase2`], with the same arguments and result. It
    /// blocks like [`prove`](Self::prove).
    pub fn seal_commit_phase2(
        &self,
        phase1_output: SealCommitPhase1Output,
        prover_id: ProverId,
        sector_id: SectorId,
    ) -> Result<SealCommitPhase2Output, Error> {
        let number = registry::SEAL.iter().position(|&name| name == phase1_output.registered_proof);
        let mut request =
            Request::new(Kind::PoRep, number.map_or(u64::MAX, |number| number as u64));
        (request.prover_id, request.sector_number) = (Some(prover_id), sector_id.into());
        request.vanilla_proof =
            Wrapper::encode(request.sector_number, request.circuit()?.size, &phase1_output)?;
        drop(phase1_output);
        Ok(SealCommitPhase2Output { proof: self.prove(request)?.proof })
    }
}
