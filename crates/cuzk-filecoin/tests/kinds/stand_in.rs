//! A circuit that takes the place of one of Filecoin's, whose proofs take half a minute each on a CPU. It has the same
//! public inputs, and any witness satisfies it. With its verifying key, the stock verifier accepts a proof only for
//! the partition that it was made for.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use bellperson::groth16::{Parameters, VerifyingKey, generate_random_parameters};
use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_filecoin::CircuitId;
use cuzk_filecoin::internal::{Statement, key_path};
use cuzk_synth::CompiledCircuit;
use ff::Field;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::stand_in_keys_dir;

/// The constraints are x·1 = x and 1·x = x for each public input, and (the sum of the aux variables)·0 = 0.
#[derive(Clone, Copy)]
pub struct StandIn<'a> {
    /// The public inputs, without the constant one.
    pub inputs: &'a [Scalar],
    /// The number of aux variables, which is at least one.
    pub aux: usize,
}

impl Circuit<Scalar> for StandIn<'_> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for &value in self.inputs {
            let input = cs.alloc_input(|| "input", || Ok(value))?;
            cs.enforce(|| "in A", |lc| lc + input, |lc| lc + CS::one(), |lc| lc + input);
            cs.enforce(|| "in B", |lc| lc + CS::one(), |lc| lc + input, |lc| lc + input);
        }
        let mut sum = LinearCombination::zero();
        for _ in 0..self.aux {
            sum = sum + cs.alloc(|| "aux", || Ok(Scalar::ONE))?;
        }
        cs.enforce(|| "aux", |_| sum, |zero| zero, |zero| zero);
        Ok(())
    }
}

impl StandIn<'_> {
    /// The circuit's key. All aux variables have the same column, and so the same points: the key is made for one of
    /// them, and its points in L and A are repeated.
    pub fn parameters(self) -> Parameters<Bls12> {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let mut parameters: Parameters<Bls12> =
            generate_random_parameters(Self { aux: 1, ..self }, rng).unwrap();
        for section in [&mut parameters.l, &mut parameters.a] {
            let points = Arc::make_mut(section);
            let aux_point = points.pop().unwrap();
            points.extend(std::iter::repeat_n(aux_point, self.aux));
        }
        parameters
    }
}

/// Makes `key` the one with which the stock verifier judges proofs of `circuit`.
pub fn install_verifying_key(circuit: CircuitId, key: &VerifyingKey<Bls12>) {
    let dir = stand_in_keys_dir();
    fs::create_dir_all(&dir).unwrap();
    let path = key_path(&dir, circuit).unwrap().with_extension("vk");
    key.write(File::create(path).unwrap()).unwrap();
}

/// Writes the key and the cached matrices of a stand-in for the circuit of `statement`, where a service finds them if
/// `dir` is both its parameter directory and its state directory.
pub fn write_stand_in(statement: &Statement, dir: &Path) {
    let circuit = StandIn { inputs: statement.public_inputs(0), aux: statement.aux() };
    let parameters = circuit.parameters();
    install_verifying_key(statement.circuit(), &parameters.vk);
    let key_path = key_path(dir, statement.circuit()).unwrap();
    let mut key_file = BufWriter::new(File::create(&key_path).unwrap());
    parameters.write(&mut key_file).unwrap();
    key_file.flush().unwrap();

    let cache_path = dir.join(format!("circuits/{}.r1cs", statement.circuit()));
    let key_name = key_path.file_name().unwrap().to_str().unwrap();
    CompiledCircuit::record(circuit).unwrap().save(&cache_path, key_name).unwrap();
}
