//! A statement's native witnesses, whole or a few blocks at a time.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use blstrs::Scalar;
use cuzk_gpu::internal::Outline;
use cuzk_synth::Witness;
use ff::Field;

use super::Statement;
use crate::Error;

impl Statement {
    /// Replaces the content of `witness` by a partition's native witness.
    pub fn witness(&self, partition: usize, witness: &mut Witness) {
        // The generators have already run on this input without a fault.
        self.generate(partition, witness);
    }

    /// Makes a partition's [witness](Self::witness), and reports any fault that sampling has missed.
    pub(crate) fn checked_witness(
        &self,
        partition: usize,
        witness: &mut Witness,
    ) -> Result<(), Error> {
        if !self.generate(partition, witness) {
            self.check(usize::MAX)?;
        }
        Ok(())
    }

    /// What a card needs to know of a partition's witness before that is generated. Every block must have its wide
    /// variables where the first has them, as a PoSt's do.
    pub(crate) fn outline(&self, partition: usize) -> Outline {
        let [mut prefix, mut block] = [(); 2].map(|()| Witness::new());
        // The check has run both without a fault.
        self.kind.prefix(partition, &mut prefix).ok();
        self.kind.block(partition, 0, &mut block).ok();
        let mut wide = prefix.wide().clone();
        (0..self.kind.blocks()).for_each(|_| wide.append(block.wide()));
        Outline { inputs: [&[Scalar::ONE], self.public_inputs(partition)].concat(), wide }
    }

    /// Whether a partition's blocks are at least three quarters the request's own, and not padding.
    pub(crate) fn is_mostly_distinct(&self) -> bool {
        4 * self.kind.distinct_blocks() >= 3 * self.kind.blocks()
    }

    /// Appends blocks to a partition's `witness` until it has at least `aux` variables, and reports any fault that
    /// sampling has missed. The witness must be empty, or have been left by this method.
    pub(crate) fn extend_witness(
        &self,
        partition: usize,
        witness: &mut Witness,
        aux: usize,
    ) -> Result<(), Error> {
        let mut is_sound = true;
        if witness.aux_len() == 0 {
            witness.clear();
            is_sound = self.kind.prefix(partition, witness).is_ok();
        }
        let blocks_within = |aux: usize| {
            self.kind.blocks() - self.sizes.aux.saturating_sub(aux) / self.sizes.block_aux
        };
        is_sound &= self.push_blocks(
            partition,
            blocks_within(witness.aux_len())..blocks_within(aux),
            witness,
        );
        if is_sound && self.public_inputs[partition].starts_with(&witness.inputs()[1..]) {
            return Ok(());
        }
        witness.clear();
        self.check(usize::MAX)?;
        Err(Error::internal("a witness has a fault that its check does not find"))
    }

    /// Returns whether the witness is sound.
    fn generate(&self, partition: usize, witness: &mut Witness) -> bool {
        witness.clear();
        let distinct = self.kind.distinct_blocks();
        let mut is_sound = self.kind.prefix(partition, witness).is_ok();
        is_sound &= self.push_blocks(partition, 0..distinct, witness);
        if distinct < self.kind.blocks() {
            let mut last = Witness::new();
            is_sound &= self.kind.block(partition, distinct - 1, &mut last).is_ok();
            witness.push_repeats(&last, self.kind.blocks() - distinct);
        }
        is_sound && witness.inputs()[1..] == self.public_inputs[partition]
    }

    /// Appends a range of a partition's blocks, and returns whether they are sound.
    fn push_blocks(&self, partition: usize, blocks: Range<usize>, witness: &mut Witness) -> bool {
        let is_sound = AtomicBool::new(true);
        witness.push_blocks(blocks.len(), |index, part| {
            let outcome = self.kind.block(partition, blocks.start + index, part);
            is_sound.fetch_and(outcome.is_ok(), Ordering::Relaxed);
        });
        is_sound.into_inner()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::Recipe;

    #[test]
    fn a_witness_in_parts_is_the_whole_one_and_has_its_outline() {
        for circuit in ["wpost-2k", "winning-2k"] {
            let recipe = Recipe { sectors: None, ..Recipe::smallest(circuit.parse().unwrap()) };
            let statement =
                Statement::sampled(&recipe.synthetic_request().unwrap(), None, 1).unwrap();
            let [mut whole, mut in_parts] = [(); 2].map(|()| Witness::new());
            statement.witness(0, &mut whole);
            for aux in [1, 2, statement.aux() / 2, statement.aux() / 2 + 1, statement.aux()] {
                statement.extend_witness(0, &mut in_parts, aux).unwrap();
                assert!((aux..aux + statement.sizes.block_aux).contains(&in_parts.aux_len()));
            }
            assert_eq!(in_parts, whole);
            let outline = statement.outline(0);
            assert_eq!((&outline.inputs[..], &outline.wide), (whole.inputs(), whole.wide()));
        }
    }
}
