//! A prover's own rayon threads.
//!
//! Callers of a prover wait for each other's buffers and locks, and they may be all the threads of rayon's global
//! pool. So whatever a caller computes while it holds either runs here, where no work ever waits for a caller.

use std::sync::OnceLock;
use std::{io, panic, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Error;

#[derive(Default)]
pub(crate) struct ComputeThreads {
    /// Started by the first work. A card's prover that is only given witnesses has none.
    pool: OnceLock<ThreadPool>,
}

impl ComputeThreads {
    /// As many as the rayon pool of the thread that starts them has, or else the global one.
    pub(crate) fn count(&self) -> usize {
        self.pool.get().map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads)
    }

    /// Runs `work` and its parallel iterators here. `work` must not wait for a lock or a buffer.
    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
        let pool = self.pool()?;
        let is_in_other_pool =
            rayon::current_thread_index().is_some() && pool.current_thread_index().is_none();
        if !is_in_other_pool {
            return Ok(pool.install(work));
        }
        // In `install`, this thread would begin other tasks of its own pool, and one of those could wait for what it
        // holds. While it joins a thread, it begins none.
        thread::scope(|scope| {
            let go_between = thread::Builder::new().spawn_scoped(scope, || pool.install(work));
            Ok(go_between
                .map_err(Error::Thread)?
                .join()
                .unwrap_or_else(|e| panic::resume_unwind(e)))
        })
    }

    fn pool(&self) -> Result<&ThreadPool, Error> {
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        let builder =
            ThreadPoolBuilder::new().num_threads(self.count()).thread_name(|_| "cuzk-cpu".into());
        let pool = builder.build().map_err(|error| Error::Thread(io::Error::other(error)))?;
        Ok(self.pool.get_or_init(|| pool))
    }
}
