//! What the scheduler remembers of each job, partition, key and device.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::task::{AdmittedJob, JobFailure, Reply};
use crate::{
    Device, Health, Job, JobId, KeyReport, KeySizes, Lane, Plan, Priority, Reserved, Terms, Times,
};

/// An unfinished job.
pub(super) struct JobState<J: Job> {
    pub(super) admitted: Arc<AdmittedJob<J>>,
    pub(super) reply: Reply<J>,
    pub(super) check: Check,
    /// The indices of the partitions that are neither in flight nor verified.
    pub(super) waiting: BTreeSet<usize>,
    /// The verified outputs, by the index of their partition.
    pub(super) outputs: BTreeMap<usize, J::Output>,
    /// Whether a task has taken `outputs` to combine them.
    pub(super) is_combining: bool,
    pub(super) submitted: Instant,
    /// When its check ended, if its key was on no device then and has not been loaded since.
    pub(super) awaiting_key_since: Option<Instant>,
    /// When its first synthesis began.
    pub(super) started: Option<Instant>,
    pub(super) times: Times,
    /// The jobs of a lane and a priority go in rounds, in each of which an owner has one.
    pub(super) round: u64,
    /// How many later jobs have run and ended while it was the oldest of its lane, or the first in its rounds.
    pub(super) overtaken: usize,
    /// Since when it has been checked and its key open. It is noted only if the host could prove it.
    pub(super) provable_since: Option<Instant>,
    pub(super) has_host_failed: bool,
    /// Why the devices cannot prove it. It ends with this, unless the host succeeds.
    pub(super) device_failure: Option<JobFailure<J>>,
    pub(super) fault_history: FaultHistory,
}

/// How far a job's [`Job::check`] has got. A job that fails it is removed.
#[derive(Clone, Copy)]
pub(super) enum Check {
    Waiting,
    Running,
    Passed(Plan),
}

impl<J: Job> JobState<J> {
    pub(super) fn new(
        admitted: AdmittedJob<J>,
        reply: Reply<J>,
        round: u64,
        submitted: Instant,
    ) -> Self {
        Self {
            admitted: Arc::new(admitted),
            reply,
            check: Check::Waiting,
            waiting: BTreeSet::new(),
            outputs: BTreeMap::new(),
            is_combining: false,
            submitted,
            awaiting_key_since: None,
            started: None,
            times: Times::default(),
            round,
            overtaken: 0,
            provable_since: None,
            has_host_failed: false,
            device_failure: None,
            fault_history: FaultHistory::default(),
        }
    }

    pub(super) fn id(&self) -> JobId {
        self.admitted.id
    }

    pub(super) fn terms(&self) -> &Terms<J::Key> {
        &self.admitted.terms
    }

    pub(super) fn key(&self) -> J::Key {
        self.terms().key
    }

    pub(super) fn lane(&self) -> Lane {
        self.terms().lane()
    }

    /// The job's plan, once it has passed its check.
    pub(super) fn plan(&self) -> Option<Plan> {
        match self.check {
            Check::Passed(plan) => Some(plan),
            Check::Waiting | Check::Running => None,
        }
    }

    pub(super) fn verified_partitions(&self) -> usize {
        match self.plan() {
            Some(plan) if self.is_combining => plan.partitions,
            _ => self.outputs.len(),
        }
    }

    pub(super) fn has_verified(&self, partition: usize) -> bool {
        self.is_combining || self.outputs.contains_key(&partition)
    }

    /// Has a partition synthesised again, unless its double has been verified.
    pub(super) fn requeue(&mut self, partition: usize) {
        if !self.has_verified(partition) {
            self.waiting.insert(partition);
        }
    }

    /// Whether only the combining of its outputs is left, which needs no key and no device.
    pub(super) fn has_only_to_combine(&self, plan: Plan) -> bool {
        plan.combines && self.verified_partitions() == plan.partitions
    }

    /// Whether a device that has the job's key may be of no use to it: the job is tied to one device, or a device has
    /// failed it or lacked memory for it.
    pub(super) fn has_device_constraints(&self) -> bool {
        let FaultHistory { failed_on, shortages, .. } = &self.fault_history;
        self.terms().device.is_some() || !failed_on.is_empty() || !shortages.is_empty()
    }
}

