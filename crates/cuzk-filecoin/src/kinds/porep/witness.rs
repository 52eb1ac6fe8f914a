//! The witness of storage-proofs-porep's `StackedCircuit`.

use blstrs::Scalar;
use cuzk_synth::Witness;
use filecoin_proofs::{DRG_DEGREE, EXP_DEGREE};

use super::PoRep;
use super::wire::{Challenge, ColumnProof, Columns};
use crate::base::merkle::{Hash, TreeShape};
use crate::gadgets::path::inclusion;
use crate::gadgets::{poseidon, public, sha256, to_bits};
use crate::kinds::{Fault, ensure};

/// The labels that a node's label in `layer`, counted from 0, is hashed from: its DRG parents' in that
/// layer, and its expander parents' in the one before.
pub(crate) fn parent_labels<C>(
    drg: &[C],
    expander: &[C],
    layer: usize,
    label: impl Fn(&C, usize) -> Scalar,
) -> Vec<Scalar> {
    let expander = if layer == 0 { &[] } else { expander };
    let same_layer = drg.iter().map(|column| label(column, layer));
    same_layer.chain(expander.iter().map(|column| label(column, layer - 1))).collect()
}

impl PoRep {
    /// The roots of trees C and R, which the circuit takes from a partition's first challenge.
    fn roots(&self, partition: usize) -> (Scalar, Scalar) {
        let first = &self.partitions[partition][0];
        (first.replica_column_proofs.c_x.inclusion_proof.root.0, first.comm_r_last_proof.root.0)
    }

    pub(super) fn commitments(&self, partition: usize, witness: &mut Witness) -> Result<(), Fault> {
        let (comm_c, comm_r_last) = self.roots(partition);
        public(witness, self.replica_id);
        to_bits(witness, self.replica_id);
        public(witness, self.comm_d);
        public(witness, self.comm_r);
        witness.push_elements(&[comm_r_last, comm_c]);
        let comm_r = poseidon::hash(witness, &[comm_c, comm_r_last]);
        ensure(comm_r == self.comm_r, "comm_r is not the hash of the roots of trees C and R")
    }

    pub(super) fn challenge(
        &self,
        partition: usize,
        index: usize,
        witness: &mut Witness,
    ) -> Result<(), Fault> {
        let (challenge, (comm_c, comm_r_last)) =
            (&self.partitions[partition][index], self.roots(partition));
        self.check_shape(challenge)?;
        let Columns { c_x, drg_parents, exp_parents } = &challenge.replica_column_proofs;

        let data = challenge.comm_d_proofs.leaf.0;
        witness.push_elements(&[data]);
        let in_tree = inclusion(witness, Hash::Sha256, &challenge.comm_d_proofs, data, self.comm_d);
        ensure(in_tree, "its path in tree D does not lead to comm_d")?;

        for parent in drg_parents.iter().chain(exp_parents) {
            let labels: Vec<Scalar> = parent.column.rows.iter().map(|label| label.0).collect();
            witness.push_elements(&labels);
            let hash = poseidon::hash(witness, &labels);
            let in_tree = inclusion(witness, Hash::Poseidon, &parent.inclusion_proof, hash, comm_c);
            ensure(in_tree, "a parent's column is not in tree C")?;
        }

        let node = challenge.labeling_proofs[0].node;
        witness.push_bits(node, 64);
        witness.push_input(node.into());
        let mut labels = Vec::with_capacity(self.layers);
        for layer in 0..self.layers {
            let parents = parent_labels(drg_parents, exp_parents, layer, |parent, layer| {
                parent.column.rows[layer].0
            });
            parents.iter().for_each(|&parent| to_bits(witness, parent));
            labels.push(sha256::label(witness, self.replica_id, layer as u32 + 1, node, &parents));
        }

        let encoded = labels[self.layers - 1] + data;
        witness.push_elements(&[encoded]);
        let in_tree =
            inclusion(witness, Hash::Poseidon, &challenge.comm_r_last_proof, encoded, comm_r_last);
        ensure(in_tree, "the encoded node is not in tree R")?;

        let hash = poseidon::hash(witness, &labels);
        let in_tree = inclusion(witness, Hash::Poseidon, &c_x.inclusion_proof, hash, comm_c);
        ensure(in_tree, "the challenged node's column is not in tree C")
    }

    fn check_shape(&self, challenge: &Challenge) -> Result<(), Fault> {
        let Columns { c_x, drg_parents, exp_parents } = &challenge.replica_column_proofs;
        let degrees = (drg_parents.len(), exp_parents.len());
        ensure(degrees == (DRG_DEGREE, EXP_DEGREE), "it has the wrong number of parents")?;

        let columns = || drg_parents.iter().chain(exp_parents).chain([c_x]);
        let mut layers =
            columns().map(|proof| proof.column.rows.len()).chain([challenge.labeling_proofs.len()]);
        ensure(layers.all(|count| count == self.layers), "it has the wrong number of layers")?;

        let replica = TreeShape::replica(self.size);
        let paths_fit = TreeShape::data(self.size).fits(&challenge.comm_d_proofs)
            && replica.fits(&challenge.comm_r_last_proof)
            && columns().all(|ColumnProof { inclusion_proof, .. }| replica.fits(inclusion_proof));
        ensure(paths_fit, "a Merkle path does not have the shape of this sector size's tree")
    }
}
