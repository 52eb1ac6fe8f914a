//! Proves batches from rayon's threads and from async code.

use std::sync::Arc;

use cuzk_gpu::bellperson::{Circuit, ConstraintSystem, SynthesisError, groth16};
use cuzk_gpu::blstrs::{Bls12, Scalar};
use cuzk_gpu::cuzk_synth::{CompiledCircuit, Witness};
use cuzk_gpu::{Blinding, Error, Key, LoadedCircuit, Options, ProofInput, Prover};
use rayon::prelude::*;

struct Square(u64);

impl Circuit<Scalar> for Square {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = cs.alloc(|| "root", || Ok(Scalar::from(self.0)))?;
        let square = cs.alloc_input(|| "square", || Ok(Scalar::from(self.0 * self.0)))?;
        cs.enforce(|| "square", |lc| lc + root, |lc| lc + root, |lc| lc + square);
        Ok(())
    }
}

struct Squares {
    prover: Prover,
    key: Key,
    circuit: LoadedCircuit,
    verifier: groth16::PreparedVerifyingKey<Bls12>,
}

impl Squares {
    /// Proves two squares as one batch, and has bellperson verify them.
    fn prove_pair(&self, first_root: u64) -> Result<(), Error> {
        let roots = [first_root, first_root + 1];
        let mut witnesses = roots.map(|_| Witness::new());
        for (witness, root) in witnesses.iter_mut().zip(roots) {
            witness.generate(Square(root))?;
        }
        let blindings = roots.map(|_| Blinding::random());
        let inputs = witnesses.iter().map(|witness| ProofInput::Compiled(&self.circuit, witness));
        let proofs = self.prover.prove_batch(&self.key, &Vec::from_iter(inputs.zip(&blindings)))?;
        assert_eq!(proofs.len(), roots.len());
        for (proof, root) in proofs.into_iter().zip(roots) {
            let square = Scalar::from(root * root);
            assert!(matches!(groth16::verify_proof(&self.verifier, &proof?, &[square]), Ok(true)));
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    assert_eq!(cudarc::driver::sys::CUDA_VERSION, 12080);
    let rng = &mut cuzk_gpu::rand::rngs::OsRng;
    let parameters = groth16::generate_random_parameters::<Bls12, _, _>(Square(0), rng)?;
    let prover = Prover::open(Options::default())?;
    let squares = Arc::new(Squares {
        key: prover.import_key(&parameters)?,
        circuit: prover.load_circuit(Arc::new(CompiledCircuit::record(Square(0))?))?,
        verifier: groth16::prepare_verifying_key(&parameters.vk),
        prover,
    });

    (0..16).into_par_iter().try_for_each(|root| squares.prove_pair(root))?;

    let tasks = Vec::from_iter((0..4).map(|root| {
        let squares = squares.clone();
        tokio::task::spawn_blocking(move || squares.prove_pair(root))
    }));
    for task in tasks {
        task.await??;
    }
    println!("40 proofs on {}", squares.prover.card().map_or("the CPU", |card| &card.name));
    Ok(())
}
