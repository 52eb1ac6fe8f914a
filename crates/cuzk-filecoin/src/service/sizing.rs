//! What keys and partitions take of the cards and the host, and where a key streams from if it does not fit.

use std::fmt;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_core::KeySizes;
use cuzk_gpu::internal::{KeyLayout, Placement, Workload};
use cuzk_gpu::{LoadedCircuit, Prover};
use cuzk_synth::CompiledCircuit;

use super::budget::{Budget, SpareMemory};
use super::card_room::CardRoom;
use crate::{Config, Kind, Route};

/// The partitions in a card's batch, unless that is configured.
const BATCH_SIZE: usize = 10;

/// Where the sections of a key that a card has no room for come from, in each pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streaming {
    /// The sections are kept in pinned host memory.
    Pinned,
    /// The sections are read from the key's file.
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

/// Works out what keys and partitions need on a service's devices.
pub(super) struct Sizing {
    devices: Vec<DeviceAtStart>,
    /// The host's budget for keys and partitions.
    budget: u64,
    route: Route,
    max_batch_size: Option<usize>,
    /// Whether a key that has a file may stream from pinned memory instead.
    may_pin: bool,
}

/// A device, and the room that it had when the service started.
struct DeviceAtStart {
    prover: Arc<Prover>,
    /// `None` on the CPU.
    room: Option<CardRoom>,
}

/// The host memory that a partition holds.
pub(super) struct PartitionSize {
    /// How many scalars the partition takes from the pool.
    pub(super) pooled_scalars: usize,
    /// All of the partition's bytes, in the pool and outside it.
    pub(super) bytes: u64,
}

/// The memory that a key is expected to take, and how it will stream, as worked out when it is opened.
#[derive(Default)]
pub(super) struct Forecast {
    pub(super) sizes: KeySizes,
    /// For each device, the room that the key is expected to have. It is 0 on the CPU.
    pub(super) rooms: Vec<usize>,
    /// Where the key streams from, or `None` if it fits every device.
    pub(super) streaming: Option<Streaming>,
    /// A placement that streams whatever any card streams, if those sections are to be pinned.
    pub(super) to_pin: Option<Placement>,
}

impl Sizing {
    pub(super) fn new(provers: &[Arc<Prover>], budget: &Budget, config: &Config) -> Self {
        let measure = |prover: &Arc<Prover>| DeviceAtStart {
            prover: prover.clone(),
            room: CardRoom::now(prover, config, 0),
        };
        Self {
            devices: provers.iter().map(measure).collect(),
            budget: budget.work_bytes(),
            route: config.route,
            max_batch_size: config.max_batch_size.map(usize::from),
            may_pin: !config.tuning.keys_from_file,
        }
    }

    fn on_cpu(&self) -> bool {
        self.devices[0].prover.card().is_none()
    }

    /// The host memory of a partition with `aux` variables, of which `elements` are not bits, and `domain` rows.
    pub(super) fn partition_size(
        &self,
        aux: usize,
        elements: usize,
        domain: usize,
    ) -> PartitionSize {
        let (pooled_scalars, heap_scalars, bits_per_variable) = match self.route {
            // While a witness is generated, its blocks have their own copies of the two bit vectors.
            Route::Compiled => (elements, 0, 4),
            // A and B, and a growing vector's spare room. Densities and ranks take three more bits.
            Route::Assignment => (2 * domain, 2 * elements, 5),
        };
        // A CPU prover has three vectors and their roots.
        let working_scalars = if self.on_cpu() { 4 * domain } else { 0 };
        let scalars = pooled_scalars + heap_scalars + working_scalars;
        let bytes = scalars * size_of::<Scalar>() + aux * bits_per_variable / 8;
        PartitionSize { pooled_scalars, bytes: bytes as u64 }
    }

    /// The most partitions that share a pass over a key.
    pub(super) fn batch_size(&self, kind: Kind) -> usize {
        match (kind, self.max_batch_size) {
            (Kind::WindowPost | Kind::WinningPost, _) => 1,
            (Kind::PoRep | Kind::Snap, Some(size)) => size.min(cuzk_gpu::internal::LARGEST_BATCH),
            (Kind::PoRep | Kind::Snap, None) if self.on_cpu() => 1,
            (Kind::PoRep | Kind::Snap, None) => BATCH_SIZE,
        }
    }

