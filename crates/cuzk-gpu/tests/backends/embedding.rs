//! A prover as a part of another program.

use std::sync::Arc;

use bellperson::groth16::{self, Parameters};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use cuzk_gpu::{Backend, Blinding, Error, KeyProblem, ProofInput, Prover};
use cuzk_synth::{CompiledCircuit, Witness};
use group::{Curve, Group};
use rayon::prelude::*;

use crate::circuits::{Squarings, witness_of};
use crate::stand_in::Claim;

const CLAIM: Claim = Claim { factor: 1, input: 9 };

fn parameters() -> Parameters<Bls12> {
    groth16::generate_random_parameters(CLAIM, &mut crate::rng()).unwrap()
}

pub fn each_input_of_a_batch_has_its_own_result(prover: &Prover) {
    let parameters = parameters();
    let compiled = Arc::new(CompiledCircuit::record(CLAIM).unwrap());
    let dir = tempfile::tempdir().unwrap();
    let [path, derived] = ["key", "derived"].map(|name| dir.path().join(name));
    parameters.write(std::fs::File::create(&path).unwrap()).unwrap();
    prover.derive_key(&path, &compiled, &derived).unwrap();
    let circuit = prover.load_circuit(compiled.clone()).unwrap();

    let false_claim = Claim { input: 10, ..CLAIM };
    let [good, unsatisfied] = [CLAIM, false_claim].map(witness_of);
    let foreign = witness_of(Squarings { start: 2, count: 9 });
    let factors = |index: usize| [3, 5].map(|first| Scalar::from(first + index as u64));
    let blindings: [_; 6] =
        std::array::from_fn(|index| Blinding::new(factors(index)[0], factors(index)[1]));
    for key in [prover.load_key(&path), prover.load_derived_key(&path, &compiled, &derived)] {
        let key = key.unwrap();
        let [assigned, false_assigned] =
            [CLAIM, false_claim].map(|claim| prover.assign(&key, claim).unwrap());
        let inputs = [
            ProofInput::Compiled(&circuit, &foreign),
            ProofInput::Compiled(&circuit, &good),
            ProofInput::Compiled(&circuit, &unsatisfied),
            ProofInput::Assigned(&assigned),
            ProofInput::Assigned(&false_assigned),
            ProofInput::Compiled(&circuit, &good),
        ];
        let outcomes =
            prover.prove_batch(&key, &Vec::from_iter(inputs.into_iter().zip(&blindings))).unwrap();

        for index in [1, 3, 5] {
            let [r, s] = factors(index);
            let expected = groth16::create_proof(CLAIM, &parameters, r, s).unwrap();
            assert_eq!(outcomes[index].as_ref().unwrap(), &expected);
        }
        assert!(
            matches!(outcomes[0], Err(Error::Synth(cuzk_synth::Error::WitnessMismatch { .. }))),
            "{outcomes:?}"
        );
        assert!(matches!(
            outcomes[2],
            Err(Error::Synth(cuzk_synth::Error::Unsatisfied { row: 1 }))
        ));
        assert!(matches!(outcomes[4], Err(Error::Unverified)));
        assert!(prover.prove_batch(&key, &[]).unwrap().is_empty());
    }
}

pub fn a_key_from_a_reader_gives_bellpersons_proof(prover: &Prover) {
    let parameters = parameters();
    let mut bytes = Vec::new();
    parameters.write(&mut bytes).unwrap();
    let key_len = bytes.len();
    bytes.extend(b"next");

    let mut reader = &bytes[..];
    let key = prover.read_key(&mut reader).unwrap();
    assert_eq!(reader, b"next");
    let [r, s] = [3, 5].map(Scalar::from);
    let expected = groth16::create_proof(CLAIM, &parameters, r, s).unwrap();
    assert_eq!(prover.create_proof(CLAIM, &key, &Blinding::new(r, s)).unwrap(), expected);

    let problem = |bytes: &[u8]| match prover.read_key(bytes) {
        Err(Error::KeyFile { problem, .. }) => problem,
        other => panic!("{other:?}"),
    };
    assert!(matches!(problem(&[]), KeyProblem::Empty));
    for len in [1, 864, 870, key_len / 2, key_len - 1] {
        assert!(
            matches!(problem(&bytes[..len]), KeyProblem::Truncated { found, .. } if found == len as u64)
        );
    }
    bytes[key_len - 1] ^= 1;
    assert!(matches!(problem(&bytes), KeyProblem::Damaged(_)));
}

pub fn bases_serve_many_msms(prover: &Prover) {
    let logarithms = [2, 3, 5, 7].map(Scalar::from);
    let g1 = prover
        .load_bases(&logarithms.map(|k| (G1Projective::generator() * k).to_affine()))
        .unwrap();
    let g2 = prover
        .load_bases(&logarithms.map(|k| (G2Projective::generator() * k).to_affine()))
        .unwrap();
    for (len, sum) in [(4, 87), (2, 13), (0, 0)] {
        let scalars = &logarithms[..len];
        assert_eq!(
            prover.msm(&g1, scalars).unwrap(),
            G1Projective::generator() * Scalar::from(sum)
        );
        assert_eq!(
            prover.msm(&g2, scalars).unwrap(),
            G2Projective::generator() * Scalar::from(sum)
        );
    }
    assert!(matches!(prover.msm(&g1, &[Scalar::from(1); 5]), Err(Error::Length(_))));
}

pub fn freed_memory_comes_back_for_the_next_proof(prover: &Prover) {
    let key = prover.import_key(&parameters()).unwrap();
    for _ in 0..2 {
        prover.create_random_proof(CLAIM, &key).unwrap();
        assert!(prover.pool().allocated_bytes() > 0);
        assert_eq!(prover.manager().working_bytes() > 0, prover.card().is_some());
        prover.free_memory();
        assert_eq!((prover.pool().allocated_bytes(), prover.manager().working_bytes()), (0, 0));
    }
}

/// Proves `count` times from a pool of `threads`, all of which are inside the prover at once.
fn prove_in_parallel(prover: &Prover, threads: usize, count: usize) {
    let key = prover.import_key(&parameters()).unwrap();
    let prove = |index| match index % 2 {
        0 => prover.create_random_proof(CLAIM, &key).is_ok(),
        _ => prover.create_random_proof_batch(vec![CLAIM; 2], &key).is_ok(),
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    assert!(pool.install(|| (0..count).into_par_iter().all(prove)));
    assert!((0..count).into_par_iter().all(prove));
}

pub fn proofs_from_rayons_threads_finish(prover: &Prover) {
    prove_in_parallel(prover, 4, 4);
}

#[test]
fn many_proofs_from_rayons_threads_finish_even_if_they_share_one_buffer() {
    for (threads, pool_limit) in [(4, None), (16, None), (16, Some(2 * 4 * size_of::<Scalar>()))] {
        prove_in_parallel(
            &crate::open_with(Backend::Cpu, |options| options.pool_limit = pool_limit),
            threads,
            64,
        );
    }
}

#[test]
fn a_proof_does_not_wait_for_a_buffer_that_its_caller_holds() {
    let prover = crate::open_with(Backend::Cpu, |options| options.pool_limit = Some(300));
    let key = prover.import_key(&parameters()).unwrap();
    let held = Witness::with_buffer(prover.pool().take(2).unwrap());
    let error = prover.create_random_proof(CLAIM, &key).unwrap_err();
    assert!(matches!(error, Error::PoolHeld { needed: 256, held: 64, limit: 300 }), "{error}");
    drop(held);
    prover.create_random_proof(CLAIM, &key).unwrap();
}
