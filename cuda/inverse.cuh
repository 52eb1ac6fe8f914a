// Inversion in the base field by the division steps of Bernstein and Yang, "Fast constant-time gcd
// computation and modular inversion" (2019), starting from delta = 1/2. It costs about as much as 35
// products, where Fermat's power takes 570.
#pragma once
#include "field.cuh"

// A signed integer in limbs of 30 bits. Only the last limb has a sign.
struct Signed {
    static constexpr int N = 13, BITS = 30, MASK = (1 << BITS) - 1;
    int limb[N];

    INLINE static Signed of(const Fp& x) {
        Signed r;
#pragma unroll
        for (int i = 0; i < N; i++) {
            int j = i * BITS / 32;
            r.limb[i] = __funnelshift_r(x.limb[j], j + 1 < Fp::N ? x.limb[j + 1] : 0, i * BITS % 32) & MASK;
        }
        return r;
    }

    // Modulo 2^384. No word spans three limbs, as each starts at most 22 bits into one.
    INLINE Fp words() const {
        return Fp::from_limbs([&](int j) {
            int i = 32 * j / BITS, shift = 32 * j % BITS;
            return u32(limb[i]) >> shift | u32(limb[i + 1]) << (BITS - shift);
        });
    }

    INLINE bool is_negative() const { return limb[N - 1] < 0; }
    INLINE bool is_zero() const {
        int any = 0;
#pragma unroll
        for (int i = 0; i < N; i++) any |= limb[i];
        return any == 0;
    }

    // (a x + b y + m p) / 2^30, which must be exact.
    INLINE static Signed combine(int a, const Signed& x, int b, const Signed& y, int m = 0) {
        Signed p = of(Fp::modulus()), r;
        long long sum = 0;
#pragma unroll
        for (int i = 0; i < N; i++) {
            sum += (long long)a * x.limb[i] + (long long)b * y.limb[i] + (long long)m * p.limb[i];
            if (i > 0) r.limb[i - 1] = int(sum) & MASK;
            sum >>= BITS;
        }
        r.limb[N - 1] = int(sum);
        return r;
    }

    // (a x + b y) / 2^30 modulo p, for |a| + |b| <= 2^30. x, y and the result lie between -2p and p:
    // adding p to a negative operand brings it within p of zero, and the rest of m is in (-2^30, 0].
    INLINE static Signed combine_modulo(int a, const Signed& x, int b, const Signed& y) {
        int m = (x.is_negative() ? a : 0) + (y.is_negative() ? b : 0);
        u32 low = u32(a) * x.limb[0] + u32(b) * y.limb[0];
        return combine(a, x, b, y, m - int((m - low * BaseModulus::MINUS_INVERSE) & MASK));
    }
};

// Thirty division steps, which depend on the lowest limbs only. They take (f, g) to (u f + v g, q f + r g) / 2^30.
struct DivisionSteps {
    int u = 1, v = 0, q = 0, r = 1;

    INLINE DivisionSteps(int& twice_delta, u32 f, u32 g) {
#pragma unroll 6
        for (int step = 0; step < Signed::BITS; step++) {
            bool odd = g & 1, exchange = odd && twice_delta > 0;
            int sign = exchange ? -1 : odd;
            u32 next_f = exchange ? g : f;
            int next_u = exchange ? q : u, next_v = exchange ? r : v;
            g = (g + sign * f) >> 1, q += sign * u, r += sign * v;
            f = next_f, u = 2 * next_u, v = 2 * next_v;
            twice_delta = 2 + (exchange ? -twice_delta : twice_delta);
        }
    }
};

// The inverse of zero is zero. Throughout, d x = f R^2 and e x = g R^2 modulo p, and f ends as 1 or -1.
OUTLINE Fp inverse(Fp x) {
    Signed f = Signed::of(Fp::modulus()), g = Signed::of(x);
    Signed d = {}, e = Signed::of(Fp::from_limbs([](int j) { return BaseModulus::r_squared(j); }));
    for (int twice_delta = 1; !g.is_zero();) {
        DivisionSteps t(twice_delta, f.limb[0], g.limb[0]);
        Signed next_f = Signed::combine(t.u, f, t.v, g), next_d = Signed::combine_modulo(t.u, d, t.v, e);
        g = Signed::combine(t.q, f, t.r, g), e = Signed::combine_modulo(t.q, d, t.r, e);
        f = next_f, d = next_d;
    }
    Fp value = d.is_negative() ? d.words().plus(Fp::modulus()).plus(Fp::modulus()).reduced() : d.words();
    return f.is_negative() ? -value : value;
}
