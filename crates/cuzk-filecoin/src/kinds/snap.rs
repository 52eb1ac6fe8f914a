//! SnapDeals: storage-proofs-update's `EmptySectorUpdateCircuit`.

use blstrs::Scalar;
use cuzk_synth::Witness;
use ff::{Field, PrimeField};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_update::constants::{h_default, h_select, hs};
use storage_proofs_update::{
    Challenges, EmptySectorUpdateCompound, PublicInputs, PublicParams, circuit,
};

use super::{Fault, Partitions, decode, ensure};
use crate::base::error::require;
use crate::base::merkle::{Hash, Node, Path, Step, TreeShape};
use crate::gadgets::path::{climb, push_siblings, select};
use crate::gadgets::{poseidon, public, sha256, to_bits};
use crate::stock::{StockCircuit, transcode, with_tree};
use crate::{Error, Request, SectorSize};

/// The stock `PartitionProof`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(crate) comm_c: Node,
    /// The row of tree D at which this partition's paths stop.
    pub(crate) apex_leafs: Vec<Node>,
    pub(crate) challenges: Vec<Challenge>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub(crate) old_replica: Path,
    pub(crate) new_data: Path,
    pub(crate) new_replica: Path,
}

pub(crate) struct Snap {
    size: SectorSize,
    params: PublicParams,
    comm_r_old: Scalar,
    comm_d_new: Scalar,
    comm_r_new: Scalar,
    /// The number of a node's top bits that select its factor ρ.
    h: usize,
    phi: Scalar,
    /// Each that is there has the circuit's numbers of apex leaves and challenges, and paths that fit their trees.
    partitions: Vec<Partition>,
    /// The nodes that each partition has to open.
    challenged: Vec<Vec<u32>>,
}

impl Snap {
    pub(super) fn parse(
        request: &Request,
        size: SectorSize,
        only: Option<usize>,
    ) -> Result<Self, Error> {
        let comm_r_old = Node::from_field("comm_r_old", &request.comm_r_old)?.0;
        let comm_d_new = Node::from_field("comm_d_new", &request.comm_d_new)?.0;
        let comm_r_new = Node::from_field("comm_r_new", &request.comm_r_new)?.0;
        let params = PublicParams::from_sector_size(size.bytes());
        let (expected, found) = (params.partition_count, request.vanilla_proofs.len());
        require!(
            found == expected,
            "a {size} update has {expected} partitions, but the request has {found}"
        );

        let parsed: Vec<_> = request
            .vanilla_proofs
            .par_iter()
            .enumerate()
            .map(|(k, bytes)| match only.is_none_or(|only| only == k) {
                true => Partition::parse(bytes, &params, size),
                false => Ok(Partition {
                    comm_c: Node(Scalar::ZERO),
                    apex_leafs: vec![],
                    challenges: vec![],
                }),
            })
            .collect();
        let named = |(index, partition): (usize, Result<_, Fault>)| {
            partition.map_err(|fault| Error::input(format!("partition {index}: {fault}")))
        };
        let challenged = |k| Challenges::new(params.sector_nodes, comm_r_new.into(), k).collect();
        Ok(Self {
            size,
            comm_r_old,
            comm_d_new,
            comm_r_new,
            h: h_default(params.sector_nodes),
            phi: poseidon::randomness(&mut Witness::new(), comm_d_new, comm_r_old),
            partitions: parsed.into_iter().enumerate().map(named).collect::<Result<_, _>>()?,
            challenged: (0..expected).map(challenged).collect(),
            params,
        })
    }

    /// The bits of a challenge that are random. The partition's index stands above them.
    fn random_bits(&self) -> usize {
        self.params.challenge_bit_len - self.params.partition_bit_len
    }

    /// Tree D's levels above the partition's own subtree.
    fn partition_path<'a>(&self, challenge: &'a Challenge) -> &'a [Step] {
        &challenge.new_data.steps[self.random_bits()..]
    }

    fn h_select(&self) -> u64 {
        h_select(self.params.sector_nodes, self.h)
    }

    /// `gen_challenge_bits`.
    fn challenge_bits(&self, partition: usize, witness: &mut Witness) {
        let digests =
            self.params.challenge_count.div_ceil(Scalar::CAPACITY as usize / self.random_bits());
        for index in (partition * digests..).take(digests).map(|index| Scalar::from(index as u64)) {
            witness.push_elements(&[index]);
            let digest = poseidon::randomness(witness, self.comm_r_new, index);
            to_bits(witness, digest);
        }
    }

    /// `get_challenge_high_bits`, and the hash that makes ρ of them.
    fn rho(&self, node: u64, witness: &mut Witness) -> Scalar {
        let high = |h: usize| Scalar::from(node >> (self.params.challenge_bit_len - h));
        for (choice, h) in hs(self.params.sector_nodes).into_iter().enumerate() {
            let chosen = self.h_select() == 1 << choice;
            witness.push_elements(&[high(h), if chosen { high(h) } else { Scalar::ZERO }]);
        }
        witness.push_elements(&[high(self.h)]);
        poseidon::randomness(witness, self.phi, high(self.h))
    }
}

impl Partition {
    fn parse(bytes: &[u8], params: &PublicParams, size: SectorSize) -> Result<Self, Fault> {
        let this: Self = decode(bytes)?;
        let (found, expected) = (this.challenges.len(), params.challenge_count);
        ensure(found == expected, &format!("it has {found} challenges instead of {expected}"))?;
        ensure(
            this.apex_leafs.len() == params.apex_leaf_count,
            "it has the wrong number of apex leaves",
        )?;
        let (data, replica) = (TreeShape::data(size), TreeShape::replica(size));
        let fits = |c: &Challenge| {
            replica.fits(&c.old_replica) && data.fits(&c.new_data) && replica.fits(&c.new_replica)
        };
        ensure(
            this.challenges.iter().all(fits),
            &format!("a Merkle path does not have the shape of a {size} sector's tree"),
        )?;
        Ok(this)
    }

