//! Loads the keys that a daemon or a worker is told to have ready.

use std::collections::BTreeSet;

use cuzk_filecoin::internal::Proving;
use cuzk_filecoin::{CircuitId, Error};

/// Preloads `circuits`, and returns the sealing circuits among them whose keys cannot be used. It fails only if a PoSt's
/// cannot.
pub fn preload(
    service: &dyn Proving,
    circuits: &[CircuitId],
) -> Result<BTreeSet<CircuitId>, Error> {
    let (posts, sealing): (Vec<_>, Vec<_>) =
        circuits.iter().copied().partition(|one| one.kind.is_post());
    // The service shares out its memory best if it gets them all in one call.
    match service.preload(circuits) {
        Ok(()) => return Ok(BTreeSet::new()),
        Err(error) if sealing.is_empty() => return Err(error),
        Err(_) => service.preload(&posts)?,
    }
    let fails = |&circuit: &CircuitId| {
        let log =
            |error: &Error| tracing::error!(%circuit, %error, "going on without a sealing key");
        service.preload(&[circuit]).inspect_err(log).is_err()
    };
    Ok(sealing.into_iter().filter(fails).collect())
}
