// A point of G1 times a scalar, by one thread.
//
// With z the curve's parameter, z^2 (x, y) = (beta x, -y). So k P = k1 P + k2 (beta x, -y) with halves of 127
// bits, which share their doublings (Gallant, Lambert and Vanstone, 2001). The digits are in fixed windows, so the
// lanes of a warp stay in step whatever their scalars. It takes about 1,500 products.
#pragma once
#include "curve.cuh"
#include "digits.cuh"

// A Jacobian doubling is cheaper than an XYZZ one. Infinity has z = 0.
struct Accumulator : Jacobian<Fp> {
    // dbl-2009-l of the Explicit-Formulas Database, with all of the result divided by two: 4M + 3S, of which two
    // products share a reduction.
    INLINE void twice() {
        Fp xx = x.square(), slope = xx + xx.half(), yy = y.square(), xyy = x * yy;
        z = y * z;
        x = slope.square() - xyy - xyy;
        y = Fp::cross(slope, xyy - x, yy, yy);
    }

    OUTLINE static Accumulator doubled(Accumulator p) {
        p.twice();
        return p;
    }

    // madd-2004-hmv: 8M + 3S, of which two products share a reduction. `q` is finite. Unless the points are
    // equal or this one is infinite, it returns the factor by which z has grown.
    INLINE Fp add(const Affine<Fp>& q) {
        if (z.is_zero()) {
            x = q.x, y = q.y, z = Fp::one();
            return z;
        }
        Fp zz = z.square(), h = q.x * zz - x, r = q.y * (zz * z) - y;
        if (h.is_zero() && r.is_zero()) {
            *this = doubled(*this);
            return h;
        }
        z = z * h;
        Fp hh = h.square(), hhh = h * hh, v = x * hh;
        x = r.square() - hhh - v - v;
        y = Fp::cross(r, v - x, y, hhh);
        return h;
    }
};

constexpr int WINDOW_BITS = 4, WINDOWS = 128 / WINDOW_BITS, MULTIPLES = 1 << (WINDOW_BITS - 1);

// A scalar as +-(k1 + k2 z^2), with the digits of both halves from -8 to 7.
class SplitScalar {
    Fr digits;  // each digit plus 8: those of k1 in the upper half, and those of k2 in the lower

public:
    bool is_negative;

    // Long division of |k| + z^2 / 2 by z^2 leaves k2, and k1 + z^2 / 2 above it.
    INLINE SplitScalar(const Fr& scalar) {
        const Fr half_of_divisor = {{0x80000000, 0, 0x8000d201, 0x5622d200, 0, 0, 0, 0}};
        const Fr shifted_divisor = {{0, 0, 0, 0, 0x80000000, 0, 0x8000d201, 0x5622d200}};
        const Fr eights_less_the_half = {{0x88888888, 0x88888888, 0x88888888, 0x88888888,
                                          0x08888888, 0x88888888, 0x0887b687, 0x3265b688}};
        Fr rest = magnitude(scalar, is_negative).plus(half_of_divisor);
#pragma unroll 1
        for (int step = 0; step < 128; step++) {
            bool is_below;
            Fr less = rest.minus(shifted_divisor, is_below);
            rest = Fr::select(is_below, rest, less);
            rest = rest.plus(rest);
            rest.limb[0] |= !is_below;
        }
        digits = rest.plus(eights_less_the_half);
    }

    // The highest digit that is left of k1, or of k2.
    INLINE int digit(bool of_k2) const { return int((of_k2 ? digits.limb[3] : digits.limb[7]) >> 28) - MULTIPLES; }
    INLINE void drop_digits() {
        digits = Fr::from_limbs([&](int j) { return digits.limb[j] << WINDOW_BITS | (j ? digits.limb[j - 1] >> 28 : 0); });
    }
};

// Writes the x and y of P, 2 P, ..., 8 P over one common z, and returns that z.
INLINE Fp tabulate(const Affine<Fp>& p, Affine<Fp> (&table)[MULTIPLES]) {
    Fp growth[MULTIPLES];
    Accumulator multiple = Accumulator::doubled({{p.x, p.y, Fp::one()}});
    table[0] = p, table[1] = {multiple.x, multiple.y}, growth[1] = multiple.z;
#pragma unroll 1
    for (int j = 2; j < MULTIPLES; j++) {
        growth[j] = multiple.add(p);
        table[j] = {multiple.x, multiple.y};
    }
    Fp scale = Fp::one();
#pragma unroll 1
    for (int j = MULTIPLES - 2; j >= 0; j--) {
        scale = scale * growth[j + 1];
        Fp square = scale.square();
        table[j] = {table[j].x * square, table[j].y * (square * scale)};
    }
    return multiple.z;
}

// No formula uses the curve's b. So points with one denominator serve as affine ones, of an isomorphic curve, and
// the denominator is multiplied back in at the end. That spares the input and the table an inversion each.
INLINE void multiply(Point<Fp>& point, const Fr& scalar) {
    const Fp beta = {{0x798a64e8, 0x30f1361b, 0x7ece5a2a, 0xf3b8ddab, 0xc61577f7, 0x16a8ca3a,
                      0x74fd029b, 0xc26a2ff8, 0x60701c6e, 0x3636b766, 0x241b6160, 0x051ba4ab}};
    if (point.is_infinite() || (scalar - Fr::one()).is_zero()) return;
    Affine<Fp> table[MULTIPLES];
    // Volatile keeps it out of the registers, which the loop needs.
    volatile u32 table_z[Fp::N];
    Fp z = tabulate({point.x, point.y}, table);
#pragma unroll
    for (int j = 0; j < Fp::N; j++) table_z[j] = z.limb[j];

    SplitScalar k(scalar);
    Accumulator sum = {{Fp::zero(), Fp::zero(), Fp::zero()}};
#pragma unroll 1
    for (int window = 0; window < WINDOWS; window++, k.drop_digits()) {
#pragma unroll 1
        for (int bit = 0; bit < WINDOW_BITS && !sum.z.is_zero(); bit++) sum.twice();
#pragma unroll 1
        for (int of_k2 = 0; of_k2 < 2; of_k2++) {
            int digit = k.digit(of_k2);
            if (digit == 0) continue;
            Affine<Fp> term = table[(digit < 0 ? -digit : digit) - 1];
            if (of_k2) term.x = term.x * beta;
            if ((digit < 0) ^ of_k2 ^ k.is_negative) term.y = -term.y;
            sum.add(term);
        }
    }
    z = sum.z * Fp::from_limbs([&](int j) { return table_z[j]; });
    Fp zz = z.square();
    point = {sum.x, sum.y, zz * point.zz, zz * z * point.zzz};
}
