//! A key file is refused by name, or is read so that writing it gives the same bytes.
#![no_main]

use std::sync::LazyLock;

use bellperson::gadgets::num::AllocatedNum;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use cuzk_gpu::{Backend, Error, Key, Options, Prover};
use cuzk_synth::CompiledCircuit;

struct Square;

impl Circuit<Scalar> for Square {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        AllocatedNum::alloc(&mut *cs, || Ok(3.into()))?.square(&mut *cs)?.inputize(cs)
    }
}

fn bytes_of(key: &Key) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.write(&mut bytes).unwrap();
    bytes
}

static VALID: LazyLock<(Prover, Vec<u8>)> = LazyLock::new(|| {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    let prover = Prover::open(options).unwrap();
    let bytes =
        bytes_of(&prover.development_key(&CompiledCircuit::record(Square).unwrap(), 1).unwrap());
    (prover, bytes)
});

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let (mut bytes, file) = (VALID.1.clone(), tempfile::NamedTempFile::new().unwrap());
    cuzk_fuzz::edit(&mut bytes, script);
    std::fs::write(&file, &bytes).unwrap();
    match VALID.0.load_key(file.path()) {
        Ok(key) => assert!(bytes.starts_with(&bytes_of(&key))),
        Err(error) => assert!(matches!(error, Error::KeyFile { .. }), "{error}"),
    }
});
