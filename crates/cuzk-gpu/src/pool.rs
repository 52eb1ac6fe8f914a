use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Once};

use blstrs::Scalar;
use ff::Field;
use parking_lot::{Condvar, Mutex};

use crate::Error;
use crate::cuda::{Context, Pinned};

/// Host buffers that are allocated once and then reused. With a card they are pinned, which makes
/// uploads six times as fast; but pinning costs more than one upload saves, hence the pool.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    context: Option<Arc<Context>>,
    limit: usize,
    state: Mutex<State>,
    returned: Condvar,
    pinning_refused: Once,
}

#[derive(Default)]
struct State {
    idle: Vec<Memory>,
    /// Idle or lent.
    bytes: usize,
}

enum Memory {
    Pinned(Pinned<Scalar>),
    Heap(Vec<Scalar>),
}

impl Memory {
    fn as_slice(&self) -> &[Scalar] {
        match self {
            Self::Pinned(memory) => memory,
            Self::Heap(memory) => memory,
        }
    }
}

impl Pool {
    pub(crate) fn new(context: Option<Arc<Context>>, limit: Option<usize>) -> Self {
        Self(Arc::new(Shared {
            context,
            limit: limit.unwrap_or(usize::MAX),
            state: Mutex::default(),
            returned: Condvar::new(),
            pinning_refused: Once::new(),
        }))
    }

    /// A buffer of `len` scalars, holding whatever its last user left. At the pool's limit this frees
    /// idle buffers of other sizes, and then waits for a buffer to be dropped.
    pub fn take(&self, len: usize) -> Result<PooledBuffer, Error> {
        let (needed, limit) = (len.saturating_mul(size_of::<Scalar>()), self.0.limit);
        let exhausted = Error::HostMemory { needed, limit };
        if needed > limit {
            return Err(exhausted);
        }
        let lend = |memory| PooledBuffer { memory, pool: self.clone() };
        let mut state = self.0.state.lock();
        loop {
            if let Some(index) = state.idle.iter().position(|m| m.as_slice().len() == len) {
                return Ok(lend(state.idle.swap_remove(index)));
            } else if needed <= limit - state.bytes {
                break;
            } else if let Some(other_size) = state.idle.pop() {
                state.bytes -= size_of_val(other_size.as_slice());
            } else {
                self.0.returned.wait(&mut state);
            }
        }
        state.bytes += needed;
        drop(state);
        self.allocate(len).map(lend).ok_or_else(|| {
            self.0.state.lock().bytes -= needed;
            self.0.returned.notify_all();
            exhausted
        })
    }

    fn allocate(&self, len: usize) -> Option<Memory> {
        match self.0.context.as_ref().map(|context| Pinned::new(context, len)) {
            Some(Ok(memory)) => return Some(Memory::Pinned(memory)),
            Some(Err(error)) => self.0.pinning_refused.call_once(|| {
                tracing::warn!(%error, "cannot pin memory, so uploads will be slower");
            }),
            None => {}
        }
        let mut memory = Vec::new();
        memory.try_reserve_exact(len).ok()?;
        memory.resize(len, Scalar::ZERO);
        Some(Memory::Heap(memory))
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
    memory: Memory,
    pool: Pool,
}

impl Deref for PooledBuffer {
    type Target = [Scalar];

    fn deref(&self) -> &[Scalar] {
        self.memory.as_slice()
    }
}

impl DerefMut for PooledBuffer {
    fn deref_mut(&mut self) -> &mut [Scalar] {
        match &mut self.memory {
            Memory::Pinned(memory) => memory,
            Memory::Heap(memory) => memory,
        }
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let memory = std::mem::replace(&mut self.memory, Memory::Heap(Vec::new()));
        self.pool.0.state.lock().idle.push(memory);
        self.pool.0.returned.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_buffer_is_reused() {
        let pool = Pool::new(None, None);
        let first = pool.take(100).unwrap().as_ptr();
        assert_eq!(pool.take(100).unwrap().as_ptr(), first);
        assert_eq!(pool.allocated_bytes(), 3200);
    }

    #[test]
    fn a_buffer_above_the_limit_is_refused_with_both_sizes() {
        let error = Pool::new(None, Some(3199)).take(100).err().unwrap();
        assert!(matches!(error, Error::HostMemory { needed: 3200, limit: 3199 }));
    }

    #[test]
    fn contending_threads_stay_under_the_limit_and_all_finish() {
        let pool = Pool::new(None, Some(32 * 100));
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
