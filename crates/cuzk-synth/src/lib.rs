//! Turns any [`bellperson::Circuit`] over BLS12-381 into what a Groth16 prover needs.
//!
//! There are two routes. [`synthesize`] runs the circuit and evaluates every constraint, into
//! buffers that the caller supplies. [`CompiledCircuit`] records the constraint matrices once, and
//! after that each proof needs only a [`Witness`]:
//!
#![doc = concat!("```\n", include_str!("../examples/rows.rs"), "```")]
#![warn(missing_debug_implementations)]

mod assignment;
mod bits;
mod compiled;
mod error;
mod powers;
mod ranks;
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
// The crates whose types and traits a caller needs, at the versions that this one uses.
pub use {bellperson, blstrs, ff};

/// What the other cuzk crates need of this one. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::compiled::{Entry, Instance, Layout, MINUS_ONE, ONE, Sparse, Template, Term};
    pub use crate::powers::Powers;
    pub use crate::ranks::NotedRanks;
    pub use crate::store::StoredFile;
}
