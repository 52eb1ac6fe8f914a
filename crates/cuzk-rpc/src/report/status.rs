//! The daemon's state, as a gRPC message and as JSON.

use std::collections::BTreeMap;
use std::time::Instant;

use cuzk_core::KeyStatus;
use cuzk_filecoin::internal::KeyPlace;
use cuzk_filecoin::{CircuitId, Kind, Status};
use serde_json::{Value, json};

use crate::jobs::Jobs;
use crate::proto::srs_status::Tier;
use crate::proto::{GetStatusResponse, GpuStatus, QueueStatus, SrsStatus};
use crate::report::readiness::unreadiness;
use crate::wire::convert::{kind_name, kinds};
use crate::wire::devices::{self, DeviceReport};
use crate::wire::job_id::JobId;

type Key = KeyStatus<CircuitId>;

fn tier(key: &Key) -> Tier {
    match (key.devices.is_empty(), key.on_host) {
        (false, _) => Tier::Hot,
        (true, true) => Tier::Warm,
        (true, false) => Tier::Cold,
    }
}

fn place_of<'a>(status: &'a Status, key: &Key) -> Option<&'a KeyPlace> {
    status.places.iter().find(|place| place.circuit == key.key)
}

/// The size of a key. A front has only its verifying key.
fn key_bytes(status: &Status, key: &Key) -> u64 {
    place_of(status, key).map_or(key.sizes.host, |place| place.bytes)
}

/// What a key takes of each device, by its label, and of the `host`.
pub(crate) fn held_bytes(status: &Status, key: &Key) -> Vec<(String, u64)> {
    let label = |device| devices::label(status, device);
    let Some(place) = place_of(status, key) else {
        return key.devices.iter().map(|&device| (label(device), key.sizes.host)).collect();
    };
    let on_devices = place.on_devices.iter().map(|&(device, bytes)| (label(device), bytes));
    on_devices
        .chain((place.pinned_bytes > 0).then(|| ("host".into(), place.pinned_bytes)))
        .collect()
}

/// A daemon's own devices, and then those of its workers, as `WORKER/DEVICE`.
pub(crate) fn all_devices(jobs: &Jobs, status: &Status) -> Vec<DeviceReport> {
    let remote = jobs.workers().unwrap_or_default().into_iter().flat_map(|heartbeat| {
        let named = move |one: DeviceReport| DeviceReport {
            device: format!("{}/{}", heartbeat.worker, one.device),
            ..one
        };
        heartbeat.devices.into_iter().map(named)
    });
    devices::own(status).into_iter().chain(remote).collect()
}

/// The caller's name for a job. One that the service has made itself has none.
fn request_id(tag: Option<u128>, label: &str) -> &str {
    tag.map_or("", |_| label)
}

/// The jobs of a kind that wait, and those whose proving has begun.
pub(crate) fn queue(status: &Status, kind: Kind) -> [u32; 2] {
    let of_kind = || status.engine.jobs.iter().filter(|job| job.terms.key.kind == kind);
    [false, true].map(|started| of_kind().filter(|job| job.started == started).count() as u32)
}

/// A front numbers its workers' cards itself, and adds where each is to its name.
fn cards(jobs: &Jobs, status: &Status) -> Vec<GpuStatus> {
    let cards = all_devices(jobs, status).into_iter().filter(|device| device.uuid.is_some());
    Vec::from_iter(cards.zip(0..).map(|(card, index)| GpuStatus {
        ordinal: card.device.parse().unwrap_or(index),
        name: if jobs.fleet.is_some() {
            format!("{} ({})", card.name, card.device)
        } else {
            card.name
        },
        vram_total_bytes: card.total_bytes.unwrap_or(0),
        vram_free_bytes: card.free_bytes.unwrap_or(0),
        current_job_id: card.job.unwrap_or_default(),
        current_proof_kind: card.kind.unwrap_or_default(),
    }))
}

