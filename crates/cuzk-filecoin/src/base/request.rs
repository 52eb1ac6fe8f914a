use std::fmt;

use cuzk_core::{Lane, Terms};

use crate::base::error::require;
use crate::base::registry;
use crate::{CircuitId, Error, Kind, Priority};

/// A request for a proof, with the fields of Curio's `SubmitProofRequest`. Each kind reads only its own.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The name by which [`Status`](crate::Status) refers to it. It need not be unique.
    pub label: String,
    /// The kind of proof.
    pub kind: Kind,
    /// The chain's number for the proof type. It decides the sector size.
    pub registered_proof: u64,
    /// The sector size in bytes, as a cross-check, or 0.
    pub sector_size: u64,
    /// The priority.
    pub priority: Priority,
    /// PoRep: the miner's actor id.
    pub miner_id: u64,
    /// PoRep: the sector's number.
    pub sector_number: u64,
    /// PoRep: the JSON object with `SectorNum`, `SectorSize` and `Phase1Out`, or the bincode of `filecoin_proofs_api`'s
    /// `SealCommitPhase1Output`, which has a fifth of the size.
    pub vanilla_proof: Vec<u8>,
    /// PoSt: one bincode proof for each sector, ascending. Snap: one for each partition, in order.
    pub vanilla_proofs: Vec<Vec<u8>>,
    /// PoSt: 32 bytes, already masked to a field element.
    pub randomness: Vec<u8>,
    /// WindowPoSt: the partition's place in its proof. Only proof types 5 to 9 depend on it.
    pub partition_index: u32,
    /// Snap: the replica commitment before the update.
    pub comm_r_old: Vec<u8>,
    /// Snap: the replica commitment after it.
    pub comm_r_new: Vec<u8>,
    /// Snap: the commitment to the new data.
    pub comm_d_new: Vec<u8>,
    /// The number by which a server knows its job.
    #[doc(hidden)]
    pub tag: Option<u128>,
}

impl Request {
    /// The lane that its job goes into.
    #[doc(hidden)]
    pub fn lane(&self) -> Lane {
        let mut terms = Terms::new(());
        terms.priority = self.priority;
        terms.express = self.kind == Kind::WinningPost && self.priority == Priority::Critical;
        terms.lane()
    }

    /// A request with the kind's priority, and every other field empty.
    pub fn new(kind: Kind, registered_proof: u64) -> Self {
        Self {
            label: String::new(),
            kind,
            registered_proof,
            sector_size: 0,
            priority: kind.priority(),
            miner_id: 0,
            sector_number: 0,
            vanilla_proof: Vec::new(),
            vanilla_proofs: Vec::new(),
            randomness: Vec::new(),
            partition_index: 0,
            comm_r_old: Vec::new(),
            comm_r_new: Vec::new(),
            comm_d_new: Vec::new(),
            tag: None,
        }
    }

    /// The circuit that the kind and proof type select.
    pub fn circuit(&self) -> Result<CircuitId, Error> {
        let size = registry::sector_size(self.kind, self.registered_proof)?;
        require!(
            [0, size.bytes()].contains(&self.sector_size),
            "sector_size is {}, but registered_proof {} is for {size} sectors",
            self.sector_size,
            self.registered_proof
        );
        Ok(CircuitId { kind: self.kind, size })
    }

    pub(crate) fn payload_bytes(&self) -> u64 {
        let small = [&self.randomness, &self.comm_r_old, &self.comm_r_new, &self.comm_d_new];
        let fields = self.vanilla_proofs.iter().chain(small).chain([&self.vanilla_proof]);
        fields.map(|bytes| (size_of_val(bytes) + bytes.len()) as u64).sum()
    }

    /// Whether `vanilla_proof` is bincode. That starts with the proof type as a small u32, and no JSON has a zero byte.
    pub(crate) fn has_binary_c1(&self) -> bool {
        matches!(self.vanilla_proof[..], [_, 0, 0, 0, ..])
    }

    /// The miner id as unsigned LEB128, padded with zeros.
    pub(crate) fn prover_id(&self) -> [u8; 32] {
        let (mut id, mut rest) = ([0; 32], self.miner_id);
        for byte in &mut id {
            *byte = (rest & 0x7f) as u8 | if rest > 0x7f { 0x80 } else { 0 };
            rest >>= 7;
        }
        id
    }
}

/// Leaves out the proofs, which are large.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("kind", &self.kind)
            .field("registered_proof", &self.registered_proof)
            .field("miner_id", &self.miner_id)
            .field("sector_number", &self.sector_number)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prover_id_is_leb128() {
        let id = |miner_id| Request { miner_id, ..Request::new(Kind::PoRep, 0) }.prover_id();
        assert_eq!(id(0), [0; 32]);
        assert_eq!(id(127)[..2], [0x7f, 0]);
        assert_eq!(id(1000)[..3], [0xe8, 0x07, 0]);
        assert_eq!(id(u64::MAX)[8..11], [0xff, 0x01, 0]);
    }
}
