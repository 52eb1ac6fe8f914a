//! Turns any [`bellperson::Circuit`] over BLS12-381 into what a Groth16 prover needs.
//!
//! There are two routes. [`synthesize`] runs the circuit and evaluates every constraint, into
//! buffers that the caller supplies. [`CompiledCircuit`] records the constraint matrices once, and
//! after that each proof needs only a [`Witness`]:
//!
//! ```
//! use bellperson::{Circuit, ConstraintSystem, SynthesisError, gadgets::num::AllocatedNum};
//! use blstrs::Scalar;
//! use cuzk_synth::{CompiledCircuit, Witness};
//!
//! struct Square(Option<Scalar>);
//!
//! impl Circuit<Scalar> for Square {
//!     fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
//!         let root = || self.0.ok_or(SynthesisError::AssignmentMissing);
//!         let root = AllocatedNum::alloc(cs.namespace(|| "root"), root)?;
//!         root.square(cs.namespace(|| "square"))?.inputize(cs.namespace(|| "input"))
//!     }
//! }
//!
//! let compiled = CompiledCircuit::record(Square(None))?;
//! let mut witness = Witness::new();
//! witness.generate(Square(Some(Scalar::from(7))))?;
//! compiled.check(&witness)?;
//! assert_eq!(witness.inputs()[1], Scalar::from(49));
//! # Ok::<(), cuzk_synth::Error>(())
//! ```

mod assignment;
mod bits;
mod compiled;
mod error;
mod shape;
mod slices;
mod store;
mod witness;

pub use assignment::{Buffers, synthesize};
pub use bits::Bits;
pub use compiled::{CompiledCircuit, Matrix};
pub use error::Error;
pub use shape::{Densities, Shape};
pub use witness::Witness;

/// What the other cuzk crates need of this one. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::compiled::{Instance, Layout, MINUS_ONE, ONE, Sparse, Template, Term};
    pub use crate::store::StoredFile;
}
