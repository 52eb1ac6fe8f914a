//! Compiled circuits against the stock ones, and against what they were when these tests were written.

use std::sync::Arc;

use blstrs::Scalar;
use cuzk_filecoin::internal::{Statement, compiled_circuit};
use cuzk_gpu::{Backend, Blinding, Options, Prover};
use cuzk_synth::{Buffers, CompiledCircuit, Densities, Matrix, Shape, Witness};
use ff::Field;

use crate::unsealed;

/// Never from a cache, which would hide a change in the Filecoin crates.
fn compile(circuit: &str) -> CompiledCircuit {
    compiled_circuit(tempfile::tempdir().unwrap().path(), circuit.parse().unwrap()).unwrap()
}

/// A value that any change to any matrix changes.
fn fingerprint(circuit: &CompiledCircuit) -> String {
    let weights = |first: usize, out: &mut [Scalar]| {
        out.iter_mut()
            .zip(first as u64..)
            .for_each(|(weight, row)| *weight = Scalar::from(row + 2).square());
    };
    let (sums, point) = (
        circuit.layout().column_sums([Matrix::A, Matrix::B, Matrix::C], weights),
        Scalar::from(0x1234_5678_9abc),
    );
    let value = sums.iter().flatten().fold(Scalar::ZERO, |value, sum| value * point + sum);
    hex::encode(&value.to_bytes_le()[..8])
}

fn assert_matches_stock(name: &str, constraints: usize, expected: &str) {
    let (compiled, statement) = (compile(name), Statement::new(&unsealed(name)).unwrap());
    let shape = compiled.shape();
    assert_eq!(shape.rows - shape.inputs, constraints);
    // The service budgets a partition by this before its circuit is compiled.
    assert_eq!(shape.aux.next_power_of_two(), shape.domain());

    let [mut a, mut b, mut c, mut ours] = [(); 4].map(|()| vec![Scalar::ZERO; shape.rows]);
    let (mut stock, mut densities, mut native) =
        (Witness::new(), Densities::default(), Witness::new());
    let buffers = Buffers {
        a: &mut a,
        b: &mut b,
        c: Some(&mut c),
        witness: &mut stock,
        densities: &mut densities,
    };
    assert_eq!(
        cuzk_synth::synthesize(statement.stock_circuit(0).unwrap(), buffers).unwrap(),
        shape
    );
    assert!(&densities == compiled.densities());
    statement.witness(0, &mut native);
    for (matrix, rows) in [(Matrix::A, a), (Matrix::B, b), (Matrix::C, c)] {
        compiled.evaluate(matrix, &native, &mut ours).unwrap();
        assert!(ours == rows, "{matrix:?}");
    }
    compiled.check(&native).unwrap();
    assert_eq!(fingerprint(&compiled), expected, "a Filecoin crate has changed {name}");
}

#[test]
fn porep_2kib() {
    assert_matches_stock("porep-2k", 2_687_921, "0f1c3babe871d9f7");
}

#[test]
fn snap_2kib() {
    assert_matches_stock("snap-2k", 1_705_039, "fd4ea356f8d88a16");
}

#[test]
fn window_post_2kib() {
    assert_matches_stock("wpost-2k", 21_866, "5bb0529d68fe7598");
}

#[test]
fn winning_post_2kib() {
    assert_matches_stock("winning-2k", 90_750, "578d316248073750");
}

#[test]
fn winning_post_32gib() {
    assert_matches_stock("winning-32g", 370_590, "0c8c35fc68655831");
}

#[test]
fn full_size_circuits_have_the_lengths_of_the_published_keys() {
    let porep = compile("porep-32g");
    assert_eq!(porep.shape(), Shape { rows: 130_278_869, inputs: 328, aux: 130_169_893 });
    let Densities { a_aux, b_inputs, b_aux, .. } = porep.densities();
    assert_eq!(
        [a_aux, b_inputs, b_aux].map(|bits| bits.count_ones()),
        [129_753_292, 1, 33_112_281]
    );
    assert_eq!(
        [570, 571, 571 + 7_237_665, 130_278_541].map(|row| porep.block_of(row)),
        [None, Some(0), Some(1), None]
    );

    for (name, constraints, inputs) in
        [("wpost-32g", 125_279_217, 25_840), ("wpost-64g", 129_887_900, 25_301)]
    {
        let shape = compile(name).shape();
        assert_eq!((shape.rows - shape.inputs, shape.inputs), (constraints, inputs));
    }
}

#[test]
fn a_damaged_cache_is_rebuilt() {
    let (dir, circuit) = (tempfile::tempdir().unwrap(), "wpost-2k".parse().unwrap());
    let expected = fingerprint(&compiled_circuit(dir.path(), circuit).unwrap());
    let path = dir.path().join("circuits/wpost-2k.r1cs");
    let good = std::fs::read(&path).unwrap();
    assert_eq!(fingerprint(&compiled_circuit(dir.path(), circuit).unwrap()), expected);

    std::fs::write(&path, &good[..good.len() / 2]).unwrap();
    assert_eq!(fingerprint(&compiled_circuit(dir.path(), circuit).unwrap()), expected);
    assert!(std::fs::read(&path).unwrap() == good);
}

fn assert_routes_agree(backend: Backend, names: &[&str]) {
    let mut options = Options::default();
    (options.backend, options.cache_dir) = (backend, Some(crate::state_dir().join("kernels")));
    let (prover, blinding) = (Prover::open(options).unwrap(), Blinding::new(3.into(), 5.into()));
    for name in names {
        let (compiled, statement) =
            (Arc::new(compile(name)), Statement::new(&unsealed(name)).unwrap());
        let (key, mut witness) = (prover.development_key(&compiled, 1).unwrap(), Witness::new());
        statement.witness(0, &mut witness);
        let native = prover.prove_compiled(
            &key,
            &prover.load_circuit(compiled).unwrap(),
            &witness,
            &blinding,
        );
        let assignment = prover.assign(&key, statement.stock_circuit(0).unwrap()).unwrap();
        let (native, stock) =
            (native.unwrap().0, prover.prove(&key, &assignment, &blinding).unwrap().0);
        assert_eq!(native, stock, "{name}");
        let verifier = bellperson::groth16::prepare_verifying_key(key.verifying_key());
        assert!(
            bellperson::groth16::verify_proof(&verifier, &native, statement.public_inputs(0))
                .unwrap()
        );
    }
}

#[test]
fn both_routes_give_the_same_proof() {
    assert_routes_agree(Backend::Cpu, &["wpost-2k"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_both_routes_give_the_same_proof_of_every_kind() {
    assert_routes_agree(Backend::Gpu(0), &["porep-2k", "snap-2k", "wpost-2k", "winning-2k"]);
}
