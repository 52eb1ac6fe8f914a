//! An MSM whose scalars repeat. By Σ s(i mod p)·P(i) = Σ s(j)·(P(j) + P(j + p) + …), each point is added once, and
//! not once for each window.

use blstrs::Scalar;

use super::digits::{Pairing, Scalars};
use super::launch::BLOCK;
use super::pippenger::{Msm, MsmSettings};
use crate::Error;
use crate::driver::{Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// The working memory of an MSM whose scalars have a period. A phase is a place in that period.
pub(crate) struct PeriodicMsm<'a, G> {
    /// One window, with a bucket for each phase.
    by_phase: Msm<'a, G>,
    phase_sums: Span<'a, G>,
    over_phases: Msm<'a, G>,
}

impl<'a, G: Curve> PeriodicMsm<'a, G> {
    /// For up to `scalars` scalars, of which at most `used` have a point, and a period of at most `period`.
    pub(crate) fn new(
        settings: &MsmSettings,
        arena: &mut Arena<'a>,
        period: usize,
        scalars: usize,
        used: usize,
    ) -> Self {
        let phase_sums = arena.take(period);
        // The phases are summed before the MSM over them starts, so the two share their memory.
        let mut for_phases = *arena;
        let phases = Windows::for_patterns(period.next_power_of_two().ilog2().max(1) as usize);
        let by_phase = Msm::with_windows(settings, &mut for_phases, phases, 1, scalars, used);
        let over_phases = Msm::new(settings, arena, period, period);
        arena.cover(for_phases);
        Self { by_phase, phase_sums, over_phases }
    }

    /// The windows of what [`Self::run`] writes.
    pub(crate) fn windows(&self) -> Windows {
        self.over_phases.windows
    }

    /// The work of the largest run, as [`Msm::products`] counts it.
    pub(crate) fn products(&self) -> f64 {
        self.by_phase.products + self.over_phases.products
    }

    /// Queues the MSM whose scalars are `period`, again and again. `list` has each scalar's point, or all ones for
    /// none.
    ///
    /// # Safety
    ///
    /// The list must give at most `used` scalars a point, and each such index must be in `points`.
    pub(crate) unsafe fn run(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        period: Span<'_, Scalar>,
        list: Span<'_, u32>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let phase_sums = self.phase_sums.first(period.len());
        let keys = self.by_phase.keys().first(list.len());
        let arguments =
            arguments![list.address(), list.len() as u32, period.len() as u32, keys.address()];
        // SAFETY: `first` has checked that each scalar has a key, and that each phase has a bucket and a sum. The
        // caller vouches for the list.
        unsafe {
            stream.launch("witness_phases", Grid::covering(list.len(), BLOCK), arguments)?;
            self.by_phase.sum_into_points(stream, points, list, phase_sums)?;
            self.over_phases.run(stream, phase_sums, Scalars::all(period, Pairing::InOrder), out)
        }
    }
}
