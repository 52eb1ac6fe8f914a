//! What the engine needs to know of a job, and how a job ends.

use std::fmt;
use std::time::Duration;

/// Which job goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Work with no deadline.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Work with a deadline.
    High,
    /// Work with a deadline of seconds.
    Critical,
}

/// Jobs in one lane never wait for a thread or a place in the queue that another lane holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Low and normal priority.
    Background,
    /// High and critical priority.
    Deadline,
    /// Small jobs that cannot wait, of any priority. See [`Terms::express`].
    Express,
}

/// Identifies a job within one engine. Later jobs have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub(crate) u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What is known of a job before it is checked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms<K> {
    /// The job's proving key.
    pub key: K,
    /// The job's name in a status or a timeline. It need not be unique.
    pub label: String,
    /// The number by which the engine's owner knows the job, if it has one of its own.
    pub tag: Option<u128>,
    /// Whom the job is for. Within a priority, the owners take turns.
    pub owner: u64,
    /// The job's priority, which also decides its [`Lane`] unless it is `express`.
    pub priority: Priority,
    /// Whether the job is small and cannot wait. It then has reserved memory, and a slot of its own on each
    /// device, beside the partitions that are already there.
    pub express: bool,
    /// The most memory that the job itself holds, also while it is checked.
    pub request_bytes: u64,
    /// The index of the only device that may prove the job, or `None` for any.
    pub device: Option<usize>,
    /// Whether the job is let into a full queue. This is for the few small jobs that the engine's owner makes itself.
    #[doc(hidden)]
    pub is_exempt: bool,
}

impl<K> Terms<K> {
    /// Terms for a job of normal priority that any device may prove.
    pub fn new(key: K) -> Self {
        Self {
            key,
            label: String::new(),
            tag: None,
            owner: 0,
            priority: Priority::Normal,
            express: false,
            request_bytes: 0,
            device: None,
            is_exempt: false,
        }
    }

    /// The job's lane.
    pub fn lane(&self) -> Lane {
        match self.priority {
            _ if self.express => Lane::Express,
            Priority::High | Priority::Critical => Lane::Deadline,
            Priority::Low | Priority::Normal => Lane::Background,
        }
    }
}

/// What the check of a job finds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The number of partitions. A job with none ends once its key is open.
    pub partitions: usize,
    /// The memory that a partition holds from the start of its synthesis until it is verified.
    pub partition_bytes: u64,
    /// How much of [`Terms::request_bytes`] the job no longer holds.
    pub released_bytes: u64,
    /// Whether the job ends with [`Job::combine`].
    #[doc(hidden)]
    pub combines: bool,
    /// For an express job that [the host can prove](Job::prove_on_host): the greatest age at which that is of use.
    #[doc(hidden)]
    pub host_until: Option<Duration>,
}

impl Plan {
    /// A plan that releases nothing.
    pub fn new(partitions: usize, partition_bytes: u64) -> Self {
        Self { partitions, partition_bytes, released_bytes: 0, combines: false, host_until: None }
    }
}

/// A proof, as independent partitions. A panic in any method but `terms` ends that job only.
pub trait Job: Send + Sync + 'static {
    /// Names a proving key. Use `()` if devices need none.
    type Key: Copy + Ord + fmt::Debug + Send + Sync + 'static;
    /// A synthesised partition. Dropping it must free its memory.
    type Work: Send + 'static;
    /// A proved partition.
    type Output: Send + 'static;
    /// What goes wrong in the job, its key or a device.
    type Error: fmt::Display + Send + 'static;

    /// The job's key, priority and size. The engine calls this once, on submission.
    fn terms(&self) -> Terms<Self::Key>;

    /// Parses and checks the input. No key is opened and no device used for a job that fails here.
    fn check(&self) -> Result<Plan, Self::Error>;

    /// Prepares a partition for a device. The job's key is open. A partition that has to give up its
    /// memory is synthesised again later.
    fn synthesize(&self, partition: usize) -> Result<Self::Work, Self::Error>;

    /// Whether `output` is valid. `Ok(false)` blames the device, and the partition is proved again.
    /// Return an error if the input is at fault.
    fn verify(
        &self,
        partition: usize,
        work: &Self::Work,
        output: &Self::Output,
    ) -> Result<bool, Self::Error>;

    /// After [`verify`](Self::verify) has found `output` invalid: whether something other than the device may be
    /// at fault. The partition is then proved again without blame, so this must not say so without end.
    #[doc(hidden)]
    fn excuses_device(&self, output: &Self::Output) -> bool {
        let _ = output;
        false
    }

    /// Synthesises, proves and verifies a partition with no device, and no memory of the budget. The engine does so for
    /// one partition at a time, if the plan allows it and the devices are late or have failed. The job's key is open.
    /// With `None` the job is left to the devices.
    #[doc(hidden)]
    fn prove_on_host(&self, partition: usize) -> Option<Self::Output> {
        let _ = partition;
        None
    }

    /// Works on all the verified outputs together, if the plan says so. It takes the place of a check in the job's
    /// lane, and its memory is part of [`Terms::request_bytes`].
    #[doc(hidden)]
    fn combine(&self, outputs: &[Self::Output]) -> Result<(), Self::Error> {
        let _ = outputs;
        Ok(())
    }
}

