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

pub(crate) type JobFailure<J> = Failure<<J as Job>::Error>;
/// How a job has ended.
pub(crate) type Outcome<J> = Result<Finished<<J as Job>::Output>, JobFailure<J>>;
/// The result of a call to a device.
pub(crate) type DeviceResult<J, T> = Result<T, Fault<JobFailure<J>>>;

/// Names a partition for as long as it holds memory. One that is synthesised again gets a new, greater id.
pub(crate) type InFlightId = u64;

/// A job that the queue has accepted. The scheduler and the job's tasks all hold it.
pub(crate) struct AdmittedJob<J: Job> {
    pub(crate) job: J,
    pub(crate) id: JobId,
    pub(crate) terms: Terms<J::Key>,
    /// What the job holds of the request budget. It is declared after `job`, so that it is released only once the
    /// job's memory is free.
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

/// The partition that a task works on.
pub(crate) struct PartitionRef<J: Job> {
    pub(crate) admitted: Arc<AdmittedJob<J>>,
    /// Its index in its job.
    pub(crate) index: usize,
    pub(crate) id: InFlightId,
}

/// One try at proving a partition. The work comes back with it, to be verified or proved again.
pub(crate) struct ProofAttempt<J: Job> {
    pub(crate) id: InFlightId,
    pub(crate) work: J::Work,
    /// `None` if its batch was recalled, or another partition has the fault that ended it.
    pub(crate) result: Option<DeviceResult<J, J::Output>>,
}

/// A step for a worker thread. Running it gives exactly one [`Event`].
pub(crate) enum Task<J: Job> {
    Check(Arc<AdmittedJob<J>>),
    /// Opens this job's key. An error fails only this job.
    Open(Arc<AdmittedJob<J>>),
    /// Copies a key into host memory, for a job if one waits for that.
    Fetch(J::Key, Option<Arc<AdmittedJob<J>>>),
    /// Puts a key on a device, for a job if one waits for that. The scheduler sets `stop` if the key is no longer wanted
    /// there.
    Load {
        key: J::Key,
        admitted: Option<Arc<AdmittedJob<J>>>,
        device: usize,
        stop: Arc<AtomicBool>,
    },
    Unload {
        key: J::Key,
        device: usize,
    },
    /// Frees a key's host copy.
    Discard(J::Key),
    Close(J::Key),
    Synthesize(PartitionRef<J>),
    /// Proves one or more partitions of one key and lane. The scheduler sets `stop` to recall them.
    Prove {
        batch: Vec<(PartitionRef<J>, J::Work)>,
        device: usize,
        stop: Arc<AtomicBool>,
    },
    Verify(PartitionRef<J>, J::Work, J::Output),
    /// Proves the partition with this index with no device.
    ProveOnHost(Arc<AdmittedJob<J>>, usize),
    /// Drops a partition's work, which can be too slow to do under the scheduler's lock.
    Free(InFlightId, J::Work),
    Combine(Arc<AdmittedJob<J>>, Vec<J::Output>),
    /// Lets go of a job that has ended, and then tells its caller.
    Reply(Arc<AdmittedJob<J>>, Reply<J>, Outcome<J>),
}

/// The result of a [`Task`].
pub(crate) enum Event<J: Job> {
    Checked(JobId, Lane, Result<Plan, JobFailure<J>>),
    Opened(JobId, J::Key, Result<KeySizes, JobFailure<J>>),
    Fetched(J::Key, Result<(), JobFailure<J>>),
    /// A successful `result` is the key's batch size on the device.
    Loaded {
        job: Option<JobId>,
        key: J::Key,
        device: usize,
        result: DeviceResult<J, usize>,
    },
    Unloaded {
        key: J::Key,
        device: usize,
    },
    Discarded(J::Key),
    Closed(J::Key),
    Synthesized(InFlightId, Result<J::Work, JobFailure<J>>),
    /// There is an attempt for each partition, in the batch's order.
    Proved {
        attempts: Vec<ProofAttempt<J>>,
        device: usize,
    },
    Verified(InFlightId, J::Work, Result<Verdict<J::Output>, JobFailure<J>>),
    ProvedOnHost(JobId, usize, Option<J::Output>),
    Freed(InFlightId),
    Combined(JobId, Lane, Result<Vec<J::Output>, JobFailure<J>>),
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
            Self::Check(admitted) => {
                let result = call_on_host(|| admitted.job.check());
                Event::Checked(admitted.id, admitted.terms.lane(), result)
            }
            Self::Open(admitted) => {
                let key = admitted.terms.key;
                Event::Opened(admitted.id, key, call_on_host(|| store.open(key)))
            }
            Self::Fetch(key, _) => Event::Fetched(key, call_on_host(|| store.fetch(key))),
            Self::Load { key, admitted, device, stop } => {
                let result = call_on_device(|| {
                    devices[device].load(key, &stop)?;
                    Ok(devices[device].batch_size(key).max(1))
                });
                Event::Loaded { job: admitted.map(|admitted| admitted.id), key, device, result }
            }
            Self::Unload { key, device } => {
                cleanup(|| devices[device].unload(key));
                Event::Unloaded { key, device }
            }
            Self::Discard(key) => {
                cleanup(|| store.discard(key));
                Event::Discarded(key)
            }
            Self::Close(key) => {
                cleanup(|| store.close(key));
                Event::Closed(key)
            }
            Self::Synthesize(PartitionRef { admitted, index, id }) => {
                Event::Synthesized(id, call_on_host(|| admitted.job.synthesize(index)))
            }
            Self::Prove { batch, device, stop } => {
                Event::Proved { attempts: prove(&*devices[device], batch, &stop), device }
            }
            Self::Verify(PartitionRef { admitted, index, id }, work, output) => {
                let verdict = call_on_host(|| verify(&admitted.job, index, &work, output));
                Event::Verified(id, work, verdict)
            }
            Self::ProveOnHost(admitted, index) => {
                let output = catch_panic(|| admitted.job.prove_on_host(index));
                Event::ProvedOnHost(admitted.id, index, output.unwrap_or(None))
            }
            Self::Free(id, work) => {
                cleanup(|| drop(work));
                Event::Freed(id)
            }
            Self::Combine(admitted, outputs) => {
                let result = call_on_host(|| admitted.job.combine(&outputs)).map(|()| outputs);
                Event::Combined(admitted.id, admitted.terms.lane(), result)
            }
            Self::Reply(admitted, reply, outcome) => {
                cleanup(|| drop(admitted));
                cleanup(|| reply(outcome));
                Event::Replied
            }
        }
    }

    /// The task on a timeline: a span for each partition of a batch, and none if it has no [`Stage`] or no job.
    pub(crate) fn spans(&self, start: Instant) -> Vec<Span<J::Key>> {
        let job_span = |stage, admitted: &AdmittedJob<J>, device| Span {
            stage,
            job: admitted.id,
            label: admitted.terms.label.clone(),
            tag: admitted.terms.tag,
            key: admitted.terms.key,
            partition: None,
            device,
            start,
            end: None,
        };
        let partition_span = |stage, partition: &PartitionRef<J>, device| Span {
            partition: Some(partition.index),
            ..job_span(stage, &partition.admitted, device)
        };
        match self {
            Self::Check(admitted) => vec![job_span(Stage::Check, admitted, None)],
            Self::Open(admitted) => vec![job_span(Stage::Open, admitted, None)],
            Self::Fetch(_, Some(admitted)) => vec![job_span(Stage::Fetch, admitted, None)],
            Self::Load { admitted: Some(admitted), device, .. } => {
                vec![job_span(Stage::Load, admitted, Some(*device))]
            }
            Self::Synthesize(partition) => vec![partition_span(Stage::Synthesize, partition, None)],
            Self::Prove { batch, device, .. } => batch
                .iter()
                .map(|(partition, _)| partition_span(Stage::Prove, partition, Some(*device)))
                .collect(),
            Self::Verify(partition, ..) => vec![partition_span(Stage::Verify, partition, None)],
            Self::ProveOnHost(admitted, index) => {
                vec![Span { partition: Some(*index), ..job_span(Stage::Prove, admitted, None) }]
            }
            _ => Vec::new(),
        }
    }
}

