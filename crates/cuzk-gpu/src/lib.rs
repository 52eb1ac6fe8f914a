//! Groth16 over BLS12-381 on an NVIDIA GPU, with a CPU twin of every step. A [`Prover`] stands in for
//! bellperson's:
//!
#![doc = concat!("```\n", include_str!("../examples/square.rs"), "```")]
//!
//! Building needs no CUDA. The driver is loaded at run time, and NVRTC compiles the kernels for the
//! card that it finds.

#![warn(missing_debug_implementations)]

mod arithmetic;
mod assembly;
mod assignment;
mod cases;
mod cpu;
mod curve;
mod derive;
mod domain;
mod driver;
mod error;
mod groth16;
mod inputs;
mod kernels;
mod key;
mod loading;
mod options;
mod pending;
mod plain;
mod pool;
mod prover;
mod stand_in;
mod steps;
mod threads;
mod timings;
mod tuning;
mod verified;
mod windows;

pub use arithmetic::Bases;
pub use assembly::Blinding;
pub use assignment::Assignment;
pub use driver::{CardInfo, cards};
pub use error::{Error, KeyProblem};
pub use inputs::{LoadedCircuit, ProofInput};
pub use kernels::compile_kernels;
pub use key::Key;
pub use options::{Backend, Options, Progress};
pub use pool::{Pool, PooledBuffer};
pub use prover::Prover;
pub use timings::Timings;
// The crates whose types and traits a caller needs, at the versions that this one uses.
pub use {bellperson, blstrs, cuzk_synth, ff, group, rand};

/// What the other cuzk crates need of this one, and single steps for tests and benchmarks. It can change in any
/// release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cases::{fill_random, msm_answer, msm_points, ntt_sample, self_test};
    pub use crate::curve::{Curve, GroupId};
    pub use crate::derive::DiskNeeds;
    pub use crate::driver::{
        CONTEXT_BYTES, CudaVersion, card_count, describe_card, driver_version, nvrtc_version,
    };
    pub use crate::groth16::CardStep;
    pub use crate::kernels::{LARGEST_BATCH, compile_kernels_for};
    pub use crate::key::{
        DiskFile, Footprint, KeyLayout, KeySource, Placement, Points, Query, Workload, within,
    };
    pub use crate::loading::Traffic;
    pub use crate::pending::{Outline, PendingWitness};
    pub use crate::steps::{msm, msm_of_range, multiples, ntt, points, quotient, slope};
    pub use crate::timings::Stage;
    pub use crate::tuning::{HostMemory, PlanChoices, ThirdVector, Tuning, WitnessPass};
}
