//! The gRPC protocol that Curio speaks to its prover: the messages, a server and a client. Behind
//! the server stands a service, or a fleet of workers.
//!
//! Without the default feature `server`, the crate has only the messages and the client, and builds neither NATS nor a
//! prover.
//!
#![cfg_attr(feature = "server", doc = concat!("```no_run\n", include_str!("../examples/serve.rs"), "```"))]
#![warn(missing_debug_implementations)]

mod address;
#[cfg(feature = "server")]
mod admission;
mod client;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod connection;
#[cfg(feature = "server")]
mod convert;
#[cfg(feature = "server")]
mod devices;
mod error;
#[cfg(feature = "server")]
mod error_status;
#[cfg(feature = "server")]
mod fleet;
#[cfg(feature = "server")]
mod handler;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod jobs;
#[cfg(feature = "server")]
mod journal;
#[cfg(feature = "server")]
mod listener;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
mod readiness;
#[cfg(feature = "server")]
mod refusal;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod state;
#[cfg(feature = "server")]
mod status;

pub use address::Address;
pub use client::{Client, connect};
#[cfg(feature = "server")]
pub use config::{ServerConfig, Tls};
pub use error::Error;
#[cfg(feature = "server")]
pub use fleet::{FleetConfig, run_worker};
#[cfg(feature = "server")]
pub use server::Server;
// The crates whose types a caller needs, at the versions that this one uses.
#[cfg(feature = "server")]
pub use cuzk_filecoin;
pub use tonic;

/// What the binaries need of this crate, and the fleet's transport alone for tests and simulations.
/// It can change in any release.
#[cfg(feature = "server")]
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
