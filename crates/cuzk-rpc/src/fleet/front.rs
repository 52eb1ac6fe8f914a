//! A front's end of the fleet: who the workers are, and which tasks wait for answers.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_nats::Subscriber;
use cuzk_filecoin::CircuitId;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;

use super::broker::{ANSWERS, Broker, HEARTBEATS, NOTICES};
use super::messages::{self, Heartbeat, Notice};
use super::quota::{self, InputQuota};
use super::{FleetConfig, streams};
use crate::Error;

/// A worker that has been silent for this long is gone.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a front asks whether JetStream works.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How often a front asks for more room, while its streams are smaller than it wants them.
const GROWTH_INTERVAL: Duration = Duration::from_secs(300);

/// Has a fleet prove partitions. Its orders block, and are not for tokio's workers.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Dispatcher {
    pub(super) state: Arc<FrontState>,
    /// The front's background loops, which end when this is dropped.
    _loops: JoinSet<()>,
}

/// What a dispatcher shares with its background loops and its [`RemoteTask`]s.
pub(super) struct FrontState {
    pub(super) broker: Broker,
    pub(super) runtime: Handle,
    pub(super) quota: InputQuota,
    outage: Mutex<Option<Outage>>,
    /// The workers that have been heard, by name.
    workers: Mutex<BTreeMap<String, KnownWorker>>,
    /// What wakes each wait for an answer, by the name of its task.
    waiting: Mutex<HashMap<String, Weak<Notify>>>,
}

/// A worker's latest heartbeat, and when it arrived.
struct KnownWorker {
    heartbeat: Heartbeat,
    heard_at: Instant,
}

/// JetStream's failure to answer, on a server that is connected.
struct Outage {
    since: Instant,
    cause: String,
}

impl Dispatcher {
    /// Connects, and makes the fleet's streams if they are not there.
    pub async fn connect(config: FleetConfig) -> Result<Self, Error> {
        let broker = Broker::connect(config).await?;
        let heartbeats = broker.subscribe(HEARTBEATS).await?;
        let answers = broker.subscribe(ANSWERS).await?;
        broker.broadcast(NOTICES, &Notice::Roll).await;
        let state = Arc::new(FrontState {
            broker,
            runtime: Handle::current(),
            quota: InputQuota::default(),
            outage: Mutex::default(),
            workers: Mutex::default(),
            waiting: Mutex::default(),
        });

        let mut loops = JoinSet::new();
        loops.spawn(state.clone().watch_jetstream());
        loops.spawn(state.clone().sweep_inputs());
        loops.spawn(state.clone().grow_streams());
        loops.spawn(state.clone().receive_heartbeats(heartbeats));
        loops.spawn(state.clone().receive_answers(answers));
        Ok(Self { state, _loops: loops })
    }

    /// Why the fleet can take no job now, if there is a reason.
    pub(crate) fn unreadiness(&self) -> Option<&'static str> {
        if !self.state.broker.is_connected() {
            return Some("NATS is down");
        }
        self.state.outage.lock().is_some().then_some("JetStream does not work")
    }

    /// The live workers, by name.
    pub fn workers(&self) -> Vec<Heartbeat> {
        self.state.live_workers().values().map(|worker| worker.heartbeat.clone()).collect()
    }
}

impl FrontState {
    pub(super) fn check_reachable(&self) -> Result<(), cuzk_filecoin::Error> {
        if !self.broker.is_connected() {
            return Err(cuzk_filecoin::Error::Unavailable("NATS is down".into()));
        }
        let Some(Outage { since, cause }) = &*self.outage.lock() else { return Ok(()) };
        self.check_outage(*since, cause)?;
        Err(cuzk_filecoin::Error::Unavailable(format!("JetStream does not work: {cause}")))
    }

