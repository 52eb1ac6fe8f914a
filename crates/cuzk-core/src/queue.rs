//! The scheduler's whole state. It has no threads and calls no job: the engine drives it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use crate::{Failure, Finished, Job, Priority, Status};

pub(crate) type Outcome<J> = Result<Finished<<J as Job>::Output>, Failure<<J as Job>::Error>>;

/// Names a job. The smallest goes first.
type Rank = (Reverse<Priority>, u64);

/// A partition that holds memory. It must come back through [`Queue::release`].
pub(crate) struct Claim<J> {
    pub(crate) job: Arc<J>,
    pub(crate) partition: usize,
    rank: Rank,
    bytes: u64,
}

/// A verified partition.
pub(crate) struct Done<T> {
    pub(crate) output: T,
    pub(crate) verification: Duration,
}

struct Entry<J: Job> {
    job: Arc<J>,
    bytes: u64,
    /// The first partition that is not yet claimed.
    next: usize,
    outputs: Vec<Option<J::Output>>,
    submitted: Instant,
    times: Finished<J::Output>,
    reply: Sender<Outcome<J>>,
}

pub(crate) struct Queue<J: Job> {
    jobs: BTreeMap<Rank, Entry<J>>,
    ready: BTreeMap<(Rank, usize), (Claim<J>, J::Work)>,
    submitted: u64,
    budget: u64,
    reserved: u64,
    in_flight: usize,
    most_in_flight: usize,
    pub(crate) stopping: bool,
}

impl<J: Job> Queue<J> {
    pub(crate) fn new(budget: u64, most_in_flight: usize) -> Self {
        Self {
            jobs: BTreeMap::new(),
            ready: BTreeMap::new(),
            submitted: 0,
            budget,
            reserved: 0,
            in_flight: 0,
            most_in_flight,
            stopping: false,
        }
    }

    pub(crate) fn push(
        &mut self,
        job: J,
        priority: Priority,
        partitions: usize,
        bytes: u64,
        reply: Sender<Outcome<J>>,
    ) {
        let zero = Duration::ZERO;
        let times =
            Finished { outputs: Vec::new(), queue_wait: zero, synthesis: zero, verification: zero };
        let outputs = std::iter::repeat_with(|| None).take(partitions).collect();
        let entry = Entry {
            job: Arc::new(job),
            bytes,
            next: 0,
            outputs,
            submitted: Instant::now(),
            times,
            reply,
        };
        if bytes > self.budget {
            entry.fail(Failure::OverBudget { needed: bytes, budget: self.budget });
        } else if partitions == 0 {
            entry.finish();
        } else {
            self.submitted += 1;
            self.jobs.insert((Reverse(priority), self.submitted), entry);
        }
    }

    /// The next partition to synthesise, if there is room for it. A smaller one behind it does not
    /// overtake, or it might never get room.
    pub(crate) fn claim(&mut self) -> Option<Claim<J>> {
        let (&rank, entry) =
            self.jobs.iter_mut().find(|(_, entry)| entry.next < entry.outputs.len())?;
        if self.in_flight == self.most_in_flight || entry.bytes > self.budget - self.reserved {
            return None;
        }
        if entry.next == 0 {
            entry.times.queue_wait = entry.submitted.elapsed();
        }
        self.in_flight += 1;
        self.reserved += entry.bytes;
        entry.next += 1;
        Some(Claim { job: entry.job.clone(), partition: entry.next - 1, rank, bytes: entry.bytes })
    }

    pub(crate) fn push_ready(&mut self, claim: Claim<J>, work: J::Work, synthesis: Duration) {
        if let Some(entry) = self.jobs.get_mut(&claim.rank) {
            entry.times.synthesis += synthesis;
        }
        self.ready.insert((claim.rank, claim.partition), (claim, work));
    }

    /// The next partition to prove, and whether its job still wants it.
    pub(crate) fn pop_ready(&mut self) -> Option<(Claim<J>, J::Work, bool)> {
        let (_, (claim, work)) = self.ready.pop_first()?;
        let wanted = self.jobs.contains_key(&claim.rank);
        Some((claim, work, wanted))
    }

    /// Takes back a partition whose work is dropped, and ends its job if that is now decided.
    pub(crate) fn release(
        &mut self,
        claim: Claim<J>,
        result: Result<Done<J::Output>, Failure<J::Error>>,
    ) {
        self.in_flight -= 1;
        self.reserved -= claim.bytes;
        let Some(mut entry) = self.jobs.remove(&claim.rank) else { return };
        drop(claim.job);
        match result {
            Err(failure) => entry.fail(failure),
            Ok(done) => {
                entry.times.verification += done.verification;
                entry.outputs[claim.partition] = Some(done.output);
                if entry.outputs.iter().all(Option::is_some) {
                    entry.finish();
                } else {
                    self.jobs.insert(claim.rank, entry);
                }
            }
        }
    }

    pub(crate) fn status(&self) -> Status<J> {
        let jobs = |started| {
            let entries = self.jobs.values().filter(move |entry| (entry.next > 0) == started);
            entries.map(|entry| entry.job.clone()).collect()
        };
        Status { waiting: jobs(false), running: jobs(true), reserved_bytes: self.reserved }
    }
}

// A caller that has dropped its ticket needs no reply.
impl<J: Job> Entry<J> {
    fn finish(self) {
        drop(self.job);
        let outputs = self.outputs.into_iter().flatten().collect();
        self.reply.send(Ok(Finished { outputs, ..self.times })).ok();
    }

    fn fail(self, failure: Failure<J::Error>) {
        drop(self.job);
        self.reply.send(Err(failure)).ok();
    }
}