    /// The batches that a key is placed for, if it streams from memory.
    pub(super) fn workload<'a>(&self, kind: Kind, circuit: &'a CompiledCircuit) -> Workload<'a> {
        let aux = circuit.shape().aux;
        Workload {
            densities: Some(circuit.densities()),
            batch_size: self.batch_size(kind),
            // Counted at 32 and 64 GiB. The rest are SHA-256's bits.
            wide_variables: match kind {
                Kind::PoRep | Kind::Snap => aux / 73,
                Kind::WindowPost | Kind::WinningPost => aux,
            },
            is_compiled: self.route == Route::Compiled,
            disk_speed: None,
            is_one_batch: false,
            may_use_host: true,
        }
    }

    /// Works out a key's sizes, and where it streams from if a card has no room for it. `other_keys_bytes` is what the
    /// other open keys hold of the budget. A key without a file has to be pinned if it streams.
    pub(super) fn forecast(
        &self,
        kind: Kind,
        circuit: &CompiledCircuit,
        layout: &KeyLayout,
        has_file: bool,
        other_keys_bytes: u64,
        spare: &SpareMemory,
    ) -> Forecast {
        let shape = circuit.shape();
        let matrix_bytes = LoadedCircuit::card_bytes_for(circuit);
        let workload = self.workload(kind, circuit);
        let mut sizes = KeySizes::default();
        let mut rooms = Vec::new();
        let mut placements = Vec::new();
        sizes.host = circuit.size_in_bytes() as u64 + verifier_bytes(shape.inputs);
        for DeviceAtStart { prover, room: at_start } in &self.devices {
            let footprint = prover.manager().footprint(layout);
            let room = at_start.map_or(0, |card| card.expected(kind, footprint, matrix_bytes));
            let placement = prover.manager().placement(layout, room, Some(&workload));
            sizes.host += placement.host_bytes(layout) as u64;
            if let Some(card) = at_start {
                let working = footprint.working + card.headroom(footprint);
                sizes.device = (layout.bytes() + matrix_bytes) as u64;
                sizes.working = sizes.working.max(working as u64);
                sizes.least = sizes.least.max((footprint.least + matrix_bytes) as u64);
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
        let largest_partition = self.partition_size(shape.aux, shape.aux, shape.domain()).bytes;
        let fits = other_keys_bytes + sizes.host + pinned + largest_partition <= self.budget;
        let can_pin = || self.may_pin && fits && spare.bytes() >= pinned;
        if has_file && !can_pin() {
            return Forecast { sizes, rooms, streaming: Some(Streaming::File), to_pin: None };
        }
        sizes.host += pinned;
        Forecast { sizes, rooms, streaming: Some(Streaming::Pinned), to_pin: Some(to_pin) }
    }
}

/// Whether a key that does not fit its card is expected to leave it after one batch, if keys of these kinds are
/// `open`. WindowPoSts come one or a few at a time, and sealing then takes the card back.
pub(super) fn leaves_after_one_batch(kind: Kind, mut open: impl Iterator<Item = Kind>) -> bool {
    kind == Kind::WindowPost && open.any(|other| matches!(other, Kind::PoRep | Kind::Snap))
}

/// The memory of a prepared verifying key: bellperson keeps 256 multiples of each input's point, of 96 bytes each.
pub(super) fn verifier_bytes(inputs: usize) -> u64 {
    96 * 256 * inputs as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_window_post_beside_sealing_is_loaded_for_one_batch() {
        use Kind::{PoRep, Snap, WindowPost, WinningPost};
        let leaves = |kind, other| leaves_after_one_batch(kind, [kind, other].into_iter());
        assert!(leaves(WindowPost, PoRep) && leaves(WindowPost, Snap));
        assert!(!leaves(WindowPost, WinningPost) && !leaves(WindowPost, WindowPost));
        assert!(!leaves(PoRep, WindowPost) && !leaves(Snap, PoRep) && !leaves(WinningPost, PoRep));
    }
}
