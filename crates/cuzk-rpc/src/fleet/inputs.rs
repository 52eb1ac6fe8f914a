//! The object store that holds each task's input.
//!
//! Objects are written and removed here in the store's own format, and not by the client library. Its `put` hides
//! the subject of the chunks, so those of a failed upload would stay; and its `delete` writes, which a full store
//! refuses.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::object_store::{GetErrorKind, ObjectInfo, ObjectStore};
use async_nats::jetstream::stream::{LastRawMessageErrorKind, Stream};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_stream::StreamExt;

use super::streams::{input_capacity, inputs_bucket, remove};
use super::{CALL_TIMEOUT, FleetConfig, Result};

/// The size of an object's chunks. It is the client library's, and an eighth of what a server takes in a
/// message by default.
const CHUNK_BYTES: usize = 128 << 10;
/// An upper bound on the bytes that a server keeps with each chunk, and on those of an object's description.
const MESSAGE_OVERHEAD: usize = 1 << 10;

pub(super) struct Inputs {
    jetstream: Context,
    stream: Stream,
    objects: ObjectStore,
    bucket: String,
}

/// How full the store is, in bytes.
pub(super) struct Usage {
    pub(super) used: u64,
    pub(super) capacity: u64,
}

/// The most that an input of `len` bytes takes of the store.
pub(super) fn stored_bytes(len: usize) -> u64 {
    (len + (len.div_ceil(CHUNK_BYTES) + 1) * MESSAGE_OVERHEAD) as u64
}

impl Inputs {
    pub(super) async fn open(
        jetstream: &Context,
        stream: Stream,
        config: &FleetConfig,
    ) -> Result<Self> {
        let bucket = inputs_bucket(config);
        let objects = jetstream.get_object_store(&bucket).await?;
        Ok(Self { jetstream: jetstream.clone(), stream, objects, bucket })
    }

    fn chunk_subject(&self, id: &str) -> String {
        format!("$O.{}.C.{id}", self.bucket)
    }

    fn description_subject(&self, name: &str) -> String {
        format!("$O.{}.M.{}", self.bucket, URL_SAFE.encode(name))
    }

    pub(super) async fn usage(&self, config: &FleetConfig) -> Result<Usage> {
        let info = self.stream.get_info().await?;
        Ok(Usage { used: info.state.bytes, capacity: input_capacity(config, &info.config) })
    }

    /// Stores an object whose chunks have its name as their id. It fails soon after `stop` is set. After any
    /// failure, [`Self::delete`] removes what has been stored.
    pub(super) async fn put(&self, name: &str, bytes: &[u8], stop: &AtomicBool) -> Result<()> {
        let mut digest = Sha256::new();
        for chunk in bytes.chunks(CHUNK_BYTES) {
            if stop.load(Ordering::Relaxed) {
                return Err("the upload was stopped".into());
            }
            digest.update(chunk);
            self.jetstream.publish(self.chunk_subject(name), chunk.to_vec().into()).await?.await?;
        }
        let description = serde_json::json!({
            "name": name,
            "bucket": self.bucket,
            "nuid": name,
            "size": bytes.len(),
            "chunks": bytes.len().div_ceil(CHUNK_BYTES),
            "digest": format!("SHA-256={}", URL_SAFE.encode(digest.finalize())),
        });
        let subject = self.description_subject(name);
        self.jetstream.publish(subject, description.to_string().into()).await?.await?;
        Ok(())
    }

    /// Reads an object, or returns `None` if it has expired or been withdrawn.
    pub(super) async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut object = match self.objects.get(name).await {
            Err(error) if error.kind() == GetErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut bytes = Vec::with_capacity(object.info().size.min(crate::wire::MESSAGE_LIMIT) + 1);
        // If its chunks are removed meanwhile, a read would wait for ever.
        while timeout(CALL_TIMEOUT, object.read_buf(&mut bytes)).await?? > 0 {}
        Ok(Some(bytes))
    }

    /// Removes an object, whole or not. What this fails to remove is swept up or expires.
    pub(super) async fn delete(&self, name: &str) {
        self.try_delete(name).await.ok();
    }

    async fn try_delete(&self, name: &str) -> Result<()> {
        let mut id = name.to_owned();
        match self.stream.get_last_raw_message_by_subject(&self.description_subject(name)).await {
            Ok(description) => {
                // An object that the client library wrote has a random id for its chunks.
                id = serde_json::from_slice::<ObjectInfo>(&description.payload)?.nuid;
                remove(&self.jetstream, &self.stream, description.sequence).await?;
            }
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {}
            Err(error) => return Err(error.into()),
        }
        for sequence in self.sequences_of_chunks(&id).await? {
            remove(&self.jetstream, &self.stream, sequence).await?;
        }
        Ok(())
    }

    async fn sequences_of_chunks(&self, id: &str) -> Result<Vec<u64>> {
        let config = pull::Config {
            filter_subject: self.chunk_subject(id),
            headers_only: true,
            ack_policy: AckPolicy::None,
            inactive_threshold: CALL_TIMEOUT,
            ..Default::default()
        };
        let consumer = self.stream.create_consumer(config).await?;
        let count = consumer.cached_info().num_pending as usize;
        let mut sequences = Vec::new();
        if count > 0 {
            let mut chunks = consumer.fetch().max_messages(count).messages().await?;
            while let Some(chunk) = timeout(CALL_TIMEOUT, chunks.try_next()).await?? {
                sequences.push(chunk.info()?.stream_sequence);
            }
        }
        Ok(sequences)
    }

    /// How many chunks the store has under each id.
    pub(super) async fn chunk_counts(&self) -> Result<BTreeMap<String, usize>> {
        let mut subjects = self.stream.info_with_subjects(self.chunk_subject(">")).await?;
        let mut counts = BTreeMap::new();
        while let Some((subject, count)) = subjects.try_next().await? {
            counts.insert(subject.rsplit('.').next().unwrap_or_default().into(), count);
        }
        Ok(counts)
    }
}
