//! Groth16 over BLS12-381 on an NVIDIA GPU, with a CPU twin of every step.
//!
//! ```
//! use bellperson::{Circuit, ConstraintSystem, SynthesisError, gadgets::num::AllocatedNum, groth16};
//! use blstrs::Scalar;
//! use cuzk_gpu::{Backend, Blinding, Options, Prover};
//! use cuzk_synth::CompiledCircuit;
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
//! let mut options = Options::default();
//! options.backend = Backend::Cpu; // The default is the GPU, if there is one.
//! let prover = Prover::open(options)?;
//! let key = prover.development_key(&CompiledCircuit::record(Square(None))?, 1)?;
//!
//! let assignment = prover.assign(&key, Square(Some(Scalar::from(7))))?;
//! let (proof, _timings) = prover.prove(&key, &assignment, &Blinding::random())?;
//!
//! let verifier = groth16::prepare_verifying_key(key.verifying_key());
//! assert!(groth16::verify_proof(&verifier, &proof, &[Scalar::from(49)])?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Building needs no CUDA. The driver is loaded at run time, and NVRTC compiles the kernels for the
//! card that it finds.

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
mod steps;
mod threads;
mod timings;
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
    pub use crate::cuda::{driver_version, nvrtc_version};
    pub use crate::curve::Curve;
    pub use crate::points::Points;
    pub use crate::steps::{msm, multiples, ntt, points, quotient};
}
