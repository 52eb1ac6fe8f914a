//! A worker: it pulls partitions while it has room, proves them, and stores the results.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::{AckKind, Message};
use cuzk_filecoin::{CircuitId, Priority, Request, Service};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;

use super::broker::{ANSWERS, Broker, HEARTBEATS, NOTICES};
use super::messages::{self, Notice, Record, State, Task};
use super::name::WorkerName;
use super::queues::{ACK_WAIT, Queues, Standing};
use super::{FleetConfig, Prover, Result, ServiceProver};
use crate::Error;
use crate::proto::SubmitProofRequest;

/// Each lane has its own room for tasks, so a backlog never keeps out an urgent one.
const LANES: [&[Priority]; 3] =
    [&[Priority::Critical], &[Priority::High], &[Priority::Normal, Priority::Low]];
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// How often empty queues are tried without a notice, as a redelivered task has none.
const POLL: Duration = Duration::from_secs(1);
/// So that idle workers go first, a busy one pulls only once no task has been queued for the first of these
/// times, or after the second.
const COURTESY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_millis(400));
/// A partition that this many workers have begun and not answered is not begun again.
const MOST_STARTS: u32 = 4;
/// How much of a word from [`Broker::unique_word`] makes a new worker's id. Its end differs from call to call.
const ID_LEN: usize = 8;

/// What becomes of a task that a worker has taken.
enum Verdict {
    /// It leaves its queue, with its input.
    Done,
    /// It is delivered again, to any worker.
    HandBack,
}

/// A worker that is connected.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Worker<P> {
    name: WorkerName,
    broker: Broker,
    prover: P,
    standings: Mutex<BTreeMap<CircuitId, Standing>>,
    /// The tasks under way, each with what withdraws it.
    tasks: Mutex<HashMap<String, Arc<Notify>>>,
    /// Changes when a queue may have a task for this worker. It is `true` once the worker is stopping.
    wake: watch::Sender<bool>,
}

/// Proves a fleet's partitions with `service`. Once `shutdown` is ready it finishes those that it has, and
/// returns. It fails if NATS cannot be reached at the start, or no device is left.
pub async fn run_worker(
    service: Service,
    config: FleetConfig,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    Worker::connect(ServiceProver::new(service), config).await?.run(shutdown).await
}

impl<P: Prover> Worker<P> {
    /// Connects, and makes the fleet's streams if they are not there.
    pub async fn connect(prover: P, config: FleetConfig) -> Result<Arc<Self>, Error> {
        let broker = Broker::connect(config).await?;
        let new_id = String::from_iter(broker.unique_word().chars().rev().take(ID_LEN));
        let name = WorkerName::claim(prover.state_dir(), &new_id);
        let (standings, tasks, wake) = Default::default();
        Ok(Arc::new(Self { name, broker, prover, standings, tasks, wake }))
    }

