// Batched affine addition: halves a list of points, a few times over, before msm.cuh sums what is left.
//
// A pair costs 5M + 1S where XYZZ takes 8M + 2S, because each thread shares one inversion among its pairs
// (Montgomery's trick). But it moves about 550 bytes in G1, so it pays only on a card with fast memory.
#pragma once
#include "curve.cuh"

// A list of affine points. With `entries` it picks them from an array of Affine<F>: an entry is an index
// with the NEGATIVE flag, or NONE for infinity. Without, x and y are arrays of coordinates.
template <class F>
struct Terms {
    F *x, *y;
    const u32* entries;

    INLINE u32 entry(u32 i) const { return entries ? entries[i] : i; }
    INLINE u64 place(u32 entry) const { return u64(entry & ~NEGATIVE) << (entries != nullptr); }
    INLINE F x_of(u32 entry) const { return entry == NONE ? F::zero() : x[place(entry)]; }
    INLINE Affine<F> point(u32 entry) const {
        if (entry == NONE) return {};
        Affine<F> point = {x[place(entry)], y[place(entry)]};
        if (entry & NEGATIVE) point.y = -point.y;
        return point;
    }
    // Every member is spelled out: in a conditional, NVRTC 13.0 leaves an omitted one undefined.
    INLINE Terms skip(u32 count) const {
        return entries ? Terms{x, y, entries + count} : Terms{x + count, y + count, nullptr};
    }
};

// The run of the line through two points: a chord's, or a tangent's 2y. It is zero if there is no slope to
// find, because a point or the sum is infinite.
template <class F, class SumOfY>
INLINE F run_between(const F& x1, const F& x2, SumOfY sum_of_y) {
    if (x1.is_zero() || x2.is_zero()) return F::zero();
    F run = x2 - x1;
    return run.is_zero() ? sum_of_y() : run;
}

template <class F>
OUTLINE F tangent_rise(F x) {
    F square = x.square();
    return square + square + square;
}

// out[i] = in[2i] + in[2i + 1], by the whole block. Until then out.x[i] holds the product of the thread's
// earlier runs.
template <class F>
INLINE void halve(const Terms<F>& in, const Terms<F>& out, u32 pairs) {
    struct Pair {
        u32 first, second;
    };
    auto pair = [&](u32 i) { return i < pairs ? Pair{in.entry(2 * i), in.entry(2 * i + 1)} : Pair{NONE, NONE}; };

    // The loads run ahead, since one product cannot hide them.
    u32 i = threadIdx.x;
    Pair now = pair(i), next = pair(i + CURVE_BLOCK);
    F product = F::one(), x1 = in.x_of(now.first), x2 = in.x_of(now.second);
    for (; i < pairs; i += CURVE_BLOCK) {
        F run = run_between(x1, x2, [&] { return in.point(now.first).y + in.point(now.second).y; });
        now = next, next = pair(i + 2 * CURVE_BLOCK);
        x1 = in.x_of(now.first), x2 = in.x_of(now.second);
        out.x[i] = product;
        if (!run.is_zero()) product = product * run;
    }

    F reciprocal = inverse(product);
    next = pair(i - CURVE_BLOCK);
    while (i >= CURVE_BLOCK) {
        i -= CURVE_BLOCK;
        Affine<F> a = in.point(next.first), b = in.point(next.second);
        F before = out.x[i];
        next = pair(i - CURVE_BLOCK);
        F run = run_between(a.x, b.x, [&] { return a.y + b.y; });
        if (run.is_zero()) {
            a = a.is_infinite() ? b : b.is_infinite() ? a : Affine<F>{F::zero(), F::zero()};
        } else {
            F rise = (b.x - a.x).is_zero() ? tangent_rise(a.x) : b.y - a.y;
            F slope = rise * (reciprocal * before);
            reciprocal = reciprocal * run;
            F x = slope.square() - a.x - b.x;
            a = {x, slope * (a.x - x) - a.y};
        }
        out.x[i] = a.x, out.y[i] = a.y;
    }
}

// Sums each 2^levels neighbours of `in` into one term of `out`.
template <class F>
struct Pairs {
    Terms<F> in, out;
    F* scratch;        // for each block, 3 `tile` / 2 coordinates
    const u32* total;  // of `in`, which is padded to a multiple of 2^levels
    u32 levels;
    u32 tile;  // the terms of `in` that a block takes at a time, a multiple of 2^levels
    u32 processors;
};

template <class F>
INLINE void add_pairs(const Pairs<F>& p) {
    u32 total = (*p.total + (1u << p.levels) - 1) >> p.levels, share = total / gridDim.x + 1;
    u32 at = blockIdx.x * share, stop = min(at + share, total), most = p.tile >> p.levels;
    F* scratch = p.scratch + u64(blockIdx.x) * (3 * p.tile / 2);
    // The blocks on a multiprocessor start with tiles of different sizes, so that some multiply while others
    // wait for memory.
    u32 size = (most * (1 + blockIdx.x / p.processors % 4) + 3) / 4;
    for (; at < stop; at += size, size = most) {
        Terms<F> in = p.in.skip(at << p.levels);
#pragma unroll 1
        for (u32 level = 1; level <= p.levels; level++) {
            u32 pairs = min(size, stop - at) << (p.levels - level);
            F* planes = scratch + (level & 1 ? 0 : p.tile);
            Terms<F> out = level == p.levels ? p.out.skip(at) : Terms<F>{planes, planes + pairs, nullptr};
            halve(in, out, pairs);
            in = out;
            __syncthreads();
        }
    }
}
