//! Makes the fleet's three streams, each with a limit on its bytes, and gives their room back.
//!
//! The limits together must fit the server: once a server is full, it refuses every write, also those that would
//! end a job and so free its room. A server does not say how much it has, but it refuses a limit that is too large.

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, Stream};
use async_nats::jetstream::{Context, ErrorCode};
use serde::de::IgnoredAny;

use super::{FleetConfig, Result};

/// The stream of inputs is this many times as large as each of the other two.
const INPUT_SIZE_RATIO: i64 = 14;
/// A server without this much room for inputs is of no use.
const MIN_INPUT_BYTES: i64 = 64 << 10;
/// The error codes for a stream that is too large for a server, an account or a cluster.
const TOO_LARGE: [ErrorCode; 4] = [
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
    ErrorCode::INSUFFICIENT_RESOURCES,
    ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED,
    ErrorCode::CLUSTER_NO_PEERS,
];

pub(super) struct Streams {
    pub(super) work: Stream,
    /// The stream behind the object store [`inputs_bucket`].
    pub(super) inputs: Stream,
    /// The stream behind the key-value bucket [`records_bucket`].
    pub(super) records: Stream,
}

pub(super) fn inputs_bucket(config: &FleetConfig) -> String {
    format!("{}-inputs", config.name)
}

pub(super) fn records_bucket(config: &FleetConfig) -> String {
    format!("{}-records", config.name)
}

/// The inputs' part of the configured limit.
fn configured_input_bytes(config: &FleetConfig) -> i64 {
    let limit = i64::try_from(config.store_limit).unwrap_or(i64::MAX);
    (limit / (INPUT_SIZE_RATIO + 2) * INPUT_SIZE_RATIO).max(MIN_INPUT_BYTES)
}

/// The most bytes that a stream of inputs may hold. If the stream has no limit, the configured one counts.
pub(super) fn input_capacity(config: &FleetConfig, inputs: &Config) -> u64 {
    let bytes =
        if inputs.max_bytes > 0 { inputs.max_bytes } else { configured_input_bytes(config) };
    bytes as u64
}

/// Opens the streams, and makes those that are missing, as large as the configuration and the server allow. Several
/// processes may do so at once.
pub(super) async fn open(jetstream: &Context, config: &FleetConfig) -> Result<Streams> {
    let mut input_bytes = configured_input_bytes(config);
    loop {
        let wanted = inputs_config(config, input_bytes);
        let error = match get_or_create(jetstream, wanted).await {
            Ok(inputs) => {
                let mut actual = inputs.cached_info().config.clone();
                input_bytes = input_bytes.min(input_capacity(config, &actual) as i64);
                let error =
                    match open_work_and_records(inputs, jetstream, config, input_bytes).await {
                        Ok(streams) => return Ok(streams),
                        Err(error) => error,
                    };
                if may_shrink(&error, input_bytes) && actual.max_bytes > 0 {
                    // The inputs have taken the room that the others need.
                    actual.max_bytes = smaller(input_bytes);
                    jetstream.update_stream(actual).await?;
                }
                error
            }
            Err(error) => error,
        };
        if error.kind() == CreateStreamErrorKind::JetStreamUnavailable {
            return Err(format!("{error}; is JetStream on (`nats-server -js`)?").into());
        }
        if !may_shrink(&error, input_bytes) {
            return Err(error.into());
        }
        input_bytes = smaller(input_bytes);
    }
}

/// Makes streams that are smaller than the configuration wants as large as it and the server allow. Those without a
/// limit keep none.
pub(super) async fn grow(jetstream: &Context, config: &FleetConfig) -> Result<()> {
    let Streams { work, inputs, records } = open(jetstream, config).await?;
    // The inputs come last, so that they never have to shrink again, which could drop some.
    let streams = [(work, INPUT_SIZE_RATIO), (records, INPUT_SIZE_RATIO), (inputs, 1)];
    let streams = streams.map(|(stream, ratio)| (stream.cached_info().config.clone(), ratio));
    let limited = || streams.iter().filter(|(stream, _)| stream.max_bytes > 0);
    let resize = async |input_bytes: i64| {
        for (stream, ratio) in limited() {
            let max_bytes = stream.max_bytes.max(input_bytes / ratio);
            jetstream.update_stream(Config { max_bytes, ..stream.clone() }).await?;
        }
        Ok::<_, CreateStreamError>(())
    };
    let is_growth = |bytes: i64| limited().any(|(stream, ratio)| bytes / ratio > stream.max_bytes);
    let mut input_bytes = configured_input_bytes(config);
    while is_growth(input_bytes) {
        let Err(error) = resize(input_bytes).await else {
            tracing::info!(input_bytes, "the fleet's streams have been made larger");
            break;
        };
        resize(0).await?;
        if !may_shrink(&error, input_bytes) {
            return Err(error.into());
        }
        input_bytes = smaller(input_bytes);
    }
    Ok(())
}

