//! Which of Filecoin's files a host needs, which it has, and whether those are sound.

use std::fs;
use std::io;
use std::path::Path;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::internal::{KeySource, within};
use storage_proofs_core::parameter_cache::{PARAMETERS, ParameterMap, SRS_PARAMETERS};

use super::circuits::compiled_circuit;
use super::digest::check_key_file;
use super::files::{FileKeys, KeyFiles};
use super::links::check_links;
use super::provider::KeyProvider;
use crate::statement::aggregate::{Aggregator, MOST_PROOFS, SRS_FILE};
use crate::{CircuitId, Config, Error, Kind};

/// One of a circuit's two key files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPart {
    /// The `.params` file, which a prover needs.
    Proving,
    /// The `.vk` file, which a front and the stock verifier need.
    Verifying,
}

impl KeyPart {
    fn name(self, circuit: CircuitId) -> Result<String, Error> {
        let KeyFiles { params, vk } = KeyFiles::new(Path::new(""), circuit)?;
        let path = match self {
            Self::Proving => params,
            Self::Verifying => vk,
        };
        Ok(path.display().to_string())
    }
}

/// A file that can be downloaded.
#[derive(Clone, Debug)]
pub struct Published {
    /// Its name in the directory of keys.
    pub name: String,
    /// What a gateway serves it under.
    pub cid: String,
    /// The first 32 hex digits of its BLAKE2b-512.
    pub digest: String,
    /// Whether cuzk needs it. Curio needs every `.vk` file, and may be unable to fetch one once it has met cuzk's lock.
    pub is_needed: bool,
}

/// The files with these `parts` of the circuits' keys, in their order; the aggregation key if a PoRep is among them; and
/// all other `.vk` files. They are looked up in the `manifest`, which is a `parameters.json`, or else in Filecoin's own.
pub fn published_files(
    circuits: &[CircuitId],
    parts: &[KeyPart],
    manifest: Option<&Path>,
) -> Result<Vec<Published>, Error> {
    let read = |path| {
        let parsed = fs::read(path).and_then(|json| Ok(serde_json::from_slice(&json)?));
        parsed.map_err(Error::file(path))
    };
    let own: Option<ParameterMap> = manifest.map(read).transpose()?;
    let mut names = Vec::new();
    for &circuit in circuits {
        for part in parts {
            names.push(part.name(circuit)?);
        }
    }
    names.extend(
        circuits.iter().any(|circuit| circuit.kind == Kind::PoRep).then(|| SRS_FILE.into()),
    );
    let (manifest, needed) = (own.as_ref().unwrap_or(&PARAMETERS), names.len());
    let is_other =
        |name: &&String| name.ends_with(".vk") && !name.contains('/') && !names.contains(name);
    names.extend(Vec::from_iter(manifest.keys().filter(is_other).cloned()));
    let look_up = |(index, name): (usize, String)| {
        let listed = manifest.get(&name).or(SRS_PARAMETERS.get(&name));
        let listed = listed.ok_or_else(|| Error::Key {
            path: name.clone().into(),
            problem: "is not in the manifest".into(),
        })?;
        let (cid, digest) = (listed.cid.clone(), listed.digest.clone());
        Ok(Published { name, cid, digest, is_needed: index < needed })
    };
    names.into_iter().enumerate().map(look_up).collect()
}

/// The circuits that have this `part` of their key in the configured directory. A directory that is missing or cannot
/// be searched is an error.
pub fn present_circuits(config: &Config, part: KeyPart) -> Result<Vec<CircuitId>, Error> {
    let names = CircuitId::all().map(|circuit| Ok((circuit, part.name(circuit)?)));
    let names = names.collect::<Result<Vec<_>, Error>>()?;
    let dir = config.params_dir.clone();
    let look = move || {
        check_links(&dir)?;
        if !dir.metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let mut present = Vec::new();
        for (circuit, name) in names {
            present.extend(dir.join(name).try_exists()?.then_some(circuit));
        }
        Ok(present)
    };
    within(config.disk_patience(), look).map_err(Error::file(&config.params_dir))
}

/// The circuits that have this `part` of their key in the configured directory. None is an error.
pub(crate) fn require_any(config: &Config, part: KeyPart) -> Result<Vec<CircuitId>, Error> {
    let circuits = present_circuits(config, part)?;
    if circuits.is_empty() {
        let cause = io::Error::new(io::ErrorKind::NotFound, "there is no key in it");
        return Err(Error::File { path: config.params_dir.clone(), cause });
    }
    Ok(circuits)
}

/// Fails unless a circuit's `.params` file is trusted, and has the sections that the circuit needs.
pub fn check_proving_key(config: &Config, circuit: CircuitId) -> Result<(), Error> {
    let path = FileKeys(config.clone()).params(circuit)?;
    let key = KeySource::open_within(&path, Some(config.disk_patience()))?;
    let fits = key.layout().check_circuit(&compiled_circuit(&config.state_dir, circuit)?);
    fits.map_err(|mismatch| Error::Key {
        path,
        problem: format!("does not fit {circuit} ({mismatch})"),
    })
}

/// Reads a circuit's `.vk` file, if that is trusted.
pub fn read_verifying_key(
    config: &Config,
    circuit: CircuitId,
) -> Result<VerifyingKey<Bls12>, Error> {
    let path = KeyFiles::new(&config.params_dir, circuit)?.vk;
    check_key_file(&path, config)?;
    let own_path = path.clone();
    let bytes = within(config.disk_patience(), move || fs::read(own_path));
    let key = VerifyingKey::read(&bytes.map_err(Error::file(&path))?[..]);
    key.map_err(|error| Error::Key { path, problem: format!("is damaged: {error}") })
}

/// Fails unless the key that aggregates a non-interactive PoRep is there, trusted and readable.
pub fn check_aggregation_key(config: &Config) -> Result<(), Error> {
    let (file, path) = FileKeys(config.clone()).aggregation_key()?;
    Aggregator::load(file, &path, MOST_PROOFS).map(drop)
}