/// The device faults that one job has met.
#[derive(Default)]
pub(super) struct FaultHistory {
    /// How often each step has failed.
    pub(super) failures: BTreeMap<DeviceStep, usize>,
    /// The devices that have failed any step of the job.
    pub(super) failed_on: BTreeSet<usize>,
    /// The devices that have lacked memory for the job, and have proved nothing for it since.
    pub(super) shortages: BTreeMap<usize, MemoryShortage>,
}

/// A step of a job that a device can fail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DeviceStep {
    LoadKey,
    Prove { partition: usize },
}

/// A job's wait for a device's memory.
#[derive(Clone, Copy)]
pub(super) struct MemoryShortage {
    pub(super) since: Instant,
    /// When to try again, or `None` once the job has given up on the device.
    pub(super) retry_at: Option<Instant>,
}

/// A partition that holds host memory: from the start of its synthesis until its work is dropped. It can outlive its
/// job.
pub(super) struct InFlightPartition<J: Job> {
    pub(super) job: JobId,
    pub(super) key: J::Key,
    pub(super) lane: Lane,
    /// Its index in its job.
    pub(super) index: usize,
    pub(super) bytes: u64,
    /// Whether `bytes` count against the express budget, and not the main one.
    pub(super) in_express_budget: bool,
    pub(super) step: Step<J::Work>,
    pub(super) synthesis_start: Instant,
    /// Whether it has been overdue, so that its job is proving the same partition a second time.
    pub(super) is_doubled: bool,
}

/// Where a partition in flight is. In every step but `Ready`, a task has its work.
pub(super) enum Step<W> {
    Synthesizing,
    /// It waits for a device.
    Ready(W),
    Proving {
        device: usize,
        since: Instant,
        /// The number of partitions in its batch. Only the batch's first partition, its leader, has this, and so
        /// stands for the call.
        batch_len: Option<usize>,
    },
    Verifying {
        /// The device that proved it.
        device: usize,
    },
    /// It is held by a call to a lost device, which may never return.
    Stranded,
    Freeing,
}

impl<J: Job> InFlightPartition<J> {
    pub(super) fn is_synthesizing(&self) -> bool {
        matches!(self.step, Step::Synthesizing)
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(self.step, Step::Ready(_))
    }

    pub(super) fn awaits_device(&self) -> bool {
        self.is_synthesizing() || self.is_ready()
    }

    pub(super) fn is_proving(&self) -> bool {
        matches!(self.step, Step::Proving { .. })
    }

    pub(super) fn is_proving_on(&self, device: usize) -> bool {
        self.proving_since(device).is_some()
    }

    /// When the partition went to `device`, if it is being proved there.
    pub(super) fn proving_since(&self, device: usize) -> Option<Instant> {
        match self.step {
            Step::Proving { device: proving_on, since, .. } if proving_on == device => Some(since),
            _ => None,
        }
    }

    pub(super) fn leads_batch(&self) -> bool {
        matches!(self.step, Step::Proving { batch_len: Some(_), .. })
    }

    pub(super) fn is_stranded(&self) -> bool {
        matches!(self.step, Step::Stranded)
    }

    /// Whether its end would free any of the main budget.
    pub(super) fn holds_main_budget(&self) -> bool {
        !self.in_express_budget && self.bytes > 0
    }

    /// Moves a ready partition to `next`, and returns its work. Any other partition stays as it is.
    pub(super) fn take_work(&mut self, next: Step<J::Work>) -> Option<J::Work> {
        match std::mem::replace(&mut self.step, next) {
            Step::Ready(work) => Some(work),
            other => {
                self.step = other;
                None
            }
        }
    }
}

/// A key, from the call that opens it to the one that closes it.
pub(super) struct KeyState {
    /// What the store has last said of it, or `None` until the key is open.
    pub(super) report: Option<KeyReport>,
    /// What it holds of the budget. The copy counts from the start of its fetch to the end of its discard.
    pub(super) reserved: Reserved,
    /// Whether a job has needed more of it than that it is open.
    pub(super) is_used: bool,
    pub(super) host_copy: HostCopy,
    /// Until when it gets no copy of this many bytes: one has failed, or partitions have needed the memory.
    pub(super) copy_withheld: Option<(Instant, u64)>,
    /// Whether it has been loaded while the open keys did not fit a device together.
    pub(super) has_switched: bool,
    pub(super) lifecycle: KeyLifecycle,
    /// The priority of the job that last used the key.
    pub(super) priority: Priority,
    pub(super) last_used: Instant,
    /// For each device, the measured turn that predicts the key's next one there. It is kept when the key is unloaded.
    pub(super) turns: BTreeMap<usize, Turn>,
    /// How long its latest load has taken.
    pub(super) load_time: Duration,
    /// These are dropped when the key is closed, which wakes the callers of `evict`.
    pub(super) close_waiters: Vec<mpsc::Sender<()>>,
}