/// Removes a message, unless it is gone. A purge by subject would not do: a 2.9.10 server goes on counting the purged
/// bytes against its limit, until it refuses every write.
pub(super) async fn remove(jetstream: &Context, stream: &Stream, sequence: u64) -> Result<()> {
    let subject = format!("STREAM.MSG.DELETE.{}", stream.cached_info().config.name);
    // The client library's call would have the server overwrite the message first.
    let request = serde_json::json!({ "seq": sequence, "no_erase": true });
    jetstream.request::<_, _, IgnoredAny>(subject, &request).await?;
    Ok(())
}

/// The size to try after the server has refused `bytes`.
fn smaller(bytes: i64) -> i64 {
    bytes - bytes / 8
}

fn code_of(error: &CreateStreamError) -> Option<ErrorCode> {
    match error.kind() {
        CreateStreamErrorKind::JetStream(cause) => Some(cause.error_code()),
        _ => None,
    }
}

/// Whether smaller streams are worth a try after `error`.
fn may_shrink(error: &CreateStreamError, input_bytes: i64) -> bool {
    // A cluster has one code for every reason not to place a stream. Smaller streams do not make up for a peer that is
    // offline, and would stay small if it came back between two tries.
    let reasons = error.to_string();
    let lacks_only_a_peer =
        reasons.contains("peer offline") && !reasons.contains("insufficient storage");
    input_bytes > MIN_INPUT_BYTES
        && code_of(error).is_some_and(|code| TOO_LARGE.contains(&code))
        && !lacks_only_a_peer
}

async fn get_or_create(jetstream: &Context, config: Config) -> Result<Stream, CreateStreamError> {
    match jetstream.get_or_create_stream(config.clone()).await {
        // Another process has just made it, with another size.
        Err(error) if code_of(&error) == Some(ErrorCode::STREAM_NAME_EXIST) => {
            jetstream.get_or_create_stream(config).await
        }
        outcome => outcome,
    }
}

fn stream_config(config: &FleetConfig, name: String, max_bytes: i64) -> Config {
    Config {
        name,
        num_replicas: config.replicas,
        max_age: config.lifetime,
        max_bytes,
        ..Config::default()
    }
}

fn inputs_config(config: &FleetConfig, max_bytes: i64) -> Config {
    let bucket = inputs_bucket(config);
    Config {
        subjects: vec![format!("$O.{bucket}.C.>"), format!("$O.{bucket}.M.>")],
        discard: DiscardPolicy::New,
        allow_rollup: true,
        allow_direct: true,
        ..stream_config(config, format!("OBJ_{bucket}"), max_bytes)
    }
}

/// Opens or makes the two small streams, in proportion to `input_bytes`.
async fn open_work_and_records(
    inputs: Stream,
    jetstream: &Context,
    config: &FleetConfig,
    input_bytes: i64,
) -> Result<Streams, CreateStreamError> {
    let max_bytes = input_bytes / INPUT_SIZE_RATIO;
    let work = Config {
        subjects: vec![format!("{}.work.>", config.name)],
        retention: RetentionPolicy::WorkQueue,
        ..stream_config(config, format!("{}-work", config.name), max_bytes)
    };
    let bucket = records_bucket(config);
    // `create_key_value` would do, but it cannot read what a 2.9 server says of its account.
    let records = Config {
        subjects: vec![format!("$KV.{bucket}.>")],
        max_messages_per_subject: 1,
        ..stream_config(config, format!("KV_{bucket}"), max_bytes)
    };
    let work = get_or_create(jetstream, work).await?;
    let records = get_or_create(jetstream, records).await?;
    Ok(Streams { work, inputs, records })
}
