//! The vector `u` that a derived key takes from A's rows.

use std::sync::Arc;

use cuzk_synth::CompiledCircuit;

/// A bit for each row of the domain. A row's scalar for H is zero wherever its A equals that bit and its B is
/// zero. Any bits give the same proof, so they are only a matter of speed.
#[derive(Clone)]
pub(crate) struct Shift(Arc<[u64]>);

impl Shift {
    /// One for the rows `(1 - x)·x = 0`, whose scalars are then zero wherever `x` is.
    pub(crate) fn of(circuit: &CompiledCircuit) -> Self {
        let mut words = circuit.layout().boolean_rows().words().to_vec();
        words.resize(circuit.shape().domain().div_ceil(64), 0);
        Self(words.into())
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub(crate) fn words(&self) -> &[u64] {
        &self.0
    }

    pub(crate) fn get(&self, row: usize) -> bool {
        self.0[row / 64] >> (row % 64) & 1 == 1
    }
}
