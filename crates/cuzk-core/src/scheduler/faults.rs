//! Which devices a job may use, and what follows when one fails.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{
    Availability, DeviceState, JobState, KeyState, MemoryShortage, Placement, Step,
};
use crate::task::Failed;
use crate::{Failure, Fault, Job, JobId};

/// How often a step is tried before faults end its job.
const ATTEMPTS: usize = 3;
/// The faults in a row that take a device out of service.
const FAULTS_BEFORE_REST: usize = 3;
/// A key's load may take this many times a device's patience.
const LOAD_PATIENCE: u32 = 15;
/// How many times a job tries a device that is short of memory.
const SHORTAGE_TRIES: u32 = 60;

impl<J: Job> Scheduler<J> {
    /// The room that a job's key needs, or 0 until that is known.
    fn room_needed(&self, entry: &JobState<J>) -> u64 {
        let sizes = self.keys.get(&entry.key()).map(KeyState::sizes).unwrap_or_default();
        let whole = sizes.device.saturating_add(sizes.working);
        if sizes.least > 0 { whole.min(sizes.least) } else { whole }
    }

    /// Whether a device is at a job's disposal, whatever its size.
    fn is_open_to(&self, entry: &JobState<J>, device: usize) -> bool {
        self.devices[device].in_service()
            && entry.of.terms.device.is_none_or(|only| only == device)
            && entry
                .fault_history
                .short_on
                .get(&device)
                .is_none_or(|shortage| shortage.retry.is_some())
    }

    fn is_usable_for(&self, entry: &JobState<J>, device: usize) -> bool {
        self.is_open_to(entry, device) && self.room_needed(entry) <= self.devices[device].room
    }

    fn has_failed_everywhere(&self, entry: &JobState<J>) -> bool {
        (0..self.devices.len()).all(|device| {
            entry.fault_history.failed_on.contains(&device) || !self.is_usable_for(entry, device)
        })
    }

    /// A job avoids the devices that have failed it, while there are others.
    pub(super) fn is_eligible(&self, entry: &JobState<J>, device: usize) -> bool {
        self.is_usable_for(entry, device)
            && (!entry.fault_history.failed_on.contains(&device)
                || self.has_failed_everywhere(entry))
    }

    fn check_devices(&self, entry: &JobState<J>) -> Result<(), Failed<J>> {
        let open = (0..self.devices.len()).filter(|&device| self.is_open_to(entry, device));
        match (self.room_needed(entry), open.map(|device| self.devices[device].room).max()) {
            (_, None) => Err(Failure::NoDevice),
            (needed, Some(room)) if needed > room => Err(Failure::KeyTooLarge { needed, room }),
            _ => Ok(()),
        }
    }

    pub(super) fn fail_infeasible_jobs(&mut self) {
        let hopeless = self.jobs.iter().filter_map(|(&id, entry)| {
            let plan = entry.plan().filter(|plan| !entry.has_only_to_combine(*plan))?;
            Some((id, self.check_devices(entry).and(self.check_budget(entry, plan)).err()?))
        });
        for (id, failure) in Vec::from_iter(hopeless) {
            self.fail(id, failure);
        }
    }

    /// Takes a device's [`progress`](crate::Device::progress).
    pub(crate) fn note_progress(&mut self, device: usize, count: u64, now: Instant) {
        let progress = &mut self.devices[device].progress;
        if progress.is_none_or(|(earlier, _)| earlier != count) {
            *progress = Some((count, now));
        }
    }

    /// Gives up on hung devices, and ends rests.
    pub(super) fn watch_devices(&mut self, now: Instant) {
        for device in 0..self.devices.len() {
            if let Some(patience) = self.exceeded_patience(device, now) {
                self.lose(device, format!("a call has made no progress in {patience:?}"));
            }
        }
        let none_left = !self.devices.iter().any(DeviceState::in_service);
        for (device, station) in self.devices.iter_mut().enumerate() {
            if matches!(station.service, Availability::RestingUntil(end) if none_left || end <= now)
            {
                tracing::info!(device, "the device is back in service, until its next fault");
                (station.service, station.consecutive_faults) =
                    (Availability::InService, FAULTS_BEFORE_REST - 1);
            }
        }
    }

