//! Where a service's keys come from.

use std::path::PathBuf;

use cuzk_gpu::Prover;
use cuzk_gpu::internal::{DiskFile, KeySource};
use cuzk_synth::CompiledCircuit;

use crate::{CircuitId, Error};

/// What a provider has of a circuit's key.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    /// Whether the key is in files, from which it could stream.
    pub(crate) is_in_files: bool,
    /// The derived key to try, if there is one.
    pub(crate) derived: Option<FileVersion>,
}

/// Tells a file from those that had its name before. The default is that of a key with no file that can be looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileVersion {
    pub(super) inode: u64,
    pub(super) len: u64,
    pub(super) changed: (i64, i64),
}

/// Supplies the keys that a service proves and aggregates with.
pub(crate) trait KeyProvider: Send + Sync {
    /// Fails unless a circuit's key can be had and trusted. It does not wait for the circuit to compile.
    fn check(&self, prover: &Prover, circuit: CircuitId) -> Result<Offer, Error>;

    /// A circuit's key, for any prover to load. `prover` helps if the key has to be made.
    fn proving_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error>;

    /// A circuit's derived key. If only the derived part is at fault, the error names
    /// [`derived_path`](super::derived_path).
    fn derived_key(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeySource, Error>;

    /// The trusted file of SnarkPack's key, and its path.
    fn aggregation_key(&self) -> Result<(DiskFile, PathBuf), Error>;
}
