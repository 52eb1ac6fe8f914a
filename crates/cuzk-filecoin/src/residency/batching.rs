//! How many partitions share a pass over a key.
//!
//! A pass over a key that is read from a disk takes as long for one partition as for many. So a batch should be long
//! enough that the card has work for all of that time.

use std::time::Duration;

use cuzk_gpu::Key;
use cuzk_gpu::internal::{DiskLimits, LARGEST_BATCH};

use super::Residency;
use super::state::{Batching, OpenKey};
use crate::Kind;

/// The partitions in a card's batch, unless that is configured or a disk calls for more.
const BATCH_SIZE: usize = 10;
/// The batch that a disk of [`DISK_SPEED`] calls for. A key that is read from a disk is placed for this, and its pinned
/// copy leaves memory for at least as much.
pub(super) const BATCH_SIZE_FOR_A_DISK: usize = 30;
/// The speed that a disk is taken to have until it has been measured, in bytes a second: that of an NVMe drive.
const DISK_SPEED: u64 = 3_000_000_000;
/// A batch computes for this many times as long as its pass reads. The disk is not even, and has other users.
const MARGIN: f64 = 1.5;

/// The seconds that go into a batch.
#[derive(Clone, Copy)]
pub(super) struct Costs {
    /// For each partition, on the card.
    pub(super) computing: f64,
    /// For each partition, to read what the disk has of H.
    pub(super) reading_h: f64,
    /// For the whole batch, to read what the disk has of the other sections.
    pub(super) reading_others: f64,
}

impl Costs {
    /// The partitions that hide the reading, as whole proofs of `partitions` each.
    fn batch_size(self, partitions: usize) -> usize {
        // If H takes up the disk, nothing can hide it. A long batch still makes the rest of the reading count for little.
        let spare = (self.computing - self.reading_h).max(self.reading_h / 4.0);
        let proofs = MARGIN * self.reading_others / spare / partitions as f64;
        // The margin makes up for a quarter of a proof, which is not worth a whole one's memory.
        ((proofs - 0.25).ceil() as usize)
            .saturating_mul(partitions)
            .clamp(BATCH_SIZE, LARGEST_BATCH)
    }
}

impl Residency {
    /// The bytes that the keys' disk supplies in a second.
    pub(super) fn disk_speed(&self) -> u64 {
        self.ring.speed().or(self.config.tuning.prover.disk_speed).unwrap_or(DISK_SPEED)
    }

    pub(super) fn disk_limits(&self) -> DiskLimits {
        let (speed, ring) = (self.disk_speed(), self.ring.capacity());
        match self.sites.len() {
            1 => DiskLimits { speed, read_ahead: ring, longest_step: usize::MAX },
            _ => DiskLimits { speed, read_ahead: ring / 2, longest_step: ring / 4 },
        }
    }

    /// The size of a kind's batches, if its key is not read from a disk.
    pub(super) fn batch_size(&self, kind: Kind) -> usize {
        self.fixed_batch_size(kind).unwrap_or(BATCH_SIZE)
    }

    /// The size of a kind's batches, unless that follows the disk.
    pub(super) fn fixed_batch_size(&self, kind: Kind) -> Option<usize> {
        match (kind, self.config.max_batch_size) {
            (Kind::WindowPost | Kind::WinningPost, _) => Some(1),
            (Kind::PoRep | Kind::Snap, Some(size)) => Some(size.get().min(LARGEST_BATCH)),
            (Kind::PoRep | Kind::Snap, None) => (!self.has_cards()).then_some(1),
        }
    }

    /// The size that a kind's batches should have if memory allowed it.
    pub(super) fn wanted_batch_size(&self, kind: Kind, costs: Costs) -> usize {
        let partitions = if kind == Kind::Snap { 16 } else { 10 };
        self.fixed_batch_size(kind).unwrap_or_else(|| costs.batch_size(partitions))
    }

    /// The batches for `key`, which is `loaded` on the device with this `index`.
    pub(super) fn batching(&self, key: &OpenKey, index: usize, loaded: &Key) -> Batching {
        let (kind, (of_h, of_others)) = (key.circuit.kind, loaded.file_bytes());
        let reading = |bytes: usize| bytes as f64 / self.disk_speed() as f64;
        let costs = Costs {
            computing: loaded.placement().computing().as_secs_f64(),
            reading_h: reading(of_h),
            reading_others: reading(of_others),
        };
        // Each card has a batch, and one more is being synthesised.
        let for_keys: u64 = self.keys().iter().map(|key| key.state.lock().held_bytes()).sum();
        let each = key.state.lock().forecast.usual_partition * (self.sites.len() + 1) as u64;
        let affordable = (self.host.work_bytes.saturating_sub(for_keys) / each.max(1)) as usize;
        let longest =
            self.wanted_batch_size(kind, costs).min(affordable).max(self.batch_size(kind));

        let link_speed = self.sites[index].prover.manager().link_speed().unwrap_or(u64::MAX);
        let streamed =
            loaded.streamed_bytes() - loaded.placement().streamed_bytes_of_h(loaded.layout());
        let pass = costs.reading_others.max(streamed as f64 / link_speed as f64);
        let shortest = (pass / costs.computing.max(costs.reading_h)) as usize;
        let seconds = costs.reading_others + longest as f64 * costs.reading_h;
        Batching {
            sizes: shortest.clamp(1, longest)..=longest,
            reading: (seconds > 0.0).then(|| Duration::from_secs_f64(seconds)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_grows_with_the_time_that_its_disk_takes() {
        let size = |reading_h, reading_others| {
            Costs { computing: 0.55, reading_h, reading_others }.batch_size(10)
        };
        // Pinned, the page cache, NVMe, SATA and a slow network.
        let by_disk = [0.0, 2.0, 10.4, 62.0, 600.0].map(|seconds| size(0.0, seconds));
        assert_eq!(by_disk, [10, 10, 30, 170, LARGEST_BATCH]);
        assert_eq!([0.2, 4.0].map(|seconds| size(seconds, 10.4)), [50, 20]);
        // A key that stays on its card has no estimate.
        assert_eq!(
            Costs { computing: 0.0, reading_h: 0.0, reading_others: 0.0 }.batch_size(16),
            10
        );
    }
}