    /// Keeps `outage` current, for ever.
    async fn watch_jetstream(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let mut outcome = self.broker.probe().await;
            if let Err(error) = &outcome {
                // Streams that were only missing are made again.
                self.broker.report_failure(error);
                outcome = self.broker.probe().await;
            }
            let failure = outcome.err().map(|error| error.to_string());
            // A server that is down is no outage of JetStream.
            let cause =
                if self.broker.is_connected() { self.broker.denial().or(failure) } else { None };
            let mut outage = self.outage.lock();
            match (&*outage, &cause) {
                (None, Some(cause)) => tracing::error!(cause, "JetStream does not work"),
                (Some(_), None) if self.broker.is_connected() => {
                    tracing::info!("JetStream works again")
                }
                _ => {}
            }
            let since = outage.as_ref().map_or_else(Instant::now, |outage| outage.since);
            *outage = cause.map(|cause| Outage { since, cause });
        }
    }

    /// Only fronts do this, since their limit is the one that inputs keep to.
    async fn grow_streams(self: Arc<Self>) {
        loop {
            if let Err(error) = streams::grow(&self.broker.jetstream, &self.broker.config).await {
                tracing::debug!(error, "cannot make the streams larger");
            }
            tokio::time::sleep(GROWTH_INTERVAL).await;
        }
    }

    async fn sweep_inputs(self: Arc<Self>) {
        quota::sweep(&self.broker).await
    }

    /// Keeps `workers` current, for ever.
    async fn receive_heartbeats(self: Arc<Self>, mut heartbeats: Subscriber) {
        while let Some(message) = heartbeats.next().await {
            if let Ok(heartbeat) = messages::decode::<Heartbeat>(&message.payload) {
                let name = heartbeat.worker.clone();
                self.workers
                    .lock()
                    .insert(name, KnownWorker { heartbeat, heard_at: Instant::now() });
            }
        }
    }

    /// Wakes the wait for each task that a worker has answered, for ever.
    async fn receive_answers(self: Arc<Self>, mut answers: Subscriber) {
        while let Some(message) = answers.next().await {
            let name = String::from_utf8_lossy(&message.payload);
            if let Some(answered) = self.waiting.lock().get(&*name).and_then(Weak::upgrade) {
                answered.notify_one();
            }
        }
    }

    /// Fails if an outage of JetStream that began at `since` has lasted too long for a job to wait.
    pub(super) fn check_outage(
        &self,
        since: Instant,
        cause: &str,
    ) -> Result<(), cuzk_filecoin::Error> {
        let wait = self.broker.config.worker_wait;
        if since.elapsed() > wait {
            let message = format!("JetStream has not worked for {wait:?}: {cause}");
            return Err(cuzk_filecoin::Error::Engine(message));
        }
        Ok(())
    }

    /// Locks the workers, and forgets those that have been silent for too long.
    fn live_workers(&self) -> MutexGuard<'_, BTreeMap<String, KnownWorker>> {
        let mut workers = self.workers.lock();
        workers.retain(|_, worker| worker.heard_at.elapsed() < HEARTBEAT_TIMEOUT);
        workers
    }

    /// Whether any worker can prove this circuit or has this task.
    pub(super) fn has_worker(&self, circuit: CircuitId, task: &String) -> bool {
        self.live_workers().values().any(|KnownWorker { heartbeat, .. }| {
            heartbeat.can_prove(circuit) || heartbeat.tasks.contains(task)
        })
    }

    /// A worker whose key for this circuit does not open, and why not.
    pub(super) fn key_failure(&self, circuit: CircuitId) -> Option<String> {
        let circuit = circuit.to_string();
        self.live_workers().iter().find_map(|(name, worker)| {
            Some(format!("on worker {name}, {}", worker.heartbeat.key_failures.get(&circuit)?))
        })
    }

    /// Tells a worker whose answer was no good to leave a circuit to the other workers, if any of them takes it.
    pub(super) async fn rest_worker(&self, worker: String, circuit: CircuitId) {
        let has_others = {
            let mut workers = self.live_workers();
            let has_others = workers
                .iter()
                .any(|(name, other)| *name != worker && other.heartbeat.can_prove(circuit));
            if has_others && let Some(resting) = workers.get_mut(&worker) {
                // Until its next heartbeat says so, it must not count as another worker's substitute.
                resting.heartbeat.circuits.retain(|other| *other != circuit.to_string());
            }
            has_others
        };
        let circuit = circuit.to_string();
        tracing::warn!(worker, circuit, resting = has_others, "a worker's answer was no good");
        if has_others {
            self.broker.broadcast(NOTICES, &Notice::Rest { worker, circuit }).await;
        }
    }

    /// Returns what is notified when a worker says that it has answered this task.
    pub(super) fn watch_task(&self, name: &str) -> Arc<Notify> {
        let answered = Arc::new(Notify::new());
        let mut waiting = self.waiting.lock();
        waiting.retain(|_, answered| answered.strong_count() > 0);
        waiting.insert(name.into(), Arc::downgrade(&answered));
        answered
    }
}
