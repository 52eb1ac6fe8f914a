//! Proving across machines, over NATS JetStream. docs/fleet.md has the design and the formats.

mod broker;
mod config;
mod front;
mod messages;
mod order;
mod prover;
mod queues;
mod worker;

pub use config::FleetConfig;
pub use front::Dispatcher;
pub use messages::Heartbeat;
pub use prover::{Prover, ServiceProver};
pub use worker::{Worker, run_worker};
