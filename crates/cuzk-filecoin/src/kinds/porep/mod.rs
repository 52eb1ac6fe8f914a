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
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof};
use sha2::{Digest, Sha256};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_porep::stacked::{PublicInputs, StackedCompound, Tau, generate_replica_id};

use super::{Fault, Partitions};
use crate::error::require;
use crate::merkle::Node;
use crate::stock::{StockCircuit, transcode, with_tree};
use crate::{Error, Request, SectorSize};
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

/// The id that ties a replica to its miner, sector, ticket and data.
pub(crate) fn replica_id(
    request: &Request,
    config: &PoRepConfig,
    ticket: &[u8; 32],
    comm_d: Scalar,
) -> Scalar {
    let (prover, sector) = (request.prover_id(), request.sector_number);
    generate_replica_id::<PoseidonHasher, _>(
        &prover,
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
        let wrapper = Wrapper::parse(&request.vanilla_proof)?;
        let (sector, claimed_size) = (request.sector_number, wrapper.sector_size);
        require!(
            wrapper.sector_num == sector,
            "the request is for sector {sector}, but its SectorNum is {}",
            wrapper.sector_num
        );
        require!(
            claimed_size == size.bytes(),
            "the request is for {size} sectors, but its SectorSize is {claimed_size}"
        );

        // The proof type inside decides, as it does for the stock prover: Curio's batch sealing writes a
        // fixed one there.
        let output: Phase1Output = wrapper.content()?;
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
        let replica_id = replica_id(request, &config, &output.ticket, comm_d);
        require!(
            replica_id == output.replica_id.0,
            "the replica was not sealed by miner {} as sector {sector} with this ticket, comm_d and proof type",
            request.prover_id.map_or(request.miner_id.to_string(), hex::encode)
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
