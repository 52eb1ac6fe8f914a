//! Joins the scheduler to `cuzk-gpu`, for a circuit of your own. Each job proves several statements, which are its
//! partitions. Their witnesses are made while the device proves others, and the device takes them in batches.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cuzk_core::{Config, Device, Engine, Fault, Job, Plan, Terms};
use cuzk_gpu::bellperson::groth16::{self, PreparedVerifyingKey, Proof};
use cuzk_gpu::bellperson::{Circuit, ConstraintSystem, SynthesisError};
use cuzk_gpu::blstrs::{Bls12, Scalar};
use cuzk_gpu::cuzk_synth::{CompiledCircuit, Witness};
use cuzk_gpu::{Blinding, Error, Key, LoadedCircuit, Options, ProofInput, Prover};

/// The prover knows a number whose product with its successor is twice the public input.
#[derive(Clone, Copy)]
struct Triangle(u64);

impl Circuit<Scalar> for Triangle {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let side = cs.alloc(|| "side", || Ok(Scalar::from(self.0)))?;
        let sum = cs.alloc_input(|| "sum", || Ok(Scalar::from(self.0 * (self.0 + 1) / 2)))?;
        cs.enforce(|| "sum", |lc| lc + side, |lc| lc + side + CS::one(), |lc| lc + sum + sum);
        Ok(())
    }
}

struct Sums {
    statements: Vec<Triangle>,
    verifier: Arc<PreparedVerifyingKey<Bls12>>,
}

impl Job for Sums {
    // The device below holds the only key for good. With more keys than fit, name them here and add a `KeyStore`.
    type Key = ();
    type Work = Witness;
    type Output = Proof<Bls12>;
    type Error = Error;

    fn terms(&self) -> Terms<()> {
        Terms::new(())
    }

    fn check(&self) -> Result<Plan, Error> {
        let witness_bytes = 3 * size_of::<Scalar>() as u64;
        Ok(Plan::new(self.statements.len(), witness_bytes))
    }

    fn synthesize(&self, partition: usize) -> Result<Witness, Error> {
        let mut witness = Witness::new();
        witness.generate(self.statements[partition])?;
        Ok(witness)
    }

    fn verify(&self, _: usize, witness: &Witness, proof: &Proof<Bls12>) -> Result<bool, Error> {
        Ok(groth16::verify_proof(&self.verifier, proof, &witness.inputs()[1..]).unwrap_or(false))
    }
}

struct Card {
    prover: Prover,
    key: Key,
    circuit: LoadedCircuit,
}

/// Tells the engine who is at fault.
fn fault(error: Error) -> Fault<Error> {
    match error {
        Error::CardMemory { .. } => Fault::Full(error),
        Error::Cuda { .. } | Error::Unverified => Fault::Device(error),
        Error::Poisoned { .. } => Fault::Fatal(error),
        _ => Fault::Job(error),
    }
}

impl Device<Sums> for Card {
    fn prove(&self, _: &Sums, witness: &Witness) -> Result<Proof<Bls12>, Fault<Error>> {
        let proved =
            self.prover.prove_compiled(&self.key, &self.circuit, witness, &Blinding::random());
        Ok(proved.map_err(fault)?.0)
    }

    fn batch_size(&self, (): ()) -> usize {
        4
    }

    /// After a job's fault the engine proves the partitions singly, so that the error falls on its own job.
    fn prove_batch(
        &self,
        batch: &[(&Sums, &Witness)],
        _stop: &AtomicBool,
    ) -> Result<Vec<Proof<Bls12>>, Fault<Error>> {
        let blindings = Vec::from_iter(batch.iter().map(|_| Blinding::random()));
        let inputs = batch.iter().map(|(_, witness)| ProofInput::Compiled(&self.circuit, witness));
        let outcomes = self.prover.prove_batch(&self.key, &Vec::from_iter(inputs.zip(&blindings)));
        outcomes.and_then(Result::from_iter).map_err(fault)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let rng = &mut cuzk_gpu::rand::rngs::OsRng;
    let parameters = groth16::generate_random_parameters::<Bls12, _, _>(Triangle(0), rng)?;
    let verifier = Arc::new(groth16::prepare_verifying_key(&parameters.vk));

    let prover = Prover::open(Options::default())?;
    let key = prover.import_key(&parameters)?;
    let circuit = prover.load_circuit(Arc::new(CompiledCircuit::record(Triangle(0))?))?;
    let card = Arc::new(Card { prover, key, circuit });
    let engine = Engine::start(Config::default(), Arc::new(()), vec![card])?;

    let submit = |sides: std::ops::Range<u64>| {
        engine
            .submit(Sums { statements: sides.map(Triangle).collect(), verifier: verifier.clone() })
    };
    for ticket in [submit(0..10)?, submit(10..16)?] {
        println!("{} verified proofs", ticket.wait()?.outputs.len());
    }
    Ok(())
}
