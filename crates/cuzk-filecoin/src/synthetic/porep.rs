//! A PoRep's C1 output, for the proof types whose challenges come from a seed.

use std::collections::{BTreeMap, BTreeSet};

use blstrs::Scalar;
use filecoin_hashers::poseidon::PoseidonDomain;
use filecoin_hashers::sha256::Sha256Domain;
use filecoin_proofs::parameters::public_params;
use filecoin_proofs::{DRG_DEGREE, SectorShapeBase};
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use storage_proofs_core::drgraph::Graph;
use storage_proofs_porep::stacked::PublicInputs;

use super::random_scalars;
use super::trees::{PeriodicTree, SparseTree, Tree, comm_r, stock_hash};
use crate::base::error::require;
use crate::base::merkle::{Hash, Node, TreeShape};
use crate::base::registry;
use crate::gadgets::sha256::LABEL_PARENTS;
use crate::kinds::porep::wire::{
    Challenge, Column, ColumnProof, Columns, Labeling, Phase1Output, Tagged, Wrapper,
};
use crate::kinds::porep::{parent_labels, replica_id};
use crate::{Error, Request, SectorSize};

/// Tree D has at most this many distinct leaves.
const DISTINCT_DATA_LEAVES: u64 = 1 << 14;

/// Gives `request` a C1 output in Curio's wrapper.
pub(super) fn fill(
    size: SectorSize,
    request: &mut Request,
    rng: &mut ChaCha8Rng,
) -> Result<(), Error> {
    let registered_proof = registry::SEAL[request.registered_proof as usize];
    let config = registered_proof.as_v1_config();
    require!(
        config.api_features.is_empty(),
        "{registered_proof:?} draws challenges from comm_r, so it needs a sealed sector"
    );
    // The tree's type plays no part in the graph or the challenges.
    let params = public_params::<SectorShapeBase>(&config).map_err(Error::internal)?;
    let layers = params.num_layers;

    // The replica id hashes comm_d, so tree D comes before the challenges.
    let data = random_scalars(rng, size.nodes().min(DISTINCT_DATA_LEAVES) as usize);
    let tree_d = PeriodicTree::new(TreeShape::data(size), data);
    let seed = rng.r#gen();
    let ticket = rng.r#gen();
    let replica_id =
        replica_id(&request.prover_id(), request.sector_number, &config, &ticket, tree_d.root());
    let inputs = PublicInputs::<PoseidonDomain, Sha256Domain> {
        replica_id: replica_id.into(),
        seed: Some(seed),
        tau: None,
        k: None,
    };
    let challenged = |k| inputs.challenges(&params.challenges, params.graph.size(), Some(k));
    let partitions: Vec<Vec<usize>> = (0..config.partitions.into()).map(challenged).collect();

    let mut parents = BTreeMap::new();
    for &node in partitions.iter().flatten() {
        let mut node_parents = vec![0; params.graph.degree()];
        params.graph.parents(node, &mut node_parents).map_err(Error::internal)?;
        parents.insert(node as u64, node_parents.into_iter().map(u64::from).collect());
    }
    let labels = Labels::new(replica_id, parents, layers, rng);
    let hashes =
        labels.columns.par_iter().map(|(&node, column)| (node, stock_hash(Hash::Poseidon, column)));
    let tree_c = SparseTree::new(TreeShape::replica(size), hashes.collect(), rng);
    let encoded = labels
        .parents
        .keys()
        .map(|&node| (node, labels.columns[&node][layers - 1] + tree_d.node(0, node)));
    let tree_r = SparseTree::new(TreeShape::replica(size), encoded.collect(), rng);

    let column = |&node: &u64| ColumnProof {
        column: Column {
            index: node as u32,
            rows: labels.columns[&node].iter().copied().map(Node).collect(),
            _h: (),
        },
        inclusion_proof: tree_c.path(node),
    };
    let challenge = |node: usize| {
        let node = node as u64;
        let (drg, expander) = labels.parents[&node].split_at(DRG_DEGREE);
        let drg_parents = drg.iter().map(column).collect();
        let exp_parents = expander.iter().map(column).collect();
        Challenge {
            comm_d_proofs: tree_d.path(node),
            comm_r_last_proof: tree_r.path(node),
            replica_column_proofs: Columns { c_x: column(&node), drg_parents, exp_parents },
            labeling_proofs: (0..layers).map(|layer| labels.labeling(node, layer)).collect(),
            encoding_proof: labels.labeling(node, layers - 1),
        }
    };
    let challenges = partitions.into_iter().map(|nodes| nodes.into_iter().map(challenge).collect());
    let output = Phase1Output {
        registered_proof,
        vanilla_proofs: Tagged::new(size, challenges.collect()),
        comm_r: Node(comm_r(tree_c.root(), &tree_r)),
        comm_d: Node(tree_d.root()),
        replica_id: Node(replica_id),
        seed,
        ticket,
    };
    request.vanilla_proof = Wrapper::encode(request.sector_number, size, &output)?;
    Ok(())
}

/// The labels of the challenged nodes and of their parents.
struct Labels {
    /// Each node's label in each layer.
    columns: BTreeMap<u64, Vec<Scalar>>,
    /// Each challenged node's parents.
    parents: BTreeMap<u64, Vec<u64>>,
}

impl Labels {
    /// Parents get random labels. Challenged nodes get their true ones, in the order of sealing, since
    /// one may be another's parent.
    fn new(
        replica_id: Scalar,
        parents: BTreeMap<u64, Vec<u64>>,
        layers: usize,
        rng: &mut impl Rng,
    ) -> Self {
        let challenged: Vec<u64> = parents.keys().copied().collect();
        let nodes: BTreeSet<u64> =
            parents.keys().chain(parents.values().flatten()).copied().collect();
        let columns = nodes.into_iter().map(|node| (node, random_scalars(rng, layers))).collect();
        let mut labels = Self { columns, parents };
        for layer in 0..layers {
            for &node in &challenged {
                let label = true_label(replica_id, &labels.labeling(node, layer));
                labels.columns.entry(node).and_modify(|column| column[layer] = label);
            }
        }
        labels
    }

    /// What a challenged node's label in `layer` is hashed from. Layer 0 is the first.
    fn labeling(&self, node: u64, layer: usize) -> Labeling {
        let (drg, expander) = self.parents[&node].split_at(DRG_DEGREE);
        let labels =
            parent_labels(drg, expander, layer, |parent, layer| self.columns[parent][layer]);
        let parents = labels.into_iter().map(Node).cycle().take(LABEL_PARENTS).collect();
        Labeling { parents, layer_index: layer as u32 + 1, node }
    }
}

/// The label that sealing computes: SHA-256 of a 64-byte header and the parents' labels, cut to 254 bits.
fn true_label(replica_id: Scalar, labeling: &Labeling) -> Scalar {
    let mut hasher = Sha256::new();
    hasher.update(replica_id.to_bytes_le());
    hasher.update(labeling.layer_index.to_be_bytes());
    hasher.update(labeling.node.to_be_bytes());
    hasher.update([0; 20]);
    for parent in &labeling.parents {
        hasher.update(parent.0.to_bytes_le());
    }
    let mut digest: [u8; 32] = hasher.finalize().into();
    digest[31] &= 0x3f;
    Sha256Domain::from(digest).into()
}
