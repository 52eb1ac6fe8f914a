//! Proving across machines, over NATS JetStream. docs/fleet.md has the design and the formats.
//!
//! A *task* is one partition in a work queue, its *input* is the request that proves it, and its *record* says how far
//! it has got. A front ([`Dispatcher`]) uploads the input, queues the task and polls the record. A [`Worker`] pulls the
//! task and writes its *answer*, a proof or an error, to the record.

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
mod quota;
mod run;
mod streams;
mod worker;

use std::time::Duration;

pub use config::FleetConfig;
pub use front::Dispatcher;
pub use messages::Heartbeat;
pub use prover::Prover;
pub use run::{run_preloading_worker, run_worker};
pub use worker::Worker;

type Result<T, E = async_nats::Error> = std::result::Result<T, E>;

/// The time limit for a call that NATS answers at once.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
