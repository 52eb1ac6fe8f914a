//! Brings the points that are not on the card from the host, a chunk at a time, while the kernels run.

use std::sync::mpsc;
use std::thread;

use blstrs::{G1Affine, G2Affine};

use super::batch::Batch;
use super::schedule::{Round, Step};
use crate::Error;
use crate::base::timings::Stage;
use crate::driver::{Arena, Event, Span};
use crate::kernels::decode_points;
use crate::key::Points;
use crate::math::curve::{Curve, GroupId};

/// Two buffers for a round's chunks: a thread fills one while the kernels read the other.
#[derive(Clone, Copy)]
pub(super) struct KeyStreamer<'a> {
    buffers: [Span<'a, u8>; 2],
}

/// The kernels' end of a running [`KeyStreamer`].
pub(super) struct ChunkReceiver<'a> {
    buffers: [Span<'a, u8>; 2],
    /// Whether the thread has been told that both buffers are free.
    has_begun: bool,
    received: usize,
    /// Each event is the point from which the next chunk's buffer is free.
    free: mpsc::Sender<Event>,
    filled: mpsc::Receiver<Result<(), Error>>,
}

impl<'a> KeyStreamer<'a> {
    /// With room for any step of `rounds`.
    pub(super) fn new(arena: &mut Arena<'a>, rounds: &[Round<'_>]) -> Self {
        let streamed = rounds.iter().flat_map(|round| &round.steps).filter(|step| step.streams());
        let sizes = streamed.map(|step| step.points.len() * step.query.group().point_bytes());
        let largest = sizes.max().unwrap_or(0);
        Self { buffers: [arena.take(largest), arena.take(largest)] }
    }

    /// Runs `round`, which must ask its receiver for `steps` in their order. Unless the plan prefetches, it may use
    /// the buffers' memory until it asks for the first.
    pub(super) fn run(
        &self,
        batch: &Batch<'_, '_>,
        steps: &[Step<'_>],
        round: impl FnOnce(&mut ChunkReceiver<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Batch { key, card, stop, .. } = *batch;
        let upload = move |step: &Step<'_>, buffer: Span<'_, u8>| {
            let section = key.section(step.query).ok_or(Error::ForeignHandle)?;
            let size = step.query.group().point_bytes();
            let to = buffer.first(step.points.len() * size);
            let to = to.skip((step.streamed.start - step.points.start) * size);
            card.upload(section, step.streamed.start * size, to, &|_| stop.check())
        };
        let (free, freed) = mpsc::channel::<Event>();
        let (fill, filled) = mpsc::channel();
        let stream_all = move || {
            let streamed = steps.iter().filter(|step| step.streams());
            for ((step, &buffer), event) in streamed.zip(self.buffers.iter().cycle()).zip(freed) {
                let uploaded = event.wait().and_then(|()| upload(step, buffer));
                let has_failed = uploaded.is_err();
                if fill.send(uploaded).is_err() || has_failed {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            let has_begun = !steps.iter().any(Step::streams);
            // Dropping it ends the thread, also after an error.
            let mut receiver =
                ChunkReceiver { buffers: self.buffers, has_begun, received: 0, free, filled };
            if !has_begun {
                let thread = thread::Builder::new().name("cuzk-streamer".into());
                thread.spawn_scoped(scope, stream_all).map_err(Error::Thread)?;
            }
            if batch.plan.prefetches {
                receiver.begin(batch)?;
            }
            round(&mut receiver)
        })
    }
}

impl ChunkReceiver<'_> {
    /// Lets the thread have both buffers, once the kernels that are queued are done.
    fn begin(&mut self, batch: &Batch<'_, '_>) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.release(batch)?;
            self.release(batch)?;
        }
        Ok(())
    }

    fn release(&self, batch: &Batch<'_, '_>) -> Result<(), Error> {
        // The thread is gone once it has sent the last chunk.
        self.free.send(batch.stream.mark()?).ok();
        Ok(())
    }

    /// Calls `queue` with the bytes of a step's points on the card. It must queue every kernel that reads them.
    pub(super) fn with_points(
        &mut self,
        batch: &Batch<'_, '_>,
        step: &Step<'_>,
        queue: impl FnOnce(Span<'_, u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.begin(batch)?;
        let key = batch.key;
        queue(match step.query.group() {
            GroupId::G1 => self.receive::<G1Affine>(batch, step, &key.g1[&step.query])?.bytes(),
            GroupId::G2 => self.receive::<G2Affine>(batch, step, &key.g2[&step.query])?.bytes(),
        })?;
        if step.streams() { self.release(batch) } else { Ok(()) }
    }

    /// Waits for what streams of a step's points, and queues their decoding and their check.
    fn receive<'p, G: Curve>(
        &'p mut self,
        batch: &Batch<'_, '_>,
        step: &Step<'_>,
        points: &'p Points<G>,
    ) -> Result<Span<'p, G>, Error> {
        let Batch { stream, timer, staged, .. } = *batch;
        let resident = points.resident(stream.context())?;
        let clamp = |index: usize| index.min(resident.len());
        let resident_part = resident.slice(clamp(step.points.start)..clamp(step.points.end));
        if !step.streams() {
            return Ok(resident_part);
        }
        timer.begin(Stage::KeyStream, None)?;
        self.filled.recv().map_err(|_| Error::Stopped)??;
        let whole = self.buffers[self.received % 2].items(step.points.len());
        self.received += 1;
        stream.copy(whole, resident_part)?;
        let allows_infinity = points.section().is_some_and(|section| section.allows_infinity);
        let encoded = whole.skip(resident_part.len());
        let first_bad = staged.first_bad_point(step.query);
        decode_points(stream, encoded, step.streamed.start, allows_infinity, first_bad)?;
        Ok(whole)
    }
}
