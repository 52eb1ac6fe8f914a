//! The gRPC protocol that Curio speaks to its prover: the messages, a server and a client. Behind
//! the server stands a service, or a fleet of workers.
//!
#![doc = concat!("```no_run\n", include_str!("../examples/serve.rs"), "```")]

mod address;
mod admission;
mod client;
mod config;
mod connection;
mod convert;
mod devices;
mod error;
mod fleet;
mod handler;
mod http;
mod jobs;
mod journal;
mod listener;
mod metrics;
mod readiness;
mod refusal;
mod server;
mod state;
mod status;

pub use address::Address;
pub use client::{Client, connect};
pub use config::{ServerConfig, Tls};
pub use error::Error;
pub use fleet::{FleetConfig, run_worker};
pub use server::Server;

/// What the binaries need of this crate, and the fleet's transport alone for tests and simulations.
/// It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::fleet::{Dispatcher, Heartbeat, Prover, Worker};
    pub use crate::listener::InheritedSocket;
}

/// The messages of package `cuzk.v1`.
#[allow(missing_docs, clippy::all)]
pub mod proto {
    tonic::include_proto!("cuzk.v1");
}

/// The largest message in either direction, as in Curio's client.
const MESSAGE_LIMIT: usize = 256 << 20;
