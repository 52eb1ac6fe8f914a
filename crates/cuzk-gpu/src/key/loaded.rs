//! A key that a prover has loaded.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::sync::OnceLock;

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey};
use blstrs::{Bls12, G1Affine, G2Affine};
use cuzk_synth::CompiledCircuit;

use super::format;
use super::layout::KeyLayout;
use super::placement::{Place, Placement};
use super::points::Points;
use super::query::Query;
use super::section::Section;
use super::shift::Shift;
use crate::Error;
use crate::math::curve::GroupId;

/// A proving key, on the device of the prover that loaded it. The sections that a card has no room for stay
/// on the host.
pub struct Key {
    pub(super) vk: VerifyingKey<Bls12>,
    pub(crate) layout: KeyLayout,
    /// There if the key is derived.
    pub(crate) shift: Option<Shift>,
    pub(crate) placement: Placement,
    /// The points of the layout's queries in G1.
    pub(crate) g1: BTreeMap<Query, Points<G1Affine>>,
    /// The points of the layout's queries in G2.
    pub(crate) g2: BTreeMap<Query, Points<G2Affine>>,
    /// Made when it is first needed.
    pub(crate) verifier: OnceLock<PreparedVerifyingKey<Bls12>>,
}

impl Key {
    /// The bytes that come from the host in each pass over it.
    #[doc(hidden)]
    pub fn streamed_bytes(&self) -> usize {
        self.placement.streamed_bytes(&self.layout)
    }

    /// The bytes that come from its files: for each pass over H, and for each pass over the other queries.
    #[doc(hidden)]
    pub fn file_bytes(&self) -> (usize, usize) {
        let of = |query: Query| match (self.placement.places[&query], self.section(query)) {
            (Place::Card { resident }, Some(section)) => {
                section.memory_start().saturating_sub(resident * query.group().point_bytes())
            }
            _ => 0,
        };
        (of(Query::H), self.layout.queries().filter(|&query| query != Query::H).map(of).sum())
    }

    /// Where its points lie, and how its batches are carried out.
    #[doc(hidden)]
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Where a query's points stream from, if any do.
    pub(crate) fn section(&self, query: Query) -> Option<&Section> {
        match query.group() {
            GroupId::G1 => self.g1.get(&query)?.section(),
            GroupId::G2 => self.g2.get(&query)?.section(),
        }
    }

    /// Which sections it has.
    #[doc(hidden)]
    pub fn layout(&self) -> &KeyLayout {
        &self.layout
    }

    /// The part that verifiers need.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.vk
    }

    /// The size of the evaluation domain: the most rows that a circuit for this key can have.
    pub fn domain(&self) -> usize {
        self.layout.domain
    }

    /// The memory that the points take on the device.
    pub fn size_in_bytes(&self) -> usize {
        self.layout.bytes() - self.streamed_bytes()
    }

    /// Writes the key as [`bellperson::groth16::Parameters::write`] does. That format cannot hold a derived
    /// key.
    pub fn write(&self, mut writer: impl Write) -> Result<(), Error> {
        format::write(&self.vk, &self.layout, &mut writer, |query, emit| match query.group() {
            GroupId::G1 => self.g1[&query].encode(emit),
            GroupId::G2 => self.g2[&query].encode(emit),
        })
    }

    /// Checks that each of the key's lengths is the one that `circuit` needs.
    pub fn check_circuit(&self, circuit: &CompiledCircuit) -> Result<(), Error> {
        self.layout.check_circuit(circuit)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("bytes", &self.size_in_bytes()).finish_non_exhaustive()
    }
}
