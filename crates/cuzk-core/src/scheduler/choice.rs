//! Which device gets a partition that has a deadline: the one that would finish it soonest.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{InFlightPartition, JobState};
use crate::{Job, Lane};

/// What would hold a partition up on a device. The fields are compared in order, and less is sooner.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Delay {
    /// The calls that it would wait for.
    calls_ahead: usize,
    /// All of the device's calls. Even one that gives way takes a moment to do so, and may lose its work.
    calls: usize,
    /// How long a partition of this key has last taken there. A device that has yet to prove one comes last.
    partition_time: Duration,
}

impl<J: Job> Scheduler<J> {
    /// The devices in the order in which a job's partitions are offered to them.
    pub(super) fn devices_in_order(&self, job: &JobState<J>) -> Vec<usize> {
        let mut devices = Vec::from_iter(0..self.devices.len());
        if job.lane() != Lane::Background {
            devices.sort_by_cached_key(|&device| self.delay(job, device));
        }
        devices
    }

    /// Whether a job's next partition may go to a device. If it has a deadline, it waits for a slot on a device that has
    /// fewer calls ahead of it, as that slot comes as soon as a background batch has been recalled.
    pub(super) fn may_prove_on(&self, job: &JobState<J>, device: usize, now: Instant) -> bool {
        let is_ready = |device: usize| {
            self.devices[device].has_loaded(job.key()) && self.may_run_on(job, device, now)
        };
        if !is_ready(device) {
            return false;
        }
        if job.lane() == Lane::Background {
            return true;
        }
        let calls_ahead = self.calls_ahead(job.lane(), device);
        let is_queue = calls_ahead > 0 && self.queues_deadlines(job, device);
        (0..self.devices.len())
            .all(|other| !is_ready(other) || self.calls_ahead(job.lane(), other) >= calls_ahead)
            && !(is_queue && self.is_a_free_device_coming(job, now))
    }

    /// Whether a device makes calls of a job's lane wait for each other, and that is the deadline lane.
    fn queues_deadlines(&self, job: &JobState<J>, device: usize) -> bool {
        job.lane() == Lane::Deadline && self.devices[device].takes_turns
    }

    /// Whether a free device is getting a job's key, for each partition that needs that key. They then wait for
    /// whichever device is ready first.
    fn is_a_free_device_coming(&self, job: &JobState<J>, now: Instant) -> bool {
        let is_coming = |&device: &usize| {
            !self.devices[device].has_loaded(job.key())
                && self.may_run_on(job, device, now)
                && self.calls_ahead(job.lane(), device) == 0
        };
        let partitions: usize = self.peers(job).map(|job| self.undispatched_partitions(job)).sum();
        (0..self.devices.len()).filter(is_coming).count() >= partitions
    }

    /// Whether a device is expected to be done with the deadlines that it has before another could load a job's key. A
    /// call that has no estimate is taken to be long, and one that is overdue to go on for as long again.
    pub(super) fn is_worth_waiting_for(
        &self,
        job: &JobState<J>,
        device: usize,
        now: Instant,
    ) -> bool {
        let calls = || self.calls_on(device).filter(|call| call.lane == Lane::Deadline);
        let start = calls().filter_map(|call| call.proving_since(device)).min();
        let Some(start) = start.filter(|_| self.queues_deadlines(job, device)) else { return true };
        let start = self.devices[device].last_turn_ended.map_or(start, |ended| ended.max(start));
        let turns = calls().map(|call| Some(self.keys.get(&call.key)?.turns.get(&device)?.length));
        let wait = turns.sum::<Option<Duration>>().map(|length| length.abs_diff(now - start));
        wait.is_some_and(|wait| wait <= self.keys[&job.key()].load_time)
    }

    fn delay(&self, job: &JobState<J>, device: usize) -> Delay {
        let turn = self.keys.get(&job.key()).and_then(|key| key.turns.get(&device));
        Delay {
            calls_ahead: self.calls_ahead(job.lane(), device),
            calls: self.calls_on(device).count(),
            partition_time: turn
                .map_or(Duration::MAX, |turn| turn.length.div_f64(turn.partitions as f64)),
        }
    }

    /// How many of a device's calls would not give way to one of an urgent `lane`.
    fn calls_ahead(&self, lane: Lane, device: usize) -> usize {
        let recalls_background = self.devices[device].takes_turns;
        let is_ahead = |call: &&InFlightPartition<J>| {
            call.lane == lane
                || (lane == Lane::Deadline && call.lane == Lane::Background && !recalls_background)
        };
        self.calls_on(device).filter(is_ahead).count()
    }

    /// The first partition of each batch that a device is proving.
    pub(super) fn calls_on(&self, device: usize) -> impl Iterator<Item = &InFlightPartition<J>> {
        self.in_flight
            .values()
            .filter(move |partition| partition.is_proving_on(device) && partition.leads_batch())
    }
}
