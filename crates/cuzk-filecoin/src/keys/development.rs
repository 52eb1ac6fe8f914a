//! Writing development keys. They are insecure: their seed is all that it takes to forge a proof.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bellperson::groth16::aggregate::setup_fake_srs;
use blstrs::Bls12;
use cuzk_gpu::{Key, Prover};
use rand::SeedableRng;

use super::{KeyFiles, compiled_circuit};
use crate::aggregate::{MOST_PROOFS, SRS_FILE};
use crate::{CircuitId, Error, Kind};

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
    if let Some(taken) = [&files.params, &files.vk].into_iter().find(|path| path.exists()) {
        return Err(Error::Key {
            path: taken.clone(),
            problem: "is already there, and is never overwritten".into(),
        });
    }
    fs::create_dir_all(dir).map_err(Error::file(dir))?;
    let key = prover.development_key(&compiled_circuit(state_dir, circuit)?, seed)?;
    write_params(&files, &key)?;
    write_verifier_files(&files, circuit, &key, seed)?;
    Ok([files.params, files.vk])
}

pub(crate) fn write_params(files: &KeyFiles, key: &Key) -> Result<(), Error> {
    create(&files.params, |out| key.write(out).map_err(io::Error::other))
}

/// Writes whichever of the files that the stock verifier reads are missing.
pub(crate) fn write_verifier_files(
    files: &KeyFiles,
    circuit: CircuitId,
    key: &Key,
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

/// Does nothing if the file is there.
pub(crate) fn write_aggregation_key(path: &Path, seed: u64) -> Result<(), Error> {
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
