//! One partition that a front waits for.
//!
//! The front keeps looking at what NATS holds, and puts back whatever is missing. So it needs no memory of
//! what went wrong: a lost message, an expired input, or another front that withdrew the same partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::LastRawMessageErrorKind;
use cuzk_core::{Fault, Lane};
use cuzk_filecoin::internal::Order;
use cuzk_filecoin::{CircuitId, Error, Request};
use cuzk_gpu::Timings;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

use super::broker::NOTICES;
use super::front::Shared;
use super::inputs::stored_bytes;
use super::messages::{self, Notice, Record, State, Task};
use super::room::Admission;
use super::{Result, streams};
use crate::jobs::job_id;
use crate::proto::SubmitProofRequest;

/// The first and the longest time between two looks. A worker's answer cuts it short.
const LOOKS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(4));
/// How soon the end of the job is noticed.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Placed {
    shared: Arc<Shared>,
    /// From the content, so fronts that have the same partition share its task.
    name: String,
    subject: String,
    circuit: CircuitId,
    lane: Lane,
    partition: usize,
    input: Vec<u8>,
    answered: Arc<Notify>,
    /// The worker and the revision of the answer that `prove` last returned.
    last_answer: Mutex<Option<(String, u64)>>,
}

/// The state of one wait for an answer.
struct Wait<'a> {
    is_over: &'a AtomicBool,
    /// The revision of a record that is no answer, once there has been a look.
    stale: Option<u64>,
    last_worker_seen: Instant,
    /// Since when every round of calls to a connected server has failed.
    failing_since: Option<Instant>,
}

/// What NATS holds of a task.
enum Found {
    Answer(Record, u64),
    Pending,
    /// It has to be queued. Any record with this revision is from an earlier attempt.
    Missing(u64),
}

impl Placed {
    pub(super) fn new(
        shared: Arc<Shared>,
        share: Request,
        partition: usize,
    ) -> Result<Self, Error> {
        let (circuit, name) = (share.circuit()?, format!("{}-{partition}", job_id(&share)));
        Ok(Self {
            subject: format!("{}.{name}", shared.broker.queue(share.priority, circuit)),
            lane: share.lane(),
            input: SubmitProofRequest::from(share).encode_to_vec(),
            answered: shared.watch(&name),
            last_answer: Mutex::default(),
            shared,
            name,
            circuit,
            partition,
        })
    }

    /// Only a record that is newer than `stale` is an answer. A failure that is there at the very first look is
    /// from an earlier job.
    async fn look(&self, stale: &mut Option<u64>) -> Result<Found> {
        let stores = self.shared.broker.stores().await?;
        let (record, revision) = stores.record(&self.name).await?;
        let is_new = match stale {
            // Revisions start again if the server has lost its data.
            Some(stale) => revision != *stale,
            None => matches!(record, Some(Record { state: State::Proved { .. }, .. })),
        };
        stale.get_or_insert(revision);
        if let Some(record) =
            record.filter(|record| is_new && !matches!(record.state, State::Running { .. }))
        {
            return Ok(Found::Answer(record, revision));
        }
        match stores.work.get_last_raw_message_by_subject(&self.subject).await {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {}
            other => return Ok(other.map(|_| Found::Pending)?),
        }
        if stores.record(&self.name).await?.1 != revision {
            // A worker has answered and taken the task away since the first call.
            self.answered.notify_one();
            return Ok(Found::Pending);
        }
        Ok(Found::Missing(revision))
    }

    /// Waits for room, and queues the task. The outer error ends the job, and the inner one is a call's to NATS.
    async fn queue(&self, stale_revision: u64, wait: &mut Wait<'_>) -> Result<Result<()>, Error> {
        let (broker, bytes) = (&self.shared.broker, stored_bytes(self.input.len()));
        let asked = Instant::now();
        let admission = tokio::select! {
            biased;
            error = self.reason_to_end(wait) => return Err(error),
            admission = self.shared.room.reserve(broker, self.lane, bytes) => admission,
        };
        let _reservation = match admission {
            Ok(Admission::Granted(reservation)) => reservation,
            Ok(Admission::TooLarge(part)) => {
                return Err(Error::Engine(format!(
                    "partition {} needs {bytes} bytes of the fleet's store, which has {part} for jobs of its urgency",
                    self.partition
                )));
            }
            Err(error) => return Ok(Err(error)),
        };
        // Waiting for room is no failure.
        wait.failing_since = wait.failing_since.map(|since| since + asked.elapsed());
        Ok(self.upload_and_publish(stale_revision, wait.is_over).await)
    }

