//! What the scheduler remembers of each job, partition, key and device.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::task::{AdmittedJob, Reply};
use crate::{Job, JobId, KeySizes, Lane, Plan, Priority, Times};

/// An unfinished job.
pub(super) struct JobState<J: Job> {
    pub(super) of: Arc<AdmittedJob<J>>,
    pub(super) reply: Reply<J>,
    pub(super) check: Check,
    /// The partitions that are neither in flight nor done.
    pub(super) waiting: BTreeSet<usize>,
    pub(super) outputs: BTreeMap<usize, J::Output>,
    /// Whether its outputs are away, being combined.
    pub(super) is_combining: bool,
    pub(super) submitted: Instant,
    /// Since when it is checked and has its key on no device.
    pub(super) keyless: Option<Instant>,
    /// When its first synthesis began.
    pub(super) started: Option<Instant>,
    pub(super) times: Times,
    /// The later jobs that have ended while it was the oldest.
    pub(super) overtaken: usize,
    pub(super) fault_history: FaultHistory,
}

#[derive(Clone, Copy)]
pub(super) enum Check {
    Waiting,
    Running,
    Passed(Plan),
}

impl<J: Job> JobState<J> {
    pub(super) fn key(&self) -> J::Key {
        self.of.terms.key
    }

    pub(super) fn lane(&self) -> Lane {
        self.of.terms.lane()
    }

    pub(super) fn plan(&self) -> Option<Plan> {
        match self.check {
            Check::Passed(plan) => Some(plan),
            Check::Waiting | Check::Running => None,
        }
    }

    /// How many of its partitions are verified.
    pub(super) fn done(&self) -> usize {
        match self.plan() {
            Some(plan) if self.is_combining => plan.partitions,
            _ => self.outputs.len(),
        }
    }

    /// Whether it needs no key and no device any more.
    pub(super) fn has_only_to_combine(&self, plan: Plan) -> bool {
        plan.combines && self.done() == plan.partitions
    }

    /// Whether it may be unable to use a device that has its key.
    pub(super) fn has_device_constraints(&self) -> bool {
        let FaultHistory { failed_on, short_on, .. } = &self.fault_history;
        self.of.terms.device.is_some() || !failed_on.is_empty() || !short_on.is_empty()
    }
}

/// What has gone wrong for a job. Devices are indices.
#[derive(Default)]
pub(super) struct FaultHistory {
    /// The faults of each partition, and under `None` those in loading the key.
    pub(super) faults: BTreeMap<Option<usize>, usize>,
    pub(super) failed_on: BTreeSet<usize>,
    pub(super) short_on: BTreeMap<usize, MemoryShortage>,
}

/// A job's wait for a device's memory.
#[derive(Clone, Copy)]
pub(super) struct MemoryShortage {
    pub(super) since: Instant,
    /// When to try again, or `None` once the job has given up on the device.
    pub(super) retry: Option<Instant>,
}

/// A partition that holds memory. It can outlive its job.
pub(super) struct InFlightPartition<J: Job> {
    pub(super) job: JobId,
    pub(super) key: J::Key,
    pub(super) lane: Lane,
    pub(super) partition: usize,
    pub(super) bytes: u64,
    /// Whether its memory is from the express budget.
    pub(super) reserved: bool,
    pub(super) step: Step<J::Work>,
    /// When its synthesis began.
    pub(super) begun: Instant,
}

pub(super) enum Step<W> {
    Synthesizing,
    Ready(W),
    Proving {
        device: usize,
        since: Instant,
        /// The size of its batch, if it is the first of that and so stands for the call.
        leads: Option<usize>,
    },
    Verifying {
        device: usize,
    },
    /// Held by a call to a lost device, which may never return.
    Stranded,
    Freeing,
}

impl<J: Job> InFlightPartition<J> {
    pub(super) fn awaits_device(&self) -> bool {
        matches!(self.step, Step::Synthesizing | Step::Ready(_))
    }

    pub(super) fn is_on(&self, index: usize) -> bool {
        matches!(self.step, Step::Proving { device, .. } if device == index)
    }

