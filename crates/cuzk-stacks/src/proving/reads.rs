//! Reading a PoSt's sectors side by side, so that a dead disk costs only its own.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::base::error::Fault;

/// The usual time limit for reading one sector of a PoSt. Five of these leave most of a deadline for the miner's next try.
pub const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// The disks share this many reads at a time. More would make a slow disk's reads run out of time together.
const READS_AT_ONCE: usize = 64;
const LEAST_READS_OF_A_DISK: usize = 4;
/// A read that runs out of time makes room for this many on its disk. So every sector of a dead disk has its own try,
/// and a whole partition of them still ends within five time limits.
const SUCCESSORS: usize = 8;

/// A sector that is still to be read.
pub(crate) struct Read<F> {
    pub(crate) sector: u64,
    /// Names where the sector is stored. Sectors that share the name are likely to stall together.
    pub(crate) disk: String,
    /// Gives the vanilla proof. It starts when it is first polled, and is dropped when its time is up.
    pub(crate) vanilla_proof: F,
}

/// A sector's number, with its vanilla proof or why there is none.
pub(crate) type Sector = (u64, Result<Vec<u8>, Fault>);

/// The outcome of each read, in order. A read's `limit` runs from its own start.
pub(crate) async fn read_all<F>(reads: Vec<Read<F>>, limit: Duration) -> Vec<Sector>
where
    F: Future<Output = Result<Vec<u8>, Fault>>,
{
    let disks = HashSet::<String>::from_iter(reads.iter().map(|read| read.disk.clone()));
    let share = LEAST_READS_OF_A_DISK.max(READS_AT_ONCE / disks.len().max(1));
    let turns: &HashMap<_, _> =
        &disks.into_iter().map(|disk| (disk, Semaphore::new(share))).collect();
    let read = |Read { sector, disk, vanilla_proof }| async move {
        let _turn = turns[&disk].acquire().await;
        let outcome = timeout(limit, vanilla_proof).await.unwrap_or_else(|_| {
            turns[&disk].add_permits(SUCCESSORS - 1);
            Err(format!("{disk} has not answered in {limit:?}"))
        });
        if let Err(error) = &outcome {
            tracing::warn!(sector, error, "a sector cannot be read");
        }
        (sector, outcome)
    };
    join_all(reads.into_iter().map(read)).await
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    const LIMIT: Duration = READ_TIMEOUT;

    /// Which of a full partition's sectors are lost if each takes `time`, and the time for all. The clock is simulated.
    async fn lost(disk: fn(u64) -> u64, time: fn(u64) -> Duration) -> (Vec<u64>, Duration) {
        let read = |sector| Read {
            sector,
            disk: disk(sector).to_string(),
            vanilla_proof: async move {
                sleep(time(sector)).await;
                Ok(Vec::new())
            },
        };
        let start = Instant::now();
        let sectors = read_all((0..2349).map(read).collect(), LIMIT).await;
        assert!(sectors.iter().map(|sector| sector.0).eq(0..2349));
        let lost = sectors.into_iter().filter_map(|(number, read)| read.is_err().then_some(number));
        (lost.collect(), start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_disk_costs_only_its_own_sectors_and_five_limits() {
        let time = |sector| if sector < 2300 { 100 * LIMIT } else { Duration::from_secs(1) };
        // Its sectors are on one disk of many, or hidden behind the name of a disk that works.
        let disks: [fn(u64) -> u64; 2] = [|sector| sector.max(2299), |_| 0];
        for disk in disks {
            let (lost, took) = lost(disk, time).await;
            assert_eq!(lost, Vec::from_iter(0..2300));
            assert!(took <= 5 * LIMIT, "{took:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_for_a_turn_does_not_count_against_a_sector() {
        let (lost, took) = lost(|_| 0, |_| LIMIT / 2).await;
        assert!(lost.is_empty() && took > 2 * LIMIT);
    }
}
