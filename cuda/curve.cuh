// Points of y^2 = x^3 + b over F, which is Fp for G1 and Fp2 for G2.
//
// The formulas are those for XYZZ coordinates in the Explicit-Formulas Database of Bernstein and Lange.
// Costs count products (M) and squares (S). Each `cross` is two products with one reduction, and products with a
// `common_factor` share most of theirs.
// Every addition is complete: it handles infinite, equal and opposite points.
#pragma once
#include "fp2.cuh"

// As in blst, (0, 0) is the point at infinity. No other point of G1 or G2 has x = 0: such a point has order 3.
template <class F>
struct Affine {
    F x, y;
    INLINE bool is_infinite() const { return x.is_zero(); }
};

// blst's projective form: (x / z^2, y / z^3).
template <class F>
struct Jacobian {
    F x, y, z;
};

// What multiplies several coordinates by `w` at the least cost. Fp2's products are calls, which share nothing.
INLINE CommonFactor<BaseModulus> common_factor(const Fp& w) { return CommonFactor<BaseModulus>(w); }
INLINE Fp2 common_factor(const Fp2& w) { return w; }

// The point (x / zz, y / zzz), where zz^3 = zzz^2. It is infinite if zz = 0, so zeroed memory is.
template <class F>
struct Point {
    F x, y, zz, zzz;

    INLINE bool is_infinite() const { return zz.is_zero(); }
    INLINE Jacobian<F> to_jacobian() const { return {x * zz, y * zzz, zz}; }

    // dbl-2008-s-1 with a = 0: 6M + 3S. Only equal points lead here, so it stays out of line.
    OUTLINE static Point doubled(Point p) {
        F u = p.y + p.y, v = u.square(), w = u * v, s = p.x * v;
        F xx = p.x.square(), m = xx + xx + xx;
        F x = m.square() - s - s;
        return {x, F::cross(m, s - x, w, p.y), v * p.zz, w * p.zzz};
    }

    // madd-2008-s: 8M + 2S.
    INLINE void add(const Affine<F>& q) {
        if (q.is_infinite()) return;
        if (is_infinite()) {
            *this = {q.x, q.y, F::one(), F::one()};
            return;
        }
        F p = q.x * zz - x, r = q.y * zzz - y;
        if (p.is_zero()) *this = r.is_zero() ? doubled(*this) : Point{};
        else add_differences(p, r);
    }

    // add-2008-s: 12M + 2S. It brings this point to the common denominator and goes on as above.
    INLINE void add(const Point& q) {
        if (q.is_infinite()) return;
        if (is_infinite()) {
            *this = q;
            return;
        }
        x = x * q.zz;
        F p = q.x * zz - x;
        zz = zz * q.zz;
        y = y * q.zzz;
        F r = q.y * zzz - y;
        zzz = zzz * q.zzz;
        if (p.is_zero()) *this = r.is_zero() ? doubled(*this) : Point{};
        else add_differences(p, r);
    }

private:
    // Adds the point that is (p, r) away over this point's denominators: 6M + 2S.
    INLINE void add_differences(const F& p, const F& r) {
        auto pp = common_factor(p.square());
        zz = pp.times(zz);
        F ppp = pp.times(p), q = pp.times(x);
        zzz = zzz * ppp;
        x = r.square() - ppp - q - q;
        y = F::cross(r, q - x, y, ppp);
    }
};
