//! Whole buffers to and from the card, each on a stream of its own.

use std::sync::Arc;

use super::context::Context;
use super::memory::Buffer;
use super::stream::Stream;
use crate::Error;
use crate::plain::Plain;

impl<T> Buffer<T> {
    pub(crate) fn from_slice(context: &Arc<Context>, values: &[T]) -> Result<Self, Error> {
        let buffer = Self::new(context, values.len())?;
        Stream::new(context)?.upload(buffer.span(), values)?;
        Ok(buffer)
    }
}

impl<T: Plain> Buffer<T> {
    pub(crate) fn to_vec(&self) -> Result<Vec<T>, Error> {
        Stream::new(self.context())?.fetch(self.span())
    }
}
