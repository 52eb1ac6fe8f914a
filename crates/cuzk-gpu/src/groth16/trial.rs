//! Times the candidates for a card's [`Methods`].
//!
//! Each sample makes its own input in the card's working memory, and has the card for about a tenth of a second. A
//! proof that arrives meanwhile waits for that sample only, and ends the trial.

use std::cell::OnceCell;
use std::time::{Duration, SystemTime};

use blstrs::{G1Affine, G1Projective, Scalar};
use group::{Curve as _, Group};

use super::card::Card;
use super::interlock::Compute;
use super::plan::MemoryRequirement;
use crate::Error;
use crate::driver::{Arena, Span};
use crate::kernels::{CandidateTimes, Msm, MsmSettings, Pairing, Roots, Scalars, fill_with_roots};

/// The samples of each candidate.
const SAMPLES: usize = 3;
/// The MSM has a scalar for every so many bytes a second of the card's bandwidth, within these bounds.
const BANDWIDTH_PER_SCALAR: usize = 1 << 17;
const SCALARS: [usize; 2] = [1 << 6, 1 << 23];
/// The transform has this many values for each of those scalars, up to the full size. Passes differ in how far apart
/// a tile's values lie, which a shorter vector would not show.
const VALUES_PER_SCALAR: usize = 64;
const FULL_SIZE: usize = 1 << 27;
/// The MSM's points are this many, again and again. So few of a bucket's are equal that doublings do not count.
const DISTINCT_POINTS: usize = 1 << 14;

/// A candidate's time, and what it has computed.
type Sample<T> = (Duration, T);

/// The sizes and the input of a trial on one card.
struct Trial<'a> {
    card: &'a Card,
    may_go_on: &'a dyn Fn() -> bool,
    scalars: usize,
    values: usize,
    /// They are made once the trial is known to have room.
    points: OnceCell<Vec<G1Affine>>,
}

/// The card's memory for one sample of an MSM.
struct MsmMemory<'a> {
    points: Span<'a, G1Affine>,
    scalars: Span<'a, Scalar>,
    out: Span<'a, G1Projective>,
    msm: Msm<'a, G1Affine>,
}

impl Card {
    /// Whether the card has not been timed lately, and reports the bandwidth that a trial is sized by.
    pub(crate) fn wants_timing(&self) -> bool {
        self.methods().is_trial_due() && self.planner.capacity.bandwidth() > 0
    }

    /// Times the candidates in at most `room` bytes, if that is due, and takes the quicker ones from then on. It
    /// returns whether they are timed now. They cannot be timed beside a proof, on a card that others keep busy, or in
    /// too little memory. It asks `may_go_on` before each sample.
    pub(crate) fn time_methods(
        &self,
        room: usize,
        may_go_on: &dyn Fn() -> bool,
    ) -> Result<bool, Error> {
        if !self.methods().is_trial_due() {
            return Ok(true);
        }
        let trial = Trial::new(self, may_go_on);
        let (needed, held) = (trial.memory(), self.working_bytes());
        if needed.bytes() > room || self.interlock.compute.is_locked() {
            return Ok(false);
        }
        let times = self.interlock.reserve(needed, room).and_then(|()| trial.run(needed));
        if self.working_bytes() > held && !self.interlock.compute.is_locked() {
            self.hold_only(held)?;
        }
        let times = match times {
            Ok(Some(times)) => times,
            Ok(None) | Err(Error::CardMemory { .. }) => return Ok(false),
            Err(error) => return Err(error),
        };
        let methods = self.methods().after(times, self.record_of_times.as_ref());
        tracing::info!(card = self.context().info.ordinal, "the card takes {methods}");
        *self.planner.methods.lock() = methods;
        Ok(true)
    }
}

impl<'a> Trial<'a> {
    fn new(card: &'a Card, may_go_on: &'a dyn Fn() -> bool) -> Self {
        let scalars = card.planner.capacity.bandwidth() / BANDWIDTH_PER_SCALAR;
        let scalars = 1 << scalars.clamp(SCALARS[0], SCALARS[1]).ilog2();
        let values = (scalars * VALUES_PER_SCALAR).min(FULL_SIZE);
        Self { card, may_go_on, scalars, values, points: OnceCell::new() }
    }

    fn points(&self) -> &[G1Affine] {
        let doubles = std::iter::successors(Some(G1Projective::generator()), |p| Some(p.double()));
        let distinct = doubles.take(self.scalars.min(DISTINCT_POINTS));
        self.points.get_or_init(|| distinct.map(|point| point.to_affine()).collect())
    }

