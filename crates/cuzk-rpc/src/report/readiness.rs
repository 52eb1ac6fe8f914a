//! Whether a daemon can prove.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cuzk_filecoin::CircuitId;
use tokio::task::spawn_blocking;

use crate::Error;
use crate::jobs::Jobs;

/// How often a daemon looks whether its keys are there.
const INTERVAL: Duration = Duration::from_secs(2);

/// Why the daemon should not be sent work, if there is a reason.
pub(crate) fn unreadiness(jobs: &Jobs) -> Option<String> {
    if jobs.draining.load(Ordering::SeqCst) {
        return Some("stopping".into());
    }
    if let Some(problem) = &*jobs.key_problem.lock() {
        return Some(problem.clone());
    }
    let fleet = jobs.fleet.as_ref()?;
    if let Some(problem) = fleet.unreadiness() {
        return Some(problem.into());
    }
    let workers = fleet.workers();
    let mut preloaded = jobs.config.preload.iter().map(CircuitId::to_string);
    let orphan =
        preloaded.find(|circuit| workers.iter().all(|one| !one.circuits.contains(circuit)));
    orphan.map(|circuit| format!("no worker takes {circuit}"))
}

/// Preloads the keys, and from then on watches their directory, which may be mounted late or go away. It returns only
/// if a key cannot be preloaded.
pub(crate) async fn prepare(jobs: Arc<Jobs>) -> Error {
    let own = jobs.clone();
    match spawn_blocking(move || own.service.preload(&own.config.preload)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => return Error::Preload(error),
        Err(panic) => return Error::Serve(panic.into()),
    }
    loop {
        let own = jobs.clone();
        let problem = match spawn_blocking(move || own.service.prepare()).await {
            Ok(outcome) => outcome.err().map(|error| format!("no key can be used: {error}")),
            Err(panic) => return Error::Serve(panic.into()),
        };
        let earlier = std::mem::replace(&mut *jobs.key_problem.lock(), problem.clone());
        if let Some(problem) = problem.filter(|problem| Some(problem) != earlier.as_ref()) {
            tracing::error!("{problem}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
