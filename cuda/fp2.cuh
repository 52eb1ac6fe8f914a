// Fp[u] / (u^2 + 1), the field of G2's coordinates.
//
// Products are real calls: inlined, one curve addition would outgrow the instruction cache.
#pragma once
#include "inverse.cuh"

struct Fp2 {
    Fp re, im;

    INLINE static Fp2 zero() { return {}; }
    INLINE static Fp2 one() { return {Fp::one(), Fp::zero()}; }
    INLINE bool is_zero() const { return re.is_zero() && im.is_zero(); }

    INLINE Fp2 operator+(const Fp2& b) const { return {re + b.re, im + b.im}; }
    INLINE Fp2 operator-(const Fp2& b) const { return {re - b.re, im - b.im}; }
    INLINE Fp2 operator-() const { return {-re, -im}; }

    // Four half-products and two reductions: the cost of Karatsuba's three products, without its sums.
    OUTLINE static Fp2 product(Fp2 a, Fp2 b) {
        return {Fp::cross(a.re, b.re, a.im, b.im), Fp::dot<2>({a.re, a.im}, {b.im, b.re})};
    }
    // (re + im)(re - im) + 2 re im u: two products. The sums can stay unreduced, as 4p < 2^384.
    OUTLINE static Fp2 squared(Fp2 a) { return {a.re.plus(a.im) * (a.re - a.im), a.re.plus(a.re) * a.im}; }

    INLINE Fp2 operator*(const Fp2& b) const { return product(*this, b); }
    INLINE Fp2 square() const { return squared(*this); }
    INLINE static Fp2 cross(const Fp2& a, const Fp2& b, const Fp2& c, const Fp2& d) { return a * b - c * d; }
};

// The conjugate over the norm.
INLINE Fp2 inverse(const Fp2& x) {
    Fp2 conjugate = {x.re, -x.im};
    return conjugate * Fp2{inverse((x * conjugate).re), Fp::zero()};
}
