//! One partition that a front waits for.
//!
//! The front keeps polling what NATS holds, and puts back whatever is missing. So it needs no memory of
//! what went wrong: a lost message, an expired input, or another front that withdrew the same partition.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::LastRawMessageErrorKind;
use cuzk_core::{Fault, Lane};
use cuzk_filecoin::internal::{Fleet, Order};
use cuzk_filecoin::{CircuitId, Error, Request};
use cuzk_gpu::Timings;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::broker::NOTICES;
use super::front::{Dispatcher, FrontState};
use super::inputs::stored_bytes;
use super::messages::{self, Notice, Record, State, Task};
use super::quota::Admission;
use super::{Result, streams};
use crate::wire::job_id::JobId;

/// The time between two polls of a task, which doubles from the first bound to the second. A worker's answer cuts it
/// short.
const POLL_BACKOFF: RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(4);
/// How often a wait checks whether its job is over.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A front's handle on one task. Dropping it before an answer withdraws the task.
pub(super) struct RemoteTask {
    front: Arc<FrontState>,
    /// The task's name. It is derived from the input, so fronts that have the same partition use one task.
    name: String,
    /// The task's subject in the work stream.
    subject: String,
    circuit: CircuitId,
    lane: Lane,
    partition: usize,
    /// The encoded `SubmitProofRequest` for this partition.
    input: Vec<u8>,
    /// Wakes the wait when a worker says that it has answered.
    answered: Arc<Notify>,
    /// The answer that `prove` last returned.
    last_answer: Mutex<Option<AnswerId>>,
}

/// Who gave an answer, and in which revision of the task's record.
struct AnswerId {
    worker: String,
    revision: u64,
}

/// The state of one wait for an answer.
struct Wait<'a> {
    /// Set once the job has ended.
    is_over: &'a AtomicBool,
    /// The revision of the record that does not count as an answer: a rejected one, or that of the first poll.
    stale_revision: Option<u64>,
    /// When a worker could last have taken the task. The clock is held while NATS or JetStream fails.
    last_worker_seen: Instant,
    /// Since when every round of calls to a connected server has failed.
    failing_since: Option<Instant>,
}

/// What NATS holds of a task.
enum TaskStatus {
    Answered {
        record: Record,
        revision: u64,
    },
    /// The task is queued or being proved.
    Pending,
    /// The task has to be queued. Any record with this revision is from an earlier attempt.
    Missing {
        stale_revision: u64,
    },
}

impl Fleet for Dispatcher {
    fn check_reachable(&self) -> Result<(), Error> {
        self.state.check_reachable()
    }

    fn order(&self, share: Request, partition: usize) -> Result<Box<dyn Order>, Error> {
        Ok(Box::new(RemoteTask::new(self.state.clone(), share, partition)?))
    }
}

impl RemoteTask {
    pub(super) fn new(
        front: Arc<FrontState>,
        share: Request,
        partition: usize,
    ) -> Result<Self, Error> {
        let circuit = share.circuit()?;
        let name = format!("{}-{partition}", JobId::of(&share));
        Ok(Self {
            subject: format!("{}.{name}", front.broker.queue_subject(share.priority, circuit)),
            lane: share.lane(),
            input: messages::encode_share(share),
            answered: front.watch_task(&name),
            last_answer: Mutex::default(),
            front,
            name,
            circuit,
            partition,
        })
    }

    /// Asks NATS for the task's status. A record with `stale_revision` is no answer. The first poll sets that revision
    /// and accepts only a proof, since a failure that is there already is from an earlier job.
    async fn poll(&self, stale_revision: &mut Option<u64>) -> Result<TaskStatus> {
        let stores = self.front.broker.stores().await?;
        let (record, revision) = stores.record(&self.name).await?;
        let is_new = match *stale_revision {
            // Revisions start again if the server has lost its data.
            Some(stale) => revision != stale,
            None => matches!(record, Some(Record { state: State::Proved { .. }, .. })),
        };
        stale_revision.get_or_insert(revision);
        if let Some(record) = record
            && is_new
            && !matches!(record.state, State::Running { .. })
        {
            return Ok(TaskStatus::Answered { record, revision });
        }
        match stores.work.get_last_raw_message_by_subject(&self.subject).await {
            Ok(_) => return Ok(TaskStatus::Pending),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {}
            Err(error) => return Err(error.into()),
        }
        let (_, latest_revision) = stores.record(&self.name).await?;
        if latest_revision != revision {
            // A worker has answered and taken the task away since the record was first read.
            self.answered.notify_one();
            return Ok(TaskStatus::Pending);
        }
        Ok(TaskStatus::Missing { stale_revision: revision })
    }

