//! The steps that the scheduler orders, and what comes of them. All calls to a job, a device or the key
//! store are made here, outside the scheduler's lock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use crate::{
    Device, Failure, Fault, Finished, Job, JobId, KeySizes, KeyStore, Lane, Plan, Span, Stage,
    Terms,
};

pub(crate) type Failed<J> = Failure<<J as Job>::Error>;
pub(crate) type Outcome<J> = Result<Finished<<J as Job>::Output>, Failed<J>>;
pub(crate) type OnDevice<J, T> = Result<T, Fault<Failed<J>>>;
/// What a device has made of a partition.
pub(crate) type Attempt<J> = (InFlightId, <J as Job>::Work, OnDevice<J, <J as Job>::Output>);

/// Names a partition for as long as it holds memory.
pub(crate) type InFlightId = u64;

/// A job, with its share of the request budget.
pub(crate) struct AdmittedJob<J: Job> {
    pub(crate) job: J,
    pub(crate) id: JobId,
    pub(crate) terms: Terms<J::Key>,
    /// After `job`, so that it is dropped after it.
    pub(crate) charge: Charge,
}

/// Takes a job's outcome to its caller.
pub(crate) type Reply<J> = Box<dyn FnOnce(Outcome<J>) + Send>;

/// Bytes that count in a total until they are released or dropped.
pub(crate) struct Charge {
    total: Arc<AtomicU64>,
    bytes: AtomicU64,
}

impl Charge {
    pub(crate) fn new(total: &Arc<AtomicU64>, bytes: u64) -> Self {
        total.fetch_add(bytes, Ordering::Relaxed);
        Self { total: total.clone(), bytes: bytes.into() }
    }

    pub(crate) fn release(&self, bytes: u64) {
        let bytes = bytes.min(self.bytes.load(Ordering::Relaxed));
        self.bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.total.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release(u64::MAX);
    }
}

/// One partition of a job.
pub(crate) struct PartitionRef<J: Job> {
    pub(crate) of: Arc<AdmittedJob<J>>,
    pub(crate) partition: usize,
    pub(crate) flight: InFlightId,
}

pub(crate) enum Task<J: Job> {
    Check(Arc<AdmittedJob<J>>),
    /// This and the next two are for the key of the job that wants it first.
    Open(Arc<AdmittedJob<J>>),
    Fetch(Arc<AdmittedJob<J>>),
    Load(Arc<AdmittedJob<J>>, usize, Arc<AtomicBool>),
    Unload(J::Key, usize),
    Discard(J::Key),
    Close(J::Key),
    Synthesize(PartitionRef<J>),
    Prove(Vec<(PartitionRef<J>, J::Work)>, usize, Arc<AtomicBool>),
    Verify(PartitionRef<J>, J::Work, J::Output),
    Free(InFlightId, J::Work),
    Combine(Arc<AdmittedJob<J>>, Vec<J::Output>),
    Reply(Arc<AdmittedJob<J>>, Reply<J>, Outcome<J>),
}

pub(crate) enum Event<J: Job> {
    Checked(JobId, Lane, Result<Plan, Failed<J>>),
    Opened(JobId, J::Key, Result<KeySizes, Failed<J>>),
    Fetched(J::Key, Result<(), Failed<J>>),
    /// With the size of the key's batches there.
    Loaded(JobId, J::Key, usize, OnDevice<J, usize>),
    Unloaded(J::Key, usize),
    Discarded(J::Key),
    Closed(J::Key),
    Synthesized(InFlightId, Result<J::Work, Failed<J>>),
    Proved(Vec<Attempt<J>>, usize),
    Verified(InFlightId, J::Work, Result<Verdict<J::Output>, Failed<J>>),
    Freed(InFlightId),
    Combined(JobId, Lane, Result<Vec<J::Output>, Failed<J>>),
    Replied,
}

/// What verification has found of an output.
pub(crate) enum Verdict<O> {
    Valid(O),
    /// It is invalid, and the device is to blame.
    Invalid,
    /// It is invalid, and the job does not blame the device.
    Excused,
}

/// What tasks run on.
pub(crate) struct Resources<J: Job> {
    pub(crate) store: Arc<dyn KeyStore<J>>,
    pub(crate) devices: Vec<Arc<dyn Device<J>>>,
}

