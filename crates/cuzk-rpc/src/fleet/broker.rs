//! The connection to NATS, and the fleet's subjects.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{self, kv};
use async_nats::{Client, Event, ServerError, Subscriber};
use cuzk_filecoin::{CircuitId, Priority};
use parking_lot::Mutex;
use serde::Serialize;

use super::inputs::Inputs;
use super::messages::{self, Record};
use super::streams::{self, Streams, records_bucket};
use super::{CALL_TIMEOUT, FleetConfig, Result, login};
use crate::Error;

const PING_INTERVAL: Duration = Duration::from_secs(3);
/// How long a refused permission is taken to be missing still.
const DENIAL_LIFETIME: Duration = Duration::from_secs(30);

/// The subject on which every worker hears [`Notice`](messages::Notice)s. Nothing stores it.
pub(super) const NOTICES: &str = "notices";
/// The subject on which every front hears [`Heartbeat`](messages::Heartbeat)s. Nothing stores it.
pub(super) const HEARTBEATS: &str = "heartbeats";
/// The subject that carries the name of each task that has just been answered. Nothing stores it.
pub(super) const ANSWERS: &str = "answers";

/// A front's or a worker's connection to NATS.
pub(super) struct Broker {
    pub(super) config: FleetConfig,
    pub(super) jetstream: jetstream::Context,
    client: Client,
    /// `None` after a failed call, so that the next call makes any streams that the server has lost.
    stores: Mutex<Option<Arc<Stores>>>,
    last_denial: Arc<Mutex<Option<Denial>>>,
}

/// A permission that the server has refused. The server reports it as an event, and the call only times out.
struct Denial {
    message: String,
    at: Instant,
}

/// The fleet's three streams.
pub(super) struct Stores {
    /// All work queues, with a subject for each task.
    pub(super) work: Stream,
    pub(super) inputs: Inputs,
    records: kv::Store,
    /// The stream behind `records`.
    records_stream: Stream,
}

impl Broker {
    /// Connects, and makes the fleet's streams if they are missing. After that the client reconnects for ever.
    pub(super) async fn connect(config: FleetConfig) -> Result<Self, Error> {
        let connect = async {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
            if config.name.is_empty() || !config.name.chars().all(is_plain) {
                return Err("a fleet's name has only letters, digits, `-` and `_`".into());
            }
            let servers = login::servers(&config)?;
            let last_denial = Arc::<Mutex<_>>::default();
            let denial = last_denial.clone();
            let options = login::options(&config, &servers)
                .await?
                .name("cuzk")
                .ping_interval(PING_INTERVAL)
                .request_timeout(Some(CALL_TIMEOUT))
                .event_callback(move |event| {
                    on_event(event, &denial);
                    async {}
                });
            let client = options.connect(servers).await?;
            let mut jetstream = jetstream::new(client.clone());
            jetstream.set_timeout(CALL_TIMEOUT);
            let this = Self { config, jetstream, client, stores: Mutex::default(), last_denial };
            this.stores().await.map_err(|error| this.cause_of(&error))?;
            Ok(this)
        };
        connect.await.map_err(Error::Fleet)
    }

    pub(super) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// The server's message, if it has lately refused a permission.
    pub(super) fn denial(&self) -> Option<String> {
        let denial = self.last_denial.lock();
        let recent = denial.as_ref().filter(|denial| denial.at.elapsed() < DENIAL_LIFETIME);
        recent.map(|denial| denial.message.clone())
    }

    /// Why a call has failed, for people.
    pub(super) fn cause_of(&self, error: &async_nats::Error) -> String {
        self.denial().unwrap_or_else(|| error.to_string())
    }

    /// The fleet's streams. The first call after a [`Self::report_failure`] makes whichever the server lacks.
    pub(super) async fn stores(&self) -> Result<Arc<Stores>> {
        if !self.is_connected() {
            return Err("NATS is down".into());
        }
        if let Some(stores) = self.stores.lock().clone() {
            return Ok(stores);
        }
        let Streams { work, inputs, records } =
            streams::open(&self.jetstream, &self.config).await?;
        let stores = Stores {
            work,
            inputs: Inputs::open(&self.jetstream, inputs, &self.config).await?,
            records: self.jetstream.get_key_value(records_bucket(&self.config)).await?,
            records_stream: records,
        };
        Ok(self.stores.lock().insert(Arc::new(stores)).clone())
    }

    /// Fails unless every stream answers.
    pub(super) async fn probe(&self) -> Result<()> {
        let stores = self.stores().await?;
        stores.work.get_info().await?;
        stores.inputs.usage(&self.config).await?;
        stores.records_stream.get_info().await?;
        Ok(())
    }

    /// Logs a failed call, and forgets the streams, since the server may have come back without them.
    pub(super) fn report_failure(&self, error: &async_nats::Error) {
        let is_first_failure = self.stores.lock().take().is_some();
        if is_first_failure && self.is_connected() {
            let error = self.cause_of(error);
            tracing::warn!(error, "a call to NATS failed, and will be tried again");
        }
    }

    /// The prefix of the subjects in one work queue.
    pub(super) fn queue_subject(&self, priority: Priority, circuit: CircuitId) -> String {
        let priority = format!("{priority:?}").to_lowercase();
        format!("{}.work.{priority}.{circuit}", self.config.name)
    }

    /// Publishes on one of the fleet's unstored subjects. The message may be lost, and errors are ignored.
    pub(super) async fn broadcast_bytes(&self, subject: &str, payload: Vec<u8>) {
        if self.is_connected() {
            self.client
                .publish(format!("{}.{subject}", self.config.name), payload.into())
                .await
                .ok();
        }
    }

    /// Publishes a message as versioned JSON on one of the fleet's unstored subjects. It may be lost.
    pub(super) async fn broadcast(&self, subject: &str, message: &impl Serialize) {
        self.broadcast_bytes(subject, messages::encode(message)).await;
    }

    pub(super) async fn subscribe(&self, subject: &str) -> Result<Subscriber, Error> {
        let subscriber = self.client.subscribe(format!("{}.{subject}", self.config.name)).await;
        subscriber.map_err(|error| Error::Fleet(error.into()))
    }

    /// A string of letters and digits that no other call, on any host, returns.
    pub(super) fn unique_id(&self) -> String {
        self.client.new_inbox().rsplit('.').next().unwrap_or_default().into()
    }

    pub(super) async fn flush(&self) {
        tokio::time::timeout(CALL_TIMEOUT, self.client.flush()).await.ok();
    }
}

/// Logs a connection's event, and remembers a refused permission.
fn on_event(event: Event, last_denial: &Mutex<Option<Denial>>) {
    match event {
        Event::Connected => tracing::info!("connected to NATS"),
        Event::Disconnected => tracing::warn!("NATS is down; accepted jobs wait for it"),
        Event::ServerError(ServerError::Other(message)) if message.starts_with("Permissions") => {
            tracing::error!(cause = message, "NATS has refused a permission");
            *last_denial.lock() = Some(Denial { message, at: Instant::now() });
        }
        other => tracing::debug!(%other, "NATS"),
    }
}

impl Stores {
    /// A task's record unless it is unreadable, and its revision, which is 0 if there is none.
    pub(super) async fn record(&self, name: &str) -> Result<(Option<Record>, u64)> {
        let Some(entry) = self.records.entry(name).await? else { return Ok((None, 0)) };
        Ok((messages::decode(&entry.value).ok(), entry.revision))
    }

    pub(super) async fn put_record(&self, name: &str, record: &Record) -> Result<()> {
        self.records.put(name, messages::encode(record).into()).await?;
        Ok(())
    }
}
