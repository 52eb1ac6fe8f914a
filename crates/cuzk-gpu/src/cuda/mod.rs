//! The card: typed wrappers for the driver and the kernels, and the prover that is made of them.

mod card;
mod circuit;
mod compile;
mod context;
mod driver;
mod host;
mod keys;
mod memory;
mod msm;
mod ntt;
mod nvrtc;
mod precedence;
mod proof;
mod scan;
mod stream;
mod witness;

pub(crate) use card::Card;
pub(crate) use circuit::CardCircuit;
pub use compile::compile_kernels;
pub(crate) use context::Context;
pub use driver::{CardInfo, cards, driver_version};
pub(crate) use host::HostBuffer;
pub(crate) use keys::write_points;
pub(crate) use memory::{Buffer, Span};
pub use nvrtc::nvrtc_version;
