//! Clients of the cuzk daemon that speak a miner's own protocol: a [worker](lotus) for lotus-miner, and a
//! [processor](damocles) for Damocles.
//!
//! Each turns its miner's calls into jobs of a [`ProofClient`](cuzk_rpc::ProofClient), and needs no keys and no card.

#![warn(missing_debug_implementations)]

mod base;
pub mod damocles;
pub mod lotus;
mod proving;

pub use base::error::Error;
pub use proving::reads::READ_TIMEOUT;
