//! Keys from Filecoin's parameter directory.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cuzk_gpu::internal::{DiskFile, KeyLayout, KeySource, within};
use cuzk_gpu::{KeyProblem, Prover};
use cuzk_synth::CompiledCircuit;
use storage_proofs_core::parameter_cache::{parameter_id, verifying_key_id};

use super::circuits::compiled_circuit;
use super::digest::check_key_file;
use super::links::check_links;
use super::provider::{FileVersion, KeyProvider, Offer};
use crate::config::DerivedKeys;
use crate::statement::aggregate::SRS_FILE;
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

/// The name of a circuit's derived key.
pub(super) fn derived_name(circuit: CircuitId) -> String {
    format!("{circuit}.derived")
}

/// Where a circuit's derived key is, or would be.
pub fn derived_path(config: &Config, circuit: CircuitId) -> PathBuf {
    let dir = config.derived_dir.clone().unwrap_or_else(|| config.state_dir.join("derived"));
    dir.join(derived_name(circuit))
}

/// The version of a circuit's derived key, or `None` if there is none to use.
pub(crate) fn derived_version(
    config: &Config,
    circuit: CircuitId,
) -> io::Result<Option<FileVersion>> {
    if config.tuning.derived_keys == DerivedKeys::Never {
        return Ok(None);
    }
    let path = derived_path(config, circuit);
    check_links(&path)?;
    match path.metadata() {
        Ok(about) => {
            let changed = (about.ctime(), about.ctime_nsec());
            Ok(Some(FileVersion { inode: about.ino(), len: about.len(), changed }))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The files in a configuration's directories, each checked as that configuration asks.
pub(super) struct FileKeys(pub(super) Config);

impl FileKeys {
    fn trusted(&self, path: PathBuf) -> Result<PathBuf, Error> {
        check_key_file(&path, &self.0)?;
        Ok(path)
    }

    /// A circuit's key file, if it can be trusted.
    pub(super) fn params(&self, circuit: CircuitId) -> Result<PathBuf, Error> {
        let path = key_path(&self.0.params_dir, circuit)?;
        if !self.0.allow_dev_keys {
            self.refuse_unfinished(&path, circuit)?;
        }
        self.trusted(path)
    }

    /// Curio downloads a key in place. Such a file is told by its own counts, which is quicker than hashing it.
    fn refuse_unfinished(&self, path: &Path, circuit: CircuitId) -> Result<(), Error> {
        let opened = KeySource::open_within(path, Some(self.0.disk_patience()));
        let Err(cuzk_gpu::Error::KeyFile { problem: KeyProblem::Truncated { found, .. }, .. }) =
            opened
        else {
            return Ok(());
        };
        let expected = KeyLayout::of(&compiled_circuit(&self.0.state_dir, circuit)?).file_len();
        let problem = format!(
            "is not Filecoin's: it has {found} bytes, and that has {expected}. \
             Wait if it is still being downloaded, or else run `cuzk-daemon fetch`"
        );
        Err(Error::Key { path: path.into(), problem })
    }
}

impl KeyProvider for FileKeys {
    fn check(&self, _: &Prover, circuit: CircuitId) -> Result<Offer, Error> {
        self.params(circuit)?;
        let config = self.0.clone();
        let derived = within(self.0.disk_patience(), move || derived_version(&config, circuit));
        // A file that cannot be looked at is tried too, so that the log says why it is not used.
        Ok(Offer { is_in_files: true, derived: derived.unwrap_or(Some(FileVersion::default())) })
    }

    fn proving_key(
        &self,
        _: &Prover,
        circuit: CircuitId,
        _: &CompiledCircuit,
    ) -> Result<KeySource, Error> {
        Ok(KeySource::open_within(&self.params(circuit)?, Some(self.0.disk_patience()))?)
    }

    fn derived_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error> {
        let original = self.proving_key(prover, circuit, compiled)?;
        Ok(original.with_derived(&derived_path(&self.0, circuit), compiled)?)
    }

    fn aggregation_key(&self) -> Result<(DiskFile, PathBuf), Error> {
        let path = self.trusted(self.0.params_dir.join(SRS_FILE))?;
        let (file, _) =
            DiskFile::open(&path, Some(self.0.disk_patience())).map_err(Error::file(&path))?;
        Ok((file, path))
    }
}
