//! Each lane has its own CPU threads, so urgent work never queues behind a backlog.

use cuzk_core::Lane;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Error;

/// The system gives a thread with this niceness a third of the time of an ordinary one.
const BACKGROUND_NICENESS: i32 = 5;

pub(super) struct Threads([ThreadPool; 3]);

impl Threads {
    /// `count` in each lane, or one for each core if it is 0.
    pub(super) fn start(count: usize) -> Result<Self, Error> {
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

    pub(super) fn of(&self, lane: Lane) -> &ThreadPool {
        &self.0[lane as usize]
    }
}

/// Runs a slow step, such as a key's load, on rayon threads that it has to itself. The global ones may all be callers
/// that wait for this step, and a lane's threads could take up other work while the step holds a lock.
pub(super) fn on_own_threads<T: Send>(
    step: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let builder = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads());
    let pool = builder.thread_name(|_| "cuzk-load".into()).build().map_err(Error::internal)?;
    let span = tracing::Span::current();
    pool.install(|| span.in_scope(step))
}
