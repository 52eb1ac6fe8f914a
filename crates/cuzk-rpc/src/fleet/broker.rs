//! The connection to NATS, and the fleet's streams and subjects.

use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::stream::{self, RetentionPolicy, Stream};
use async_nats::jetstream::{self, kv, object_store};
use async_nats::{Client, ConnectOptions, Event, Subscriber};
use cuzk_filecoin::{CircuitId, Priority};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::AsyncReadExt;

use super::FleetConfig;
use super::messages::{self, Record};
use crate::Error;

pub(super) type Result<T, E = async_nats::Error> = std::result::Result<T, E>;

/// For what the broker answers at once.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// For moving one partition's input.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
const PING_INTERVAL: Duration = Duration::from_secs(3);

/// Subjects that nothing stores.
pub(super) const NOTICES: &str = "notices";
pub(super) const HEARTBEATS: &str = "heartbeats";
/// Carries the name of a task whose record has changed.
pub(super) const ANSWERS: &str = "answers";

pub(super) struct Broker {
    pub(super) config: FleetConfig,
    pub(super) jetstream: jetstream::Context,
    client: Client,
    stores: Mutex<Option<Arc<Stores>>>,
}

pub(super) struct Stores {
    pub(super) work: Stream,
    inputs: object_store::ObjectStore,
    records: kv::Store,
}

impl Broker {
    /// Once connected, it reconnects for ever.
    pub(super) async fn connect(config: FleetConfig) -> Result<Self, Error> {
        let connect = async {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
            if config.name.is_empty() || !config.name.chars().all(is_plain) {
                return Err("a fleet's name has only letters, digits, `-` and `_`".into());
            }
            let servers = Vec::from_iter(config.url.split(',').map(str::trim));
            let client = options(&config).await?.connect(servers).await?;
            let mut jetstream = jetstream::new(client.clone());
            jetstream.set_timeout(CALL_TIMEOUT);
            let this = Self { config, jetstream, client, stores: Mutex::default() };
            this.stores()
                .await
                .map_err(|error| format!("{error}; is JetStream on (`nats-server -js`)?"))?;
            Ok(this)
        };
        connect.await.map_err(Error::Fleet)
    }

    pub(super) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Makes whichever of them the server lacks, unless that was done since the last [`Self::trouble`].
    pub(super) async fn stores(&self) -> Result<Arc<Stores>> {
        if !self.is_connected() {
            return Err("NATS is down".into());
        } else if let Some(stores) = self.stores.lock().clone() {
            return Ok(stores);
        }
        let (js, FleetConfig { name, replicas, lifetime, .. }) = (&self.jetstream, &self.config);
        let (num_replicas, max_age) = (*replicas, *lifetime);
        let work = js.get_or_create_stream(stream::Config {
            name: format!("{name}-work"),
            subjects: vec![format!("{name}.work.>")],
            retention: RetentionPolicy::WorkQueue,
            num_replicas,
            max_age,
            ..Default::default()
        });
        let (work, bucket) = (work.await?, format!("{name}-inputs"));
        let inputs = match js.get_object_store(&bucket).await {
            Ok(inputs) => inputs,
            Err(_) => {
                js.create_object_store(object_store::Config {
                    bucket,
                    num_replicas,
                    max_age,
                    ..Default::default()
                })
                .await?
            }
        };
        let bucket = format!("{name}-records");
        // This is the stream behind a bucket. `create_key_value` cannot read what a 2.9 server says of its account.
        let behind_bucket = stream::Config {
            name: format!("KV_{bucket}"),
            subjects: vec![format!("$KV.{bucket}.>")],
            max_messages_per_subject: 1,
            num_replicas,
            max_age,
            ..Default::default()
        };
        js.get_or_create_stream(behind_bucket).await?;
        let records = js.get_key_value(bucket).await?;
        Ok(self.stores.lock().insert(Arc::new(Stores { work, inputs, records })).clone())
    }

