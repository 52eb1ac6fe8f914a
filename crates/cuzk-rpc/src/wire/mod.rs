//! What crosses the wire: the protocol's messages, addresses, errors, a job's id and a device's report.

pub(crate) mod address;
#[cfg(feature = "server")]
pub(crate) mod convert;
#[cfg(feature = "server")]
pub(crate) mod devices;
pub(crate) mod error;
#[cfg(feature = "server")]
pub(crate) mod error_status;
#[cfg(feature = "server")]
pub(crate) mod job_id;
#[cfg(feature = "server")]
pub(crate) mod peek;
#[cfg(feature = "server")]
pub(crate) mod refusal;

/// The messages of package `cuzk.v1`.
#[allow(missing_docs, clippy::all)]
pub mod proto {
    tonic::include_proto!("cuzk.v1");
}

/// The largest message in either direction, as in Curio's client.
pub(crate) const MESSAGE_LIMIT: usize = 256 << 20;
