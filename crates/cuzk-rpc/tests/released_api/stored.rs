//! Files that release 0.1.0 wrote for `Chain::blank(10)`, which every later one has to read. Never write them again with
//! newer code.
//!
//! `chain.derived` is what `Prover::derive_key` made of `chain.params`, and `chain.derived.partial` what it had left when
//! it was stopped at about two thirds.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use cuzk_gpu::{Backend, Options, Progress, Prover};
use cuzk_synth::CompiledCircuit;

use crate::circuit::Chain;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released_api/stored").join(name)
}

fn cpu(progress: Progress) -> Result<Prover, cuzk_gpu::Error> {
    let mut options = Options::default();
    (options.backend, options.progress) = (Backend::Cpu, progress);
    Prover::open(options)
}

#[test]
fn a_released_derived_key_gives_a_proof_that_verifies() -> crate::Outcome {
    let (prover, circuit) = (cpu(Progress::default())?, CompiledCircuit::record(Chain::blank(10))?);
    let key = prover.load_derived_key(&path("chain.params"), &circuit, &path("chain.derived"))?;
    let chain = Chain::new(10, 3);
    let proof = prover.create_random_proof(chain, &key)?;
    let verifier = bellperson::groth16::prepare_verifying_key(key.verifying_key());
    assert!(bellperson::groth16::verify_proof(&verifier, &proof, chain.claim.as_slice())?);
    Ok(())
}

#[test]
fn a_released_derivation_goes_on_where_it_was() -> crate::Outcome {
    let dir = tempfile::tempdir()?;
    let (out, partial) =
        (dir.path().join("chain.derived"), dir.path().join("chain.derived.partial"));
    fs::create_dir(&partial)?;
    for file in fs::read_dir(path("chain.derived.partial"))? {
        let file = file?;
        fs::write(partial.join(file.file_name()), fs::read(file.path())?)?;
    }
    let (sender, shares) = mpsc::channel();
    let prover = cpu(Progress::new(move |_, share| _ = sender.send(share)))?;
    prover.derive_key(&path("chain.params"), &CompiledCircuit::record(Chain::blank(10))?, &out)?;
    let first_share = shares.try_iter().find(|&share| share > 0.0);
    assert!(first_share >= Some(0.6), "{first_share:?}");
    assert!(fs::read(out)? == fs::read(path("chain.derived"))?);
    Ok(())
}
