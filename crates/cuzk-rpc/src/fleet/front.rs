//! A front's end of the fleet: who the workers are, and which orders wait for answers.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cuzk_filecoin::internal::{Fleet, Order};
use cuzk_filecoin::{CircuitId, Request};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;

use super::FleetConfig;
use super::broker::{ANSWERS, Broker, HEARTBEATS, NOTICES};
use super::messages::{self, Heartbeat, Notice};
use super::order::Placed;
use super::room::{self, Room};
use crate::Error;

/// A worker that has been silent for this long is gone.
const SILENCE: Duration = Duration::from_secs(10);
/// How often a front asks whether JetStream works.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Has a fleet prove partitions. Its orders block, and are not for tokio's workers.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Dispatcher {
    shared: Arc<Shared>,
    _listeners: JoinSet<()>,
}

pub(super) struct Shared {
    pub(super) broker: Broker,
    pub(super) runtime: Handle,
    pub(super) room: Room,
    outage: Mutex<Option<Outage>>,
    roster: Mutex<BTreeMap<String, (Heartbeat, Instant)>>,
    /// By the name of their task.
    waiting: Mutex<HashMap<String, Weak<Notify>>>,
}

/// JetStream's failure to answer, on a server that is connected.
struct Outage {
    since: Instant,
    cause: String,
}

impl Dispatcher {
    /// Connects, and makes the fleet's streams if they are not there.
    pub async fn connect(config: FleetConfig) -> Result<Self, Error> {
        let (broker, mut listeners) = (Broker::connect(config).await?, JoinSet::new());
        let (mut heartbeats, mut answers) =
            (broker.listen(HEARTBEATS).await?, broker.listen(ANSWERS).await?);
        broker.say(NOTICES, &Notice::Roll).await;
        let (room, outage, roster, waiting) = Default::default();
        let runtime = Handle::current();
        let shared = Arc::new(Shared { broker, runtime, room, outage, roster, waiting });

        let own = shared.clone();
        listeners.spawn(async move { own.watch_jetstream().await });
        let own = shared.clone();
        listeners.spawn(async move { room::sweep(&own.broker).await });
        let own = shared.clone();
        listeners.spawn(async move {
            while let Some(message) = heartbeats.next().await {
                if let Ok(heartbeat) = messages::decode::<Heartbeat>(&message.payload) {
                    own.roster.lock().insert(heartbeat.worker.clone(), (heartbeat, Instant::now()));
                }
            }
        });
        let own = shared.clone();
        listeners.spawn(async move {
            while let Some(message) = answers.next().await {
                let name = String::from_utf8_lossy(&message.payload);
                if let Some(answered) = own.waiting.lock().get(&*name).and_then(Weak::upgrade) {
                    answered.notify_one();
                }
            }
        });
        Ok(Self { shared, _listeners: listeners })
    }

    /// Why the fleet can take no job now, if there is a reason.
    pub(crate) fn unreadiness(&self) -> Option<&'static str> {
        if !self.shared.broker.is_connected() {
            return Some("NATS is down");
        }
        self.shared.outage.lock().is_some().then_some("JetStream does not work")
    }

    /// The live workers, by name.
    pub fn workers(&self) -> Vec<Heartbeat> {
        self.shared.with_roster(|workers| workers.map(|worker| worker.clone()).collect())
    }
}

impl Fleet for Dispatcher {
    fn check_reachable(&self) -> Result<(), cuzk_filecoin::Error> {
        if !self.shared.broker.is_connected() {
            return Err(cuzk_filecoin::Error::Unavailable("NATS is down".into()));
        }
        let Some(Outage { since, cause }) = &*self.shared.outage.lock() else { return Ok(()) };
        let passing =
            || cuzk_filecoin::Error::Unavailable(format!("JetStream does not work: {cause}"));
        Err(self.shared.lasting_failure(*since, cause).unwrap_or_else(passing))
    }

    fn order(
        &self,
        share: Request,
        partition: usize,
    ) -> Result<Box<dyn Order>, cuzk_filecoin::Error> {
        Ok(Box::new(Placed::new(self.shared.clone(), share, partition)?))
    }
}

impl Shared {
    /// Keeps `outage` current, for ever.
    async fn watch_jetstream(&self) {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let mut outcome = self.broker.probe().await;
            if let Err(error) = &outcome {
                // Streams that were only missing are made again.
                self.broker.trouble(error);
                outcome = self.broker.probe().await;
            }
            let failure = outcome.err().map(|error| error.to_string());
            let cause = self.broker.denial().or(failure).filter(|_| self.broker.is_connected());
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

    /// What ends a job if JetStream has failed `since` then, and that is too long to wait.
    pub(super) fn lasting_failure(
        &self,
        since: Instant,
        cause: &str,
    ) -> Option<cuzk_filecoin::Error> {
        let wait = self.broker.config.worker_wait;
        let message = || format!("JetStream has not worked for {wait:?}: {cause}");
        (since.elapsed() > wait).then(|| cuzk_filecoin::Error::Engine(message()))
    }

    fn with_roster<T>(
        &self,
        work: impl FnOnce(&mut dyn Iterator<Item = &mut Heartbeat>) -> T,
    ) -> T {
        let mut roster = self.roster.lock();
        roster.retain(|_, (_, heard)| heard.elapsed() < SILENCE);
        work(&mut roster.values_mut().map(|(heartbeat, _)| heartbeat))
    }

    /// Whether any worker takes this circuit or has this task.
    pub(super) fn has_worker(&self, circuit: CircuitId, task: &String) -> bool {
        let circuit = circuit.to_string();
        self.with_roster(|mut workers| {
            (&mut workers).any(|one| one.circuits.contains(&circuit) || one.tasks.contains(task))
        })
    }

    /// Tells a worker to leave a circuit to the others, if there are any.
    pub(super) async fn rest(&self, worker: String, circuit: CircuitId) {
        let circuit = circuit.to_string();
        let has_others = self.with_roster(|workers| {
            let able = workers.filter(|one| one.circuits.contains(&circuit));
            let (own, others): (Vec<_>, Vec<_>) = able.partition(|one| one.worker == worker);
            if !others.is_empty() {
                own.into_iter().for_each(|one| one.circuits.retain(|other| *other != circuit));
            }
            !others.is_empty()
        });
        tracing::warn!(worker, circuit, resting = has_others, "a worker's answer was no good");
        if has_others {
            self.broker.say(NOTICES, &Notice::Rest { worker, circuit }).await;
        }
    }

    /// What is notified when a task's record changes.
    pub(super) fn watch(&self, name: &str) -> Arc<Notify> {
        let (mut waiting, answered) = (self.waiting.lock(), Arc::default());
        waiting.retain(|_, answered| answered.strong_count() > 0);
        waiting.insert(name.into(), Arc::downgrade(&answered));
        answered
    }
}
