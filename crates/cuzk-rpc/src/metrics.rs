//! Prometheus metrics. docs/monitoring.md lists them.

use std::time::{Duration, Instant};

use cuzk_core::Lane;
use cuzk_filecoin::{Error, Kind, Status, Times};
use prometheus::proto::MetricFamily;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, Result,
    TextEncoder, exponential_buckets,
};

use crate::admission::Admission;
use crate::convert::{kind_name, kinds};
use crate::devices::{self, DeviceReport, IN_SERVICE};
use crate::jobs::Jobs;
use crate::readiness::unreadiness;
use crate::refusal::Reason;
use crate::status::{key_bytes, queue};

/// Says how many lines the log has dropped so far.
pub(crate) type DroppedLines = Box<dyn Fn() -> u64 + Send + Sync>;

/// What is counted as calls and jobs end. Everything else is read from the status at each scrape.
pub(crate) struct Metrics {
    started: Instant,
    registry: Registry,
    completed: IntCounterVec,
    failed: IntCounterVec,
    refusals: IntCounterVec,
    given_up: IntCounterVec,
    pub(crate) abandoned: IntCounter,
    dropped_lines: Option<DroppedLines>,
    durations: HistogramVec,
    stages: HistogramVec,
}

fn kind_label(kind: Kind) -> String {
    kind_name(kind).replace('-', "_")
}

impl Metrics {
    pub(crate) fn new(dropped_lines: Option<DroppedLines>) -> Result<Self> {
        let registry = Registry::new();
        let labelled = |name: &str, help: &str, labels: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let counter = |name, help| labelled(name, help, &["proof_kind"]);
        let abandoned =
            IntCounter::new("cuzk_jobs_abandoned_total", "Jobs stopped for lack of callers.")?;
        registry.register(Box::new(abandoned.clone()))?;
        let histogram = |name: &str, help: &str, labels| {
            let options =
                HistogramOpts::new(name, help).buckets(exponential_buckets(1.0 / 1024.0, 2.0, 21)?);
            let histogram = HistogramVec::new(options, labels)?;
            registry.register(Box::new(histogram.clone())).map(|()| histogram)
        };
        let this = Self {
            started: Instant::now(),
            completed: counter("cuzk_proofs_completed", "Verified proofs.")?,
            failed: counter("cuzk_proofs_failed", "Jobs that ended in an error.")?,
            refusals: labelled(
                "cuzk_refusals_total",
                "Calls turned away.",
                &["proof_kind", "reason"],
            )?,
            given_up: counter(
                "cuzk_calls_given_up_total",
                "Prove calls that timed out or hung up.",
            )?,
            abandoned,
            dropped_lines,
            durations: histogram(
                "cuzk_proof_duration_seconds",
                "From request to verified proof.",
                &["proof_kind"],
            )?,
            stages: histogram(
                "cuzk_stage_duration_seconds",
                "A proof's time in a stage, summed over its partitions.",
                &["proof_kind", "stage"],
            )?,
            registry,
        };
        // A series that is there from the start shows its first increase.
        for label in kinds().map(kind_label) {
            this.completed.with_label_values(&[&label]);
            this.failed.with_label_values(&[&label]);
            this.durations.with_label_values(&[&label]);
            this.given_up.with_label_values(&[&label]);
            for reason in Reason::ALL {
                this.refusals.with_label_values(&[&label[..], reason.label()]);
            }
        }
        Ok(this)
    }

    pub(crate) fn count_proof(&self, kind: Kind, times: &Times) {
        let label = kind_label(kind);
        self.completed.with_label_values(&[&label]).inc();
        self.durations.with_label_values(&[&label]).observe(times.total.as_secs_f64());
        for (stage, time) in times.stages() {
            let stage = stage.to_lowercase().replace(' ', "_");
            self.stages.with_label_values(&[&label, &stage]).observe(time.as_secs_f64());
        }
    }

