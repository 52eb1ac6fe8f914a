//! Constants of the evaluation domain that both backends use.
//!
//! With `n` rows, `a·b = c + h·(x^n - 1)`. On the coset of the `2n`-th root of unity `g`, `x^n = -1`, so
//! the polynomial `p` through the products `a·b` there is `c - 2h`. And `c = a·b` on the domain itself,
//! so the C matrix is never needed. That gives `h = (c - p) / 2` in six transforms.
//!
//! A derived key takes `h`'s values on the domain itself. There `(a·b - c) / (x^n - 1)` is 0/0, and l'Hôpital's
//! rule gives `a·slope(b) + b·slope(a) - slope(c)`, where the *slope* of `f` is `x·f'(x) / n`. That is `f` with
//! each coefficient times its degree over `n`, and takes two transforms.

use blstrs::Scalar;
use ff::{BatchInverter, Field, PrimeField};

/// The primitive `2^log_order`-th root of unity that bellperson uses.
pub(crate) fn root_of_unity(log_order: u32) -> Scalar {
    (log_order..Scalar::S).fold(Scalar::ROOT_OF_UNITY, |root, _| root.square())
}

/// The inverse of the primitive `2^log_order`-th root of unity.
pub(crate) fn inverse_root_of_unity(log_order: u32) -> Scalar {
    root_of_unity(log_order).pow_vartime([(1 << log_order) - 1])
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

/// Fills `out` with `scale / (y - 1)` for `y = x·root^i`, from `i = first` on. With a scale of `x^n - 1` and an
/// `n`-th root of unity, that is the sum of the first `n` powers of `y`.
pub(crate) fn fill_geometric_sums(
    scale: Scalar,
    x: Scalar,
    root: Scalar,
    first: usize,
    out: &mut [Scalar],
) {
    fill_powers(x * root.pow_vartime([first as u64]), root, out);
    out.iter_mut().for_each(|y| *y -= Scalar::ONE);
    BatchInverter::invert_with_external_scratch(out, &mut vec![Scalar::ZERO; out.len()]);
    out.iter_mut().for_each(|sum| *sum *= scale);
}
