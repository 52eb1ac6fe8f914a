//! Deriving the key of one of Filecoin's circuits.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cuzk_gpu::Prover;
use cuzk_gpu::internal::{DiskNeeds, KeySource};
use cuzk_synth::CompiledCircuit;

use super::circuits::compiled_circuit;
use super::files::{FileKeys, derived_path};
use super::links::check_links;
use crate::{CircuitId, Config, Error, Kind, SectorSize};

/// What deriving its key would gain a circuit, as advice to an operator. The PoSts' witnesses are dense, so
/// they gain next to nothing.
pub fn derivation_advice(circuit: CircuitId) -> Option<String> {
    let gain = match circuit.kind {
        Kind::PoRep => "25%",
        Kind::Snap => "45%",
        Kind::WindowPost | Kind::WinningPost => return None,
    };
    Some(format!(
        "`cuzk-daemon derive {circuit}` would take about {gain} off the time of these proofs"
    ))
}

/// How long a derivation that has found too little of its card waits before it tries again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How a service tells derivations in other processes that it has a job with a deadline: it locks a file in the state
/// directory. The system lifts the lock of a service that dies.
pub(crate) struct DeadlineFlag(PathBuf);

impl DeadlineFlag {
    pub(crate) fn new(config: &Config) -> Self {
        Self(config.state_dir.join("deadline.lock"))
    }

    /// The flag is up until the result is dropped. That is `None` if another process has the file at this moment.
    pub(crate) fn raise(&self) -> Option<File> {
        File::create(&self.0).ok().filter(|file| file.try_lock().is_ok())
    }

    fn is_up(&self) -> bool {
        File::open(&self.0)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

/// A circuit whose key file is there and trusted, with the place for its derived key.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Derivation {
    circuit: CircuitId,
    compiled: CompiledCircuit,
    key: PathBuf,
    deadlines: DeadlineFlag,
    memory_wait: Duration,
    /// The derived key's file.
    pub path: PathBuf,
}

impl Derivation {
    /// Checks the key, and compiles the circuit unless that is cached.
    pub fn new(config: &Config, circuit: CircuitId) -> Result<Self, Error> {
        let key = FileKeys(config.clone()).params(circuit)?;
        let compiled = compiled_circuit(&config.state_dir, circuit)?;
        let (deadlines, memory_wait) = (DeadlineFlag::new(config), config.scheduler.memory_wait);
        Ok(Self {
            circuit,
            compiled,
            key,
            deadlines,
            memory_wait,
            path: derived_path(config, circuit),
        })
    }

    /// Whether a circuit's derivation would take a CPU weeks.
    pub fn needs_card(circuit: CircuitId) -> bool {
        circuit.size >= SectorSize::GiB32 && circuit.kind != Kind::WinningPost
    }

    /// Reads all of the derived key, and fails unless it is whole and belongs to this key and circuit.
    pub fn verify(&self) -> Result<(), Error> {
        Ok(KeySource::open(&self.key)?.verify_derived(&self.path, &self.compiled)?)
    }

    /// The room that it takes on the disk.
    pub fn disk_needs(&self) -> DiskNeeds {
        DiskNeeds::of(&self.compiled, &self.path)
    }

    /// Creates the directory for the derived key, and returns it.
    pub fn create_dir(&self) -> Result<PathBuf, Error> {
        let dir = self.path.with_file_name("");
        check_links(&self.path)
            .and_then(|()| fs::create_dir_all(&dir))
            .map_err(Error::file(&dir))?;
        Ok(dir)
    }

    /// Derives the key, or goes on with an unfinished derivation. It leaves the card to a service with the same state
    /// directory while that has a deadline, and waits for a full card as a job does.
    pub fn run(&self, prover: &Prover) -> Result<(), Error> {
        tracing::info!(circuit = %self.circuit, path = %self.path.display(), "deriving the key");
        let mut short_since = Instant::now();
        let is_in_the_way = || self.deadlines.is_up();
        let mut held = self.disk_needs().held;
        loop {
            match prover.manager().derive_key(&self.key, &self.compiled, &self.path, &is_in_the_way)
            {
                Err(error @ cuzk_gpu::Error::CardMemory { .. }) => {
                    // The wait starts again whenever the derivation has got further.
                    let earlier = std::mem::replace(&mut held, self.disk_needs().held);
                    if earlier != held || is_in_the_way() {
                        tracing::warn!("waiting for the card's memory: {error}");
                        short_since = Instant::now();
                    } else if short_since.elapsed() >= self.memory_wait {
                        return Err(error.into());
                    }
                    std::thread::sleep(RETRY_INTERVAL);
                }
                other => return Ok(other?),
            }
        }
    }
}
