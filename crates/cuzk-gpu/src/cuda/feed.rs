//! Brings a key's points from the host: once when it loads, or in every proof for a section that streams.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use blstrs::Scalar;

use super::buckets::kernel;
use super::card::Card;
use super::laps::{Laps, Stage};
use super::memory::{Arena, Span};
use super::stream::{CURVE_BLOCK, Event, Grid, Stream, arguments};
use crate::Error;
use crate::curve::Curve;
use crate::key::{Advance, Section};
use crate::plain::bytes_of_mut;
use crate::points::{Place, Points};
use crate::threads::in_parallel;

/// Bytes that pass through pinned memory at a time. It is a whole number of points of either group.
pub(super) const TRANSFER: usize = 192 << 16;

impl Card {
    /// Fills `to` from `offset` bytes into a section.
    pub(super) fn upload_section(
        &self,
        section: &Section,
        offset: usize,
        to: Span<'_, u8>,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        in_parallel((0..to.len()).step_by(TRANSFER), |starts| {
            let (stream, mut staging) = (Stream::new(self.context())?, None);
            for start in starts {
                let len = TRANSFER.min(to.len() - start);
                advance(len)?;
                if let Some(bytes) = section.in_memory() {
                    stream.upload(to.skip(start), &bytes[offset + start..][..len])?;
                    continue;
                }
                let scalars = TRANSFER.min(section.len()) / size_of::<Scalar>();
                let buffer = staging.take().map_or_else(|| self.staging.take(scalars), Ok)?;
                let bytes = &mut bytes_of_mut(staging.insert(buffer))[..len];
                section.read_at(offset + start, bytes)?;
                stream.upload(to.skip(start), bytes)?;
            }
            Ok(())
        })
    }
}

/// Queues the conversion of `points` from a file's encoding. With `first_bad`, it also lowers that to the index
/// of any point that is not on the curve.
pub(super) fn decode<G: Curve>(
    stream: &Stream,
    points: Span<'_, G>,
    first_bad: Option<Span<'_, u32>>,
) -> Result<(), Error> {
    let first_bad = first_bad.map_or(0, |index| index.first(1).address());
    let arguments = arguments![points.address(), points.len() as u32, first_bad];
    // SAFETY: a span is in bounds, and `first` has checked that there is an index.
    unsafe {
        stream.launch(&kernel::<G>("decode"), Grid::covering(points.len(), CURVE_BLOCK), arguments)
    }
}

/// The streamed pieces of one pass over a key, in order, as bytes of their sections.
#[derive(Default)]
pub(super) struct Pieces<'a>(Vec<(&'a Section, Range<usize>)>);

impl<'a> Pieces<'a> {
    /// Adds these ranges of `points`, unless those are on the card.
    pub(super) fn add<G>(
        &mut self,
        points: &'a Points<G>,
        ranges: impl Iterator<Item = Range<usize>>,
    ) {
        if let Place::Streamed(section) = &points.0 {
            let bytes =
                |range: Range<usize>| range.start * size_of::<G>()..range.end * size_of::<G>();
            self.0.extend(ranges.map(|range| (section, bytes(range))));
        }
    }
}

/// Two buffers: a thread fills one while the kernels read the other.
pub(super) struct Feed<'a> {
    pieces: Pieces<'a>,
    buffers: [Span<'a, u8>; 2],
}

/// The kernels' end of a running [`Feed`].
pub(super) struct Supply<'a> {
    buffers: [Span<'a, u8>; 2],
    taken: usize,
    /// Each event is the point from which the next piece's buffer is free.
    free: mpsc::Sender<Event>,
    filled: mpsc::Receiver<Result<(), Error>>,
}

impl<'a> Feed<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, pieces: Pieces<'a>) -> Self {
        let largest = pieces.0.iter().map(|(_, bytes)| bytes.len()).max().unwrap_or(0);
        Self { buffers: [arena.take(largest), arena.take(largest)], pieces }
    }

    /// Runs `pass`, which must ask its supply for the pieces in their order.
    pub(super) fn run(
        &self,
        card: &Card,
        stream: &Stream,
        pass: impl FnOnce(&mut Supply<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let ((free, freed), (fill, filled)) = (mpsc::channel::<Event>(), mpsc::channel());
        let feed = move || {
            for (index, ((section, bytes), event)) in self.pieces.0.iter().zip(freed).enumerate() {
                let to = self.buffers[index % 2].first(bytes.len());
                let upload = || card.upload_section(section, bytes.start, to, &|_| Ok(()));
                fill.send(event.wait().and_then(|()| upload())).ok();
            }
        };
        thread::scope(|scope| {
            // Dropping it ends the thread, also after an error.
            let mut supply = Supply { buffers: self.buffers, taken: 0, free, filled };
            if !self.pieces.0.is_empty() {
                thread::Builder::new()
                    .name("cuzk-feed".into())
                    .spawn_scoped(scope, feed)
                    .map_err(Error::Thread)?;
                supply.free.send(stream.mark()?).ok();
            }
            pass(&mut supply)
        })
    }
}

impl<'a> Supply<'a> {
    /// A range of `points`, on the card. All kernels that read the range before it must be queued.
    pub(super) fn next<G: Curve>(
        &mut self,
        laps: &Laps<'_>,
        points: &'a Points<G>,
        range: Range<usize>,
    ) -> Result<Span<'a, G>, Error> {
        let stream = laps.stream;
        if !matches!(points.0, Place::Streamed(_)) {
            return Ok(points.on_card(stream.context())?.slice(range));
        }
        laps.begin(Stage::KeyStream, None)?;
        // The thread is gone once it has sent the last piece.
        self.free.send(stream.mark()?).ok();
        self.filled.recv().map_err(|_| Error::Stopped)??;
        let piece = self.buffers[self.taken % 2].items(range.len());
        self.taken += 1;
        decode(stream, piece, None)?;
        Ok(piece)
    }
}
