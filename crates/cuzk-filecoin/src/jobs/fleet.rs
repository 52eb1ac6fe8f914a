//! A front's job, whose partitions a fleet of workers proves.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cuzk_core::{Fault, Job, Plan, Terms};
use cuzk_gpu::Timings;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::intake::{self, Checked, ProvedPartition};
use super::submission::RequestJob;
use super::threads::Threads;
use crate::keys::KeyProvider;
use crate::statement::Statement;
use crate::{CircuitId, Error, Request};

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

/// What a front's jobs share.
pub(crate) struct FrontParts {
    pub(crate) keys: Box<dyn KeyProvider>,
    pub(crate) threads: Threads,
    pub(crate) fleet: Arc<dyn Fleet>,
}

/// A job for a fleet. Its "synthesis" of a partition is to make an [`Order`].
pub(crate) struct FleetJob {
    pub(crate) terms: Terms<CircuitId>,
    /// `None` for a job that only opens its key. The check drops the `vanilla_proof`, which the statement holds parsed.
    request: Mutex<Option<Arc<Request>>>,
    checked: Checked,
    /// Set once the job has ended, so that its orders stop waiting.
    pub(crate) is_over: Arc<AtomicBool>,
    front: Arc<FrontParts>,
}

impl FleetJob {
    /// A job for `request`, or without one, a job that only opens the circuit's key.
    pub(crate) fn new(
        circuit: CircuitId,
        request: Option<Request>,
        front: Arc<FrontParts>,
    ) -> Self {
        let mut terms = intake::terms(circuit, request.as_ref());
        terms.is_exempt = request.is_none();
        let request = Mutex::new(request.map(Arc::new));
        Self { terms, request, checked: Checked::default(), is_over: Arc::default(), front }
    }

    fn threads(&self) -> &ThreadPool {
        self.front.threads.of(self.terms.lane())
    }
}

impl RequestJob for FleetJob {
    fn checked(&self) -> Checked {
        self.checked.clone()
    }

    fn into_request(self) -> Option<Request> {
        self.request.into_inner().map(Arc::unwrap_or_clone)
    }
}

impl Job for FleetJob {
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
        let check = || self.checked.set(Statement::new(&request)?, &*self.front.keys);
        let partitions = self.threads().install(check)?.partitions();
        // A partition's share of the request exists twice while it is encoded. A C1 output's is always JSON.
        let shared = request.payload_bytes() * if request.has_binary_c1() { 5 } else { 1 };
        let mut plan = Plan::new(partitions, 2 * shared / partitions as u64);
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
        self.front.fleet.order(share, partition)
    }

    fn verify(
        &self,
        partition: usize,
        _: &Box<dyn Order>,
        output: &ProvedPartition,
    ) -> Result<bool, Error> {
        let statement = self.checked.statement()?;
        self.front
            .threads
            .verifying(self.terms.lane())
            .install(|| output.is_valid(statement, partition))
    }

    fn combine(&self, outputs: &[ProvedPartition]) -> Result<(), Error> {
        self.threads().install(|| self.checked.aggregate(outputs))
    }
}
