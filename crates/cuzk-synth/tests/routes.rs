//! Both routes against bellperson's test constraint system.

use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::num::AllocatedNum;
use bellperson::util_cs::test_cs::TestConstraintSystem;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use cuzk_synth::{Buffers, CompiledCircuit, Densities, Error, Matrix, Witness};
use ff::Field;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// A shared prefix, then blocks that each chain from the prefix and from their own input.
#[derive(Clone)]
struct Blocks {
    count: usize,
    /// Rows in a block, roughly. `growth` is added for each further block.
    size: usize,
    growth: usize,
    /// This block claims a wrong product.
    broken: Option<usize>,
}

fn blocks(count: usize, size: usize) -> Blocks {
    Blocks { count, size, growth: 0, broken: None }
}

impl Circuit<Scalar> for Blocks {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let shared = AllocatedNum::alloc(cs.namespace(|| "shared"), || Ok(Scalar::from(3)))?;
        for block in 0..self.count {
            let cs = &mut cs.namespace(|| format!("block {block}"));
            let mut x = AllocatedNum::alloc_input(cs.namespace(|| "input"), || {
                Ok(Scalar::from(block as u64))
            })?;
            for step in 0..(self.size + block * self.growth) / 4 {
                let cs = &mut cs.namespace(|| format!("step {step}"));
                let bit = Boolean::from(AllocatedBit::alloc(
                    cs.namespace(|| "bit"),
                    Some((step + block) % 3 == 0),
                )?);
                let (left, right) = AllocatedNum::conditionally_reverse(
                    cs.namespace(|| "swap"),
                    &x,
                    &shared,
                    &bit,
                )?;
                x = left.mul(cs.namespace(|| "product"), &right)?;
            }
            let wrong = Scalar::from(u64::from(self.broken == Some(block)));
            let copy = cs.alloc(|| "copy", || Ok(x.get_value().unwrap() + wrong))?;
            cs.enforce(
                || "copied",
                |lc| lc + x.get_variable(),
                |lc| lc + CS::one(),
                |lc| lc + copy,
            );
        }
        Ok(())
    }
}

fn witness_of(circuit: Blocks) -> Witness {
    let mut witness = Witness::new();
    witness.generate(circuit).unwrap();
    witness
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_routes_agree(count in 0..5usize, size in prop_oneof![0..40usize, 2000..2200usize]) {
        let circuit = blocks(count, size);
        let mut reference = TestConstraintSystem::new();
        circuit.clone().synthesize(&mut reference).unwrap();
        prop_assert!(reference.is_satisfied());
        let rows = reference.num_constraints() + reference.num_inputs();

        let [mut a, mut b, mut c, mut evaluated] = [(); 4].map(|()| vec![Scalar::ONE; rows]);
        let (mut witness, mut densities) = (witness_of(blocks(1, 9)), Densities::default());
        let buffers = Buffers { a: &mut a, b: &mut b, c: Some(&mut c), witness: &mut witness, densities: &mut densities };
        let shape = cuzk_synth::synthesize(circuit.clone(), buffers).unwrap();
        prop_assert_eq!((shape.rows, shape.inputs), (rows, reference.num_inputs()));
        prop_assert!(reference.verify(&witness.inputs()[1..]));
        prop_assert!((0..rows).all(|row| a[row] * b[row] == c[row]));
        prop_assert_eq!(&witness, &witness_of(circuit.clone()));

        for compiled in [CompiledCircuit::record(circuit), CompiledCircuit::record_repeated(blocks(2, size), 1, count)] {
            let compiled = compiled.unwrap();
            prop_assert_eq!((compiled.shape(), compiled.densities()), (shape, &densities));
            for (matrix, expected) in [(Matrix::A, &a), (Matrix::B, &b), (Matrix::C, &c)] {
                compiled.evaluate(matrix, &witness, &mut evaluated).unwrap();
                prop_assert!(&evaluated == expected);
            }
        }
    }
}

#[test]
fn like_blocks_are_stored_once() {
    let dir = tempfile::tempdir().unwrap();
    let [few, many] = [2, 20].map(|count| {
        let path = dir.path().join(count.to_string());
        CompiledCircuit::record(blocks(count, 3000)).unwrap().save(&path, "blocks").unwrap();
        assert!(CompiledCircuit::load(&path, "something else").is_none());
        CompiledCircuit::load(&path, "blocks")
            .unwrap()
            .check(&witness_of(blocks(count, 3000)))
            .unwrap();
        path.metadata().unwrap().len()
    });
    assert!(many < few + few / 20, "{few} and {many} bytes");
}

