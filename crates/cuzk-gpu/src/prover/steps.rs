//! Single steps on either device. Each time covers computing only: the data is already in place.

use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use blstrs::Scalar;

use crate::base::timings::timed;
use crate::driver::Buffer;
use crate::key::Points;
use crate::math::curve::Curve;
use crate::prover::Prover;
use crate::{Error, cpu};

/// Puts `points` on the prover's device.
pub fn points<G: Curve>(prover: &Prover, points: &[G]) -> Result<Points<G>, Error> {
    Ok(match prover.on_card() {
        Some(card) => Points::card(Buffer::from_slice(card.context(), points)?),
        None => Points::host(points.to_vec().into()),
    })
}

/// `count` multiples of the generator. `scalars(range, out)` writes the scalars of a range of them.
pub fn multiples<G: Curve>(
    prover: &Prover,
    name: &str,
    count: usize,
    scalars: impl Fn(Range<usize>, &mut [Scalar]) + Send + Sync,
) -> Result<Points<G>, Error> {
    prover.loader().multiples(name, count, &scalars)
}

/// The sum of the products of the leading `points` and `scalars`.
pub fn msm<G: Curve>(
    prover: &Prover,
    points: &Points<G>,
    scalars: &[Scalar],
) -> Result<(G::Curve, Duration), Error> {
    let scalars = &scalars[..scalars.len().min(points.len())];
    msm_of_range(prover, points, scalars, 0..scalars.len(), NonZeroU32::MIN)
}

/// The sum of the products of the leading `points` and the `scalars` in `range`. A card takes it as it takes a step
/// over a derived key's H, with the windows in `shares`.
///
/// # Panics
///
/// If the range ends after the scalars, or is longer than the points.
pub fn msm_of_range<G: Curve>(
    prover: &Prover,
    points: &Points<G>,
    scalars: &[Scalar],
    range: Range<usize>,
    shares: NonZeroU32,
) -> Result<(G::Curve, Duration), Error> {
    assert!(range.end <= scalars.len() && range.len() <= points.len());
    match prover.on_card() {
        None => {
            let points = points.on_host()?;
            let mut time = Duration::ZERO;
            Ok((timed(&mut time, || cpu::msm(points, &scalars[range], &|_| ())), time))
        }
        Some(card) => card.msm(points.resident(card.context())?, scalars, range, shares.get()),
    }
}

/// The forward transform in place, from natural to bit-reversed order.
///
/// # Panics
///
/// If the length is not a power of two.
pub fn ntt(prover: &Prover, values: &mut [Scalar]) -> Result<Duration, Error> {
    assert!(values.len().is_power_of_two());
    match prover.on_card() {
        None => {
            let roots = cpu::Roots::new(values.len());
            let mut time = Duration::ZERO;
            timed(&mut time, || roots.forward(values));
            Ok(time)
        }
        Some(card) => card.ntt(values),
    }
}

/// Replaces `a` by the coefficients of H, in bit-reversed order.
///
/// # Panics
///
/// If the lengths are not the same power of two.
pub fn quotient(prover: &Prover, a: &mut [Scalar], b: &[Scalar]) -> Result<Duration, Error> {
    assert!(a.len().is_power_of_two() && a.len() == b.len());
    match prover.on_card() {
        None => {
            let mut b = b.to_vec();
            let mut time = Duration::ZERO;
            timed(&mut time, || cpu::quotient(a, &mut b, &|_| ()));
            Ok(time)
        }
        Some(card) => card.quotient(a, b),
    }
}

/// Replaces a polynomial's values on the domain by those of `x·f'(x) / n`.
///
/// # Panics
///
/// If the length is not a power of two.
pub fn slope(prover: &Prover, values: &mut [Scalar]) -> Result<Duration, Error> {
    assert!(values.len().is_power_of_two());
    match prover.on_card() {
        None => {
            let mut time = Duration::ZERO;
            timed(&mut time, || cpu::slope(values));
            Ok(time)
        }
        Some(card) => card.slope(values),
    }
}
