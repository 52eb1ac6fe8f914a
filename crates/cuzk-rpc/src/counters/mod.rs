//! What a daemon counts as calls and jobs end.

use std::time::{Duration, Instant};

use cuzk_filecoin::{Error, Kind, Times};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, Result,
    exponential_buckets,
};

use crate::wire::convert::{kind_name, kinds};
use crate::wire::refusal::Reason;

/// The label of a call that has not said its kind.
const UNKNOWN_KIND: &str = "unknown";

/// Says how many lines the log has dropped so far.
pub(crate) type DroppedLines = Box<dyn Fn() -> u64 + Send + Sync>;

/// Every other metric is read from the status at each scrape.
pub(crate) struct Counters {
    started: Instant,
    pub(crate) registry: Registry,
    completed: IntCounterVec,
    failed: IntCounterVec,
    refusals: IntCounterVec,
    given_up: IntCounterVec,
    pub(crate) abandoned: IntCounter,
    pub(crate) dropped_lines: Option<DroppedLines>,
    durations: HistogramVec,
    stages: HistogramVec,
}

pub(crate) fn kind_label(kind: Kind) -> String {
    kind_name(kind).replace('-', "_")
}

impl Counters {
    pub(crate) fn new(dropped_lines: Option<DroppedLines>) -> Result<Self> {
        let registry = Registry::new();
        let labelled = |name: &str, help: &str, labels: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let counter = |name, help| labelled(name, help, &["proof_kind"]);
        let abandoned =
            IntCounter::new("cuzk_jobs_abandoned_total", "Jobs stopped for lack of callers.")?;
        registry.register(Box::new(abandoned.clone()))?;
        let histogram = |name: &str, help: &str, labels| {
            let options =
                HistogramOpts::new(name, help).buckets(exponential_buckets(1.0 / 1024.0, 2.0, 21)?);
            let histogram = HistogramVec::new(options, labels)?;
            registry.register(Box::new(histogram.clone())).map(|()| histogram)
        };
        let this = Self {
            started: Instant::now(),
            completed: counter("cuzk_proofs_completed", "Verified proofs.")?,
            failed: counter("cuzk_proofs_failed", "Jobs that ended in an error.")?,
            refusals: labelled(
                "cuzk_refusals_total",
                "Calls turned away.",
                &["proof_kind", "reason"],
            )?,
            given_up: counter(
                "cuzk_calls_given_up_total",
                "Prove calls that timed out or hung up.",
            )?,
            abandoned,
            dropped_lines,
            durations: histogram(
                "cuzk_proof_duration_seconds",
                "From request to verified proof.",
                &["proof_kind"],
            )?,
            stages: histogram(
                "cuzk_stage_duration_seconds",
                "A proof's time in a stage, summed over its partitions.",
                &["proof_kind", "stage"],
            )?,
            registry,
        };
        // A series that is there from the start shows its first increase.
        for label in kinds().map(kind_label) {
            this.completed.with_label_values(&[&label]);
            this.failed.with_label_values(&[&label]);
            this.durations.with_label_values(&[&label]);
            this.given_up.with_label_values(&[&label]);
        }
        for label in kinds().map(kind_label).into_iter().chain([UNKNOWN_KIND.into()]) {
            for reason in Reason::ALL {
                this.refusals.with_label_values(&[&label[..], reason.label()]);
            }
        }
        Ok(this)
    }

    pub(crate) fn count_proof(&self, kind: Kind, times: &Times) {
        let label = kind_label(kind);
        self.completed.with_label_values(&[&label]).inc();
        self.durations.with_label_values(&[&label]).observe(times.total.as_secs_f64());
        for (stage, time) in times.stages() {
            let stage = stage.to_lowercase().replace(' ', "_");
            self.stages.with_label_values(&[&label, &stage]).observe(time.as_secs_f64());
        }
    }

    /// Says whether it counted. A job that is cancelled, or cannot be proved for now, has not failed.
    pub(crate) fn count_failure(&self, kind: Kind, error: &Error) -> bool {
        let has_failed =
            !matches!(error, Error::Cancelled | Error::Overloaded(_) | Error::Unavailable(_));
        self.failed.with_label_values(&[kind_label(kind)]).inc_by(has_failed.into());
        has_failed
    }

    /// `kind` is `None` if the call has not said it.
    pub(crate) fn count_refusal(&self, kind: Option<Kind>, reason: Reason) {
        let label = kind.map_or(UNKNOWN_KIND.into(), kind_label);
        self.refusals.with_label_values(&[&label[..], reason.label()]).inc();
    }

    pub(crate) fn count_given_up(&self, kind: Kind) {
        self.given_up.with_label_values(&[kind_label(kind)]).inc();
    }

    /// The completed and the failed jobs of all kinds.
    pub(crate) fn totals(&self) -> (u64, u64) {
        let total = |counter: &IntCounterVec| {
            kinds().map(|kind| counter.with_label_values(&[kind_label(kind)]).get()).iter().sum()
        };
        (total(&self.completed), total(&self.failed))
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}
