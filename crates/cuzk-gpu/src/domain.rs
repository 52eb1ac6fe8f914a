//! Constants of the evaluation domain that both backends use.
//!
//! With `n` rows, `a·b = c + h·(x^n - 1)`. On the coset of the `2n`-th root of unity `g`, `x^n = -1`, so
//! the polynomial `p` through the products `a·b` there is `c - 2h`. And `c = a·b` on the domain itself,
//! so the C matrix is never needed. That gives `h = (c - p) / 2` in six transforms.

use blstrs::Scalar;
use ff::{Field, PrimeField};

/// The primitive `2^log_order`-th root of unity that bellperson uses.
pub(crate) fn root_of_unity(log_order: u32) -> Scalar {
    (log_order..Scalar::S).fold(Scalar::ROOT_OF_UNITY, |root, _| root.square())
}

/// `1 / 2^exponent`.
pub(crate) fn inverse_power_of_two(exponent: u32) -> Scalar {
    Scalar::TWO_INV.pow_vartime([u64::from(exponent)])
}

/// The factors of `c` and of `p` in `h`. No transform divides by `n`, so `c` arrives `n` times too
/// large and `p`, after three interpolations, `n^3` times.
pub(crate) fn quotient_scales(log_n: u32) -> (Scalar, Scalar) {
    (inverse_power_of_two(log_n + 1), inverse_power_of_two(3 * log_n + 1))
}

/// `index` with its low `bits` bits in reverse order.
pub(crate) fn reverse(index: usize, bits: u32) -> usize {
    index.reverse_bits().checked_shr(usize::BITS - bits).unwrap_or(0)
}

/// Fills `out` with `next`, `next·ratio`, `next·ratio²` and so on.
pub(crate) fn fill_powers(mut next: Scalar, ratio: Scalar, out: &mut [Scalar]) {
    for x in out {
        *x = next;
        next *= ratio;
    }
}
