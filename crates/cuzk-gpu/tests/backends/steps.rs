//! Each step against its definition.

use blstrs::{G1Affine, G1Projective, G2Affine, Scalar};
use cuzk_gpu::Prover;
use cuzk_gpu::internal::{self, Curve, Points};
use ff::{Field, PrimeField};
use group::{Curve as _, Group};
use rand::Rng;

fn random(rng: &mut impl Rng, len: usize) -> Vec<Scalar> {
    (0..len).map(|_| Scalar::random(&mut *rng)).collect()
}

fn multiples<G: Curve>(prover: &Prover, logs: &[Scalar]) -> Points<G> {
    internal::multiples(prover, "", logs.len(), |range, out| out.copy_from_slice(&logs[range]))
        .unwrap()
}

fn special_scalars() -> [Scalar; 7] {
    let (one, half) = (Scalar::ONE, Scalar::TWO_INV);
    [Scalar::ZERO, one, -one, half, -half, Scalar::from(1 << 15), Scalar::from(u64::MAX)]
}

/// The points are known multiples of the generator, so the expected sum is one multiplication.
fn assert_msm<G: Curve>(
    prover: &Prover,
    points: &Points<G>,
    logs: &[Scalar],
    scalars: &[Scalar],
    case: &str,
) {
    let log: Scalar = logs.iter().zip(scalars).map(|(log, scalar)| log * scalar).sum();
    let (sum, _) = internal::msm(prover, points, scalars).unwrap();
    assert!(sum == G::generator() * log, "{case}, {} points", logs.len());
}

fn msm_handles_edge_cases<G: Curve>(prover: &Prover, lengths: &[usize]) {
    let rng = &mut crate::rng();
    for &len in lengths {
        let (k, cycle) = (Scalar::random(&mut *rng), |of: &[Scalar]| {
            of.iter().copied().cycle().take(len).collect()
        });
        let point_cases: [(_, Vec<_>); 5] = [
            ("distinct", random(rng, len)),
            ("equal", cycle(&[k])),
            ("opposite", cycle(&[k, -k])),
            ("infinite", cycle(&[Scalar::ZERO])),
            ("mixed", cycle(&[k, Scalar::ZERO, k, -k, k.double()])),
        ];
        let scalar_cases: [(_, Vec<_>); 5] = [
            ("random", random(rng, len)),
            ("equal", cycle(&[k.square()])),
            ("zero", cycle(&[Scalar::ZERO])),
            ("r-1", cycle(&[-Scalar::ONE])),
            ("special", cycle(&special_scalars())),
        ];
        for (point_case, logs) in &point_cases {
            let points: Vec<G> =
                logs.iter().map(|log| (G::generator() * log).to_affine()).collect();
            let points = internal::points(prover, &points).unwrap();
            for (scalar_case, scalars) in &scalar_cases {
                assert_msm(
                    prover,
                    &points,
                    logs,
                    scalars,
                    &format!("{point_case} points, {scalar_case} scalars"),
                );
            }
        }
    }
}

pub fn g1_msm_handles_edge_cases(prover: &Prover) {
    msm_handles_edge_cases::<G1Affine>(prover, &[0, 1, 2, 33, 601]);
}

pub fn g2_msm_handles_edge_cases(prover: &Prover) {
    msm_handles_edge_cases::<G2Affine>(prover, &[0, 1, 2, 99]);
}

pub fn buckets_of_any_length_are_summed(prover: &Prover) {
    let rng = &mut crate::rng();
    // An MSM of 192 has windows of five bits. These scalars give each bucket the same length.
    let ones = (0..50).fold(Scalar::ZERO, |sum, _| sum * Scalar::from(32) + Scalar::ONE);
    let every_digit = Vec::from_iter((1..=16).map(|digit| ones * Scalar::from(digit)));
    let mut cases = vec![(192, every_digit)];
    for (len, distinct) in [(30, 30), (30, 10), (200, 200), (200, 25), (200, 1), (1500, 100)] {
        cases.push((len, random(rng, distinct)));
    }
    for (len, distinct) in cases {
        let case = format!("{} distinct scalars", distinct.len());
        let logs = random(rng, len);
        let scalars = Vec::from_iter(distinct.into_iter().cycle().take(len));
        assert_msm(prover, &multiples::<G1Affine>(prover, &logs), &logs, &scalars, &case);
        if len < 100 {
            assert_msm(prover, &multiples::<G2Affine>(prover, &logs), &logs, &scalars, &case);
        }
    }
}

pub fn an_msm_without_its_zeros_takes_any_range_in_any_shares(prover: &Prover) {
    let rng = &mut crate::rng();
    let logs = random(rng, 1300);
    let points = multiples::<G1Affine>(prover, &logs);
    for (len, range, shares, percent_zero) in [
        (1, 0..1, 1, 0),
        (32, 3..31, 12, 30),
        (256, 0..256, 1, 100),
        (512, 0..512, 6, 0),
        (512, 70..70, 1, 30),
        (1555, 250..1550, 12, 30),
        (2048, 1024..2048, 1, 99),
    ] {
        let mut scalars = random(rng, len);
        for scalar in &mut scalars {
            if rng.gen_ratio(percent_zero, 100) {
                *scalar = Scalar::ZERO;
            } else if rng.gen_ratio(1, 4) {
                *scalar = special_scalars()[rng.gen_range(1..7)];
            }
        }
        let log: Scalar = logs.iter().zip(&scalars[range.clone()]).map(|(log, k)| log * k).sum();
        let shares = shares.try_into().unwrap();
        let (sum, _) =
            internal::msm_of_range(prover, &points, &scalars, range.clone(), shares).unwrap();
        assert!(sum == G1Projective::generator() * log, "{range:?} of {len}");
    }
}

