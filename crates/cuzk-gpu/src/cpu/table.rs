use std::ops::Range;

use blstrs::Scalar;
use ff::Field;
use group::Group;
use rayon::prelude::*;

use crate::curve::Curve;
use crate::windows::Windows;

/// Points that share one inversion.
const BATCH: usize = 1 << 10;

/// Each digit of each window times the generator, so that a multiple costs one addition a window.
pub(crate) struct Table<G> {
    pub(crate) windows: Windows,
    /// Infinity, and then window by window the multiples for the magnitudes 1, 2 and so on.
    pub(crate) entries: Vec<G>,
}

impl<G: Curve> Table<G> {
    /// A table whose size suits `count` multiples.
    pub(crate) fn new(count: usize) -> Self {
        let windows = Windows::for_table(count);
        let row = |window: u32| {
            let doublings: u32 = (0..window).map(|lower| windows.width(lower)).sum();
            let unit = (0..doublings).fold(G::Curve::generator(), |point, _| point.double());
            let multiples = std::iter::successors(Some(unit), |point| Some(*point + unit));
            let multiples: Vec<_> = multiples.take(windows.buckets(window..window + 1)).collect();
            let mut row = vec![G::identity(); multiples.len()];
            G::normalize(&multiples, &mut row);
            row
        };
        let mut entries = vec![G::identity()];
        entries.par_extend((0..windows.count).into_par_iter().flat_map_iter(row));
        Self { windows, entries }
    }

    pub(crate) fn multiples(
        &self,
        count: usize,
        scalars: &(dyn Fn(Range<usize>, &mut [Scalar]) + Sync),
        advance: &(dyn Fn(usize) + Sync),
    ) -> Vec<G> {
        let mut points = vec![G::identity(); count];
        points.par_chunks_mut(BATCH).enumerate().for_each(|(batch, points)| {
            let mut values = vec![Scalar::ZERO; points.len()];
            scalars(batch * BATCH..batch * BATCH + points.len(), &mut values);
            let sums: Vec<_> = values.iter().map(|value| self.multiple(value)).collect();
            G::normalize(&sums, points);
            advance(points.len());
        });
        points
    }

    fn multiple(&self, scalar: &Scalar) -> G::Curve {
        // Fetching every entry before the first addition lets the cache misses overlap.
        let mut terms = Vec::with_capacity(self.windows.count as usize);
        let mut before = 0;
        for (window, digit) in (0..).zip(self.windows.digits(scalar)) {
            if digit != 0 {
                terms.push((self.entries[before + digit.unsigned_abs() as usize], digit < 0));
            }
            before += self.windows.buckets(window..window + 1);
        }
        let signed =
            terms.into_iter().map(|(point, negative)| if negative { -point } else { point });
        signed.fold(G::Curve::identity(), |sum, point| sum + point)
    }
}
