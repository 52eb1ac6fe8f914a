//! A PoSt's vanilla proofs. Its challenges do not depend on comm_r, so each sector is one sparse tree.

use blstrs::Scalar;
use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::trees::{SparseTree, Tree, comm_r};
use super::{Recipe, random_scalars};
use crate::base::merkle::{Node, TreeShape};
use crate::kinds::post::{Challenger, Entry, Openings};
use crate::{Error, Kind, Request};

/// Gives `request` a vanilla proof for each of the recipe's sectors.
pub(super) fn fill(
    recipe: &Recipe,
    request: &mut Request,
    rng: &mut ChaCha8Rng,
) -> Result<(), Error> {
    let challenger = Challenger::new(request)?;
    let seed: u64 = rng.r#gen();
    let vanilla_proof = |(position, sector_id): (usize, u64)| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed ^ sector_id);
        // A WinningPoSt's one sector fills every block of the circuit.
        let blocks = match request.kind {
            Kind::WinningPost => 0..challenger.params.sector_count,
            _ => position..position + 1,
        };
        let leaves: Vec<u64> =
            blocks.flat_map(|block| challenger.leaves(block, sector_id)).collect();
        let values = leaves.iter().copied().zip(random_scalars(&mut rng, leaves.len())).collect();
        let tree = SparseTree::new(TreeShape::replica(recipe.circuit.size), values, &mut rng);
        let comm_c = Scalar::random(rng);
        let sectors = vec![Openings {
            inclusion_proofs: leaves.iter().map(|&leaf| tree.path(leaf)).collect(),
            comm_c: Node(comm_c),
            comm_r_last: Node(tree.root()),
        }];
        bincode::serialize(&Entry { sector_id, comm_r: Node(comm_r(comm_c, &tree)), sectors })
    };
    let proofs: Result<_, _> =
        recipe.sector_ids()?.into_par_iter().enumerate().map(vanilla_proof).collect();
    request.vanilla_proofs = proofs.map_err(Error::internal)?;
    Ok(())
}