    /// Moves a ready partition to `next`, and returns its work.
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
    /// Known once it is open.
    pub(super) sizes: Option<KeySizes>,
    /// Whether `sizes.host` counts in the budget, which it must before any load.
    pub(super) charged: bool,
    pub(super) copy: HostCopy,
    pub(super) lifecycle: KeyLifecycle,
    /// That of its last job.
    pub(super) priority: Priority,
    pub(super) last_used: Instant,
    /// The turn that paces its batches on each device, also while another key has its room there.
    pub(super) turns: BTreeMap<usize, Turn>,
    /// Hang up when the key is closed.
    pub(super) watchers: Vec<mpsc::Sender<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum HostCopy {
    None,
    Fetching,
    Present,
    /// `again` says whether another may be made.
    Discarding {
        again: bool,
    },
    /// It failed, or partitions needed its memory.
    Never,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyLifecycle {
    Active,
    /// It leaves every device, and is then closed.
    PendingClose,
    Closing,
}

impl KeyState {
    pub(super) fn sizes(&self) -> KeySizes {
        self.sizes.unwrap_or_default()
    }

    pub(super) fn request_close(&mut self) {
        if self.lifecycle == KeyLifecycle::Active {
            self.lifecycle = KeyLifecycle::PendingClose;
        }
    }

    pub(super) fn copy_bytes(&self) -> u64 {
        if matches!(self.copy, HostCopy::None | HostCopy::Never) { 0 } else { self.sizes().copy }
    }

    pub(super) fn host_bytes(&self) -> u64 {
        self.copy_bytes() + if self.charged { self.sizes().host } else { 0 }
    }

    /// The key with the least is the first to go.
    pub(super) fn eviction_rank(&self) -> (Priority, Instant) {
        (self.priority, self.last_used)
    }
}

/// A device.
pub(super) struct DeviceState<K> {
    /// For ordinary jobs, and for express ones.
    pub(super) workers: [usize; 2],
    pub(super) takes_turns: bool,
    pub(super) last_turn_ended: Option<Instant>,
    pub(super) room: u64,
    pub(super) patience: Option<Duration>,
    /// Its last count of progress, and when that was first seen.
    pub(super) progress: Option<(u64, Instant)>,
    pub(super) service: Availability,
    /// Faults since its last valid partition.
    pub(super) consecutive_faults: usize,
    pub(super) faults: u64,
    pub(super) proved: u64,
    /// Calls to it that have not returned.
    pub(super) calls: usize,
    pub(super) keys: BTreeMap<K, Placement>,
    /// The keys that it should have, most urgent first. Any other is on its way out.
    pub(super) planned_keys: Vec<K>,
    /// The most working memory that any key has needed. It is not given back.
    pub(super) working: u64,
    /// Whether it has run short since the queue was last empty. It then holds one key at a time.
    pub(super) low_memory: bool,
}

pub(super) enum Availability {
    InService,
    RestingUntil(Instant),
    Lost(String),
}

pub(super) enum Placement {
    Loading {
        since: Instant,
        stop: Arc<AtomicBool>,
    },
    Loaded {
        batch_size: usize,
    },
    /// Loaded, but to be unloaded once the calls with it have returned.
    Stale,
    Unloading {
        since: Instant,
    },
}

/// The time for which a call had a device to itself.
pub(super) struct Turn {
    pub(super) partitions: usize,
    pub(super) length: Duration,
}

impl<K: Ord> DeviceState<K> {
    pub(super) fn in_service(&self) -> bool {
        matches!(self.service, Availability::InService)
    }

    pub(super) fn is_lost(&self) -> bool {
        matches!(self.service, Availability::Lost(_))
    }

    pub(super) fn has_loaded(&self, key: K) -> bool {
        self.batch_size(&key).is_some()
    }

    /// That of a loaded key.
    pub(super) fn batch_size(&self, key: &K) -> Option<usize> {
        match self.keys.get(key)? {
            Placement::Loaded { batch_size } => Some(*batch_size),
            Placement::Loading { .. } | Placement::Stale | Placement::Unloading { .. } => None,
        }
    }

    /// Whether the key is loaded or loading.
    pub(super) fn holds(&self, key: K) -> bool {
        matches!(self.keys.get(&key), Some(Placement::Loaded { .. } | Placement::Loading { .. }))
    }
}