    /// Waits for room in the store of inputs, and queues the task. The outer error ends the job. The inner one is a
    /// failed call to NATS, which is tried again.
    async fn enqueue(&self, stale_revision: u64, wait: &mut Wait<'_>) -> Result<Result<()>, Error> {
        let broker = &self.front.broker;
        let bytes = stored_bytes(self.input.len());
        let asked = Instant::now();
        let admission = tokio::select! {
            biased;
            error = self.until_abandoned(wait) => return Err(error),
            admission = self.front.quota.reserve(broker, self.lane, bytes) => admission,
        };
        let _reservation = match admission {
            Ok(Admission::Granted(reservation)) => reservation,
            Ok(Admission::TooLarge { limit }) => {
                return Err(Error::Engine(format!(
                    "partition {} needs {bytes} bytes of the fleet's store, which has {limit} for jobs of its urgency",
                    self.partition
                )));
            }
            Err(error) => return Ok(Err(error)),
        };
        // Waiting for room is no failure.
        if let Some(since) = &mut wait.failing_since {
            *since += asked.elapsed();
        }
        Ok(self.upload_and_publish(stale_revision, wait.is_over).await)
    }

    /// Uploads the input and publishes the task. Unless that queues the task, the input is deleted again, so the future
    /// must not be dropped halfway.
    async fn upload_and_publish(&self, stale_revision: u64, is_over: &AtomicBool) -> Result<()> {
        let broker = &self.front.broker;
        let stores = broker.stores().await?;
        let input = Task::input_name(&self.name, &broker.unique_id());
        let task =
            Task { name: self.name.clone(), input, partition: self.partition, stale_revision };
        let publish = async {
            stores.inputs.put(&task.input, &self.input, is_over).await?;
            let unless_there = PublishMessage::build().expected_last_subject_sequence(0);
            let message = unless_there.payload(messages::encode(&task).into());
            match broker.jetstream.send_publish(self.subject.clone(), message).await?.await {
                Ok(_) => Result::<_>::Ok(true),
                // Another front was quicker.
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
                Err(error) => Err(error.into()),
            }
        };
        let is_queued = publish.await;
        match is_queued {
            Ok(true) => broker.broadcast(NOTICES, &Notice::Queued).await,
            Ok(false) | Err(_) => stores.inputs.delete(&task.input).await,
        }
        is_queued.map(drop)
    }

    /// Resolves once the job is over, or no worker has been able to take the task for `worker_wait`.
    async fn until_abandoned(&self, wait: &mut Wait<'_>) -> Error {
        let broker = &self.front.broker;
        let worker_wait = broker.config.worker_wait;
        while !wait.is_over.load(Ordering::Relaxed) {
            if !broker.is_connected()
                || wait.failing_since.is_some()
                || self.front.has_worker(self.circuit, &self.name)
            {
                wait.last_worker_seen = Instant::now();
            } else if wait.last_worker_seen.elapsed() > worker_wait {
                let circuit = self.circuit;
                let cause = self.front.key_failure(circuit).map(|cause| format!(": {cause}"));
                let cause = cause.unwrap_or_default();
                return Error::Engine(format!(
                    "no worker has been able to prove {circuit} for {worker_wait:?}{cause}"
                ));
            }
            tokio::time::sleep(CANCEL_CHECK_INTERVAL).await;
        }
        Error::Cancelled
    }

