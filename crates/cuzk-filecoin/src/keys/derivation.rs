//! Deriving the key of one of Filecoin's circuits.

use std::fs;
use std::path::PathBuf;

use cuzk_gpu::Prover;
use cuzk_gpu::internal::{DiskNeeds, KeySource};
use cuzk_synth::CompiledCircuit;

use super::circuits::compiled_circuit;
use super::files::{FileKeys, derived_path};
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

/// A circuit whose key file is there and trusted, with the place for its derived key.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Derivation {
    circuit: CircuitId,
    compiled: CompiledCircuit,
    key: PathBuf,
    /// The derived key's file.
    pub path: PathBuf,
}

impl Derivation {
    /// Checks the key, and compiles the circuit unless that is cached.
    pub fn new(config: &Config, circuit: CircuitId) -> Result<Self, Error> {
        let key = FileKeys(config.clone()).params(circuit)?;
        let compiled = compiled_circuit(&config.state_dir, circuit)?;
        Ok(Self { circuit, compiled, key, path: derived_path(config, circuit) })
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
        fs::create_dir_all(&dir).map_err(Error::file(&dir))?;
        Ok(dir)
    }

    /// Derives the key, or goes on with an unfinished derivation.
    pub fn run(&self, prover: &Prover) -> Result<(), Error> {
        tracing::info!(circuit = %self.circuit, path = %self.path.display(), "deriving the key");
        Ok(prover.derive_key(&self.key, &self.compiled, &self.path)?)
    }
}
