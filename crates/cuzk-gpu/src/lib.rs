//! Groth16 over BLS12-381 on an NVIDIA GPU, with a CPU twin of every step. A [`Prover`] stands in for
//! bellperson's:
//!
#![doc = concat!("```\n", include_str!("../examples/square.rs"), "```")]
//!
//! Building needs no CUDA. The driver is loaded at run time, and NVRTC compiles the kernels for the
//! card that it finds.

#![warn(missing_debug_implementations)]

mod base;
mod cpu;
mod derive;
mod driver;
mod groth16;
mod kernels;
mod key;
mod math;
mod proof;
mod prover;

pub use base::error::{Error, KeyProblem};
pub use base::options::{Backend, Options, Progress};
pub use base::timings::Timings;
pub use driver::pool::{Pool, PooledBuffer};
pub use driver::{CardInfo, cards};
pub use kernels::compile_kernels;
pub use key::Key;
pub use proof::assembly::Blinding;
pub use proof::assignment::Assignment;
pub use proof::inputs::{LoadedCircuit, ProofInput};
pub use prover::Prover;
pub use prover::arithmetic::Bases;
// The crates whose types and traits a caller needs, at the versions that this one uses.
pub use {bellperson, blstrs, cuzk_synth, ff, group, rand};

/// What the other cuzk crates need of this one, and single steps for tests and benchmarks. It can change in any
/// release.
#[doc(hidden)]
pub mod internal {
    pub use crate::base::timings::Stage;
    pub use crate::base::tuning::{HostMemory, PlanChoices, ThirdVector, Tuning, WitnessPass};
    pub use crate::derive::DiskNeeds;
    pub use crate::driver::{
        CONTEXT_BYTES, CardUse, CudaVersion, card_count, describe_card, driver_version,
        nvrtc_version,
    };
    pub use crate::groth16::{CardStep, KeptSums, LARGEST_BATCH};
    pub use crate::kernels::{CandidateTimes, Methods, compile_kernels_for};
    pub use crate::key::{
        DiskFile, DiskLimits, Footprint, KeyLayout, KeySource, Placement, Points, Query, ReadRing,
        Workload, within,
    };
    pub use crate::math::curve::{Curve, GroupId};
    pub use crate::proof::pending::{Outline, PendingWitness};
    pub use crate::prover::Manager;
    pub use crate::prover::cases::{fill_random, msm_answer, msm_points, ntt_sample, self_test};
    pub use crate::prover::manager::Traffic;
    pub use crate::prover::steps::{msm, msm_of_range, multiples, ntt, points, quotient, slope};
}
