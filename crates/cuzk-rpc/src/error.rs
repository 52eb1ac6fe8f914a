use std::io;

use crate::Address;

/// Why a server or a client could not start.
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
    /// The server stopped by itself.
    #[error("the server failed")]
    Serve(#[source] tonic::transport::Error),
}
