//! A service with no prover. It checks requests, has a fleet prove their partitions, and verifies what
//! comes back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bellperson::groth16::{PreparedVerifyingKey, Proof, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_core::{Device, Engine, Fault, Job, JobId, KeySizes, KeyStore, Plan, Span, Terms};
use cuzk_gpu::Timings;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::Proving;
use super::intake::{self, Checked, ProvedPartition};
use super::report::PartitionTimes;
use super::sizing::verifier_bytes;
use super::submission::{self, Refused, Reply, RequestJob};
use super::threads::Threads;
use crate::keys::{self, KeyPart, KeyProvider, read_verifying_key};
use crate::statement::Statement;
use crate::{Budget, CircuitId, Config, Error, Request, Status, Ticket};

/// The most partitions that are with the fleet at once, of express jobs and again of all others. Each has a thread that
/// waits for it.
const MAX_REMOTE_PARTITIONS: usize = 1024;

/// A connection to a fleet of workers.
pub trait Fleet: Send + Sync + 'static {
    /// Fails if the fleet cannot be reached now: with [`Error::Unavailable`] while that is worth waiting out.
    fn check_reachable(&self) -> Result<(), Error>;

    /// Prepares an order for one partition, and sends nothing yet. `share` is the request without the other partitions'
    /// data, which a worker passes to [`Service::submit_share`](crate::Service::submit_share).
    fn order(&self, share: Request, partition: usize) -> Result<Box<dyn Order>, Error>;
}

/// One partition for a fleet to prove. Dropping it withdraws it.
pub trait Order: Send + 'static {
    /// Blocks until a worker has answered with a proof's 192 bytes, or `is_over` is set. A further call
    /// means that the last answer was no good.
    fn prove(&self, is_over: &AtomicBool) -> Result<(Vec<u8>, Timings), Fault<Error>>;

    /// The worker that gave the last answer.
    fn worker(&self) -> String;
}

/// Like a [`Service`](crate::Service), but it needs only `.vk` files.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Front {
    engine: Engine<FrontJob>,
    device: Arc<FleetDevice>,
    budget: Budget,
}

/// The fleet as the engine's one device, and as its store of verifying keys.
struct FleetDevice {
    config: Config,
    keys: Box<dyn KeyProvider>,
    threads: Threads,
    fleet: Arc<dyn Fleet>,
    /// The verifying key of each open circuit.
    verifiers: Mutex<BTreeMap<CircuitId, Arc<PreparedVerifyingKey<Bls12>>>>,
}

/// A request as the engine's job. Its "synthesis" of a partition is to make an [`Order`].
struct FrontJob {
    terms: Terms<CircuitId>,
    /// `None` for a job that only opens its key. The check drops the `vanilla_proof`, which the statement holds parsed.
    request: Mutex<Option<Arc<Request>>>,
    checked: Checked,
    /// Set once the job has ended, so that its orders stop waiting.
    is_over: Arc<AtomicBool>,
    device: Arc<FleetDevice>,
}

impl Front {
    /// Starts a front that has `fleet` prove. The devices in `config` are not used.
    pub fn start(config: Config, fleet: Arc<dyn Fleet>) -> Result<Self, Error> {
        let budget = Budget::of(&config);
        let threads = Threads::start(config.threads)?;
        let scheduler = budget.apply(config.scheduler.clone());
        let keys = keys::provider(&config);
        let device =
            Arc::new(FleetDevice { config, keys, threads, fleet, verifiers: Mutex::default() });
        let engine = Engine::start(scheduler, device.clone(), vec![device.clone()]);
        Ok(Self { engine: engine.map_err(Error::internal)?, device, budget })
    }

    /// Queues a job for `request`, or without one, a job that only opens the circuit's key.
    fn queue(
        &self,
        circuit: CircuitId,
        request: Option<Request>,
        reply: Reply,
    ) -> Result<JobId, Refused> {
        let mut terms = intake::terms(circuit, request.as_ref());
        terms.is_exempt = request.is_none();
        let job = FrontJob {
            terms,
            request: Mutex::new(request.map(Arc::new)),
            checked: Checked::default(),
            is_over: Arc::default(),
            device: self.device.clone(),
        };
        let is_over = job.is_over.clone();
        let reply = Box::new(move |proved| {
            is_over.store(true, Ordering::Relaxed);
            reply(proved)
        });
        submission::submit(&self.engine, job, reply)
    }
}

impl FrontJob {
    fn threads(&self) -> &ThreadPool {
        self.device.threads.of(self.terms.lane())
    }
}

impl RequestJob for FrontJob {
    fn checked(&self) -> Checked {
        self.checked.clone()
    }

    fn into_request(self) -> Option<Request> {
        self.request.into_inner().map(Arc::unwrap_or_clone)
    }
}

impl Proving for Front {
    fn submit_then(&self, request: Request, reply: Reply) -> Result<JobId, Refused> {
        let circuit = request.circuit()?;
        match self.device.fleet.check_reachable() {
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

    fn prepare(&self) -> Result<(), Error> {
        keys::require_any(&self.device.config, KeyPart::Verifying).map(drop)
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
            workers: 0,
            pool_bytes: 0,
            budget: self.budget.clone(),
        }
    }

    fn timeline(&self) -> Vec<Span<CircuitId>> {
        self.engine.timeline()
    }
}

impl Job for FrontJob {
    type Key = CircuitId;
    type Work = Box<dyn Order>;
    type Output = ProvedPartition;
    type Error = Error;

    fn terms(&self) -> Terms<CircuitId> {
        self.terms.clone()
    }

    fn check(&self) -> Result<Plan, Error> {
        let Some(mut request) = self.request.lock().take().map(Arc::unwrap_or_clone) else {
            return Ok(Plan::new(0, 0));
        };
        let check = || self.checked.set(Statement::new(&request)?, &*self.device.keys);
        let partitions = self.threads().install(check)?.partitions();
        // A partition's share of the request exists twice while it is encoded.
        let mut plan = Plan::new(partitions, 2 * request.payload_bytes() / partitions as u64);
        let parsed = intake::parsed_bytes(&request);
        request.vanilla_proof = Vec::new();
        plan.released_bytes = self.terms.request_bytes - parsed - request.payload_bytes();
        *self.request.lock() = Some(Arc::new(request));
        self.checked.with_aggregation(plan)
    }

    fn synthesize(&self, partition: usize) -> Result<Box<dyn Order>, Error> {
        let request =
            self.request.lock().clone().ok_or_else(|| Error::internal("the job has no request"))?;
        let share = self.checked.statement()?.share(&request, partition)?;
        self.device.fleet.order(share, partition)
    }

    fn verify(
        &self,
        partition: usize,
        _: &Box<dyn Order>,
        output: &ProvedPartition,
    ) -> Result<bool, Error> {
        let statement = self.checked.statement()?;
        self.threads().install(|| output.is_valid(statement, partition))
    }

    fn combine(&self, outputs: &[ProvedPartition]) -> Result<(), Error> {
        self.threads().install(|| self.checked.aggregate(outputs))
    }
}

impl Device<FrontJob> for FleetDevice {
    fn workers(&self) -> usize {
        MAX_REMOTE_PARTITIONS
    }

    fn express_workers(&self) -> usize {
        MAX_REMOTE_PARTITIONS
    }

    fn prove(
        &self,
        job: &FrontJob,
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

impl KeyStore<FrontJob> for FleetDevice {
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
