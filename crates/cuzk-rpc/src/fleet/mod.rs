//! Proving across machines, over NATS JetStream. docs/fleet.md has the design and the formats.

mod broker;
mod config;
mod front;
mod inputs;
mod login;
mod messages;
mod name;
mod order;
mod prover;
mod queues;
mod room;
mod streams;
mod worker;

use std::time::Duration;

pub use config::FleetConfig;
pub use front::Dispatcher;
pub use messages::Heartbeat;
pub use prover::{Prover, ServiceProver};
pub use worker::{Worker, run_worker};

type Result<T, E = async_nats::Error> = std::result::Result<T, E>;

/// For what NATS answers at once.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
