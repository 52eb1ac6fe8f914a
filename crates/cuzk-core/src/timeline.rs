//! The most recent steps, for a waterfall.

use std::collections::VecDeque;
use std::fmt;
use std::time::Instant;

use crate::JobId;

const SPANS_KEPT: usize = 1024;

/// A kind of step. Its text form is its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// [`Job::check`](crate::Job::check).
    Check,
    /// [`KeyStore::open`](crate::KeyStore::open).
    Open,
    /// [`KeyStore::fetch`](crate::KeyStore::fetch).
    Fetch,
    /// [`Device::load`](crate::Device::load).
    Load,
    /// [`Job::synthesize`](crate::Job::synthesize).
    Synthesize,
    /// [`Device::prove`](crate::Device::prove).
    Prove,
    /// [`Job::verify`](crate::Job::verify).
    Verify,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One step of one job, with its start and end. `K` is the [`Job::Key`](crate::Job::Key).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span<K> {
    /// What was done.
    pub stage: Stage,
    /// The job that the step is for.
    pub job: JobId,
    /// The job's [`Terms::label`](crate::Terms::label).
    pub label: String,
    /// The job's [`Terms::tag`](crate::Terms::tag).
    pub tag: Option<u128>,
    /// The job's proving key.
    pub key: K,
    /// The partition, if the step is for one.
    pub partition: Option<usize>,
    /// The index of the device, if the step uses one.
    pub device: Option<usize>,
    /// When the step began.
    pub start: Instant,
    /// When the step ended, or `None` while it is under way.
    pub end: Option<Instant>,
}

/// The latest [`SPANS_KEPT`] spans, oldest first.
pub(crate) struct Timeline<K> {
    spans: VecDeque<Span<K>>,
    /// How many older spans have been forgotten. A span's id is this plus its index in `spans`.
    dropped: usize,
}

impl<K: Clone> Timeline<K> {
    pub(crate) fn new() -> Self {
        Self { spans: VecDeque::new(), dropped: 0 }
    }

    /// Records a span that has just begun, and returns the id to pass to [`Self::end`].
    pub(crate) fn begin(&mut self, span: Span<K>) -> usize {
        if self.spans.len() == SPANS_KEPT {
            self.spans.pop_front();
            self.dropped += 1;
        }
        self.spans.push_back(span);
        self.dropped + self.spans.len() - 1
    }

    /// Sets a span's end, unless the span has been forgotten.
    pub(crate) fn end(&mut self, id: usize, at: Instant) {
        if let Some(index) = id.checked_sub(self.dropped) {
            self.spans[index].end = Some(at);
        }
    }

    pub(crate) fn spans(&self) -> Vec<Span<K>> {
        self.spans.iter().cloned().collect()
    }
}
