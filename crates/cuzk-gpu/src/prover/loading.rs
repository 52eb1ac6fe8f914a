//! The prover's calls that put keys on its device.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;

use bellperson::groth16::Parameters;
use blstrs::Bls12;
use cuzk_synth::CompiledCircuit;

use crate::Error;
use crate::base::threads::Stop;
use crate::key::{
    Footprint, Key, KeyLayout, KeyLoader, KeySource, Placement, StreamedCheck, Workload,
};
use crate::prover::{Manager, Prover};

impl Prover {
    pub(crate) fn loader(&self) -> KeyLoader<'_> {
        KeyLoader { card: self.on_card().map(|card| &card.keys), progress: &self.progress }
    }

    /// Reads a key in bellperson's format, such as one of Filecoin's `.params` files, onto the device.
    /// Every point is checked to be on the curve. If a card has no room for a section, each proof reads it
    /// from the file, which stays open.
    pub fn load_key(&self, path: &Path) -> Result<Key, Error> {
        self.manager().load_source(&KeySource::open(path)?)
    }

    /// Reads a key in bellperson's format from a stream, up to the key's last byte, and checks it as
    /// [`load_key`](Self::load_key) does. All of it is in host memory while it loads. Errors name the file `(reader)`.
    pub fn read_key(&self, reader: impl Read) -> Result<Key, Error> {
        self.manager().load_source(&KeySource::read(reader)?)
    }

    /// Copies bellperson's parameters onto the device.
    pub fn import_key(&self, parameters: &Parameters<Bls12>) -> Result<Key, Error> {
        self.manager().load_source(&KeySource::from_parameters(parameters)?)
    }

    /// Makes a key for `circuit` on the device. **It is insecure**: anyone who knows or guesses `seed`
    /// can forge proofs. The same seed gives the same key on every backend.
    pub fn development_key(&self, circuit: &CompiledCircuit, seed: u64) -> Result<Key, Error> {
        self.manager().load_source(&KeySource::development(circuit, seed, &self.progress)?)
    }
}

impl Manager<'_> {
    /// Loads any key into what is free of the device, and checks every point.
    pub fn load_source(self, source: &KeySource) -> Result<Key, Error> {
        let room = self.0.on_card().map_or(Ok(0), |card| card.room())?;
        let placement = self.placement(source.layout(), room, None);
        let key = self.load(source, placement, StreamedCheck::AtLoad, &AtomicBool::new(false));
        self.0.free_read_buffers();
        key
    }

    /// Loads only the points that stay on the device with this `placement`. A point that streams is checked by each
    /// proof. It gives up soon after another thread sets `stop`.
    pub fn load_placed(
        self,
        source: &KeySource,
        placement: Placement,
        stop: &AtomicBool,
    ) -> Result<Key, Error> {
        self.load(source, placement, StreamedCheck::InProofs, stop)
    }

    fn load(
        self,
        source: &KeySource,
        placement: Placement,
        check: StreamedCheck,
        stop: &AtomicBool,
    ) -> Result<Key, Error> {
        if let Some(card) = self.0.on_card() {
            card.make_room(source.layout(), &placement)?;
        }
        self.0.loader().load(source, placement, check, Stop(stop))
    }

    /// Copies into host memory what would stream with a `placement`, or without one the whole key. From there any
    /// prover loads or streams it at the speed of its card's link.
    pub fn pin_key(
        self,
        source: &KeySource,
        placement: Option<&Placement>,
    ) -> Result<KeySource, Error> {
        self.0.loader().pin(source, placement)
    }

    /// Writes a key in bellperson's format, without loading it.
    pub fn write_key(self, source: &KeySource, writer: &mut dyn Write) -> Result<(), Error> {
        self.0.loader().write(source, writer)
    }

    /// The working memory that a key's proofs want of the card. On the CPU it is none.
    pub fn footprint(self, layout: &KeyLayout) -> Footprint {
        self.0.on_card().map(|card| card.footprint(layout)).unwrap_or_default()
    }

    /// Where a key would lie if the card had `room` bytes for it and its proofs. Without a `workload`, points stay
    /// on the card as far as they leave the working memory of any proof whole.
    pub fn placement(
        self,
        layout: &KeyLayout,
        room: usize,
        workload: Option<&Workload<'_>>,
    ) -> Placement {
        match self.0.on_card() {
            Some(card) => card.placement(layout, room, workload),
            None => Placement::on_host(layout),
        }
    }
}
