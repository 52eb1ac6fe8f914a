//! The gRPC protocol that Curio speaks to its prover: the messages, a server and a client.

mod address;
mod client;
mod config;
mod convert;
mod error;
mod handler;
mod http;
mod jobs;
mod journal;
mod listener;
mod metrics;
mod server;
mod status;
mod uploads;

pub use address::Address;
pub use client::{Client, connect};
pub use config::{ServerConfig, Tls};
pub use error::Error;
pub use server::Server;

/// The messages of package `cuzk.v1`.
#[allow(missing_docs, clippy::all)]
pub mod proto {
    tonic::include_proto!("cuzk.v1");
}

/// The largest message in either direction, as in Curio's client.
const MESSAGE_LIMIT: usize = 256 << 20;