    /// Says whether it counted. A job that is cancelled, or cannot be proved for now, has not failed.
    pub(crate) fn count_failure(&self, kind: Kind, error: &Error) -> bool {
        let has_failed =
            !matches!(error, Error::Cancelled | Error::Overloaded(_) | Error::Unavailable(_));
        self.failed.with_label_values(&[kind_label(kind)]).inc_by(has_failed.into());
        has_failed
    }

    /// `kind` is `None` if the call has not said it.
    pub(crate) fn count_refusal(&self, kind: Option<Kind>, reason: Reason) {
        let label = kind.map_or("unknown".into(), kind_label);
        self.refusals.with_label_values(&[&label[..], reason.label()]).inc();
    }

    pub(crate) fn count_given_up(&self, kind: Kind) {
        self.given_up.with_label_values(&[kind_label(kind)]).inc();
    }

    /// The completed and the failed jobs of all kinds.
    pub(crate) fn totals(&self) -> (u64, u64) {
        let total = |counter: &IntCounterVec| {
            kinds().map(|kind| counter.with_label_values(&[kind_label(kind)]).get()).iter().sum()
        };
        (total(&self.completed), total(&self.failed))
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}

/// The metrics of a daemon whose devices are not open yet, in Prometheus's text format.
pub(crate) fn while_starting() -> Result<String> {
    TextEncoder::new().encode_to_string(&process_families(false)?)
}

fn process_families(is_ready: bool) -> Result<Vec<MetricFamily>> {
    let version = [env!("CARGO_PKG_VERSION").to_owned()];
    Ok([
        family("cuzk_ready", "1 while /readyz answers 200.", [], [([], is_ready.into())])?,
        family("cuzk_build_info", "Always 1.", ["version"], [(version, 1)])?,
    ]
    .concat())
}

/// All of a daemon's metrics, in Prometheus's text format.
pub(crate) fn text(jobs: &Jobs, admission: &Admission) -> Result<String> {
    let (metrics, status, workers) = (&jobs.metrics, &jobs.service.status(), jobs.workers());
    let slots = status.workers + workers.iter().flatten().map(|one| one.slots).sum::<usize>();
    let (mut families, (completed, failed)) = (metrics.registry.gather(), metrics.totals());
    let [pending, running] =
        [0, 1].map(|state| kinds().map(|kind| u64::from(queue(status, kind)[state])).iter().sum());
    for (name, help, value) in [
        ("cuzk_proofs_completed_total", "Verified proofs of all kinds.", completed),
        ("cuzk_proofs_failed_total", "Jobs of all kinds that ended in an error.", failed),
        ("cuzk_uptime_seconds", "The time since the start.", metrics.uptime().as_secs()),
        ("cuzk_queue_depth", "Jobs whose proving has not begun.", pending),
        ("cuzk_running_jobs", "Jobs that are being proved.", running),
        ("cuzk_gpu_workers", "Partitions that the devices work on at once.", slots as u64),
        ("cuzk_memory_budget_bytes", "The most host memory to hold.", status.budget.bytes),
        ("cuzk_pool_bytes", "Host buffers, idle or in use.", status.pool_bytes),
    ] {
        families.extend(family(name, help, [], [([], value)])?);
    }
    families.extend(process_families(unreadiness(jobs).is_none())?);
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
    families.extend(memory_families(status)?);
    families.extend(device_families(&devices::all(jobs, status))?);
    let lanes = [
        (Lane::Background, "background"),
        (Lane::Deadline, "deadline"),
        (Lane::Express, "express"),
    ];
    let waiting = lanes.map(|(lane, label)| ([label.to_owned()], admission.calls(lane) as u64));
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

fn memory_families(status: &Status) -> Result<Vec<MetricFamily>> {
    let memory = status.engine.memory;
    let uses =
        [("requests", memory.requests), ("keys", memory.keys), ("partitions", memory.partitions)];
    let reserved = uses.map(|(name, bytes)| ([name.to_owned()], bytes));
    let keys = status.engine.keys.iter().flat_map(|key| {
        let places = key.devices.iter().map(|&device| devices::label(status, device));
        let places = places.chain(key.on_host.then(|| "host".into()));
        places.map(|place| ([key.key.to_string(), place], key_bytes(key)))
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
