//! Requests from a miner's values. A proof type is the chain's number for it.

use crate::proto::{ProofKind, SubmitProofRequest};

/// The commitments of a SnapDeals update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpdateCommitments {
    /// The replica's, before the update.
    pub comm_r_old: [u8; 32],
    /// The replica's, after it.
    pub comm_r_new: [u8; 32],
    /// The new data's.
    pub comm_d_new: [u8; 32],
}

/// Each request has its kind's priority, and no `request_id`.
impl SubmitProofRequest {
    /// A PoRep. `c1` is `filecoin_proofs_api`'s `SealCommitPhase1Output`, from `bincode::serialize` of bincode 1.
    pub fn porep(proof_type: u64, miner_id: u64, sector_number: u64, c1: Vec<u8>) -> Self {
        let empty = Self::of_kind(ProofKind::PorepSealCommit, proof_type);
        Self { miner_id, sector_number, vanilla_proof: c1, ..empty }
    }

    /// A SnapDeals update, from the vanilla proof of each partition.
    pub fn snap(proof_type: u64, commitments: UpdateCommitments, partitions: Vec<Vec<u8>>) -> Self {
        Self {
            vanilla_proofs: partitions,
            comm_r_old: commitments.comm_r_old.into(),
            comm_r_new: commitments.comm_r_new.into(),
            comm_d_new: commitments.comm_d_new.into(),
            ..Self::of_kind(ProofKind::SnapDealsUpdate, proof_type)
        }
    }

    /// A WindowPoSt, from the vanilla proof of each sector, ascending. The randomness may be masked or not.
    /// [`ProofClient`](crate::ProofClient) takes any number of sectors, and a daemon one partition's.
    pub fn window_post(proof_type: u64, randomness: [u8; 32], sectors: Vec<Vec<u8>>) -> Self {
        Self::of_kind(ProofKind::WindowPostPartition, proof_type).with_sectors(randomness, sectors)
    }

    /// A WinningPoSt, from its sector's vanilla proof. The randomness may be masked or not.
    pub fn winning_post(proof_type: u64, randomness: [u8; 32], sector: Vec<u8>) -> Self {
        Self::of_kind(ProofKind::WinningPost, proof_type).with_sectors(randomness, vec![sector])
    }

    fn of_kind(kind: ProofKind, registered_proof: u64) -> Self {
        Self { proof_kind: kind.into(), registered_proof, ..Self::default() }
    }

    fn with_sectors(self, mut randomness: [u8; 32], vanilla_proofs: Vec<Vec<u8>>) -> Self {
        // The chain makes it a field element in this way.
        randomness[31] &= 0x3f;
        Self { randomness: randomness.into(), vanilla_proofs, ..self }
    }
}
