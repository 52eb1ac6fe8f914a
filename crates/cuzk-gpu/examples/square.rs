//! Proves with bellperson's parameters, and verifies with bellperson.

use cuzk_gpu::bellperson::gadgets::num::AllocatedNum;
use cuzk_gpu::bellperson::{Circuit, ConstraintSystem, SynthesisError, groth16};
use cuzk_gpu::blstrs::{Bls12, Scalar};
use cuzk_gpu::{Options, Prover};

struct Square(Option<u64>);

impl Circuit<Scalar> for Square {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = || self.0.map(Scalar::from).ok_or(SynthesisError::AssignmentMissing);
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), root)?;
        root.square(cs.namespace(|| "square"))?.inputize(cs.namespace(|| "input"))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let rng = &mut cuzk_gpu::rand::rngs::OsRng;
    let parameters = groth16::generate_random_parameters::<Bls12, _, _>(Square(None), rng)?;

    let prover = Prover::open(Options::default())?; // The first card, or else the CPU.
    let key = prover.import_key(&parameters)?;
    let proof = prover.create_random_proof(Square(Some(7)), &key)?;

    let verifier = groth16::prepare_verifying_key(&parameters.vk);
    assert!(groth16::verify_proof(&verifier, &proof, &[Scalar::from(49)])?);
    Ok(())
}
