//! Proves a SHA-256 preimage with bellperson and with cuzk, and times both. The argument is its length in
//! bytes: 9900 makes about 2^22 constraints.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::{multipack, sha256::sha256};
use bellperson::groth16::{self, Parameters, Proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{Blinding, Options, Prover};
use cuzk_synth::{CompiledCircuit, Witness};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy)]
struct Preimage<'a>(&'a [u8]);

impl Circuit<Scalar> for Preimage<'_> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let bits = multipack::bytes_to_bits(self.0).into_iter().enumerate().map(|(index, bit)| {
            AllocatedBit::alloc(cs.namespace(|| index.to_string()), Some(bit)).map(Boolean::from)
        });
        let bits = bits.collect::<Result<Vec<_>, _>>()?;
        let digest = sha256(cs.namespace(|| "hash"), &bits)?;
        multipack::pack_into_inputs(cs.namespace(|| "digest"), &digest)
    }
}

type Prove<'a> = &'a dyn Fn() -> Result<Proof<Bls12>, Box<dyn Error>>;

fn main() -> Result<(), Box<dyn Error>> {
    let length: usize = std::env::args().nth(1).map_or(Ok(50), |text| text.parse())?;
    let message = Vec::from_iter((0..length).map(|index| index as u8));
    let inputs =
        multipack::compute_multipacking(&multipack::bytes_to_bits(&Sha256::digest(&message)));
    let circuit = Preimage(&message);

    let prover = Prover::open(Options::default())?;
    let compiled = Arc::new(CompiledCircuit::record(circuit)?);
    println!("{}, on {}", compiled.shape(), prover.card().map_or("the CPU", |card| &card.name));

    // An insecure key stands in for the parameters of a ceremony.
    let mut file = Vec::new();
    prover.development_key(&compiled, 1)?.write(&mut file)?;
    let parameters = Parameters::<Bls12>::read(&file[..], false)?;
    let (key, matrices) = (prover.import_key(&parameters)?, prover.load_circuit(compiled)?);

    let provers: [(&str, Prove<'_>); 3] = [
        ("bellperson", &|| {
            Ok(groth16::create_random_proof(circuit, &parameters, &mut rand::rngs::OsRng)?)
        }),
        ("cuzk", &|| Ok(prover.create_random_proof(circuit, &key)?)),
        ("cuzk, compiled", &|| {
            let mut witness = Witness::new();
            witness.generate(circuit)?;
            Ok(prover.prove_compiled(&key, &matrices, &witness, &Blinding::random())?.0)
        }),
    ];
    let verifier = groth16::prepare_verifying_key(&parameters.vk);
    for (name, prove) in provers {
        let (start, proof) = (Instant::now(), prove()?);
        println!("{name:16}{:.2?}", start.elapsed());
        assert!(groth16::verify_proof(&verifier, &proof, &inputs)?);
    }
    Ok(())
}