#[test]
fn an_unsatisfied_row_is_found_in_its_block() {
    let compiled = CompiledCircuit::record_repeated(blocks(2, 8), 1, 5).unwrap();
    let outcome = compiled.check(&witness_of(Blocks { broken: Some(3), ..blocks(5, 8) }));
    assert!(matches!(outcome, Err(Error::Unsatisfied { row: 35 })));
    assert_eq!(compiled.block_of(35), Some(3));
    assert!(matches!(
        compiled.check(&witness_of(blocks(4, 8))),
        Err(Error::WitnessMismatch { .. })
    ));
}

#[test]
fn blocks_that_differ_are_not_extended() {
    let growing = CompiledCircuit::record_repeated(Blocks { growth: 4, ..blocks(2, 8) }, 1, 5);
    assert!(matches!(growing, Err(Error::NotRepeating(_))));
    assert!(matches!(
        CompiledCircuit::record_repeated(blocks(2, 8), 9, 5),
        Err(Error::NotRepeating(_))
    ));
    assert!(matches!(
        CompiledCircuit::record_repeated(blocks(2, 8), 1, usize::MAX),
        Err(Error::TooLarge(_))
    ));
}

#[test]
fn a_short_buffer_is_an_error_with_the_size_needed() {
    let (a, b) = (&mut [Scalar::ZERO; 30], &mut [Scalar::ZERO; 5]);
    let buffers = Buffers {
        a,
        b,
        c: None,
        witness: &mut Witness::new(),
        densities: &mut Densities::default(),
    };
    let outcome = cuzk_synth::synthesize(blocks(2, 8), buffers);
    assert!(matches!(outcome, Err(Error::BufferTooSmall { rows: 21, capacity: 5 })));
}

#[test]
fn parallel_blocks_equal_serial_pushes_in_a_buffer_of_any_size() {
    let block = |index: usize, witness: &mut Witness| {
        witness.push_bits(index as u64, index % 70);
        witness.push_input(Scalar::from(index as u64));
        witness.push_elements(&vec![Scalar::from(index as u64); index % 3]);
    };
    let mut serial = Witness::new();
    (0..500).for_each(|index| block(index, &mut serial));
    for capacity in [0, 100, 1000] {
        let mut parallel = Witness::with_buffer(vec![Scalar::ONE; capacity]);
        parallel.push_blocks(500, block);
        assert_eq!(parallel, serial);
    }
}

#[test]
fn the_fingerprint_follows_the_matrices_and_not_their_blocks() {
    let fingerprint =
        |compiled: Result<CompiledCircuit, Error>| compiled.unwrap().layout().fingerprint();
    let whole = fingerprint(CompiledCircuit::record(blocks(4, 8)));
    assert_eq!(fingerprint(CompiledCircuit::record_repeated(blocks(2, 8), 1, 4)), whole);
    assert_ne!(fingerprint(CompiledCircuit::record(blocks(4, 12))), whole);
}

#[test]
fn rectangles_of_entries_add_up_to_the_matrix_and_bits_rows_are_found() {
    let compiled = CompiledCircuit::record_repeated(blocks(2, 8), 1, 4).unwrap();
    let (layout, shape) = (compiled.layout(), compiled.shape());
    let witness = witness_of(blocks(4, 8));
    let values = Vec::from_iter(witness.inputs().iter().copied().chain(witness.aux()));
    for matrix in [Matrix::A, Matrix::B, Matrix::C] {
        let mut expected = vec![Scalar::ZERO; shape.rows];
        compiled.evaluate(matrix, &witness, &mut expected).unwrap();
        let mut found = vec![Scalar::ZERO; shape.rows];
        for row in (0..shape.rows).step_by(7) {
            for column in (0..values.len()).step_by(5) {
                for entry in layout.entries(matrix, row..row + 7, column..column + 5) {
                    let coefficient = layout.coefficients[entry.coefficient as usize];
                    found[entry.row as usize] += coefficient * values[entry.column as usize];
                }
            }
        }
        assert_eq!(found, expected);
    }

    // A block has nine rows, and each of its two steps starts with a bit.
    let booleans = layout.boolean_rows();
    let rows = Vec::from_iter((0..booleans.len()).filter(|&row| booleans.get(row)));
    assert_eq!((booleans.len(), rows), (shape.rows, vec![0, 4, 9, 13, 18, 22, 27, 31]));
}

#[test]
fn repeats_are_copies() {
    let mut block = Witness::new();
    block.push_input(Scalar::from(9));
    block.push_bits(0b101, 3);
    block.push_elements(&[Scalar::from(2), Scalar::from(3)]);
    let [mut witness, mut expected] = [(); 2].map(|()| witness_of(blocks(1, 8)));
    witness.push_repeats(&block, 30);
    for _ in 0..30 {
        expected.push_input(block.inputs()[1]);
        block.aux().for_each(|value| expected.push(value));
    }
    assert_eq!(witness, expected);
}
