//! What keys and partitions take of the cards and the host, and where a key streams from if it does not fit.

use std::fmt;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_core::KeySizes;
use cuzk_gpu::internal::{KeyLayout, Placement, Workload};
use cuzk_gpu::{LoadedCircuit, Prover};
use cuzk_synth::CompiledCircuit;

use super::budget::{Budget, Spare};
use super::card_room::CardRoom;
use crate::{Config, Kind, Route};

/// The partitions in a batch with a key that is on the card, unless that is configured.
const RESIDENT_BATCH: usize = 5;
/// The partitions in a batch with a key that streams, unless that is configured.
const STREAMED_BATCH: usize = 10;

/// Where the sections of a key that a card has no room for come from, in each pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streaming {
    /// They are in pinned memory.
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
    /// Each with what its card had at the start, or `None` on the CPU.
    provers: Vec<(Arc<Prover>, Option<CardRoom>)>,
    /// The host's budget for keys and partitions.
    budget: u64,
    route: Route,
    max_batch_size: Option<usize>,
    may_pin: bool,
}

/// What a partition holds.
pub(super) struct PartitionSize {
    /// The scalars that it takes from the pool.
    pub(super) pooled: usize,
    /// Those and all else.
    pub(super) bytes: u64,
}

/// What is foreseen for a key when it is opened.
#[derive(Default)]
pub(super) struct Forecast {
    pub(super) sizes: KeySizes,
    /// For each card, the room that the key is expected to have.
    pub(super) rooms: Vec<usize>,
    pub(super) streaming: Option<Streaming>,
    /// What streams to any card, if that is to be pinned.
    pub(super) to_pin: Option<Placement>,
}

impl Sizing {
    pub(super) fn new(provers: &[Arc<Prover>], budget: &Budget, config: &Config) -> Self {
        let with_room = |prover: &Arc<Prover>| (prover.clone(), CardRoom::now(prover, config, 0));
        Self {
            provers: provers.iter().map(with_room).collect(),
            budget: budget.for_work(),
            route: config.route,
            max_batch_size: config.max_batch_size.map(usize::from),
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

    /// The most partitions that share a pass over a key.
    pub(super) fn batch_size(&self, kind: Kind, streams: bool) -> usize {
        match (kind, self.max_batch_size) {
            (Kind::WindowPost | Kind::WinningPost, _) => 1,
            (Kind::PoRep | Kind::Snap, Some(size)) => size.min(cuzk_gpu::internal::LARGEST_BATCH),
            (Kind::PoRep | Kind::Snap, None) if self.on_cpu() => 1,
            (Kind::PoRep | Kind::Snap, None) if streams => STREAMED_BATCH,
            (Kind::PoRep | Kind::Snap, None) => RESIDENT_BATCH,
        }
    }

    /// The batches that a key is placed for, if it streams from memory.
    pub(super) fn workload<'a>(&self, kind: Kind, circuit: &'a CompiledCircuit) -> Workload<'a> {
        let aux = circuit.shape().aux;
        Workload {
            densities: Some(circuit.densities()),
            batch_size: self.batch_size(kind, true),
            // Counted at 32 and 64 GiB. The rest are SHA-256's bits.
            wide_variables: match kind {
                Kind::PoRep | Kind::Snap => aux / 73,
                Kind::WindowPost | Kind::WinningPost => aux,
            },
            is_compiled: self.route == Route::Compiled,
            disk_speed: None,
        }
    }

    /// `taken` is what other keys hold of the budget. A key without a file has to be pinned if it streams.
    pub(super) fn key(
        &self,
        (kind, circuit): (Kind, &CompiledCircuit),
        layout: &KeyLayout,
        has_file: bool,
        (taken, spare): (u64, &Spare),
    ) -> Forecast {
        let shape = circuit.shape();
        let matrices = LoadedCircuit::card_bytes_for(circuit);
        let workload = self.workload(kind, circuit);
        let mut sizes = KeySizes::default();
        let mut rooms = Vec::new();
        let mut placements = Vec::new();
        sizes.host = circuit.size_in_bytes() as u64 + verifier_bytes(shape.inputs);
        for (prover, at_start) in &self.provers {
            let footprint = prover.footprint(layout);
            let room = at_start.map_or(0, |card| card.expected(kind, footprint, matrices));
            let placement = prover.placement(layout, room, Some(&workload));
            sizes.host += placement.host_bytes(layout) as u64;
            if let Some(card) = at_start {
                let working = footprint.working + card.headroom(footprint);
                sizes.device = (layout.bytes() + matrices) as u64;
                sizes.working = sizes.working.max(working as u64);
                sizes.least = sizes.least.max((footprint.least + matrices) as u64);
            }
            rooms.push(room);
            placements.push(placement);
        }
        let to_any_card = placements.into_iter().reduce(|one, other| one.streaming_also(&other));
        let Some(to_pin) = to_any_card.filter(|placement| placement.streamed_bytes(layout) > 0)
        else {
            sizes.copy = if self.on_cpu() { 0 } else { layout.bytes() as u64 };
            return Forecast { sizes, rooms, ..Forecast::default() };
        };

        let to_pin = if has_file { to_pin } else { to_pin.streaming_whole_queries(layout) };
        let pinned = to_pin.streamed_bytes(layout) as u64;
        let largest_partition = self.partition(shape.aux, shape.aux, shape.domain()).bytes;
        let fits = taken + sizes.host + pinned + largest_partition <= self.budget;
        if has_file && !(self.may_pin && fits && spare.bytes() >= pinned) {
            return Forecast { sizes, rooms, streaming: Some(Streaming::File), to_pin: None };
        }
        sizes.host += pinned;
        Forecast { sizes, rooms, streaming: Some(Streaming::Pinned), to_pin: Some(to_pin) }
    }
}

/// bellperson's verifier keeps 256 multiples of each input's point.
pub(super) fn verifier_bytes(inputs: usize) -> u64 {
    96 * 256 * inputs as u64
}
