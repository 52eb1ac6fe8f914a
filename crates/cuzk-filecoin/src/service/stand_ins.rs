//! The calls that stand in for those of `filecoin-proofs-api`, with the same arguments and results.

use std::time::Duration;

use filecoin_proofs::types::EmptySectorUpdateProof;
use filecoin_proofs_api::seal::{SealCommitPhase1Output, SealCommitPhase2Output};
use filecoin_proofs_api::{
    ChallengeSeed, Commitment, PartitionProofBytes, PartitionSnarkProof, ProverId,
    RegisteredPoStProof, RegisteredUpdateProof, SectorId, SnarkProof,
};

use crate::base::error::{InputError, require};
use crate::base::registry;
use crate::jobs::Goal;
use crate::kinds::porep::Commit;
use crate::kinds::post;
use crate::{Error, Kind, Proved, Request, Service, Ticket};

/// How often a partition tries a queue that is full.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

impl Service {
    /// Stands in for [`filecoin_proofs_api::seal::seal_commit_phase2`]. It blocks like [`prove`](Self::prove).
    pub fn seal_commit_phase2(
        &self,
        phase1_output: SealCommitPhase1Output,
        prover_id: ProverId,
        sector_id: SectorId,
    ) -> Result<SealCommitPhase2Output, Error> {
        let (commit, bytes) = Commit::of_stock(phase1_output, prover_id, sector_id.into())?;
        let proved = self.queue(self.job(Goal::Commit(commit, bytes))?)?.wait()?;
        Ok(SealCommitPhase2Output { proof: proved.proof })
    }

    /// Stands in for [`filecoin_proofs_api::update::generate_empty_sector_update_proof_with_vanilla`]. It blocks like
    /// [`prove`](Self::prove).
    pub fn generate_empty_sector_update_proof_with_vanilla(
        &self,
        registered_proof: RegisteredUpdateProof,
        vanilla_proofs: Vec<PartitionProofBytes>,
        comm_r_old: Commitment,
        comm_r_new: Commitment,
        comm_d_new: Commitment,
    ) -> Result<EmptySectorUpdateProof, Error> {
        let number = registry::number_of(&registry::UPDATE, registered_proof);
        let mut request = Request::new(Kind::Snap, number);
        request.vanilla_proofs = vanilla_proofs.into_iter().map(|partition| partition.0).collect();
        request.comm_r_old = comm_r_old.into();
        request.comm_r_new = comm_r_new.into();
        request.comm_d_new = comm_d_new.into();
        Ok(EmptySectorUpdateProof(self.prove(request)?.proof))
    }

    /// Stands in for [`filecoin_proofs_api::post::generate_winning_post_with_vanilla`]. It blocks like
    /// [`prove`](Self::prove).
    pub fn generate_winning_post_with_vanilla(
        &self,
        registered_proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        _prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
    ) -> Result<Vec<(RegisteredPoStProof, SnarkProof)>, Error> {
        let request =
            post_request(Kind::WinningPost, registered_proof, randomness, vanilla_proofs, 0)?;
        Ok(vec![(registered_proof, self.prove(request)?.proof)])
    }

    /// Stands in for [`filecoin_proofs_api::post::generate_single_window_post_with_vanilla`], which proves one
    /// partition. It blocks like [`prove`](Self::prove). An error has the [faulty sectors](Error::faulty_sectors).
    pub fn generate_single_window_post_with_vanilla(
        &self,
        registered_proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        _prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
        partition_index: usize,
    ) -> Result<PartitionSnarkProof, Error> {
        let kind = Kind::WindowPost;
        let request =
            post_request(kind, registered_proof, randomness, vanilla_proofs, partition_index)?;
        Ok(PartitionSnarkProof(self.prove(request)?.proof))
    }

    /// Stands in for [`filecoin_proofs_api::post::generate_window_post_with_vanilla`], which proves any number of
    /// sectors, in ascending order. Each partition is a job, which waits if the queue is full. An error has the
    /// [faulty sectors](Error::faulty_sectors) of all partitions.
    pub fn generate_window_post_with_vanilla(
        &self,
        registered_proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        _prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
    ) -> Result<Vec<(RegisteredPoStProof, SnarkProof)>, Error> {
        let request = |sectors, index| {
            post_request(Kind::WindowPost, registered_proof, randomness, sectors, index)
        };
        let number = request(&[], 0)?.registered_proof;
        require!(!vanilla_proofs.is_empty(), "the list of sectors is empty");
        post::ascending_sector_ids(vanilla_proofs)?;

        let partitions =
            vanilla_proofs.chunks(registry::post_params(number as usize)?.sector_count);
        let submit = |(index, sectors)| loop {
            match self.submit(request(sectors, index)?) {
                Err(Error::Overloaded(_)) => std::thread::sleep(RETRY_INTERVAL),
                other => return other,
            }
        };
        let tickets = Vec::from_iter(partitions.enumerate().map(submit));
        let outcomes = tickets.into_iter().map(|ticket| ticket.and_then(Ticket::wait));
        Ok(vec![(registered_proof, join_partitions(outcomes.collect())?)])
    }
}

/// The request for one partition of a PoSt. No PoSt's circuit or challenges depend on the prover's id.
fn post_request(
    kind: Kind,
    registered_proof: RegisteredPoStProof,
    randomness: &ChallengeSeed,
    vanilla_proofs: &[Vec<u8>],
    partition_index: usize,
) -> Result<Request, Error> {
    let mut request = Request::new(kind, registry::number_of(&registry::POST, registered_proof));
    require!(request.circuit().is_ok(), "{registered_proof:?} is not a proof type of {kind}");
    request.randomness = randomness.into();
    request.vanilla_proofs = vanilla_proofs.into();
    request.partition_index = u32::try_from(partition_index)
        .map_err(|_| Error::input(format!("there is no partition {partition_index}")))?;
    Ok(request)
}

/// The partitions' proofs, one after another. If any were refused, the error has the faults of all those.
fn join_partitions(outcomes: Vec<Result<Proved, Error>>) -> Result<SnarkProof, Error> {
    let mut proof = Vec::new();
    let mut faults = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(partition) => proof.extend(partition.proof),
            Err(Error::Input(fault)) => faults.push(fault),
            Err(other) => return Err(other),
        }
    }
    // A fault of the whole request, such as its randomness, is one of every partition.
    faults.dedup();
    let all = faults.into_iter().reduce(|mut all: InputError, next| {
        all.append(next);
        all
    });
    all.map_or(Ok(proof), |all| Err(Error::Input(all)))
}
