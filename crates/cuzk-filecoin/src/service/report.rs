//! What a service says of a proof, and of itself.

use std::time::Duration;

use cuzk_gpu::{CardInfo, Timings};

use crate::{CircuitId, Kind};

/// A verified proof.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Proved {
    /// What the chain expects: each partition's 192 bytes in order, or for NI-PoRep their aggregate.
    pub proof: Vec<u8>,
    /// Where the time went.
    pub times: Times,
}

/// The stages of a request. Those that partitions go through are summed over the partitions, which
/// overlap, so the stages can add up to more than the total.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Times {
    /// Parsing the request and checking its vanilla proofs.
    pub validation: Duration,
    /// Loading the key and the compiled circuit, if they were not resident.
    pub key_load: Duration,
    /// Waiting for the first partition's turn.
    pub queue_wait: Duration,
    /// Making witnesses or assignments.
    pub synthesis: Duration,
    /// The prover's stages.
    pub device: Timings,
    /// Verifying the partitions.
    pub verification: Duration,
    /// From the request to the proof.
    pub total: Duration,
}

/// A service at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The card, or `None` on the CPU.
    pub card: Option<CardInfo>,
    /// The keys on the device.
    pub keys: Vec<ResidentKey>,
    /// The requests of each kind.
    pub kinds: Vec<KindStatus>,
    /// The kind and the label of the running request that the device serves first.
    pub current: Option<(Kind, String)>,
    /// The bytes in the pool of host buffers, which are pinned if there is a card.
    pub pool_bytes: u64,
    /// [`Config::memory_budget`](crate::Config::memory_budget), which is also the pool's limit.
    pub memory_budget: u64,
}

/// A key on the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResidentKey {
    /// Its circuit.
    pub circuit: CircuitId,
    /// Its size.
    pub bytes: u64,
    /// How many holds requests have on it. It is 0 if the key is idle.
    pub users: usize,
}

/// The requests of one kind.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KindStatus {
    /// The kind.
    pub kind: Kind,
    /// Being checked, or waiting for a key or for their turn.
    pub pending: usize,
    /// Being proved.
    pub in_progress: usize,
    /// Answered with a proof, since the start.
    pub completed: u64,
    /// Answered with an error, since the start.
    pub failed: u64,
}
