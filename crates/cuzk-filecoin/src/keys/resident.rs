//! Keys on the device. Each is loaded once, and stays until another needs its room.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, mpsc};

use bellperson::groth16::{PreparedVerifyingKey, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_gpu::{Key, KeyProblem, LoadedCircuit, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;

use super::{CircuitCache, KeyFiles, development, digest};
use crate::aggregate::{Aggregator, SRS_FILE};
use crate::{CircuitId, Config, Error, ResidentKey};

/// Development keys above this size are made again and not cached: a card is faster than a disk.
const LARGEST_CACHED_KEY: usize = 4 << 30;

/// All that proving and verifying a circuit takes.
pub(crate) struct Resident {
    pub(crate) key: Key,
    pub(crate) circuit: LoadedCircuit,
    pub(crate) verifier: PreparedVerifyingKey<Bls12>,
    /// Closes when the fields above are freed.
    _alive: mpsc::Sender<()>,
}

struct Entry {
    resident: Arc<Resident>,
    freed: mpsc::Receiver<()>,
}

pub(crate) struct Keys {
    prover: Arc<Prover>,
    config: Config,
    /// The card's free memory before anything was loaded, or `None` on the CPU.
    room: Option<usize>,
    entries: Mutex<BTreeMap<CircuitId, Entry>>,
    /// Held for a whole load. Requests whose key is resident never take it.
    loading: Mutex<()>,
}

impl Keys {
    pub(crate) fn new(prover: Arc<Prover>, config: Config) -> Self {
        let room = prover.card().map(|card| card.free_bytes);
        Self { prover, config, room, entries: Mutex::default(), loading: Mutex::default() }
    }

    pub(crate) fn get(&self, circuit: CircuitId) -> Result<Arc<Resident>, Error> {
        let resident = || self.entries.lock().get(&circuit).map(|entry| entry.resident.clone());
        if let Some(resident) = resident() {
            return Ok(resident);
        }
        let _turn = self.loading.lock();
        if let Some(resident) = resident() {
            return Ok(resident);
        }
        let (key, compiled) = self.load(circuit)?;
        let (alive, freed) = mpsc::channel();
        let resident = Arc::new(Resident {
            verifier: prepare_verifying_key(key.verifying_key()),
            circuit: self.prover.load_circuit(Arc::new(compiled))?,
            key,
            _alive: alive,
        });
        tracing::info!(%circuit, bytes = resident.key.size_in_bytes(), "the key is resident");
        self.entries.lock().insert(circuit, Entry { resident: resident.clone(), freed });
        Ok(resident)
    }

    pub(crate) fn aggregator(&self, partitions: usize) -> Result<Aggregator, Error> {
        let path = self.config.params_dir.join(SRS_FILE);
        self.check_file(&path)?;
        Aggregator::load(&path, partitions)
    }

    pub(crate) fn status(&self) -> Vec<ResidentKey> {
        let describe = |(&circuit, entry): (_, &Entry)| ResidentKey {
            circuit,
            bytes: entry.resident.key.size_in_bytes() as u64,
            users: Arc::strong_count(&entry.resident) - 1,
        };
        self.entries.lock().iter().map(describe).collect()
    }

    /// The quick checks come first, so that a missing key does not wait for a circuit to compile.
    fn check_file(&self, path: &Path) -> Result<(), Error> {
        let problem = match path.metadata() {
            Ok(about) if about.len() == 0 => KeyProblem::Empty,
            Ok(_) if self.config.allow_dev_keys => return Ok(()),
            Ok(_) => return digest::check_published(path, &self.config.state_dir),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => KeyProblem::Missing,
            Err(error) => KeyProblem::Unreadable(error),
        };
        Err(cuzk_gpu::Error::KeyFile { path: path.into(), problem }.into())
    }

    fn load(&self, circuit: CircuitId) -> Result<(Key, CompiledCircuit), Error> {
        let files = KeyFiles::new(&self.config.params_dir, circuit)?;
        let seed = self.config.development_seed.filter(|_| !files.params.exists());
        if seed.is_none() {
            self.check_file(&files.params)?;
        }
        let cache = CircuitCache::new(&self.config.state_dir, circuit)?;
        let mut compiled = cache.get()?;
        self.make_room(&compiled);

        let key = match seed {
            Some(seed) => self.prover.development_key(&compiled, seed)?,
            None => self.prover.load_key(&files.params)?,
        };
        if key.check_circuit(&compiled).is_err() {
            // Either is stale, and the circuit is the one that can be made again.
            compiled = cache.rebuild()?;
        }
        key.check_circuit(&compiled).map_err(|mismatch| Error::Key {
            path: files.params.clone(),
            problem: format!("does not fit {circuit} ({mismatch})"),
        })?;
        if seed.is_some() && key.size_in_bytes() <= LARGEST_CACHED_KEY {
            development::write_params(&files, &key)?;
        }
        if let Some(seed) = self.config.development_seed {
            development::write_verifier_files(&files, circuit, &key, seed)?;
        }
        Ok((key, compiled))
    }

    /// Unloads keys, largest first, until the card has room for this one and for any one proof's working
    /// memory. A key that is in use goes when its last job ends.
    fn make_room(&self, compiled: &CompiledCircuit) {
        let Some(room) = self.room else { return };
        loop {
            let mut entries = self.entries.lock();
            let circuits = || {
                entries.values().map(|entry| entry.resident.circuit.compiled()).chain([compiled])
            };
            let working = circuits().map(working_bytes).max().unwrap_or(0);
            if circuits().map(key_bytes).sum::<usize>() + working <= room {
                return;
            }
            let largest =
                entries.iter().max_by_key(|(_, entry)| entry.resident.key.size_in_bytes());
            let Some((circuit, entry)) =
                largest.map(|(&id, _)| id).and_then(|id| entries.remove_entry(&id))
            else {
                return;
            };
            drop(entries);
            tracing::info!(%circuit, "unloading the key to make room");
            drop(entry.resident);
            entry.freed.recv().ok();
        }
    }
}

fn key_bytes(circuit: &CompiledCircuit) -> usize {
    let (shape, used) = (circuit.shape(), circuit.densities());
    let in_b = used.b_inputs.count_ones() + used.b_aux.count_ones();
    96 * (shape.domain() + shape.aux + shape.inputs + used.a_aux.count_ones() + 3 * in_b)
}

/// Three vectors, half a vector of roots and a dense witness, and a margin for the small buffers.
fn working_bytes(circuit: &CompiledCircuit) -> usize {
    112 * circuit.shape().domain() + 32 * circuit.shape().aux + (1 << 30)
}
