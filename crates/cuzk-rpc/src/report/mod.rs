//! What a daemon says of itself: its status, its readiness and its metrics.

pub(crate) mod metrics;
pub(crate) mod readiness;
pub(crate) mod status;
pub(crate) mod summary;
