//! An MSM, a transform or a quotient on its own. Each time covers computing only.

use std::ops::Range;
use std::time::Duration;

use blstrs::Scalar;
use rayon::prelude::*;

use super::card::Card;
use super::interlock::Compute;
use crate::Error;
use crate::base::timings::timed;
use crate::driver::{Arena, Buffer, Reusable, Span};
use crate::kernels::{
    MsmSettings, NonzeroMask, NonzeroMsm, NonzeroScalars, Ntt, PackedScalars, Roots, Vector,
    slope_scale,
};
use crate::math::curve::Curve;

impl Card {
    /// The sum of the products of the `scalars` in `range` and the leading `points`, with the windows in `shares`.
    pub(crate) fn msm<G: Curve>(
        &self,
        points: Span<'_, G>,
        scalars: &[Scalar],
        range: Range<usize>,
        shares: u32,
    ) -> Result<(G::Curve, Duration), Error> {
        let context = self.context();
        let scalars = Buffer::from_slice(context, scalars)?;
        let mut for_mask = Reusable::default();
        let mut measure = Arena::measuring();
        NonzeroMask::new(&mut measure, scalars.span().len());
        let mask =
            NonzeroMask::new(&mut for_mask.arena(context, measure.used())?, scalars.span().len());
        let packed = PackedScalars::new(scalars.span(), mask);
        let Compute { kernels, memory, .. } = &mut *self.interlock.compute.lock();
        let settings = MsmSettings { shares, ..self.planner.msm_settings() };
        let mut time = Duration::ZERO;
        let sum = timed(&mut time, || {
            packed.pack(kernels)?;
            let count = packed.count_nonzero(kernels, range.clone())?;
            let lay_out = |arena: &mut _| {
                let msm = NonzeroMsm::new(&settings, arena, count);
                (Arena::take(arena, msm.windows().partial_sums()), msm)
            };
            let mut measure = Arena::measuring();
            lay_out(&mut measure);
            let (out, msm) = lay_out(&mut memory.arena(context, measure.used())?);
            kernels.fill(out, 0)?;
            for share in 0..shares {
                let scalars = NonzeroScalars { packed, range: range.clone(), count };
                // SAFETY: the scalars are packed and counted.
                unsafe { msm.run(kernels, points, scalars, share, out) }?;
            }
            kernels.fetch(out).map(|sums| msm.windows().combine(&sums))
        })?;
        Ok((sum, time))
    }

    /// The forward transform in place, from natural to bit-reversed order.
    pub(crate) fn ntt(&self, values: &mut [Scalar]) -> Result<Duration, Error> {
        self.transform(values, |ntt, values| ntt.forward(values))
    }

    /// Replaces `a` by the coefficients of H, in bit-reversed order.
    pub(crate) fn quotient(&self, a: &mut [Scalar], b: &[Scalar]) -> Result<Duration, Error> {
        let scratch = Buffer::new(self.context(), b.len())?;
        let b = Buffer::from_slice(self.context(), b)?;
        self.transform(a, |ntt, a| ntt.quotient(a, b.span(), scratch.span()))
    }

    /// Replaces a polynomial's values on the domain by those of its slope.
    pub(crate) fn slope(&self, values: &mut [Scalar]) -> Result<Duration, Error> {
        let time = self.transform(values, |ntt, values| ntt.slope(values, None, values))?;
        let scale = slope_scale(values.len());
        values.par_iter_mut().for_each(|value| *value *= scale);
        Ok(time)
    }

    /// Uploads `values`, runs what `queue` queues on them, and downloads them again.
    fn transform(
        &self,
        values: &mut [Scalar],
        queue: impl FnOnce(&Ntt<'_>, Vector<'_>) -> Result<(), Error>,
    ) -> Result<Duration, Error> {
        let on_card = Buffer::from_slice(self.context(), values)?;
        let Compute { kernels, roots, .. } = &mut *self.interlock.compute.lock();
        let ntt = roots.transforms(
            kernels,
            self.planner.has_short_passes(),
            Roots::full_len(values.len()),
        )?;
        let start = kernels.mark()?;
        queue(&ntt, on_card.span())?;
        let time = kernels.mark()?.since(&start)?;
        kernels.download(on_card.span(), values)?;
        Ok(time)
    }
}
