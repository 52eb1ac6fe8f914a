//! Whole buffers to and from the card, each on a stream of its own, and how fast they go.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use super::host::HostBuffer;
use super::memory::Buffer;
use super::stream::Stream;
use crate::Error;
use crate::base::plain::Plain;

/// The most bytes that the link is timed with.
const LINK_SAMPLE: usize = 32 << 20;

impl Context {
    /// The bytes that have crossed the link, in either direction.
    pub(crate) fn link_bytes(&self) -> u64 {
        self.uploads.bytes() + self.downloads.bytes()
    }

    /// The bytes that the link moves to the card in a second, from pinned memory.
    pub(crate) fn measure_link(self: &Arc<Self>) -> Result<u64, Error> {
        let len = LINK_SAMPLE.min(self.available_bytes()? / 16);
        let from = HostBuffer::<u8>::new(Some(self), len)?;
        let to = Buffer::new(self, len)?;
        let stream = Stream::new(self)?;
        let mut shortest = Duration::MAX;
        // An idle link may have dropped to a lower speed, and another program may be using it.
        for _ in 0..8 {
            let start = Instant::now();
            stream.upload(to.span(), &from)?;
            shortest = shortest.min(start.elapsed());
        }
        Ok(((len as f64 / shortest.as_secs_f64()) as u64).max(1))
    }
}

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
