//! A service with no prover. It checks requests, has a fleet prove their partitions, and verifies what
//! comes back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bellperson::groth16::{PreparedVerifyingKey, Proof, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_core::{Device, Engine, Fault, JobId, KeySizes, KeyStore, Span};
use parking_lot::Mutex;

use super::{Proving, TEST, Tested, trial};
use crate::jobs::{
    self, Fleet, FleetJob, FrontParts, Order, PartitionTimes, ProvedPartition, Refused, Reply,
    Threads,
};
use crate::keys::{self, KeyPart, read_verifying_key};
use crate::residency::verifier_bytes;
use crate::{Budget, CircuitId, Config, Error, Request, Status, Ticket};

/// The most partitions that are with the fleet at once, and as many again for each of the two urgent lanes. Each has a
/// thread that waits for it.
const MAX_REMOTE_PARTITIONS: usize = 1024;

/// Like a [`Service`](crate::Service), but it needs only `.vk` files.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Front {
    engine: Engine<FleetJob>,
    device: Arc<FleetDevice>,
    parts: Arc<FrontParts>,
    budget: Budget,
}

/// The fleet as the engine's one device, and as its store of verifying keys.
struct FleetDevice {
    config: Config,
    /// The verifying key of each open circuit.
    verifiers: Mutex<BTreeMap<CircuitId, Arc<PreparedVerifyingKey<Bls12>>>>,
}

impl Front {
    /// Starts a front that has `fleet` prove. The devices in `config` are not used.
    pub fn start(config: Config, fleet: Arc<dyn Fleet>) -> Result<Self, Error> {
        let budget = Budget::of(&config);
        let threads = Threads::start(config.threads)?;
        let scheduler = budget.apply(config.scheduler.clone(), 0);
        let parts = Arc::new(FrontParts { keys: keys::provider(&config), threads, fleet });
        let device = Arc::new(FleetDevice { config, verifiers: Mutex::default() });
        let engine = Engine::start(scheduler, device.clone(), vec![device.clone()]);
        Ok(Self { engine: engine.map_err(Error::internal)?, device, parts, budget })
    }

    /// Queues a job for `request`, or without one, a job that only opens the circuit's key.
    fn queue(
        &self,
        circuit: CircuitId,
        request: Option<Request>,
        reply: Reply,
    ) -> Result<JobId, Refused> {
        let job = FleetJob::new(circuit, request, self.parts.clone());
        let is_over = job.is_over.clone();
        let reply = Box::new(move |proved| {
            is_over.store(true, Ordering::Relaxed);
            reply(proved)
        });
        jobs::submit(&self.engine, job, reply)
    }
}

impl Proving for Front {
    fn submit_then(&self, request: Request, reply: Reply) -> Result<JobId, Refused> {
        let circuit = request.circuit()?;
        match self.parts.fleet.check_reachable() {
            Ok(()) => self.queue(circuit, Some(request), reply),
            Err(error @ Error::Unavailable(_)) => {
                Err(Refused { error, request: Some(request.into()) })
            }
            Err(error) => Err(error.into()),
        }
    }

    fn cancel(&self, job: JobId) -> Option<bool> {
        self.engine.cancel(job)
    }

    fn preload(&self, circuits: &[CircuitId]) -> Result<(), Error> {
        for &circuit in circuits {
            Ticket::of(|reply| self.queue(circuit, None, reply))?.wait()?;
        }
        Ok(())
    }

    fn prepare(&self) -> Result<Vec<CircuitId>, Error> {
        keys::require_any(&self.device.config, KeyPart::Verifying)
    }

    fn test(&self, circuit: CircuitId) -> Result<Vec<Tested>, Error> {
        Ok(vec![(0, self.submit(trial(circuit, TEST)?)?.wait())])
    }

    fn set_drained(&self, _: &str, _: bool) -> Result<(), Error> {
        Err(Error::Engine("a front has no cards; stop the worker that has this one".into()))
    }

    fn evict(&self, circuit: CircuitId) -> Result<(), Error> {
        self.engine.evict(circuit).map_err(|in_use| Error::InUse { circuit, jobs: in_use.jobs })
    }

    fn status(&self) -> Status {
        Status {
            allows_dev_keys: self.device.config.allow_dev_keys,
            engine: self.engine.status(),
            derived: Vec::new(),
            cards: Vec::new(),
            missing_cards: Vec::new(),
            workers: 0,
            pool_bytes: 0,
            is_front: true,
            places: Vec::new(),
            pinned_bytes: 0,
            budget: self.budget.clone(),
        }
    }

    fn timeline(&self) -> Vec<Span<CircuitId>> {
        self.engine.timeline()
    }
}

impl Device<FleetJob> for FleetDevice {
    fn workers(&self) -> usize {
        MAX_REMOTE_PARTITIONS
    }

    fn deadline_workers(&self) -> usize {
        MAX_REMOTE_PARTITIONS
    }

    fn express_workers(&self) -> usize {
        MAX_REMOTE_PARTITIONS
    }

    fn prove(
        &self,
        job: &FleetJob,
        order: &Box<dyn Order>,
    ) -> Result<ProvedPartition, Fault<Error>> {
        let verifier = self.verifiers.lock().get(&job.terms.key).cloned();
        let verifier =
            verifier.ok_or_else(|| Fault::Job(Error::internal("the key is not open")))?;
        let (bytes, timings) = order.prove(&job.is_over)?;
        let unreadable = |error| {
            Fault::Device(Error::Engine(format!("a worker's answer is not a proof: {error}")))
        };
        let proof = Proof::read(&bytes[..]).map_err(unreadable)?;
        let times = PartitionTimes { device: timings, ..PartitionTimes::default() };
        Ok(ProvedPartition::new(proof, verifier, times, order.worker()))
    }
}

impl KeyStore<FleetJob> for FleetDevice {
    fn open(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        let key = read_verifying_key(&self.config, circuit)?;
        self.verifiers.lock().insert(circuit, Arc::new(prepare_verifying_key(&key)));
        let mut sizes = KeySizes::default();
        sizes.host = verifier_bytes(key.ic.len());
        Ok(sizes)
    }

    fn fetch(&self, _: CircuitId) -> Result<(), Error> {
        Ok(())
    }

    fn discard(&self, _: CircuitId) {}

    fn close(&self, circuit: CircuitId) {
        self.verifiers.lock().remove(&circuit);
    }
}
