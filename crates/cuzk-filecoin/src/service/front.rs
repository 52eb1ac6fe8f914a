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

use super::Proving;
use super::intake::{self, Checked, ProvedPartition};
use super::report::PartitionTimes;
use super::sizing::verifier_bytes;
use super::submission::{self, Refused, Reply, RequestJob};
use super::threads::Threads;
use crate::keys::{self, KeyPart, KeyProvider, read_verifying_key};
use crate::statement::Statement;
use crate::{Budget, CircuitId, Config, Error, Request, Status, Ticket};

/// Each partition that is out with the fleet has a thread that waits for it.
const MOST_PARTITIONS_OUT: usize = 1024;

/// The way to a fleet of workers.
pub trait Fleet: Send + Sync + 'static {
    /// Fails if the fleet cannot be reached now: with [`Error::Unavailable`] while that is worth waiting out.
    fn check_reachable(&self) -> Result<(), Error>;

    /// `share` is for [`Service::submit_share`](crate::Service::submit_share). Nothing is sent yet.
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
    shared: Arc<Shared>,
    budget: Budget,
}

struct Shared {
    config: Config,
    keys: Box<dyn KeyProvider>,
    threads: Threads,
    fleet: Arc<dyn Fleet>,
    verifiers: Mutex<BTreeMap<CircuitId, Arc<PreparedVerifyingKey<Bls12>>>>,
}

struct FrontJob {
    terms: Terms<CircuitId>,
    /// After the check, it has only what the statement cannot give back.
    request: Mutex<Option<Arc<Request>>>,
    checked: Checked,
    is_over: Arc<AtomicBool>,
    shared: Arc<Shared>,
}

impl Front {
    /// The devices in `config` are not used.
    pub fn start(config: Config, fleet: Arc<dyn Fleet>) -> Result<Self, Error> {
        let (budget, threads) = (Budget::of(&config), Threads::start(config.threads)?);
        let scheduler = budget.apply(config.scheduler.clone());
        let keys = keys::provider(&config);
        let shared = Arc::new(Shared { config, keys, threads, fleet, verifiers: Mutex::default() });
        let engine = Engine::start(scheduler, shared.clone(), vec![shared.clone()]);
        Ok(Self { engine: engine.map_err(Error::internal)?, shared, budget })
    }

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
            shared: self.shared.clone(),
        };
        let is_over = job.is_over.clone();
        let reply = Box::new(move |proved| {
            is_over.store(true, Ordering::Relaxed);
            reply(proved)
        });
        submission::submit(&self.engine, job, reply)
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
        match self.shared.fleet.check_reachable() {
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
        let open =
            |&circuit| Ticket::of(|reply| self.queue(circuit, None, reply))?.wait().map(drop);
        circuits.iter().try_for_each(open)
    }

    fn prepare(&self) -> Result<(), Error> {
        keys::require_any(&self.shared.config, KeyPart::Verifying).map(drop)
    }

    fn evict(&self, circuit: CircuitId) -> Result<(), Error> {
        self.engine.evict(circuit).map_err(|in_use| Error::InUse { circuit, jobs: in_use.jobs })
    }

    fn status(&self) -> Status {
        let (engine, budget) = (self.engine.status(), self.budget.clone());
        let allows_dev_keys = self.shared.config.allow_dev_keys;
        Status {
            allows_dev_keys,
            engine,
            derived: Vec::new(),
            cards: Vec::new(),
            workers: 0,
            pool_bytes: 0,
            budget,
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
        let check = || self.checked.set(Statement::new(&request)?, &*self.shared.keys);
        let partitions = self.shared.threads.of(self.terms.lane()).install(check)?.partitions();
        // A share exists twice while it is encoded.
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
        self.shared.fleet.order(self.checked.statement()?.share(&request, partition)?, partition)
    }

    fn verify(
        &self,
        partition: usize,
        _: &Box<dyn Order>,
        output: &ProvedPartition,
    ) -> Result<bool, Error> {
        let statement = self.checked.statement()?;
        self.shared.threads.of(self.terms.lane()).install(|| output.is_valid(statement, partition))
    }

    fn combine(&self, outputs: &[ProvedPartition]) -> Result<(), Error> {
        self.shared.threads.of(self.terms.lane()).install(|| self.checked.aggregate(outputs))
    }
}

impl Device<FrontJob> for Shared {
    fn workers(&self) -> usize {
        MOST_PARTITIONS_OUT
    }

    fn express_workers(&self) -> usize {
        MOST_PARTITIONS_OUT
    }

    fn prove(
        &self,
        job: &FrontJob,
        order: &Box<dyn Order>,
    ) -> Result<ProvedPartition, Fault<Error>> {
        let verifier = self.verifiers.lock().get(&job.terms.key).cloned();
        let verifier =
            verifier.ok_or_else(|| Fault::Job(Error::internal("the key is not open")))?;
        let (bytes, device) = order.prove(&job.is_over)?;
        let unreadable = |error| {
            Fault::Device(Error::Engine(format!("a worker's answer is not a proof: {error}")))
        };
        let proof = Proof::read(&bytes[..]).map_err(unreadable)?;
        Ok(ProvedPartition::new(
            proof,
            verifier,
            PartitionTimes { device, ..PartitionTimes::default() },
            order.worker(),
        ))
    }
}

impl KeyStore<FrontJob> for Shared {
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
