//! The dual-worker interlock: two staging slots, and one lock that covers the kernels only.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::plan::MemoryRequirement;
use crate::Error;
use crate::driver::{Context, Reusable, Stream};
use crate::kernels::Roots;

/// The second slot is a luxury, and leaves this much of the card for an express prover.
const SPARE_BYTES: usize = 1 << 30;

/// A card's working memory and streams, and the locks by which workers take turns with them.
pub(super) struct Interlock {
    context: Arc<Context>,
    first_slot: Mutex<Slot>,
    second_slot: Mutex<Slot>,
    pub(super) compute: Mutex<Compute>,
    /// The most that any plan has taken, readable without the other locks.
    reserved: Mutex<MemoryRequirement>,
}

/// What one worker needs while the other computes.
pub(super) struct Slot {
    pub(super) copies: Stream,
    pub(super) memory: Reusable,
}

/// What the worker that computes needs.
pub(super) struct Compute {
    pub(super) kernels: Stream,
    pub(super) memory: Reusable,
    pub(super) roots: Roots,
}

impl Interlock {
    pub(super) fn new(
        context: Arc<Context>,
        stream: impl Fn() -> Result<Stream, Error>,
    ) -> Result<Self, Error> {
        let slot = || stream().map(|copies| Slot { copies, memory: Reusable::default() });
        let compute =
            Compute { kernels: stream()?, memory: Reusable::default(), roots: Roots::default() };
        Ok(Self {
            context,
            first_slot: slot()?.into(),
            second_slot: slot()?.into(),
            compute: compute.into(),
            reserved: Mutex::default(),
        })
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.reserved.lock().bytes()
    }

    /// Grows the shared memory for a plan, within `room`. That comes before a slot's, since a proof can do
    /// without the second slot.
    pub(super) fn reserve(&self, needed: MemoryRequirement, room: usize) -> Result<(), Error> {
        let held = *self.reserved.lock();
        if held.max(needed) == held {
            return Ok(());
        } else if held.max(needed).bytes() > room {
            self.free_memory();
        }
        let held = *self.reserved.lock();
        if needed.shared_bytes > held.shared_bytes || needed.roots > held.roots {
            let mut second = self.second_slot.lock();
            second.memory = Reusable::default();
            let Compute { kernels, memory, roots } = &mut *self.compute.lock();
            memory.arena(&self.context, needed.shared_bytes)?;
            roots.grow(kernels, needed.roots)?;
        }
        let mut reserved = self.reserved.lock();
        *reserved = reserved.max(needed);
        Ok(())
    }

    /// Frees all working memory, once the batches under way are done.
    pub(super) fn free_memory(&self) {
        self.first_slot.lock().memory = Reusable::default();
        self.second_slot.lock().memory = Reusable::default();
        let mut compute = self.compute.lock();
        compute.memory = Reusable::default();
        compute.roots = Roots::default();
        *self.reserved.lock() = MemoryRequirement::default();
    }

    /// Grows the shared memory to `bytes`, whatever plan comes next.
    pub(super) fn hold(&self, bytes: usize) -> Result<(), Error> {
        if bytes > 0 {
            self.compute.lock().memory.arena(&self.context, bytes)?;
            let mut reserved = self.reserved.lock();
            reserved.shared_bytes = reserved.shared_bytes.max(bytes);
        }
        Ok(())
    }

    /// A slot with `bytes` of memory. Where the card has room for one only, workers take turns with it.
    pub(super) fn take_slot(&self, bytes: usize) -> Result<MutexGuard<'_, Slot>, Error> {
        let grow = |slot: &mut Slot| slot.memory.arena(&self.context, bytes).map(drop);
        let mut first = match self.first_slot.try_lock() {
            Some(first) => first,
            None => {
                let mut second = self.second_slot.lock();
                let growth = bytes.saturating_sub(second.memory.len());
                let has_room =
                    growth == 0 || growth + SPARE_BYTES <= self.context.available_bytes()?;
                if has_room && grow(&mut second).is_ok() {
                    return Ok(second);
                }
                drop(second);
                self.first_slot.lock()
            }
        };
        if grow(&mut first).is_err() {
            let mut second = self.second_slot.lock();
            second.memory = Reusable::default();
            grow(&mut first)?;
        }
        Ok(first)
    }
}
