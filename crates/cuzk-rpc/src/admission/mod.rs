//! Which calls may bring their message into memory, and when.
//!
//! Each lane has its own room for messages and its own places for calls, so nothing less urgent holds what a PoSt
//! needs. A call keeps both from its message's first bytes until the service has its job.

mod lanes;
mod peek;
mod upload;

pub(crate) use lanes::{Admission, Permit};
pub(crate) use upload::receive;
