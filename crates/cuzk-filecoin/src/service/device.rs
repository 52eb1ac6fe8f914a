//! A prover as the engine's device.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use bellperson::groth16::PreparedVerifyingKey;
use blstrs::Bls12;
use cuzk_core::{Device, Fault};
use cuzk_gpu::{Blinding, Key, LoadedCircuit, Prover};
use parking_lot::Mutex;

use super::intake::ProvedPartition;
use super::job::{Input, ProofJob, Work};
use super::report::Card;
use super::store::Store;
use crate::{CircuitId, Error, Kind};

/// Of a card's memory, this is left for CUDA's context and for WinningPoSt's key and working memory.
const RESERVED_BYTES: u64 = 3 << 29;
/// How often a card is asked for its free memory.
const POLL: Duration = Duration::from_millis(200);

pub(super) struct ProverDevice {
    prover: Arc<Prover>,
    express: Prover,
    store: Arc<Store>,
    loaded: Mutex<BTreeMap<CircuitId, Arc<Loaded>>>,
    /// A thread keeps this fresh, so that a status never waits for a hung driver.
    free_bytes: Arc<AtomicU64>,
    /// Dropping it ends that thread.
    _polling: mpsc::Sender<()>,
}

struct Loaded {
    key: Key,
    circuit: LoadedCircuit,
    verifier: Arc<PreparedVerifyingKey<Bls12>>,
}

impl ProverDevice {
    pub(super) fn new(prover: Arc<Prover>, store: Arc<Store>) -> Result<Self, Error> {
        let (free_bytes, (polling, stopped)) = (Arc::<AtomicU64>::default(), mpsc::channel());
        if let Some(free) = prover.free_card_bytes() {
            free_bytes.store(free as u64, Ordering::Relaxed);
            let (prover, free_bytes) = (Arc::downgrade(&prover), free_bytes.clone());
            let poll = move || {
                while stopped.recv_timeout(POLL) == Err(mpsc::RecvTimeoutError::Timeout) {
                    let free = prover.upgrade().and_then(|prover| prover.free_card_bytes());
                    free_bytes.store(free.unwrap_or(0) as u64, Ordering::Relaxed);
                }
            };
            thread::Builder::new().name("cuzk-vram".into()).spawn(poll).map_err(Error::internal)?;
        }
        let (express, loaded) = (prover.express()?, Mutex::default());
        Ok(Self { prover, express, store, loaded, free_bytes, _polling: polling })
    }

    pub(super) fn card(&self) -> Option<Card> {
        let free_bytes = self.free_bytes.load(Ordering::Relaxed);
        Some(Card { info: self.prover.card()?.clone(), free_bytes })
    }

    fn try_load(&self, id: CircuitId, stop: &AtomicBool) -> Result<Loaded, Error> {
        let (key, verifier) = self.store.load(&self.prover, id, stop)?;
        let circuit = self.prover.load_circuit(self.store.get(id)?.compiled.clone())?;
        Ok(Loaded { key, circuit, verifier })
    }
}

impl Device<ProofJob> for ProverDevice {
    fn workers(&self) -> usize {
        self.store.config.workers_per_device
    }

    fn room(&self) -> u64 {
        let card = self.prover.card();
        card.map_or(u64::MAX, |card| (card.total_bytes as u64).saturating_sub(RESERVED_BYTES))
    }

    fn patience(&self) -> Option<Duration> {
        self.prover.card().map(|_| self.store.config.hang_timeout)
    }

    fn load(&self, circuit: CircuitId, stop: &AtomicBool) -> Result<(), Fault<Error>> {
        let loaded = self.try_load(circuit, stop).map_err(|error| fault(&self.prover, error))?;
        tracing::info!(%circuit, bytes = loaded.key.size_in_bytes(), "the key is on the device");
        self.loaded.lock().insert(circuit, Arc::new(loaded));
        Ok(())
    }

    fn unload(&self, circuit: CircuitId) {
        let mut loaded = self.loaded.lock();
        let gone = loaded.remove(&circuit);
        let was_last = loaded.keys().all(|other| other.kind == Kind::WinningPost);
        drop((loaded, gone));
        if was_last {
            self.prover.free_working_memory();
        }
        tracing::info!(%circuit, "the key has left the device");
    }

    fn prove(&self, job: &ProofJob, work: &Work) -> Result<ProvedPartition, Fault<Error>> {
        let loaded = self.loaded.lock().get(&job.terms.key).cloned();
        let loaded = loaded.ok_or_else(|| Fault::Job(Error::internal("the key is not loaded")))?;
        let Loaded { key, circuit, verifier } = &*loaded;
        let prover = if job.terms.express { &self.express } else { &*self.prover };
        let (proof, timings) = match &work.input {
            Input::Witness(witness) => {
                prover.prove_compiled(key, circuit, witness, &Blinding::random())
            }
            Input::Assignment(assignment) => prover.prove(key, assignment, &Blinding::random()),
        }
        .map_err(|error| fault(prover, error.into()))?;
        Ok(ProvedPartition { proof, timings, verifier: verifier.clone() })
    }
}

fn fault(prover: &Prover, error: Error) -> Fault<Error> {
    match error {
        Error::Prover(cuzk_gpu::Error::CardMemory { .. }) => {
            // The next try then takes only what this proof needs.
            prover.free_working_memory();
            Fault::Full(error)
        }
        Error::Prover(cuzk_gpu::Error::Cuda { .. }) => Fault::Device(error),
        Error::Prover(cuzk_gpu::Error::Poisoned { .. }) => Fault::Fatal(error),
        _ => Fault::Job(error),
    }
}
