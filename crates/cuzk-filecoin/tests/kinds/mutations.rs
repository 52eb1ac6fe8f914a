//! Random changes to valid requests. Each is refused as bad input, or still has a witness that satisfies
//! the circuit for the request's public inputs: nothing panics, and no device gets an impossible job.

use cuzk_filecoin::internal::{Statement, compiled_circuit};
use cuzk_filecoin::{Error, Request};
use cuzk_synth::Witness;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::bad_input::edit_c1;

fn mutate_bytes(bytes: &mut Vec<u8>, rng: &mut ChaCha8Rng) {
    if bytes.is_empty() {
        return bytes.push(rng.r#gen());
    }
    let (at, byte) = (rng.gen_range(0..bytes.len()), rng.r#gen());
    match rng.gen_range(0..8) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, byte),
        2 => drop(bytes.remove(at)),
        3 => bytes[at..].iter_mut().take(8).for_each(|old| *old = byte),
        _ => bytes[at] ^= 1 << (byte % 8),
    }
}

fn mutate_json(value: &mut Value, rng: &mut ChaCha8Rng) {
    match value {
        Value::Array(items) if !items.is_empty() => match rng.gen_range(0..24) {
            0 => drop(items.pop()),
            1 => items.push(items[0].clone()),
            2 => items.reverse(),
            _ => mutate_json(items.iter_mut().choose(rng).unwrap(), rng),
        },
        Value::Object(fields) if fields.contains_key("vanilla_proofs") && rng.gen_bool(0.8) => {
            mutate_json(&mut fields["vanilla_proofs"], rng);
        }
        Value::Object(fields) => mutate_json(fields.values_mut().choose(rng).unwrap(), rng),
        other => *other = json!([0, 1, 8, 255, u64::MAX][rng.gen_range(0..5)]),
    }
}

fn mutate(request: &mut Request, rng: &mut ChaCha8Rng) {
    let proofs = request.vanilla_proofs.len();
    match rng.gen_range(0..16) {
        0 => request.registered_proof = rng.gen_range(0..25),
        1 => request.partition_index = rng.r#gen(),
        2 => mutate_bytes(&mut request.randomness, rng),
        3 => {
            let commitments =
                [&mut request.comm_r_old, &mut request.comm_r_new, &mut request.comm_d_new];
            mutate_bytes(commitments.into_iter().choose(rng).unwrap(), rng);
        }
        4 if proofs > 0 => drop(request.vanilla_proofs.remove(rng.gen_range(0..proofs))),
        _ if proofs > 0 => mutate_bytes(&mut request.vanilla_proofs[rng.gen_range(0..proofs)], rng),
        5 => mutate_bytes(&mut request.vanilla_proof, rng),
        _ => edit_c1(request, |c1| mutate_json(c1, rng)),
    }
}

fn assert_mutations_are_safe(name: &str, cases: u32) {
    let good = crate::unsealed(name);
    let compiled = compiled_circuit(&crate::state_dir(), good.circuit().unwrap()).unwrap();
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let property = |seed| {
        let mut request = good.clone();
        mutate(&mut request, &mut ChaCha8Rng::seed_from_u64(seed));
        match Statement::new(&request) {
            Err(error) => prop_assert!(matches!(error, Error::Input(_)), "{error}"),
            Ok(statement) => {
                let mut witness = Witness::new();
                statement.witness(0, &mut witness);
                prop_assert_eq!(&witness.inputs()[1..], statement.public_inputs(0));
                compiled.check(&witness)?;
            }
        }
        Ok(())
    };
    TestRunner::new(config).run(&any::<u64>(), property).unwrap();
}

#[test]
fn porep() {
    assert_mutations_are_safe("porep-2k", 100);
}

#[test]
fn snap() {
    assert_mutations_are_safe("snap-2k", 150);
}

#[test]
fn window_post() {
    assert_mutations_are_safe("wpost-2k", 300);
}

#[test]
fn winning_post() {
    assert_mutations_are_safe("winning-2k", 150);
}
