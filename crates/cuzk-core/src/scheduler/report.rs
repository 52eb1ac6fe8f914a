//! The state as a [`Status`].

use super::Scheduler;
use super::state::HostCopy;
use crate::{DeviceStatus, Job, JobId, JobStatus, KeyStatus, Status};

impl<J: Job> Scheduler<J> {
    pub(crate) fn status(&self) -> Status<J::Key> {
        Status {
            jobs: self.service_order().into_iter().map(|id| self.job_status(id)).collect(),
            devices: (0..self.devices.len()).map(|device| self.device_status(device)).collect(),
            keys: self.keys.keys().filter_map(|&key| self.key_status(key)).collect(),
            memory: self.memory(),
        }
    }

    fn job_status(&self, id: JobId) -> JobStatus<J::Key> {
        let job = &self.jobs[&id];
        JobStatus {
            id,
            terms: job.terms().clone(),
            submitted: job.submitted,
            started: job.started.is_some(),
            partitions: job.plan().map_or(0, |plan| plan.partitions),
            done: job.verified_partitions(),
        }
    }

    fn device_status(&self, device: usize) -> DeviceStatus {
        let state = &self.devices[device];
        let mut running = Vec::new();
        for partition in self.in_flight.values() {
            if let Some(since) = partition.proving_since(device) {
                running.push((since, partition.job));
            }
        }
        running.sort();
        DeviceStatus {
            health: state.health(),
            is_kept: state.is_kept,
            faults: state.faults,
            proved: state.proved,
            jobs: running.into_iter().map(|(_, job)| job).collect(),
        }
    }

    /// A key's status, or `None` while it is being opened.
    fn key_status(&self, key: J::Key) -> Option<KeyStatus<J::Key>> {
        let state = &self.keys[&key];
        let has_key = |&device: &usize| self.devices[device].has_loaded(key);
        Some(KeyStatus {
            key,
            sizes: state.report.as_ref()?.sizes,
            devices: (0..self.devices.len()).filter(has_key).collect(),
            on_host: state.host_copy == HostCopy::Present,
            jobs: self.jobs_of(key).count(),
        })
    }
}
