//! The host's byte budget, and the memory that other programs leave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use cuzk_core::MemoryLimit;
use parking_lot::Mutex;

use crate::Config;

/// The ring has this much for each of the first four cards, if the budget allows.
const RING_FOR_EACH_CARD: u64 = 1 << 30;
/// It holds the reads that keep a fast disk busy.
const SMALLEST_RING: u64 = 16 * (13 << 20);
/// Any larger ring leaves this much of the budget, which a full-size WindowPoSt needs with all that is set aside.
const FOR_A_WINDOW_POST: u64 = 7 << 30;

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

    /// The part of the budget for the ring through which this many `cards` read key files. A larger one lets the disk run
    /// further ahead, and lets cards that share its reads drift further apart.
    pub(super) fn ring_bytes(&self, cards: usize) -> u64 {
        let spare = self.bytes.saturating_sub(FOR_A_WINDOW_POST).max(SMALLEST_RING);
        spare.min(self.bytes / 8).min(cards.min(4) as u64 * RING_FOR_EACH_CARD)
    }

    /// The part of the budget for all keys and partitions but WinningPoSt's, on a host with this many `cards`.
    fn work_bytes(&self, cards: usize) -> u64 {
        self.bytes - self.request_bytes() - 2 * self.express_bytes() - self.ring_bytes(cards)
    }

    /// Sets the scheduler's three budgets, for requests, express partitions and all other work, from this one.
    pub(crate) fn apply(
        &self,
        mut scheduler: cuzk_core::Config,
        cards: usize,
    ) -> cuzk_core::Config {
        tracing::info!(bytes = self.bytes, "the memory budget is set by {}", self.source);
        scheduler.request_budget = self.request_bytes();
        scheduler.express_budget = self.express_bytes();
        scheduler.budget = self.work_bytes(cards);
        scheduler
    }
}

/// The bytes that the service leaves unused of a machine or a container that has `limit` bytes.
fn margin(limit: u64, config: &Config) -> u64 {
    config.safety_margin.unwrap_or((limit / 4).min(5 << 30))
}

/// The host's memory. The budget does not know of other programs, so a key that could be read from its file is pinned
/// only if they leave room for it too.
pub(super) struct HostMemory {
    pub(super) budget: Budget,
    /// The scheduler's budget for keys and partitions.
    pub(super) work_bytes: u64,
    /// What nothing held of the scheduler's budgets when it last said so.
    pub(super) unreserved: AtomicU64,
    pub(super) margin: u64,
    /// In tests, what stands in for the host's available memory.
    available_override: Option<Arc<AtomicU64>>,
    /// When a copy was last given up for other programs. It is locked while the memory is shared out.
    pub(super) last_unpinned: Mutex<Option<Instant>>,
}

impl HostMemory {
    pub(super) fn new(config: &Config, cards: usize) -> Self {
        let budget = Budget::of(config);
        Self {
            work_bytes: budget.work_bytes(cards),
            budget,
            unreserved: AtomicU64::new(0),
            margin: margin(MemoryLimit::detect().map_or(0, |limit| limit.bytes), config),
            available_override: config.tuning.available_memory.clone(),
            last_unpinned: Mutex::default(),
        }
    }

    pub(super) fn available(&self) -> u64 {
        match &self.available_override {
            Some(bytes) => bytes.load(Ordering::Relaxed),
            None => MemoryLimit::available().unwrap_or(u64::MAX),
        }
    }

    /// How many bytes could be taken now without touching the margin.
    pub(super) fn spare_bytes(&self) -> u64 {
        self.available().saturating_sub(self.margin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
