// Points between a key file's encoding and the card's, and the steps of making a development key.
//
// A file holds each coordinate as a 48-byte big-endian integer, with `im` before `re`.
#pragma once
#include "curve.cuh"
#include "digits.cuh"

INLINE Fp reverse_bytes(const Fp& x) {
    return Fp::from_limbs([&](int j) { return __byte_perm(x.limb[Fp::N - 1 - j], 0, 0x0123); });
}

// The format's flag bits lie above the modulus, so the range check also refuses a point that is
// compressed.
OUTLINE Fp decode(Fp encoded, bool& valid) {
    Fp x = reverse_bytes(encoded);
    bool in_range;
    x.minus(Fp::modulus(), in_range);
    valid &= in_range;
    return x.from_integer();
}
INLINE Fp2 decode(Fp2 encoded, bool& valid) { return {decode(encoded.im, valid), decode(encoded.re, valid)}; }

OUTLINE Fp encode(Fp x) { return reverse_bytes(x.to_integer()); }
INLINE Fp2 encode(Fp2 x) { return {encode(x.im), encode(x.re)}; }

// The curve's b is 4 on G1, and 4 (1 + u) on G2.
INLINE Fp quarter_of_b(const Fp&) { return Fp::one(); }
INLINE Fp2 quarter_of_b(const Fp2&) { return {Fp::one(), Fp::one()}; }

// Infinity is this flag in the first byte, and zeros. Only a derived key may hold it.
constexpr u32 INFINITY_FLAG = 0x40;
INLINE u32& first_word(Fp& encoded) { return encoded.limb[0]; }
INLINE u32& first_word(Fp2& encoded) { return encoded.re.limb[0]; }

// In place. Lowers `first_bad` to the index of any point that is not on the curve, counted from `first`.
template <class F>
INLINE void decode_points(Affine<F>* points, u32 count, u32 first, u32 allows_infinity, u32* first_bad) {
    u32 i = thread_index();
    if (i >= count) return;
    if (allows_infinity && first_word(points[i].x) == INFINITY_FLAG) {
        first_word(points[i].x) = 0;
        if (!(points[i].x.is_zero() && points[i].y.is_zero())) atomicMin(first_bad, first + i);
        return;
    }
    bool valid = true;
    F x = decode(points[i].x, valid), y = decode(points[i].y, valid);
    F half_b = quarter_of_b(x) + quarter_of_b(x);
    if (!valid || !(F::cross(y, y, x.square(), x) - half_b - half_b).is_zero()) atomicMin(first_bad, first + i);
    points[i] = {x, y};
}

template <class F>
INLINE void encode_points(const Affine<F>* points, u32 count, Affine<F>* out) {
    u32 i = thread_index();
    if (i >= count) return;
    out[i] = {encode(points[i].x), encode(points[i].y)};
    if (points[i].is_infinite()) first_word(out[i].x) = INFINITY_FLAG;
}

// Makes bucket i the table entries that sum to scalar i times the generator, for msm.cuh to add up.
// Entry 0 of the table is infinity, and entry first_bucket(w) + d is d units of window w.
KERNEL(BLOCK) key_list_multiples(const Fr* scalars, u32 count, Windows windows, u32* entries, u32* ends) {
    u32 i = thread_index();
    if (i >= count) return;
    ends[i] = (i + 1) * windows.count;
    for_each_digit(scalars[i], windows, windows.count, [&](u32 w, u32 digit) {
        entries[i * windows.count + w] = digit & ~NEGATIVE ? digit + windows.first_bucket(w) : 0;
    });
}

// To affine form. Each thread shares one inversion among its points (Montgomery's trick), and keeps the
// running products in `out` meanwhile.
template <class F>
INLINE void normalize(const Point<F>* points, u32 count, Affine<F>* out) {
    u32 threads = gridDim.x * blockDim.x, i = thread_index();
    if (i >= count) return;
    F product = F::one();
    for (; i < count; i += threads) {
        out[i].x = product;
        if (!points[i].is_infinite()) product = product * points[i].zzz;
    }
    F reciprocal = inverse(product);
    while (i >= threads) {
        i -= threads;
        Point<F> p = points[i];
        if (p.is_infinite()) {
            out[i] = {};
            continue;
        }
        F over_zzz = reciprocal * out[i].x;
        reciprocal = reciprocal * p.zzz;
        out[i] = {p.x * (over_zzz * p.zz).square(), p.y * over_zzz};
    }
}

#define KEY_KERNELS(G, F)                                                                            \
    KERNEL(CURVE_BLOCK) G##_decode(Affine<F>* points, u32 count, u32 first, u32 allows_infinity, u32* first_bad) { \
        decode_points(points, count, first, allows_infinity, first_bad);                             \
    }                                                                                                \
    KERNEL(CURVE_BLOCK) G##_encode(const Affine<F>* points, u32 count, Affine<F>* out) {             \
        encode_points(points, count, out);                                                           \
    }                                                                                                \
    KERNEL(CURVE_BLOCK) G##_normalize(const Point<F>* points, u32 count, Affine<F>* out) {           \
        normalize(points, count, out);                                                               \
    }

KEY_KERNELS(g1, Fp)
KEY_KERNELS(g2, Fp2)
