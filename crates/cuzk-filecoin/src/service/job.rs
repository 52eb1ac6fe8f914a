//! A request as the engine's job.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cuzk_core::{Job, Plan, Terms};
use cuzk_gpu::Assignment;
use cuzk_gpu::internal::PendingWitness;
use cuzk_synth::Witness;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::budget::Reservation;
use super::intake::{self, Checked, ProvedPartition};
use super::report::PartitionTimes;
use super::sizing::PartitionSize;
use super::store::{OpenKey, Store};
use super::submission::RequestJob;
use super::threads::Threads;
use crate::statement::Statement;
use crate::{CircuitId, Error, Kind, Request, Route};

/// A witness with fewer aux variables takes less time than the further MSMs that its chunks would need.
const LARGE_WITNESS: usize = 1 << 22;

pub(super) struct ProofJob {
    pub(super) terms: Terms<CircuitId>,
    /// The request, until the check takes it. A job that never had one only opens its key.
    request: Mutex<Option<Request>>,
    /// The one partition to check and prove, if not all.
    pub(super) only: Option<usize>,
    /// Whether the job ends once its key is open and a partition is known to fit.
    pub(super) is_rehearsal: bool,
    checked: Checked,
    store: Arc<Store>,
    threads: Arc<Threads>,
}

/// A synthesised partition.
pub(super) struct Work {
    pub(super) input: Input,
    pub(super) times: PartitionTimes,
    _reservation: Reservation,
    /// A clone of [`OpenKey::partitions`]. Verification drops it, since the caller's next request may come before the
    /// rest is freed.
    counted_by_key: Mutex<Option<Arc<()>>>,
}

/// What a device proves from: a witness on [`Route::Compiled`], and an assignment on [`Route::Assignment`].
pub(super) enum Input {
    Witness(Witness),
    Assignment(Assignment),
    /// A partition of the statement, with the witness that is generated while a card proves it.
    Pending(usize, Mutex<Witness>),
}

impl ProofJob {
    pub(super) fn new(
        circuit: CircuitId,
        request: Option<Request>,
        store: Arc<Store>,
        threads: Arc<Threads>,
    ) -> Self {
        Self {
            terms: intake::terms(circuit, request.as_ref()),
            request: Mutex::new(request),
            only: None,
            is_rehearsal: false,
            checked: Checked::default(),
            store,
            threads,
        }
    }

    fn threads(&self) -> &ThreadPool {
        self.threads.of(self.terms.lane())
    }

    /// Which of the statement's partitions the engine's partition `index` is.
    fn partition(&self, index: usize) -> usize {
        self.only.unwrap_or(index)
    }

    /// Whether to leave the witness until a card takes the partition, whose MSMs then run beside its generation. In
    /// chunks they take a little longer, so that pays only if the card would otherwise wait for the witness.
    fn defers_witness(&self, statement: &Statement, key: &OpenKey) -> bool {
        let is_only_partition = Arc::strong_count(&key.partitions) == 2;
        self.terms.key.kind == Kind::WindowPost
            && statement.is_mostly_distinct()
            && self.store.prover.card().is_some()
            && key.is_on_a_device()
            && is_only_partition
            && self.store.config.tuning.overlaps_witness.unwrap_or(statement.aux() >= LARGE_WITNESS)
    }

    /// Calls `prove` with the means to generate a deferred witness, and returns the time that generating took too.
    /// `progress` grows meanwhile. A fault that the witness shows in the request is the error.
    pub(super) fn with_pending<T>(
        &self,
        partition: usize,
        witness: &mut Witness,
        progress: &AtomicU64,
        prove: impl FnOnce(PendingWitness<'_>) -> Result<T, cuzk_gpu::Error>,
    ) -> Result<(T, Duration), Error> {
        let statement = self.checked.statement()?;
        let mut generating = Duration::ZERO;
        let mut fault = None;
        let extend = &mut |witness: &mut Witness, aux: usize| {
            let start = Instant::now();
            fault =
                self.threads().install(|| statement.extend_witness(partition, witness, aux)).err();
            generating += start.elapsed();
            progress.fetch_add(1, Ordering::Relaxed);
            fault.is_none()
        };
        let outcome =
            prove(PendingWitness { outline: &statement.outline(partition), witness, extend });
        match fault {
            Some(fault) => Err(fault),
            None => Ok((outcome?, generating)),
        }
    }

    fn partition_size(&self, statement: &Statement, domain: usize) -> PartitionSize {
        self.store.sizing.partition_size(statement.aux(), statement.elements(), domain)
    }
}

impl RequestJob for ProofJob {
    fn checked(&self) -> Checked {
        self.checked.clone()
    }

