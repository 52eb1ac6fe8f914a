// Products in the scalar field by a factor that is known beforehand: Shoup's method, as Harvey gives it in "Faster
// arithmetic for number-theoretic transforms" (2014).
//
// Four shifted copies of the factor, as in `CommonFactor`, would save a tenth of the instructions. But at twice the
// size they make long passes slower by more than short ones gain.
#pragma once
#include "field.cuh"

// A factor w as an integer, with the quotient of w 2^256 by p. A product keeps the Montgomery form of the other factor.
struct ShoupFactor {
    Fr integer, quotient;

    INLINE static ShoupFactor of(const Fr& w) {
        ShoupFactor factor;
        factor.integer = w.to_integer(factor.quotient);
        return factor;
    }
};

// x w - q p, where q estimates x w / p: 86 wide multiply-adds and 14 narrow ones, where Montgomery's takes 112 wide.
//
// q is too small by less than 1.46: by x / 2^256 for the rounded quotient, by 1 for its own rounding, and by next to
// nothing for the products that are left out. So the difference is below 2p, and its low 256 bits are all of it.
INLINE Fr operator*(const Fr& x, const ShoupFactor& w) {
    constexpr int N = Fr::N;
    Columns<ScalarModulus> high;
#pragma unroll
    for (int i = 0; i < N; i++) high.add_row(i, x.limb, w.quotient.limb[i], i < N - 2 ? N - 2 - i : 0);
    Fr q;
    high.finish(q.limb, N, true);

    // Modulo 2^256, -p is 2^32 - 1 and the complements of its limbs from the third on.
    bool borrow;
    Fr shifted = Fr::from_limbs([&](int j) { return j ? q.limb[j - 1] : 0; });
    Fr complements = Fr::from_limbs([](int j) { return ~ScalarModulus::modulus(j); });
    Columns<ScalarModulus> low(shifted.minus(q, borrow).limb);
#pragma unroll
    for (int i = 0; i < N; i++) {
        low.add_low_row(i, complements.limb, q.limb[i], 2);
        low.add_low_row(i, w.integer.limb, x.limb[i]);
    }
    Fr difference;
    low.finish(difference.limb, 0);
    return difference.reduced();
}
