//! What the manual and the examples show, beyond the items of the other modules.

use std::{fs::File, path::Path, sync::Arc, time::Duration};

use bellperson::groth16::{self, Proof};
use blstrs::{Bls12, G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_filecoin::{Kind, Proved, Request, Service, Ticket};
use cuzk_gpu::{Backend, Blinding, Error, Key, LoadedCircuit, Options, ProofInput, Prover};
use cuzk_synth::{CompiledCircuit, Witness};
use filecoin_proofs_api::{
    ChallengeSeed, Commitment, PartitionProofBytes, PartitionSnarkProof, ProverId,
    RegisteredPoStProof, RegisteredUpdateProof,
};
use rand::{SeedableRng, rngs::StdRng};

use crate::circuit::Chain;

type FromProver<T> = Result<T, Error>;
type FromService<T> = Result<T, cuzk_filecoin::Error>;
type Posts = Vec<(RegisteredPoStProof, Vec<u8>)>;

// docs/embedding.md: the re-exported crates, at the versions that it gives.
functions! {
    |same| same => fn(cuzk_gpu::bellperson::SynthesisError) -> bellperson::SynthesisError;
    |same| same => fn(cuzk_gpu::blstrs::Scalar) -> Scalar;
    |same| same => fn(cuzk_gpu::rand::rngs::OsRng) -> rand::rngs::OsRng;
    |same| same => fn(cuzk_gpu::cuzk_synth::Witness) -> Witness;
}

// docs/embedding.md: in place of bellperson.
functions! {
    Prover::read_key => fn(&Prover, File) -> FromProver<Key>;
    Prover::prove_batch
        => fn(&Prover, &Key, &[(ProofInput<'_>, &Blinding)]) -> FromProver<Vec<FromProver<Proof<Bls12>>>>;
    Prover::derive_key => fn(&Prover, &Path, &CompiledCircuit, &Path) -> FromProver<()>;
    Prover::load_derived_key => fn(&Prover, &Path, &CompiledCircuit, &Path) -> FromProver<Key>;
    Prover::free_memory => fn(&Prover);
    |prover, points, scalars| prover.msm(&prover.load_bases(points)?, scalars)
        => fn(&Prover, &[G1Affine], &[Scalar]) -> FromProver<G1Projective>;
    |prover, points, scalars| prover.msm(&prover.load_bases(points)?, scalars)
        => fn(&Prover, &[G2Affine], &[Scalar]) -> FromProver<G2Projective>;
    |error| matches!(error, Error::PoolHeld { .. }) => fn(&Error) -> bool;
}
variants!(ProofInput<'static> { Compiled(&'static LoadedCircuit, &'static Witness); _ });

// docs/embedding.md: in place of the Filecoin crates.
functions! {
    // `filecoin-proofs-api` does not export the type of this result.
    |service, proof_type, partitions, comm_r_old, comm_r_new, comm_d_new| service
        .generate_empty_sector_update_proof_with_vanilla(proof_type, partitions, comm_r_old, comm_r_new, comm_d_new)
        .map(|proof| proof.0)
        => fn(&Service, RegisteredUpdateProof, Vec<PartitionProofBytes>, Commitment, Commitment, Commitment)
            -> FromService<Vec<u8>>;
    Service::generate_window_post_with_vanilla
        => fn(&Service, RegisteredPoStProof, &ChallengeSeed, ProverId, &[Vec<u8>]) -> FromService<Posts>;
    Service::generate_single_window_post_with_vanilla
        => fn(&Service, RegisteredPoStProof, &ChallengeSeed, ProverId, &[Vec<u8>], usize)
            -> FromService<PartitionSnarkProof>;
    Service::generate_winning_post_with_vanilla
        => fn(&Service, RegisteredPoStProof, &ChallengeSeed, ProverId, &[Vec<u8>]) -> FromService<Posts>;
    |one, other| one.code() == other.code() => fn(&cuzk_filecoin::Error, &cuzk_filecoin::Error) -> bool;
    cuzk_filecoin::Error::faulty_sectors => fn(&cuzk_filecoin::Error) -> Vec<u64>;
    Ticket::has_ended => fn(&Ticket) -> bool;
    Ticket::ends_within => fn(&Ticket, Duration) -> bool;
}
traits! {
    [Ticket]: [IntoFuture<Output = FromService<Proved>>];
}

/// With a key from a stream and with a derived one, each input gets bellperson's proof or an error of its own.
#[test]
fn batches() -> crate::Outcome {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    let prover = Prover::open(options)?;

    let (blank, circuit) = (Chain::blank(20), Chain::new(20, 3));
    let parameters =
        groth16::generate_random_parameters::<Bls12, _, _>(blank, &mut StdRng::seed_from_u64(1))?;
    let (r, s) = (Scalar::from(5u64), Scalar::from(7u64));
    let (stock, blinding) =
        (groth16::create_proof(circuit, &parameters, r, s)?, Blinding::new(r, s));

    let dir = tempfile::tempdir()?;
    let (key_path, derived_path) =
        (dir.path().join("chain.params"), dir.path().join("chain.derived"));
    parameters.write(File::create(&key_path)?)?;
    let compiled = Arc::new(CompiledCircuit::record(blank)?);
    prover.derive_key(&key_path, &compiled, &derived_path)?;
    let original = prover.read_key(File::open(&key_path)?)?;
    let derived = prover.load_derived_key(&key_path, &compiled, &derived_path)?;

    let matrices = prover.load_circuit(compiled)?;
    let (mut sound, mut unsound) = (Witness::new(), Witness::new());
    sound.generate(circuit)?;
    unsound.generate(circuit.false_claim())?;
    let batch =
        [&unsound, &sound].map(|witness| (ProofInput::Compiled(&matrices, witness), &blinding));
    for key in [original, derived] {
        let outcomes = prover.prove_batch(&key, &batch)?;
        assert!(matches!(
            &outcomes[0],
            Err(Error::Synth(cuzk_synth::Error::Unsatisfied { row: 40 }))
        ));
        assert!(matches!(&outcomes[1], Ok(proof) if *proof == stock));
        prover.free_memory();
    }
    Ok(())
}

/// A ticket can be polled and awaited, and like faults have one class.
#[test]
fn tickets() -> crate::Outcome {
    let dir = tempfile::tempdir()?;
    let service = crate::filecoin::service(dir.path())?;
    let empty = || service.submit(Request::new(Kind::WindowPost, 13));

    let (polled, awaited) = (empty()?, empty()?);
    assert!(polled.ends_within(Duration::from_secs(60)) && polled.has_ended());
    let first = polled.wait().err().ok_or("an empty request was proved")?;
    let second = tokio::runtime::Runtime::new()?.block_on(awaited);
    assert!(second.is_err_and(|second| second.code() == first.code()));
    Ok(())
}
