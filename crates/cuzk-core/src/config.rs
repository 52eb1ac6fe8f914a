use std::time::Duration;

/// How to start an [`Engine`](crate::Engine). Start from the default and set fields.
///
/// The host's memory is budgeted in three parts, so that queued requests cannot take what a partition
/// needs to end them. None is limited by default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The most bytes that keys and partitions in flight hold together.
    pub budget: u64,
    /// The most bytes that the partitions of express jobs hold, in addition to `budget`. A partition that is larger
    /// than this counts against `budget`.
    pub express_budget: u64,
    /// The most bytes that the jobs themselves hold, by their [`Terms::request_bytes`](crate::Terms::request_bytes).
    /// The background lane may fill three quarters of it, and the deadline lane fifteen sixteenths.
    pub request_budget: u64,
    /// The most unfinished jobs in each [`Lane`](crate::Lane); 64 by default.
    pub max_jobs: usize,
    /// How many checks, and how many syntheses, each lane runs at once; 2 by default. It is also how far
    /// synthesis runs ahead of a device.
    pub synthesis_threads: usize,
    /// Whether, within a priority, jobs whose key is on a device go before the others. It is the default.
    pub group_by_key: bool,
    /// After this many later jobs of its lane have overtaken the oldest, it goes first in that lane; 16 by
    /// default.
    pub max_overtakes: usize,
    /// How long a key's host copy is unused before a key of the same priority may take its place; five
    /// minutes by default. A higher priority never waits for that. A key whose copy has failed, or has made way for
    /// partitions, waits as long for another.
    pub eviction_min_idle: Duration,
    /// How long a job waits for a device that is short of memory; a minute by default.
    pub memory_wait: Duration,
    /// How long a device stays out of service after three faults in a row; ten minutes by default. The
    /// last device in service stays in.
    pub rest: Duration,
    /// How long the background lane holds a batch that is not full, for jobs that are yet to come. By default
    /// it does not. See [`Device::batch_size`](crate::Device::batch_size).
    pub max_batch_wait: Duration,
    /// Switches that turn the scheduler's techniques off, for benchmarks.
    #[doc(hidden)]
    pub tuning: Tuning,
}

/// Switches that each turn off one of the scheduler's techniques, so that it can be measured. None is set by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// No partition is synthesised while one is being proved, nor the other way round.
    pub no_overlap: bool,
    /// No partition goes to a device until all of its job's are synthesised.
    pub whole_proofs: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            budget: u64::MAX,
            express_budget: u64::MAX,
            request_budget: u64::MAX,
            max_jobs: 64,
            synthesis_threads: 2,
            group_by_key: true,
            max_overtakes: 16,
            eviction_min_idle: Duration::from_secs(300),
            memory_wait: Duration::from_secs(60),
            rest: Duration::from_secs(600),
            max_batch_wait: Duration::ZERO,
            tuning: Tuning::default(),
        }
    }
}