pub(crate) fn message(jobs: &Jobs) -> GetStatusResponse {
    let (status, (completed, failed)) = (&jobs.service.status(), jobs.counters.totals());
    GetStatusResponse {
        gpus: cards(jobs, status),
        loaded_srs: Vec::from_iter(status.engine.keys.iter().map(|key| SrsStatus {
            circuit_id: key.key.to_string(),
            tier: tier(key).into(),
            size_bytes: key_bytes(status, key),
            ref_count: key.jobs as u32,
        })),
        queues: Vec::from_iter(kinds().map(|kind| {
            let [pending, in_progress] = queue(status, kind);
            QueueStatus { proof_kind: kind_name(kind).into(), pending, in_progress }
        })),
        total_proofs_completed: completed,
        total_proofs_failed: failed,
        uptime_seconds: jobs.counters.uptime().as_secs(),
        pinned_memory_bytes: status.pinned_bytes,
        pinned_memory_limit_bytes: if status.cards.is_empty() { 0 } else { status.budget.bytes },
    }
}

pub(crate) fn json(jobs: &Jobs) -> Value {
    let (status, (completed, failed)) = (&jobs.service.status(), jobs.counters.totals());
    let (engine, labels) = (&status.engine, |device: &usize| devices::label(status, *device));
    json!({
        "host": rustix::system::uname().nodename().to_string_lossy(),
        "version": jobs.config.build,
        "state": unreadiness(jobs).unwrap_or("ready".into()),
        "allows_dev_keys": status.allows_dev_keys,
        "uptime_seconds": jobs.counters.uptime().as_secs(),
        "completed": completed,
        "failed": failed,
        "devices": all_devices(jobs, status),
        "workers": jobs.workers().map(|workers| Vec::from_iter(workers.iter().map(|one| json!({
            "worker": one.worker,
            "circuits": one.circuits,
            "resident": one.resident,
            "derived": one.derived,
            "partitions": one.tasks.len(),
        })))),
        "queues": kinds().map(|kind| {
            let [pending, in_progress] = queue(status, kind);
            json!({"kind": kind_name(kind), "pending": pending, "in_progress": in_progress})
        }),
        "jobs": Vec::from_iter(engine.jobs.iter().map(|job| json!({
            "id": JobId::or_label(job.terms.tag, &job.terms.label),
            "request_id": request_id(job.terms.tag, &job.terms.label),
            "miner": job.terms.tag.map(|_| job.terms.owner),
            "circuit": job.terms.key.to_string(),
            "priority": format!("{:?}", job.terms.priority).to_lowercase(),
            "age_seconds": job.submitted.elapsed().as_secs_f64(),
            "started": job.started,
            "partitions": job.partitions,
            "partitions_done": job.done,
        }))),
        "failures": Vec::from_iter(jobs.failures().iter().map(|failure| json!({
            "id": failure.job.id.to_string(),
            "request_id": failure.job.request_id,
            "miner": failure.job.miner,
            "kind": kind_name(failure.job.kind),
            "seconds_ago": failure.at.elapsed().as_secs_f64(),
            "cause": failure.cause,
        }))),
        "keys": Vec::from_iter(engine.keys.iter().map(|key| json!({
            "circuit": key.key.to_string(),
            "bytes": key_bytes(status, key),
            "devices": Vec::from_iter(key.devices.iter().map(labels)),
            "in_host_memory": key.on_host,
            "held_bytes": BTreeMap::from_iter(held_bytes(status, key)),
            "set_aside": place_of(status, key).is_some_and(|place| place.is_set_aside),
            "streams_from": place_of(status, key).and_then(|place| place.streaming).map(|source| source.to_string()),
            "derived": status.derived.contains(&key.key),
            "jobs": key.jobs,
        }))),
        "memory": {
            "budget_bytes": status.budget.bytes,
            "budget_source": status.budget.source,
            "requests_bytes": engine.memory.requests,
            "keys_bytes": engine.memory.keys,
            "partitions_bytes": engine.memory.partitions,
            "pool_bytes": status.pool_bytes,
        },
        "steps": steps_json(jobs, status),
    })
}

/// The timeline, with times in seconds before now.
fn steps_json(jobs: &Jobs, status: &Status) -> Vec<Value> {
    let (spans, now) = (jobs.service.timeline(), Instant::now());
    let ago = |then: Instant| (now - then).as_secs_f64();
    Vec::from_iter(spans.iter().map(|span| {
        json!({
            "job": JobId::or_label(span.tag, &span.label),
            "request_id": request_id(span.tag, &span.label),
            "circuit": span.key.to_string(),
            "stage": span.stage.to_string(),
            "partition": span.partition,
            "device": span.device.map(|device| devices::label(status, device)),
            "began_seconds_ago": ago(span.start),
            "ended_seconds_ago": span.end.map(ago),
        })
    }))
}
