//! Key files and compiled circuits: finding, trusting and making them.

pub(crate) mod development;
mod digest;

use std::path::{Path, PathBuf};

use cuzk_synth::CompiledCircuit;
use storage_proofs_core::parameter_cache::{parameter_id, verifying_key_id};

use crate::{CircuitId, Error, stock};
pub use development::write_development_keys;
pub use digest::check_key_file;

/// A circuit's two files in a directory.
pub(crate) struct KeyFiles {
    pub(crate) params: PathBuf,
    pub(crate) vk: PathBuf,
}

impl KeyFiles {
    pub(crate) fn new(dir: &Path, circuit: CircuitId) -> Result<Self, Error> {
        let identifier = stock::key_identifier(circuit)?;
        Ok(Self {
            params: dir.join(parameter_id(&identifier)),
            vk: dir.join(verifying_key_id(&identifier)),
        })
    }
}

/// Where a circuit's `.params` file is in `dir`.
pub fn key_path(dir: &Path, circuit: CircuitId) -> Result<PathBuf, Error> {
    Ok(KeyFiles::new(dir, circuit)?.params)
}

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
