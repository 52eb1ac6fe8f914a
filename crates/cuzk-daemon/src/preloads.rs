//! The circuits that a host has been set up for, which a daemon preloads unless `srs.preload` is set.

use std::path::Path;

use anyhow::{Context, Result};
use cuzk_filecoin::{CircuitId, Kind};
use cuzk_synth::internal::StoredFile;

/// Where memory is short, the earlier keys are pinned and the last stays on the card. Snap's would only displace it.
const PRELOADED: [Kind; 3] = [Kind::WinningPost, Kind::WindowPost, Kind::PoRep];

/// Its payload is the circuits' names, one on each line.
fn file(state_dir: &Path) -> StoredFile {
    StoredFile { path: state_dir.join("preload"), version: 1, identity: "preload".into() }
}

pub(crate) fn read(state_dir: &Path) -> Vec<CircuitId> {
    let names = file(state_dir).read().unwrap_or_default();
    String::from_utf8_lossy(&names).lines().filter_map(|name| name.parse().ok()).collect()
}

/// What is to be preloaded once these `circuits` are set up too. Each replaces any other of its kind.
pub(crate) fn extended(state_dir: &Path, circuits: &[CircuitId]) -> Vec<CircuitId> {
    let all = [circuits, &read(state_dir)].concat();
    PRELOADED.iter().filter_map(|&kind| all.iter().copied().find(|one| one.kind == kind)).collect()
}

pub(crate) fn write(state_dir: &Path, circuits: &[CircuitId]) -> Result<()> {
    let (file, names) =
        (file(state_dir), String::from_iter(circuits.iter().map(|one| format!("{one}\n"))));
    file.write_shared(names.as_bytes())
        .with_context(|| format!("cannot write {}", file.path.display()))
}
