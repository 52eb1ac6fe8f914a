//! A prover as the engine's device.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use bellperson::groth16::{PreparedVerifyingKey, Proof};
use blstrs::Bls12;
use cuzk_core::{Device, Fault};
use cuzk_gpu::internal::{CardStep, PendingWitness};
use cuzk_gpu::{Blinding, Key, LoadedCircuit, ProofInput, Prover};
use parking_lot::Mutex;

use super::card_room::{CardRoom, RESERVED_BYTES};
use super::fault_record::FaultRecord;
use super::intake::ProvedPartition;
use super::job::{Input, ProofJob, Work};
use super::report::{Card, PartitionTimes};
use super::sizing::Streaming;
use super::store::{LoadedKey, Store, Target};
use super::threads::on_own_threads;
use super::upkeep::{self, Activity};
use crate::keys::derivation_advice;
use crate::{CircuitId, Error, Kind};

pub(super) struct ProverDevice {
    /// Its place among the service's devices.
    index: usize,
    prover: Arc<Prover>,
    express: Prover,
    store: Arc<Store>,
    loaded: Mutex<BTreeMap<CircuitId, Arc<Loaded>>>,
    /// The calls that use `prover`'s working memory.
    activity: Activity,
    /// The upkeep keeps this fresh, so that a status never waits for a hung driver.
    free_bytes: AtomicU64,
    /// Grows while its calls generate witnesses.
    witness_chunks: AtomicU64,
    /// There for a card.
    pub(super) faults: Option<FaultRecord>,
    /// Dropping it ends the upkeep's thread. The CPU has none.
    upkeep: OnceLock<mpsc::Sender<()>>,
}

struct Loaded {
    key: Key,
    circuit: LoadedCircuit,
    verifier: Arc<PreparedVerifyingKey<Bls12>>,
    batch_size: usize,
    /// Whether it streams from a copy of its file, which the store may give up.
    uses_copy: bool,
    _on_device: Arc<()>,
}

impl ProverDevice {
    pub(super) fn new(
        index: usize,
        prover: Arc<Prover>,
        store: Arc<Store>,
    ) -> Result<Arc<Self>, Error> {
        let this = Arc::new(Self {
            index,
            express: prover.express()?,
            free_bytes: AtomicU64::new(prover.free_card_bytes().unwrap_or(0) as u64),
            faults: prover
                .card()
                .map(|card| FaultRecord::open(&store.config.state_dir, &card.uuid)),
            prover,
            store,
            loaded: Mutex::default(),
            activity: Activity::new(),
            witness_chunks: AtomicU64::new(0),
            upkeep: OnceLock::new(),
        });
        if this.prover.card().is_some() {
            this.upkeep.set(upkeep::start(Arc::downgrade(&this), Self::look_after)?).ok();
        }
        Ok(this)
    }

    pub(super) fn card(&self) -> Option<Card> {
        Some(Card {
            info: self.prover.card()?.clone(),
            free_bytes: self.free_bytes.load(Ordering::Relaxed),
            traffic: self.prover.manager().traffic(),
            link_speed: self.prover.manager().link_speed()?,
            earlier_faults: self.faults.as_ref()?.earlier,
        })
    }

    /// Runs several times a second.
    fn look_after(&self) {
        self.store.yield_to_other_programs();
        // A key that is dropped here is stale at its next proof, and is loaded again.
        let has_copy = |id| self.store.get(id).is_ok_and(|open| open.has_copy());
        let is_orphan = |id: &CircuitId, own: &mut Arc<Loaded>| own.uses_copy && !has_copy(*id);
        let orphans = Vec::from_iter(self.loaded.lock().extract_if(.., is_orphan));
        drop(orphans);

        self.activity.while_idle(|idle_for| {
            let wanted = self.held_for_deadlines();
            let working = self.prover.manager().working_bytes();
            if working < wanted || (working > wanted && idle_for >= self.store.config.release_after)
            {
                // If another program is quicker, the next round takes what is left.
                self.prover.manager().hold_only(wanted).ok();
            }
        });
        self.free_bytes.store(self.prover.free_card_bytes().unwrap_or(0) as u64, Ordering::Relaxed);
    }

    /// The working memory that the card holds even when idle. With the keys that could make way, it is what any
    /// preloaded WindowPoSt needs, as far as the card has that.
    fn held_for_deadlines(&self) -> usize {
        let loaded = self.loaded.lock().clone();
        let lacking = |(deadline, least): (CircuitId, u64)| {
            let others = loaded.iter().filter(|(id, _)| id.kind != Kind::WinningPost);
            let usable = others.map(|(&id, own)| {
                own.circuit.card_bytes() + if id == deadline { 0 } else { own.key.size_in_bytes() }
            });
            (least as usize).saturating_sub(usable.sum())
        };
        let deadlines =
            self.store.deadlines().into_iter().filter(|&(_, least)| least <= self.room());
        let wanted = deadlines.map(lacking).max().unwrap_or(0);
        // The driver cannot hand out the very last of a card's memory.
        let attainable = || self.prover.manager().room().unwrap_or(0).saturating_sub(wanted / 1024);
        if wanted <= self.prover.manager().working_bytes() {
            wanted
        } else {
            wanted.min(attainable()).max(self.prover.manager().working_bytes())
        }
    }

