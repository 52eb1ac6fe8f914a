//! Where a service's keys come from.

use std::path::PathBuf;

use cuzk_gpu::Prover;
use cuzk_gpu::internal::KeySource;
use cuzk_synth::CompiledCircuit;

use crate::{CircuitId, Error};

/// Supplies the keys that a service proves and aggregates with.
pub(crate) trait KeyProvider: Send + Sync {
    /// Fails unless a circuit's key can be had and trusted, and says whether it is in a file. It does not wait
    /// for the circuit to compile.
    fn check(&self, circuit: CircuitId) -> Result<bool, Error>;

    /// A circuit's key, for any prover to load. `prover` helps if the key has to be made.
    fn proving_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error>;

    /// The trusted file of SnarkPack's key.
    fn aggregation_key(&self) -> Result<PathBuf, Error>;
}
