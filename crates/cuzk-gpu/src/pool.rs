use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use blstrs::Scalar;
use parking_lot::{Condvar, Mutex};

use crate::Error;
use crate::driver::{Context, HostBuffer};
use crate::tuning::{HostMemory, Tuning};

/// Host buffers that are allocated once and then reused. With a card they are pinned, which makes
/// uploads six times as fast; but pinning costs more than one upload saves, hence the pool.
///
/// They are pinned in pieces that end at multiples of 64 MiB, and a CUDA copy of your own must not span two.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    context: Option<Arc<Context>>,
    limit: usize,
    state: Mutex<State>,
    returned: Condvar,
    reuses: bool,
    /// Frees the buffers that are not reused. Without it, whoever drops one does.
    reaper: Option<(mpsc::Sender<HostBuffer<Scalar>>, JoinHandle<()>)>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some((buffers, thread)) = self.reaper.take() {
            drop(buffers);
            thread.join().ok();
        }
    }
}

#[derive(Default)]
struct State {
    /// The longest idle is first.
    idle: Vec<HostBuffer<Scalar>>,
    /// Idle or lent.
    bytes: usize,
}

impl State {
    fn idle_bytes(&self) -> usize {
        self.idle.iter().map(|memory| size_of_val(&memory[..])).sum()
    }

    fn reuse(&mut self, len: usize) -> Option<HostBuffer<Scalar>> {
        Some(self.idle.remove(self.idle.iter().rposition(|memory| memory.len() == len)?))
    }

    fn remove_oldest(&mut self) -> HostBuffer<Scalar> {
        let memory = self.idle.remove(0);
        self.bytes -= size_of_val(&memory[..]);
        memory
    }
}

impl Pool {
    pub(crate) fn new(
        context: Option<Arc<Context>>,
        limit: Option<usize>,
        tuning: &Tuning,
    ) -> Self {
        let (reuses, context) = match tuning.memory {
            HostMemory::Pooled => (true, context),
            HostMemory::Pageable => (false, None),
            HostMemory::Registered => (false, context),
        };
        let reaper =
            (!reuses && !tuning.free_inline).then(mpsc::channel).and_then(|(sender, buffers)| {
                let reap = move || buffers.into_iter().for_each(drop);
                Some((sender, thread::Builder::new().name("cuzk-reaper".into()).spawn(reap).ok()?))
            });
        let (limit, state, returned) =
            (limit.unwrap_or(usize::MAX), Mutex::default(), Condvar::new());
        Self(Arc::new(Shared { context, limit, state, returned, reuses, reaper }))
    }

    /// A buffer of `len` scalars, holding whatever its last user left. At the pool's limit this frees
    /// idle buffers of other sizes, and then waits for a buffer to be dropped.
    pub fn take(&self, len: usize) -> Result<PooledBuffer, Error> {
        loop {
            if let Some(buffer) = self.take_or_wait(len, true)? {
                return Ok(buffer);
            }
        }
    }

    /// A buffer of `len` scalars, or `None` if that would take waiting.
    pub(crate) fn try_take(&self, len: usize) -> Result<Option<PooledBuffer>, Error> {
        self.take_or_wait(len, false)
    }

    /// If there is no room this returns `None`, and with `waits` only once a buffer has come back.
    fn take_or_wait(&self, len: usize, waits: bool) -> Result<Option<PooledBuffer>, Error> {
        let (needed, limit) = (len.saturating_mul(size_of::<Scalar>()), self.0.limit);
        if needed > limit {
            return Err(Error::PoolLimit { needed, limit });
        }
        let mut state = self.0.state.lock();
        loop {
            if let Some(memory) = state.reuse(len) {
                return Ok(Some(self.lend(memory)));
            } else if needed <= limit - state.bytes {
                break;
            } else if state.idle.is_empty() {
                if waits {
                    self.0.returned.wait(&mut state);
                }
                return Ok(None);
            } else {
                state.remove_oldest();
            }
        }
        state.bytes += needed;
        drop(state);
        let memory = HostBuffer::new(self.0.context.as_ref(), len).inspect_err(|_| {
            self.0.state.lock().bytes -= needed;
            self.0.returned.notify_all();
        })?;
        Ok(Some(self.lend(memory)))
    }