/// A job whose partitions are all verified.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished<T> {
    /// Each partition's output, in order.
    pub outputs: Vec<T>,
    /// Where the time went.
    pub times: Times,
}

/// A job's time outside the devices.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Times {
    /// The time in [`Job::check`].
    pub check: Duration,
    /// The time from the end of the check until a device had loaded the key, or 0 if one had it already.
    pub key_wait: Duration,
    /// The time before the first partition's synthesis that is in neither `check` nor `key_wait`.
    pub queue_wait: Duration,
    /// The time in [`Job::synthesize`], summed over the partitions.
    pub synthesis: Duration,
    /// The time in [`Job::verify`], summed over the partitions.
    pub verification: Duration,
}

/// Why a job has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure<E> {
    /// The job, its key or a device returned an error.
    #[error("{0}")]
    Job(E),
    /// The queue has no room now. The job was not accepted.
    #[error(
        "the queue is full: it holds {jobs} jobs of this urgency, and {bytes} bytes of requests"
    )]
    Overloaded {
        /// How many jobs the refused job's [`Lane`] holds.
        jobs: usize,
        /// The bytes that the requests of all jobs hold.
        bytes: u64,
    },
    /// The job would not fit the host's memory even if it were alone.
    #[error("{what} needs {needed} bytes of memory, and the budget allows {budget}")]
    OverBudget {
        /// What does not fit: `the request` or `a partition`.
        what: &'static str,
        /// The bytes needed. For a partition, this includes what its key needs on the host.
        needed: u64,
        /// The bytes of the budget that the job may use.
        budget: u64,
    },
    /// The key fits no device.
    #[error(
        "the key and its working memory need {needed} bytes, and the largest device has {room}"
    )]
    KeyTooLarge {
        /// The fewest bytes with which a device can prove, from the key's [`KeySizes`](crate::KeySizes).
        needed: u64,
        /// The largest [`Device::room`](crate::Device::room) among the devices that the job may use.
        room: u64,
    },
    /// The output failed verification every time, on every device.
    #[error("the device returned an invalid proof of partition {partition} {attempts} times")]
    Invalid {
        /// The index of the partition.
        partition: usize,
        /// How many tries at the partition failed.
        attempts: usize,
    },
    /// The job or its key panicked with this message, or every device that tried the job did.
    #[error("internal error: {0}")]
    Panicked(String),
    /// No device that the job may use is in service.
    #[error("no device is in service")]
    NoDevice,
    /// The job was cancelled.
    #[error("the job was cancelled")]
    Cancelled,
    /// The engine was dropped first.
    #[error("the engine stopped before the job was done")]
    Stopped,
}

/// A key cannot be evicted, because jobs need it.
#[derive(Debug, thiserror::Error)]
#[error("the key is in use by {jobs} jobs")]
#[non_exhaustive]
pub struct InUse {
    /// How many unfinished jobs need the key.
    pub jobs: usize,
}

/// Why a device cannot be drained or resumed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceRefusal {
    /// The engine has fewer devices.
    #[error("there is no such device")]
    NoSuchDevice,
    /// Jobs would have no device.
    #[error("no other device is in service")]
    LastDevice,
    /// The device was lost to a hang, which is not over.
    #[error("it has yet to answer")]
    StillHung,
    /// The device has had this [fatal fault](crate::Fault::Fatal).
    #[error("{0}")]
    Fatal(String),
}
