//! How devices leave service and come back to it.

use std::time::Instant;

use super::Scheduler;
use super::state::{Availability, DeviceState, Step};
use super::watchdog::EXPRESS_STALL;
use crate::{Health, Job, ServiceRefusal};

/// How many faults in a row take a device out of service for a while.
const FAULTS_BEFORE_REST: usize = 3;

impl<J: Job> Scheduler<J> {
    fn set_availability(&mut self, device: usize, availability: Availability) {
        self.devices[device].availability = availability;
        self.changes_of_health.push((device, self.devices[device].health()));
    }

    /// How the devices' health has changed since this was last called.
    pub(crate) fn take_changes_of_health(&mut self) -> Vec<(usize, Health)> {
        std::mem::take(&mut self.changes_of_health)
    }

    fn is_another_in_service(&self, device: usize) -> bool {
        self.devices.iter().enumerate().any(|(other, state)| other != device && state.in_service())
    }

    /// Counts a fault against a device. After too many in a row it rests, unless it is the last in service.
    pub(super) fn count_device_fault(&mut self, device: usize, now: Instant) {
        let may_rest = self.devices[device].in_service() && self.is_another_in_service(device);
        let state = &mut self.devices[device];
        state.faults += 1;
        state.consecutive_faults += 1;
        if state.consecutive_faults >= FAULTS_BEFORE_REST && may_rest {
            tracing::error!(device, rest = ?self.config.rest, "the device keeps failing, and leaves service");
            self.set_availability(device, Availability::RestingUntil(now + self.config.rest));
        }
    }

    /// Puts resting devices back in service when their rest is over, or no other is left. If there is still none, the
    /// drained ones come back too.
    pub(super) fn end_rests(&mut self, now: Instant) {
        let none_left = !self.devices.iter().any(DeviceState::in_service);
        for device in 0..self.devices.len() {
            if let Availability::RestingUntil(end) = self.devices[device].availability
                && (none_left || end <= now)
            {
                tracing::info!(device, "the device is back in service, until its next fault");
                self.set_availability(device, Availability::InService);
                self.devices[device].consecutive_faults = FAULTS_BEFORE_REST - 1;
            }
        }
        for device in 0..self.devices.len() {
            if matches!(self.devices[device].availability, Availability::Drained)
                && !self.is_another_in_service(device)
            {
                tracing::warn!(
                    device,
                    "the drained device is back in service, as no other is left"
                );
                self.set_availability(device, Availability::InService);
            }
        }
    }

    /// Gives up on a device that is hung or broken. Its partitions are synthesised again for the others.
    pub(super) fn mark_lost(
        &mut self,
        device: usize,
        lost_as: fn(String) -> Availability,
        reason: String,
    ) {
        tracing::error!(device, reason, "the device is out of service");
        self.set_availability(device, lost_as(reason));
        let state = &mut self.devices[device];
        state.faults += 1;
        state.keys.clear();
        state.planned_keys.clear();
        for partition in
            self.in_flight.values_mut().filter(|partition| partition.is_proving_on(device))
        {
            partition.step = Step::Stranded;
            if !partition.is_doubled
                && let Some(job) = self.jobs.get_mut(&partition.job)
            {
                job.requeue(partition.index);
            }
        }
    }

    /// A device that is lost stays so.
    pub(crate) fn drain(&mut self, device: usize) -> Result<(), ServiceRefusal> {
        if self.devices.get(device).ok_or(ServiceRefusal::NoSuchDevice)?.is_lost() {
            return Ok(());
        }
        if !self.is_another_in_service(device) {
            return Err(ServiceRefusal::LastDevice);
        }
        self.set_availability(device, Availability::Drained);
        Ok(())
    }

    pub(crate) fn resume(&mut self, device: usize) -> Result<(), ServiceRefusal> {
        let state = self.devices.get_mut(device).ok_or(ServiceRefusal::NoSuchDevice)?;
        let is_silent = state.running_calls > 0 || state.silence > Some(EXPRESS_STALL);
        match &state.availability {
            Availability::Broken(reason) => return Err(ServiceRefusal::Fatal(reason.clone())),
            Availability::Hung(_) if is_silent => return Err(ServiceRefusal::StillHung),
            _ => state.consecutive_faults = 0,
        }
        self.set_availability(device, Availability::InService);
        Ok(())
    }

    pub(crate) fn keep_for_deadlines(&mut self, device: usize) -> Result<(), ServiceRefusal> {
        self.devices.get_mut(device).ok_or(ServiceRefusal::NoSuchDevice)?.is_kept = true;
        Ok(())
    }

    /// Whether a device takes work of the background lane, if it is in service.
    pub(super) fn takes_background(&self, device: usize) -> bool {
        let is_for_all = |state: &DeviceState<J::Key>| state.in_service() && !state.is_kept;
        !self.devices[device].is_kept || !self.devices.iter().any(is_for_all)
    }
}