pub fn multiples_are_those_of_the_generator(prover: &Prover) {
    fn check<G: Curve>(prover: &Prover, logs: &[Scalar]) {
        let expected: Vec<G> = logs.iter().map(|log| (G::generator() * log).to_affine()).collect();
        assert_eq!(multiples::<G>(prover, logs).to_vec().unwrap(), expected);
    }
    let logs = [&special_scalars()[..], &random(&mut crate::rng(), 300)].concat();
    for logs in [&logs[..0], &logs[1..2], &logs] {
        check::<G1Affine>(prover, logs);
        check::<G2Affine>(prover, logs);
    }
}

fn omega(log_n: u32) -> Scalar {
    Scalar::ROOT_OF_UNITY.pow_vartime([1 << (Scalar::S - log_n)])
}

fn reversed(values: &[Scalar]) -> Vec<Scalar> {
    let shift = usize::BITS - values.len().ilog2();
    (0..values.len()).map(|i| values[i.reverse_bits().checked_shr(shift).unwrap_or(0)]).collect()
}

fn horner(coefficients: &[Scalar], x: Scalar) -> Scalar {
    coefficients.iter().rfold(Scalar::ZERO, |sum, coefficient| sum * x + coefficient)
}

pub fn ntt_evaluates_the_polynomial(prover: &Prover) {
    let rng = &mut crate::rng();
    for log_n in 0..=14 {
        let coefficients =
            [&special_scalars()[..], &random(rng, 1 << log_n)].concat()[..1 << log_n].to_vec();
        let mut values = coefficients.clone();
        internal::ntt(prover, &mut values).unwrap();
        let values = reversed(&values);
        for i in (0..values.len()).step_by((values.len() / 50) | 1) {
            assert_eq!(
                values[i],
                horner(&coefficients, omega(log_n).pow_vartime([i as u64])),
                "2^{log_n}"
            );
        }
    }
}

/// The polynomial through `values` on the domain, at `x`, by the barycentric formula.
fn interpolate(values: &[Scalar], x: Scalar) -> Scalar {
    let (n, omega) = (values.len() as u64, omega(values.len().ilog2()));
    let nodes = std::iter::successors(Some(Scalar::ONE), |node| Some(node * omega));
    let sum: Scalar = values
        .iter()
        .zip(nodes)
        .map(|(value, node)| value * node * (x - node).invert().unwrap())
        .sum();
    sum * (x.pow_vartime([n]) - Scalar::ONE) * Scalar::from(n).invert().unwrap()
}

pub fn quotient_divides_by_the_vanishing_polynomial(prover: &Prover) {
    let rng = &mut crate::rng();
    for n in [1, 2, 4, 512, 1024, 2048, 8192] {
        let (a, b, x) = (random(rng, n), random(rng, n), Scalar::random(&mut *rng));
        let c: Vec<_> = a.iter().zip(&b).map(|(a, b)| a * b).collect();
        let mut h = a.clone();
        internal::quotient(prover, &mut h, &b).unwrap();
        let expected = interpolate(&a, x) * interpolate(&b, x) - interpolate(&c, x);
        assert_eq!(
            horner(&reversed(&h), x) * (x.pow_vartime([n as u64]) - Scalar::ONE),
            expected,
            "{n}"
        );
    }
}

pub fn slope_multiplies_each_coefficient_by_its_degree(prover: &Prover) {
    let rng = &mut crate::rng();
    for n in [1, 2, 4, 8, 512, 1024, 4096] {
        let mut values = random(rng, n);
        let over_n = Scalar::from(n as u64).invert().unwrap();
        let mut expected =
            Vec::from_iter((0..).zip(&values).map(|(k, c)| Scalar::from(k) * over_n * c));
        prover.ntt(&mut values).unwrap();
        prover.ntt(&mut expected).unwrap();
        internal::slope(prover, &mut values).unwrap();
        assert!(values == expected, "{n}");
    }
}

/// Sizes with three NTT passes, several waves of threads and long chains of heads.
pub fn large_steps_match(card: &Prover, twin: &Prover) {
    let (rng, n) = (&mut crate::rng(), 1 << 21);
    let (a, b) = (random(rng, n), random(rng, n));
    // At 2^18, long passes differ from short ones.
    for len in [n, 1 << 18] {
        let [on_card, on_twin] = [card, twin].map(|prover| {
            let mut h = a[..len].to_vec();
            internal::quotient(prover, &mut h, &b[..len]).unwrap();
            internal::slope(prover, &mut h).unwrap();
            h
        });
        assert!(on_card == on_twin);
    }

    let logs = &a[..n - 3];
    let (g1, g2) = (multiples::<G1Affine>(card, logs), multiples::<G2Affine>(card, logs));
    let small = (0..n).map(|_| Scalar::from(rng.gen_range(0..4))).collect();
    for (case, scalars) in [("equal", vec![b[0]; n]), ("small", small), ("random", b)] {
        assert_msm(card, &g1, logs, &scalars, case);
        assert_msm(card, &g2, logs, &scalars, case);
    }
}
