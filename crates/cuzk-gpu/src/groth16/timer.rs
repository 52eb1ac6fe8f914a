//! Times the stages of a batch with CUDA events, without waiting for any of them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Error;
use crate::base::timings::{Stage, Timings};
use crate::driver::{Event, Stream};

const STEPS_KEPT: usize = 1 << 16;

/// A stretch of a card's time.
#[derive(Clone, Copy, Debug)]
pub struct CardStep {
    /// The stage, for people.
    pub name: &'static str,
    /// When it began, by the host's clock.
    pub start: Instant,
    /// How long it took.
    pub length: Duration,
    /// Whether it was an express prover's, beside the other steps.
    pub is_express: bool,
}

/// A card's latest steps.
#[derive(Default)]
pub(super) struct RecentSteps(Mutex<VecDeque<CardStep>>);

impl RecentSteps {
    pub(super) fn steps(&self) -> Vec<CardStep> {
        self.0.lock().iter().copied().collect()
    }

    fn push(&self, step: CardStep) {
        let mut steps = self.0.lock();
        if steps.len() == STEPS_KEPT {
            steps.pop_front();
        }
        steps.push_back(step);
    }
}

/// The point in a stream at which a stage begins.
struct Mark {
    stage: Stage,
    /// The proof that the stage is for, unless it is for the whole batch.
    proof: Option<usize>,
    event: Event,
}

pub(super) struct StageTimer<'a> {
    stream: &'a Stream,
    started: Instant,
    marks: RefCell<Vec<Mark>>,
}

impl<'a> StageTimer<'a> {
    /// `stream` must be idle.
    pub(super) fn new(stream: &'a Stream) -> Self {
        Self { stream, started: Instant::now(), marks: RefCell::default() }
    }

    /// What is queued from now on is `stage` of one proof of the batch, or with `None` of all in equal parts.
    pub(super) fn begin(&self, stage: Stage, proof: Option<usize>) -> Result<(), Error> {
        let mut marks = self.marks.borrow_mut();
        if marks.last().is_none_or(|last| last.stage != stage || last.proof != proof) {
            marks.push(Mark { stage, proof, event: self.stream.mark()? });
        }
        Ok(())
    }

    /// Marks the end. The times can be read once the stream has got there.
    pub(super) fn stop(self) -> Result<StoppedTimer, Error> {
        let end = self.stream.mark()?;
        Ok(StoppedTimer { started: self.started, marks: self.marks.into_inner(), end })
    }
}

pub(super) struct StoppedTimer {
    started: Instant,
    marks: Vec<Mark>,
    end: Event,
}

impl StoppedTimer {
    /// Adds each stage's time to its proofs' `timings`, and to a card's `recent` steps.
    pub(super) fn add_to(
        &self,
        timings: &mut [Timings],
        recent: &RecentSteps,
        is_express: bool,
    ) -> Result<(), Error> {
        let mut start = self.started;
        let ends = self.marks.iter().skip(1).map(|mark| &mark.event).chain([&self.end]);
        for (Mark { stage, proof, event }, end) in self.marks.iter().zip(ends) {
            let length = end.since(event)?;
            let proofs = proof.map_or(0..timings.len(), |proof| proof..proof + 1);
            let each = length / proofs.len() as u32;
            for own in &mut timings[proofs] {
                own[*stage] += each;
                if stage.is_part_of_witness_msms() {
                    own.witness_msms += each;
                }
            }
            recent.push(CardStep { name: stage.name(), start, length, is_express });
            start += length;
        }
        Ok(())
    }
}
