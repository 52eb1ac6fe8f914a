//! The prover's calls that put keys on its device.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use bellperson::groth16::Parameters;
use blstrs::{Bls12, Scalar};
use cuzk_synth::CompiledCircuit;

use crate::Error;
use crate::key::{Footprint, Key, KeyLayout, KeyLoader, KeySource, Placement};
use crate::prover::Prover;

/// What would become of a key on a prover's device.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// Whether any section would stream.
    pub streams: bool,
    /// The host memory that the prover would take, beside what the key streams from.
    pub on_host: usize,
}

impl Prover {
    pub(crate) fn loader(&self) -> KeyLoader<'_> {
        KeyLoader { card: self.on_card().map(|card| &card.keys), progress: &self.progress }
    }

    /// Reads a key in bellperson's format, such as one of Filecoin's `.params` files, onto the device.
    /// Every point is checked to be on the curve. If a card has no room for a section, each proof reads it
    /// from the file, which stays open.
    pub fn load_key(&self, path: &Path) -> Result<Key, Error> {
        self.load(&KeySource::open(path)?)
    }

    /// Copies bellperson's parameters onto the device.
    pub fn import_key(&self, parameters: &Parameters<Bls12>) -> Result<Key, Error> {
        self.load(&KeySource::from_parameters(parameters)?)
    }

    /// Makes a key for `circuit` on the device. **It is insecure**: anyone who knows or guesses `seed`
    /// can forge proofs. The same seed gives the same key on every backend.
    pub fn development_key(&self, circuit: &CompiledCircuit, seed: u64) -> Result<Key, Error> {
        self.load(&KeySource::development(circuit, seed, &self.progress)?)
    }

    fn load(&self, source: &KeySource) -> Result<Key, Error> {
        self.load_key_from(source, 0, &AtomicBool::new(false))
    }

    /// Loads any key, leaving `keep_free` bytes of a card for others. It gives up soon after another thread
    /// sets `stop`.
    #[doc(hidden)]
    pub fn load_key_from(
        &self,
        source: &KeySource,
        keep_free: usize,
        stop: &AtomicBool,
    ) -> Result<Key, Error> {
        let placement = match self.on_card() {
            Some(card) => card.make_room(source.layout(), keep_free)?,
            None => Placement::on_host(source.layout()),
        };
        self.loader().load(source, placement, stop)
    }

    /// Copies a key into host memory, from where any prover loads or streams it at the speed of its card's bus.
    /// It calls `on_piece` as it goes.
    #[doc(hidden)]
    pub fn pin_key(
        &self,
        source: &KeySource,
        on_piece: &(dyn Fn() + Sync),
    ) -> Result<KeySource, Error> {
        self.loader().pin(source, on_piece)
    }

    /// How many reads of key files have ended for the card, in loads and in proofs. While this grows, a call that
    /// takes long is waiting for a disk.
    #[doc(hidden)]
    pub fn key_reads(&self) -> u64 {
        self.on_card().map_or(0, |card| card.context().key_reads())
    }

    /// Writes a key in bellperson's format, without loading it.
    #[doc(hidden)]
    pub fn write_key(&self, source: &KeySource, writer: &mut dyn Write) -> Result<(), Error> {
        self.loader().write(source, writer)
    }

    /// The working memory that a key's proofs want of the card. On the CPU it is none.
    #[doc(hidden)]
    pub fn footprint(&self, layout: &KeyLayout) -> Footprint {
        self.on_card().map(|card| card.footprint(layout)).unwrap_or_default()
    }

    /// What would become of a key if the card had `room` bytes for it and its proofs.
    #[doc(hidden)]
    pub fn forecast(&self, layout: &KeyLayout, room: usize) -> Forecast {
        let Some(card) = self.on_card() else {
            return Forecast { streams: false, on_host: layout.bytes() };
        };
        let placement = card.placement(layout, room);
        let may_need_host_vector = placement.room < card.footprint(layout).working;
        let vector = if may_need_host_vector { layout.domain * size_of::<Scalar>() } else { 0 };
        Forecast {
            streams: placement.streamed_bytes(layout) > 0,
            on_host: placement.host_bytes(layout) + vector,
        }
    }
}
