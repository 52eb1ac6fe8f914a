use std::time::Duration;

/// Which job goes first. Jobs of one priority go in the order in which they came.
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

/// A proof, as independent partitions.
pub trait Job: Send + Sync + 'static {
    /// A synthesised partition. Dropping it must free its memory.
    type Work: Send + 'static;
    /// A proved partition.
    type Output: Send + 'static;
    /// An error that ends the job, with no retry.
    type Error: Send + 'static;

    /// The number of partitions.
    fn partitions(&self) -> usize;

    /// The memory that a partition holds from the start of its synthesis until it is verified.
    fn partition_bytes(&self) -> u64;

    /// The job's priority.
    fn priority(&self) -> Priority {
        Priority::Normal
    }

    /// Prepares a partition for a device.
    fn synthesize(&self, partition: usize) -> Result<Self::Work, Self::Error>;

    /// Whether `output` is valid. `Ok(false)` blames the device, and the partition is proved again.
    /// Return an error if the input is at fault.
    fn verify(
        &self,
        partition: usize,
        work: &Self::Work,
        output: &Self::Output,
    ) -> Result<bool, Self::Error>;
}

/// Something that proves partitions.
pub trait Device<J: Job>: Send + Sync + 'static {
    /// How many threads call [`prove`](Self::prove) at once. With two, one can stage or verify while
    /// the other computes.
    fn workers(&self) -> usize {
        2
    }

    /// Proves one partition.
    fn prove(&self, job: &J, work: &J::Work) -> Result<J::Output, J::Error>;
}

/// A job whose partitions are all verified.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished<T> {
    /// Each partition's output, in order.
    pub outputs: Vec<T>,
    /// The time until the first partition's synthesis began.
    pub queue_wait: Duration,
    /// The time spent in [`Job::synthesize`], summed over the partitions.
    pub synthesis: Duration,
    /// The same for [`Job::verify`].
    pub verification: Duration,
}

/// Why a job has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure<E> {
    /// The job or a device returned an error.
    #[error(transparent)]
    Job(E),
    /// Not even one partition fits the budget.
    #[error("a partition needs {needed} bytes of memory, and the budget is {budget}")]
    OverBudget {
        /// [`Job::partition_bytes`].
        needed: u64,
        /// [`Config::budget`](crate::Config::budget).
        budget: u64,
    },
    /// The device's output failed verification every time.
    #[error("the device returned an invalid proof of partition {partition} {attempts} times")]
    Invalid {
        /// The partition.
        partition: usize,
        /// How often it was proved.
        attempts: usize,
    },
    /// The job or a device panicked.
    #[error("internal error in partition {partition}: {message}")]
    Panicked {
        /// The partition.
        partition: usize,
        /// The panic's message.
        message: String,
    },
    /// The engine was dropped first.
    #[error("the engine stopped before the job was done")]
    Stopped,
}
