//! What every layer uses: circuits and their names, errors, requests, proof types and Merkle paths.

pub(crate) mod circuit;
pub(crate) mod error;
pub(crate) mod merkle;
pub(crate) mod names;
pub(crate) mod registry;
pub(crate) mod request;