    fn exceeded_patience(&self, index: usize, now: Instant) -> Option<Duration> {
        let (station, patience) = (&self.devices[index], self.devices[index].patience?);
        // Any call may have to wait for another worker's batch.
        let largest =
            station.keys.keys().filter_map(|key| station.batch_size(key)).max().unwrap_or(1);
        let for_batch = patience.saturating_mul(largest.try_into().unwrap_or(u32::MAX));
        let proofs = self.in_flight.values().filter_map(|flight| match flight.step {
            Step::Proving { device, since, .. } if device == index => Some((since, for_batch)),
            _ => None,
        });
        let moves = station.keys.values().filter_map(|placement| match *placement {
            Placement::Loading { since, .. } | Placement::Unloading { since } => {
                Some((since, patience.saturating_mul(LOAD_PATIENCE)))
            }
            Placement::Loaded { .. } | Placement::Stale => None,
        });
        let idle_since = |since: Instant| station.progress.map_or(since, |(_, at)| at.max(since));
        proofs
            .chain(moves)
            .find(|&(since, limit)| now - idle_since(since) > limit)
            .map(|(_, limit)| limit)
    }

    /// Takes a device out of service for good. Its partitions are synthesised again for the others.
    fn lose(&mut self, device: usize, reason: String) {
        tracing::error!(device, reason, "the device is out of service");
        let station = &mut self.devices[device];
        (station.service, station.faults) = (Availability::Lost(reason), station.faults + 1);
        station.keys.clear();
        station.planned_keys.clear();
        self.newly_lost.push(device);
        for flight in self.in_flight.values_mut().filter(|flight| flight.is_on(device)) {
            flight.step = Step::Stranded;
            if let Some(entry) = self.jobs.get_mut(&flight.job) {
                entry.waiting.insert(flight.partition);
            }
        }
    }

    /// The devices that have been lost since the last call.
    pub(crate) fn take_newly_lost(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.newly_lost)
    }

    /// Handles a device's error in a job's partition, or with `None` in loading its key.
    pub(super) fn handle_fault(
        &mut self,
        (id, partition): (JobId, Option<usize>),
        device: usize,
        fault: Fault<Failed<J>>,
        now: Instant,
    ) {
        match fault {
            Fault::Job(failure) => self.fail(id, failure),
            Fault::Full(failure) => self.wait_for_memory(id, device, failure, now),
            Fault::Fatal(failure) => self.lose(device, failure.to_string()),
            Fault::Recalled => {}
            Fault::StaleKey => {
                let key = self.jobs.get(&id).map(JobState::key);
                let placement = key.and_then(|key| self.devices[device].keys.get_mut(&key));
                if let Some(placement @ Placement::Loaded { .. }) = placement {
                    *placement = Placement::Stale;
                }
            }
            Fault::Device(failure) => {
                tracing::warn!(device, error = %failure, "the device failed");
                if self.blame((id, partition), device, now).is_some() {
                    self.fail(id, failure);
                }
            }
        }
    }

    /// Counts a fault against a device. Returns the number of attempts if the job should now give up.
    pub(super) fn blame(
        &mut self,
        (id, partition): (JobId, Option<usize>),
        device: usize,
        now: Instant,
    ) -> Option<usize> {
        let in_service = self.devices.iter().filter(|station| station.in_service()).count();
        let station = &mut self.devices[device];
        (station.faults, station.consecutive_faults) =
            (station.faults + 1, station.consecutive_faults + 1);
        if station.consecutive_faults >= FAULTS_BEFORE_REST
            && station.in_service()
            && in_service > 1
        {
            tracing::error!(device, rest = ?self.config.rest, "the device keeps failing, and leaves service");
            station.service = Availability::RestingUntil(now + self.config.rest);
        }

        let fault_history = &mut self.jobs.get_mut(&id)?.fault_history;
        fault_history.failed_on.insert(device);
        let attempts =
            *fault_history.faults.entry(partition).and_modify(|count| *count += 1).or_insert(1);
        (attempts >= ATTEMPTS && self.has_failed_everywhere(&self.jobs[&id])).then_some(attempts)
    }

    fn wait_for_memory(&mut self, id: JobId, device: usize, failure: Failed<J>, now: Instant) {
        let (wait, Some(entry)) = (self.config.memory_wait, self.jobs.get_mut(&id)) else { return };
        self.devices[device].low_memory = true;
        let shortage = entry.fault_history.short_on.entry(device).or_insert_with(|| {
            tracing::warn!(device, error = %failure, "waiting for the device's memory");
            MemoryShortage { since: now, retry: None }
        });
        shortage.retry = (now - shortage.since < wait).then(|| now + wait / SHORTAGE_TRIES);
        if self.check_devices(&self.jobs[&id]).is_err() {
            self.fail(id, failure);
        }
    }
}
