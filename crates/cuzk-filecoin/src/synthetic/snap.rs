//! A SnapDeals update's vanilla proofs. Its challenges depend on comm_r_new, so all three trees are complete. The new
//! replica is periodic within each region that shares a factor ρ.

use blstrs::Scalar;
use ff::Field;
use filecoin_hashers::sha256::Sha256Domain;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use storage_proofs_update::constants::h_default;
use storage_proofs_update::{Challenges, PublicParams, phi, rho};

use super::random_scalars;
use super::trees::{PeriodicTree, Tree, comm_r};
use crate::base::merkle::{Node, TreeShape};
use crate::kinds::snap::{Challenge, Partition};
use crate::{Error, Request, SectorSize};

/// Gives `request` its three commitments, and a vanilla proof for each partition.
pub(super) fn fill(
    size: SectorSize,
    request: &mut Request,
    rng: &mut ChaCha8Rng,
) -> Result<(), Error> {
    let params = PublicParams::from_sector_size(size.bytes());
    let distinct_leaves = PeriodicTree::PERIOD << h_default(params.sector_nodes);
    let old = random_scalars(rng, distinct_leaves);
    let data = random_scalars(rng, distinct_leaves);
    let comm_c = Scalar::random(rng);
    let old_tree = PeriodicTree::new(TreeShape::replica(size), old.clone());
    let data_tree = PeriodicTree::new(TreeShape::data(size), data.clone());
    let comm_r_old = comm_r(comm_c, &old_tree);

    let phi = phi(&Sha256Domain::from(data_tree.root()), &comm_r_old.into());
    let encode =
        |leaf: usize| old[leaf] + data[leaf] * rho(&phi, (leaf / PeriodicTree::PERIOD) as u32);
    let new = (0..distinct_leaves).into_par_iter().map(encode).collect();
    let new_tree = PeriodicTree::new(TreeShape::replica(size), new);
    let comm_r_new = comm_r(comm_c, &new_tree);

    let apex_level = params.challenge_bit_len - params.partition_bit_len - params.apex_leaf_bit_len;
    for k in 0..params.partition_count {
        let apex = (k * params.apex_leaf_count..).take(params.apex_leaf_count);
        let challenges = Challenges::new(params.sector_nodes, comm_r_new.into(), k)
            .map(u64::from)
            .map(|node| Challenge {
                old_replica: old_tree.path(node),
                new_data: data_tree.path(node),
                new_replica: new_tree.path(node),
            });
        let partition = Partition {
            comm_c: Node(comm_c),
            apex_leafs: apex.map(|index| Node(data_tree.node(apex_level, index as u64))).collect(),
            challenges: challenges.collect(),
        };
        request.vanilla_proofs.push(bincode::serialize(&partition).map_err(Error::internal)?);
    }
    request.comm_r_old = comm_r_old.to_bytes_le().into();
    request.comm_r_new = comm_r_new.to_bytes_le().into();
    request.comm_d_new = data_tree.root().to_bytes_le().into();
    Ok(())
}
