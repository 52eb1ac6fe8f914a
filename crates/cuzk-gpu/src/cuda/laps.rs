//! Times the stages of a batch with CUDA events, without waiting for any of them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::stream::{Event, Stream};
use crate::{Error, Timings};

const STEPS_KEPT: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Upload,
    KeyStream,
    Matrices,
    Quotient,
    HMsm,
    Preparation,
    BitSums,
    TailMsms,
    BG2,
}

impl Stage {
    fn of(self, timings: &mut Timings) -> (&'static str, &mut Duration) {
        match self {
            Self::Upload => ("upload", &mut timings.upload),
            Self::KeyStream => ("key stream", &mut timings.key_stream),
            Self::Matrices => ("matrices", &mut timings.matrices),
            Self::Quotient => ("quotient", &mut timings.quotient),
            Self::HMsm => ("H MSM", &mut timings.h_msm),
            Self::Preparation => ("MSM preparation", &mut timings.msm_preparation),
            Self::BitSums => ("bit sums", &mut timings.bit_sums),
            Self::TailMsms => ("tail MSMs", &mut timings.tail_msms),
            Self::BG2 => ("B-G2", &mut timings.b_g2),
        }
    }
}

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
pub(crate) struct Recent(Mutex<VecDeque<CardStep>>);

impl Recent {
    pub(crate) fn steps(&self) -> Vec<CardStep> {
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

pub(super) struct Laps<'a> {
    pub(super) stream: &'a Stream,
    started: Instant,
    marks: RefCell<Vec<(Stage, Option<usize>, Event)>>,
}

impl<'a> Laps<'a> {
    /// `stream` must be idle.
    pub(super) fn new(stream: &'a Stream) -> Self {
        Self { stream, started: Instant::now(), marks: RefCell::default() }
    }

    /// What is queued from now on is `stage` of the batch's proof `owner`, or of all of them in equal parts.
    pub(super) fn begin(&self, stage: Stage, owner: Option<usize>) -> Result<(), Error> {
        let mut marks = self.marks.borrow_mut();
        if marks.last().is_none_or(|last| (last.0, last.1) != (stage, owner)) {
            marks.push((stage, owner, self.stream.mark()?));
        }
        Ok(())
    }

    /// Marks the end. The laps can be read once the stream has got there.
    pub(super) fn stop(self) -> Result<Stopped, Error> {
        let (end, is_express) = (self.stream.mark()?, self.stream.is_express());
        Ok(Stopped { started: self.started, marks: self.marks.into_inner(), end, is_express })
    }
}

pub(super) struct Stopped {
    started: Instant,
    marks: Vec<(Stage, Option<usize>, Event)>,
    end: Event,
    is_express: bool,
}

impl Stopped {
    pub(super) fn add_to(&self, timings: &mut [Timings], recent: &Recent) -> Result<(), Error> {
        let (mut start, count) = (self.started, timings.len());
        let ends = self.marks.iter().skip(1).map(|(.., event)| event).chain([&self.end]);
        for ((stage, owner, begun), end) in self.marks.iter().zip(ends) {
            let (length, owners) =
                (end.since(begun)?, owner.map_or(0..count, |owner| owner..owner + 1));
            for timings in &mut timings[owners.clone()] {
                *stage.of(timings).1 += length / owners.len() as u32;
            }
            recent.push(CardStep {
                name: stage.of(&mut timings[0]).0,
                start,
                length,
                is_express: self.is_express,
            });
            start += length;
        }
        for own in timings {
            own.witness_msms = own.msm_preparation + own.bit_sums + own.tail_msms + own.b_g2;
        }
        Ok(())
    }
}
