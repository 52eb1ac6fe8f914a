//! A prover as the engine's device.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use bellperson::groth16::PreparedVerifyingKey;
use blstrs::Bls12;
use cuzk_core::{Device, Fault};
use cuzk_gpu::internal::{CardStep, Footprint, LARGEST_BATCH, ProofInput};
use cuzk_gpu::{Blinding, Key, LoadedCircuit, Prover};
use parking_lot::Mutex;

use super::intake::ProvedPartition;
use super::job::{Input, ProofJob, Work};
use super::report::{Card, PartitionTimes};
use super::sizing::{FOR_EXPRESS, RESERVED_BYTES, Streaming};
use super::store::Store;
use crate::keys::derivation_advice;
use crate::{CircuitId, Error, Kind};

/// The partitions in a batch with a key that is on the card, unless that is configured.
const RESIDENT_BATCH: usize = 5;
/// The partitions in a batch with a key that streams, unless that is configured.
const STREAMED_BATCH: usize = 10;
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
    batch_size: usize,
    _on_device: Arc<()>,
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

    pub(super) fn recent_steps(&self) -> Vec<CardStep> {
        self.prover.recent_steps()
    }

    /// How many partitions it works on at once.
    pub(super) fn slots(&self) -> usize {
        self.workers()
            * self.loaded.lock().values().map(|loaded| loaded.batch_size).max().unwrap_or(1)
    }

    /// What a large key has to leave for WinningPoSt, beyond what that holds already.
    fn keep_free(&self, id: CircuitId, footprint: Footprint) -> usize {
        if id.kind == Kind::WinningPost {
            return 0;
        }
        let loaded = self.loaded.lock();
        let keys = loaded.iter().filter(|(other, _)| other.kind == Kind::WinningPost);
        let held = self.express.working_bytes()
            + keys.map(|(_, own)| own.key.size_in_bytes()).sum::<usize>();
        FOR_EXPRESS.saturating_sub(held).min(footprint.working)
    }

    fn try_load(&self, id: CircuitId, stop: &AtomicBool) -> Result<Loaded, Error> {
        let open = self.store.get(id)?;
        let circuit = self.prover.load_circuit(open.compiled.clone())?;
        let keep_free = self.keep_free(id, self.prover.footprint(&open.layout));
        let (key, verifier) = self.store.load(&self.prover, id, keep_free, stop)?;
        let (bytes, streamed) = (key.size_in_bytes(), key.streamed_bytes());
        let batch_size = match (id.kind, self.store.config.max_batch_size) {
            (Kind::WindowPost | Kind::WinningPost, _) => 1,
            (_, Some(size)) => size.get().min(LARGEST_BATCH),
            (_, None) if self.prover.card().is_none() => 1,
            (_, None) if streamed == 0 => RESIDENT_BATCH,
            (_, None) => STREAMED_BATCH,
        };
        let derived = key.layout().is_derived();
        if let Some(advice) = derivation_advice(id).filter(|_| !open.layout.is_derived()) {
            tracing::info!("{advice}");
        }
        if streamed == 0 {
            tracing::info!(circuit = %id, bytes, derived, "the key is on the device");
        } else {
            let source = open.streaming.unwrap_or(Streaming::File);
            tracing::info!(circuit = %id, bytes, streamed, batch_size, derived, "the key streams from {source}");
            if batch_size == 1 && matches!(id.kind, Kind::PoRep | Kind::Snap) {
                tracing::warn!(circuit = %id, "with max_batch_size = 1, the key crosses the bus for every partition");
            }
        }
        Ok(Loaded { key, circuit, verifier, batch_size, _on_device: open.on_devices.clone() })
    }

    fn prove_all(
        &self,
        batch: &[(&ProofJob, &Work)],
    ) -> Result<Vec<ProvedPartition>, Fault<Error>> {
        let (terms, fixed) = (&batch[0].0.terms, &self.store.config.tuning.blinding);
        let loaded = self.loaded.lock().get(&terms.key).cloned();
        let loaded = loaded.ok_or_else(|| Fault::Job(Error::internal("the key is not loaded")))?;
        let is_derived = loaded.key.layout().is_derived();
        if is_derived && !self.store.get(terms.key).map_err(Fault::Job)?.is_derived() {
            return Err(Fault::StaleKey);
        }
        let prover = if terms.express { &self.express } else { &*self.prover };
        let blindings =
            Vec::from_iter(batch.iter().map(|_| fixed.clone().unwrap_or_else(Blinding::random)));
        let inputs = batch.iter().map(|(_, work)| match &work.input {
            Input::Witness(witness) => ProofInput::Compiled(&loaded.circuit, witness),
            Input::Assignment(assignment) => ProofInput::Assigned(assignment),
        });
        let proofs = prover.prove_batch(&loaded.key, &Vec::from_iter(inputs.zip(&blindings)));
        let proofs = proofs.map_err(Error::from).map_err(|error| {
            let is_stale = self.store.blame_derived(terms.key, &error);
            if is_stale { Fault::StaleKey } else { fault(prover, error) }
        })?;
        let proved = proofs.into_iter().zip(batch).map(|((proof, device), (_, work))| {
            let times = PartitionTimes { device, ..work.times };
            let mut proved = ProvedPartition::new(proof, loaded.verifier.clone(), times);
            proved.is_derived = is_derived;
            proved
        });
        Ok(proved.collect())
    }
}

impl Device<ProofJob> for ProverDevice {
    fn workers(&self) -> usize {
        self.store.config.workers_per_device
    }

    fn takes_turns(&self) -> bool {
        self.prover.takes_turns()
    }

    fn room(&self) -> u64 {
        let card = self.prover.card();
        let limit = self.store.config.vram_limit.unwrap_or(u64::MAX);
        card.map_or(u64::MAX, |card| {
            limit.min(card.total_bytes as u64).saturating_sub(RESERVED_BYTES)
        })
    }

    fn patience(&self) -> Option<Duration> {
        self.prover.card().map(|_| self.store.config.hang_timeout)
    }

    /// A load may wait while another device pins its key, so all pinning counts.
    fn progress(&self) -> u64 {
        self.prover.key_reads() + self.store.pinned_pieces.load(Ordering::Relaxed)
    }

    fn lost(&self) {
        self.prover.give_up_card();
    }

    fn load(&self, circuit: CircuitId, stop: &AtomicBool) -> Result<(), Fault<Error>> {
        let loaded = self.try_load(circuit, stop).map_err(|error| fault(&self.prover, error))?;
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
        Ok(self.prove_all(&[(job, work)])?.remove(0))
    }

    fn batch_size(&self, circuit: CircuitId) -> usize {
        self.loaded.lock().get(&circuit).map_or(1, |loaded| loaded.batch_size)
    }

    fn prove_batch(&self, batch: &[(&ProofJob, &Work)]) -> Option<Vec<ProvedPartition>> {
        let report = |fault: &Fault<Error>| {
            tracing::warn!(?fault, "a batch failed, so its partitions go singly")
        };
        self.prove_all(batch).inspect_err(report).ok()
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
