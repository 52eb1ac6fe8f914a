//! A scheduler for proofs that come in partitions.
//!
//! Each partition is synthesised on a CPU thread, proved on a device and verified, on its own. So
//! synthesis overlaps the devices within a proof and across proofs, and several devices share one proof.
//! The engine keeps to a byte budget, moves keys between disk, host and devices, and takes a faulty
//! device out of service. It sees work only through [`Job`], [`Device`] and [`KeyStore`]:
//!
//! ```
//! use std::{convert::Infallible, sync::Arc};
//! use cuzk_core::{Config, Device, Engine, Fault, Job, Plan, Terms};
//!
//! struct Squares(Vec<u64>);
//!
//! impl Job for Squares {
//!     type Key = ();
//!     type Work = u64;
//!     type Output = u64;
//!     type Error = Infallible;
//!
//!     fn terms(&self) -> Terms<()> { Terms::new(()) }
//!     fn check(&self) -> Result<Plan, Infallible> { Ok(Plan::new(self.0.len(), 8)) }
//!     fn synthesize(&self, partition: usize) -> Result<u64, Infallible> { Ok(self.0[partition]) }
//!     fn verify(&self, _: usize, work: &u64, output: &u64) -> Result<bool, Infallible> {
//!         Ok(output.isqrt() == *work)
//!     }
//! }
//!
//! struct Multiplier;
//!
//! impl Device<Squares> for Multiplier {
//!     fn prove(&self, _: &Squares, work: &u64) -> Result<u64, Fault<Infallible>> { Ok(work * work) }
//! }
//!
//! let engine = Engine::start(Config::default(), Arc::new(()), vec![Arc::new(Multiplier)])?;
//! assert_eq!(engine.submit(Squares(vec![2, 3]))?.wait()?.outputs, [4, 9]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod device;
mod engine;
mod job;
mod limit;
mod scheduler;
mod status;
mod task;
mod timeline;

pub use config::Config;
pub use device::{Device, Fault, KeySizes, KeyStore};
pub use engine::{Engine, InUse, Ticket};
pub use job::{Failure, Finished, Job, JobId, Lane, Plan, Priority, Terms, Times};
pub use limit::MemoryLimit;
pub use status::{DeviceStatus, Health, JobStatus, KeyStatus, Memory, Status};
pub use task::panic_message;
pub use timeline::{Span, Stage};
