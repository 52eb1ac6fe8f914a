//! What a service says of a proof.

use std::collections::BTreeSet;
use std::time::Duration;

use cuzk_gpu::Timings;
use cuzk_gpu::internal::Stage;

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
    /// The cards or the workers that proved its partitions, for people.
    #[doc(hidden)]
    pub provers: BTreeSet<String>,
}

/// The stages of one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionTimes {
    pub(crate) pinning: Duration,
    pub(crate) witness: Duration,
    pub(crate) device: Timings,
    pub(crate) verification: Duration,
}

impl PartitionTimes {
    /// Each stage with its name, for reports.
    pub fn stages(&self) -> Vec<(&'static str, Duration)> {
        let on_device = Stage::ALL.iter().map(|&stage| match stage {
            // Only a card tells the parts of the witness MSMs apart.
            Stage::WitnessMsms => {
                let is_divided = !self.device.tail_msms.is_zero();
                (
                    "undivided witness MSMs",
                    if is_divided { Duration::ZERO } else { self.device[stage] },
                )
            }
            _ => (stage.name(), self.device[stage]),
        });
        let before = [("pinning", self.pinning), ("witness", self.witness)];
        before.into_iter().chain(on_device).chain([("verification", self.verification)]).collect()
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
    /// Any other waiting: for memory, for a thread, or for a turn on a device.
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
    pub fn stages(&self) -> Vec<(&'static str, Duration)> {
        let before = [
            ("validation", self.validation),
            ("key", self.key_load),
            ("queue", self.queue_wait),
            ("synthesis", self.synthesis),
        ];
        // The wait for the lock only mirrors another partition's stages.
        let is_own =
            |stage: &&Stage| **stage != Stage::LockWait && !stage.is_part_of_witness_msms();
        let on_device =
            Stage::ALL.iter().filter(is_own).map(|&stage| (stage.name(), self.device[stage]));
        before.into_iter().chain(on_device).chain([("verification", self.verification)]).collect()
    }
}
