//! The host's byte budget, and how the pool's idle buffers stay within it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuzk_core::MemoryLimit;
use cuzk_gpu::Pool;

use crate::Config;

/// The most host memory that a service holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// For keys, pools, requests and partitions together.
    pub bytes: u64,
    /// What sets it, for people.
    pub source: String,
}

impl Budget {
    /// The budget that a service with this configuration would have.
    #[doc(hidden)]
    pub fn of(config: &Config) -> Self {
        Self::within(MemoryLimit::detect().map(|limit| (limit.bytes, limit.source)), config)
    }

    fn within(limit: Option<(u64, String)>, config: &Config) -> Self {
        let detected = limit.map(|(bytes, source)| {
            let margin = margin(bytes, config);
            let source = format!("{source}, less a margin of {} MiB", margin >> 20);
            Self { bytes: bytes.saturating_sub(margin), source }
        });
        let chosen =
            config.memory_budget.map(|bytes| Self { bytes, source: "the configuration".into() });
        let least = detected.into_iter().chain(chosen).min_by_key(|budget| budget.bytes);
        least.unwrap_or(Self { bytes: u64::MAX, source: "nothing".into() })
    }

    fn for_requests(&self) -> u64 {
        (self.bytes / 8).min(4 << 30)
    }

    /// This much is set aside twice for WinningPoSt: for its key, and for its partitions.
    pub(super) fn for_express(&self) -> u64 {
        (self.bytes / 32).min(256 << 20)
    }

    /// What is left for all other keys and partitions.
    pub(super) fn for_work(&self) -> u64 {
        self.bytes - self.for_requests() - 2 * self.for_express()
    }

    /// Divides the budget among the scheduler's three.
    pub(super) fn apply(&self, mut scheduler: cuzk_core::Config) -> cuzk_core::Config {
        tracing::info!(bytes = self.bytes, "the memory budget is set by {}", self.source);
        (scheduler.request_budget, scheduler.express_budget) =
            (self.for_requests(), self.for_express());
        scheduler.budget = self.for_work();
        scheduler
    }
}

/// What is left alone of a machine or a container with `limit` bytes.
fn margin(limit: u64, config: &Config) -> u64 {
    config.safety_margin.unwrap_or((limit / 4).min(5 << 30))
}

/// The host's memory that other programs leave. The budget does not know of them, so this limits what is optional.
pub(super) struct Spare {
    margin: u64,
    pretended: Option<Arc<AtomicU64>>,
}

impl Spare {
    pub(super) fn new(config: &Config) -> Self {
        let margin = margin(MemoryLimit::detect().map_or(0, |limit| limit.bytes), config);
        Self { margin, pretended: config.tuning.available_memory.clone() }
    }

    fn available(&self) -> u64 {
        match &self.pretended {
            Some(bytes) => bytes.load(Ordering::Relaxed),
            None => MemoryLimit::available().unwrap_or(u64::MAX),
        }
    }

    /// What could be taken now, and leave the margin.
    pub(super) fn bytes(&self) -> u64 {
        self.available().saturating_sub(self.margin)
    }

    /// Whether half of the margin is gone.
    pub(super) fn is_running_out(&self) -> bool {
        self.available() < self.margin / 2
    }
}

/// The scheduler budgets what is in use. The pool's idle buffers get whatever that leaves.
pub(super) struct Ledger {
    pub(super) pool: Pool,
    budget: u64,
    in_use: Arc<AtomicU64>,
}

/// Bytes that are in use until this is dropped.
pub(super) struct Use(Arc<AtomicU64>, u64);

impl Ledger {
    pub(super) fn new(pool: Pool, budget: &Budget) -> Self {
        Self { pool, budget: budget.bytes - budget.for_requests(), in_use: Arc::default() }
    }

    /// Call this before allocating.
    pub(super) fn begin_use(&self, bytes: u64) -> Use {
        let in_use = self.in_use.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.pool.shrink_idle_to(self.budget.saturating_sub(in_use) as usize);
        Use(self.in_use.clone(), bytes)
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Devices;

    #[test]
    fn the_budget_is_the_smaller_of_the_limit_and_the_setting_and_names_it() {
        let of = |limit: u64, memory_budget, safety_margin| {
            let config = Config { memory_budget, safety_margin, ..Config::default() };
            let budget = Budget::within(Some((limit << 30, "/cgroup".into())), &config);
            (budget.bytes >> 30, budget.source.starts_with("/cgroup"))
        };
        assert_eq!(of(128, None, None), (123, true));
        assert_eq!(of(4, None, None), (3, true));
        assert_eq!(of(128, None, Some(28 << 30)), (100, true));
        assert_eq!(of(128, Some(64 << 30), None), (64, false));
        assert_eq!(of(128, Some(1 << 40), None), (123, true));
    }

    #[test]
    fn idle_buffers_give_way_to_memory_in_use() {
        let prover = Config { devices: Devices::Cpu, ..Config::default() }.open_prover().unwrap();
        let ledger = Ledger::new(prover.pool().clone(), &Budget { bytes: 8000, source: "".into() });
        drop(ledger.pool.take(100).unwrap());
        drop(ledger.begin_use(3000));
        let _first = ledger.begin_use(3800);
        assert_eq!(ledger.pool.allocated_bytes(), 3200);
        let _second = ledger.begin_use(1);
        assert_eq!(ledger.pool.allocated_bytes(), 0);
    }
}