    /// See [`run_worker`].
    pub async fn run(self: Arc<Self>, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let mut notices = self.broker.listen(NOTICES).await?;
        let lanes =
            JoinSet::from_iter(LANES.map(|priorities| self.clone().serve(Queues::new(priorities))));
        tracing::info!("working as {}", self.name.text);
        let draining = async {
            shutdown.await;
            tracing::info!("stopping once the partitions under way are done");
            self.wake.send_replace(true);
            lanes.join_all().await;
        };
        let listening = async {
            let mut beats = tokio::time::interval(HEARTBEAT_INTERVAL);
            beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    _ = beats.tick() => self.beat().await?,
                    Some(message) = notices.next() => self.hear(&message.payload).await?,
                }
            }
        };
        let outcome = tokio::select! {
            () = draining => self.beat().await,
            outcome = listening => outcome,
        };
        self.broker.flush().await;
        outcome
    }

    async fn hear(&self, payload: &[u8]) -> Result<(), Error> {
        match messages::decode(payload) {
            Ok(Notice::Queued) => self.wake.send_modify(|_| ()),
            Ok(Notice::Roll) => self.beat().await?,
            Ok(Notice::Withdrawn { name }) => {
                self.tasks.lock().get(&name).iter().for_each(|task| task.notify_one())
            }
            Ok(Notice::Rest { worker, circuit }) if worker == self.name.text => {
                tracing::error!(
                    circuit,
                    "a front rejects this worker's answers; are its keys the fleet's?"
                );
                circuit
                    .parse()
                    .into_iter()
                    .for_each(|circuit| self.set(circuit, Standing::RestingSince(Instant::now())));
                self.beat().await?;
            }
            Ok(Notice::Rest { .. }) | Err(_) => {}
        }
        Ok(())
    }

    async fn beat(&self) -> Result<(), Error> {
        let mut heartbeat = self.prover.describe()?;
        let takes = |&circuit: &CircuitId| {
            !*self.wake.borrow()
                && self.broker.denial().is_none()
                && !matches!(self.standing(circuit), Some(Standing::RestingSince(_)))
        };
        heartbeat.circuits = self
            .prover
            .circuits()
            .into_iter()
            .filter(takes)
            .map(|circuit| circuit.to_string())
            .collect();
        (heartbeat.worker, heartbeat.tasks) =
            (self.name.text.clone(), self.tasks.lock().keys().cloned().collect());
        self.broker.say(HEARTBEATS, &heartbeat).await;
        Ok(())
    }

    fn standing(&self, circuit: CircuitId) -> Option<Standing> {
        Standing::current(self.standings.lock().get(&circuit))
    }

    fn set(&self, circuit: CircuitId, standing: Standing) {
        self.standings.lock().insert(circuit, standing);
        self.wake.send_modify(|_| ());
    }

    /// Pulls one lane's tasks. It keeps one more than the devices work on, to be prepared meanwhile.
    async fn serve(self: Arc<Self>, mut queues: Queues) {
        let (mut running, mut wake) = (JoinSet::new(), self.wake.subscribe());
        while !*wake.borrow_and_update() {
            let Ok(own) = self.prover.describe() else { break };
            while running.try_join_next().is_some() {}
            if running.len() > own.slots {
                running.join_next().await;
                continue;
            }
            if !running.is_empty() {
                let quiet = async { while timeout(COURTESY.0, wake.changed()).await.is_ok() {} };
                timeout(COURTESY.1, quiet).await.ok();
                if *wake.borrow() {
                    break;
                }
            }
            let mut circuits = self.prover.circuits();
            circuits
                .retain(|&circuit| matches!(self.standing(circuit), None | Some(Standing::Open)));
            circuits.sort_by_key(|circuit| !own.resident.contains(&circuit.to_string()));
            match queues.pull(&self.broker, &circuits).await {
                Ok(Some((circuit, message))) => {
                    drop(running.spawn(self.clone().take(circuit, message)))
                }
                idle => {
                    idle.err().inspect(|error| self.broker.trouble(error));
                    timeout(POLL, wake.changed()).await.ok();
                }
            }
        }
        running.join_all().await;
    }

    /// A task that this cannot finish goes back to its queue.
    async fn take(self: Arc<Self>, circuit: CircuitId, message: Message) {
        let standing = self.standing(circuit);
        if standing != Some(Standing::Open) {
            return self.hand_back(circuit, standing, message).await;
        }
        let outcome = match messages::decode::<Task>(&message.payload) {
            Ok(task) => self.work_on(&task, &message).await,
            Err(cause) => Err(cause.into()),
        };
        let reply = match outcome.inspect_err(|error| self.broker.trouble(error)) {
            Ok(Verdict::Done) => AckKind::Ack,
            Ok(Verdict::HandBack) | Err(_) => AckKind::Nak(Some(POLL)),
        };
        message.ack_with(reply).await.ok();
    }

    /// Opening a key can take minutes or fail, so others get the task meanwhile.
    async fn hand_back(&self, circuit: CircuitId, standing: Option<Standing>, message: Message) {
        if standing.is_none() {
            self.set(circuit, Standing::Opening);
        }
        // Until the server confirms, a pull would pass over this task for a less urgent one.
        timeout(POLL, message.double_ack_with(AckKind::Nak(None))).await.ok();
        self.broker.say(NOTICES, &Notice::Queued).await;
        if standing.is_none() {
            let opened = self.prover.open(circuit).await;
            let opened = opened.inspect_err(
                |error| tracing::error!(%circuit, %error, "cannot prove this circuit"),
            );
            self.set(
                circuit,
                if opened.is_ok() {
                    Standing::Open
                } else {
                    Standing::RestingSince(Instant::now())
                },
            );
        }
    }

    /// Tells the server that the task is alive, until it is done or withdrawn.
    async fn work_on(&self, task: &Task, message: &Message) -> Result<Verdict> {
        let withdrawn = Arc::<Notify>::default();
        let first = self.tasks.lock().entry(task.name.clone()).or_insert(withdrawn.clone()).clone();
        if !Arc::ptr_eq(&first, &withdrawn) {
            // It came again after an outage, and the first delivery is still being proved.
            return Ok(Verdict::HandBack);
        }
        let reporting = async {
            loop {
                sleep(ACK_WAIT / 4).await;
                message.ack_with(AckKind::Progress).await.ok();
            }
        };
        let outcome = tokio::select! {
            outcome = self.prove(task) => outcome,
            () = reporting => Ok(Verdict::Done),
            () = withdrawn.notified() => {
                tracing::info!(task = task.name, "withdrawn");
                Ok(Verdict::Done)
            }
        };
        self.tasks.lock().remove(&task.name);
        if matches!(outcome, Ok(Verdict::Done)) {
            self.broker.stores().await?.inputs.delete(&task.input).await;
        }
        outcome
    }

    /// Proves a task and stores the result, unless there is nothing to do.
    async fn prove(&self, task: &Task) -> Result<Verdict> {
        let stores = self.broker.stores().await?;
        let (record, revision) = stores.record(&task.name).await?;
        let starts =
            match record.filter(|_| revision != task.stale_revision).map(|record| record.state) {
                None => 0,
                Some(State::Running { starts }) => starts,
                Some(State::Proved { .. } | State::Failed { .. }) => return Ok(Verdict::Done),
            };
        // Without its input the task goes, and a front that still waits queues both again.
        let Some(input) = stores.inputs.get(&task.input).await? else { return Ok(Verdict::Done) };
        let record = |state| Record { worker: self.name.text.clone(), state };
        if starts >= MOST_STARTS {
            let cause = format!("{starts} workers began it and never answered");
            return self
                .store(task, record(State::Failed { cause, is_final: true }))
                .await
                .map(|()| Verdict::Done);
        }
        stores.put_record(&task.name, &record(State::Running { starts: starts + 1 })).await?;
        match self.attempt(task, input).await {
            Some(state) => self.store(task, record(state)).await.map(|()| Verdict::Done),
            None => {
                stores.put_record(&task.name, &record(State::Running { starts })).await?;
                Ok(Verdict::HandBack)
            }
        }
    }

    /// The answer to a task, or `None` if this worker has no room or no device for it now.
    async fn attempt(&self, task: &Task, input: Vec<u8>) -> Option<State> {
        use cuzk_filecoin::Error::{Input, Overloaded, Unavailable};
        let failed = |cause: String, is_final| {
            tracing::warn!(task = task.name, error = cause, "failed");
            Some(State::Failed { cause, is_final })
        };
        let decode =
            || Result::<_>::Ok(Request::try_from(SubmitProofRequest::decode(&input[..])?)?);
        let share = match decode() {
            Ok(share) => share,
            Err(error) => return failed(format!("its input cannot be read: {error}"), false),
        };
        drop(input);
        tracing::info!(task = task.name, job = share.label, "proving");
        match self.prover.prove(share, task.partition).await {
            Ok((proof, timings)) => Some(State::proved(proof, timings)),
            Err(error @ (Overloaded(_) | Unavailable(_))) => {
                tracing::info!(task = task.name, %error, "handed back");
                None
            }
            Err(error) => failed(error.to_string(), matches!(error, Input(_))),
        }
    }

    /// A result outlasts an outage of the server, unless the worker is stopping.
    async fn store(&self, task: &Task, record: Record) -> Result<()> {
        let put = async || self.broker.stores().await?.put_record(&task.name, &record).await;
        while let Err(error) = put().await {
            if *self.wake.borrow() {
                return Err(error);
            }
            self.broker.trouble(&error);
            sleep(POLL).await;
        }
        self.broker.announce(ANSWERS, task.name.clone().into()).await;
        Ok(())
    }
}