    /// Records how a round of calls to NATS went. Fails once the job is over, or the calls have failed for
    /// `worker_wait`.
    fn record_round(&self, outcome: Result<()>, wait: &mut Wait<'_>) -> Result<(), Error> {
        let broker = &self.front.broker;
        if wait.is_over.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        let Err(error) = outcome else {
            wait.failing_since = None;
            return Ok(());
        };
        broker.report_failure(&error);
        if !broker.is_connected() {
            // An accepted job waits for NATS to come back, however long that takes.
            wait.failing_since = None;
            return Ok(());
        }
        let since = *wait.failing_since.get_or_insert_with(Instant::now);
        self.front.check_outage(since, &broker.cause_of(&error))
    }

    /// Polls the task, and queues it whenever it is missing, until there is an answer. Returns that and its revision.
    async fn wait_for_answer(&self, mut wait: Wait<'_>) -> Result<(Record, u64), Error> {
        let mut pause = *POLL_BACKOFF.start();
        loop {
            let outcome = match self.poll(&mut wait.stale_revision).await {
                Ok(TaskStatus::Answered { record, revision }) => return Ok((record, revision)),
                Ok(TaskStatus::Pending) => Ok(()),
                Ok(TaskStatus::Missing { stale_revision }) => {
                    self.enqueue(stale_revision, &mut wait).await?
                }
                Err(error) => Err(error),
            };
            self.record_round(outcome, &mut wait)?;
            tokio::select! {
                biased;
                error = self.until_abandoned(&mut wait) => return Err(error),
                _ = tokio::time::timeout(pause, self.answered.notified()) => {}
            }
            pause = (2 * pause).min(*POLL_BACKOFF.end());
        }
    }
}

impl Order for RemoteTask {
    fn worker(&self) -> String {
        self.last_answer.lock().as_ref().map(|answer| answer.worker.clone()).unwrap_or_default()
    }

    fn prove(&self, is_over: &AtomicBool) -> Result<(Vec<u8>, Timings), Fault<Error>> {
        // The engine asks again only if the last answer was no good.
        let rejected = self.last_answer.lock().take();
        let stale_revision = rejected.as_ref().map(|answer| answer.revision);
        let answer = self.front.runtime.block_on(async {
            if let Some(AnswerId { worker, .. }) = rejected {
                self.front.rest_worker(worker, self.circuit).await;
            }
            let last_worker_seen = Instant::now();
            let wait = Wait { is_over, stale_revision, last_worker_seen, failing_since: None };
            self.wait_for_answer(wait).await
        });
        let (Record { worker, state }, revision) = answer.map_err(Fault::Job)?;
        *self.last_answer.lock() = Some(AnswerId { worker: worker.clone(), revision });
        let failed = |cause| {
            Error::Engine(format!(
                "partition {} failed on worker {worker}: {cause}",
                self.partition
            ))
        };
        match state {
            State::Proved { proof, microseconds } => Ok((proof, messages::timings(microseconds))),
            State::Failed { cause, is_final: true } => Err(Fault::Job(failed(cause))),
            State::Failed { cause, is_final: false } => Err(Fault::Device(failed(cause))),
            State::Running { .. } => Err(Fault::Device(failed("it is still running".into()))),
        }
    }
}

/// Withdraws a task that has no answer. What this fails to remove expires.
impl Drop for RemoteTask {
    fn drop(&mut self) {
        if self.last_answer.get_mut().is_some() {
            return;
        }
        let front = self.front.clone();
        let subject = self.subject.clone();
        self.front.runtime.spawn(async move {
            let stores = front.broker.stores().await?;
            let queued = stores.work.get_last_raw_message_by_subject(&subject).await?;
            let Task { name, input, .. } = messages::decode(&queued.payload)?;
            streams::remove(&front.broker.jetstream, &stores.work, queued.sequence).await?;
            front.broker.broadcast(NOTICES, &Notice::Withdrawn { name }).await;
            stores.inputs.delete(&input).await;
            Result::<()>::Ok(())
        });
    }
}
