//! The gRPC protocol that Curio speaks to its prover: the messages, a server and a client. Behind
//! the server stands a service, or a fleet of workers.
//!
//! [`ProofClient`] gets proofs from a daemon, and waits out its restarts. Without the default feature `server`, the crate
//! has only the messages and the clients, and builds neither NATS nor a prover.
//!
#![cfg_attr(feature = "server", doc = concat!("```no_run\n", include_str!("../examples/serve.rs"), "```"))]
#![warn(missing_debug_implementations)]

mod client;
#[cfg(feature = "server")]
mod counters;
#[cfg(feature = "server")]
mod fleet;
#[cfg(feature = "server")]
mod jobs;
#[cfg(feature = "server")]
mod report;
#[cfg(feature = "server")]
mod server;
mod wire;

pub use client::{Client, ClientTls, Failure, ProofClient, UpdateCommitments, connect};
#[cfg(feature = "server")]
pub use fleet::{FleetConfig, run_worker};
#[cfg(feature = "server")]
pub use jobs::config::{ServerConfig, Tls};
#[cfg(feature = "server")]
pub use server::Server;
pub use wire::address::Address;
pub use wire::error::Error;
pub use wire::proto;
// The crates whose types a caller needs, at the versions that this one uses.
#[cfg(feature = "server")]
pub use cuzk_filecoin;
pub use tonic;

/// What the binaries need of this crate, and the fleet's transport alone for tests and simulations.
/// It can change in any release.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod internal {
    pub use crate::client::channel::endpoint;
    pub use crate::fleet::{Dispatcher, Heartbeat, Prover, Worker, run_preloading_worker};
    pub use crate::jobs::preload::preload;
    pub use crate::report::summary::{Stage, Summary};
    pub use crate::server::control::proto as control;
    pub use crate::server::listener::InheritedSocket;
    pub use crate::server::reload::{CheckedConfig, Reloader};
}
