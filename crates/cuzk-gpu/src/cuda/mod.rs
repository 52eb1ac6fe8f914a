//! The card: typed wrappers for the driver and the kernels, and the prover that is made of them.

mod card;
mod circuit;
mod compile;
mod context;
mod keys;
mod memory;
mod msm;
mod ntt;
mod nvrtc;
mod proof;
mod scan;
mod stream;
mod witness;

pub(crate) use card::Card;
pub(crate) use circuit::CardCircuit;
pub use compile::compile_kernels;
pub(crate) use context::{Context, is_present};
pub(crate) use keys::write_points;
pub(crate) use memory::{Buffer, Pinned, Span};
