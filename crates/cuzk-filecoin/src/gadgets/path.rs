//! The Merkle gadgets of storage-proofs-core.

use blstrs::Scalar;
use cuzk_synth::Witness;

use super::{poseidon, sha256};
use crate::base::merkle::{Hash, Path, Step};

/// `PoRCircuit`, for a leaf that is already allocated: the path's index becomes a public input.
/// Returns whether the path leads from `leaf` to `root`, and says so itself.
pub(crate) fn inclusion(
    witness: &mut Witness,
    hash: Hash,
    path: &Path,
    leaf: Scalar,
    root: Scalar,
) -> bool {
    let reached = path.steps.iter().fold(leaf, |node, step| {
        witness.push_bits(step.index as u64, (step.siblings.len() + 1).ilog2() as usize);
        push_siblings(witness, std::slice::from_ref(step));
        parent(witness, hash, node, step)
    });
    witness.push_input(path.index().into());
    reached == root && path.root.0 == root
}

pub(crate) fn push_siblings(witness: &mut Witness, steps: &[Step]) {
    for sibling in steps.iter().flat_map(|step| &step.siblings) {
        witness.push_elements(&[sibling.0]);
    }
}

/// `por_no_challenge_input`, whose index bits and siblings are already allocated. Returns the root.
pub(crate) fn climb(witness: &mut Witness, hash: Hash, leaf: Scalar, steps: &[Step]) -> Scalar {
    steps.iter().fold(leaf, |node, step| parent(witness, hash, node, step))
}

pub(crate) fn hash_children(witness: &mut Witness, hash: Hash, children: &[Scalar]) -> Scalar {
    match hash {
        Hash::Sha256 => sha256::node(witness, children),
        Hash::Poseidon => poseidon::hash(witness, children),
    }
}

/// `insert`, and then the hash of the result. The step has an arity of 2 or 8.
fn parent(witness: &mut Witness, hash: Hash, node: Scalar, step: &Step) -> Scalar {
    // What stands at `position` if the node goes in at `index`.
    let child = |index: usize, position: usize| match position == index {
        true => node,
        false => step.siblings[position - usize::from(position > index)].0,
    };
    let children: Vec<Scalar> =
        (0..=step.siblings.len()).map(|position| child(step.index, position)).collect();
    if children.len() == 2 {
        witness.push_elements(&children);
        return hash_children(witness, hash, &children);
    }

    // For eight children, each position is a chain of selections that looks at one more bit of the
    // index each time. So a link is the child for an index whose other bits are the position's own.
    // At the ends of each half of four, a NOR or an AND of the low two bits replaces the first link.
    let low = step.index % 4;
    witness.push_bits(u64::from(low == 0) | u64::from(low == 3) << 1, 2);
    for position in 0..8 {
        let masks: &[usize] = if matches!(position % 4, 1 | 2) { &[1, 3, 7] } else { &[3, 7] };
        for mask in masks {
            witness.push_elements(&[child((step.index & mask) | (position & !mask), position)]);
        }
    }
    hash_children(witness, hash, &children)
}

/// `select`: halves `choices` by each bit of `index`, from the top.
pub(crate) fn select(witness: &mut Witness, mut choices: &[Scalar], index: usize) -> Scalar {
    while choices.len() > 1 {
        let half = choices.len() / 2;
        choices = &choices[index & half..][..half];
        witness.push_elements(choices);
    }
    choices[0]
}