    fn memory(&self) -> MemoryRequirement {
        let for_msms = [false, true].map(|is_affine| {
            let mut arena = Arena::measuring();
            self.msm_memory(&mut arena, is_affine);
            arena.used()
        });
        let shared_bytes = for_msms.into_iter().fold(self.values * size_of::<Scalar>(), usize::max);
        MemoryRequirement { slot_bytes: 0, shared_bytes, roots: Roots::shortest(self.values) }
    }

    fn msm_memory<'b>(&self, arena: &mut Arena<'b>, is_affine: bool) -> MsmMemory<'b> {
        let settings = MsmSettings {
            affine_buckets: Some(is_affine),
            group_entries: usize::MAX,
            ..self.card.planner.msm_settings()
        };
        let msm = Msm::new(&settings, arena, self.scalars, self.scalars);
        MsmMemory {
            points: arena.take(self.scalars),
            scalars: arena.take(self.scalars),
            out: arena.take(msm.windows.partial_sums()),
            msm,
        }
    }

    fn run(&self, needed: MemoryRequirement) -> Result<Option<CandidateTimes>, Error> {
        // A sample holds the card's lock, so this comes first.
        self.points();
        let Some(msm) = self.compare(needed, Self::msm)? else { return Ok(None) };
        let transform = self.compare(needed, Self::transform)?;
        Ok(transform.map(|transform| CandidateTimes { msm, transform, taken: SystemTime::now() }))
    }

    /// The best times of two candidates, which `sample` takes in turn. They must compute the same.
    fn compare<T: PartialEq>(
        &self,
        needed: MemoryRequirement,
        sample: impl Fn(&Self, &mut Compute, bool) -> Result<Sample<T>, Error>,
    ) -> Result<Option<[Duration; 2]>, Error> {
        let mut times = [Vec::new(), Vec::new()];
        let mut results = Vec::new();
        for is_second in [false, true].repeat(SAMPLES) {
            // Memory that is gone has been freed for a key, and must not be taken again.
            let compute = self.card.interlock.compute.try_lock().filter(|_| (self.may_go_on)());
            let Some(mut compute) = compute.filter(|own| own.memory.len() >= needed.shared_bytes)
            else {
                return Ok(None);
            };
            let (time, result) = sample(self, &mut compute, is_second)?;
            parking_lot::MutexGuard::unlock_fair(compute);
            times[usize::from(is_second)].push(time);
            results.push(result);
        }
        if results.iter().any(|result| *result != results[0]) {
            return Err(Error::Unusable("two of its methods compute different results".into()));
        }
        let [first, second] = times.map(CandidateTimes::steady_best);
        Ok(first.zip(second).map(Into::into))
    }

    fn msm(&self, compute: &mut Compute, is_affine: bool) -> Result<Sample<G1Projective>, Error> {
        let Compute { kernels: stream, memory, .. } = compute;
        let mut arena = memory.arena(self.card.context(), 0)?;
        let MsmMemory { points, scalars, out, msm } = self.msm_memory(&mut arena, is_affine);
        stream.upload(points, self.points())?;
        for log_len in self.points().len().ilog2()..points.len().ilog2() {
            stream.copy(points.skip(1 << log_len), points.first(1 << log_len))?;
        }
        fill_with_roots(stream, scalars)?;
        stream.fill(out, 0)?;
        let start = stream.mark()?;
        // SAFETY: there is a point for each scalar.
        unsafe { msm.run(stream, points, Scalars::all(scalars, Pairing::InOrder), out) }?;
        let time = stream.mark()?.since(&start)?;
        let sum: G1Projective = msm.windows.combine(&stream.fetch(out)?);
        match sum.is_identity().into() {
            true => Err(Error::Unusable("it computes nothing".into())),
            false => Ok((time, sum)),
        }
    }

    fn transform(
        &self,
        compute: &mut Compute,
        is_short: bool,
    ) -> Result<Sample<Vec<Scalar>>, Error> {
        let Compute { kernels: stream, memory, roots } = compute;
        let values = memory.arena(self.card.context(), 0)?.take(self.values);
        let ntt = roots.transforms(stream, is_short, Roots::shortest(self.values))?;
        fill_with_roots(stream, values)?;
        let start = stream.mark()?;
        ntt.forward(values)?;
        let time = stream.mark()?.since(&start)?;
        // Each value depends on all of the input.
        Ok((time, stream.fetch(values.skip(self.values - 2))?))
    }
}
