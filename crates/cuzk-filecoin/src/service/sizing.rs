//! What keys and partitions take of the cards and the host, and where a key streams from if it does not fit.

use std::fmt;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_core::KeySizes;
use cuzk_gpu::internal::{CONTEXT_BYTES, KeyLayout};
use cuzk_gpu::{LoadedCircuit, Prover};
use cuzk_synth::CompiledCircuit;

use super::budget::Budget;
use crate::{Config, Route};

/// Of a card, this is left for WinningPoSt's key and working memory.
pub const FOR_EXPRESS: usize = 896 << 20;
/// What the scheduler cannot give to keys.
pub(super) const RESERVED_BYTES: u64 = (CONTEXT_BYTES + FOR_EXPRESS) as u64;

/// Where the sections of a key that a card has no room for come from, in each pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streaming {
    /// The whole key is in pinned memory for as long as the key is open.
    Pinned,
    /// The file is read.
    File,
}

impl fmt::Display for Streaming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pinned => "pinned memory",
            Self::File => "its file",
        })
    }
}

pub(super) struct Sizing {
    /// Each with what it had for keys at the start, or `None` on the CPU.
    provers: Vec<(Arc<Prover>, Option<usize>)>,
    /// The host's budget for keys and partitions.
    budget: u64,
    route: Route,
    may_pin: bool,
}

/// What a partition holds.
pub(super) struct PartitionSize {
    /// The scalars that it takes from the pool.
    pub(super) pooled: usize,
    /// Those and all else.
    pub(super) bytes: u64,
}

impl Sizing {
    pub(super) fn new(provers: &[Arc<Prover>], budget: &Budget, config: &Config) -> Self {
        let room = |prover: &Prover| Some(prover.room()?.saturating_sub(FOR_EXPRESS));
        Self {
            provers: provers.iter().map(|prover| (prover.clone(), room(prover))).collect(),
            budget: budget.for_work(),
            route: config.route,
            may_pin: !config.tuning.keys_from_file,
        }
    }

    fn on_cpu(&self) -> bool {
        self.provers[0].0.card().is_none()
    }

    /// Of `aux` variables, `elements` are not bits.
    pub(super) fn partition(&self, aux: usize, elements: usize, domain: usize) -> PartitionSize {
        let (pooled, others, bits_each) = match self.route {
            // While a witness is generated, its blocks have their own copies of the two bit vectors.
            Route::Compiled => (elements, 0, 4),
            // A and B, and a growing vector's spare room. Densities and ranks take three more bits.
            Route::Assignment => (2 * domain, 2 * elements, 5),
        };
        // A CPU prover has three vectors and their roots.
        let working = if self.on_cpu() { 4 * domain } else { 0 };
        let bytes = (pooled + others + working) * size_of::<Scalar>() + aux * bits_each / 8;
        PartitionSize { pooled, bytes: bytes as u64 }
    }

    /// `taken` is what other keys hold of the host. A key without a file has to be pinned if it streams.
    pub(super) fn key(
        &self,
        circuit: &CompiledCircuit,
        layout: &KeyLayout,
        taken: u64,
        has_file: bool,
    ) -> (KeySizes, Option<Streaming>) {
        let shape = circuit.shape();
        let matrices = LoadedCircuit::card_bytes_for(circuit);
        let points = layout.bytes() as u64;
        let mut sizes = KeySizes::default();
        let mut streams = false;
        sizes.host = circuit.size_in_bytes() as u64 + verifier_bytes(shape.inputs);
        for (prover, room) in &self.provers {
            let forecast =
                prover.forecast(layout, room.unwrap_or(usize::MAX).saturating_sub(matrices));
            sizes.host += forecast.on_host as u64;
            streams |= forecast.streams;
        }
        if self.on_cpu() {
            return (sizes, None);
        }
        sizes.device = points + matrices as u64;
        for (prover, _) in &self.provers {
            let footprint = prover.footprint(layout);
            sizes.working = sizes.working.max(footprint.working as u64);
            sizes.least = sizes.least.max((footprint.least + matrices) as u64);
        }
        if !streams {
            sizes.copy = points;
            return (sizes, None);
        }

        let largest_partition = self.partition(shape.aux, shape.aux, shape.domain()).bytes;
        let fits = taken + sizes.host + points + largest_partition <= self.budget;
        if has_file && !(fits && self.may_pin) {
            return (sizes, Some(Streaming::File));
        }
        sizes.host += points;
        (sizes, Some(Streaming::Pinned))
    }
}

/// bellperson's verifier keeps 256 multiples of each input's point.
pub(super) fn verifier_bytes(inputs: usize) -> u64 {
    96 * 256 * inputs as u64
}
