//! WindowPoSt and WinningPoSt, which share storage-proofs-post's `FallbackPoStCircuit`.
//!
//! A WindowPoSt's blocks are its sectors, with the last repeated to fill the partition. A WinningPoSt's
//! are its one sector's 66 challenges, each as a sector of its own.

use blstrs::Scalar;
use cuzk_synth::Witness;
use filecoin_hashers::poseidon::PoseidonDomain;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use storage_proofs_post::fallback::{
    self, FallbackPoStCircuit, PublicParams, PublicSector, generate_leaf_challenge,
    get_challenge_index,
};

use super::{Fault, Partitions, decode, ensure};
use crate::base::error::require;
use crate::base::merkle::{Hash, Node, Path, TreeShape};
use crate::base::registry;
use crate::gadgets::path::inclusion;
use crate::gadgets::{poseidon, public};
use crate::stock::{StockCircuit, transcode, with_tree};
use crate::{Error, Kind, Request, SectorSize};

/// The stock `FallbackPoStSectorProof`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) sector_id: u64,
    pub(crate) comm_r: Node,
    /// Exactly one.
    pub(crate) sectors: Vec<Openings>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Openings {
    pub(crate) inclusion_proofs: Vec<Path>,
    pub(crate) comm_c: Node,
    pub(crate) comm_r_last: Node,
}

struct Block {
    id: u64,
    comm_r: Scalar,
    openings: Openings,
}

pub(crate) struct Post {
    size: SectorSize,
    challenger: Challenger,
    /// At least one. One that cannot be decoded is kept, so that its fault is listed with the others.
    blocks: Vec<Result<Block, (u64, Fault)>>,
}

/// Says which leaves a request has to open.
pub(crate) struct Challenger {
    pub(crate) params: PublicParams,
    randomness: PoseidonDomain,
    first_position: usize,
}

impl Challenger {
    pub(crate) fn new(request: &Request) -> Result<Self, Error> {
        let params = registry::post_params(request.registered_proof as usize)?;
        let randomness = Node::from_field("randomness", &request.randomness)?.0.into();
        let partition =
            if request.kind == Kind::WindowPost { request.partition_index as usize } else { 0 };
        Ok(Self { first_position: partition * params.sector_count, params, randomness })
    }

    pub(crate) fn leaves(&self, block: usize, sector_id: u64) -> impl Iterator<Item = u64> {
        let PublicParams { api_version, challenge_count, .. } = self.params;
        (0..challenge_count).map(move |n| {
            let index =
                get_challenge_index(api_version, self.first_position + block, challenge_count, n);
            generate_leaf_challenge(&self.params, self.randomness, sector_id, index)
        })
    }
}

/// The sector that each vanilla proof is for. The verifier takes sectors in ascending order, so any other is an error.
pub(crate) fn ascending_sector_ids(vanilla_proofs: &[Vec<u8>]) -> Result<Vec<u64>, Error> {
    let mut ids = Vec::with_capacity(vanilla_proofs.len());
    for (index, bytes) in vanilla_proofs.iter().enumerate() {
        let id = bytes.first_chunk().map(|id| u64::from_le_bytes(*id));
        ids.push(id.ok_or_else(|| {
            Error::input(format!("vanilla proof {index} has only {} bytes", bytes.len()))
        })?);
    }
    for pair in ids.windows(2) {
        require!(
            pair[0] < pair[1],
            "sectors must ascend, but sector {} follows sector {}",
            pair[1],
            pair[0]
        );
    }
    Ok(ids)
}

impl Post {
    pub(super) fn parse(request: &Request, size: SectorSize) -> Result<Self, Error> {
        let (challenger, found) = (Challenger::new(request)?, request.vanilla_proofs.len());
        let (winning, blocks) = (request.kind == Kind::WinningPost, challenger.params.sector_count);
        let most = if winning { 1 } else { blocks };
        require!(found > 0, "the list of sectors is empty");
        require!(
            found <= most,
            "the request has {found} sectors, and one {size} {} proof holds {most}",
            request.kind
        );

        let ids = ascending_sector_ids(&request.vanilla_proofs)?;
        let paths = challenger.params.challenge_count * if winning { blocks } else { 1 };
        let entries = request.vanilla_proofs.par_iter().zip(ids);
        let sectors = entries
            .map(|(bytes, id)| Block::parse(bytes, paths, size).map_err(|fault| (id, fault)));
        let blocks = sectors.flat_map_iter(|sector| match sector {
            Ok(sector) if winning => sector.split().map(Ok).collect(),
            other => vec![other],
        });
        Ok(Self { size, challenger, blocks: blocks.collect() })
    }

