//! Counts the bytes that cross a card's link or come from a disk, and for benchmarks slows them to a given speed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A path that any number of threads move bytes over.
pub(crate) struct Meter {
    bytes: AtomicU64,
    /// In bytes a second, if the path is to be slower than it is.
    speed: Option<u64>,
    /// When the transfers so far would end at that speed.
    busy_until: Mutex<Instant>,
}

impl Meter {
    pub(crate) fn new(speed: Option<u64>) -> Self {
        Self { bytes: AtomicU64::new(0), speed, busy_until: Instant::now().into() }
    }

    /// Runs a `transfer` of `bytes`, and returns no sooner than it would have ended at the meter's speed.
    pub(crate) fn pass<T>(&self, bytes: usize, transfer: impl FnOnce() -> T) -> T {
        let end = self.speed.map(|speed| {
            let mut busy_until = self.busy_until.lock();
            let length = Duration::from_secs_f64(bytes as f64 / speed.max(1) as f64);
            *busy_until = Instant::now().max(*busy_until) + length;
            *busy_until
        });
        let result = transfer();
        if let Some(end) = end {
            thread::sleep(end.saturating_duration_since(Instant::now()));
        }
        self.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        result
    }

    /// The bytes of all transfers that have ended, well or badly.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_share_the_speed() {
        let meter = Meter::new(Some(1000));
        let start = Instant::now();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| meter.pass(25, || ()));
            }
        });
        assert!(start.elapsed() >= Duration::from_millis(100));
        assert_eq!(meter.bytes(), 100);
    }
}
