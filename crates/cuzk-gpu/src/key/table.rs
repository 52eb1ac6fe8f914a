//! Multiples of the generator on the CPU, and the table that a card makes them from too.

use std::ops::Range;

use blstrs::Scalar;
use ff::Field;
use group::Group;
use rayon::prelude::*;

use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// Points that share one inversion.
const BATCH: usize = 1 << 10;

/// Each digit of each window times the generator, so that a multiple costs one addition a window.
pub(super) struct Table<G> {
    pub(super) windows: Windows,
    /// Infinity, and then window by window the multiples for the magnitudes 1, 2 and so on.
    pub(super) entries: Vec<G>,
}

impl<G: Curve> Table<G> {
    /// A table whose size suits `count` multiples.
    pub(super) fn new(count: usize) -> Self {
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

    pub(super) fn multiples(
        &self,
        count: usize,
        scalars: &(dyn Fn(Range<usize>, &mut [Scalar]) + Sync),
        advance: &(dyn Fn(usize) + Sync),
    ) -> Vec<G> {
        let mut points = vec![G::identity(); count];
        points.par_chunks_mut(BATCH).enumerate().for_each(|(batch, points)| {
            let mut values = vec![Scalar::ZERO; points.len()];
            scalars(batch * BATCH..batch * BATCH + points.len(), &mut values);
            self.add_multiples(&values, points);
            advance(points.len());
        });
        points
    }

    /// Goes window by window, so that each window's additions share an inversion.
    fn add_multiples(&self, scalars: &[Scalar], sums: &mut [G]) {
        let mut digits = Vec::from_iter(scalars.iter().map(|scalar| self.windows.digits(scalar)));
        for window in 0..self.windows.count {
            let before = self.windows.buckets(0..window);
            let row = Vec::from_iter(digits.iter_mut().filter_map(Iterator::next));
            // Fetching every entry before any other work lets the cache misses overlap.
            let index =
                |digit: i32| if digit == 0 { 0 } else { before + digit.unsigned_abs() as usize };
            let mut terms = Vec::from_iter(row.iter().map(|&digit| self.entries[index(digit)]));
            terms
                .iter_mut()
                .zip(row)
                .filter(|(_, digit)| *digit < 0)
                .for_each(|(term, _)| *term = -*term);
            G::add_each(sums, &terms);
        }
    }
}
