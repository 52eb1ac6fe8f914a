//! The MSMs over H.

use blstrs::G1Affine;

use super::batch::Batch;
use super::plan::Plan;
use super::quotient::Quotient;
use super::results::PartialSums;
use super::schedule::{Step, h_steps};
use crate::Error;
use crate::base::timings::Stage;
use crate::driver::{Arena, Span};
use crate::kernels::{
    Msm, MsmSettings, NonzeroMsm, NonzeroScalars, Pairing, Scalars, Vector, slope_scale,
};
use crate::key::Query;
use crate::math::domain::reverse;

/// The working memory of the MSMs over H, which is enough for any step.
pub(super) struct HMsm<'a> {
    start: Arena<'a>,
    bytes: usize,
}

impl<'a> HMsm<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>) -> Self {
        let mut sizes = Vec::from_iter(h_steps(plan).map(|step| (step.points.len(), step.shares)));
        sizes.dedup();
        let bytes = sizes
            .into_iter()
            .map(|(len, shares)| measure(plan, len, &MsmSettings { shares, ..plan.msm }).0);
        // This aligns the start, so that an MSM takes as many bytes from there as from a measuring arena.
        arena.take::<u8>(0);
        let this = Self { start: *arena, bytes: bytes.max().unwrap_or(0) };
        arena.take::<u8>(this.bytes);
        this
    }

    /// Lets the MSMs over H use all that `arena` has handed out beyond their start. Nothing that lies there may be
    /// needed again after a step over H.
    pub(super) fn extend_to(&mut self, arena: &Arena<'a>) {
        self.bytes = arena.used() - self.start.used();
    }

    /// About how many products in the base field take as long as a step for one proof.
    pub(super) fn products(plan: Plan<'_>, step: &Step<'_>) -> f64 {
        let len = step.points.len();
        // With PoRep's derived key, a third of the scalars are zero.
        let count = if plan.layout.is_derived() { len - len / 3 } else { len };
        measure(plan, count, &MsmSettings { shares: step.shares, ..plan.msm }).1
    }

    /// Queues the MSM of each quotient's scalars for a step's `points`.
    ///
    /// # Safety
    ///
    /// `batch` must be as its type describes, with the plan given to `new`. The step must be that plan's, and the
    /// quotients must be queued.
    pub(super) unsafe fn run(
        &self,
        batch: &Batch<'_, '_>,
        step: &Step<'_>,
        points: Span<'_, u8>,
        quotients: &[Quotient<'a>],
    ) -> Result<(), Error> {
        let Batch { plan, stream, timer, .. } = *batch;
        let len = step.points.len();
        let points = points.items::<G1Affine>(len);
        let settings = MsmSettings { shares: step.shares, ..plan.msm };
        let room_for = |meaning| batch.staged.g1.next(stream, Query::H, meaning);
        for quotient in quotients {
            let proof = quotient.proof;
            timer.begin(Stage::HMsm, Some(proof))?;
            let Some(packed) = quotient.packed() else {
                let msm = Msm::new(&settings, &mut { self.start }, len, len);
                let out = room_for(PartialSums::Windows {
                    windows: msm.windows,
                    proofs: proof..proof + 1,
                })?;
                let scalars = coefficients_of_step(quotient.scalars(), step);
                // SAFETY: the one index that a chunk can lack is all ones, and only that reverses to itself.
                unsafe { msm.run(stream, points, scalars, out) }?;
                continue;
            };
            let range = step.points.clone();
            let count = packed.count_nonzero(stream, range.clone())?;
            let msm = self.quickest_that_fits(plan, settings, count, len);
            let scale = slope_scale(plan.layout.domain);
            let out = room_for(PartialSums::Scaled { windows: msm.windows(), proof, scale })?;
            let scalars = NonzeroScalars { packed, range, count };
            // SAFETY: a quotient that is queued has packed its scalars.
            unsafe { msm.run(stream, points, scalars, step.share, out) }?;
        }
        Ok(())
    }

    /// An MSM over `len` scalars, of which `count` are not zero. Only the one that has room for all `len` is sure to
    /// fit: the windows that suit fewer scalars can take more memory, and so do larger groups of them.
    fn quickest_that_fits(
        &self,
        plan: Plan<'_>,
        settings: MsmSettings,
        count: usize,
        len: usize,
    ) -> NonzeroMsm<'a, G1Affine> {
        let with_groups = |group_entries| MsmSettings { group_entries, ..settings };
        let mut choices = [usize::MAX, 0].map(with_groups).into_iter();
        match choices.find(|choice| measure(plan, count, choice).0 <= self.bytes) {
            Some(choice) => NonzeroMsm::new(&choice, &mut { self.start }, count),
            None => NonzeroMsm::new(&settings, &mut { self.start }, len),
        }
    }
}

/// The bytes of an MSM over `count` scalars, and the products of one of its shares.
fn measure(plan: Plan<'_>, count: usize, settings: &MsmSettings) -> (usize, f64) {
    let mut arena = Arena::measuring();
    let products = match plan.layout.is_derived() {
        true => NonzeroMsm::<G1Affine>::new(settings, &mut arena, count).products(),
        false => Msm::<G1Affine>::new(settings, &mut arena, count, count).products,
    };
    (arena.used(), products)
}

/// The scalars for a step's points, among `coefficients` in bit-reversed order. They are evenly spaced there, and
/// bit-reversed among themselves.
fn coefficients_of_step<'a>(coefficients: Vector<'a>, step: &Step<'_>) -> Scalars<'a> {
    let count = step.points.len();
    let len = step.full_len;
    let stride = coefficients.len() / len;
    let values = coefficients.skip(reverse(step.points.start / len, stride.ilog2()));
    Scalars { values, stride, count, pairing: Pairing::Reversed(len.ilog2()) }
}
