mod file;
mod generate;
mod image;
mod import;
mod residency;

use std::fmt;
use std::io::Write;
use std::sync::OnceLock;

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey};
use blstrs::{Bls12, G1Affine, G2Affine};
use cuzk_synth::{CompiledCircuit, Densities, Shape};

use crate::Error;
use crate::points::Points;
pub(crate) use file::{Advance, Section, read};
pub(crate) use generate::generate;
pub use image::{KeyImage, KeySource};
pub(crate) use import::import;
pub use residency::{Footprint, Forecast};

/// A proving key, on the device of the prover that loaded it. The sections that a card has no room for stay
/// on the host.
pub struct Key {
    vk: VerifyingKey<Bls12>,
    pub(crate) h: Points<G1Affine>,
    pub(crate) l: Points<G1Affine>,
    pub(crate) a: Points<G1Affine>,
    pub(crate) b_g1: Points<G1Affine>,
    pub(crate) b_g2: Points<G2Affine>,
    /// The working memory that its proofs may take of a card.
    pub(crate) room: usize,
    /// Made when first needed, like the next.
    pub(crate) verifier: OnceLock<PreparedVerifyingKey<Bls12>>,
    pub(crate) b_g2_on_host: OnceLock<Vec<G2Affine>>,
}

impl Key {
    fn new(
        vk: VerifyingKey<Bls12>,
        g1: [Points<G1Affine>; 4],
        b_g2: Points<G2Affine>,
        room: usize,
    ) -> Self {
        let ([h, l, a, b_g1], (verifier, b_g2_on_host)) = (g1, Default::default());
        Self { vk, h, l, a, b_g1, b_g2, room, verifier, b_g2_on_host }
    }

    pub(crate) fn footprint(&self) -> Footprint {
        Footprint::new([&self.h, &self.l, &self.a, &self.b_g1].map(Points::len))
    }

    /// The bytes that come from the host in each pass over it.
    #[doc(hidden)]
    pub fn streamed_bytes(&self) -> usize {
        self.footprint().points() - self.size_in_bytes()
    }

    /// The part that verifiers need.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.vk
    }

    /// The size of the evaluation domain: the most rows that a circuit for this key can have.
    pub fn domain(&self) -> usize {
        self.h.len() + 1
    }

    /// The memory that the points take on the device.
    pub fn size_in_bytes(&self) -> usize {
        let g1 = [&self.h, &self.l, &self.a, &self.b_g1].map(Points::resident_bytes);
        g1.iter().sum::<usize>() + self.b_g2.resident_bytes()
    }

    /// Writes the key as [`bellperson::groth16::Parameters::write`] does.
    pub fn write(&self, mut writer: impl Write) -> Result<(), Error> {
        file::write(self, &mut writer)
    }

    /// Checks that each of the key's lengths is the one that `circuit` needs.
    pub fn check_circuit(&self, circuit: &CompiledCircuit) -> Result<(), Error> {
        self.check(circuit.shape(), circuit.densities())
    }

    pub(crate) fn check(&self, shape: Shape, densities: &Densities) -> Result<(), Error> {
        let in_b = densities.b_inputs.count_ones() + densities.b_aux.count_ones();
        let counts = [
            ("inputs", self.vk.ic.len(), shape.inputs),
            ("aux variables", self.l.len(), shape.aux),
            ("H points", self.h.len(), shape.domain() - 1),
            ("A points", self.a.len(), shape.inputs + densities.a_aux.count_ones()),
            ("B points in G1", self.b_g1.len(), in_b),
            ("B points in G2", self.b_g2.len(), in_b),
        ];
        match counts.into_iter().find(|(_, key, circuit)| key != circuit) {
            Some((what, key, circuit)) => Err(Error::KeyMismatch { what, key, circuit }),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("bytes", &self.size_in_bytes()).finish_non_exhaustive()
    }
}