/// The state of a key's copy in host memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HostCopy {
    Absent,
    Fetching,
    Present,
    /// It is discarded once no device streams or loads from it. No load begins meanwhile.
    Leaving,
    Discarding,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyLifecycle {
    Active,
    /// The key is to leave every device, and is then closed.
    PendingClose,
    /// The task that closes the key is running.
    Closing,
}

/// How long a call had the use of a device that [computes one call at a time](Device::takes_turns).
pub(super) struct Turn {
    pub(super) partitions: usize,
    pub(super) length: Duration,
}

impl KeyState {
    /// A key that is about to be opened for a job of this priority.
    pub(super) fn new(priority: Priority, now: Instant) -> Self {
        Self {
            report: None,
            reserved: Reserved::default(),
            is_used: false,
            host_copy: HostCopy::Absent,
            copy_withheld: None,
            has_switched: false,
            lifecycle: KeyLifecycle::Active,
            priority,
            last_used: now,
            turns: BTreeMap::new(),
            load_time: Duration::ZERO,
            close_waiters: Vec::new(),
        }
    }

    /// The key's sizes, which are all 0 until it is open.
    pub(super) fn sizes(&self) -> KeySizes {
        self.report.as_ref().map(|report| report.sizes).unwrap_or_default()
    }

    /// Whether the budget holds what its loads take on the host.
    pub(super) fn is_charged(&self) -> bool {
        self.is_used && self.reserved.host >= self.sizes().host
    }

    pub(super) fn is_losing_its_copy(&self) -> bool {
        matches!(self.host_copy, HostCopy::Leaving | HostCopy::Discarding)
    }

    pub(super) fn is_active(&self) -> bool {
        self.lifecycle == KeyLifecycle::Active
    }

    pub(super) fn request_close(&mut self) {
        if self.is_active() {
            self.lifecycle = KeyLifecycle::PendingClose;
        }
    }

    /// What the key and its host copy hold of the budget.
    pub(super) fn host_bytes(&self) -> u64 {
        self.reserved.host + self.reserved.copy
    }

    /// The key with the lowest rank is evicted first: that of the lowest priority, and then the least recently used.
    pub(super) fn eviction_rank(&self) -> (Priority, Instant) {
        (self.priority, self.last_used)
    }
}

/// A device's fixed properties, its health, and the keys on it.
pub(super) struct DeviceState<K> {
    /// How many calls it takes at once for the background and deadline lanes together.
    pub(super) workers: usize,
    /// How many more it takes for the deadline lane.
    pub(super) deadline_workers: usize,
    /// How many calls it takes at once for the express lane.
    pub(super) express_workers: usize,
    /// Whether it computes one call at a time, apart from express ones.
    pub(super) takes_turns: bool,
    pub(super) last_turn_ended: Option<Instant>,
    /// Its bytes for keys and working memory.
    pub(super) room: u64,
    /// What other programs leave of `room`.
    pub(super) room_now: u64,
    /// Its [`Device::patience`].
    pub(super) patience: Option<Duration>,
    /// The latest [`Device::silence`].
    pub(super) silence: Option<Duration>,
    /// This lane and the more urgent ones keep away from it, if they can.
    pub(super) stalled_for: Option<Lane>,
    /// The latest [`Device::progress`], and when that value was first seen.
    pub(super) progress: Option<(u64, Instant)>,
    pub(super) availability: Availability,
    /// Whether the background lane keeps off it.
    pub(super) is_kept: bool,
    /// Its faults since its last valid partition.
    pub(super) consecutive_faults: usize,
    pub(super) faults: u64,
    pub(super) proved: u64,
    /// The loads, unloads and batches that have not returned.
    pub(super) running_calls: usize,
    /// The keys that take its memory now.
    pub(super) keys: BTreeMap<K, Residency>,
    /// The keys that it should have, most urgent first. Any other is on its way out.
    pub(super) planned_keys: Vec<K>,
    /// The keys that it has unloaded, the latest first. They come back once they fit, even without a job.
    pub(super) former_keys: Vec<K>,
    /// The most working memory that any key has needed on it. The scheduler never counts on getting that back.
    pub(super) peak_working_bytes: u64,
    /// Whether it has run out of memory since the queue was last empty. It then holds one key at a time.
    pub(super) low_memory: bool,
}

