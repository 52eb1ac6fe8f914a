//! Brings the points that are not on the card from the host, a chunk at a time, while the kernels run.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use super::batch::Batch;
use super::plan::Plan;
use crate::Error;
use crate::curve::{Curve, GroupId};
use crate::driver::{Arena, Event, Span};
use crate::kernels::decode_points;
use crate::key::{Points, Query};
use crate::timings::Stage;

/// The part of a chunk that is not among a query's `resident` leading points.
fn streamed_part(chunk: &Range<usize>, resident: usize) -> Range<usize> {
    chunk.start.max(resident)..chunk.end
}

/// A chunk that is not wholly on the card.
struct Transfer {
    query: Query,
    chunk: Range<usize>,
}

/// Two buffers for one pass over some queries: a thread fills one while the kernels read the other.
pub(super) struct KeyStreamer<'a> {
    transfers: Vec<Transfer>,
    buffers: [Span<'a, u8>; 2],
}

/// The kernels' end of a running [`KeyStreamer`].
pub(super) struct ChunkReceiver<'a> {
    buffers: [Span<'a, u8>; 2],
    received: usize,
    /// Each event is the point from which the next chunk's buffer is free.
    free: mpsc::Sender<Event>,
    filled: mpsc::Receiver<Result<(), Error>>,
}

impl<'a> KeyStreamer<'a> {
    /// For a pass over every chunk of `queries`, in their order.
    pub(super) fn new(
        arena: &mut Arena<'a>,
        plan: Plan<'_>,
        queries: impl Iterator<Item = Query>,
    ) -> Self {
        let mut transfers = Vec::new();
        let mut largest = 0;
        for query in queries {
            for chunk in plan.point_chunks(query) {
                if !streamed_part(&chunk, plan.resident[&query]).is_empty() {
                    largest = largest.max(chunk.len() * query.group().point_bytes());
                    transfers.push(Transfer { query, chunk });
                }
            }
        }
        Self { transfers, buffers: [arena.take(largest), arena.take(largest)] }
    }

    /// Runs `pass`, which must ask its receiver for the chunks in their order.
    pub(super) fn run(
        &self,
        batch: &Batch<'_, '_>,
        pass: impl FnOnce(&mut ChunkReceiver<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Batch { key, card, plan, stream, .. } = *batch;
        let upload = move |Transfer { query, chunk }: &Transfer, buffer: Span<'_, u8>| {
            let section = match query.group() {
                GroupId::G1 => key.g1[query].section(),
                GroupId::G2 => key.g2[query].section(),
            };
            let section = section.ok_or(Error::ForeignHandle)?;
            let size = query.group().point_bytes();
            let part = streamed_part(chunk, plan.resident[query]);
            let to = buffer.slice((part.start - chunk.start) * size..chunk.len() * size);
            card.upload(section, part.start * size, to, &|_| Ok(()))
        };
        let (free, freed) = mpsc::channel::<Event>();
        let (fill, filled) = mpsc::channel();
        let stream_all = move || {
            let buffers = self.buffers.iter().cycle();
            for ((transfer, &buffer), event) in self.transfers.iter().zip(buffers).zip(freed) {
                fill.send(event.wait().and_then(|()| upload(transfer, buffer))).ok();
            }
        };
        thread::scope(|scope| {
            // Dropping it ends the thread, also after an error.
            let mut receiver = ChunkReceiver { buffers: self.buffers, received: 0, free, filled };
            if !self.transfers.is_empty() {
                let thread = thread::Builder::new().name("cuzk-streamer".into());
                thread.spawn_scoped(scope, stream_all).map_err(Error::Thread)?;
                receiver.free.send(stream.mark()?).ok();
            }
            pass(&mut receiver)
        })
    }
}

impl<'a> ChunkReceiver<'a> {
    /// A chunk of `points`, on the card. All kernels that read the chunk before it must be queued.
    pub(super) fn next<'p, G: Curve>(
        &mut self,
        batch: &Batch<'_, '_>,
        points: &'p Points<G>,
        chunk: Range<usize>,
    ) -> Result<Span<'p, G>, Error>
    where
        'a: 'p,
    {
        let Batch { stream, timer, .. } = *batch;
        let resident = points.resident(stream.context())?;
        let resident_part =
            resident.slice(chunk.start.min(resident.len())..chunk.end.min(resident.len()));
        if streamed_part(&chunk, resident.len()).is_empty() {
            return Ok(resident_part);
        }
        timer.begin(Stage::KeyStream, None)?;
        // The thread is gone once it has sent the last chunk.
        self.free.send(stream.mark()?).ok();
        self.filled.recv().map_err(|_| Error::Stopped)??;
        let whole = self.buffers[self.received % 2].items(chunk.len());
        self.received += 1;
        stream.copy(whole, resident_part)?;
        let allows_infinity = points.section().is_some_and(|section| section.allows_infinity);
        decode_points(stream, whole.skip(resident_part.len()), allows_infinity, None)?;
        Ok(whole)
    }
}