    pub(super) fn recent_steps(&self) -> Vec<CardStep> {
        self.prover.manager().recent_steps()
    }

    /// How many partitions it works on at once.
    pub(super) fn slots(&self) -> usize {
        self.workers()
            * self.loaded.lock().values().map(|loaded| loaded.batch_size).max().unwrap_or(1)
    }

    fn card_room(&self) -> Option<CardRoom> {
        let loaded = self.loaded.lock().clone();
        let keys = loaded.iter().filter(|(id, _)| id.kind == Kind::WinningPost);
        let keys: usize = keys.map(|(_, own)| own.key.size_in_bytes()).sum();
        CardRoom::now(
            &self.prover,
            &self.store.config,
            keys + self.express.manager().working_bytes(),
        )
    }

    fn try_load(&self, id: CircuitId, stop: &AtomicBool) -> Result<Loaded, Error> {
        let open = self.store.get(id)?;
        let load_circuit = || self.prover.load_circuit(open.compiled.clone());
        let circuit = match load_circuit() {
            Err(cuzk_gpu::Error::CardMemory { .. }) => {
                self.prover.manager().free_working_memory();
                load_circuit()
            }
            other => other,
        }?;
        let target = Target { prover: &self.prover, index: self.index, room: self.card_room() };
        let LoadedKey { key, verifier, streaming } = self.store.load(target, id, stop)?;
        let bytes = key.size_in_bytes();
        let streamed = key.streamed_bytes();
        let batch_size = self.store.sizing.batch_size(id.kind);
        let derived = key.layout().is_derived();
        if let Some(advice) = derivation_advice(id).filter(|_| !open.layout.is_derived()) {
            tracing::info!("{advice}");
        }
        if let Some(source) = streaming {
            tracing::info!(circuit = %id, bytes, streamed, batch_size, derived, "the key streams from {source}");
            if batch_size == 1 && matches!(id.kind, Kind::PoRep | Kind::Snap) {
                tracing::warn!(circuit = %id, "with max_batch_size = 1, the key crosses the bus for every partition");
            }
        } else {
            tracing::info!(circuit = %id, bytes, derived, "the key is on the device");
        }
        let uses_copy = streaming == Some(Streaming::Pinned) && open.has_file;
        let _on_device = open.on_devices.clone();
        Ok(Loaded { key, circuit, verifier, batch_size, uses_copy, _on_device })
    }

    /// Whether a key that is short of working memory would have enough if fewer of its points stayed. Another program
    /// may have taken what an idle card gave back.
    fn would_fit_if_reloaded(&self, id: CircuitId, loaded: &Loaded) -> bool {
        let least = self.prover.manager().footprint(loaded.key.layout()).least;
        let is_alone =
            self.loaded.lock().keys().all(|&other| other == id || other.kind == Kind::WinningPost);
        self.prover.manager().room().is_some_and(|room| {
            is_alone && room < least && least <= room + loaded.key.size_in_bytes()
        })
    }

    fn prove_all(
        &self,
        batch: &[(&ProofJob, &Work)],
        stop: &AtomicBool,
    ) -> Result<Vec<ProvedPartition>, Fault<Error>> {
        let terms = &batch[0].0.terms;
        let fixed = &self.store.config.tuning.blinding;
        let _call = (!terms.express).then(|| self.activity.begin());
        let loaded = self.loaded.lock().get(&terms.key).cloned().ok_or(Fault::StaleKey)?;
        let is_derived = loaded.key.layout().is_derived();
        if is_derived && !self.store.get(terms.key).map_err(Fault::Job)?.is_derived() {
            return Err(Fault::StaleKey);
        }
        let prover = if terms.express { &self.express } else { &*self.prover };
        let blindings =
            Vec::from_iter(batch.iter().map(|_| fixed.clone().unwrap_or_else(Blinding::random)));
        let proofs =
            self.call_prover(prover, &loaded, batch, &blindings, stop).map_err(|error| {
                if self.store.blame_derived(terms.key, &error) {
                    return Fault::StaleKey;
                }
                match fault(prover, error) {
                    Fault::Full(_) if self.would_fit_if_reloaded(terms.key, &loaded) => {
                        Fault::StaleKey
                    }
                    other => other,
                }
            })?;
        let name = prover.card().map_or("the CPU".into(), |card| format!("card {}", card.ordinal));
        let proved = proofs.into_iter().map(|(proof, times)| {
            let mut proved =
                ProvedPartition::new(proof, loaded.verifier.clone(), times, name.clone());
            proved.is_derived = is_derived;
            proved
        });
        Ok(proved.collect())
    }