/// Whether a device gets work.
pub(super) enum Availability {
    InService,
    /// It has failed several times in a row.
    RestingUntil(Instant),
    Drained,
    /// It has hung, as this text says. It can be resumed if it answers after all.
    Hung(String),
    /// It has had this fatal fault.
    Broken(String),
}

/// The state of a key on one device.
pub(super) enum Residency {
    Loading {
        since: Instant,
        stop: Arc<AtomicBool>,
    },
    Loaded {
        batch_size: usize,
    },
    /// It should lie otherwise, and is unloaded once the calls that use it have returned.
    Stale {
        batch_size: usize,
    },
    Unloading {
        since: Instant,
    },
}

impl<K: Ord> DeviceState<K> {
    pub(super) fn new<J: Job<Key = K>>(device: &dyn Device<J>) -> Self {
        Self {
            workers: device.workers().max(1),
            deadline_workers: device.deadline_workers(),
            express_workers: device.express_workers().max(1),
            takes_turns: device.takes_turns(),
            last_turn_ended: None,
            room: device.room(),
            room_now: u64::MAX,
            patience: device.patience(),
            silence: None,
            stalled_for: None,
            progress: None,
            availability: Availability::InService,
            is_kept: false,
            consecutive_faults: 0,
            faults: 0,
            proved: 0,
            running_calls: 0,
            keys: BTreeMap::new(),
            planned_keys: Vec::new(),
            former_keys: Vec::new(),
            peak_working_bytes: 0,
            low_memory: false,
        }
    }

    pub(super) fn in_service(&self) -> bool {
        matches!(self.availability, Availability::InService)
    }

    pub(super) fn is_lost(&self) -> bool {
        matches!(self.availability, Availability::Hung(_) | Availability::Broken(_))
    }

    pub(super) fn health(&self) -> Health {
        match &self.availability {
            Availability::InService => Health::InService,
            Availability::RestingUntil(_) => Health::Resting,
            Availability::Drained => Health::Drained,
            Availability::Hung(reason) | Availability::Broken(reason) => {
                Health::Lost(reason.clone())
            }
        }
    }

    /// Whether the device should have the key, whether or not it has it yet.
    pub(super) fn plans(&self, key: K) -> bool {
        self.planned_keys.contains(&key)
    }

    pub(super) fn has_loaded(&self, key: K) -> bool {
        matches!(self.keys.get(&key), Some(Residency::Loaded { .. }))
    }

    pub(super) fn is_loading(&self, key: K) -> bool {
        matches!(self.keys.get(&key), Some(Residency::Loading { .. }))
    }

    /// Whether the key is loaded or loading.
    pub(super) fn holds(&self, key: K) -> bool {
        matches!(self.keys.get(&key), Some(Residency::Loaded { .. } | Residency::Loading { .. }))
    }

    /// Has a loaded key take no further batch, and be loaded again.
    pub(super) fn mark_stale(&mut self, key: K) {
        if let Some(&Residency::Loaded { batch_size }) = self.keys.get(&key) {
            self.keys.insert(key, Residency::Stale { batch_size });
        }
    }

    /// The most partitions that a call may have, or may have to wait for.
    pub(super) fn largest_batch(&self) -> usize {
        let sizes = self.keys.values().filter_map(|residency| match *residency {
            Residency::Loaded { batch_size } | Residency::Stale { batch_size } => Some(batch_size),
            Residency::Loading { .. } | Residency::Unloading { .. } => None,
        });
        sizes.max().unwrap_or(1)
    }

    /// The most partitions in a batch with this key, or `None` unless the key is loaded.
    pub(super) fn batch_size(&self, key: K) -> Option<usize> {
        match self.keys.get(&key)? {
            Residency::Loaded { batch_size } => Some(*batch_size),
            Residency::Loading { .. } | Residency::Stale { .. } | Residency::Unloading { .. } => {
                None
            }
        }
    }
}
