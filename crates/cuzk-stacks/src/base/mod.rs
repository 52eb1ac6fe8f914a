//! Errors, and bytes in JSON.

pub(crate) mod bytes;
pub(crate) mod error;
