//! The two clients of a daemon: the protocol's bare methods, and one that gets whole proofs.

pub(crate) mod channel;
mod failure;
mod proofs;
mod requests;

pub use channel::{Client, ClientTls, connect};
pub use failure::Failure;
pub use proofs::ProofClient;
pub use requests::UpdateCommitments;
