//! Whether the disks have room for all that `setup` will write.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cuzk_filecoin::internal::{check_links, compiled_circuit, derived_path, key_path};
use cuzk_filecoin::{CircuitId, Config, Kind};
use cuzk_gpu::internal::{DiskNeeds, KeyLayout};

use crate::disk::{Demand, demands, free_bytes};
use crate::fetch::downloaded_bytes;

/// The aggregation key that comes with PoRep's has 288 MiB, and all `.vk` files together a few.
const AGGREGATION_BYTES: u64 = 300 << 20;

/// Fails unless the keys of the `proved` circuits fit, with those that are `derived` from them.
pub(super) fn check(config: &Config, proved: &[CircuitId], derived: &[CircuitId]) -> Result<()> {
    let demands = demands(&files_to_write(config, proved, derived)?)?;
    if demands.is_empty() {
        writeln!(stdout(), "No large file is left to write.").ok();
    }
    for Demand { dir, needed } in demands {
        let Some(free) = free_bytes(&dir)? else { continue };
        let figures = format!("the disk of {} needs {needed}, and has {free} free", dir.display());
        ensure!(
            needed <= free,
            "{figures}; make room, set srs.param_cache or srs.derived_dir, or pass --no-derive"
        );
        writeln!(stdout(), "{figures}").ok();
    }
    Ok(())
}

/// Each file, with the bytes that it has yet to take.
fn files_to_write(
    config: &Config,
    proved: &[CircuitId],
    derived: &[CircuitId],
) -> Result<Vec<(PathBuf, u64)>> {
    let (mut files, mut scratch) = (Vec::new(), Vec::new());
    for &circuit in proved {
        let (key, derived_key) =
            (key_path(&config.params_dir, circuit)?, derived_path(config, circuit));
        let compiled = compiled_circuit(&config.state_dir, circuit)?;
        let len = KeyLayout::of(&compiled).file_len();
        check_links(&key)?;
        if !key.metadata().is_ok_and(|about| about.len() >= len) {
            let beside = if circuit.kind == Kind::PoRep { AGGREGATION_BYTES } else { 0 };
            let bytes = len.saturating_sub(downloaded_bytes(&key)) + beside;
            files.push((key, bytes));
        }
        if derived.contains(&circuit) && !derived_key.exists() {
            check_links(&derived_key)?;
            let DiskNeeds { result, peak, held } = DiskNeeds::of(&compiled, &derived_key);
            files.push((derived_key.clone(), result.saturating_sub(held)));
            scratch.push((derived_key, peak.saturating_sub(result.max(held))));
        }
    }
    // One key is derived at a time.
    files.extend(scratch.into_iter().max_by_key(|&(_, bytes)| bytes));
    Ok(files)
}
