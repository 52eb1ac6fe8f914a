//! The documented items of `cuzk-gpu`.

use std::fmt::Debug;
use std::ops::{AddAssign, DerefMut};
use std::path::{Path, PathBuf};
use std::{fs::File, io, sync::Arc, time::Duration};

use bellperson::groth16::{self, Parameters, Proof, VerifyingKey};
use blstrs::{Bls12, G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_gpu::{
    Assignment, Backend, Bases, Blinding, CardInfo, Error, Key, KeyProblem, LoadedCircuit, Options,
    Pool, PooledBuffer, Progress, ProofInput, Prover, Timings, cards, compile_kernels,
};
use cuzk_synth::{CompiledCircuit, Witness};
use ff::{Field, PrimeField};
use group::{Curve, Group};
use rand::{SeedableRng, rngs::StdRng};

use crate::circuit::Chain;

type Result<T> = std::result::Result<T, Error>;
type Timed = (Proof<Bls12>, Timings);

functions! {
    cards => fn() -> Result<Vec<CardInfo>>;
    compile_kernels => fn(&str, &Path) -> Result<PathBuf>;

    Prover::open => fn(Options) -> Result<Prover>;
    Prover::express => fn(&Prover) -> Result<Prover>;
    Prover::card => fn(&Prover) -> Option<&CardInfo>;
    Prover::free_card_bytes => fn(&Prover) -> Option<usize>;
    Prover::pool => fn(&Prover) -> &Pool;
    Prover::load_key => fn(&Prover, &Path) -> Result<Key>;
    Prover::import_key => fn(&Prover, &Parameters<Bls12>) -> Result<Key>;
    Prover::development_key => fn(&Prover, &CompiledCircuit, u64) -> Result<Key>;
    Prover::assign::<Chain> => fn(&Prover, &Key, Chain) -> Result<Assignment>;
    Prover::prove => fn(&Prover, &Key, &Assignment, &Blinding) -> Result<Timed>;
    Prover::load_circuit => fn(&Prover, Arc<CompiledCircuit>) -> Result<LoadedCircuit>;
    Prover::prove_compiled => fn(&Prover, &Key, &LoadedCircuit, &Witness, &Blinding) -> Result<Timed>;
    Prover::create_proof::<Chain> => fn(&Prover, Chain, &Key, &Blinding) -> Result<Proof<Bls12>>;
    Prover::create_random_proof::<Chain> => fn(&Prover, Chain, &Key) -> Result<Proof<Bls12>>;
    Prover::create_random_proof_batch::<Chain> => fn(&Prover, Vec<Chain>, &Key) -> Result<Vec<Proof<Bls12>>>;
    Prover::prove_batch => fn(&Prover, &Key, &[(ProofInput<'_>, &Blinding)]) -> Result<Vec<Result<Proof<Bls12>>>>;
    Prover::read_key => fn(&Prover, File) -> Result<Key>;
    Prover::load_bases => fn(&Prover, &[G1Affine]) -> Result<Bases<G1Affine>>;
    Prover::msm => fn(&Prover, &Bases<G2Affine>, &[Scalar]) -> Result<G2Projective>;
    Prover::free_memory => fn(&Prover);
    Prover::msm_g1 => fn(&Prover, &[G1Affine], &[Scalar]) -> Result<G1Projective>;
    Prover::msm_g2 => fn(&Prover, &[G2Affine], &[Scalar]) -> Result<G2Projective>;
    Prover::ntt => fn(&Prover, &mut [Scalar]) -> Result<()>;
    Prover::inverse_ntt => fn(&Prover, &mut [Scalar]) -> Result<()>;

    Key::verifying_key => fn(&Key) -> &VerifyingKey<Bls12>;
    Key::domain => fn(&Key) -> usize;
    Key::size_in_bytes => fn(&Key) -> usize;
    Key::write => fn(&Key, Box<dyn io::Write>) -> Result<()>;
    Key::check_circuit => fn(&Key, &CompiledCircuit) -> Result<()>;

    Assignment::a => fn(&Assignment) -> &[Scalar];
    Assignment::b => fn(&Assignment) -> &[Scalar];
    Assignment::witness => fn(&Assignment) -> &Witness;
    LoadedCircuit::compiled => fn(&LoadedCircuit) -> &CompiledCircuit;
    LoadedCircuit::card_bytes => fn(&LoadedCircuit) -> usize;
    Blinding::random => fn() -> Blinding;
    Blinding::new => fn(Scalar, Scalar) -> Blinding;
    Pool::take => fn(&Pool, usize) -> Result<PooledBuffer>;
    Pool::allocated_bytes => fn(&Pool) -> usize;
    Progress::new => fn(Box<dyn Fn(&str, f64) + Send + Sync>) -> Progress;
    Timings::compute => fn(&Timings) -> Duration;
}

fields!(CardInfo {
    ordinal: usize,
    name: String,
    uuid: String,
    arch: String,
    total_bytes: usize,
    ..
});
fields!(Options {
    backend: Backend, cache_dir: Option<PathBuf>, pool_limit: Option<usize>, progress: Progress,
    vram_limit: Option<usize>, ..
});
fields!(Timings {
    upload: Duration,
    lock_wait: Duration,
    matrices: Duration,
    quotient: Duration,
    h_msm: Duration,
    witness_msms: Duration,
    msm_preparation: Duration,
    bit_sums: Duration,
    tail_msms: Duration,
    b_g2: Duration,
    key_stream: Duration,
    assembly: Duration,
    ..
});
variants!(Backend { Auto, Cpu, Gpu(usize); _ });
variants!(Error {
    Synth(cuzk_synth::Error), KeyFile { path: PathBuf, problem: KeyProblem },
    KeyMismatch { what: &'static str, key: usize, circuit: usize }, Unverified, Length(String),
    Unconstrained(usize), ForeignHandle, Unusable(String), Compile(String),
    Cuda { action: &'static str, code: String }, Poisoned { action: &'static str, code: String },
    CardMemory { needed: usize, available: usize }, HostMemory { needed: usize },
    PoolLimit { needed: usize, limit: usize }, Thread(io::Error), Stopped, Write(io::Error); _
});
variants!(KeyProblem {
    Missing, Empty, Truncated { section: &'static str, needed: u64, found: u64 }, Damaged(String),
    Unreadable(io::Error); _
});

traits! {
    [Assignment, Key, Prover]: [Debug + Send + Sync + 'static];
    [Backend, Blinding, CardInfo, Options, Pool, Progress, Timings]: [Clone + Debug + Send + Sync + 'static];
    [LoadedCircuit, PooledBuffer]: [Send + Sync + 'static];
    [Backend, Options, Progress, Timings]: [Default];
    [Backend]: [Copy + Eq];
    [Timings]: [Copy + AddAssign];
    [PooledBuffer]: [DerefMut<Target = [Scalar]>];
    [Error, KeyProblem]: [std::error::Error + Send + Sync + 'static];
    [Error]: [From<cuzk_synth::Error>];
}

fn bytes(proof: &Proof<Bls12>) -> Vec<u8> {
    let mut bytes = Vec::new();
    proof.write(&mut bytes).expect("a vector takes any bytes");
    bytes
}

fn cpu_prover() -> Result<Prover> {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    Prover::open(options)
}

#[test]
fn every_way_to_prove_gives_bellpersons_bytes() -> crate::Outcome {
    let prover = cpu_prover()?;
    let rng = &mut StdRng::seed_from_u64(1);
    let blank = Chain::blank(20);
    let circuit = Chain::new(20, 3);
    let parameters = groth16::generate_random_parameters::<Bls12, _, _>(blank, rng)?;
    let verifier = groth16::prepare_verifying_key(&parameters.vk);
    let r = Scalar::random(&mut *rng);
    let s = Scalar::random(&mut *rng);
    let stock = bytes(&groth16::create_proof(circuit, &parameters, r, s)?);
    let blinding = Blinding::new(r, s);

    let dir = tempfile::tempdir()?;
    let path = dir.path().join("chain.params");
    let missing = prover.load_key(&path);
    assert!(matches!(missing, Err(Error::KeyFile { problem: KeyProblem::Missing, .. })));
    parameters.write(File::create(&path)?)?;

    let matrices = prover.load_circuit(Arc::new(CompiledCircuit::record(blank)?))?;
    let mut witness = Witness::with_buffer(prover.pool().take(32)?);
    witness.generate(circuit)?;
    for key in [prover.import_key(&parameters)?, prover.load_key(&path)?] {
        assert_eq!(bytes(&prover.create_proof(circuit, &key, &blinding)?), stock);
        assert_eq!(bytes(&prover.express()?.create_proof(circuit, &key, &blinding)?), stock);
        assert_eq!(bytes(&prover.prove(&key, &prover.assign(&key, circuit)?, &blinding)?.0), stock);
        assert_eq!(bytes(&prover.prove_compiled(&key, &matrices, &witness, &blinding)?.0), stock);

        let circuits = [3, 4, 5].map(|secret| Chain::new(20, secret));
        let mut proofs = prover.create_random_proof_batch(circuits[..2].to_vec(), &key)?;
        proofs.push(prover.create_random_proof(circuits[2], &key)?);
        assert_eq!(proofs.len(), 3);
        for (circuit, proof) in circuits.iter().zip(&proofs) {
            assert!(groth16::verify_proof(&verifier, proof, circuit.claim.as_slice())?);
        }

        let mut written = Vec::new();
        key.write(&mut written)?;
        assert_eq!(written, std::fs::read(&path)?);
        let unsatisfied = prover.create_random_proof(circuit.false_claim(), &key);
        assert!(matches!(
            unsatisfied,
            Err(Error::Synth(cuzk_synth::Error::Unsatisfied { row: 40 }))
        ));
        let another = prover.create_random_proof(Chain::new(21, 3), &key);
        assert!(matches!(another, Err(Error::KeyMismatch { .. })));
    }
    Ok(())
}

#[test]
fn msms_and_transforms_match_their_definitions() -> crate::Outcome {
    let prover = cpu_prover()?;
    let rng = &mut StdRng::seed_from_u64(1);
    let mut scalars = Vec::from_iter((0..32).map(|_| Scalar::random(&mut *rng)));
    scalars[..3].copy_from_slice(&[Scalar::ZERO, Scalar::ONE, -Scalar::ONE]);
    let g1 = Vec::from_iter((0..32).map(|_| G1Projective::random(&mut *rng).to_affine()));
    let g2 = Vec::from_iter((0..32).map(|_| G2Projective::random(&mut *rng).to_affine()));
    assert_eq!(prover.msm_g1(&g1, &scalars)?, g1.iter().zip(&scalars).map(|(p, k)| p * k).sum());
    assert_eq!(prover.msm_g2(&g2, &scalars)?, g2.iter().zip(&scalars).map(|(p, k)| p * k).sum());
    assert!(matches!(prover.msm_g1(&g1[1..], &scalars), Err(Error::Length(_))));

    let root = Scalar::ROOT_OF_UNITY.pow_vartime([1 << (Scalar::S - 5)]);
    let at = |x: Scalar| scalars.iter().rev().fold(Scalar::ZERO, |sum, term| sum * x + term);
    let mut values = scalars.clone();
    prover.ntt(&mut values)?;
    assert_eq!(values, Vec::from_iter((0..32).map(|power| at(root.pow_vartime([power])))));
    prover.inverse_ntt(&mut values)?;
    assert_eq!(values, scalars);
    Ok(())
}
