//! Development keys. They are insecure: their seed is all that it takes to forge a proof.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bellperson::groth16::aggregate::setup_fake_srs;
use blstrs::Bls12;
use cuzk_gpu::internal::{DiskFile, KeyLayout, KeySource};
use cuzk_gpu::{KeyProblem, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;
use rand::SeedableRng;

use super::circuits::compiled_circuit;
use super::derivation::derivation_advice;
use super::files::{FileKeys, KeyFiles, derived_name, derived_path};
use super::provider::{FileVersion, KeyProvider, Offer};
use crate::config::DerivedKeys;
use crate::statement::aggregate::{MOST_PROOFS, SRS_FILE};
use crate::{CircuitId, Config, Error, Kind};

/// Keys above this size are made again and not kept: a card is faster than a disk.
const LARGEST_KEPT_KEY: usize = 4 << 30;

/// For benchmarks: takes any key that is in the directory, and makes those that are not from a seed. A key
/// without a derived file is derived from its trapdoor.
pub(super) struct DevelopmentKeys {
    files: FileKeys,
    seed: u64,
    /// Held while a key is made, so that two devices do not write the same file.
    making: Mutex<()>,
}

impl DevelopmentKeys {
    pub(super) fn new(config: &Config, seed: u64) -> Self {
        let files = FileKeys(Config { allow_dev_keys: true, ..config.clone() });
        Self { files, seed, making: Mutex::default() }
    }

    fn config(&self) -> &Config {
        &self.files.0
    }

    /// What the files offer, unless the key has none.
    fn in_files(&self, prover: &Prover, circuit: CircuitId) -> Result<Option<Offer>, Error> {
        let files = KeyFiles::new(&self.config().params_dir, circuit)?;
        files.params.exists().then(|| self.files.check(prover, circuit)).transpose()
    }

    fn derives_from_trapdoor(&self, prover: &Prover, circuit: CircuitId) -> bool {
        let tuning = &self.config().tuning;
        match tuning.derived_keys {
            DerivedKeys::Always => true,
            DerivedKeys::Never => false,
            // On the CPU it would take longer than it saves, and the result has no file to stream from.
            DerivedKeys::Auto => {
                prover.card().is_some()
                    && !tuning.keys_from_file
                    && derivation_advice(circuit).is_some()
            }
        }
    }
}

impl KeyProvider for DevelopmentKeys {
    fn check(&self, prover: &Prover, circuit: CircuitId) -> Result<Offer, Error> {
        let has_derived = self.derives_from_trapdoor(prover, circuit);
        Ok(match self.in_files(prover, circuit)? {
            Some(offer) if offer.derived.is_some() || !has_derived => offer,
            _ => Offer { is_in_files: false, derived: has_derived.then(FileVersion::default) },
        })
    }

    fn proving_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error> {
        let _making = self.making.lock();
        let files = KeyFiles::new(&self.config().params_dir, circuit)?;
        let key = if files.params.exists() {
            self.files.proving_key(prover, circuit, compiled)?
        } else {
            let key = KeySource::development(compiled, self.seed, prover.manager().progress())?;
            if key.layout().bytes() <= LARGEST_KEPT_KEY {
                write_params(prover, &files, &key)?;
                self.files.proving_key(prover, circuit, compiled)?
            } else {
                key
            }
        };
        write_verifier_files(&files, circuit, &key, self.seed)?;
        Ok(key)
    }

    fn derived_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error> {
        let in_files = self.in_files(prover, circuit)?;
        if in_files.is_some_and(|offer| offer.derived.is_some()) {
            return self.files.derived_key(prover, circuit, compiled);
        }
        let is_kept = in_files.is_some() || KeyLayout::of(compiled).bytes() <= LARGEST_KEPT_KEY;
        let kept = is_kept.then(|| self.proving_key(prover, circuit, compiled)).transpose()?;
        let _making = self.making.lock();
        let key = prover.manager().derived_development_key(compiled, self.seed)?;
        if kept.is_some_and(|kept| kept.verifying_key() != key.verifying_key()) {
            let path = derived_path(self.config(), circuit);
            let problem = KeyProblem::Foreign("the key in use was not made from the seed".into());
            return Err(cuzk_gpu::Error::KeyFile { path, problem }.into());
        }
        write_verifier_files(
            &KeyFiles::new(&self.config().params_dir, circuit)?,
            circuit,
            &key,
            self.seed,
        )?;
        Ok(key)
    }

    fn aggregation_key(&self) -> Result<(DiskFile, PathBuf), Error> {
        write_aggregation_key(&self.config().params_dir.join(SRS_FILE), self.seed)?;
        self.files.aggregation_key()
    }
}

/// Makes a circuit's key from `seed`, and writes its `.params` and `.vk` into `dir`. For PoRep it adds the
/// aggregation key, unless that is there. No file is overwritten. Returns the circuit's two files.
pub fn write_development_keys(
    prover: &Prover,
    circuit: CircuitId,
    seed: u64,
    dir: &Path,
    state_dir: &Path,
) -> Result<[PathBuf; 2], Error> {
    let files = KeyFiles::new(dir, circuit)?;
    refuse_to_overwrite(&files.params)?;
    refuse_to_overwrite(&files.vk)?;
    fs::create_dir_all(dir).map_err(Error::file(dir))?;
    let compiled = compiled_circuit(state_dir, circuit)?;
    let key = KeySource::development(&compiled, seed, prover.manager().progress())?;
    write_params(prover, &files, &key)?;
    write_verifier_files(&files, circuit, &key, seed)?;
    Ok([files.params, files.vk])
}

/// Writes into `dir` the file that deriving would make of a circuit's key from `seed`, and returns its path. It
/// takes seconds, since it knows the trapdoor. No file is overwritten.
pub fn write_trapdoor_derivation(
    prover: &Prover,
    circuit: CircuitId,
    seed: u64,
    dir: &Path,
    state_dir: &Path,
) -> Result<PathBuf, Error> {
    let path = dir.join(derived_name(circuit));
    refuse_to_overwrite(&path)?;
    fs::create_dir_all(dir).map_err(Error::file(dir))?;
    let compiled = compiled_circuit(state_dir, circuit)?;
    let key = prover.manager().derived_development_key(&compiled, seed)?;
    create(&path, |out| {
        let file = out.get_ref().try_clone()?;
        prover.manager().write_derived_key(&key, &compiled, file, &path).map_err(io::Error::other)
    })?;
    Ok(path)
}

fn refuse_to_overwrite(path: &Path) -> Result<(), Error> {
    let problem = "is already there, and is never overwritten".into();
    if path.exists() { Err(Error::Key { path: path.into(), problem }) } else { Ok(()) }
}

fn write_params(prover: &Prover, files: &KeyFiles, key: &KeySource) -> Result<(), Error> {
    create(&files.params, |out| prover.manager().write_key(key, out).map_err(io::Error::other))
}

/// Writes whichever of the files that the stock verifier reads are missing.
fn write_verifier_files(
    files: &KeyFiles,
    circuit: CircuitId,
    key: &KeySource,
    seed: u64,
) -> Result<(), Error> {
    if !files.vk.exists() {
        create(&files.vk, |out| key.verifying_key().write(out))?;
    }
    match circuit.kind {
        Kind::PoRep => write_aggregation_key(&files.vk.with_file_name(SRS_FILE), seed),
        _ => Ok(()),
    }
}

/// Writes a key for SnarkPack, unless the file is there.
fn write_aggregation_key(path: &Path, seed: u64) -> Result<(), Error> {
    if path.exists() {
        return Ok(());
    }
    let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(seed);
    rng.set_stream(1);
    let written = create(path, |out| setup_fake_srs::<Bls12, _>(&mut rng, MOST_PROOFS).write(out));
    // Another job may have been quicker.
    if path.exists() { Ok(()) } else { written }
}

/// Makes a new file that appears whole or not at all.
fn create(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<(), Error> {
    let write = || {
        let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(dir)?;
        let file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(dir)?;
        let mut out = BufWriter::new(file.as_file());
        fill(&mut out)?;
        out.flush()?;
        drop(out);
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        Ok(())
    };
    write().map_err(Error::file(path))
}
