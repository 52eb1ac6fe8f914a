//! Many powers of one scalar.

use blstrs::Scalar;
use ff::Field;

/// The powers of a scalar below some bound, at one product each.
#[derive(Debug)]
pub struct Powers {
    low: Vec<Scalar>,
    high: Vec<Scalar>,
    low_bits: u32,
}

impl Powers {
    /// For exponents up to `most`. It keeps about twice the square root of that many scalars.
    pub fn new(base: Scalar, most: usize) -> Self {
        let low_bits = (most + 1).ilog2().div_ceil(2);
        let powers = |base: Scalar, count: usize| {
            Vec::from_iter(
                std::iter::successors(Some(Scalar::ONE), |power| Some(power * base)).take(count),
            )
        };
        let stride = base.pow_vartime([1 << low_bits]);
        Self {
            low: powers(base, 1 << low_bits),
            high: powers(stride, (most >> low_bits) + 1),
            low_bits,
        }
    }

    /// The base to the power `exponent`.
    #[inline]
    pub fn get(&self, exponent: usize) -> Scalar {
        self.low[exponent % self.low.len()] * self.high[exponent >> self.low_bits]
    }
}
