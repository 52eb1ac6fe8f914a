//! The dual-worker interlock: two staging slots, and one lock that covers the kernels only.

use std::sync::Arc;
use std::time::Duration;

use blstrs::Scalar;
use parking_lot::{Mutex, MutexGuard};

use super::context::Context;
use super::cuts::Cuts;
use super::laps::Laps;
use super::memory::{Arena, Buffer, Reusable, Span};
use super::msm::{Msm, Scalars};
use super::ntt::Roots;
use super::plan::{Needs, Plan};
use super::proof::{Staged, Work};
use super::sort::Pairing;
use super::stream::Stream;
use crate::assembly::Sums;
use crate::curve::Curve;
use crate::prover::Source;
use crate::timings::timed;
use crate::{Error, Key, Options, Pool, Timings};

pub(crate) struct Card {
    context: Arc<Context>,
    slots: [Mutex<Slot>; 2],
    compute: Mutex<Compute>,
    /// The most that any plan has taken, readable without the lock.
    reserved: Mutex<Needs>,
    /// Pinned memory for what comes from a file, and for what does not fit the card.
    pub(crate) staging: Pool,
    is_express: bool,
}

/// The second slot is a luxury, and leaves this much of the card for an express prover.
const SPARE_BYTES: usize = 1 << 30;
/// The driver rounds each of a plan's three allocations up to 2 MiB.
const ROUNDING_BYTES: usize = 6 << 20;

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
            reserved: Mutex::default(),
            staging: Pool::new(Some(context.clone()), None, &Default::default()),
            context,
            is_express,
        })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The memory that a key and its proofs could use now.
    pub(crate) fn room(&self) -> Result<usize, Error> {
        Ok(self.context.available_bytes()? + self.working_bytes())
    }

    pub(crate) fn working_bytes(&self) -> usize {
        self.reserved.lock().bytes()
    }

    /// The caller has checked that each source fits `key`, and that a witness fits its circuit. Without
    /// `with_b_g2`, that sum is left as zero.
    pub(crate) fn sums(
        &self,
        key: &Key,
        sources: &[Source<'_>],
        with_b_g2: bool,
        timings: &mut [Timings],
    ) -> Result<Vec<Sums>, Error> {
        let _precedence = self.is_express.then(|| self.context.precedence.claim());
        let mut sums = Vec::new();
        while sums.len() < sources.len() {
            let (rest, timings) = (&sources[sums.len()..], &mut timings[sums.len()..]);
            let cuts = Cuts::new(rest);
            let ideal = Plan::ideal(key, rest, &cuts, with_b_g2);
            sums.extend(match self.run(ideal, key.room, timings) {
                // Other keys or programs have taken memory since this key was loaded.
                Err(Error::CardMemory { .. }) => {
                    self.free_working_memory();
                    self.run(
                        ideal,
                        key.room.min(self.room()?.saturating_sub(ROUNDING_BYTES)),
                        timings,
                    )
                }
                other => other,
            }?);
        }
        Ok(sums)
    }

    /// Proves as many of a plan's sources as fit `room`.
    fn run(
        &self,
        ideal: Plan<'_>,
        room: usize,
        timings: &mut [Timings],
    ) -> Result<Vec<Sums>, Error> {
        let (context, (plan, needs)) = (&self.context, ideal.within(&self.context, room)?);
        let (timings, mut all) = (&mut timings[..plan.sources.len()], Timings::default());
        self.reserve(needs, room)?;

        let mut slot = timed(&mut all.lock_wait, || self.take_slot(needs.slot_bytes))?;
        let Slot { copies, memory } = &mut *slot;
        let staged = Staged::new(context, &mut memory.arena(context, needs.slot_bytes)?, &plan)?;
        let early = context
            .tuning
            .upload_inside_lock
            .then(|| timed(&mut all.lock_wait, || self.compute.lock()));
        timed(&mut all.upload, || staged.upload(copies))?;

        let mut compute =
            early.unwrap_or_else(|| timed(&mut all.lock_wait, || self.compute.lock()));
        let Compute { kernels, memory, roots } = &mut *compute;
        let work = Work::new(context, &mut memory.arena(context, needs.shared_bytes)?, &staged)?;
        let (ntt, laps) = (roots.transforms(kernels, needs.roots)?, Laps::new(kernels));
        // SAFETY: `staged` is uploaded, and the caller of `sums` has checked the sources.
        let laps = unsafe { work.run(self, &laps, &ntt, &staged) }.and_then(|()| laps.stop());
        // After a failed launch, earlier kernels may still be using the slot.
        let laps = kernels.wait().and(laps)?;
        drop(work);
        MutexGuard::unlock_fair(compute);

        let finish = timed(&mut all.assembly, || staged.fetch(copies))?;
        // On a small card, the other worker is waiting for this slot.
        MutexGuard::unlock_fair(slot);
        let sums = timed(&mut all.assembly, finish);
        laps.add_to(timings, &context.recent)?;
        for own in timings {
            own.lock_wait += all.lock_wait / sums.len() as u32;
            own.upload += all.upload / sums.len() as u32;
            own.assembly += all.assembly / sums.len() as u32;
        }
        Ok(sums)
    }

    /// Grows the shared memory before a slot's, since a proof can do without the second slot.
    fn reserve(&self, needs: Needs, room: usize) -> Result<(), Error> {
        let held = *self.reserved.lock();
        if held.max(needs) == held {
            return Ok(());
        } else if held.max(needs).bytes() > room {
            self.free_working_memory();
        }
        let held = *self.reserved.lock();
        if needs.shared_bytes > held.shared_bytes || needs.roots > held.roots {
            let mut spare = self.slots[1].lock();
            spare.memory = Reusable::default();
            let Compute { kernels, memory, roots } = &mut *self.compute.lock();
            memory.arena(&self.context, needs.shared_bytes)?;
            roots.transforms(kernels, needs.roots)?;
        }
        let mut reserved = self.reserved.lock();
        *reserved = reserved.max(needs);
        Ok(())
    }

    /// See [`Prover::free_working_memory`](crate::Prover::free_working_memory).
    pub(crate) fn free_working_memory(&self) {
        for slot in &self.slots {
            slot.lock().memory = Reusable::default();
        }
        let mut compute = self.compute.lock();
        (compute.memory, compute.roots) = Default::default();
        *self.reserved.lock() = Needs::default();
        self.staging.shrink_idle_to(0);
    }

    /// A slot with `bytes` of memory. Where the card has room for one only, workers take turns with it.
    fn take_slot(&self, bytes: usize) -> Result<MutexGuard<'_, Slot>, Error> {
        let grow = |slot: &mut Slot| slot.memory.arena(&self.context, bytes).map(drop);
        let mut first = match self.slots[0].try_lock() {
            Some(first) => first,
            None => {
                let mut second = self.slots[1].lock();
                let growth = bytes.saturating_sub(second.memory.len());
                let has_room =
                    growth == 0 || growth + SPARE_BYTES <= self.context.available_bytes()?;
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
        let windows = Msm::<G>::new(context, &mut measure, count, count)?.windows;
        let out = Buffer::new(context, windows.partial_sums())?;
        kernels.fill(out.span(), 0)?;
        let msm = Msm::new(context, &mut memory.arena(context, measure.used())?, count, count)?;
        let mut time = Duration::ZERO;
        let sum = timed(&mut time, || {
            // SAFETY: `first` has checked that there is a point for each scalar.
            unsafe {
                msm.run(kernels, points, Scalars::all(scalars.span(), Pairing::InOrder), out.span())
            }?;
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
        let ntt = roots.transforms(kernels, Roots::needed(values.len(), false))?;
        let start = kernels.mark()?;
        queue(&ntt, on_card.span())?;
        let time = kernels.mark()?.since(&start)?;
        kernels.download(on_card.span(), values)?;
        Ok(time)
    }
}
