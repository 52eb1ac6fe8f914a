//! Threads for work that should not take rayon's: it mostly waits on the kernel or a disk, or rayon's may be waiting
//! for it.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::Error;

/// One thread cannot keep up with the page cache or a fast disk.
const THREADS: usize = 8;

/// A flag by which another thread asks for work to be given up.
#[derive(Clone, Copy)]
pub(crate) struct Stop<'a>(pub(crate) &'a AtomicBool);

impl Stop<'_> {
    pub(crate) fn check(self) -> Result<(), Error> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }
}

/// Runs `work` on several threads, which take `items` from one queue. After an error the queue is empty.
pub(crate) fn in_parallel<I: ExactSizeIterator + Send>(
    items: I,
    work: impl Fn(&mut dyn Iterator<Item = I::Item>) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    on_threads(THREADS, items, work)
}

/// What `work` makes of each of `items`, in their order. It runs on several threads.
pub(crate) fn map_in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> U + Sync,
) -> impl Iterator<Item = U> {
    let mut results = Vec::from_iter(items.iter().map(|_| None));
    let outcome = in_parallel(items.iter().zip(&mut results), |own| {
        own.for_each(|(item, result)| *result = Some(work(item)));
        Ok(())
    });
    debug_assert!(outcome.is_ok());
    results.into_iter().flatten()
}

/// Runs `work` on up to `threads` threads, which take `items` from one queue. After an error the queue is empty.
pub(crate) fn on_threads<I: ExactSizeIterator + Send>(
    threads: usize,
    items: I,
    work: impl Fn(&mut dyn Iterator<Item = I::Item>) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    let queue = Mutex::new(Some(items));
    let run = || {
        let result = work(&mut std::iter::from_fn(|| queue.lock().as_mut()?.next()));
        result.inspect_err(|_| *queue.lock() = None)
    };
    std::thread::scope(|scope| {
        // This thread works too, so a helper that the system refuses is only a loss of speed.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, run).ok();
        let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
        helpers.into_iter().fold(run(), |result, helper| {
            result.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