    fn call_prover(
        &self,
        prover: &Prover,
        loaded: &Loaded,
        batch: &[(&ProofJob, &Work)],
        blindings: &[Blinding],
        stop: &AtomicBool,
    ) -> Result<Vec<(Proof<Bls12>, PartitionTimes)>, Error> {
        let Loaded { key, circuit, .. } = loaded;
        if let [(job, work @ Work { input: Input::Pending(partition, witness), .. })] = batch {
            let prove = |pending: PendingWitness<'_>| {
                prover.manager().prove_pending_unverified(
                    key,
                    circuit,
                    pending,
                    &blindings[0],
                    stop,
                )
            };
            let ((proof, device), witness) =
                job.with_pending(*partition, &mut witness.lock(), &self.witness_chunks, prove)?;
            return Ok(vec![(proof, PartitionTimes { witness, device, ..work.times })]);
        }
        let mut inputs = Vec::new();
        for ((_, work), blinding) in batch.iter().zip(blindings) {
            let input = match &work.input {
                Input::Witness(witness) => ProofInput::Compiled(circuit, witness),
                Input::Assignment(assignment) => ProofInput::Assigned(assignment),
                Input::Pending(..) => return Err(Error::internal("a batch has a pending witness")),
            };
            inputs.push((input, blinding));
        }
        let proofs = prover.manager().prove_unverified(key, &inputs, stop)?.into_iter().zip(batch);
        Ok(proofs
            .map(|((proof, device), (_, work))| (proof, PartitionTimes { device, ..work.times }))
            .collect())
    }
}

impl Device<ProofJob> for ProverDevice {
    fn workers(&self) -> usize {
        self.store.config.workers_per_device
    }

    fn takes_turns(&self) -> bool {
        self.prover.manager().takes_turns()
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
        self.prover.manager().traffic().disk_bytes
            + self.store.pinned_pieces.load(Ordering::Relaxed)
            + self.witness_chunks.load(Ordering::Relaxed)
    }

    fn lost(&self) {
        self.prover.manager().give_up_card();
    }

    fn load(&self, circuit: CircuitId, stop: &AtomicBool) -> Result<(), Fault<Error>> {
        let _call = self.activity.begin();
        let loaded = on_own_threads(|| self.try_load(circuit, stop));
        let loaded = loaded.map_err(|error| fault(&self.prover, error))?;
        self.loaded.lock().insert(circuit, Arc::new(loaded));
        Ok(())
    }

    fn unload(&self, circuit: CircuitId) {
        let _call = self.activity.begin();
        let mut loaded = self.loaded.lock();
        let gone = loaded.remove(&circuit);
        let was_last = loaded.keys().all(|other| other.kind == Kind::WinningPost);
        drop((loaded, gone));
        if was_last {
            self.prover.manager().free_working_memory();
            self.prover.manager().hold_only(self.held_for_deadlines()).ok();
        }
        tracing::info!(%circuit, "the key has left the device");
    }

    fn prove(&self, job: &ProofJob, work: &Work) -> Result<ProvedPartition, Fault<Error>> {
        Ok(self.prove_all(&[(job, work)], &AtomicBool::new(false))?.remove(0))
    }

    fn batch_size(&self, circuit: CircuitId) -> usize {
        self.loaded.lock().get(&circuit).map_or(1, |loaded| loaded.batch_size)
    }

    fn prove_batch_unless(
        &self,
        batch: &[(&ProofJob, &Work)],
        stop: &AtomicBool,
    ) -> Option<Vec<ProvedPartition>> {
        let report = |fault: &Fault<Error>| match fault {
            Fault::Job(Error::Prover(cuzk_gpu::Error::Stopped)) => {
                tracing::info!(partitions = batch.len(), "a batch gives way to a deadline")
            }
            Fault::StaleKey => {}
            _ => tracing::warn!(?fault, "a batch failed, so its partitions go singly"),
        };
        self.prove_all(batch, stop).inspect_err(report).ok()
    }
}

fn fault(prover: &Prover, error: Error) -> Fault<Error> {
    match error {
        Error::Prover(cuzk_gpu::Error::CardMemory { .. }) => {
            // The next try then takes only what this proof needs.
            prover.manager().free_working_memory();
            Fault::Full(error)
        }
        Error::Prover(cuzk_gpu::Error::Cuda { .. }) => Fault::Device(error),
        Error::Prover(cuzk_gpu::Error::Poisoned { .. }) => Fault::Fatal(error),
        _ => Fault::Job(error),
    }
}
