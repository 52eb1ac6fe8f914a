//! The order in which jobs are served.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Scheduler;
use super::state::JobState;
use crate::{Job, JobId, Terms};

impl<J: Job> Scheduler<J> {
    /// The unfinished jobs, with the one to serve first in front.
    pub(super) fn service_order(&self) -> Vec<JobId> {
        self.order_preferring(|key| self.is_on_any_device(key))
    }

    /// Sorts the jobs by lane, then by whether they are overdue, by priority, by whether their key `is_resident`, by
    /// round, and by arrival.
    pub(super) fn order_preferring(&self, is_resident: impl Fn(J::Key) -> bool) -> Vec<JobId> {
        let mut order = Vec::from_iter(self.jobs.keys().copied());
        order.sort_by_cached_key(|id| {
            let job = &self.jobs[id];
            let is_overdue = job.overtaken >= self.config.max_overtakes.max(1);
            let is_preferred =
                !self.config.group_by_key || job.has_device_constraints() || is_resident(job.key());
            (Reverse((job.lane(), is_overdue, job.terms().priority, is_preferred)), job.round)
        });
        order
    }

    /// The jobs with the lane and the priority of `terms`.
    fn equally_urgent(&self, terms: &Terms<J::Key>) -> impl Iterator<Item = &JobState<J>> {
        let class = (terms.lane(), terms.priority);
        self.jobs.values().filter(move |job| (job.lane(), job.terms().priority) == class)
    }

    /// The round of a new job: the one after its owner's last, or else the one that is being served.
    pub(super) fn round_for(&self, terms: &Terms<J::Key>) -> u64 {
        let own = self.equally_urgent(terms).filter(|job| job.terms().owner == terms.owner);
        let present = || self.equally_urgent(terms).map(|job| job.round).min();
        own.map(|job| job.round + 1).max().or_else(present).unwrap_or(0)
    }

    /// Counts a job that has ended against the oldest of its lane and the first in its rounds, if it came after them.
    /// If all earlier jobs counted it, a burst of urgent ones would make a whole backlog overdue at once.
    pub(super) fn count_overtaking(&mut self, ended: &JobState<J>) {
        let mut older = self.jobs.range(..ended.id()).map(|(_, job)| job);
        let oldest = older.find(|job| job.lane() == ended.lane()).map(JobState::id);
        let place = |job: &JobState<J>| (job.round, job.id());
        let first = self.equally_urgent(ended.terms()).map(place).min();
        let first = first.filter(|&first| first < place(ended)).map(|(_, id)| id);
        for id in BTreeSet::from_iter(oldest.into_iter().chain(first)) {
            self.jobs.entry(id).and_modify(|job| job.overtaken += 1);
        }
    }
}
