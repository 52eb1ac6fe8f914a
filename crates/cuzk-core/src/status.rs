//! What an engine says of itself.

use std::time::Instant;

use crate::{JobId, KeySizes, Terms};

/// An engine at one moment. `K` is the [`Job::Key`](crate::Job::Key).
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
    /// The job's id.
    pub id: JobId,
    /// The terms that the job was submitted with.
    pub terms: Terms<K>,
    /// When the job was submitted.
    pub submitted: Instant,
    /// Whether the synthesis of any partition has begun.
    pub started: bool,
    /// How many partitions the job has, or 0 until it is checked.
    pub partitions: usize,
    /// How many of the job's partitions are verified.
    pub done: usize,
}

/// A device's health and work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// Whether the device gets work.
    pub health: Health,
    /// Whether it is [kept for deadlines](crate::Engine::keep_for_deadlines).
    pub is_kept: bool,
    /// How many invalid outputs, errors and hangs the device has had since the engine started.
    pub faults: u64,
    /// How many valid partitions the device has proved since the engine started.
    pub proved: u64,
    /// The job of each partition that the device is proving, longest running first.
    pub jobs: Vec<JobId>,
}

/// Whether a device gets work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// The device gets work.
    InService,
    /// The device has failed several times in a row, and gets no work until [`Config::rest`](crate::Config::rest)
    /// has passed or no other device is in service.
    Resting,
    /// The device has been [drained](crate::Engine::drain).
    Drained,
    /// The device has hung or had a fatal fault, as this text says.
    Lost(String),
}

/// An open key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus<K> {
    /// Which key this is.
    pub key: K,
    /// The memory that the key takes, as its [store](crate::KeyStore) has last said.
    pub sizes: KeySizes,
    /// The indices of the devices that have the key loaded.
    pub devices: Vec<usize>,
    /// Whether host memory holds a copy of the key.
    pub on_host: bool,
    /// How many unfinished jobs need the key.
    pub jobs: usize,
}

/// Reserved host memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The bytes that the jobs themselves hold.
    pub requests: u64,
    /// The bytes that keys and their host copies hold.
    pub keys: u64,
    /// The bytes that partitions in flight hold.
    pub partitions: u64,
}

impl Memory {
    /// The bytes for requests, keys and partitions together.
    pub fn total(&self) -> u64 {
        self.requests + self.keys + self.partitions
    }
}
