//! Circuits that other people have written.

use bellperson::gadgets::num::AllocatedNum;
use bellperson::{Circuit, ConstraintSystem, Index, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_synth::{Buffers, CompiledCircuit, Densities, Error, Witness, synthesize};
use ff::Field;
use generic_array::typenum::U2;
use neptune::circuit2::poseidon_hash_allocated;
use neptune::circuit2_witness::poseidon_hash_allocated_witness;
use neptune::poseidon::PoseidonConstants;

/// The values that the assignment route finds for `circuit`, which takes no short cut.
fn assign(circuit: impl Circuit<Scalar>) -> Result<Witness, Error> {
    let [mut a, mut b, mut c] = [(); 3].map(|()| vec![Scalar::ZERO; 4096]);
    let mut witness = Witness::new();
    let densities = &mut Densities::default();
    synthesize(
        circuit,
        Buffers { a: &mut a, b: &mut b, c: Some(&mut c), witness: &mut witness, densities },
    )?;
    Ok(witness)
}

fn assert_both_routes_find_the_same_values(circuit: impl Circuit<Scalar> + Clone) {
    let expected = assign(circuit.clone()).unwrap();
    let mut witness = Witness::new();
    // The second run finds the first one's values in its memory.
    for _ in 0..2 {
        witness.generate(circuit.clone()).unwrap();
        assert_eq!(witness.inputs(), expected.inputs());
        assert!(witness.aux().eq(expected.aux()));
    }
    CompiledCircuit::record(circuit).unwrap().check(&witness).unwrap();
}

/// Its second constraint has `stray` in A, B or C.
#[derive(Clone, Copy)]
struct Stray {
    stray: Index,
    matrix: usize,
}

impl Circuit<Scalar> for Stray {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let own = cs.alloc(|| "own", || Ok(Scalar::ONE))?;
        cs.enforce(|| "sound", |lc| lc + own, |lc| lc + own, |lc| lc + own);
        let term =
            |matrix| if matrix == self.matrix { Variable::new_unchecked(self.stray) } else { own };
        cs.enforce(|| "stray", |lc| lc + term(0), |lc| lc + term(1), |lc| lc + term(2));
        Ok(())
    }
}

#[test]
fn a_variable_that_was_never_allocated_is_named_on_both_routes() {
    for stray in [Index::Aux(1), Index::Aux(1 << 40), Index::Input(1), Index::Input(usize::MAX)] {
        for circuit in (0..3).map(|matrix| Stray { stray, matrix }) {
            for error in [CompiledCircuit::record(circuit).err(), assign(circuit).err()] {
                assert!(
                    matches!(error, Some(Error::Unallocated { row: 1, variable }) if variable == stray),
                    "{error:?}"
                );
            }
        }
    }
}

/// A chain of neptune's hashes, which skips their constraints in a witness generator.
#[derive(Clone, Copy)]
struct Hashes;

impl Circuit<Scalar> for Hashes {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let constants: PoseidonConstants<Scalar, U2> = PoseidonConstants::new();
        let mut digest = AllocatedNum::alloc(cs.namespace(|| "seed"), || Ok(Scalar::from(7)))?;
        for index in 0..3 {
            let mut cs = cs.namespace(|| format!("hash {index}"));
            let preimage = vec![digest.clone(), digest];
            digest = match cs.is_witness_generator() {
                true => poseidon_hash_allocated_witness(&mut cs, &preimage, &constants)?,
                false => poseidon_hash_allocated(cs, preimage, &constants)?,
            };
        }
        digest.inputize(cs.namespace(|| "digest"))
    }
}

#[test]
fn neptunes_witness_generator_gives_the_values_of_its_gadget() {
    assert_both_routes_find_the_same_values(Hashes);
}

/// It splits its work where the system allows, as Filecoin's PoSt circuit does.
#[derive(Clone, Copy)]
struct Parts;

impl Circuit<Scalar> for Parts {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let part = |cs: &mut CS, value: u64| {
            let root = AllocatedNum::alloc(cs.namespace(|| format!("root {value}")), || {
                Ok(Scalar::from(value))
            })?;
            let square = root.square(cs.namespace(|| format!("square {value}")))?;
            square.inputize(cs.namespace(|| format!("input {value}")))
        };
        for value in 0..4 {
            if CS::is_extensible() {
                let mut own = CS::new();
                own.alloc_input(|| "one", || Ok(Scalar::ONE))?;
                part(&mut own, value)?;
                cs.extend(&own);
            } else {
                part(cs, value)?;
            }
        }
        Ok(())
    }
}

#[test]
fn parts_that_are_made_apart_give_the_values_of_the_whole() {
    assert_both_routes_find_the_same_values(Parts);
}

#[test]
fn a_circuit_is_told_that_only_its_values_are_wanted() {
    struct Asks;
    impl Circuit<Scalar> for Asks {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            assert!(CS::is_extensible() && cs.namespace(|| "inner").is_witness_generator());
            Ok(())
        }
    }
    Witness::new().generate(Asks).unwrap();
}
