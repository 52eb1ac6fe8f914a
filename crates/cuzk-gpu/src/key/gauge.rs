//! A disk's speed, from the reads that proofs and loads make anyway.

use std::time::Instant;

/// Fewer bytes than this say more about a disk's latency than about its speed.
const FEWEST_BYTES: f64 = (1u64 << 28) as f64;
/// A read counts for a third as much once this many bytes have followed it.
const MEMORY_BYTES: f64 = (1u64 << 34) as f64;

/// The bytes that were read, and the time for which any read was under way.
#[derive(Default)]
pub(super) struct Gauge {
    under_way: usize,
    /// When a read last began or ended.
    last_change: Option<Instant>,
    bytes: f64,
    seconds: f64,
}

impl Gauge {
    pub(super) fn begin_read(&mut self, now: Instant) {
        self.advance_to(now);
        self.under_way += 1;
    }

    /// A read that has failed has no `bytes`. It may have stalled, so what was measured is forgotten.
    pub(super) fn end_read(&mut self, bytes: Option<usize>, now: Instant) {
        self.advance_to(now);
        self.under_way -= 1;
        let kept = bytes.map_or(0.0, |bytes| (-(bytes as f64) / MEMORY_BYTES).exp());
        self.bytes = (self.bytes + bytes.unwrap_or(0) as f64) * kept;
        self.seconds *= kept;
    }

    fn advance_to(&mut self, now: Instant) {
        if let Some(last) = self.last_change.replace(now).filter(|_| self.under_way > 0) {
            self.seconds += (now - last).as_secs_f64();
        }
    }

    /// In bytes a second.
    pub(super) fn speed(&self) -> Option<u64> {
        (self.bytes >= FEWEST_BYTES).then(|| (self.bytes / self.seconds) as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn reads_side_by_side_count_once_and_pauses_not_at_all() {
        let (mut gauge, mut now) = (Gauge::default(), Instant::now());
        let mut read_pairs = |count, millis| {
            for _ in 0..count {
                now += Duration::from_secs(1);
                (0..2).for_each(|_| gauge.begin_read(now));
                now += Duration::from_millis(millis);
                (0..2).for_each(|_| gauge.end_read(Some(15_000_000), now));
            }
            gauge.speed().map(|speed| (speed as f64 / 1e8).round() / 10.0)
        };
        assert_eq!(read_pairs(2, 10), None);
        assert_eq!(read_pairs(100, 10), Some(3.0));
        assert_eq!(read_pairs(3000, 60), Some(0.5));
    }
}
