//! One proof, with its times.

use std::time::Duration;

use cuzk_filecoin::internal::PartitionTimes;

pub(crate) struct Outcome {
    pub(crate) proof: Vec<u8>,
    /// From handing over the request to having the proof.
    pub(crate) latency: Duration,
    /// How long the proof had the device.
    pub(crate) compute: Duration,
    /// How often the call to a daemon was made. `latency` covers them all.
    pub(crate) attempts: usize,
    pub(crate) stages: Vec<(&'static str, Duration)>,
    /// Known in this process only.
    pub(crate) partitions: Vec<PartitionTimes>,
}
