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
use cuzk_core::Fault;
use cuzk_filecoin::internal::Order;
use cuzk_filecoin::{CircuitId, Error, Request};
use cuzk_gpu::Timings;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

use super::broker::{NOTICES, Result};
use super::front::Shared;
use super::messages::{self, Notice, Record, State, Task};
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
    partition: usize,
    input: Vec<u8>,
    answered: Arc<Notify>,
    /// The worker and the revision of the answer that `prove` last returned.
    last_answer: Mutex<Option<(String, u64)>>,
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
            input: SubmitProofRequest::from(share).encode_to_vec(),
            answered: shared.watch(&name),
            last_answer: Mutex::default(),
            shared,
            name,
            circuit,
            partition,
        })
    }

    /// Returns an answer that is newer than `stale`, or else sees to it that the task is queued. A failure
    /// that is there at the very first look is from an earlier job.
    async fn look(&self, stale: &mut Option<u64>) -> Result<Option<(Record, u64)>> {
        let (broker, stores) = (&self.shared.broker, self.shared.broker.stores().await?);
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
            return Ok(Some((record, revision)));
        }
        match stores.work.get_last_raw_message_by_subject(&self.subject).await {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {}
            other => return Ok(other.map(|_| None)?),
        }
        if stores.record(&self.name).await?.1 != revision {
            // A worker has answered and taken the task away since the first call.
            self.answered.notify_one();
            return Ok(None);
        }

        let (name, input) = (self.name.clone(), format!("{}-{}", self.name, broker.unique_word()));
        stores.put_input(&input, &self.input).await?;
        let task = Task { name, input, partition: self.partition, stale_revision: revision };
        let unless_there = PublishMessage::build().expected_last_subject_sequence(0);
        let message = unless_there.payload(messages::encode(&task).into());
        match broker.jetstream.send_publish(self.subject.clone(), message).await?.await {
            Ok(_) => broker.say(NOTICES, &Notice::Queued).await,
            // Another front was quicker.
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {
                stores.delete_input(&task.input).await
            }
            Err(error) => return Err(error.into()),
        }
        Ok(None)
    }

    async fn answer(&self, mut stale: Option<u64>) -> Result<(Record, u64), Error> {
        let (broker, mut pause, mut last_hope) = (&self.shared.broker, LOOKS.0, Instant::now());
        loop {
            match self.look(&mut stale).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => {}
                Err(error) => broker.trouble(&error),
            }
            let wait = broker.config.worker_wait;
            if !broker.is_connected() || self.shared.has_worker(self.circuit, &self.name) {
                last_hope = Instant::now();
            } else if last_hope.elapsed() > wait {
                return Err(Error::Engine(format!(
                    "no worker has been able to prove {} for {wait:?}",
                    self.circuit
                )));
            }
            tokio::time::timeout(pause, self.answered.notified()).await.ok();
            pause = LOOKS.1.min(2 * pause);
        }
    }
}

impl Order for Placed {
    fn prove(&self, is_over: &AtomicBool) -> Result<(Vec<u8>, Timings), Fault<Error>> {
        let (rejected, mut stale) = (self.last_answer.lock().take(), None);
        let answer = self.shared.runtime.block_on(async {
            if let Some((worker, revision)) = rejected {
                self.shared.rest(worker, self.circuit).await;
                stale = Some(revision);
            }
            let over = async {
                while !is_over.load(Ordering::Relaxed) {
                    tokio::time::sleep(TICK).await;
                }
            };
            tokio::select! {
                answer = self.answer(stale) => answer,
                () = over => Err(Error::Cancelled),
            }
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
            stores.work.purge().filter(subject).await?;
            shared.broker.say(NOTICES, &Notice::Withdrawn { name }).await;
            stores.delete_input(&input).await;
            Result::<()>::Ok(())
        });
    }
}
