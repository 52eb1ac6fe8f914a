//! Each card's count of faults, kept in the state directory. A daemon whose only card dies exits before any scrape
//! could see that fault, so the next daemon reports it.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use cuzk_synth::internal::StoredFile;

const FORMAT_VERSION: u32 = 1;

/// One card's count of faults, over all processes with this state directory.
pub(super) struct FaultRecord {
    /// The file with the count, as a little-endian u64.
    file: StoredFile,
    /// How many faults the card had under earlier processes.
    pub(super) earlier: u64,
    /// How many of this process's faults the file counts already.
    recorded: AtomicU64,
}

impl FaultRecord {
    /// Reads the count of the card with this UUID. It is 0 if the file is missing or unreadable.
    pub(super) fn open(state_dir: &Path, uuid: &str) -> Self {
        let path = state_dir.join("faults").join(uuid);
        let file =
            StoredFile { path, version: FORMAT_VERSION, identity: format!("faults of {uuid}") };
        let payload = file.read().and_then(|payload| payload.try_into().ok());
        Self { earlier: payload.map_or(0, u64::from_le_bytes), file, recorded: AtomicU64::new(0) }
    }

    /// Writes the file if this process's `faults` have grown.
    pub(super) fn update(&self, faults: u64) {
        if self.recorded.fetch_max(faults, Ordering::Relaxed) < faults {
            self.file.write_or_warn(&(self.earlier + faults).to_le_bytes());
        }
    }
}
