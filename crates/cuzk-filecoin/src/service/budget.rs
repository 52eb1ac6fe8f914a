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
    /// The bytes for keys, pools, requests and partitions together.
    pub bytes: u64,
    /// What sets the budget, as text for people: a limit of the machine or its container, or the configuration.
    pub source: String,
}

impl Budget {
    /// The budget that a service with this configuration would have.
    #[doc(hidden)]
    pub fn of(config: &Config) -> Self {
        Self::within(MemoryLimit::detect().map(|limit| (limit.bytes, limit.source)), config)
    }

    /// The smaller of the configured budget and the host's `limit` less the margin. `limit` is bytes and their source.
    fn within(limit: Option<(u64, String)>, config: &Config) -> Self {
        let detected = limit.map(|(bytes, source)| {
            let margin = margin(bytes, config);
            let source = format!("{source}, less a margin of {} MiB", margin >> 20);
            Self { bytes: bytes.saturating_sub(margin), source }
        });
        let configured =
            config.memory_budget.map(|bytes| Self { bytes, source: "the configuration".into() });
        let least = detected.into_iter().chain(configured).min_by_key(|budget| budget.bytes);
        least.unwrap_or(Self { bytes: u64::MAX, source: "nothing".into() })
    }

    /// The part of the budget for the requests of unfinished jobs.
    fn request_bytes(&self) -> u64 {
        (self.bytes / 8).min(4 << 30)
    }

    /// The part of the budget that is set aside for WinningPoSt's partitions. As much again is set aside for its key.
    pub(super) fn express_bytes(&self) -> u64 {
        (self.bytes / 32).min(256 << 20)
    }

    /// The part of the budget for all keys and partitions but WinningPoSt's.
    pub(super) fn work_bytes(&self) -> u64 {
        self.bytes - self.request_bytes() - 2 * self.express_bytes()
    }

    /// Sets the scheduler's three budgets, for requests, express partitions and all other work, from this one.
    pub(super) fn apply(&self, mut scheduler: cuzk_core::Config) -> cuzk_core::Config {
        tracing::info!(bytes = self.bytes, "the memory budget is set by {}", self.source);
        scheduler.request_budget = self.request_bytes();
        scheduler.express_budget = self.express_bytes();
        scheduler.budget = self.work_bytes();
        scheduler
    }
}

/// The bytes that the service leaves unused of a machine or a container that has `limit` bytes.
fn margin(limit: u64, config: &Config) -> u64 {
    config.safety_margin.unwrap_or((limit / 4).min(5 << 30))
}

/// The host's memory that other programs leave. The budget does not know of them, so a key that could be read from
/// its file is pinned only if this has room for it too.
pub(super) struct SpareMemory {
    margin: u64,
    /// In tests, what stands in for the host's available memory.
    available_override: Option<Arc<AtomicU64>>,
}

impl SpareMemory {
    pub(super) fn new(config: &Config) -> Self {
        let margin = margin(MemoryLimit::detect().map_or(0, |limit| limit.bytes), config);
        Self { margin, available_override: config.tuning.available_memory.clone() }
    }

    fn available(&self) -> u64 {
        match &self.available_override {
            Some(bytes) => bytes.load(Ordering::Relaxed),
            None => MemoryLimit::available().unwrap_or(u64::MAX),
        }
    }

    /// How many bytes could be taken now without touching the margin.
    pub(super) fn bytes(&self) -> u64 {
        self.available().saturating_sub(self.margin)
    }

    /// Whether half of the margin is gone.
    pub(super) fn is_running_out(&self) -> bool {
        self.available() < self.margin / 2
    }
}

/// Keeps the pool's idle buffers within the budget. The scheduler budgets only what is in use, so this counts those
/// bytes and leaves the idle buffers the rest.
pub(super) struct Ledger {
    pub(super) pool: Pool,
    budget: u64,
    /// The total of the [`Reservation`]s.
    in_use: Arc<AtomicU64>,
}

/// Bytes that a [`Ledger`] counts as in use until this is dropped.
pub(super) struct Reservation {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Ledger {
    pub(super) fn new(pool: Pool, budget: &Budget) -> Self {
        Self { pool, budget: budget.bytes - budget.request_bytes(), in_use: Arc::default() }
    }

    /// Counts `bytes` as in use, and frees idle buffers to make room for them. Call it before allocating.
    pub(super) fn reserve(&self, bytes: u64) -> Reservation {
        let in_use = self.in_use.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.pool.shrink_idle_to(self.budget.saturating_sub(in_use) as usize);
        Reservation { total: self.in_use.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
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
        drop(ledger.reserve(3000));
        let _first = ledger.reserve(3800);
        assert_eq!(ledger.pool.allocated_bytes(), 3200);
        let _second = ledger.reserve(1);
        assert_eq!(ledger.pool.allocated_bytes(), 0);
    }
}