    fn get(&self, block: usize) -> Result<&Block, &(u64, Fault)> {
        self.blocks[block.min(self.blocks.len() - 1)].as_ref()
    }
}

impl Block {
    fn parse(bytes: &[u8], paths: usize, size: SectorSize) -> Result<Self, Fault> {
        ensure(bytes.len() > size_of::<u64>(), "the caller could not read it")?;
        let Entry { sector_id, comm_r, sectors } = decode(bytes)?;
        let [openings]: [Openings; 1] =
            sectors.try_into().map_err(|_| "its proof is not for exactly one sector")?;
        let (found, shape) = (openings.inclusion_proofs.len(), TreeShape::replica(size));
        ensure(found == paths, &format!("it has {found} Merkle paths instead of {paths}"))?;
        let fit = openings.inclusion_proofs.iter().all(|path| shape.fits(path));
        ensure(fit, &format!("a Merkle path does not have the shape of a {size} sector's tree"))?;
        Ok(Self { id: sector_id, comm_r: comm_r.0, openings })
    }

    /// One block for each path.
    fn split(self) -> impl Iterator<Item = Self> {
        let Self { id, comm_r, openings: Openings { inclusion_proofs, comm_c, comm_r_last } } =
            self;
        inclusion_proofs.into_iter().map(move |path| Self {
            id,
            comm_r,
            openings: Openings { inclusion_proofs: vec![path], comm_c, comm_r_last },
        })
    }
}

impl Partitions for Post {
    fn count(&self) -> usize {
        1
    }

    fn blocks(&self) -> usize {
        self.challenger.params.sector_count
    }

    fn distinct_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn sector_of(&self, block: usize) -> Option<u64> {
        Some(self.get(block).map_or_else(|(id, _)| *id, |block| block.id))
    }

    fn public_inputs(&self, _: usize) -> Result<Vec<Scalar>, Error> {
        let mut inputs = Vec::new();
        for position in (0..self.blocks()).map(|block| block.min(self.blocks.len() - 1)) {
            // A block that was not decoded fails before its inputs are looked at.
            let (id, comm_r) =
                self.get(position).map_or((0, Scalar::from(0)), |block| (block.id, block.comm_r));
            inputs.push(comm_r);
            inputs.extend(self.challenger.leaves(position, id).map(Scalar::from));
        }
        Ok(inputs)
    }

    fn prefix(&self, _: usize, _: &mut Witness) -> Result<(), Fault> {
        Ok(())
    }

    fn block(&self, _: usize, block: usize, witness: &mut Witness) -> Result<(), Fault> {
        let Block { comm_r, openings, .. } = self.get(block).map_err(|(_, fault)| fault.clone())?;
        let (comm_c, comm_r_last) = (openings.comm_c.0, openings.comm_r_last.0);
        witness.push_elements(&[comm_r_last, comm_c]);
        public(witness, *comm_r);
        let hash = poseidon::hash(witness, &[comm_c, comm_r_last]);
        ensure(hash == *comm_r, "comm_r is not the hash of comm_c and comm_r_last")?;
        openings.inclusion_proofs.iter().try_for_each(|path| {
            witness.push_elements(&[path.leaf.0]);
            let in_tree = inclusion(witness, Hash::Poseidon, path, path.leaf.0, comm_r_last);
            ensure(in_tree, "a Merkle path does not lead to comm_r_last")
        })
    }

    fn stock_circuit(&self, _: usize) -> Result<StockCircuit, Error> {
        with_tree!(self.size, Tree => {
            let sector = |index| {
                let block = self.get(index).map_err(|(_, fault)| Error::internal(fault))?;
                let public = PublicSector { id: block.id.into(), comm_r: block.comm_r.into() };
                fallback::Sector::<Tree>::circuit(&public, &transcode(&block.openings)?).map_err(Error::internal)
            };
            let sectors = (0..self.blocks()).map(sector).collect::<Result<_, _>>()?;
            // The circuit never reads the prover's id.
            Ok(FallbackPoStCircuit { prover_id: None, sectors }.into())
        })
    }
}
