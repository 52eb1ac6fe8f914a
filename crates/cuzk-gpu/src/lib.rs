//! Groth16 over BLS12-381 on an NVIDIA GPU, with a CPU twin of every step. A [`Prover`] stands in for
//! bellperson's:
//!
#![doc = concat!("```\n", include_str!("../examples/square.rs"), "```")]
//!
//! Building needs no CUDA. The driver is loaded at run time, and NVRTC compiles the kernels for the
//! card that it finds.

mod arithmetic;
mod assembly;
mod assignment;
mod cases;
mod cpu;
mod cuda;
mod curve;
mod domain;
mod error;
mod key;
mod options;
mod plain;
mod points;
mod pool;
mod prover;
mod stand_in;
mod steps;
mod threads;
mod timings;
mod tuning;
mod windows;

pub use assembly::Blinding;
pub use assignment::Assignment;
pub use cuda::{CardInfo, cards, compile_kernels};
pub use error::{Error, KeyProblem};
pub use key::Key;
#[doc(hidden)]
pub use key::{KeyImage, KeySource};
pub use options::{Backend, Options, Progress};
pub use pool::{Pool, PooledBuffer};
pub use prover::{LoadedCircuit, Prover};
pub use timings::Timings;

/// Single steps of the prover, for tests, benchmarks and diagnosis. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cases::{fill_random, msm_answer, msm_points, ntt_sample};
    pub use crate::cuda::{CONTEXT_BYTES, CardStep, LARGEST_BATCH, driver_version, nvrtc_version};
    pub use crate::curve::Curve;
    pub use crate::key::{Footprint, Forecast};
    pub use crate::points::Points;
    pub use crate::prover::Source;
    pub use crate::steps::{msm, multiples, ntt, points, quotient};
    pub use crate::tuning::{HostMemory, Tuning};
}
