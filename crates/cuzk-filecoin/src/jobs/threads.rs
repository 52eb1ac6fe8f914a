//! Each lane has its own CPU threads, so urgent work never queues behind a backlog.

use cuzk_core::Lane;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Error;

/// The system gives a thread with this niceness a third of the time of an ordinary one.
const BACKGROUND_NICENESS: i32 = 5;

pub(crate) struct Threads([LaneThreads; 3]);

/// Rayon's threads finish the work that they have begun before they take up any other. So on those of synthesis, a
/// proof would wait for the next batch's witnesses before it was verified.
struct LaneThreads {
    general: ThreadPool,
    verifying: ThreadPool,
}

impl Threads {
    /// `count` in each lane and as many that verify, or one of each for each core if it is 0.
    pub(crate) fn start(count: usize) -> Result<Self, Error> {
        let pool = |lane: Lane, niceness: i32| {
            ThreadPoolBuilder::new()
                .num_threads(count)
                .thread_name(move |_| format!("cuzk-{lane:?}").to_lowercase())
                .start_handler(move |_| {
                    // On Linux this changes the calling thread only.
                    rustix::process::nice(niceness).ok();
                })
                .build()
                .map_err(Error::internal)
        };
        let of = |lane: Lane| {
            let niceness = if lane == Lane::Background { BACKGROUND_NICENESS } else { 0 };
            Ok::<_, Error>(LaneThreads {
                general: pool(lane, niceness)?,
                verifying: pool(lane, 0)?,
            })
        };
        Ok(Self([of(Lane::Background)?, of(Lane::Deadline)?, of(Lane::Express)?]))
    }

    /// For checks, synthesis and aggregation.
    pub(crate) fn of(&self, lane: Lane) -> &ThreadPool {
        &self.0[lane as usize].general
    }

    /// For verifying proofs, and nothing that takes longer.
    pub(crate) fn verifying(&self, lane: Lane) -> &ThreadPool {
        &self.0[lane as usize].verifying
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    #[test]
    fn a_lane_verifies_while_all_its_other_threads_are_taken() {
        let threads = Threads::start(2).unwrap();
        for lane in [Lane::Background, Lane::Deadline, Lane::Express] {
            let meeting = Arc::new(Barrier::new(3));
            let theirs = meeting.clone();
            threads.of(lane).spawn_broadcast(move |_| {
                theirs.wait();
                theirs.wait();
            });
            meeting.wait();
            assert_eq!(threads.verifying(lane).install(|| rayon::join(|| 1, || 2)), (1, 2));
            meeting.wait();
        }
    }
}
