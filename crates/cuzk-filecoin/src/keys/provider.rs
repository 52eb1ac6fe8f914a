//! Where a service's keys come from.

use std::path::PathBuf;

use cuzk_gpu::Prover;
use cuzk_gpu::internal::{DiskFile, KeySource};
use cuzk_synth::CompiledCircuit;

use crate::{CircuitId, Error};

/// What a provider has of a circuit's key.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    /// Whether the key is in files, from which it could stream.
    pub(crate) is_in_files: bool,
    /// Whether there is a derived key to try.
    pub(crate) has_derived: bool,
}

/// Supplies the keys that a service proves and aggregates with.
pub(crate) trait KeyProvider: Send + Sync {
    /// Fails unless a circuit's key can be had and trusted. It does not wait for the circuit to compile.
    fn check(&self, prover: &Prover, circuit: CircuitId) -> Result<Offer, Error>;

    /// A circuit's key, for any prover to load. `prover` helps if the key has to be made.
    fn proving_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error>;

    /// A circuit's derived key. If only the derived part is at fault, the error names
    /// [`derived_path`](super::derived_path).
    fn derived_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error>;

    /// The trusted file of SnarkPack's key, and its path.
    fn aggregation_key(&self) -> Result<(DiskFile, PathBuf), Error>;
}
