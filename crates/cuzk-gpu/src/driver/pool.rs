use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, ThreadId};

use blstrs::Scalar;
use parking_lot::{Condvar, Mutex};

use crate::Error;
use crate::base::tuning::{HostMemory, Tuning};
use crate::driver::{Context, HostBuffer};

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
    /// Frees the buffers that are not reused. If the system refuses its thread, whoever drops one does.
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
    /// The bytes that each thread has taken, and that have not come back.
    loans: HashMap<ThreadId, usize>,
    /// The bytes that each thread in [`Pool::take_for_proof`] waits for.
    waiting: HashMap<ThreadId, usize>,
}

/// What to do if the pool has no room for a buffer.
#[derive(Clone, Copy)]
enum WhenFull {
    GiveUp,
    Wait,
    /// Wait, unless only the threads that wait could make room.
    WaitForOthers,
}

impl State {
    /// Fails if this thread's wait for `needed` bytes could never end.
    fn check_wait(&self, needed: usize, limit: usize) -> Result<(), Error> {
        let loan = |thread: &ThreadId| self.loans.get(thread).copied().unwrap_or(0);
        let own = loan(&thread::current().id());
        if needed > limit - own {
            return Err(Error::PoolHeld { needed, held: own, limit });
        }
        let held = own + self.waiting.keys().map(loan).sum::<usize>();
        let least_needed = self.waiting.values().fold(needed, |least, &other| least.min(other));
        if least_needed > limit - held {
            return Err(Error::PoolHeld { needed, held, limit });
        }
        Ok(())
    }

    fn end_loan(&mut self, taker: ThreadId, bytes: usize) {
        let left = self.loans.remove(&taker).unwrap_or(0).saturating_sub(bytes);
        if left > 0 {
            self.loans.insert(taker, left);
        }
    }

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
        let reaper = (!reuses).then(mpsc::channel).and_then(|(sender, buffers)| {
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
        self.take_waiting(len, WhenFull::Wait)
    }

    /// A buffer of `len` scalars, for a call that drops it before it returns. Where [`Self::take`] would wait for a
    /// buffer that this thread has taken, this fails.
    pub(crate) fn take_for_proof(&self, len: usize) -> Result<PooledBuffer, Error> {
        self.take_waiting(len, WhenFull::WaitForOthers)
    }

    /// A buffer of `len` scalars, or `None` if that would take waiting.
    pub(crate) fn try_take(&self, len: usize) -> Result<Option<PooledBuffer>, Error> {
        self.take_once(len, WhenFull::GiveUp)
    }

    fn take_waiting(&self, len: usize, when_full: WhenFull) -> Result<PooledBuffer, Error> {
        loop {
            if let Some(buffer) = self.take_once(len, when_full)? {
                return Ok(buffer);
            }
        }
    }

    /// If there is no room this returns `None`, after any wait for one buffer to come back.
    fn take_once(&self, len: usize, when_full: WhenFull) -> Result<Option<PooledBuffer>, Error> {
        let (needed, limit) = (len.saturating_mul(size_of::<Scalar>()), self.0.limit);
        if needed > limit {
            return Err(Error::PoolLimit { needed, limit });
        }
        let mut state = self.0.state.lock();
        loop {
            if let Some(memory) = state.reuse(len) {
                return Ok(Some(self.lend(&mut state, memory)));
            } else if needed <= limit - state.bytes {
                break;
            } else if state.idle.is_empty() {
                match when_full {
                    WhenFull::GiveUp => {}
                    WhenFull::Wait => self.0.returned.wait(&mut state),
                    WhenFull::WaitForOthers => {
                        state.check_wait(needed, limit)?;
                        let thread = thread::current().id();
                        state.waiting.insert(thread, needed);
                        self.0.returned.wait(&mut state);
                        state.waiting.remove(&thread);
                    }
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
        Ok(Some(self.lend(&mut self.0.state.lock(), memory)))
    }

    /// A buffer of `len` scalars, if one is idle.
    #[doc(hidden)]
    pub fn take_idle(&self, len: usize) -> Option<PooledBuffer> {
        let mut state = self.0.state.lock();
        let memory = state.reuse(len)?;
        Some(self.lend(&mut state, memory))
    }

    fn lend(&self, state: &mut State, memory: HostBuffer<Scalar>) -> PooledBuffer {
        let taker = thread::current().id();
        *state.loans.entry(taker).or_default() += size_of_val(&memory[..]);
        PooledBuffer { memory: Some(memory), pool: self.clone(), taker }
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
    taker: ThreadId,
}

/// Shows the length only: the values may be secret.
impl fmt::Debug for PooledBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PooledBuffer").field("len", &self.len()).finish_non_exhaustive()
    }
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
        let bytes = size_of_val(&memory[..]);
        pool.state.lock().end_loan(self.taker, bytes);
        if pool.reuses {
            pool.state.lock().idle.push(memory);
        } else {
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
        let tuning = Tuning { memory: HostMemory::Pageable, ..Tuning::default() };
        let pool = Pool::new(None, None, &tuning);
        drop(pool.take(100).unwrap());
        assert!(pool.allocated_bytes() == 0 && pool.take_idle(100).is_none());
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
    fn of_two_proofs_that_would_wait_for_each_other_one_fails_and_the_other_goes_on() {
        let pool = pool(Some(2 * 32));
        let both_hold = std::sync::Barrier::new(2);
        let prove = || {
            let _held = pool.take(1).unwrap();
            both_hold.wait();
            pool.take_for_proof(1).map(drop)
        };
        let outcomes = thread::scope(|scope| {
            [scope.spawn(prove), scope.spawn(prove)].map(|thread| thread.join().unwrap())
        });
        let errors = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
        assert!(matches!(errors[..], [Error::PoolHeld { needed: 32, held: 64, limit: 64 }]));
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
