//! Linear forms with constant coefficients, which are four fifths of Poseidon's products.
//!
//! A form's products are summed as integers and reduced once. A term then costs 16 word products, where a
//! Montgomery product costs 36, and the reduction costs 25.

use blst::blst_fr;
use blstrs::Scalar;

/// A scalar in Montgomery form, lowest limb first.
type Limbs = [u64; 4];

const MODULUS: Limbs =
    [0xffff_ffff_0000_0001, 0x53bd_a402_fffe_5bfe, 0x3339_d808_09a1_d805, 0x73ed_a753_299d_7d48];
/// -1 / MODULUS, modulo 2^64.
const MINUS_INVERSE: u64 = 0xffff_fffe_ffff_ffff;
/// The limbs that the reduction divides away. With one more than a scalar has, the quotient is below twice the modulus
/// for any number of terms.
const REDUCED_LIMBS: usize = 5;

/// Each coefficient is kept times 2^64, which makes up for the reduction's fifth limb.
pub(super) struct LinearForm(Vec<Limbs>);

/// The sum of the word products that have one weight, in three words.
#[derive(Default)]
struct Column {
    low: u64,
    middle: u64,
    high: u64,
}

impl Column {
    #[inline(always)]
    fn add_product(&mut self, a: u64, b: u64) {
        let (low, middle) = a.carrying_mul(b, 0);
        let mut carry;
        (self.low, carry) = self.low.overflowing_add(low);
        (self.middle, carry) = self.middle.carrying_add(middle, carry);
        self.high += u64::from(carry);
    }

    /// Returns the lowest word, and keeps the others as the next column's carry.
    #[inline(always)]
    fn shift(&mut self) -> u64 {
        let word = self.low;
        *self = Self { low: self.middle, middle: self.high, high: 0 };
        word
    }
}

impl LinearForm {
    pub(super) fn new(coefficients: impl IntoIterator<Item = Scalar>) -> Self {
        let limb = Scalar::from(u64::MAX) + Scalar::from(1);
        Self(coefficients.into_iter().map(|each| blst_fr::from(each * limb).l).collect())
    }

    /// The form's value at the leading `values`, by product scanning (Koç, Acar and Kaliski, 1996, section 6).
    #[inline]
    pub(super) fn at(&self, values: &[Scalar]) -> Scalar {
        let values = &values[..self.0.len()];
        let mut column = Column::default();
        let mut multiples = [0; REDUCED_LIMBS];
        let mut result = [0; 4];
        // The weight is a constant in each, so that the loops over limbs unroll.
        self.sum_column::<0>(values, &mut column, &mut multiples, &mut result);
        self.sum_column::<1>(values, &mut column, &mut multiples, &mut result);
        self.sum_column::<2>(values, &mut column, &mut multiples, &mut result);
        self.sum_column::<3>(values, &mut column, &mut multiples, &mut result);
        self.sum_column::<4>(values, &mut column, &mut multiples, &mut result);
        self.sum_column::<5>(values, &mut column, &mut multiples, &mut result);
        self.sum_column::<6>(values, &mut column, &mut multiples, &mut result);
        self.sum_column::<7>(values, &mut column, &mut multiples, &mut result);
        result[3] = column.shift();
        Scalar::from(blst_fr { l: below_modulus(result) })
    }

    /// Sums the products of weight 2^(64 `WEIGHT`). A low column yields the multiple of the modulus that clears it, and
    /// a high one a limb of the result.
    #[inline(always)]
    fn sum_column<const WEIGHT: usize>(
        &self,
        values: &[Scalar],
        column: &mut Column,
        multiples: &mut [u64; REDUCED_LIMBS],
        result: &mut Limbs,
    ) {
        let lowest = WEIGHT.saturating_sub(3);
        for (&value, coefficient) in values.iter().zip(&self.0) {
            let value = blst_fr::from(value).l;
            for limb in lowest..4.min(WEIGHT + 1) {
                column.add_product(value[limb], coefficient[WEIGHT - limb]);
            }
        }
        for limb in lowest..REDUCED_LIMBS.min(WEIGHT) {
            column.add_product(multiples[limb], MODULUS[WEIGHT - limb]);
        }
        if WEIGHT < REDUCED_LIMBS {
            multiples[WEIGHT] = column.low.wrapping_mul(MINUS_INVERSE);
            column.add_product(multiples[WEIGHT], MODULUS[0]);
            column.shift();
        } else {
            result[WEIGHT - REDUCED_LIMBS] = column.shift();
        }
    }
}

/// Reduces a number that is below twice the modulus.
#[inline(always)]
fn below_modulus(limbs: Limbs) -> Limbs {
    let mut borrow = false;
    let difference = std::array::from_fn(|limb| {
        let word;
        (word, borrow) = limbs[limb].borrowing_sub(MODULUS[limb], borrow);
        word
    });
    if borrow { limbs } else { difference }
}

#[cfg(test)]
mod tests {
    use ff::Field;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_form_is_the_sum_of_its_products() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        // The largest Montgomery form, as a value and as a kept coefficient.
        let largest = -Scalar::from(blst_fr { l: [1, 0, 0, 0] });
        let largest_kept = largest * Scalar::from(1 << 32).square().invert().unwrap();
        let edges = [Scalar::ZERO, Scalar::ONE, -Scalar::ONE, largest, largest_kept];
        for case in 0..2000 {
            let mut draw = || match edges.get(rng.gen_range(0..7)) {
                Some(&edge) => edge,
                None => Scalar::random(&mut rng),
            };
            let terms = Vec::from_iter((0..case % 20).map(|_| (draw(), draw())));
            let (coefficients, values): (Vec<_>, Vec<_>) = terms.iter().copied().unzip();
            let expected: Scalar = terms.iter().map(|(a, b)| a * b).sum();
            assert_eq!(LinearForm::new(coefficients).at(&values), expected);
        }
        let expected = largest * largest_kept * Scalar::from(20);
        assert_eq!(LinearForm::new([largest_kept; 20]).at(&[largest; 20]), expected);
        // The sum is the modulus itself before the last subtraction.
        assert_eq!(LinearForm::new([Scalar::ONE; 2]).at(&[largest, -largest]), Scalar::ZERO);
    }
}