    /// A buffer of `len` scalars, if one is idle.
    #[doc(hidden)]
    pub fn take_idle(&self, len: usize) -> Option<PooledBuffer> {
        self.0.state.lock().reuse(len).map(|memory| self.lend(memory))
    }

    fn lend(&self, memory: HostBuffer<Scalar>) -> PooledBuffer {
        PooledBuffer { memory: Some(memory), pool: self.clone() }
    }

    /// Frees idle buffers, the longest idle first, until they hold at most `bytes`.
    #[doc(hidden)]
    pub fn shrink_idle_to(&self, bytes: usize) {
        let (mut state, mut freed) = (self.0.state.lock(), Vec::new());
        while state.idle_bytes() > bytes {
            freed.push(state.remove_oldest());
        }
        // Unpinning is slow, and others may be waiting for the lock.
        drop(state);
    }

    /// The bytes that the pool holds, idle or lent.
    pub fn allocated_bytes(&self) -> usize {
        self.0.state.lock().bytes
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("limit", &self.0.limit).finish_non_exhaustive()
    }
}

/// A slice of scalars that goes back to its [`Pool`] when dropped.
pub struct PooledBuffer {
    /// There until the drop.
    memory: Option<HostBuffer<Scalar>>,
    pool: Pool,
}

impl Deref for PooledBuffer {
    type Target = [Scalar];

    fn deref(&self) -> &[Scalar] {
        self.memory.as_deref().unwrap_or_default()
    }
}

impl DerefMut for PooledBuffer {
    fn deref_mut(&mut self) -> &mut [Scalar] {
        self.memory.as_deref_mut().unwrap_or_default()
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let (pool, Some(memory)) = (&self.pool.0, self.memory.take()) else { return };
        if pool.reuses {
            pool.state.lock().idle.push(memory);
        } else {
            let bytes = size_of_val(&memory[..]);
            match &pool.reaper {
                Some((buffers, _)) => drop(buffers.send(memory)),
                None => drop(memory),
            }
            pool.state.lock().bytes -= bytes;
        }
        pool.returned.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(limit: Option<usize>) -> Pool {
        Pool::new(None, limit, &Tuning::default())
    }

    #[test]
    fn a_pool_that_does_not_reuse_keeps_nothing() {
        for free_inline in [false, true] {
            let pool = Pool::new(
                None,
                None,
                &Tuning { memory: HostMemory::Pageable, free_inline, ..Tuning::default() },
            );
            drop(pool.take(100).unwrap());
            assert!(pool.allocated_bytes() == 0 && pool.take_idle(100).is_none());
        }
    }

    #[test]
    fn a_dropped_buffer_is_reused() {
        let pool = pool(None);
        let first = pool.take(100).unwrap().as_ptr();
        assert_eq!(pool.take(100).unwrap().as_ptr(), first);
        assert_eq!(pool.allocated_bytes(), 3200);
    }

    #[test]
    fn shrinking_frees_the_longest_idle_buffers_only() {
        let pool = pool(None);
        let [lent, old, new] = [1, 2, 4].map(|len| pool.take(len).unwrap());
        drop((old, new));
        pool.shrink_idle_to(5 * 32);
        assert_eq!(pool.allocated_bytes(), 5 * 32);
        assert!(pool.take_idle(2).is_none() && pool.take_idle(lent.len()).is_none());
        assert_eq!(pool.take_idle(4).unwrap().len(), 4);
    }

    #[test]
    fn a_buffer_above_the_limit_is_refused_with_both_sizes() {
        let error = pool(Some(3199)).take(100).err().unwrap();
        assert!(matches!(error, Error::PoolLimit { needed: 3200, limit: 3199 }));
    }

    #[test]
    fn contending_threads_stay_under_the_limit_and_all_finish() {
        let pool = pool(Some(32 * 100));
        std::thread::scope(|scope| {
            for len in [30, 40, 60, 100] {
                let pool = &pool;
                scope.spawn(move || {
                    for _ in 0..200 {
                        let buffer = pool.take(len).unwrap();
                        assert_eq!(buffer.len(), len);
                        assert!(pool.allocated_bytes() <= 32 * 100);
                    }
                });
            }
        });
    }
}
