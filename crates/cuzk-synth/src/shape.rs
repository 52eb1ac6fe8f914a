use std::fmt;

use bellperson::Index;
use serde::{Deserialize, Serialize};

use crate::Bits;

/// The size of a circuit as the prover sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Constraints, including the one that Groth16 adds for each input.
    pub rows: usize,
    /// Public inputs, including the constant one.
    pub inputs: usize,
    /// Private variables.
    pub aux: usize,
}

impl Shape {
    /// The size of the evaluation domain: the rows, rounded up to a power of two.
    pub fn domain(&self) -> usize {
        self.rows.next_power_of_two()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, inputs, aux } = self;
        write!(f, "{rows} rows, {inputs} inputs and {aux} aux variables")
    }
}

/// Which variables have a nonzero coefficient somewhere in A and in B. A key holds A and B points
/// for these only. Every input is used in A.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Densities {
    /// The aux variables used in A.
    pub a_aux: Bits,
    /// The inputs used in B.
    pub b_inputs: Bits,
    /// The aux variables used in B.
    pub b_aux: Bits,
}

/// Whether `variable` is among the first `inputs` inputs or the first `aux` aux variables.
pub(crate) fn is_allocated(variable: Index, inputs: usize, aux: usize) -> bool {
    match variable {
        Index::Input(index) => index < inputs,
        Index::Aux(index) => index < aux,
    }
}
