//! One query's points, where a prover can reach them.

use std::sync::Arc;

use super::card::write_points;
use super::section::{Emit, Section, encode};
use crate::Error;
use crate::driver::{Buffer, Context, Span};
use crate::math::curve::Curve;

/// Affine points on the host, on a card, or partly on a card.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Points<G>(Location<G>);

enum Location<G> {
    Host(Arc<Vec<G>>),
    /// The leading points are on the card. If there are more, `section` has them all.
    Card {
        resident: Buffer<G>,
        section: Option<Section>,
    },
}

impl<G: Curve> Points<G> {
    pub(crate) fn host(points: Arc<Vec<G>>) -> Self {
        Self(Location::Host(points))
    }

    pub(crate) fn card(points: Buffer<G>) -> Self {
        Self(Location::Card { resident: points, section: None })
    }

    /// A section whose leading points are `resident`. The others stream from it.
    pub(super) fn streamed(resident: Buffer<G>, section: Section) -> Self {
        Self(Location::Card { resident, section: Some(section) })
    }

    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Location::Host(points) => points.len(),
            Location::Card { section: Some(section), .. } => section.count,
            Location::Card { resident, .. } => resident.span().len(),
        }
    }

    pub(crate) fn on_host(&self) -> Result<&[G], Error> {
        match &self.0 {
            Location::Host(points) => Ok(points),
            Location::Card { .. } => Err(Error::ForeignHandle),
        }
    }

    /// The leading points that are on this card.
    pub(crate) fn resident(&self, context: &Arc<Context>) -> Result<Span<'_, G>, Error> {
        match &self.0 {
            Location::Card { resident, .. } if Arc::ptr_eq(resident.context(), context) => {
                Ok(resident.span())
            }
            Location::Card { .. } | Location::Host(_) => Err(Error::ForeignHandle),
        }
    }

    /// Where the points that are not resident stream from, if there are any.
    pub(crate) fn section(&self) -> Option<&Section> {
        match &self.0 {
            Location::Card { section, .. } => section.as_ref(),
            Location::Host(_) => None,
        }
    }

    /// A copy on the host.
    pub fn to_vec(&self) -> Result<Vec<G>, Error> {
        match &self.0 {
            Location::Host(points) => Ok(points.to_vec()),
            Location::Card { section: Some(section), .. } => {
                section.decode(0..section.count, &|_| Ok(()))
            }
            Location::Card { resident, .. } => resident.to_vec(),
        }
    }

    /// Passes all points on in a key file's encoding.
    pub(super) fn encode(&self, emit: Emit<'_>) -> Result<(), Error> {
        match &self.0 {
            Location::Host(points) => encode(points, emit),
            Location::Card { section: Some(section), .. } => section.copy_to(emit),
            Location::Card { resident, .. } => write_points(resident, emit),
        }
    }
}