    fn into_request(self) -> Option<Request> {
        self.request.into_inner()
    }
}

impl Job for ProofJob {
    type Key = CircuitId;
    type Work = Work;
    type Output = ProvedPartition;
    type Error = Error;

    fn terms(&self) -> Terms<CircuitId> {
        self.terms.clone()
    }

    fn check(&self) -> Result<Plan, Error> {
        let Some(request) = self.request.lock().take() else { return Ok(Plan::new(0, 0)) };
        // A full check takes as long as the witnesses, which find the same faults. So if the key is on a device
        // already, and a bad request could not cause a load, only a sample is checked here.
        let checks_a_sample = self.store.config.route == Route::Compiled
            && self.store.get(self.terms.key).is_ok_and(|open| open.is_on_a_device());
        let blocks = if checks_a_sample { 1 } else { usize::MAX };
        let check = || {
            self.checked.set(Statement::sampled(&request, self.only, blocks)?, &*self.store.keys)
        };
        let statement = self.threads().install(check)?;
        let partitions = match self.only {
            _ if self.is_rehearsal => 0,
            Some(_) => 1,
            None => statement.partitions(),
        };
        // The circuit may not be compiled yet. Each of Filecoin's has about a row for each variable.
        let domain = statement.aux().next_power_of_two();
        let mut plan = Plan::new(partitions, self.partition_size(statement, domain).bytes);
        plan.released_bytes = self.terms.request_bytes - intake::parsed_bytes(&request);
        self.checked.with_aggregation(plan)
    }

    fn synthesize(&self, index: usize) -> Result<Work, Error> {
        let statement = self.checked.statement()?;
        let partition = self.partition(index);
        let ledger = &self.store.ledger;
        let route = self.store.config.route;
        let key = self.store.get(self.terms.key)?;
        let counted_by_key = Some(key.partitions.clone()).into();
        let domain = key.compiled.shape().domain();
        let size = self.partition_size(statement, domain);
        let pooled_scalars = size.pooled_scalars;

        let start = Instant::now();
        // An idle buffer is taken first, or the ledger might free it.
        let idle_buffer = ledger.pool.take_idle(pooled_scalars);
        let reservation = ledger.reserve(size.bytes);
        let buffer = match idle_buffer {
            Some(buffer) => buffer,
            None => ledger.pool.take(pooled_scalars)?,
        };
        let pinning = start.elapsed();

        self.store.prover.manager().throttle();
        let start = Instant::now();
        let input = match route {
            Route::Compiled if self.defers_witness(statement, &key) => {
                Input::Pending(partition, Witness::with_buffer(buffer).into())
            }
            Route::Compiled => {
                let mut witness = Witness::with_buffer(buffer);
                self.threads().install(|| statement.checked_witness(partition, &mut witness))?;
                Input::Witness(witness)
            }
            Route::Assignment => Input::Assignment(Assignment::in_buffer(
                buffer,
                statement.stock_circuit(partition)?,
            )?),
        };
        let times =
            PartitionTimes { pinning, witness: start.elapsed(), ..PartitionTimes::default() };
        Ok(Work { input, times, _reservation: reservation, counted_by_key })
    }

    fn verify(&self, index: usize, work: &Work, output: &ProvedPartition) -> Result<bool, Error> {
        let statement = self.checked.statement()?;
        let partition = self.partition(index);
        work.counted_by_key.lock().take();
        let generated;
        let witness = match &work.input {
            Input::Pending(_, witness) => {
                generated = witness.lock();
                &*generated
            }
            Input::Witness(witness) => witness,
            Input::Assignment(assignment) => assignment.witness(),
        };
        self.threads().install(|| {
            if output.is_valid(statement, partition)? {
                return Ok(true);
            }
            let compiled = &self.store.get(self.terms.key)?.compiled;
            // This fails if the witness is at fault, and not the device.
            statement.blame(partition, compiled, witness)?;
            Ok(false)
        })
    }

    fn combine(&self, outputs: &[ProvedPartition]) -> Result<(), Error> {
        self.threads().install(|| self.checked.aggregate(outputs))
    }

    /// A wrong derived key would fail every card in turn. If the card is at fault, the original key will show it.
    fn excuses_device(&self, output: &ProvedPartition) -> bool {
        if output.is_derived {
            self.store.set_derived_aside(self.terms.key, "a proof made with it does not verify");
        }
        output.is_derived
    }
}
