//! Each lane has its own CPU threads, so urgent work never queues behind a backlog.

use cuzk_core::Lane;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Error;

/// The system gives a thread with this niceness a third of the time of an ordinary one.
const BACKGROUND_NICENESS: i32 = 5;

pub(crate) struct Threads([ThreadPool; 3]);

impl Threads {
    /// `count` in each lane, or one for each core if it is 0.
    pub(crate) fn start(count: usize) -> Result<Self, Error> {
        let pool = |lane: Lane| {
            ThreadPoolBuilder::new()
                .num_threads(count)
                .thread_name(move |_| format!("cuzk-{lane:?}").to_lowercase())
                .start_handler(move |_| {
                    if lane == Lane::Background {
                        // On Linux this changes the calling thread only.
                        rustix::process::nice(BACKGROUND_NICENESS).ok();
                    }
                })
                .build()
                .map_err(Error::internal)
        };
        Ok(Self([pool(Lane::Background)?, pool(Lane::Deadline)?, pool(Lane::Express)?]))
    }

    pub(crate) fn of(&self, lane: Lane) -> &ThreadPool {
        &self.0[lane as usize]
    }
}
