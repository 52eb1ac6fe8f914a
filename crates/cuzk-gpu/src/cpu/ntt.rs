//! The twin of `cuda/ntt.cuh`, which explains the table of roots.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use crate::math::domain::{
    inverse_power_of_two, inverse_root_of_unity, quotient_scales, reverse, root_of_unity,
};

/// Below this many values, one thread does all the remaining stages.
const SERIAL: usize = 1 << 12;

/// Entry `k` is `g^reverse(k)`, where `g` is the `2n`-th root of unity, or its inverse.
pub(crate) struct Roots(Vec<Scalar>);

impl Roots {
    pub(crate) fn new(n: usize) -> Self {
        Self::from_steps(n, root_of_unity)
    }

    fn inverse(n: usize) -> Self {
        Self::from_steps(n, inverse_root_of_unity)
    }

    fn from_steps(n: usize, step: impl Fn(u32) -> Scalar) -> Self {
        let mut roots = vec![Scalar::ONE; n];
        for log_count in 0..n.ilog2() {
            let (known, new) = roots.split_at_mut(1 << log_count);
            let step = step(log_count + 2);
            new.par_iter_mut().zip(known).for_each(|(new, known)| *new = *known * step);
        }
        Self(roots)
    }

    /// The transform from natural to bit-reversed order.
    pub(crate) fn forward(&self, values: &mut [Scalar]) {
        self.stages(values, 0, true, &|x, y, root| {
            *y *= root;
            (*x, *y) = (*x + *y, *x - *y);
        });
    }

    /// The transform from bit-reversed to natural order.
    fn forward_from_reversed(&self, values: &mut [Scalar]) {
        self.stages(values, 0, false, &|x, y, root| (*x, *y) = (*x + *y, (*x - *y) * root));
    }

    /// Applies `butterfly` across the halves of block `k`, before or after recursing into them.
    fn stages<B>(&self, values: &mut [Scalar], k: usize, before: bool, butterfly: &B)
    where
        B: Fn(&mut Scalar, &mut Scalar, &Scalar) + Sync,
    {
        let len = values.len();
        if len < 2 {
            return;
        }
        let (low, high) = values.split_at_mut(len / 2);
        let run = |(low, high): (&mut [Scalar], &mut [Scalar])| {
            low.iter_mut().zip(high).for_each(|(x, y)| butterfly(x, y, &self.0[k]));
        };
        let across = |low: &mut [Scalar], high: &mut [Scalar]| match len > SERIAL {
            true => low.par_chunks_mut(SERIAL).zip(high.par_chunks_mut(SERIAL)).for_each(run),
            false => run((low, high)),
        };
        if before {
            across(low, high);
        }
        let half = |values: &mut [Scalar], k| self.stages(values, k, before, butterfly);
        if len > SERIAL {
            rayon::join(|| half(low, 2 * k), || half(high, 2 * k + 1));
        } else if len > 2 {
            half(low, 2 * k);
            half(high, 2 * k + 1);
        }
        if !before {
            across(low, high);
        }
    }
}

fn multiply(values: &mut [Scalar], factors: &[Scalar]) {
    values.par_iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
}

/// Replaces `a` by the coefficients of H in bit-reversed order, as [`crate::math::domain`] derives them.
/// `b` is left with garbage.
pub(crate) fn quotient(a: &mut [Scalar], b: &mut [Scalar], advance: &dyn Fn(usize)) {
    let (roots, inverse_roots) = (Roots::new(a.len()), Roots::inverse(a.len()));
    let mut c = a.to_vec();
    multiply(&mut c, b);
    inverse_roots.forward(&mut c);
    advance(1);
    for values in [&mut *a, &mut *b] {
        inverse_roots.forward(values);
        multiply(values, &roots.0);
        roots.forward_from_reversed(values);
        advance(2);
    }
    multiply(a, b);
    inverse_roots.forward(a);
    multiply(a, &inverse_roots.0);
    let (c_scale, p_scale) = quotient_scales(a.len().ilog2());
    a.par_iter_mut().zip(c).for_each(|(p, c)| *p = c * c_scale - *p * p_scale);
    advance(1);
}

/// Replaces a polynomial's values on the domain by those of its slope, which [`crate::math::domain`] defines.
pub(crate) fn slope(values: &mut [Scalar]) {
    let log_n = values.len().ilog2();
    Roots::inverse(values.len()).forward(values);
    let scale = inverse_power_of_two(2 * log_n);
    values.par_iter_mut().enumerate().for_each(|(position, coefficient)| {
        *coefficient *= Scalar::from(reverse(position, log_n) as u64) * scale;
    });
    Roots::new(values.len()).forward_from_reversed(values);
}
