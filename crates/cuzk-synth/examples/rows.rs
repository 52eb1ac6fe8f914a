//! Evaluates a circuit's rows directly, and then from its compiled form.

use bellperson::{Circuit, ConstraintSystem, SynthesisError, gadgets::num::AllocatedNum};
use blstrs::Scalar;
use cuzk_synth::{Buffers, CompiledCircuit, Densities, Error, Matrix, Witness, synthesize};

struct Square(Option<u64>);

impl Circuit<Scalar> for Square {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = || self.0.map(Scalar::from).ok_or(SynthesisError::AssignmentMissing);
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), root)?;
        root.square(cs.namespace(|| "square"))?.inputize(cs.namespace(|| "input"))
    }
}

fn main() -> Result<(), Error> {
    let [mut a, mut b, mut c] = [[Scalar::from(0); 4]; 3];
    let (witness, densities) = (&mut Witness::new(), &mut Densities::default());
    let buffers = Buffers { a: &mut a, b: &mut b, c: Some(&mut c), witness, densities };
    println!("{}", synthesize(Square(Some(7)), buffers)?);
    assert_eq!(c[0], Scalar::from(49));

    let compiled = CompiledCircuit::record(Square(None))?;
    for root in [8, 9] {
        witness.generate(Square(Some(root)))?;
        compiled.check(witness)?;
        compiled.evaluate(Matrix::C, witness, &mut c)?;
        assert_eq!(c[0], Scalar::from(root * root));
    }
    Ok(())
}
