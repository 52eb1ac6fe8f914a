use std::sync::Arc;

use crate::Error;
use crate::cuda::{Buffer, Context, Span};
use crate::curve::Curve;

/// Affine points, resident where their prover computes.
pub struct Points<G>(pub(crate) Place<G>);

pub(crate) enum Place<G> {
    Host(Vec<G>),
    Card(Buffer<G>),
}

impl<G: Curve> Points<G> {
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Place::Host(points) => points.len(),
            Place::Card(points) => points.span().len(),
        }
    }

    pub(crate) fn on_host(&self) -> Result<&[G], Error> {
        match &self.0 {
            Place::Host(points) => Ok(points),
            Place::Card(_) => Err(Error::ForeignHandle),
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
        }
    }
}