    /// Reports a failed call. The server may have come back without its streams.
    pub(super) fn trouble(&self, error: &async_nats::Error) {
        if self.stores.lock().take().is_some() && self.is_connected() {
            tracing::warn!(%error, "a call to NATS failed, and will be tried again");
        }
    }

    /// The start of the subjects in one work queue.
    pub(super) fn queue(&self, priority: Priority, circuit: CircuitId) -> String {
        format!("{}.work.{}.{circuit}", self.config.name, format!("{priority:?}").to_lowercase())
    }

    /// Nothing depends on its arrival but speed.
    pub(super) async fn announce(&self, subject: &str, payload: Vec<u8>) {
        if self.is_connected() {
            self.client
                .publish(format!("{}.{subject}", self.config.name), payload.into())
                .await
                .ok();
        }
    }

    pub(super) async fn say(&self, subject: &str, message: &impl Serialize) {
        self.announce(subject, messages::encode(message)).await;
    }

    pub(super) async fn listen(&self, subject: &str) -> Result<Subscriber, Error> {
        let subscriber = self.client.subscribe(format!("{}.{subject}", self.config.name)).await;
        subscriber.map_err(|error| Error::Fleet(error.into()))
    }

    /// A word that no other call, on any host, returns.
    pub(super) fn unique_word(&self) -> String {
        self.client.new_inbox().rsplit('.').next().unwrap_or_default().into()
    }

    pub(super) async fn flush(&self) {
        tokio::time::timeout(CALL_TIMEOUT, self.client.flush()).await.ok();
    }
}

async fn options(config: &FleetConfig) -> Result<ConnectOptions> {
    let mut options = ConnectOptions::new().name("cuzk").ping_interval(PING_INTERVAL);
    options =
        options.request_timeout(Some(CALL_TIMEOUT)).event_callback(async |event| match event {
            Event::Connected => tracing::info!("connected to NATS"),
            Event::Disconnected => tracing::warn!("NATS is down; accepted jobs wait for it"),
            other => tracing::debug!(%other, "NATS"),
        });
    if let Some((user, password)) = config.user.clone() {
        options = options.user_and_password(user, password);
    }
    if let Some(token) = config.token.clone() {
        options = options.token(token);
    }
    if let Some(path) = &config.credentials {
        options = options
            .credentials_file(path)
            .await
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }
    if let Some(ca) = config.ca.clone() {
        options = options.add_root_certificates(ca).require_tls(true);
    }
    if let Some((certificate, key)) = config.identity.clone() {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    Ok(options)
}

impl Stores {
    /// A task's record unless it is unreadable, and its revision, which is 0 if there is none.
    pub(super) async fn record(&self, name: &str) -> Result<(Option<Record>, u64)> {
        let entry = self.records.entry(name).await?;
        Ok(entry.map_or((None, 0), |entry| (messages::decode(&entry.value).ok(), entry.revision)))
    }

    pub(super) async fn put_record(&self, name: &str, record: &Record) -> Result<()> {
        Ok(self.records.put(name, messages::encode(record).into()).await.map(drop)?)
    }

    /// `None` if it has expired or been withdrawn.
    pub(super) async fn input(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut object = match self.inputs.get(name).await {
            Err(error) if error.kind() == object_store::GetErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut bytes = Vec::with_capacity(object.info().size.min(crate::MESSAGE_LIMIT) + 1);
        // If its chunks are purged meanwhile, a read would wait for ever.
        while tokio::time::timeout(CALL_TIMEOUT, object.read_buf(&mut bytes)).await?? > 0 {}
        Ok(Some(bytes))
    }

    /// If this fails, the input expires.
    pub(super) async fn delete_input(&self, name: &str) {
        self.inputs.delete(name).await.ok();
    }

    pub(super) async fn put_input(&self, name: &str, mut bytes: &[u8]) -> Result<()> {
        Ok(tokio::time::timeout(TRANSFER_TIMEOUT, self.inputs.put(name, &mut bytes))
            .await?
            .map(drop)?)
    }
}
