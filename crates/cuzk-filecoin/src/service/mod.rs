//! From a request to a verified proof.

mod config;
mod job;
mod report;

use std::sync::Arc;
use std::time::Instant;

use cuzk_core::Engine;
use cuzk_gpu::Prover;
use parking_lot::Mutex;

use crate::error::without_panics;
use crate::keys::Keys;
use crate::statement::Statement;
use crate::{CircuitId, Error, Kind, Request};
pub use config::{Config, Route};
use job::{ProofJob, ProverDevice};
pub use report::{KindStatus, Proved, ResidentKey, Status, Times};

/// A prover for all four kinds, with its keys resident. Share it between threads.
pub struct Service {
    engine: Engine<ProofJob>,
    keys: Keys,
    prover: Arc<Prover>,
    route: Route,
    memory_budget: u64,
    counts: Mutex<[Counts; Kind::ALL.len()]>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    open: usize,
    completed: u64,
    failed: u64,
}

impl Service {
    /// Opens the device and starts the engine. Keys are loaded when they are first needed.
    pub fn start(config: Config) -> Result<Self, Error> {
        let prover = Arc::new(config.open_prover()?);
        let mut engine = cuzk_core::Config::default();
        engine.budget = config.memory_budget;
        if config.route == Route::Assignment {
            // The stock gadgets use one thread a partition, where a native witness uses all of them.
            engine.synthesis_threads = rayon::current_num_threads();
        }
        Ok(Self {
            engine: Engine::start(engine, vec![Arc::new(ProverDevice)]).map_err(Error::internal)?,
            route: config.route,
            memory_budget: config.memory_budget,
            keys: Keys::new(prover.clone(), config),
            prover,
            counts: Mutex::default(),
        })
    }

    /// Makes a circuit's key resident now, so that its first request does not wait for it.
    pub fn preload(&self, circuit: CircuitId) -> Result<(), Error> {
        without_panics(|| self.keys.get(circuit).map(drop))
    }

    /// Checks `request`, proves it and verifies the proof. It blocks until then; call it from several
    /// threads, other than rayon's, to keep the device busy.
    pub fn prove(&self, request: Request) -> Result<Proved, Error> {
        let kind = request.kind as usize;
        self.counts.lock()[kind].open += 1;
        let result = without_panics(|| self.run(request));
        let counts = &mut self.counts.lock()[kind];
        counts.open -= 1;
        *if result.is_ok() { &mut counts.completed } else { &mut counts.failed } += 1;
        result
    }

    fn run(&self, request: Request) -> Result<Proved, Error> {
        let (start, mut times, priority) = (Instant::now(), Times::default(), request.priority);
        let statement = Arc::new(Statement::new(&request)?);
        let label = request.label.clone();
        drop(request);
        times.validation = start.elapsed();

        let resident = self.keys.get(statement.circuit())?;
        let aggregation = match statement.aggregation_transcript() {
            Some(transcript) => Some((self.keys.aggregator(statement.partitions())?, transcript)),
            None => None,
        };
        times.key_load = start.elapsed() - times.validation;

        let (prover, route) = (self.prover.clone(), self.route);
        let job = ProofJob {
            label,
            statement: statement.clone(),
            resident: resident.clone(),
            prover,
            route,
            priority,
        };
        let finished = self.engine.submit(job).wait().map_err(Error::from_failure)?;
        let (proofs, timings): (Vec<_>, Vec<_>) = finished.outputs.into_iter().unzip();
        timings.into_iter().for_each(|partition| times.device += partition);
        (times.queue_wait, times.synthesis, times.verification) =
            (finished.queue_wait, finished.synthesis, finished.verification);

        let mut proof = Vec::new();
        match aggregation {
            Some((aggregator, transcript)) => {
                proof =
                    aggregator.aggregate(&statement, &resident.verifier, &transcript, &proofs)?
            }
            None => proofs
                .iter()
                .try_for_each(|partition| partition.write(&mut proof))
                .map_err(Error::internal)?,
        }
        times.total = start.elapsed();
        Ok(Proved { proof, times })
    }

    /// What the service holds and is doing.
    pub fn status(&self) -> Status {
        let (running, kind_of) =
            (self.engine.status().running, |job: &ProofJob| job.statement.circuit().kind);
        let counts = *self.counts.lock();
        let of_kind = |(kind, Counts { open, completed, failed })| {
            let in_progress = running.iter().filter(|job| kind_of(job) == kind).count();
            KindStatus {
                kind,
                pending: open.saturating_sub(in_progress),
                in_progress,
                completed,
                failed,
            }
        };
        Status {
            card: self.prover.card(),
            keys: self.keys.status(),
            kinds: Kind::ALL.into_iter().zip(counts).map(of_kind).collect(),
            current: running.first().map(|job| (kind_of(job), job.label.clone())),
            pool_bytes: self.prover.pool().allocated_bytes() as u64,
            memory_budget: self.memory_budget,
        }
    }
}
