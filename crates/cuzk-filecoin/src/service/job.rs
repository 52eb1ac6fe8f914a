//! A request as the engine's job.

use std::sync::{Arc, OnceLock};

use bellperson::groth16::{PreparedVerifyingKey, Proof, verify_proof};
use blstrs::{Bls12, Scalar};
use cuzk_core::{Job, Plan, Priority, Terms};
use cuzk_gpu::{Assignment, Timings};
use cuzk_synth::Witness;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::budget::Use;
use super::store::Store;
use super::threads::Threads;
use crate::aggregate::{Aggregator, SRS_FILE};
use crate::keys::check_key_file;
use crate::statement::Statement;
use crate::{CircuitId, Error, Kind, Request, Route};

pub(super) struct ProofJob {
    pub(super) terms: Terms<CircuitId>,
    /// Until the check. A job without one only opens its key.
    request: Mutex<Option<Request>>,
    /// How many of the request's partitions to prove.
    pub(super) most_partitions: usize,
    pub(super) checked: Arc<OnceLock<Checked>>,
    store: Arc<Store>,
    threads: Arc<Threads>,
}

pub(super) struct Checked {
    pub(super) statement: Statement,
    /// For a non-interactive PoRep, with its transcript.
    pub(super) aggregation: Option<(Aggregator, [u8; 32])>,
}

pub(super) struct Work {
    pub(super) input: Input,
    _use: Use,
}

pub(super) enum Input {
    Witness(Witness),
    Assignment(Assignment),
}

pub(super) struct ProvedPartition {
    pub(super) proof: Proof<Bls12>,
    pub(super) timings: Timings,
    pub(super) verifier: Arc<PreparedVerifyingKey<Bls12>>,
}

impl ProofJob {
    pub(super) fn new(
        circuit: CircuitId,
        request: Option<Request>,
        store: Arc<Store>,
        threads: Arc<Threads>,
    ) -> Self {
        let mut terms = Terms::new(circuit);
        terms.priority = request.as_ref().map_or(circuit.kind.priority(), |own| own.priority);
        terms.express = circuit.kind == Kind::WinningPost && terms.priority == Priority::Critical;
        terms.label = request.as_ref().map_or("preload".into(), |own| own.label.clone());
        // The bytes, what base64 makes of them, and the parsed value.
        terms.request_bytes = request.as_ref().map_or(0, |own| 3 * own.payload_bytes());
        let (request, checked) = (Mutex::new(request), Arc::default());
        Self { terms, request, most_partitions: usize::MAX, checked, store, threads }
    }

    fn threads(&self) -> &ThreadPool {
        self.threads.of(self.terms.lane())
    }

    fn statement(&self) -> Result<&Statement, Error> {
        Ok(&self.checked.get().ok_or_else(|| Error::internal("the job is not checked"))?.statement)
    }

    /// The scalars that a partition takes from the pool, and all the bytes that it holds.
    fn partition_size(&self, statement: &Statement, domain: usize) -> (usize, u64) {
        let (aux, elements) = (statement.aux(), statement.elements());
        let (pooled, others, bits_each) = match self.store.config.route {
            // While a witness is generated, its blocks have their own copies of the two bit vectors.
            Route::Compiled => (elements, 0, 4),
            // A and B, and a growing vector's spare room. Densities and ranks take three more bits.
            Route::Assignment => (2 * domain, 2 * elements, 5),
        };
        // A CPU prover has three vectors and their roots.
        let working = if self.store.on_cpu() { 4 * domain } else { 0 };
        (pooled, ((pooled + others + working) * size_of::<Scalar>() + aux * bits_each / 8) as u64)
    }

    fn checked(&self, request: Request) -> Result<Checked, Error> {
        let (statement, config) = (Statement::new(&request)?, &self.store.config);
        let aggregation = statement.aggregation_transcript().map(|transcript| {
            let path = config.params_dir.join(SRS_FILE);
            if let Some(seed) = config.development_seed {
                crate::keys::development::write_aggregation_key(&path, seed)?;
            }
            check_key_file(&path, config)?;
            Ok::<_, Error>((Aggregator::load(&path, statement.partitions())?, transcript))
        });
        Ok(Checked { aggregation: aggregation.transpose()?, statement })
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
        // A parsed PoRep is far smaller than its JSON. The other kinds are a little larger than their bincode.
        let kept =
            request.payload_bytes() / if request.kind == Kind::PoRep { 3 } else { 1 } * 5 / 4;
        let checked = self.threads().install(|| self.checked(request))?;
        let statement = &self.checked.get_or_init(|| checked).statement;
        let partitions = statement.partitions().min(self.most_partitions);
        // The circuit may not be compiled yet. Each of Filecoin's has about a row for each variable.
        let domain = statement.aux().next_power_of_two();
        let mut plan = Plan::new(partitions, self.partition_size(statement, domain).1);
        plan.released_bytes = self.terms.request_bytes - kept;
        Ok(plan)
    }

    fn synthesize(&self, partition: usize) -> Result<Work, Error> {
        let (statement, ledger) = (self.statement()?, &self.store.ledger);
        let domain = self.store.get(self.terms.key)?.compiled.shape().domain();
        let (pooled, bytes) = self.partition_size(statement, domain);
        // An idle buffer is taken first, or the ledger might free it.
        let (idle, in_use) = (ledger.pool.take_idle(pooled), ledger.begin_use(bytes));
        let buffer = idle.map_or_else(|| ledger.pool.take(pooled), Ok)?;
        let input = match self.store.config.route {
            Route::Compiled => {
                let mut witness = Witness::with_buffer(buffer);
                self.threads().install(|| statement.witness(partition, &mut witness));
                Input::Witness(witness)
            }
            Route::Assignment => Input::Assignment(Assignment::in_buffer(
                buffer,
                statement.stock_circuit(partition)?,
            )?),
        };
        Ok(Work { input, _use: in_use })
    }

    fn verify(
        &self,
        partition: usize,
        work: &Work,
        output: &ProvedPartition,
    ) -> Result<bool, Error> {
        let statement = self.statement()?;
        let witness = match &work.input {
            Input::Witness(witness) => witness,
            Input::Assignment(assignment) => assignment.witness(),
        };
        self.threads().install(|| {
            let inputs = statement.public_inputs(partition);
            if verify_proof(&output.verifier, &output.proof, inputs).map_err(Error::internal)? {
                return Ok(true);
            }
            let compiled = &self.store.get(self.terms.key)?.compiled;
            statement.blame(partition, compiled, witness).map(|()| false)
        })
    }
}
