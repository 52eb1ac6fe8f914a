//! What a worker proves with.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cuzk_core::JobId;
use cuzk_filecoin::internal::{Proving, key_path};
use cuzk_filecoin::{CircuitId, Error, Request, Service};
use cuzk_gpu::Timings;
use tokio::task::spawn_blocking;

use super::Heartbeat;
use crate::wire::devices;

/// A service, or in tests and simulations a stand-in for one.
pub trait Prover: Send + Sync + 'static {
    /// The circuits that the prover has a key for.
    fn circuits(&self) -> Vec<CircuitId>;

    /// Where the worker keeps its name across restarts.
    fn state_dir(&self) -> Option<&Path> {
        None
    }

    /// Fails unless a circuit's key is sound and fits. The first call for a key can take minutes.
    fn open(&self, circuit: CircuitId) -> impl Future<Output = Result<(), Error>> + Send;

    /// A heartbeat with only what it says of open keys and devices. It fails once no device is left.
    fn describe(&self) -> Result<Heartbeat, crate::Error>;

    /// Proves one partition from its `share`, which is the request without the other partitions' data. Dropping the
    /// future stops the proof.
    fn prove(
        &self,
        share: Request,
        partition: usize,
    ) -> impl Future<Output = Result<(Vec<u8>, Timings), Error>> + Send;
}

/// A service as a worker's prover.
pub(super) struct ServiceProver {
    service: Arc<Service>,
    key_files: Vec<(CircuitId, PathBuf)>,
    /// Until this is set, it offers only the PoSts' circuits.
    is_prepared: Arc<AtomicBool>,
}

impl ServiceProver {
    pub(super) fn new(service: Arc<Service>, is_prepared: Arc<AtomicBool>) -> Self {
        let dir = &service.config().params_dir;
        let key_files =
            CircuitId::all().filter_map(|circuit| Some((circuit, key_path(dir, circuit).ok()?)));
        Self { key_files: key_files.collect(), service, is_prepared }
    }
}

struct CancelOnDrop<'a> {
    service: &'a Service,
    job: JobId,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.service.cancel(self.job);
    }
}

impl Prover for ServiceProver {
    fn circuits(&self) -> Vec<CircuitId> {
        let is_prepared = self.is_prepared.load(Ordering::SeqCst);
        self.key_files
            .iter()
            .filter(|(circuit, _)| is_prepared || circuit.kind.is_post())
            .filter(|(_, path)| path.exists())
            .map(|(circuit, _)| *circuit)
            .collect()
    }

    fn state_dir(&self) -> Option<&Path> {
        Some(&self.service.config().state_dir)
    }

    async fn open(&self, circuit: CircuitId) -> Result<(), Error> {
        let service = self.service.clone();
        let opened = spawn_blocking(move || service.open(&[circuit])).await;
        opened.map_err(|error| Error::Internal(error.to_string()))?
    }

    fn describe(&self) -> Result<Heartbeat, crate::Error> {
        let status = self.service.status();
        self.service.record_faults();
        devices::check(&status)?;
        let resident = status.engine.keys.iter().filter(|key| !key.devices.is_empty());
        let set_aside = status.places.iter().filter(|place| place.is_set_aside);
        Ok(Heartbeat {
            resident: resident.map(|key| key.key.to_string()).collect(),
            derived: status.derived.iter().map(CircuitId::to_string).collect(),
            set_aside: set_aside.map(|place| place.circuit.to_string()).collect(),
            allows_dev_keys: status.allows_dev_keys,
            // Each task is a job of the service, and a worker holds one task more than it has slots.
            slots: status.workers.min(self.service.config().scheduler.max_jobs.saturating_sub(1)),
            devices: devices::own(&status),
            ..Heartbeat::default()
        })
    }

    async fn prove(&self, share: Request, partition: usize) -> Result<(Vec<u8>, Timings), Error> {
        let ticket = self.service.submit_share(share, partition)?;
        let _cancel = CancelOnDrop { service: &self.service, job: ticket.id() };
        ticket.await.map(|proved| (proved.proof, proved.times.device))
    }
}
