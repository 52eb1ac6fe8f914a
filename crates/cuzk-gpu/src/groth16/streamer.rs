//! Brings what the steps need from the host, a chunk at a time, while the kernels run: the points that are not on the
//! card, and the slices of the witnesses that are not staged.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use blstrs::{G1Affine, G2Affine};

use super::batch::Batch;
use super::chunks::ColumnChunk;
use super::plan::Plan;
use super::schedule::{Round, Step};
use crate::Error;
use crate::base::timings::Stage;
use crate::driver::{Arena, Event, Span, Stream};
use crate::kernels::{CardWitness, WitnessSlice, decode_points};
use crate::key::{Part, Pass, Points};
use crate::math::curve::{Curve, GroupId};

/// The room for what one step needs from the host.
#[derive(Clone, Copy)]
struct Buffer<'a> {
    points: Span<'a, u8>,
    /// Each proof's slice, one after the other, as if they were one witness.
    slices: CardWitness<'a>,
}

/// Two buffers: a thread fills one while the kernels read the other.
#[derive(Clone, Copy)]
pub(super) struct Streamer<'a> {
    buffers: [Buffer<'a>; 2],
}

/// The steps of a batch that need anything from the host, and the pass over the key that says which comes next.
pub(super) struct Feed<'a> {
    steps: Vec<&'a Step<'a>>,
    pass: Pass<'a>,
}

/// The kernels' end of a running [`Streamer`].
pub(super) struct ChunkReceiver<'a> {
    buffers: [Buffer<'a>; 2],
    /// Whether the thread has been told that both buffers are free.
    has_begun: bool,
    received: usize,
    /// Each event is the point from which the next chunk's buffer is free.
    free: mpsc::Sender<Event>,
    /// The step that each buffer has been filled for.
    filled: mpsc::Receiver<Result<&'a Step<'a>, Error>>,
}

/// A step, with its inputs on the card.
pub(super) struct ReadyStep<'a> {
    pub(super) step: &'a Step<'a>,
    /// The bytes of its points.
    pub(super) points: Span<'a, u8>,
    /// For a step over the witnesses, each one's slice. They are ranked.
    pub(super) slices: Vec<WitnessSlice<'a>>,
}

impl<'a> Feed<'a> {
    /// Begins to read ahead for `rounds`. The steps over the witnesses may change places throughout the batch, and
    /// those over H within their round.
    pub(super) fn new(
        batch: &'a Batch<'_, '_>,
        rounds: impl Iterator<Item = &'a Round<'a>>,
    ) -> Result<Self, Error> {
        let (mut steps, mut parts) = (Vec::new(), Vec::new());
        for (class_of_h, round) in (1..).zip(rounds) {
            for step in round.steps.iter().filter(|step| step.is_fed) {
                let size = step.query.group().point_bytes();
                steps.push(step);
                parts.push(Part {
                    section: batch.key.section(step.query),
                    bytes: step.streamed.start * size..step.streamed.end * size,
                    class: if step.columns.is_some() { 0 } else { class_of_h },
                });
            }
        }
        Ok(Self { steps, pass: batch.card.pass(parts)? })
    }
}

impl<'a> Buffer<'a> {
    /// Where each proof's slice of `chunk` lies, with the range of its witness's elements that it has.
    fn slices(
        self,
        plan: Plan<'_>,
        chunk: ColumnChunk<'_>,
    ) -> impl Iterator<Item = (WitnessSlice<'a>, Range<usize>)> {
        let (words, mut end) = (chunk.words().len(), 0);
        (0..plan.proofs.len()).map(move |proof| {
            let (start, own) = (end, chunk.elements(proof));
            end += own.len();
            (self.slices.slice(proof * words..(proof + 1) * words, start..end), own)
        })
    }
}

