// Kernels for tests only. Each applies the operations of a field or a curve to pairs of operands, and
// cuzk-gpu/src/kernels/probes.rs compares the results with blstrs's.
#include "curve.cuh"
#include "shoup.cuh"
#include "slopes.cuh"

KERNEL(CURVE_BLOCK) fr_probe(const Fr* pairs, u32 count, Fr* out) {
    u32 i = thread_index();
    if (i >= count) return;
    Fr a = pairs[2 * i], b = pairs[2 * i + 1];
    Fr results[] = {a + b, a - b, -a, a * b, a.half(), a.times_word(b.limb[0]), a * ShoupFactor::of(b)};
    for (u32 k = 0; k < 7; k++) out[7 * i + k] = results[k];
}

// (a + b) / b, or zero. The running product and its reciprocal are about as loose as they can get.
template <class F>
INLINE F probe_slope(const F& a, const F& b) {
    if (b.is_zero()) return b;
    auto loosened = [](const Fp& x) { return x.plus(Fp::modulus()).plus(Fp::modulus()); };
    Fp product = loosened(-Fp::one());
    Slope<F> slope = Slope<F>::begin(Slope<F>::rise(a, b, true), b, product);
    Fp reciprocal = loosened(inverse(product));
    return slope.finish(reciprocal) * F::one();
}

template <class F>
INLINE void probe_field(const F* pairs, u32 count, F* out) {
    u32 i = thread_index();
    if (i >= count) return;
    F a = pairs[2 * i], b = pairs[2 * i + 1];
    F results[] = {a + b, a - b, -a, a * b, a.square(), F::cross(a, b, b, b), inverse(a), probe_slope(a, b),
                   common_factor(a).times(b)};
    for (u32 k = 0; k < 9; k++) out[9 * i + k] = results[k];
}

template <class F>
OUTLINE Point<F> plus(Point<F> p, Affine<F> q) {
    p.add(q);
    return p;
}

// A doubled point has denominators other than one.
template <class F>
INLINE void probe_curve(const Affine<F>* pairs, u32 count, Jacobian<F>* out) {
    u32 i = thread_index();
    if (i >= count) return;
    Affine<F> p = pairs[2 * i], q = pairs[2 * i + 1];
    Point<F> twice_p = plus(plus(Point<F>{}, p), p), both_twice = twice_p;
    both_twice.add(plus(plus(Point<F>{}, q), q));
    Point<F> results[] = {plus(plus(Point<F>{}, p), q), twice_p, plus(twice_p, q), both_twice, plus(plus(twice_p, q), q)};
    for (u32 k = 0; k < 5; k++) out[5 * i + k] = results[k].to_jacobian();
}

KERNEL(CURVE_BLOCK) fp_probe(const Fp* pairs, u32 count, Fp* out) { probe_field(pairs, count, out); }
KERNEL(CURVE_BLOCK) fp2_probe(const Fp2* pairs, u32 count, Fp2* out) { probe_field(pairs, count, out); }
KERNEL(CURVE_BLOCK) g1_probe(const Affine<Fp>* pairs, u32 count, Jacobian<Fp>* out) { probe_curve(pairs, count, out); }
KERNEL(CURVE_BLOCK) g2_probe(const Affine<Fp2>* pairs, u32 count, Jacobian<Fp2>* out) { probe_curve(pairs, count, out); }