    /// Leaves no input behind without its task. So that it can clean up, it must not be dropped halfway.
    async fn upload_and_publish(&self, stale_revision: u64, is_over: &AtomicBool) -> Result<()> {
        let broker = &self.shared.broker;
        let stores = broker.stores().await?;
        let input = Task::input_name(&self.name, &broker.unique_word());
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
            Ok(true) => broker.say(NOTICES, &Notice::Queued).await,
            Ok(false) | Err(_) => stores.inputs.delete(&task.input).await,
        }
        is_queued.map(drop)
    }

    /// Is ready once the job is over, or no worker has been there for too long.
    async fn reason_to_end(&self, wait: &mut Wait<'_>) -> Error {
        let broker = &self.shared.broker;
        let patience = broker.config.worker_wait;
        while !wait.is_over.load(Ordering::Relaxed) {
            if !broker.is_connected()
                || wait.failing_since.is_some()
                || self.shared.has_worker(self.circuit, &self.name)
            {
                wait.last_worker_seen = Instant::now();
            } else if wait.last_worker_seen.elapsed() > patience {
                let circuit = self.circuit;
                return Error::Engine(format!(
                    "no worker has been able to prove {circuit} for {patience:?}"
                ));
            }
            tokio::time::sleep(TICK).await;
        }
        Error::Cancelled
    }

    /// Notes how a round of calls went, and fails once they have failed for too long.
    fn note(&self, outcome: Result<()>, wait: &mut Wait<'_>) -> Result<(), Error> {
        let broker = &self.shared.broker;
        if wait.is_over.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        let failure = outcome.err().inspect(|error| broker.trouble(error));
        let Some(error) = failure.filter(|_| broker.is_connected()) else {
            wait.failing_since = None;
            return Ok(());
        };
        let since = *wait.failing_since.get_or_insert_with(Instant::now);
        self.shared.lasting_failure(since, &broker.cause_of(&error)).map_or(Ok(()), Err)
    }

    async fn answer(&self, mut wait: Wait<'_>) -> Result<(Record, u64), Error> {
        let mut pause = LOOKS.0;
        loop {
            let outcome = match self.look(&mut wait.stale).await {
                Ok(Found::Answer(record, revision)) => return Ok((record, revision)),
                Ok(Found::Pending) => Ok(()),
                Ok(Found::Missing(revision)) => self.queue(revision, &mut wait).await?,
                Err(error) => Err(error),
            };
            self.note(outcome, &mut wait)?;
            tokio::select! {
                biased;
                error = self.reason_to_end(&mut wait) => return Err(error),
                _ = tokio::time::timeout(pause, self.answered.notified()) => {}
            }
            pause = LOOKS.1.min(2 * pause);
        }
    }
}

impl Order for Placed {
    fn worker(&self) -> String {
        self.last_answer.lock().as_ref().map(|(worker, _)| worker.clone()).unwrap_or_default()
    }

    fn prove(&self, is_over: &AtomicBool) -> Result<(Vec<u8>, Timings), Fault<Error>> {
        let (rejected, mut stale) = (self.last_answer.lock().take(), None);
        let answer = self.shared.runtime.block_on(async {
            if let Some((worker, revision)) = rejected {
                self.shared.rest(worker, self.circuit).await;
                stale = Some(revision);
            }
            let last_worker_seen = Instant::now();
            self.answer(Wait { is_over, stale, last_worker_seen, failing_since: None }).await
        });
        let (Record { worker, state }, revision) = answer.map_err(Fault::Job)?;
        *self.last_answer.lock() = Some((worker.clone(), revision));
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
impl Drop for Placed {
    fn drop(&mut self) {
        if self.last_answer.get_mut().is_some() {
            return;
        }
        let (shared, subject) = (self.shared.clone(), self.subject.clone());
        self.shared.runtime.spawn(async move {
            let stores = shared.broker.stores().await?;
            let queued = stores.work.get_last_raw_message_by_subject(&subject).await?;
            let Task { name, input, .. } = messages::decode(&queued.payload)?;
            streams::remove(&shared.broker.jetstream, &stores.work, queued.sequence).await?;
            shared.broker.say(NOTICES, &Notice::Withdrawn { name }).await;
            stores.inputs.delete(&input).await;
            Result::<()>::Ok(())
        });
    }
}
