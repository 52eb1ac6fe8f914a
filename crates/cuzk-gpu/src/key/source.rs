//! A key before it is loaded: its layout, and where each query's points come from.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bellperson::groth16::{Parameters, VerifyingKey};
use blstrs::{Bls12, Scalar};
use group::prime::PrimeCurveAffine;

use super::format::KeyFile;
use super::layout::KeyLayout;
use super::query::Query;
use super::section::Section;
use super::shift::Shift;
use crate::math::curve::Curve;
use crate::{Error, KeyProblem};

/// Writes the discrete logarithms of a range of points.
pub(crate) type Logarithms<'a> = dyn Fn(Range<usize>, &mut [Scalar]) + Send + Sync + 'a;

/// Where one query's points come from.
#[derive(Clone)]
pub(super) enum Origin {
    Encoded(Section),
    /// A vector of the query's group.
    Points(Arc<dyn Any + Send + Sync>),
    /// Multiples of the generator, which are computed when they are needed.
    Multiples(Arc<Logarithms<'static>>),
}

/// A key that any prover can load. Clones share their files and memory.
#[derive(Clone)]
pub struct KeySource {
    /// The file that errors name, or a description in brackets.
    pub(super) path: Arc<Path>,
    pub(super) vk: VerifyingKey<Bls12>,
    pub(super) layout: KeyLayout,
    /// There if the key is derived.
    pub(crate) shift: Option<Shift>,
    /// One for each query of the layout.
    pub(super) origins: BTreeMap<Query, Origin>,
    /// How long a read of its files may take.
    pub(super) patience: Option<Duration>,
}

impl KeySource {
    /// Every key is made here. `origins` has one for each query of `layout`.
    pub(super) fn new(
        path: &Path,
        vk: VerifyingKey<Bls12>,
        layout: KeyLayout,
        origins: BTreeMap<Query, Origin>,
    ) -> Result<Self, Error> {
        // With an infinite δ, blinding would hide nothing.
        if bool::from(vk.delta_g1.is_identity() | vk.delta_g2.is_identity()) {
            let problem = KeyProblem::Damaged("its δ is the point at infinity".into());
            return Err(Error::KeyFile { path: path.into(), problem });
        }
        Ok(Self { path: path.into(), vk, layout, shift: None, origins, patience: None })
    }

    /// Opens a file in bellperson's format, and reads all but its queries' points.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_within(path, None)
    }

    /// Opens a file in bellperson's format. With `patience`, any read of it fails once it has taken that long, also
    /// while the key streams.
    pub fn open_within(path: &Path, patience: Option<Duration>) -> Result<Self, Error> {
        let (vk, sections) = KeyFile::open(path, patience)?.parse()?;
        Ok(Self { patience, ..Self::from_sections(path, vk, sections)? })
    }

    /// A key in bellperson's format, which has a section for every query.
    pub(super) fn from_sections(
        path: &Path,
        vk: VerifyingKey<Bls12>,
        sections: BTreeMap<Query, Section>,
    ) -> Result<Self, Error> {
        let counts = sections.iter().map(|(&query, section)| (query, section.count));
        let layout = KeyLayout::with_counts(vk.ic.len(), counts.collect()).ok_or_else(|| {
            let problem = KeyProblem::Damaged("its sections' lengths do not agree".into());
            Error::KeyFile { path: path.into(), problem }
        })?;
        let origins =
            sections.into_iter().map(|(query, section)| (query, Origin::Encoded(section)));
        Self::new(path, vk, layout, origins.collect())
    }

    pub(crate) fn from_parameters(parameters: &Parameters<Bls12>) -> Result<Self, Error> {
        fn counted<G: Curve>(points: &Arc<Vec<G>>) -> (usize, Origin) {
            (points.len(), Origin::Points(points.clone()))
        }
        let mut counts = BTreeMap::new();
        let mut origins = BTreeMap::new();
        for query in Query::ALL {
            let (count, origin) = match query {
                Query::H => counted(&parameters.h),
                Query::L => counted(&parameters.l),
                Query::A => counted(&parameters.a),
                Query::BG1 => counted(&parameters.b_g1),
                Query::BG2 => counted(&parameters.b_g2),
            };
            counts.insert(query, count);
            origins.insert(query, origin);
        }
        let layout = KeyLayout::with_counts(parameters.vk.ic.len(), counts).ok_or_else(|| {
            Error::Length("the lengths of the parameters' sections do not agree".into())
        })?;
        Self::new(Path::new("(parameters)"), parameters.vk.clone(), layout, origins)
    }

    /// The derived key that has this one's other queries.
    pub(super) fn into_derived(mut self, shift: Shift, h: Origin, l: Origin) -> Self {
        self.origins.extend([(Query::H, h), (Query::L, l)]);
        Self { layout: self.layout.derived(), shift: Some(shift), ..self }
    }

    /// Takes H and L from another key that is derived, unless it is not. Nothing checks that they belong here.
    pub fn with_derived_from(self, other: &Self) -> Option<Self> {
        let [h, l] = [Query::H, Query::L].map(|query| other.origins[&query].clone());
        Some(self.into_derived(other.shift.clone()?, h, l))
    }

    /// A query's points, if they are in a file or in pinned memory.
    pub(crate) fn section(&self, query: Query) -> Option<&Section> {
        match self.origins.get(&query)? {
            Origin::Encoded(section) => Some(section),
            Origin::Points(_) | Origin::Multiples(_) => None,
        }
    }

    /// Makes a card's reads of the key's files go past the page cache. That is quicker where the cache cannot hold
    /// what streams, and leaves the cache to others.
    pub fn reading_directly(mut self) -> Self {
        self.sections_mut().for_each(|section| section.reads_directly = true);
        self
    }

    /// Makes the reads of the key's files go before those of other keys on their disks.
    pub fn reading_first(mut self) -> Self {
        self.sections_mut().for_each(|section| section.is_urgent = true);
        self
    }

    fn sections_mut(&mut self) -> impl Iterator<Item = &mut Section> {
        self.origins.values_mut().filter_map(|origin| match origin {
            Origin::Encoded(section) => Some(section),
            Origin::Points(_) | Origin::Multiples(_) => None,
        })
    }

    /// Leaves a query out, so that its points are never read.
    pub fn without(mut self, query: Query) -> Self {
        self.origins.remove(&query);
        Self { layout: self.layout.without(query), ..self }
    }

    /// What a prover that loads it gets.
    pub fn layout(&self) -> &KeyLayout {
        &self.layout
    }

    /// The part that verifiers need.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.vk
    }
}

impl fmt::Debug for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeySource").field("path", &self.path).finish_non_exhaustive()
    }
}
