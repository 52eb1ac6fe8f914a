//! Runs a service as a fleet's worker.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cuzk_filecoin::Service;
use tokio::task::spawn_blocking;

use super::FleetConfig;
use super::prover::ServiceProver;
use super::worker::Worker;
use crate::Error;

/// Proves a fleet's partitions with `service`. Once `shutdown` is ready it finishes those that it has, and
/// returns. It fails if NATS cannot be reached at the start, or no device is left.
pub async fn run_worker(
    service: Service,
    config: FleetConfig,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    run_preloading_worker(service, |_| Ok(()), config, shutdown).await
}

/// Proves a fleet's partitions with `service`, but only PoSts until `preload` has returned, which for sealing keys can
/// take minutes. Once `shutdown` is ready or `preload` has failed, it finishes the partitions that it has, and returns.
/// It fails if `preload` does, NATS cannot be reached at the start, or no device is left.
pub async fn run_preloading_worker(
    service: Service,
    preload: impl FnOnce(&Service) -> Result<(), cuzk_filecoin::Error> + Send + 'static,
    config: FleetConfig,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (service, is_prepared) = (Arc::new(service), Arc::<AtomicBool>::default());
    let prover = ServiceProver::new(service.clone(), is_prepared.clone());
    let worker = Worker::connect(prover, config).await?;
    let preloading = async {
        let outcome = spawn_blocking(move || preload(&service)).await;
        outcome.map_err(|panic| Error::Serve(panic.into()))?.map_err(Error::Preload)?;
        is_prepared.store(true, Ordering::SeqCst);
        tracing::info!("ready");
        pending().await
    };
    let mut outcome = Ok(());
    let stop = async {
        tokio::select! {
            () = shutdown => {}
            failure = preloading => outcome = failure,
        }
    };
    worker.run(stop).await?;
    outcome
}
