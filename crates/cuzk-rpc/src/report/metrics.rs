//! Prometheus metrics. docs/monitoring.md lists them.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use cuzk_core::Lane;
use cuzk_filecoin::Status;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, Result, TextEncoder};

use super::readiness::{lacks_key, unreadiness};
use super::status::{all_devices, held_bytes, queue};
use crate::counters::kind_label;
use crate::jobs::Jobs;
use crate::wire::convert::kinds;
use crate::wire::devices::{DRAINED, DeviceReport, IN_SERVICE};

/// The metrics of a daemon whose devices are not open yet, in Prometheus's text format.
pub(crate) fn while_starting(build: &str) -> Result<String> {
    TextEncoder::new().encode_to_string(&process_families(false, build)?)
}

fn process_families(is_ready: bool, build: &str) -> Result<Vec<MetricFamily>> {
    let version = [build.to_owned()];
    Ok([
        family("cuzk_ready", "1 while /readyz answers 200.", [], [([], is_ready.into())])?,
        family("cuzk_build_info", "Always 1.", ["version"], [(version, 1)])?,
    ]
    .concat())
}

/// All of a daemon's metrics, in Prometheus's text format. `waiting` counts a lane's calls that have no job yet.
pub(crate) fn text(jobs: &Jobs, waiting: impl Fn(Lane) -> usize) -> Result<String> {
    let (metrics, status, workers) = (&jobs.counters, &jobs.service.status(), jobs.workers());
    let slots = status.workers + workers.iter().flatten().map(|one| one.slots).sum::<usize>();
    let (mut families, (completed, failed)) = (metrics.registry.gather(), metrics.totals());
    let [pending, running] =
        [0, 1].map(|state| kinds().map(|kind| u64::from(queue(status, kind)[state])).iter().sum());
    let follows_crash = jobs.running_mark.get().is_some_and(|mark| mark.was_left_behind);
    let dev_keys =
        status.allows_dev_keys || workers.iter().flatten().any(|one| one.allows_dev_keys);
    let is_drained = jobs.is_drained.load(Ordering::SeqCst);
    for (name, help, value) in [
        ("cuzk_proofs_completed_total", "Verified proofs of all kinds.", completed),
        ("cuzk_proofs_failed_total", "Jobs of all kinds that ended in an error.", failed),
        ("cuzk_uptime_seconds", "The time since the start.", metrics.uptime().as_secs()),
        ("cuzk_queue_depth", "Jobs whose proving has not begun.", pending),
        ("cuzk_running_jobs", "Jobs that are being proved.", running),
        ("cuzk_gpu_workers", "Partitions that the devices work on at once.", slots as u64),
        ("cuzk_memory_budget_bytes", "The most host memory to hold.", status.budget.bytes),
        ("cuzk_pool_bytes", "Host buffers, idle or in use.", status.pool_bytes),
        ("cuzk_last_exit_unclean", "1 if the last daemon crashed or failed.", follows_crash.into()),
        ("cuzk_dev_keys_allowed", "1 if keys need not be Filecoin's.", dev_keys.into()),
        ("cuzk_drained", "1 while an operator keeps sealing away.", is_drained.into()),
    ] {
        families.extend(family(name, help, [], [([], value)])?);
    }
    families.extend(process_families(unreadiness(jobs).is_none(), &jobs.config.build)?);
    let oldest = kinds().map(|kind| {
        let of_kind = status.engine.jobs.iter().filter(|job| job.terms.key.kind == kind);
        (
            [kind_label(kind)],
            of_kind.map(|job| job.submitted.elapsed().as_secs()).max().unwrap_or(0),
        )
    });
    families.extend(family(
        "cuzk_oldest_job_age_seconds",
        "Of the unfinished jobs, or 0.",
        ["proof_kind"],
        oldest,
    )?);
    families.extend(key_families(jobs, status)?);
    families.extend(memory_families(status)?);
    families.extend(device_families(&all_devices(jobs, status))?);
    let lanes = [
        (Lane::Background, "background"),
        (Lane::Deadline, "deadline"),
        (Lane::Express, "express"),
    ];
    let waiting = lanes.map(|(lane, label)| ([label.to_owned()], waiting(lane) as u64));
    families.extend(family(
        "cuzk_waiting_calls",
        "Calls whose jobs have not been queued yet.",
        ["lane"],
        waiting,
    )?);
    let dropped = metrics.dropped_lines.as_ref().map(|count| ([], count()));
    families.extend(family(
        "cuzk_log_lines_dropped_total",
        "Lines that the log's reader was too slow for.",
        [],
        dropped,
    )?);
    let live = workers.map(|workers| ([], workers.len() as u64));
    families.extend(family("cuzk_fleet_workers", "A front's live workers.", [], live)?);
    TextEncoder::new().encode_to_string(&families)
}

