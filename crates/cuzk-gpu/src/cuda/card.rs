//! The dual-worker interlock: two staging slots, and one lock that covers the kernels only.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use blstrs::Scalar;
use parking_lot::{Mutex, MutexGuard};

use super::context::Context;
use super::memory::{Arena, Buffer, Reusable, Span};
use super::msm::{Msm, Pairing};
use super::ntt::Roots;
use super::proof::{Staged, Work};
use super::stream::Stream;
use crate::assembly::Sums;
use crate::curve::Curve;
use crate::prover::Source;
use crate::timings::timed;
use crate::{Error, Key, Options, Timings};

pub(crate) struct Card {
    context: Arc<Context>,
    slots: [Mutex<Slot>; 2],
    compute: Mutex<Compute>,
    /// The shared memory's size in bytes and the largest domain so far, readable without the lock.
    reserved: [AtomicUsize; 2],
    is_express: bool,
}

/// The second slot is a luxury, and leaves this much of the card for an express prover.
const SPARE_BYTES: usize = 1 << 30;

/// What one worker needs while the other computes.
struct Slot {
    copies: Stream,
    memory: Reusable,
}

struct Compute {
    kernels: Stream,
    memory: Reusable,
    roots: Roots,
}

impl Card {
    pub(crate) fn open(ordinal: usize, options: &Options) -> Result<Self, Error> {
        Self::in_lane(Arc::new(Context::open(ordinal, options)?), false)
    }

    /// See [`Prover::express`](crate::Prover::express).
    pub(crate) fn express(&self) -> Result<Self, Error> {
        Self::in_lane(self.context.clone(), true)
    }

    fn in_lane(context: Arc<Context>, is_express: bool) -> Result<Self, Error> {
        let stream = || Stream::in_lane(&context, is_express);
        let slot =
            || stream().map(|copies| Mutex::new(Slot { copies, memory: Reusable::default() }));
        let compute =
            Compute { kernels: stream()?, memory: Reusable::default(), roots: Roots::default() };
        Ok(Self {
            slots: [slot()?, slot()?],
            compute: Mutex::new(compute),
            reserved: Default::default(),
            context,
            is_express,
        })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The caller has checked that `source` fits `key`, and that a witness fits its circuit.
    pub(crate) fn sums(
        &self,
        key: &Key,
        source: Source<'_>,
        timings: &mut Timings,
    ) -> Result<Sums, Error> {
        let (context, mut measure) = (&self.context, Arena::measuring());
        let _precedence = self.is_express.then(|| context.precedence.claim());
        let sizes = Staged::new(context, &mut measure, key, source)?;
        let shared_bytes = Work::new(context, Arena::measuring(), key, &sizes)?.bytes;
        self.reserve(shared_bytes, key.domain())?;

        let mut slot = timed(&mut timings.lock_wait, || self.take_slot(measure.used()))?;
        let Slot { copies, memory } = &mut *slot;
        let staged =
            Staged::new(context, &mut memory.arena(context, measure.used())?, key, source)?;
        timed(&mut timings.upload, || staged.upload(copies, source))?;

        let mut compute = timed(&mut timings.lock_wait, || self.compute.lock());
        let Compute { kernels, memory, roots } = &mut *compute;
        let work = Work::new(context, memory.arena(context, shared_bytes)?, key, &staged)?;
        // SAFETY: `staged` is uploaded, and the caller has checked the source.
        let windows = unsafe {
            work.run(kernels, &roots.transforms(kernels, key.domain())?, &staged, timings)
        };
        // After a failed launch, earlier kernels may still be using the slot.
        let windows = kernels.wait().and(windows)?;
        MutexGuard::unlock_fair(compute);

        timed(&mut timings.assembly, || staged.sums(copies, windows))
    }

    /// Grows the shared memory before a slot's, since a proof can do without the second slot.
    fn reserve(&self, bytes: usize, domain: usize) -> Result<(), Error> {
        let wanted = || self.reserved.iter().zip([bytes, domain]);
        if wanted().all(|(reserved, size)| reserved.load(Ordering::Relaxed) >= size) {
            return Ok(());
        }
        let mut spare = self.slots[1].lock();
        spare.memory = Reusable::default();
        let Compute { kernels, memory, roots } = &mut *self.compute.lock();
        memory.arena(&self.context, bytes)?;
        roots.transforms(kernels, domain)?;
        for (reserved, size) in wanted() {
            reserved.fetch_max(size, Ordering::Relaxed);
        }
        Ok(())
    }

    /// See [`Prover::free_working_memory`](crate::Prover::free_working_memory).
    pub(crate) fn free_working_memory(&self) {
        for slot in &self.slots {
            slot.lock().memory = Reusable::default();
        }
        let mut compute = self.compute.lock();
        (compute.memory, compute.roots) = Default::default();
        self.reserved.iter().for_each(|reserved| reserved.store(0, Ordering::Relaxed));
    }

    /// A slot with `bytes` of memory. Where the card has room for one only, workers take turns with it.
    fn take_slot(&self, bytes: usize) -> Result<MutexGuard<'_, Slot>, Error> {
        let grow = |slot: &mut Slot| slot.memory.arena(&self.context, bytes).map(drop);
        let mut first = match self.slots[0].try_lock() {
            Some(first) => first,
            None => {
                let mut second = self.slots[1].lock();
                let growth = bytes.saturating_sub(second.memory.len());
                let has_room = growth == 0 || growth + SPARE_BYTES <= self.context.free_bytes()?;
                if has_room && grow(&mut second).is_ok() {
                    return Ok(second);
                }
                drop(second);
                self.slots[0].lock()
            }
        };
        if grow(&mut first).is_err() {
            let mut second = self.slots[1].lock();
            second.memory = Reusable::default();
            grow(&mut first)?;
        }
        Ok(first)
    }

