//! What a key takes of the cards and the host, and where it streams from if it does not fit.

use cuzk_core::KeySizes;
use cuzk_gpu::Prover;
use cuzk_gpu::internal::{CONTEXT_BYTES, Footprint};
use cuzk_synth::CompiledCircuit;

use super::budget::Budget;
use super::verifier_bytes;
use crate::{Config, Route};

/// Of a card, this is left for WinningPoSt's key and working memory.
pub(super) const FOR_EXPRESS: usize = 896 << 20;
/// What the scheduler cannot give to keys.
pub const RESERVED_BYTES: u64 = (CONTEXT_BYTES + FOR_EXPRESS) as u64;

pub(super) struct Sizing {
    /// What the fullest card had for keys at the start, or `None` on the CPU.
    room: Option<usize>,
    cards: usize,
    /// The host's budget for keys and partitions.
    budget: u64,
}

pub(super) struct Sizes {
    pub(super) sizes: KeySizes,
    /// Whether its whole file is in pinned memory for as long as it is open, to stream from.
    pub(super) is_pinned: bool,
}

impl Sizing {
    pub(super) fn new<'a>(
        provers: impl ExactSizeIterator<Item = &'a Prover>,
        budget: &Budget,
    ) -> Self {
        let cards = provers.len();
        let rooms = provers.filter_map(|prover| Some(prover.room()?.saturating_sub(FOR_EXPRESS)));
        Self { room: rooms.min(), cards, budget: budget.for_work() }
    }

    /// `taken` is what other keys hold of the host. A key without a file has to be pinned if it streams.
    pub(super) fn of(
        &self,
        circuit: &CompiledCircuit,
        config: &Config,
        taken: u64,
        has_file: bool,
    ) -> Sizes {
        let (shape, footprint, matrices) =
            (circuit.shape(), Footprint::of(circuit), circuit.size_in_bytes());
        let (points, mut sizes) = (footprint.points() as u64, KeySizes::default());
        sizes.host = matrices as u64 + verifier_bytes(shape.inputs);
        let Some(room) = self.room else {
            sizes.host += points;
            return Sizes { sizes, is_pinned: false };
        };
        sizes.device = points + matrices as u64;
        (sizes.working, sizes.least) =
            (footprint.working as u64, (footprint.least + matrices) as u64);
        if config.tuning.prover.b_g2_on_cpu {
            sizes.host += (self.cards * footprint.in_g2()) as u64;
        }
        if sizes.device + sizes.working <= room as u64 && !config.tuning.prover.stream_keys {
            sizes.copy = points;
            return Sizes { sizes, is_pinned: false };
        }

        sizes.host += (self.cards * footprint.on_host(room.saturating_sub(matrices))) as u64;
        let partition = match config.route {
            Route::Compiled => 33 * shape.aux,
            Route::Assignment => 130 * shape.domain(),
        };
        let fits = taken + sizes.host + points + partition as u64 <= self.budget;
        let is_pinned = !has_file || (fits && !config.tuning.keys_from_file);
        sizes.host += if is_pinned { points } else { 0 };
        Sizes { sizes, is_pinned }
    }
}
