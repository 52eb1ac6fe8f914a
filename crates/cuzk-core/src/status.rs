//! What an engine says of itself.

use std::time::Instant;

use crate::{JobId, KeySizes, Terms};

/// An engine at one moment. `K` names keys.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status<K> {
    /// The unfinished jobs, in the order of service.
    pub jobs: Vec<JobStatus<K>>,
    /// The devices, in the order in which they were given.
    pub devices: Vec<DeviceStatus>,
    /// The open keys.
    pub keys: Vec<KeyStatus<K>>,
    /// What is reserved of the host's memory.
    pub memory: Memory,
}

/// An unfinished job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus<K> {
    /// Its name.
    pub id: JobId,
    /// What it was submitted with.
    pub terms: Terms<K>,
    /// When it was submitted.
    pub submitted: Instant,
    /// Whether the synthesis of any partition has begun.
    pub started: bool,
    /// Its partitions, or 0 until it is checked.
    pub partitions: usize,
    /// Those that are verified.
    pub done: usize,
}

/// A device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// Whether it gets work.
    pub health: Health,
    /// Its invalid outputs, errors and hangs since the start.
    pub faults: u64,
    /// Its verified partitions since the start.
    pub proved: u64,
    /// The job of each partition that it is proving, longest running first.
    pub jobs: Vec<JobId>,
}

/// Whether a device gets work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It does.
    InService,
    /// Not until [`Config::rest`](crate::Config::rest) has passed.
    Resting,
    /// Never again, for this reason.
    Lost(String),
}

/// An open key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus<K> {
    /// Its name.
    pub key: K,
    /// What the store said of it.
    pub sizes: KeySizes,
    /// The indices of the devices that have it loaded.
    pub devices: Vec<usize>,
    /// Whether host memory holds a copy.
    pub on_host: bool,
    /// The unfinished jobs that need it.
    pub jobs: usize,
}

/// Reserved host memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// For the jobs themselves.
    pub requests: u64,
    /// For keys and their copies.
    pub keys: u64,
    /// For partitions in flight.
    pub partitions: u64,
}

impl Memory {
    /// All of it.
    pub fn total(&self) -> u64 {
        self.requests + self.keys + self.partitions
    }
}
