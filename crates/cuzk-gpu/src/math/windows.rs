//! How scalars are cut into signed digits: the host's side of `cuda/digits.cuh`.

use std::ops::Range;

use blstrs::Scalar;
use group::Group;

const SCALAR_BITS: u32 = 255;

/// 255 bits in `count` windows, of which the lowest `wide` have `bits + 1` bits and the rest `bits`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Windows {
    pub(crate) count: u32,
    bits: u32,
    wide: u32,
}

impl Windows {
    /// One window with a bucket for each pattern of `bits` bits.
    pub(crate) fn for_patterns(bits: usize) -> Self {
        Self { count: 1, bits: bits as u32 + 1, wide: 0 }
    }

    fn new(count: u32) -> Self {
        Self { count, bits: SCALAR_BITS / count, wide: SCALAR_BITS % count }
    }

    /// The cheapest cut for `scalars` scalars with at least `fewest` windows, if a digit costs one
    /// mixed addition and a bucket `bucket_cost` of them.
    fn cheapest(scalars: usize, fewest: u32, bucket_cost: f64) -> Self {
        let cost = |w: &Self| {
            scalars * w.count as usize + (bucket_cost * w.buckets(0..w.count) as f64) as usize
        };
        let candidates = (fewest..=64).map(Self::new);
        candidates.min_by_key(cost).unwrap_or(Self::new(fewest))
    }

    /// For an MSM in which a bucket costs as much as `bucket_cost` digits.
    pub(crate) fn for_msm(scalars: usize, bucket_cost: f64) -> Self {
        Self::cheapest(scalars, 11, bucket_cost)
    }

    /// For multiples of one point. The table is built on the host, and should stay near the caches.
    pub(crate) fn for_table(scalars: usize) -> Self {
        Self::cheapest(scalars, 16, 8.0)
    }

    /// The windows of `msms` MSMs that are sorted and summed as one: each of these, that many times in a row.
    pub(crate) fn interleaved(self, msms: u32) -> Self {
        Self { count: self.count * msms, bits: self.bits, wide: self.wide * msms }
    }

    /// With a window's buckets laid out as a square, the low bits of a bucket's index that pick its column.
    pub(crate) fn column_bits(&self) -> u32 {
        self.width(0) / 2
    }

    /// For `count` of these windows, two each: one whose buckets are the square's columns, and one for its rows.
    pub(crate) fn lines(&self, count: u32) -> Self {
        Self { count: 2 * count, bits: self.column_bits() + 1, wide: 0 }
    }

    pub(crate) fn width(&self, window: u32) -> u32 {
        self.bits + u32::from(window < self.wide)
    }

    /// The number of buckets in a range of windows.
    pub(crate) fn buckets(&self, windows: Range<u32>) -> usize {
        let before = |window: u32| ((window + window.min(self.wide)) as usize) << (self.bits - 1);
        before(windows.end) - before(windows.start)
    }

    /// The number of points that the `gather` kernel may write.
    pub(crate) fn partial_sums(&self) -> usize {
        (self.count * (self.bits + 1)) as usize
    }

    /// The value of an MSM, from what the `gather` kernel wrote.
    pub(crate) fn combine<P: Group>(&self, partial_sums: &[P]) -> P {
        self.combine_interleaved(partial_sums, 0, 1)
    }

    /// The value of MSM number `msm`, from what the `gather` kernel wrote for `msms` interleaved ones.
    pub(crate) fn combine_interleaved<P: Group>(
        &self,
        partial_sums: &[P],
        msm: u32,
        msms: u32,
    ) -> P {
        let mut total = P::identity();
        for window in (0..self.count).rev() {
            let sums = &partial_sums[((window * msms + msm) * (self.bits + 1)) as usize..];
            // No bucket's index has the window's top bit set.
            total = total.double();
            for bit_sum in sums[1..self.width(window) as usize].iter().rev() {
                total = total.double() + bit_sum;
            }
            total += sums[0];
        }
        total
    }

    /// Each window's digit of `scalar`, lowest first.
    pub(crate) fn digits(self, scalar: &Scalar) -> impl Iterator<Item = i32> {
        let (sign, small) = if *scalar > -scalar { (-1, -scalar) } else { (1, *scalar) };
        let mut bytes = small.to_bytes_le().into_iter();
        let (mut pending, mut pending_bits) = (0i64, 0);
        (0..self.count).map(move |window| {
            let width = self.width(window);
            while pending_bits < width {
                pending += i64::from(bytes.next().unwrap_or(0)) << pending_bits;
                pending_bits += 8;
            }
            let low = pending & ((1 << width) - 1);
            let digit = if low > 1 << (width - 1) { low - (1 << width) } else { low };
            (pending, pending_bits) = ((pending - digit) >> width, pending_bits - width);
            sign * digit as i32
        })
    }
}

#[cfg(test)]
mod tests {
    use ff::{Field, PrimeField};
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn digits_are_small_and_sum_to_the_scalar() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let half = Scalar::TWO_INV;
        let mut scalars = vec![Scalar::ZERO, Scalar::ONE, -Scalar::ONE, half, -half];
        scalars.extend((0..20).map(|_| Scalar::random(&mut rng)));
        for windows in (11..=64).map(Windows::new) {
            for scalar in &scalars {
                let (mut sum, mut unit) = (Scalar::ZERO, Scalar::ONE);
                for (window, digit) in (0..).zip(windows.digits(scalar)) {
                    assert!(digit.unsigned_abs() as usize <= windows.buckets(window..window + 1));
                    let term = unit * Scalar::from(u64::from(digit.unsigned_abs()));
                    sum += if digit < 0 { -term } else { term };
                    unit *= Scalar::from(1 << windows.width(window));
                }
                assert_eq!(sum, *scalar);
            }
        }
    }

    #[test]
    fn a_full_size_msm_has_eleven_windows_only_if_buckets_are_cheap() {
        assert_eq!([1.25, 4.0].map(|cost| Windows::for_msm(1 << 27, cost).count), [11, 12]);
    }
}
