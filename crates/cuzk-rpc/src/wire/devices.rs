//! Devices as statuses, metrics and a worker's heartbeats show them.

use cuzk_core::Health;
use cuzk_filecoin::Status;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::wire::convert::kind_name;
use crate::wire::job_id::JobId;

pub(crate) const IN_SERVICE: &str = "in service";
pub(crate) const DRAINED: &str = "drained";

/// One device. The fields after `name` that only a card has are empty for others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceReport {
    pub(crate) device: String,
    pub(crate) name: String,
    pub(crate) uuid: Option<String>,
    pub(crate) total_bytes: Option<u64>,
    pub(crate) free_bytes: Option<u64>,
    pub(crate) link_bytes: Option<u64>,
    pub(crate) disk_bytes: Option<u64>,
    pub(crate) health: String,
    #[serde(default)]
    pub(crate) kept_for_posts: bool,
    pub(crate) faults: u64,
    pub(crate) partitions_proved: u64,
    /// The id and the kind of the job that it has been proving longest.
    pub(crate) job: Option<String>,
    pub(crate) kind: Option<String>,
}

/// A card's CUDA ordinal, `cpu`, or for a front's one device, `fleet`.
pub(crate) fn label(status: &Status, device: usize) -> String {
    match status.cards.get(device) {
        Some(card) => card.info.ordinal.to_string(),
        None if status.is_front => "fleet".into(),
        None => "cpu".into(),
    }
}

/// A service's own devices, and then the cards that it misses.
pub(crate) fn own(status: &Status) -> Vec<DeviceReport> {
    let open = status.engine.devices.iter().enumerate().map(|(index, device)| {
        let current = status.engine.jobs.iter().find(|job| Some(&job.id) == device.jobs.first());
        let (card, other) =
            (status.cards.get(index), if status.is_front { "All workers" } else { "CPU" });
        DeviceReport {
            device: label(status, index),
            name: card.map_or(other, |card| &card.info.name).into(),
            uuid: card.map(|card| card.info.uuid.clone()),
            total_bytes: card.map(|card| card.info.total_bytes as u64),
            free_bytes: card.map(|card| card.free_bytes),
            link_bytes: card.map(|card| card.traffic.link_bytes),
            disk_bytes: card.map(|card| card.traffic.disk_bytes),
            health: match &device.health {
                Health::InService => IN_SERVICE.into(),
                Health::Lost(reason) => format!("lost: {reason}"),
                Health::Drained => DRAINED.into(),
                _ => "resting".into(),
            },
            kept_for_posts: device.is_kept,
            faults: device.faults + card.map_or(0, |card| card.earlier_faults),
            partitions_proved: device.proved,
            job: current.map(|job| JobId::or_label(job.terms.tag, &job.terms.label)),
            kind: current.map(|job| kind_name(job.terms.key.kind).into()),
        }
    });
    let missing = status.missing_cards.iter().map(|card| DeviceReport {
        device: card.clone(),
        health: "missing".into(),
        ..DeviceReport::default()
    });
    open.chain(missing).collect()
}

/// Fails if every device is lost.
pub(crate) fn check(status: &Status) -> Result<(), Error> {
    let losses = status.engine.devices.iter().map(|device| match &device.health {
        Health::Lost(reason) => Some(reason.as_str()),
        _ => None,
    });
    losses
        .collect::<Option<Vec<_>>>()
        .map_or(Ok(()), |reasons| Err(Error::NoDevice(reasons.join("; "))))
}