    /// See [`crate::steps::msm`].
    pub(crate) fn msm<G: Curve>(
        &self,
        points: Span<'_, G>,
        scalars: &[Scalar],
    ) -> Result<(G::Curve, Duration), Error> {
        let (context, count) = (&self.context, scalars.len());
        let (points, scalars) = (points.first(count), Buffer::from_slice(context, scalars)?);
        let Compute { kernels, memory, .. } = &mut *self.compute.lock();
        let mut measure = Arena::measuring();
        let windows = Msm::<G>::new(context, &mut measure, count, count)?.windows();
        let out = Buffer::new(context, windows.partial_sums())?;
        kernels.fill(out.span(), 0)?;
        let msm = Msm::new(context, &mut memory.arena(context, measure.used())?, count, count)?;
        let mut time = Duration::ZERO;
        let sum = timed(&mut time, || {
            // SAFETY: `first` has checked that there is a point for each scalar.
            unsafe { msm.run(kernels, points, scalars.span(), Pairing::InOrder, out.span()) }?;
            kernels.fetch(out.span()).map(|sums| windows.combine(&sums))
        })?;
        Ok((sum, time))
    }

    /// See [`crate::steps::ntt`].
    pub(crate) fn ntt(&self, values: &mut [Scalar]) -> Result<Duration, Error> {
        self.transform(values, |ntt, values| ntt.forward(values))
    }

    /// See [`crate::steps::quotient`].
    pub(crate) fn quotient(&self, a: &mut [Scalar], b: &[Scalar]) -> Result<Duration, Error> {
        let (b, c) = (Buffer::from_slice(&self.context, b)?, Buffer::new(&self.context, b.len())?);
        self.transform(a, |ntt, a| ntt.quotient(a, b.span(), c.span()))
    }

    fn transform(
        &self,
        values: &mut [Scalar],
        queue: impl FnOnce(&super::ntt::Ntt<'_>, Span<'_, Scalar>) -> Result<(), Error>,
    ) -> Result<Duration, Error> {
        let on_card = Buffer::from_slice(&self.context, values)?;
        let Compute { kernels, roots, .. } = &mut *self.compute.lock();
        let ntt = roots.transforms(kernels, values.len())?;
        let start = kernels.mark()?;
        queue(&ntt, on_card.span())?;
        let time = kernels.mark()?.since(&start)?;
        kernels.download(on_card.span(), values)?;
        Ok(time)
    }
}
