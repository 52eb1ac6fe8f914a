//! A scheduler for proofs that come in partitions.
//!
//! Each partition is synthesised on a CPU thread, proved on a device and verified, on its own. So
//! synthesis overlaps the devices within a proof and across proofs, and a byte budget bounds the
//! partitions in flight. The scheduler sees work only through [`Job`] and [`Device`]:
//!
//! ```
//! use std::{convert::Infallible, sync::Arc};
//! use cuzk_core::{Config, Device, Engine, Job};
//!
//! struct Squares(Vec<u64>);
//!
//! impl Job for Squares {
//!     type Work = u64;
//!     type Output = u64;
//!     type Error = Infallible;
//!
//!     fn partitions(&self) -> usize { self.0.len() }
//!     fn partition_bytes(&self) -> u64 { 8 }
//!     fn synthesize(&self, partition: usize) -> Result<u64, Infallible> { Ok(self.0[partition]) }
//!     fn verify(&self, _: usize, work: &u64, output: &u64) -> Result<bool, Infallible> {
//!         Ok(output.isqrt() == *work)
//!     }
//! }
//!
//! struct Multiplier;
//!
//! impl Device<Squares> for Multiplier {
//!     fn prove(&self, _: &Squares, work: &u64) -> Result<u64, Infallible> { Ok(work * work) }
//! }
//!
//! let engine = Engine::start(Config::default(), vec![Arc::new(Multiplier)])?;
//! assert_eq!(engine.submit(Squares(vec![2, 3])).wait()?.outputs, [4, 9]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod engine;
mod job;
mod queue;

pub use engine::{Config, Engine, Status, Ticket, panic_message};
pub use job::{Device, Failure, Finished, Job, Priority};
