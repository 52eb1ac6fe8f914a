//! PoRep: interactive, synthetic and non-interactive. They differ only in how challenges are drawn.

pub(crate) mod wire;
mod witness;

use blstrs::Scalar;
use cuzk_synth::Witness;
use ff::Field;
use filecoin_hashers::poseidon::{PoseidonDomain, PoseidonHasher};
use filecoin_hashers::sha256::Sha256Domain;
use filecoin_proofs::parameters::{public_params, setup_params};
use filecoin_proofs::{DefaultPieceHasher, PoRepConfig};
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_porep::stacked::{PublicInputs, StackedCompound, Tau, generate_replica_id};

use super::{Fault, Partitions, decode};
use crate::base::error::require;
use crate::base::merkle::Node;
use crate::base::registry;
use crate::stock::{StockCircuit, transcode, with_tree};
use crate::{CircuitId, Error, Kind, Request, SectorSize};
use wire::{Challenges, Phase1Output, Tagged, Wrapper};
pub(crate) use witness::parent_labels;

pub(crate) struct PoRep {
    size: SectorSize,
    name: RegisteredSealProof,
    config: PoRepConfig,
    layers: usize,
    replica_id: Scalar,
    comm_d: Scalar,
    comm_r: Scalar,
    seed: [u8; 32],
    ticket: [u8; 32],
    challenges: usize,
    /// There is at least one. Each that is there has `challenges`, which is not zero.
    partitions: Challenges,
}

/// A C1 output, with the sector that it is for.
pub(crate) struct Commit {
    pub(crate) circuit: CircuitId,
    output: Phase1Output,
    prover_id: [u8; 32],
    /// How errors refer to the prover.
    miner: String,
    sector: u64,
}

impl Commit {
    /// Returns the bytes that it takes too.
    pub(crate) fn of_stock(
        output: SealCommitPhase1Output,
        prover_id: [u8; 32],
        sector: u64,
    ) -> Result<(Self, u64), Error> {
        let number = registry::number_of(&registry::SEAL, output.registered_proof);
        let circuit = Request::new(Kind::PoRep, number).circuit()?;
        // The stock type's fields are private, and its bincode is that of ours.
        let bytes = bincode::serialize(&output).map_err(Error::internal)?;
        let output = decode_c1(&bytes)?;
        let miner = hex::encode(prover_id);
        Ok((Self { circuit, output, prover_id, miner, sector }, bytes.len() as u64 * 5 / 4))
    }
}

/// Reads the bincode of a C1 output, as a [`Phase1Output`] or the stock type.
pub(crate) fn decode_c1<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    decode(bytes).map_err(|fault| Error::input(format!("the C1 output is not valid: {fault}")))
}

/// The id that ties a replica to its miner, sector, ticket and data.
pub(crate) fn replica_id(
    prover_id: &[u8; 32],
    sector: u64,
    config: &PoRepConfig,
    ticket: &[u8; 32],
    comm_d: Scalar,
) -> Scalar {
    generate_replica_id::<PoseidonHasher, _>(
        prover_id,
        sector,
        ticket,
        comm_d.to_bytes_le(),
        &config.porep_id,
    )
    .into()
}

impl PoRep {
    pub(super) fn parse(
        request: &Request,
        size: SectorSize,
        only: Option<usize>,
    ) -> Result<Self, Error> {
        let (circuit, sector) = (request.circuit()?, request.sector_number);
        let output = match request.has_binary_c1() {
            true => decode_c1(&request.vanilla_proof)?,
            false => Wrapper::parse(&request.vanilla_proof)?.for_sector(sector, size)?.content()?,
        };
        let (prover_id, miner) = (request.prover_id(), request.miner_id.to_string());
        Self::new(Commit { circuit, output, prover_id, miner, sector }, only)
    }