impl<'a> Streamer<'a> {
    /// With room for any of `steps`.
    pub(super) fn new<'s>(
        arena: &mut Arena<'a>,
        plan: Plan<'_>,
        steps: impl Iterator<Item = &'s Step<'s>>,
    ) -> Self {
        let (mut points, mut words, mut elements) = (0, 0, 0);
        for step in steps.filter(|step| step.is_fed) {
            if step.streams() {
                points = points.max(step.points.len() * step.query.group().point_bytes());
            }
            if let Some(chunk) = step.columns.filter(|_| plan.slices_witnesses()) {
                words = words.max(plan.proofs.len() * chunk.words().len());
                elements = elements.max(plan.elements_in(chunk));
            }
        }
        let new_buffer = |_| Buffer {
            points: arena.take(points),
            slices: CardWitness::new(arena, words, elements),
        };
        Self { buffers: std::array::from_fn(new_buffer) }
    }

    /// Runs `work`, which must give its receiver each of a round's `steps` in turn. Unless the plan prefetches, it may
    /// use the buffers' memory until it gives the first.
    pub(super) fn run<'r>(
        &self,
        batch: &Batch<'_, '_>,
        feed: &mut Feed<'r>,
        steps: &[Step<'_>],
        work: impl FnOnce(&mut ChunkReceiver<'r>) -> Result<(), Error>,
    ) -> Result<(), Error>
    where
        'a: 'r,
    {
        let Batch { plan, inputs, card, stop, .. } = *batch;
        let turns = steps.iter().filter(|step| step.is_fed).count();
        let mut fill_next = move |buffer: Buffer<'_>| {
            let part = feed.pass.next().ok_or(Error::Stopped)?;
            let step = feed.steps[part];
            if let Some(chunk) = step.columns.filter(|_| plan.slices_witnesses()) {
                let stream = Stream::new(&card.context)?;
                for ((slice, elements), input) in buffer.slices(plan, chunk).zip(inputs) {
                    slice.upload(&stream, input.witness(), chunk.words().start, elements.start)?;
                }
            }
            if step.streams() {
                let resident = step.streamed.start - step.points.start;
                let to = buffer.points.skip(resident * step.query.group().point_bytes());
                card.upload(&feed.pass, part, to, &|_| stop.check())?;
            }
            Ok(step)
        };
        let (free, freed) = mpsc::channel::<Event>();
        let (fill, filled) = mpsc::channel();
        let buffers = self.buffers;
        let fill_all = move || {
            for (buffer, event) in buffers.into_iter().cycle().take(turns).zip(freed) {
                let outcome = event.wait().and_then(|()| fill_next(buffer));
                let has_failed = outcome.is_err();
                if fill.send(outcome).is_err() || has_failed {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            // Dropping it ends the thread, also after an error.
            let mut receiver =
                ChunkReceiver { buffers, has_begun: turns == 0, received: 0, free, filled };
            if turns > 0 {
                let thread = thread::Builder::new().name("cuzk-streamer".into());
                thread.spawn_scoped(scope, fill_all).map_err(Error::Thread)?;
            }
            if plan.prefetches {
                receiver.begin(batch)?;
            }
            work(&mut receiver)
        })
    }
}

impl<'a> ChunkReceiver<'a> {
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

    /// Calls `queue` with the `planned` step, or with the one that has taken its place. It must queue every kernel that
    /// reads that step's inputs. The staged witnesses must be ranked, if the plan does not slice them.
    pub(super) fn with_step(
        &mut self,
        batch: &Batch<'_, '_>,
        planned: &Step<'_>,
        queue: impl FnOnce(ReadyStep<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Batch { plan, key, stream, timer, staged, .. } = *batch;
        self.begin(batch)?;
        let (mut step, buffer) = (planned, self.buffers[self.received % 2]);
        if planned.is_fed {
            timer.begin(if plan.streams() { Stage::KeyStream } else { Stage::Upload }, None)?;
            step = self.filled.recv().map_err(|_| Error::Stopped)??;
            self.received += 1;
        }
        let points = match step.query.group() {
            GroupId::G1 => decoded::<G1Affine>(batch, step, &key.g1[&step.query], buffer)?.bytes(),
            GroupId::G2 => decoded::<G2Affine>(batch, step, &key.g2[&step.query], buffer)?.bytes(),
        };
        let slices = match step.columns {
            None => Vec::new(),
            Some(chunk) if plan.slices_witnesses() => {
                timer.begin(Stage::MsmPreparation, None)?;
                buffer.slices.rank_first(stream, plan.proofs.len() * chunk.words().len())?;
                buffer.slices(plan, chunk).map(|(slice, _)| slice).collect()
            }
            Some(chunk) => {
                batch.await_values(chunk)?;
                let whole = staged.witnesses.iter().enumerate();
                whole.map(|(proof, own)| own.slice(chunk.words(), chunk.elements(proof))).collect()
            }
        };
        queue(ReadyStep { step, points, slices })?;
        if planned.is_fed { self.release(batch) } else { Ok(()) }
    }
}

/// A step's points. If some have streamed into `buffer`, this queues their decoding and their check.
fn decoded<'p, G: Curve>(
    batch: &Batch<'_, '_>,
    step: &Step<'_>,
    points: &'p Points<G>,
    buffer: Buffer<'p>,
) -> Result<Span<'p, G>, Error> {
    let Batch { stream, staged, .. } = *batch;
    let resident = points.resident(stream.context())?;
    let clamp = |index: usize| index.min(resident.len());
    let resident_part = resident.slice(clamp(step.points.start)..clamp(step.points.end));
    if !step.streams() {
        return Ok(resident_part);
    }
    let whole = buffer.points.items(step.points.len());
    stream.copy(whole, resident_part)?;
    let allows_infinity = points.section().is_some_and(|section| section.allows_infinity);
    let encoded = whole.skip(resident_part.len());
    let first_bad = staged.first_bad_point(step.query);
    decode_points(stream, encoded, step.streamed.start, allows_infinity, first_bad)?;
    Ok(whole)
}