impl<J: Job> Task<J> {
    pub(crate) fn run(self, Resources { store, devices }: &Resources<J>) -> Event<J> {
        match self {
            Self::Check(of) => Event::Checked(of.id, of.terms.lane(), guarded(|| of.job.check())),
            Self::Open(of) => {
                Event::Opened(of.id, of.terms.key, guarded(|| store.open(of.terms.key)))
            }
            Self::Fetch(of) => Event::Fetched(of.terms.key, guarded(|| store.fetch(of.terms.key))),
            Self::Load(of, device, stop) => {
                let (key, own) = (of.terms.key, &devices[device]);
                let result =
                    on_device(|| own.load(key, &stop).map(|()| own.batch_size(key).max(1)));
                Event::Loaded(of.id, key, device, result)
            }
            Self::Unload(key, device) => {
                cleanup(|| devices[device].unload(key));
                Event::Unloaded(key, device)
            }
            Self::Discard(key) => {
                cleanup(|| store.discard(key));
                Event::Discarded(key)
            }
            Self::Close(key) => {
                cleanup(|| store.close(key));
                Event::Closed(key)
            }
            Self::Synthesize(part) => {
                Event::Synthesized(part.flight, guarded(|| part.of.job.synthesize(part.partition)))
            }
            Self::Prove(batch, device, stop) => {
                Event::Proved(prove(&*devices[device], batch, &stop), device)
            }
            Self::Verify(part, work, output) => {
                let job = &part.of.job;
                let verdict = guarded(|| match job.verify(part.partition, &work, &output)? {
                    true => Ok(Verdict::Valid(output)),
                    false if job.excuses_device(&output) => Ok(Verdict::Excused),
                    false => Ok(Verdict::Invalid),
                });
                Event::Verified(part.flight, work, verdict)
            }
            Self::Free(flight, work) => {
                cleanup(|| drop(work));
                Event::Freed(flight)
            }
            Self::Combine(of, outputs) => {
                let result = guarded(|| of.job.combine(&outputs)).map(|()| outputs);
                Event::Combined(of.id, of.terms.lane(), result)
            }
            Self::Reply(of, reply, outcome) => {
                cleanup(|| drop(of));
                cleanup(|| reply(outcome));
                Event::Replied
            }
        }
    }

    /// The task on a timeline: a span for each partition of a batch, and none if it has no [`Stage`].
    pub(crate) fn spans(&self, start: Instant) -> Vec<Span<J::Key>> {
        let span = |stage, of: &AdmittedJob<J>, partition, device| {
            let (label, key) = (of.terms.label.clone(), of.terms.key);
            Span { stage, job: of.id, label, key, partition, device, start, end: None }
        };
        let of_part = |stage, part: &PartitionRef<J>, device| {
            span(stage, &part.of, Some(part.partition), device)
        };
        match self {
            Self::Check(of) => vec![span(Stage::Check, of, None, None)],
            Self::Open(of) => vec![span(Stage::Open, of, None, None)],
            Self::Fetch(of) => vec![span(Stage::Fetch, of, None, None)],
            Self::Load(of, device, _) => vec![span(Stage::Load, of, None, Some(*device))],
            Self::Synthesize(part) => vec![of_part(Stage::Synthesize, part, None)],
            Self::Prove(batch, device, _) => {
                batch.iter().map(|(part, _)| of_part(Stage::Prove, part, Some(*device))).collect()
            }
            Self::Verify(part, ..) => vec![of_part(Stage::Verify, part, None)],
            _ => Vec::new(),
        }
    }
}

fn prove<J: Job>(
    device: &dyn Device<J>,
    batch: Vec<(PartitionRef<J>, J::Work)>,
    stop: &AtomicBool,
) -> Vec<Attempt<J>> {
    let all = Vec::from_iter(batch.iter().map(|(part, work)| (&part.of.job, work)));
    let mut outputs = prove_together(device, &all, stop).into_iter().flatten();
    let attempt = |(part, work): (PartitionRef<J>, J::Work)| {
        let alone = || match stop.load(Ordering::Relaxed) {
            true => Err(Fault::Recalled),
            false => on_device(|| device.prove(&part.of.job, &work)),
        };
        let result = outputs.next().map_or_else(alone, Ok);
        (part.flight, work, result)
    };
    batch.into_iter().map(attempt).collect()
}

/// An output for each partition, or `None` if they are to be proved singly.
fn prove_together<J: Job>(
    device: &dyn Device<J>,
    batch: &[(&J, &J::Work)],
    stop: &AtomicBool,
) -> Option<Vec<J::Output>> {
    if batch.len() == 1 {
        return None;
    }
    let cause = match caught(|| device.prove_batch_unless(batch, stop)) {
        Ok(Some(outputs)) if outputs.len() != batch.len() => {
            format!("{} outputs for {} partitions", outputs.len(), batch.len())
        }
        Ok(outputs) => return outputs,
        Err(panic) => panic,
    };
    tracing::warn!(cause, "a batch failed, so its partitions go singly");
    None
}

fn caught<T>(step: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(step)).map_err(|panic| panic_message(&*panic))
}

fn guarded<T, E>(step: impl FnOnce() -> Result<T, E>) -> Result<T, Failure<E>> {
    caught(step).map_err(Failure::Panicked)?.map_err(Failure::Job)
}

fn on_device<T, E>(step: impl FnOnce() -> Result<T, Fault<E>>) -> Result<T, Fault<Failure<E>>> {
    let result = caught(step).map_err(|message| Fault::Job(Failure::Panicked(message)))?;
    result.map_err(|fault| fault.map(Failure::Job))
}

fn cleanup(step: impl FnOnce()) {
    if let Err(message) = caught(step) {
        tracing::error!(message, "a panic while freeing memory");
    }
}

/// The text of a caught panic.
#[doc(hidden)]
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic without a message").into()
}
