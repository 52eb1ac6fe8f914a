use std::sync::Arc;

use bellperson::Circuit;
use bellperson::groth16::{self, Parameters};
use blstrs::{Bls12, Scalar};
use cuzk_gpu::internal::{KeySource, Query};
use cuzk_gpu::{Blinding, Error, Prover};
use cuzk_synth::{CompiledCircuit, Witness};
use ff::Field;

use crate::circuits::{Preimage, Random, Squarings};
use crate::keys::bytes_of;

/// Stock bellperson proves and verifies with our key, and both of our routes give its bytes. So does the
/// key's derived form.
fn assert_same_proof<C: Circuit<Scalar> + Clone + Send>(prover: &Prover, circuit: C) {
    let compiled = Arc::new(CompiledCircuit::record(circuit.clone()).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let bytes = bytes_of(&prover.development_key(&compiled, 1).unwrap());
    std::fs::write(&file, &bytes).unwrap();
    let key = prover.load_key(file.path()).unwrap();

    let [r, s] = [3, 5].map(|k| Scalar::random(crate::rng()).pow_vartime([k]));
    let stock_key = Parameters::<Bls12>::read(&bytes[..], false).unwrap();
    let expected = groth16::create_proof(circuit.clone(), &stock_key, r, s).unwrap();
    let mut witness = Witness::new();
    witness.generate(circuit.clone()).unwrap();
    let verifier = groth16::prepare_verifying_key(&stock_key.vk);
    assert!(groth16::verify_proof(&verifier, &expected, &witness.inputs()[1..]).unwrap());

    let blinding = Blinding::new(r, s);
    let assignment = prover.assign(&key, circuit).unwrap();
    assert_eq!(prover.prove(&key, &assignment, &blinding).unwrap().0, expected);
    let derived = prover.manager().derived_development_key(&compiled, 1).unwrap();
    let loaded = prover.load_circuit(compiled).unwrap();
    for key in [key, prover.manager().load_source(&derived).unwrap()] {
        assert_eq!(prover.prove_compiled(&key, &loaded, &witness, &blinding).unwrap().0, expected);
    }
}

pub fn sha256_proof_equals_bellpersons(prover: &Prover) {
    assert_same_proof(prover, Preimage(*b"cuzk"));
}

pub fn dense_proof_equals_bellpersons(prover: &Prover) {
    assert_same_proof(prover, Squarings { start: 3, count: 2100 });
}

pub fn random_proofs_equal_bellpersons(prover: &Prover) {
    for (seed, rows) in (0..).zip([0, 1, 2, 3, 6, 13, 64, 300]) {
        assert_same_proof(prover, Random { seed, rows });
    }
}

pub fn both_s_and_t_blind_a_proof_without_b_in_g1(prover: &Prover) {
    let circuit = Squarings { start: 3, count: 5 };
    let compiled = CompiledCircuit::record(circuit.clone()).unwrap();
    let source = KeySource::development(&compiled, 1, prover.manager().progress()).unwrap();
    let key = prover.manager().load_source(&source.without(Query::BG1)).unwrap();
    // This call returns only proofs that verify.
    let prove = |blinding| prover.create_proof(circuit.clone(), &key, &blinding).unwrap();
    let with = |s: u64, t: u64| prove(Blinding::rescaling(s.into(), t.into()));
    let bare = prove(Blinding::new(Scalar::ZERO, Scalar::ZERO));

    // t alone moves A over the whole group, and then s moves B over the whole group whatever A is.
    let delta = key.verifying_key().delta_g2;
    for (s, t) in [(0, 1), (0, 5), (3, 1), (3, 5)] {
        let proof = with(s, t);
        assert_eq!(proof.a * Scalar::from(t), bare.a.into());
        assert_eq!((delta * Scalar::from(s) + bare.b) * Scalar::from(t), proof.b.into());
    }

    // Random factors use both: without t, A would be the bare one, and without s, C would.
    let [first, second] = [(); 2].map(|()| prove(Blinding::random()));
    for (one, other) in [(&first, &bare), (&second, &bare), (&first, &second)] {
        assert!(one.a != other.a && one.b != other.b && one.c != other.c);
    }
}

pub fn concurrent_workers_get_their_own_proofs(prover: &Prover) {
    let express = &prover.express().unwrap();
    std::thread::scope(|scope| {
        for (count, lane) in [(20, prover), (20, express), (150, prover)] {
            scope.spawn(move || {
                let compiled = CompiledCircuit::record(Squarings { start: 0, count }).unwrap();
                let key = prover.development_key(&compiled, 2).unwrap();
                let verifier = groth16::prepare_verifying_key(key.verifying_key());
                for start in 2..5 {
                    let assignment = prover.assign(&key, Squarings { start, count }).unwrap();
                    let (proof, _) = lane.prove(&key, &assignment, &Blinding::random()).unwrap();
                    if start == 3 {
                        lane.manager().free_working_memory();
                    }
                    let result = (0..count).fold(Scalar::from(start), |x, _| x.square());
                    assert!(groth16::verify_proof(&verifier, &proof, &[result]).unwrap());
                }
            });
        }
    });
    // Nine proofs, and at most one buffer for each thread.
    assert!(prover.pool().allocated_bytes() <= 2 * 32 * (32 + 32 + 256));
}

pub fn a_key_for_another_circuit_is_refused(prover: &Prover) {
    let circuit = |count| Squarings { start: 3, count };
    let compiled = Arc::new(CompiledCircuit::record(circuit(10)).unwrap());
    let key = prover.development_key(&compiled, 1).unwrap();
    let blinding = Blinding::random();

    let too_long = prover.assign(&key, circuit(20));
    assert!(matches!(too_long, Err(Error::KeyMismatch { what: "rows", key: 16, circuit: 23 })));
    let near_miss = prover.prove(&key, &prover.assign(&key, circuit(9)).unwrap(), &blinding);
    assert!(matches!(near_miss, Err(Error::KeyMismatch { key: 11, circuit: 10, .. })));

    let loaded = prover.load_circuit(compiled).unwrap();
    let empty = prover.prove_compiled(&key, &loaded, &Witness::new(), &blinding);
    assert!(matches!(empty, Err(Error::Synth(cuzk_synth::Error::WitnessMismatch { .. }))));
}

pub fn the_calls_for_one_proof_return_none_that_is_invalid(prover: &Prover) {
    let circuit = |start| Squarings { start, count: 10 };
    let compiled = Arc::new(CompiledCircuit::record(circuit(3)).unwrap());
    let key = prover.development_key(&compiled, 1).unwrap();
    let loaded = prover.load_circuit(compiled).unwrap();
    let assignment = prover.assign(&key, circuit(3)).unwrap();
    let blinding = Blinding::random();
    // This key has the right lengths, and another key's H and L.
    let [own, other] =
        [1, 2].map(|seed| prover.manager().derived_development_key(loaded.compiled(), seed));
    let wrong = own.unwrap().with_derived_from(&other.unwrap()).unwrap();
    let wrong = prover.manager().load_source(&wrong).unwrap();
    for (key, verifies) in [(key, true), (wrong, false)] {
        let compiled = prover.prove_compiled(&key, &loaded, assignment.witness(), &blinding);
        for outcome in [prover.prove(&key, &assignment, &blinding), compiled] {
            assert!(matches!((outcome, verifies), (Ok(_), true) | (Err(Error::Unverified), false)));
        }
    }
}
