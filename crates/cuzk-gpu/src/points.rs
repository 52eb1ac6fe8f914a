use std::sync::Arc;

use crate::Error;
use crate::cuda::{Buffer, Context, Span};
use crate::curve::Curve;
use crate::key::Section;

/// Affine points, where their prover can reach them.
pub struct Points<G>(pub(crate) Place<G>);

pub(crate) enum Place<G> {
    Host(Vec<G>),
    Card(Buffer<G>),
    /// In a key file or its image, for a card that has no room for them.
    Streamed(Section),
}

impl<G: Curve> Points<G> {
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Place::Host(points) => points.len(),
            Place::Card(points) => points.span().len(),
            Place::Streamed(section) => section.count,
        }
    }

    /// The bytes that they take on the device.
    pub(crate) fn resident_bytes(&self) -> usize {
        if matches!(self.0, Place::Streamed(_)) { 0 } else { self.len() * size_of::<G>() }
    }

    pub(crate) fn on_host(&self) -> Result<&[G], Error> {
        match &self.0 {
            Place::Host(points) => Ok(points),
            Place::Card(_) | Place::Streamed(_) => Err(Error::ForeignHandle),
        }
    }

    pub(crate) fn on_card(&self, context: &Arc<Context>) -> Result<Span<'_, G>, Error> {
        match &self.0 {
            Place::Card(points) if Arc::ptr_eq(points.context(), context) => Ok(points.span()),
            _ => Err(Error::ForeignHandle),
        }
    }

    /// A copy on the host.
    pub fn to_vec(&self) -> Result<Vec<G>, Error> {
        match &self.0 {
            Place::Host(points) => Ok(points.clone()),
            Place::Card(points) => points.to_vec(),
            Place::Streamed(section) => section.decode(&|_| Ok(())),
        }
    }
}
