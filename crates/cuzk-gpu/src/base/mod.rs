//! What every layer uses: errors, options, timings and threads.

pub(crate) mod compute_threads;
pub(crate) mod error;
pub(crate) mod options;
pub(crate) mod plain;
pub(crate) mod threads;
pub(crate) mod timings;
pub(crate) mod tuning;
