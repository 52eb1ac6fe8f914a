//! The state as a [`Status`].

use super::Scheduler;
use super::state::{Availability, HostCopy, Step};
use crate::{DeviceStatus, Health, Job, JobId, JobStatus, KeyStatus, Status};

impl<J: Job> Scheduler<J> {
    pub(crate) fn status(&self) -> Status<J::Key> {
        let order = self.order(|key| self.is_placed(key));
        Status {
            jobs: order.into_iter().map(|id| self.job_status(id)).collect(),
            devices: (0..self.devices.len()).map(|device| self.device_status(device)).collect(),
            keys: self.keys.keys().filter_map(|&key| self.key_status(key)).collect(),
            memory: self.memory(),
        }
    }

    fn job_status(&self, id: JobId) -> JobStatus<J::Key> {
        let entry = &self.jobs[&id];
        JobStatus {
            id,
            terms: entry.of.terms.clone(),
            submitted: entry.submitted,
            started: entry.started.is_some(),
            partitions: entry.plan().map_or(0, |plan| plan.partitions),
            done: entry.done(),
        }
    }

    fn device_status(&self, index: usize) -> DeviceStatus {
        let station = &self.devices[index];
        let mut running =
            Vec::from_iter(self.in_flight.values().filter_map(|flight| match flight.step {
                Step::Proving { device, since, .. } if device == index => Some((since, flight.job)),
                _ => None,
            }));
        running.sort();
        DeviceStatus {
            health: match &station.service {
                Availability::InService => Health::InService,
                Availability::RestingUntil(_) => Health::Resting,
                Availability::Lost(reason) => Health::Lost(reason.clone()),
            },
            faults: station.faults,
            proved: station.proved,
            jobs: running.into_iter().map(|(_, job)| job).collect(),
        }
    }

    fn key_status(&self, key: J::Key) -> Option<KeyStatus<J::Key>> {
        let (state, devices) = (&self.keys[&key], 0..self.devices.len());
        Some(KeyStatus {
            key,
            sizes: state.sizes?,
            devices: devices.filter(|&device| self.devices[device].has_loaded(key)).collect(),
            on_host: state.copy == HostCopy::Present,
            jobs: self.jobs_of(key).count(),
        })
    }
}