    /// With `only`, the other partitions are not looked at.
    pub(crate) fn new(commit: Commit, only: Option<usize>) -> Result<Self, Error> {
        let Commit { circuit: CircuitId { size, .. }, output, prover_id, miner, sector } = commit;
        // The proof type inside decides, as it does for the stock prover: Curio's batch sealing writes a
        // fixed one there.
        let (name, config) = (output.registered_proof, output.registered_proof.as_v1_config());
        require!(
            u64::from(config.sector_size) == size.bytes(),
            "the request is for {size} sectors, but Phase1Out is a {name:?} proof"
        );
        let (tagged_size, partitions) = output.vanilla_proofs.into_parts();
        require!(
            tagged_size == size,
            "the request is for {size} sectors, but its vanilla proofs are for {tagged_size}"
        );

        let setup = setup_params(&config).map_err(Error::internal)?;
        let (expected, challenges) =
            (usize::from(config.partitions), setup.challenges.num_challenges_per_partition());
        require!(
            partitions.len() == expected,
            "{name:?} has {expected} partitions, but the request has {}",
            partitions.len()
        );
        for (index, found) in partitions.iter().map(Vec::len).enumerate() {
            require!(
                found == challenges || only.is_some_and(|only| only != index),
                "partition {index} has {found} challenges instead of {challenges}"
            );
        }

        let (comm_d, comm_r, seed) = (output.comm_d.0, output.comm_r.0, output.seed);
        require!(
            comm_d != Scalar::ZERO && comm_r != Scalar::ZERO && seed != [0; 32],
            "comm_d, comm_r or the seed is zero"
        );
        let replica_id = replica_id(&prover_id, sector, &config, &output.ticket, comm_d);
        require!(
            replica_id == output.replica_id.0,
            "the replica was not sealed by miner {miner} as sector {sector} with this ticket, comm_d and proof type"
        );
        Ok(Self {
            size,
            name,
            config,
            layers: setup.num_layers,
            replica_id,
            comm_d,
            comm_r,
            seed,
            ticket: output.ticket,
            challenges,
            partitions,
        })
    }

    fn stock_inputs(&self) -> PublicInputs<PoseidonDomain, Sha256Domain> {
        let tau = Tau { comm_d: self.comm_d.into(), comm_r: self.comm_r.into() };
        PublicInputs {
            replica_id: self.replica_id.into(),
            seed: Some(self.seed),
            tau: Some(tau),
            k: None,
        }
    }
}

impl Partitions for PoRep {
    fn count(&self) -> usize {
        self.partitions.len()
    }

    fn blocks(&self) -> usize {
        self.challenges
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, Error> {
        with_tree!(self.size, Tree => public_params::<Tree>(&self.config).and_then(|params| {
            StackedCompound::<Tree, DefaultPieceHasher>::generate_public_inputs(&self.stock_inputs(), &params, Some(partition))
        }))
        .map_err(Error::internal)
    }

    fn prefix(&self, partition: usize, witness: &mut Witness) -> Result<(), Fault> {
        self.commitments(partition, witness)
    }

    fn block(&self, partition: usize, block: usize, witness: &mut Witness) -> Result<(), Fault> {
        self.challenge(partition, block, witness)
    }

    fn stock_circuit(&self, partition: usize) -> Result<StockCircuit, Error> {
        with_tree!(self.size, Tree => {
            let params = public_params::<Tree>(&self.config).map_err(Error::internal)?;
            let proofs = transcode(&self.partitions[partition])?;
            StackedCompound::<Tree, DefaultPieceHasher>::circuit(&self.stock_inputs(), (), &proofs, &params, Some(partition))
                .map(StockCircuit::from)
        })
        .map_err(Error::internal)
    }

    fn share(&self, request: Request, partition: usize) -> Result<Request, Error> {
        let mut partitions = Vec::from_iter(self.partitions.iter().map(|_| Vec::new()));
        partitions[partition] = transcode(&self.partitions[partition])?;
        let output = Phase1Output {
            registered_proof: self.name,
            vanilla_proofs: Tagged::new(self.size, partitions),
            comm_r: Node(self.comm_r),
            comm_d: Node(self.comm_d),
            replica_id: Node(self.replica_id),
            seed: self.seed,
            ticket: self.ticket,
        };
        Ok(Request {
            vanilla_proof: Wrapper::encode(request.sector_number, self.size, &output)?,
            ..request
        })
    }

    fn aggregation_transcript(&self) -> Option<[u8; 32]> {
        let aggregated = self.config.feature_enabled(ApiFeature::NonInteractivePoRep);
        aggregated.then(|| Sha256::digest(self.comm_r.to_bytes_le()).into())
    }
}
