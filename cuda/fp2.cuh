// Fp[u] / (u^2 + 1), the field of G2's coordinates.
//
// Products are real calls: inlined, one curve addition would outgrow the instruction cache.
#pragma once
#include "inverse.cuh"

// Products of integers before their Montgomery reduction, in two's complement.
struct Unreduced {
    static constexpr int N = Fp::N;
    u32 limb[2 * N];

    // N^2 wide multiply-adds.
    INLINE static Unreduced product(const Fp& a, const Fp& b) {
        Columns<BaseModulus> sum;
#pragma unroll
        for (int i = 0; i < N; i++) sum.add_row(i, a.limb, b.limb[i]);
        Unreduced r;
        sum.finish(r.limb, 0);
        return r;
    }
    INLINE Unreduced operator+(Unreduced b) const {
        Chain chain;
#pragma unroll
        for (int j = 0; j < 2 * N; j++) b.limb[j] = chain.add(limb[j], b.limb[j]);
        return b;
    }
    INLINE Unreduced operator-(Unreduced b) const {
        Chain chain;
#pragma unroll
        for (int j = 0; j < 2 * N; j++) b.limb[j] = chain.sub(limb[j], b.limb[j]);
        return b;
    }

    // For a magnitude below p 2^(32 N). The low half reduces to at most p, and the high half is below p.
    template <bool MAY_BE_NEGATIVE>
    INLINE Fp reduced() const {
        Chain chain;
        Fp high = Fp::from_limbs([&](int j) {
            if (!MAY_BE_NEGATIVE) return limb[N + j];
            return chain.add_if(limb[2 * N - 1] >> 31, limb[N + j], BaseModulus::modulus(j));
        });
        return high + Fp::from_limbs([&](int j) { return limb[j]; }).to_integer();
    }
};

struct Fp2 {
    Fp re, im;

    INLINE static Fp2 zero() { return {}; }
    INLINE static Fp2 one() { return {Fp::one(), Fp::zero()}; }
    INLINE bool is_zero() const { return re.is_zero() && im.is_zero(); }

    INLINE Fp2 operator+(const Fp2& b) const { return {re + b.re, im + b.im}; }
    INLINE Fp2 operator-(const Fp2& b) const { return {re - b.re, im - b.im}; }
    INLINE Fp2 operator-() const { return {-re, -im}; }

    // Karatsuba's three products with only two reductions, as in Aranha et al., "Faster explicit formulas for computing
    // pairings over ordinary curves" (2011): 5 N^2 wide multiply-adds.
    OUTLINE static Fp2 product(Fp2 a, Fp2 b) {
        Unreduced reals = Unreduced::product(a.re, b.re), imaginaries = Unreduced::product(a.im, b.im);
        Fp a_sum = a.re.plus(a.im), b_sum = b.re.plus(b.im);
        Unreduced difference = reals - imaginaries, both = reals + imaginaries;
        Fp re = difference.reduced<true>();
        return {re, (Unreduced::product(a_sum, b_sum) - both).reduced<false>()};
    }
    // (re + im)(re - im) + 2 re im u: two products. The sums can stay unreduced, as 4p < 2^384.
    OUTLINE static Fp2 squared(Fp2 a) { return {a.re.plus(a.im) * (a.re - a.im), a.re.plus(a.re) * a.im}; }

    // Two products with a common factor, which may be loose.
    OUTLINE static Fp2 scaled(Fp2 a, Fp by) {
        CommonFactor<BaseModulus> factor(by);
        return {factor.times(a.re), factor.times(a.im)};
    }

    INLINE Fp2 conjugate() const { return {re, -im}; }
    INLINE Fp norm() const { return Fp::squares<2>({re, im}); }
    INLINE Fp2 operator*(const Fp2& b) const { return product(*this, b); }
    INLINE Fp2 times(const Fp2& b) const { return product(*this, b); }
    INLINE Fp2 square() const { return squared(*this); }
    INLINE static Fp2 cross(const Fp2& a, const Fp2& b, const Fp2& c, const Fp2& d) { return a * b - c * d; }
};

INLINE Fp2 inverse(const Fp2& x) { return Fp2::scaled(x.conjugate(), inverse(x.norm())); }
