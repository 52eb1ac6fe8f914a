use bellperson::{Index, SynthesisError};

use crate::Shape;

/// Why a circuit could not be synthesised, compiled or evaluated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The circuit itself reported an error.
    #[error("the circuit failed to synthesise: {0}")]
    Synthesis(#[from] SynthesisError),
    /// A constraint uses a variable that the circuit has not allocated.
    #[error("constraint {row} uses the variable {variable:?}, which the circuit has not allocated")]
    Unallocated {
        /// The constraint.
        row: usize,
        /// The variable.
        variable: Index,
    },
    /// A buffer cannot hold one value for each row.
    #[error("the circuit has {rows} rows, but a buffer holds only {capacity}")]
    BufferTooSmall {
        /// Rows in the circuit.
        rows: usize,
        /// Length of the shortest buffer.
        capacity: usize,
    },
    /// Rows and variables are numbered with 31 bits.
    #[error("the circuit is too large: it has {0}, and the limit is 2^31 of each")]
    TooLarge(Shape),
    /// The sample given to [`record_repeated`](crate::CompiledCircuit::record_repeated) does not
    /// end in two like blocks.
    #[error("the circuit does not end in two blocks of the same structure: {0}")]
    NotRepeating(&'static str),
    /// The witness was made for another circuit.
    #[error("the witness has {inputs} inputs and {aux} aux variables, but the circuit has {shape}")]
    WitnessMismatch {
        /// The circuit's size.
        shape: Shape,
        /// Inputs in the witness.
        inputs: usize,
        /// Aux variables in the witness.
        aux: usize,
    },
    /// The witness breaks a constraint.
    #[error("the witness does not satisfy constraint {row}")]
    Unsatisfied {
        /// The first row in which a·b differs from c.
        row: usize,
    },
}
