//! A worker: it pulls partitions while it has room, proves them, and stores the results.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::{AckKind, Message};
use cuzk_core::Lane;
use cuzk_filecoin::{CircuitId, Priority};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;

use super::broker::{ANSWERS, Broker, HEARTBEATS, NOTICES};
use super::messages::{self, Notice, Record, State, Task};
use super::name::WorkerName;
use super::queues::{ACK_WAIT, KeyState, Queues};
use super::{FleetConfig, Prover, Result};
use crate::Error;
use crate::wire::job_id::JobId;

/// The queues that each of a worker's pull loops serves: those of these priorities whose tasks are in this lane. Each
/// loop has its own slots for tasks, so a backlog never keeps out a more urgent task.
const PULL_LOOPS: [(Lane, &[Priority]); 4] = [
    (Lane::Express, &[Priority::Critical]),
    (Lane::Deadline, &[Priority::Critical]),
    (Lane::Deadline, &[Priority::High]),
    (Lane::Background, &[Priority::Normal, Priority::Low]),
];
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// How often empty queues are tried without a notice, as a redelivered task has none. It is also the pause before a
/// retry.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// So that idle workers go first, a busy one pulls only once no task has been queued for this long.
const BUSY_BACKOFF: Duration = Duration::from_millis(100);
/// The longest that a busy worker holds back for idle ones, while tasks keep being queued.
const MAX_BUSY_BACKOFF: Duration = Duration::from_millis(400);
/// A partition that this many workers have begun and not answered is not begun again.
const MAX_STARTS: u32 = 4;
/// The length of a new worker's id. It is the end of a [`Broker::unique_id`], which differs from call to call.
const ID_LEN: usize = 8;

/// What becomes of a task that a worker has taken.
enum Disposition {
    /// The task leaves its queue, and its input is deleted.
    Done,
    /// The task is delivered again, to any worker.
    HandBack,
}

/// A process's connection to a fleet, for which it proves with a `P`.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Worker<P> {
    name: WorkerName,
    broker: Broker,
    prover: P,
    key_states: Mutex<BTreeMap<CircuitId, KeyState>>,
    /// What goes into [`Heartbeat::key_failures`](super::Heartbeat::key_failures).
    key_failures: Mutex<BTreeMap<String, String>>,
    /// The tasks under way, by name. Notifying one withdraws it.
    tasks: Mutex<HashMap<String, Arc<Notify>>>,
    /// Changes when a queue may have a task for this worker. It is `true` once the worker is stopping.
    wake: watch::Sender<bool>,
}

impl<P: Prover> Worker<P> {
    /// Connects, and makes the fleet's streams if they are not there.
    pub async fn connect(prover: P, config: FleetConfig) -> Result<Arc<Self>, Error> {
        let broker = Broker::connect(config).await?;
        let new_id = String::from_iter(broker.unique_id().chars().rev().take(ID_LEN));
        let name = WorkerName::claim(prover.state_dir(), &new_id);
        Ok(Arc::new(Self {
            name,
            broker,
            prover,
            key_states: Mutex::default(),
            key_failures: Mutex::default(),
            tasks: Mutex::default(),
            wake: watch::Sender::new(false),
        }))
    }

