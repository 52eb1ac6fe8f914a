//! Whether a daemon can prove.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cuzk_filecoin::CircuitId;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::Error;
use crate::jobs::Jobs;
use crate::jobs::preload::preload;

/// How often a daemon looks whether its keys are there.
const INTERVAL: Duration = Duration::from_secs(2);

/// Why the daemon should not be sent work, if there is a reason.
pub(crate) fn unreadiness(jobs: &Jobs) -> Option<String> {
    if let Some(closure) = jobs.closure() {
        return Some(closure.into());
    }
    if let Some(problem) = &*jobs.key_problem.lock() {
        return Some(problem.clone());
    }
    let fleet = jobs.fleet.as_ref()?;
    if let Some(problem) = fleet.unreadiness() {
        return Some(problem.into());
    }
    let preloaded = jobs.preload.borrow().clone();
    let orphan = preloaded.into_iter().find(|one| one.kind.is_post() && lacks_worker(jobs, *one));
    orphan.map(|circuit| format!("no worker takes {circuit}"))
}

/// Whether this is a front, and no worker can prove a circuit.
fn lacks_worker(jobs: &Jobs, circuit: CircuitId) -> bool {
    jobs.workers().is_some_and(|workers| !workers.iter().any(|one| one.can_prove(circuit)))
}

/// Whether a circuit's key could not be preloaded or is gone, or no worker can prove the circuit.
pub(crate) fn lacks_key(jobs: &Jobs, circuit: CircuitId) -> bool {
    lacks_worker(jobs, circuit)
        || jobs.failed_preloads.lock().contains(&circuit)
        || jobs.vanished_keys.lock().contains(&circuit)
}

/// Notes which keys are `present`, and which are not of those that are preloaded or have been `seen`.
fn note_keys(jobs: &Jobs, present: BTreeSet<CircuitId>, seen: &mut BTreeSet<CircuitId>) {
    seen.extend(&present);
    let expected = seen.iter().copied().chain(jobs.preload.borrow().clone());
    let vanished = BTreeSet::from_iter(expected.filter(|circuit| !present.contains(circuit)));
    let earlier = std::mem::replace(&mut *jobs.vanished_keys.lock(), vanished.clone());
    for circuit in vanished.difference(&earlier).filter(|circuit| seen.contains(circuit)) {
        tracing::error!(%circuit, "a key file has gone");
    }
}

/// Preloads the keys, and from then on watches their directory, which may be mounted late or go away. It returns only
/// if a PoSt's key cannot be preloaded at the start.
pub(crate) async fn prepare(jobs: Arc<Jobs>) -> Error {
    let (own, mut reloads) = (jobs.clone(), jobs.preload.subscribe());
    let mut held = BTreeSet::from_iter(jobs.config.preload.iter().copied());
    match spawn_blocking(move || preload(&*own.service, &own.config.preload)).await {
        Ok(Ok(failed)) => *jobs.failed_preloads.lock() = failed,
        Ok(Err(error)) => return Error::Preload(error),
        Err(panic) => return Error::Serve(panic.into()),
    }
    let mut seen = BTreeSet::new();
    loop {
        let own = jobs.clone();
        let problem = match spawn_blocking(move || own.service.prepare()).await {
            Ok(Ok(present)) => {
                note_keys(&jobs, present.into_iter().collect(), &mut seen);
                None
            }
            Ok(Err(error)) => Some(format!("no key can be used: {error}")),
            Err(panic) => return Error::Serve(panic.into()),
        };
        let earlier = std::mem::replace(&mut *jobs.key_problem.lock(), problem.clone());
        if let Some(problem) = problem.filter(|problem| Some(problem) != earlier.as_ref()) {
            tracing::error!("{problem}");
        }
        let is_reloaded = timeout(INTERVAL, reloads.changed()).await.is_ok();
        let own = jobs.clone();
        held = match spawn_blocking(move || follow_reloads(&own, held, is_reloaded)).await {
            Ok(held) => held,
            Err(panic) => return Error::Serve(panic.into()),
        };
    }
}

/// Frees the `held` keys that are no longer to be preloaded, as soon as no job needs them, and loads the new ones. A
/// key that has failed is tried again if `is_reloaded`. Returns the keys that are held now.
fn follow_reloads(
    jobs: &Jobs,
    mut held: BTreeSet<CircuitId>,
    is_reloaded: bool,
) -> BTreeSet<CircuitId> {
    let wanted = jobs.preload.borrow().clone();
    held.retain(|&circuit| wanted.contains(&circuit) || jobs.service.evict(circuit).is_err());
    for circuit in wanted {
        let is_retried = is_reloaded && jobs.failed_preloads.lock().contains(&circuit);
        if !held.insert(circuit) && !is_retried {
            continue;
        }
        match jobs.service.preload(&[circuit]) {
            Ok(()) => {
                jobs.failed_preloads.lock().remove(&circuit);
                tracing::info!(%circuit, "preloaded");
            }
            Err(error) => {
                jobs.failed_preloads.lock().insert(circuit);
                tracing::error!(%circuit, %error, "going on without a key");
            }
        }
    }
    held
}
