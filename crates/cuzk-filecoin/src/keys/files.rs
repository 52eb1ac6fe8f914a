//! Keys from Filecoin's parameter directory.

use std::path::{Path, PathBuf};

use cuzk_gpu::Prover;
use cuzk_gpu::internal::KeySource;
use cuzk_synth::CompiledCircuit;
use storage_proofs_core::parameter_cache::{parameter_id, verifying_key_id};

use super::digest::check_key_file;
use super::provider::KeyProvider;
use crate::aggregate::SRS_FILE;
use crate::{CircuitId, Config, Error, stock};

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

/// The files in a configuration's `params_dir`, each checked as that configuration asks.
pub(super) struct FileKeys(pub(super) Config);

impl FileKeys {
    fn trusted(&self, path: PathBuf) -> Result<PathBuf, Error> {
        check_key_file(&path, &self.0)?;
        Ok(path)
    }

    /// A circuit's key file, if it can be trusted.
    pub(super) fn params(&self, circuit: CircuitId) -> Result<PathBuf, Error> {
        self.trusted(key_path(&self.0.params_dir, circuit)?)
    }
}

impl KeyProvider for FileKeys {
    fn check(&self, circuit: CircuitId) -> Result<bool, Error> {
        self.params(circuit).map(|_| true)
    }

    fn proving_key(
        &self,
        _: &Prover,
        circuit: CircuitId,
        _: &CompiledCircuit,
    ) -> Result<KeySource, Error> {
        Ok(KeySource::open(&self.params(circuit)?)?)
    }

    fn aggregation_key(&self) -> Result<PathBuf, Error> {
        self.trusted(self.0.params_dir.join(SRS_FILE))
    }
}
