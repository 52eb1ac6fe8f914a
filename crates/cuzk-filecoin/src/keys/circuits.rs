//! The cache of compiled circuits.

use std::path::{Path, PathBuf};

use cuzk_synth::CompiledCircuit;
use storage_proofs_core::parameter_cache::parameter_id;

use crate::{CircuitId, Error, stock};

/// A circuit's matrices: from the cache in `state_dir`, or else recorded and cached.
pub fn compiled_circuit(state_dir: &Path, circuit: CircuitId) -> Result<CompiledCircuit, Error> {
    CircuitCache::new(state_dir, circuit)?.get()
}

pub(crate) struct CircuitCache {
    circuit: CircuitId,
    path: PathBuf,
    /// The key's identifier, which holds a hash of the circuit's parameters.
    identity: String,
}

impl CircuitCache {
    pub(crate) fn new(state_dir: &Path, circuit: CircuitId) -> Result<Self, Error> {
        let path = state_dir.join("circuits").join(format!("{circuit}.r1cs"));
        Ok(Self { circuit, path, identity: parameter_id(&stock::key_identifier(circuit)?) })
    }

    pub(crate) fn get(&self) -> Result<CompiledCircuit, Error> {
        CompiledCircuit::load(&self.path, &self.identity).map_or_else(|| self.rebuild(), Ok)
    }

    pub(crate) fn forget(&self) {
        std::fs::remove_file(&self.path).ok();
    }

    fn rebuild(&self) -> Result<CompiledCircuit, Error> {
        tracing::info!(circuit = %self.circuit, "compiling the circuit");
        let compiled = stock::compile(self.circuit)?;
        if let Err(error) = compiled.save(&self.path, &self.identity) {
            tracing::warn!(path = %self.path.display(), %error, "cannot cache the compiled circuit");
        }
        Ok(compiled)
    }
}