    /// Proves the fleet's partitions. Once `shutdown` is ready it finishes those that it has, and returns. It fails if
    /// no device is left.
    pub async fn run(self: Arc<Self>, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let mut notices = self.broker.subscribe(NOTICES).await?;
        let lanes = JoinSet::from_iter(
            PULL_LOOPS
                .map(|(lane, priorities)| self.clone().pull_tasks(Queues::new(lane, priorities))),
        );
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
                    _ = beats.tick() => self.send_heartbeat().await?,
                    Some(message) = notices.next() => self.handle_notice(&message.payload).await?,
                }
            }
        };
        let outcome = tokio::select! {
            () = draining => self.send_heartbeat().await,
            outcome = listening => outcome,
        };
        self.broker.flush().await;
        outcome
    }

    async fn handle_notice(&self, payload: &[u8]) -> Result<(), Error> {
        match messages::decode(payload) {
            Ok(Notice::Queued) => self.wake_pull_loops(),
            Ok(Notice::Roll) => self.send_heartbeat().await?,
            Ok(Notice::Withdrawn { name }) => {
                if let Some(withdrawn) = self.tasks.lock().get(&name) {
                    withdrawn.notify_one();
                }
            }
            Ok(Notice::Rest { worker, circuit }) if worker == self.name.text => {
                tracing::error!(
                    circuit,
                    "a front rejects this worker's answers; are its keys the fleet's?"
                );
                if let Ok(circuit) = circuit.parse() {
                    self.set_key_state(circuit, KeyState::RestingSince(Instant::now()));
                }
                self.send_heartbeat().await?;
            }
            Ok(Notice::Rest { .. }) | Err(_) => {}
        }
        Ok(())
    }

    /// Tells the fronts what this worker takes and has. It fails once no device is left.
    async fn send_heartbeat(&self) -> Result<(), Error> {
        let mut heartbeat = self.prover.describe()?;
        let takes = |&circuit: &CircuitId| {
            !self.is_stopping()
                && self.broker.denial().is_none()
                && !matches!(self.key_state(circuit), Some(KeyState::RestingSince(_)))
        };
        let circuits = self.prover.circuits().into_iter().filter(takes);
        heartbeat.circuits = circuits.map(|circuit| circuit.to_string()).collect();
        heartbeat.key_failures = self.key_failures.lock().clone();
        heartbeat.worker = self.name.text.clone();
        heartbeat.tasks = self.tasks.lock().keys().cloned().collect();
        self.broker.broadcast(HEARTBEATS, &heartbeat).await;
        Ok(())
    }

    fn is_stopping(&self) -> bool {
        *self.wake.borrow()
    }

    fn wake_pull_loops(&self) {
        self.wake.send_modify(|_| ());
    }

    /// The state of a circuit's key, or `None` if it has not been tried since the start or its last rest.
    fn key_state(&self, circuit: CircuitId) -> Option<KeyState> {
        self.key_states.lock().get(&circuit).copied().filter(|state| !state.has_expired())
    }

    fn set_key_state(&self, circuit: CircuitId, state: KeyState) {
        self.key_states.lock().insert(circuit, state);
        self.wake_pull_loops();
    }

    /// Pulls and runs the tasks of `queues`, until the worker stops. It holds one task more than the devices work on, to be
    /// prepared meanwhile.
    async fn pull_tasks(self: Arc<Self>, mut queues: Queues) {
        let mut running = JoinSet::new();
        let mut wake = self.wake.subscribe();
        while !*wake.borrow_and_update() {
            let Ok(status) = self.prover.describe() else { break };
            while running.try_join_next().is_some() {}
            if running.len() > status.slots {
                running.join_next().await;
                continue;
            }
            if !running.is_empty() {
                let quiet = async { while timeout(BUSY_BACKOFF, wake.changed()).await.is_ok() {} };
                timeout(MAX_BUSY_BACKOFF, quiet).await.ok();
                if self.is_stopping() {
                    break;
                }
            }
            let mut circuits = self.prover.circuits();
            circuits
                .retain(|&circuit| matches!(self.key_state(circuit), None | Some(KeyState::Open)));
            // Resident keys go first.
            circuits.sort_by_key(|circuit| !status.resident.contains(&circuit.to_string()));
            match queues.pull(&self.broker, &circuits).await {
                Ok(Some((circuit, message))) => {
                    running.spawn(self.clone().handle_delivery(circuit, message));
                    continue;
                }
                Ok(None) => {}
                Err(error) => self.broker.report_failure(&error),
            }
            timeout(POLL_INTERVAL, wake.changed()).await.ok();
        }
        running.join_all().await;
    }

    /// Works on a pulled task, and acknowledges it. A task that this cannot finish goes back to its queue.
    async fn handle_delivery(self: Arc<Self>, circuit: CircuitId, message: Message) {
        match self.key_state(circuit) {
            Some(KeyState::Open) => {}
            Some(KeyState::Opening | KeyState::RestingSince(_)) => {
                return self.hand_back(&message).await;
            }
            None => {
                // Opening a key can take minutes or fail, so other workers get the task meanwhile.
                self.set_key_state(circuit, KeyState::Opening);
                self.hand_back(&message).await;
                return self.open_key(circuit).await;
            }
        }
        let outcome = match messages::decode::<Task>(&message.payload) {
            Ok(task) => self.work_on(&task, &message).await,
            Err(cause) => Err(cause.into()),
        };
        if let Err(error) = &outcome {
            self.broker.report_failure(error);
        }
        let reply = match outcome {
            Ok(Disposition::Done) => AckKind::Ack,
            Ok(Disposition::HandBack) | Err(_) => AckKind::Nak(Some(POLL_INTERVAL)),
        };
        message.ack_with(reply).await.ok();
    }

    /// Returns a task to its queue at once, and tells the other workers.
    async fn hand_back(&self, message: &Message) {
        // Until the server confirms, a pull would pass over this task for a less urgent one.
        timeout(POLL_INTERVAL, message.double_ack_with(AckKind::Nak(None))).await.ok();
        self.broker.broadcast(NOTICES, &Notice::Queued).await;
    }

    /// Opens a circuit's key, and leaves the circuit alone for a while if that fails.
    async fn open_key(&self, circuit: CircuitId) {
        let state = match self.prover.open(circuit).await {
            Ok(()) => {
                self.key_failures.lock().remove(&circuit.to_string());
                KeyState::Open
            }
            Err(error) => {
                tracing::error!(%circuit, %error, "cannot prove this circuit");
                self.key_failures.lock().insert(circuit.to_string(), error.to_string());
                KeyState::RestingSince(Instant::now())
            }
        };
        self.set_key_state(circuit, state);
    }

    /// Proves a task, and reports progress to the server until the task is done or withdrawn.
    async fn work_on(&self, task: &Task, message: &Message) -> Result<Disposition> {
        let withdrawn = Arc::<Notify>::default();
        let first = self.tasks.lock().entry(task.name.clone()).or_insert(withdrawn.clone()).clone();
        if !Arc::ptr_eq(&first, &withdrawn) {
            // It came again after an outage, and the first delivery is still being proved.
            return Ok(Disposition::HandBack);
        }
        let reporting = async {
            loop {
                sleep(ACK_WAIT / 4).await;
                message.ack_with(AckKind::Progress).await.ok();
            }
        };
        let outcome = tokio::select! {
            outcome = self.prove(task) => outcome,
            () = reporting => Ok(Disposition::Done),
            () = withdrawn.notified() => {
                tracing::info!(task = task.name, "withdrawn");
                Ok(Disposition::Done)
            }
        };
        self.tasks.lock().remove(&task.name);
        if matches!(outcome, Ok(Disposition::Done)) {
            self.broker.stores().await?.inputs.delete(&task.input).await;
        }
        outcome
    }

    /// Proves a task and stores the result, unless there is nothing to do.
    async fn prove(&self, task: &Task) -> Result<Disposition> {
        let stores = self.broker.stores().await?;
        let (record, revision) = stores.record(&task.name).await?;
        let starts = match record.map(|record| record.state) {
            None => 0,
            Some(_) if revision == task.stale_revision => 0,
            Some(State::Running { starts }) => starts,
            Some(State::Proved { .. } | State::Failed { .. }) => return Ok(Disposition::Done),
        };
        // Without its input the task goes, and a front that still waits queues both again.
        let Some(input) = stores.inputs.get(&task.input).await? else {
            return Ok(Disposition::Done);
        };
        let record = |state| Record { worker: self.name.text.clone(), state };
        if starts >= MAX_STARTS {
            let cause = format!("{starts} workers began it and never answered");
            self.store_answer(task, record(State::Failed { cause, is_final: true })).await?;
            return Ok(Disposition::Done);
        }
        stores.put_record(&task.name, &record(State::Running { starts: starts + 1 })).await?;
        match self.attempt(task, input).await {
            Some(state) => {
                self.store_answer(task, record(state)).await?;
                Ok(Disposition::Done)
            }
            None => {
                stores.put_record(&task.name, &record(State::Running { starts })).await?;
                Ok(Disposition::HandBack)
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
        let share = match messages::decode_share(&input) {
            Ok(share) => share,
            Err(error) => return failed(format!("its input cannot be read: {error}"), false),
        };
        drop(input);
        tracing::info!(
            task = task.name,
            job = JobId::or_label(share.tag, ""),
            miner = share.miner_id,
            request_id = share.label,
            "proving"
        );
        match self.prover.prove(share, task.partition).await {
            Ok((proof, timings)) => Some(State::proved(proof, timings)),
            Err(error @ (Overloaded(_) | Unavailable(_))) => {
                tracing::info!(task = task.name, %error, "handed back");
                None
            }
            Err(error) => failed(error.to_string(), matches!(error, Input(_))),
        }
    }

    /// Writes a task's answer, and tells the fronts. It keeps trying through an outage of the server, unless the worker
    /// is stopping.
    async fn store_answer(&self, task: &Task, record: Record) -> Result<()> {
        let put = async || self.broker.stores().await?.put_record(&task.name, &record).await;
        while let Err(error) = put().await {
            if self.is_stopping() {
                return Err(error);
            }
            self.broker.report_failure(&error);
            sleep(POLL_INTERVAL).await;
        }
        self.broker.broadcast_bytes(ANSWERS, task.name.clone().into()).await;
        Ok(())
    }
}
