//! A scheduler for proofs that come in partitions.
//!
//! Each partition is synthesised on a CPU thread, proved on a device and verified, on its own. So
//! synthesis overlaps the devices within a proof and across proofs, and several devices share one proof.
//! The engine keeps to a byte budget, moves keys between disk, host and devices, and takes a faulty
//! device out of service. It sees work only through [`Job`], [`Device`] and [`KeyStore`]:
//!
#![doc = concat!("```\n", include_str!("../examples/squares.rs"), "```")]
#![warn(missing_debug_implementations)]

mod config;
mod device;
mod engine;
mod job;
mod limit;
mod scheduler;
mod status;
mod store;
mod task;
mod timeline;

pub use config::Config;
#[doc(hidden)]
pub use config::Tuning;
pub use device::{Device, Fault};
pub use engine::{Engine, Ticket};
pub use job::{
    Failure, Finished, InUse, Job, JobId, Lane, Plan, Priority, ServiceRefusal, Terms, Times,
};
pub use limit::MemoryLimit;
pub use status::{DeviceStatus, Health, JobStatus, KeyStatus, Memory, Status};
pub use store::{KeyReport, KeySizes, KeyStore, Reserved};
pub use task::panic_message;
pub use timeline::{Span, Stage};