/// One metric with its present values. It is a counter if its name ends in `_total`.
fn family<const N: usize>(
    name: &str,
    help: &str,
    labels: [&str; N],
    series: impl IntoIterator<Item = ([String; N], u64)>,
) -> Result<Vec<MetricFamily>> {
    let (registry, options, series) = (Registry::new(), Opts::new(name, help), series.into_iter());
    if name.ends_with("_total") {
        let counter = IntCounterVec::new(options, &labels)?;
        series.for_each(|(labels, value)| counter.with_label_values(&labels).inc_by(value));
        registry.register(Box::new(counter))?;
    } else {
        let gauge = GaugeVec::new(options, &labels)?;
        series.for_each(|(labels, value)| gauge.with_label_values(&labels).set(value as f64));
        registry.register(Box::new(gauge))?;
    }
    Ok(registry.gather())
}

fn key_families(jobs: &Jobs, status: &Status) -> Result<Vec<MetricFamily>> {
    let mut expected = jobs.vanished_keys.lock().clone();
    expected.extend(&*jobs.preload.borrow());
    let unusable = expected.into_iter().map(|one| ([one.to_string()], lacks_key(jobs, one).into()));
    let own = status.places.iter().filter(|place| place.is_set_aside);
    let remote = jobs.workers().into_iter().flatten().flat_map(|one| one.set_aside);
    let aside = BTreeSet::from_iter(own.map(|place| place.circuit.to_string()).chain(remote));
    Ok([
        family(
            "cuzk_key_unusable",
            "1 if a key is bad or gone, or no worker has it.",
            ["circuit"],
            unusable,
        )?,
        family(
            "cuzk_derived_key_set_aside",
            "1 while the original key is used in its place.",
            ["circuit"],
            aside.into_iter().map(|circuit| ([circuit], 1)),
        )?,
    ]
    .concat())
}

fn memory_families(status: &Status) -> Result<Vec<MetricFamily>> {
    let memory = status.engine.memory;
    let uses =
        [("requests", memory.requests), ("keys", memory.keys), ("partitions", memory.partitions)];
    let reserved = uses.map(|(name, bytes)| ([name.to_owned()], bytes));
    let keys = status.engine.keys.iter().flat_map(|key| {
        held_bytes(status, key)
            .into_iter()
            .map(|(place, bytes)| ([key.key.to_string(), place], bytes))
    });
    Ok([
        family("cuzk_memory_reserved_bytes", "Host memory in use.", ["use"], reserved)?,
        family(
            "cuzk_key_bytes",
            "Keys on a device or in host memory.",
            ["circuit", "place"],
            keys,
        )?,
    ]
    .concat())
}

fn device_families(devices: &[DeviceReport]) -> Result<Vec<MetricFamily>> {
    let of_each = |name, help, value: fn(&DeviceReport) -> Option<u64>| {
        let series = devices.iter().filter_map(|one| Some(([one.device.clone()], value(one)?)));
        family(name, help, ["device"], series)
    };
    Ok([
        of_each("cuzk_device_in_service", "1 if the device gets work.", |one| {
            Some((one.health == IN_SERVICE).into())
        })?,
        of_each("cuzk_device_drained", "1 while an operator keeps work away.", |one| {
            Some((one.health == DRAINED).into())
        })?,
        of_each("cuzk_device_faults_total", "Invalid proofs, errors and hangs.", |one| {
            Some(one.faults)
        })?,
        of_each("cuzk_device_partitions_total", "Verified partitions.", |one| {
            Some(one.partitions_proved)
        })?,
        of_each("cuzk_device_memory_bytes", "All of a card's memory.", |one| one.total_bytes)?,
        of_each("cuzk_device_free_bytes", "What no program uses of it.", |one| one.free_bytes)?,
        of_each("cuzk_device_link_bytes_total", "Copies between the host and a card.", |one| {
            one.link_bytes
        })?,
        of_each("cuzk_device_disk_bytes_total", "Reads of key files for a card.", |one| {
            one.disk_bytes
        })?,
    ]
    .concat())
}
