use std::io;
use std::str::FromStr;

use crate::Address;

/// Why a server or a client could not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not an address.
    #[error("`{0}` is not an address; write host:port or unix:///path")]
    Address(String),
    /// The address could not be bound.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address.
        address: Address,
        /// What the system said.
        cause: io::Error,
    },
    /// No daemon answered.
    #[error("cannot connect to {address}")]
    Connect {
        /// The address.
        address: Address,
        /// What went wrong.
        source: tonic::transport::Error,
    },
    /// The certificates or the key cannot be used.
    #[error("cannot use the TLS certificates and key")]
    Tls(#[source] tonic::transport::Error),
    /// A PoSt's key in [`ServerConfig::preload`](crate::ServerConfig::preload) cannot be used.
    #[cfg(feature = "server")]
    #[error("cannot preload")]
    Preload(#[source] cuzk_filecoin::Error),
    /// Every device has hung or failed for good. Only a new process can use them again.
    #[error("no device is left in service: {0}")]
    NoDevice(String),
    /// NATS cannot be reached, refuses the credentials, or has no JetStream.
    #[error("cannot join the fleet")]
    Fleet(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The server stopped by itself.
    #[error("the server failed")]
    Serve(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::read(text).ok_or_else(|| Error::Address(text.into()))
    }
}
