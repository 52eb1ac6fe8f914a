//! What a run uses of the machine: memory, and the cards' time.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow};
use cuzk_gpu::internal::CardStep;

use crate::target::Target;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// A service asks its cards for their memory less often than that.
const LAST_SAMPLE_DELAY: Duration = Duration::from_millis(250);
/// A shorter pause is a card's ordinary step from one worker to the other.
const SHORTEST_GAP: Duration = Duration::from_millis(1);

/// The bytes in use at one moment: this process's RAM if it is the prover, and the VRAM if there are cards.
pub(crate) type Sample = [Option<usize>; 2];

/// Runs `work`, and samples the memory meanwhile and once after.
pub(crate) fn sampled<T>(
    target: &Target,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<Sample>)> {
    let sample =
        || anyhow::Ok([target.service().and_then(|_| own_memory("VmRSS")), target.card_bytes()?]);
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut samples: Vec<Sample> = vec![sample()?];
            while ended.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                samples.push(sample()?);
            }
            samples[0][1].inspect(|_| thread::sleep(LAST_SAMPLE_DELAY));
            samples.push(sample()?);
            Ok(samples)
        });
        let result = work();
        drop(running);
        Ok((result?, joined(sampler)?))
    })
}

pub(crate) fn joined<T>(thread: thread::ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread of the bench panicked"))?
}

pub(crate) fn peak_ram() -> Option<usize> {
    own_memory("VmHWM")
}

pub(crate) fn peak_vram(samples: &[Sample]) -> Option<usize> {
    samples.iter().filter_map(|[_, vram]| *vram).max()
}

/// One of the sizes in this process's status: `VmRSS` is its resident size, and `VmHWM` the peak of that.
fn own_memory(name: &str) -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}

/// The pauses between one card's steps after `since`.
pub(crate) fn idle_gaps(steps: &[CardStep], since: Instant) -> Vec<Duration> {
    let mut steps = Vec::from_iter(steps.iter().filter(|step| step.start >= since));
    steps.sort_by_key(|step| step.start);
    let mut busy_until = steps.first().map_or(since, |first| first.start);
    let gap = |step: &CardStep| {
        let gap = step.start.saturating_duration_since(busy_until);
        busy_until = busy_until.max(step.start + step.length);
        gap
    };
    steps.into_iter().map(gap).filter(|&gap| gap >= SHORTEST_GAP).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_a_time_that_no_step_covers() {
        let (now, ms) = (Instant::now(), Duration::from_millis);
        let steps = [(0, 5), (10, 20), (42, 1), (12, 3), (30, 5)].map(|(start, length)| CardStep {
            name: "",
            start: now + ms(start),
            length: ms(length),
            is_express: false,
        });
        assert_eq!(idle_gaps(&steps, now + ms(1)), [ms(7)]);
    }
}