    fn apex(&self) -> Vec<Scalar> {
        self.apex_leafs.iter().map(|leaf| leaf.0).collect()
    }

    /// The roots of the old and the new tree R, which the circuit takes from the first challenge.
    fn roots(&self) -> (Scalar, Scalar) {
        (self.challenges[0].old_replica.root.0, self.challenges[0].new_replica.root.0)
    }
}

impl Partitions for Snap {
    fn count(&self) -> usize {
        self.partitions.len()
    }

    fn blocks(&self) -> usize {
        self.params.challenge_count
    }

    fn public_inputs(&self, k: usize) -> Result<Vec<Scalar>, Error> {
        let (old, data, new) =
            (self.comm_r_old.into(), self.comm_d_new.into(), self.comm_r_new.into());
        Ok(circuit::PublicInputs::new(self.params.sector_nodes, k, self.h, old, data, new).to_vec())
    }

    fn share(&self, mut request: Request, partition: usize) -> Result<Request, Error> {
        let others = request.vanilla_proofs.iter_mut().enumerate().filter(|(k, _)| *k != partition);
        others.for_each(|(_, bytes)| *bytes = Vec::new());
        Ok(request)
    }

    fn prefix(&self, k: usize, witness: &mut Witness) -> Result<(), Fault> {
        let (partition, k_bits) = (&self.partitions[k], self.params.partition_bit_len);
        let k_and_h_select = k as u64 | self.h_select() << k_bits;
        public(witness, k_and_h_select.into());
        witness.push_bits(k_and_h_select, k_bits + hs(self.params.sector_nodes).len());
        witness.push_elements(&[Scalar::from(k as u64)]);
        for commitment in [self.comm_r_old, self.comm_d_new, self.comm_r_new] {
            public(witness, commitment);
        }
        poseidon::randomness(witness, self.comm_d_new, self.comm_r_old);

        let (comm_c, (old_root, new_root), mut row) =
            (partition.comm_c.0, partition.roots(), partition.apex());
        let upper = self.partition_path(&partition.challenges[0]);
        witness.push_elements(&[comm_c, old_root, new_root]);
        witness.push_elements(&row);
        push_siblings(witness, upper);
        let [old, new] = [old_root, new_root].map(|root| poseidon::hash(witness, &[comm_c, root]));
        ensure(
            old == self.comm_r_old,
            "comm_r_old is not the hash of comm_c and the old replica's root",
        )?;
        ensure(
            new == self.comm_r_new,
            "comm_r_new is not the hash of comm_c and the new replica's root",
        )?;

        while row.len() > 1 {
            row = row.chunks(2).map(|pair| sha256::node(witness, pair)).collect();
        }
        let opened = partition.challenges[0].new_data.index() >> self.random_bits();
        ensure(opened == k as u64, &format!("its paths are those of partition {opened}"))?;
        ensure(
            climb(witness, Hash::Sha256, row[0], upper) == self.comm_d_new,
            "the apex leaves do not lead to comm_d_new",
        )?;
        self.challenge_bits(k, witness);
        Ok(())
    }

    fn block(&self, k: usize, block: usize, witness: &mut Witness) -> Result<(), Fault> {
        let (partition, node) = (&self.partitions[k], u64::from(self.challenged[k][block]));
        let challenge @ Challenge { old_replica, new_data, new_replica } =
            &partition.challenges[block];
        let right_node =
            [old_replica, new_data, new_replica].iter().all(|path| path.index() == node);
        ensure(right_node, "it opens another node than comm_r_new selects")?;
        let same_top =
            self.partition_path(challenge) == self.partition_path(&partition.challenges[0]);
        ensure(same_top, "its path in tree D does not lead to comm_d_new")?;

        let (old, data) = (old_replica.leaf.0, new_data.leaf.0);
        let masked = data * self.rho(node, witness);
        witness.push_elements(&[old, data, masked, old + masked]);
        ensure(
            old + masked == new_replica.leaf.0,
            "the new replica's node is not the encoding of the new data",
        )?;

        let (old_root, new_root) = partition.roots();
        for (path, root, name) in [(old_replica, old_root, "old"), (new_replica, new_root, "new")] {
            push_siblings(witness, &path.steps);
            if climb(witness, Hash::Poseidon, path.leaf.0, &path.steps) != root {
                return Err(format!("its path in the {name} replica does not lead to the root"));
            }
        }

        let lower = &new_data.steps[..self.random_bits() - self.params.apex_leaf_bit_len];
        let apex_leaf = select(witness, &partition.apex(), (node >> lower.len()) as usize);
        push_siblings(witness, lower);
        ensure(
            climb(witness, Hash::Sha256, data, lower) == apex_leaf,
            "its path in tree D does not lead to its apex leaf",
        )
    }

    fn stock_circuit(&self, k: usize) -> Result<StockCircuit, Error> {
        let (comm_r_old, comm_d_new, comm_r_new) =
            (self.comm_r_old.into(), self.comm_d_new.into(), self.comm_r_new.into());
        let inputs = PublicInputs { k, comm_r_old, comm_d_new, comm_r_new, h: self.h };
        with_tree!(self.size, Tree => {
            let proof = transcode(&self.partitions[k])?;
            EmptySectorUpdateCompound::<Tree>::circuit(&inputs, (), &proof, &self.params, Some(k)).map(StockCircuit::from)
        })
        .map_err(Error::internal)
    }
}
