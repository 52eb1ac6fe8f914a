//! What a service says of a proof, and of itself.

use std::time::Duration;

use cuzk_gpu::{CardInfo, Timings};

use crate::{Budget, CircuitId};

/// A verified proof.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Proved {
    /// What the chain expects: each partition's 192 bytes in order, or for NI-PoRep their aggregate.
    pub proof: Vec<u8>,
    /// Where the time went.
    pub times: Times,
    /// The same for each partition.
    #[doc(hidden)]
    pub partitions: Vec<PartitionTimes>,
}

/// The stages of one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionTimes {
    pub(super) pinning: Duration,
    pub(super) witness: Duration,
    pub(super) device: Timings,
    pub(super) verification: Duration,
}

impl PartitionTimes {
    /// Each stage with its name, for reports.
    pub fn stages(&self) -> [(&'static str, Duration); 15] {
        // Only a card tells the parts of the witness MSMs apart.
        let undivided =
            if self.device.tail_msms.is_zero() { self.device.witness_msms } else { Duration::ZERO };
        [
            ("pinning", self.pinning),
            ("witness", self.witness),
            ("upload", self.device.upload),
            ("lock wait", self.device.lock_wait),
            ("key stream", self.device.key_stream),
            ("MSM preparation", self.device.msm_preparation),
            ("bit sums", self.device.bit_sums),
            ("tail MSMs", self.device.tail_msms),
            ("B-G2", self.device.b_g2),
            ("undivided witness MSMs", undivided),
            ("matrices", self.device.matrices),
            ("quotient", self.device.quotient),
            ("H MSM", self.device.h_msm),
            ("assembly", self.device.assembly),
            ("verification", self.verification),
        ]
    }
}

/// The stages of a request. Those that partitions go through are summed over the partitions, which
/// overlap, so the stages can add up to more than the total.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Times {
    /// Parsing the request and checking its vanilla proofs.
    pub validation: Duration,
    /// Waiting for the key, if it was on no device.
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

impl Times {
    /// Each stage with its name, for reports.
    #[doc(hidden)]
    pub fn stages(&self) -> [(&'static str, Duration); 12] {
        [
            ("validation", self.validation),
            ("key", self.key_load),
            ("queue", self.queue_wait),
            ("synthesis", self.synthesis),
            ("upload", self.device.upload),
            ("key stream", self.device.key_stream),
            ("matrices", self.device.matrices),
            ("quotient", self.device.quotient),
            ("H MSM", self.device.h_msm),
            ("witness MSMs", self.device.witness_msms),
            ("assembly", self.device.assembly),
            ("verification", self.verification),
        ]
    }
}

/// A service at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Jobs, devices, keys and reserved memory.
    pub engine: cuzk_core::Status<CircuitId>,
    /// The card of each device. There are none if the device is the CPU.
    pub cards: Vec<Card>,
    /// How many partitions the devices work on at once.
    pub workers: usize,
    /// The bytes in the pool of host buffers, which are pinned if there is a card.
    pub pool_bytes: u64,
    /// The most host memory that the service holds.
    pub budget: Budget,
}

/// A card in use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Card {
    /// What it is.
    pub info: CardInfo,
    /// The memory that no program used a moment ago.
    pub free_bytes: u64,
}