fn verify<J: Job>(
    job: &J,
    index: usize,
    work: &J::Work,
    output: J::Output,
) -> Result<Verdict<J::Output>, J::Error> {
    if job.verify(index, work, &output)? {
        Ok(Verdict::Valid(output))
    } else if job.excuses_device(&output) {
        Ok(Verdict::Excused)
    } else {
        Ok(Verdict::Invalid)
    }
}

fn prove<J: Job>(
    device: &dyn Device<J>,
    batch: Vec<(PartitionRef<J>, J::Work)>,
    stop: &AtomicBool,
) -> Vec<ProofAttempt<J>> {
    let inputs =
        Vec::from_iter(batch.iter().map(|(partition, work)| (&partition.admitted.job, work)));
    let mut results = results_of(device, &inputs, stop).into_iter();
    let attempt = |(partition, work): (PartitionRef<J>, _)| ProofAttempt {
        id: partition.id,
        work,
        result: results.next().flatten(),
    };
    batch.into_iter().map(attempt).collect()
}

/// The results of a batch's leading partitions. It is proved in one call, and if a job may have made that fail, one
/// partition at a time. A fault of the device is the last result, and a job that has failed gets no further one.
fn results_of<J: Job>(
    device: &dyn Device<J>,
    batch: &[(&J, &J::Work)],
    stop: &AtomicBool,
) -> Vec<Option<DeviceResult<J, J::Output>>> {
    let cause = match call_on_device(|| device.prove_batch(batch, stop)) {
        Ok(outputs) if outputs.len() == batch.len() => {
            return outputs.into_iter().map(|output| Some(Ok(output))).collect();
        }
        Ok(outputs) => {
            let cause = format!("{} outputs for {} partitions", outputs.len(), batch.len());
            return vec![Some(Err(Fault::Device(Failure::Panicked(cause))))];
        }
        Err(Fault::Job(_)) if stop.load(Ordering::Relaxed) => {
            tracing::info!(partitions = batch.len(), "a batch gives way to a deadline");
            return Vec::new();
        }
        Err(Fault::Job(cause) | Fault::Device(cause @ Failure::Panicked(_))) if batch.len() > 1 => {
            cause
        }
        Err(fault) => return vec![Some(Err(fault))],
    };
    tracing::warn!(%cause, "a batch failed, so its partitions go singly");
    let mut results = Vec::new();
    let mut failed_jobs = Vec::new();
    for &(job, work) in batch.iter().take_while(|_| !stop.load(Ordering::Relaxed)) {
        let has_failed = failed_jobs.iter().any(|&other| std::ptr::eq(other, job));
        let result = if has_failed {
            None
        } else {
            results_of(device, &[(job, work)], stop).pop().flatten()
        };
        results.push(result);
        match results.last() {
            Some(Some(Err(Fault::Job(_)))) => failed_jobs.push(job),
            Some(Some(Err(_))) => break,
            _ => {}
        }
    }
    results
}

fn catch_panic<T>(step: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(step)).map_err(|panic| panic_message(&*panic))
}

/// Calls a job or the key store. An error or a panic becomes the job's failure.
fn call_on_host<T, E>(step: impl FnOnce() -> Result<T, E>) -> Result<T, Failure<E>> {
    catch_panic(step).map_err(Failure::Panicked)?.map_err(Failure::Job)
}

/// Calls a device. A panic is its fault, since the code that drives it acts on whatever it returns.
fn call_on_device<T, E>(
    step: impl FnOnce() -> Result<T, Fault<E>>,
) -> Result<T, Fault<Failure<E>>> {
    let result = catch_panic(step).map_err(|message| Fault::Device(Failure::Panicked(message)))?;
    result.map_err(|fault| fault.map(Failure::Job))
}

/// Runs a step that has no job to fail, so a panic in it is only logged.
fn cleanup(step: impl FnOnce()) {
    if let Err(message) = catch_panic(step) {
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
