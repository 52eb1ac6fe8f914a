//! Single steps on either device. Each time covers computing only: the data is already in place.

use std::ops::Range;
use std::time::Duration;

use blstrs::Scalar;

use crate::cuda::Buffer;
use crate::curve::Curve;
use crate::points::{Place, Points};
use crate::prover::Device;
use crate::timings::timed;
use crate::{Error, Prover, cpu};

/// Puts `points` on the prover's device.
pub fn points<G: Curve>(prover: &Prover, points: &[G]) -> Result<Points<G>, Error> {
    Ok(Points(match &prover.device {
        Device::Cpu(_) => Place::Host(points.to_vec()),
        Device::Card(card) => Place::Card(Buffer::from_slice(card.context(), points)?),
    }))
}

/// `count` multiples of the generator. `scalars(range, out)` writes the scalars of a range of them.
pub fn multiples<G: Curve>(
    prover: &Prover,
    name: &str,
    count: usize,
    scalars: impl Fn(Range<usize>, &mut [Scalar]) + Sync,
) -> Result<Points<G>, Error> {
    let advance = prover.progress.step(name, count);
    from_table(prover, &cpu::Table::new(count), count, &scalars, &advance)
}

pub(crate) fn from_table<G: Curve>(
    prover: &Prover,
    table: &cpu::Table<G>,
    count: usize,
    scalars: &(dyn Fn(Range<usize>, &mut [Scalar]) + Sync),
    advance: &(dyn Fn(usize) + Sync),
) -> Result<Points<G>, Error> {
    Ok(Points(match &prover.device {
        Device::Cpu(_) => Place::Host(table.multiples(count, scalars, advance)),
        Device::Card(card) => Place::Card(card.multiples(table, count, scalars, advance)?),
    }))
}

/// The sum of the products of the leading `points` and `scalars`.
pub fn msm<G: Curve>(
    prover: &Prover,
    points: &Points<G>,
    scalars: &[Scalar],
) -> Result<(G::Curve, Duration), Error> {
    let scalars = &scalars[..scalars.len().min(points.len())];
    match &prover.device {
        Device::Cpu(_) => {
            let (points, mut time) = (points.on_host()?, Duration::ZERO);
            Ok((timed(&mut time, || cpu::msm(points, scalars, &|_| ())), time))
        }
        Device::Card(card) => card.msm(points.on_card(card.context())?, scalars),
    }
}

/// The forward transform in place, from natural to bit-reversed order.
///
/// # Panics
///
/// If the length is not a power of two.
pub fn ntt(prover: &Prover, values: &mut [Scalar]) -> Result<Duration, Error> {
    assert!(values.len().is_power_of_two());
    match &prover.device {
        Device::Cpu(_) => {
            let (roots, mut time) = (cpu::Roots::new(values.len()), Duration::ZERO);
            timed(&mut time, || roots.forward(values));
            Ok(time)
        }
        Device::Card(card) => card.ntt(values),
    }
}

/// Replaces `a` by the coefficients of H, in bit-reversed order.
///
/// # Panics
///
/// If the lengths are not the same power of two.
pub fn quotient(prover: &Prover, a: &mut [Scalar], b: &[Scalar]) -> Result<Duration, Error> {
    assert!(a.len().is_power_of_two() && a.len() == b.len());
    match &prover.device {
        Device::Cpu(_) => {
            let (mut b, mut time) = (b.to_vec(), Duration::ZERO);
            timed(&mut time, || cpu::quotient(a, &mut b, &|_| ()));
            Ok(time)
        }
        Device::Card(card) => card.quotient(a, b),
    }
}
