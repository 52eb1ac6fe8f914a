use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;

use crate::{Error, Witness};

impl Witness {
    /// Replaces the contents with the values of `circuit`, skipping all of its constraints.
    pub fn generate<C: Circuit<Scalar>>(&mut self, circuit: C) -> Result<(), Error> {
        self.clear();
        Ok(circuit.synthesize(&mut WitnessPass(self))?)
    }
}

struct WitnessPass<'a>(&'a mut Witness);

impl ConstraintSystem<Scalar> for WitnessPass<'_> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.0.push(value()?);
        Ok(Variable(Index::Aux(self.0.aux_len() - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.0.push_input(value()?);
        Ok(Variable(Index::Input(self.0.inputs().len() - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, _: LA, _: LB, _: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
