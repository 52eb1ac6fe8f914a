//! The constraint system that only collects a circuit's values.

use std::cell::OnceCell;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;

use crate::{Error, Witness};

impl Witness {
    /// Replaces the contents with the values of `circuit`, skipping all of its constraints. Gadgets that have a quicker
    /// way for a witness generator take it, as neptune's do, and circuits that can split their work do so.
    pub fn generate<C: Circuit<Scalar>>(&mut self, circuit: C) -> Result<(), Error> {
        self.clear();
        let witness = std::mem::take(self);
        let mut pass = WitnessPass { witness, awaits_one: false, unpacked_aux: OnceCell::new() };
        let outcome = circuit.synthesize(&mut pass);
        *self = pass.witness;
        Ok(outcome?)
    }
}

struct WitnessPass {
    witness: Witness,
    /// Whether the next input stands for the constant one, which the witness has already. As in bellperson's prover,
    /// a circuit allocates that itself in each system that it makes with `new`.
    awaits_one: bool,
    /// The aux values in a slice, if a gadget has asked for that since the last change.
    unpacked_aux: OnceCell<Vec<Scalar>>,
}

impl WitnessPass {
    #[inline]
    fn witness_mut(&mut self) -> &mut Witness {
        self.unpacked_aux.take();
        &mut self.witness
    }
}

impl ConstraintSystem<Scalar> for WitnessPass {
    type Root = Self;

    fn new() -> Self {
        Self { witness: Witness::new(), awaits_one: true, unpacked_aux: OnceCell::new() }
    }

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.witness_mut().push(value()?);
        Ok(Variable(Index::Aux(self.witness.aux_len() - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.extend_inputs(&[value()?]);
        Ok(Variable(Index::Input(self.witness.inputs().len() - 1)))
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

    fn is_extensible() -> bool {
        true
    }

    fn extend(&mut self, other: &Self) {
        self.witness_mut().append(std::iter::once(&other.witness));
    }

    fn is_witness_generator(&self) -> bool {
        true
    }

    fn extend_inputs(&mut self, values: &[Scalar]) {
        for &value in values {
            if !std::mem::take(&mut self.awaits_one) {
                self.witness.push_input(value);
            }
        }
    }

    fn extend_aux(&mut self, values: &[Scalar]) {
        let witness = self.witness_mut();
        values.iter().for_each(|&value| witness.push(value));
    }

    fn allocate_empty(&mut self, aux: usize, inputs: usize) -> (&mut [Scalar], &mut [Scalar]) {
        let (aux, inputs) = self.witness_mut().grow(aux, inputs);
        // The memory may hold an earlier witness, and a gadget may count on zeros.
        aux.fill(Scalar::ZERO);
        (aux, inputs)
    }

    fn allocate_empty_inputs(&mut self, count: usize) -> &mut [Scalar] {
        self.allocate_empty(0, count).1
    }

    fn allocate_empty_aux(&mut self, count: usize) -> &mut [Scalar] {
        self.allocate_empty(count, 0).0
    }

    fn inputs_slice(&self) -> &[Scalar] {
        self.witness.inputs()
    }

    fn aux_slice(&self) -> &[Scalar] {
        self.unpacked_aux.get_or_init(|| self.witness.aux().collect())
    }
}
