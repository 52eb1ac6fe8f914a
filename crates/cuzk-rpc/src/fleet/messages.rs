//! What fronts and workers say to each other. Each message is JSON with a `format` beside its own fields.

use std::collections::BTreeMap;
use std::time::Duration;

use cuzk_filecoin::{CircuitId, Request};
use cuzk_gpu::Timings;
use cuzk_gpu::internal::Stage;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::proto::SubmitProofRequest;
use crate::wire::devices::DeviceReport;
use crate::wire::job_id::JobId;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    body: T,
}

pub(super) fn encode(body: &impl Serialize) -> Vec<u8> {
    // These types are all maps with strings as keys, which always encode.
    serde_json::to_vec(&Versioned { format: FORMAT_VERSION, body }).unwrap_or_default()
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let unreadable = |error| format!("a message cannot be read: {error}");
    match serde_json::from_slice::<Header>(bytes).map_err(unreadable)?.format {
        FORMAT_VERSION => {
            Ok(serde_json::from_slice::<Versioned<T>>(bytes).map_err(unreadable)?.body)
        }
        other => {
            Err(format!("a message has format {other}, and this version reads {FORMAT_VERSION}"))
        }
    }
}

/// A partition in a work queue.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    /// The key of the task's [`Record`]: a hash of its input, and its partition's index.
    pub(super) name: String,
    /// The name of the task's `SubmitProofRequest` in the object store. Each upload has a name of its own, since two
    /// at once under one name would leave chunks that nothing refers to.
    pub(super) input: String,
    pub(super) partition: usize,
    /// A record with this revision is from an earlier attempt.
    pub(super) stale_revision: u64,
}

impl Task {
    /// The name of one upload of a task's input. `unique_id` has no `-`.
    pub(super) fn input_name(name: &str, unique_id: &str) -> String {
        format!("{name}-{unique_id}")
    }

    /// The name of the task that an input was uploaded for.
    pub(super) fn name_of_input(input: &str) -> Option<&str> {
        input.rsplit_once('-').map(|(name, _)| name)
    }
}

/// How far a partition has got.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) worker: String,
    #[serde(flatten)]
    pub(super) state: State,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(super) enum State {
    /// A worker is proving the partition. `starts` counts the workers that have begun it and not handed it back.
    Running { starts: u32 },
    Proved {
        #[serde(with = "hex")]
        proof: Vec<u8>,
        /// The time of each of [`SENT_STAGES`]. A reader takes as many as it knows.
        microseconds: Vec<u64>,
    },
    /// The worker has failed. If the failure `is_final`, no other worker would do better.
    Failed { cause: String, is_final: bool },
}

impl State {
    pub(super) fn proved(proof: Vec<u8>, timings: Timings) -> Self {
        let microseconds = SENT_STAGES.map(|stage| timings[stage].as_micros() as u64).into();
        Self::Proved { proof, microseconds }
    }
}

/// The stages whose times an answer carries. Their order is part of the message format.
const SENT_STAGES: [Stage; 8] = [
    Stage::Upload,
    Stage::LockWait,
    Stage::Matrices,
    Stage::Quotient,
    Stage::HMsm,
    Stage::WitnessMsms,
    Stage::Assembly,
    Stage::KeyStream,
];

/// The timings in a [`State::Proved`].
pub(super) fn timings(microseconds: Vec<u64>) -> Timings {
    let mut timings = Timings::default();
    for (stage, time) in SENT_STAGES.into_iter().zip(microseconds) {
        timings[stage] = Duration::from_micros(time);
    }
    timings
}

/// A message to every worker.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "notice", rename_all = "snake_case")]
pub(super) enum Notice {
    /// A task has been queued.
    Queued,
    /// Nobody waits for this task any more.
    Withdrawn { name: String },
    /// This worker's answers are no good, and it should leave the circuit to others for a while.
    Rest { worker: String, circuit: String },
    /// A front has started, and wants heartbeats.
    Roll,
}

/// What a worker says of itself, every few seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The worker's name: its host's name, a colon and its id.
    pub worker: String,
    /// The circuits whose partitions the worker takes.
    pub circuits: Vec<String>,
    /// For each circuit whose key did not open at the last try, why not. The worker may be trying again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub key_failures: BTreeMap<String, String>,
    /// The circuits whose key is on a device.
    pub resident: Vec<String>,
    /// The circuits whose key is open and derived.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derived: Vec<String>,
    /// The circuits whose derived key is set aside.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
    /// Whether it uses keys that are not Filecoin's too.
    #[serde(default)]
    pub allows_dev_keys: bool,
    /// How many partitions the worker's devices work on at once.
    pub slots: usize,
    /// The names of the tasks that the worker has under way.
    pub tasks: Vec<String>,
    /// The state of each of the worker's devices.
    pub devices: Vec<DeviceReport>,
}

impl Heartbeat {
    /// Whether the worker takes a circuit, and not only to try again at a key that has failed.
    pub(crate) fn can_prove(&self, circuit: CircuitId) -> bool {
        let name = circuit.to_string();
        self.circuits.contains(&name) && !self.key_failures.contains_key(&name)
    }
}

/// A task's input. The protocol has no field for a job's id, so that stands before the `request_id`, with a space.
pub(super) fn encode_share(mut share: Request) -> Vec<u8> {
    if let Some(tag) = share.tag {
        share.label = format!("{} {}", JobId(tag), share.label);
    }
    SubmitProofRequest::from(share).encode_to_vec()
}

pub(super) fn decode_share(input: &[u8]) -> super::Result<Request> {
    let mut share = Request::try_from(SubmitProofRequest::decode(input)?)?;
    if let Some((id, label)) = share.label.split_once(' ')
        && let Some(id) = JobId::parse(id)
    {
        (share.tag, share.label) = (Some(id.0), label.into());
    }
    Ok(share)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A running fleet is upgraded one process at a time, so these texts have to stay readable.
    #[test]
    fn the_first_format_reads_and_a_later_one_is_named() {
        let task =
            br#"{"format":1,"name":"ab-3","input":"ab-3-x","partition":3,"stale_revision":9}"#;
        assert_eq!(
            decode(task),
            Ok(Task {
                name: "ab-3".into(),
                input: "ab-3-x".into(),
                partition: 3,
                stale_revision: 9
            })
        );
        let proved = br#"{"format":1,"worker":"w","state":"proved","proof":"0aff","microseconds":[1,2,3,4,5,6,7,8]}"#;
        let state = State::proved(vec![10, 255], timings((1..=9).collect()));
        let record = Record { worker: "w".into(), state };
        assert_eq!(encode(&record), proved);
        assert_eq!(decode(proved), Ok(record));
        assert_eq!(timings((1..=7).collect()).compute(), Duration::from_micros(3 + 4 + 5 + 6));
        assert_eq!(decode(br#"{"format":1,"notice":"queued"}"#), Ok(Notice::Queued));
        assert!(decode::<Task>(br#"{"format":2}"#).unwrap_err().contains("format 2"));
    }
}
