// Batched affine addition: halves the bundles of bundles.cuh until each is one point, before msm.cuh sums what is left.
//
// A pair costs 5M + 1S where XYZZ takes 8M + 2S, because each thread shares one inversion among its pairs
// (Montgomery's trick). But it moves about 550 bytes in G1, so it pays only on a card with fast memory.
#pragma once
#include "bundles.cuh"
#include "curve.cuh"

// A list of affine points. With `firsts` they are the entries of the bundles that start there, and x and y point into
// an array of Affine<F>. Without, x and y are arrays of coordinates, and a point's entry is its index.
template <class F>
struct Terms {
    F *x, *y;
    const u32* firsts;

    INLINE u64 place(u32 entry) const { return u64(entry & ~NEGATIVE) << (firsts != nullptr); }
    // The entry NONE is infinity.
    INLINE F x_of(u32 entry) const { return entry == NONE ? F::zero() : x[place(entry)]; }
    INLINE Affine<F> point(u32 entry) const {
        if (entry == NONE) return {};
        Affine<F> point = {x[place(entry)], y[place(entry)]};
        if (entry & NEGATIVE) point.y = -point.y;
        return point;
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
// earlier runs. If `in` has bundles, each has 2^levels of `entries`.
template <class F>
INLINE void halve(const u32* entries, u32 levels, const Terms<F>& in, const Terms<F>& out, u32 pairs) {
    struct Pair {
        u32 first, second;
    };
    auto pair = [&](u32 i) {
        if (i >= pairs) return Pair{NONE, NONE};
        if (!in.firsts) return Pair{2 * i, 2 * i + 1};
        const u32* own = entries + in.firsts[2 * i >> levels] + (2 * i & ((1u << levels) - 1));
        return Pair{own[0], own[1]};
    };

    // The loads run ahead, since one product cannot hide them. All threads take the same number of steps.
    u32 i = threadIdx.x;
    Pair now = pair(i), next = pair(i + CURVE_BLOCK);
    F product = F::one(), x1 = in.x_of(now.first), x2 = in.x_of(now.second);
    for (; i - threadIdx.x < pairs; i += CURVE_BLOCK) {
        F run = run_between(x1, x2, [&] { return in.point(now.first).y + in.point(now.second).y; });
        now = next, next = pair(i + 2 * CURVE_BLOCK);
        x1 = in.x_of(now.first), x2 = in.x_of(now.second);
        if (i < pairs) out.x[i] = product;
        if (!run.is_zero()) product = product * run;
    }

    F reciprocal = inverse(product);
    next = pair(i - CURVE_BLOCK);
    while (i >= CURVE_BLOCK) {
        i -= CURVE_BLOCK;
        Affine<F> a = in.point(next.first), b = in.point(next.second);
        F before = i < pairs ? out.x[i] : F::zero();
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
        if (i < pairs) out.x[i] = a.x, out.y[i] = a.y;
        // For speed only. In G1 the loop outgrows the first instruction caches, so warps that stay in step share its
        // misses.
        if (sizeof(F) == sizeof(Fp)) __syncthreads();
    }
}

// Sums each bundle of `in` into one term of `out`.
template <class F>
struct Pairs {
    Sorted sorted;
    Terms<F> in, out;
    F* scratch;    // for each block, 3/2 of a coordinate for each entry of a tile
    u32* claimed;  // the large and the small bundles that blocks have taken, which start at zero
    u32 tile;      // the most large bundles that a block takes at a time
};

struct Claim {
    u32 first, count, levels;
};

// Takes a whole tile of small bundles, or what is left of them.
template <class F>
INLINE Claim claim_small(const Pairs<F>& p) {
    const Sorted& sorted = p.sorted;
    u32 large = sorted.bundles_before(sorted.buckets), total = sorted.bundles_before(2 * sorted.buckets) - large;
    if (atomicAdd(p.claimed + 1, 0) >= total) return {0, 0, 0};
    u32 count = p.tile << (sorted.large_levels - sorted.small_levels);
    u32 first = min(total, atomicAdd(p.claimed + 1, count));
    return {large + first, min(count, total - first), sorted.small_levels};
}

// Takes some large bundles. A multiprocessor runs its blocks at unequal speeds, so equal shares would leave
// the slowest to finish alone. Claims shrink with what is left, but not so far that their inversions would count.
template <class F>
INLINE Claim claim_large(const Pairs<F>& p) {
    u32 total = p.sorted.bundles_before(p.sorted.buckets);
    u32 left = total - min(total, atomicAdd(p.claimed, 0));
    u32 steps = (left / gridDim.x / 2 + p.tile / 4) / CURVE_BLOCK;
    u32 count = min(p.tile, (steps ? steps : 1) * CURVE_BLOCK), first = min(total, atomicAdd(p.claimed, count));
    return {first, min(count, total - first), p.sorted.large_levels};
}

// Takes the block's next bundles. The large ones come last, since they even out the blocks' ends.
template <class F>
INLINE Claim claim_bundles(const Pairs<F>& p) {
    __shared__ Claim claim;
    if (threadIdx.x == 0) {
        claim = claim_small(p);
        if (claim.count == 0) claim = claim_large(p);
    }
    __syncthreads();
    return claim;
}

template <class F>
INLINE void add_pairs(const Pairs<F>& p) {
    u32 most_entries = p.tile << p.sorted.large_levels;
    F* scratch = p.scratch + u64(blockIdx.x) * (3 * most_entries / 2);
    for (Claim claim = claim_bundles(p); claim.count > 0; claim = claim_bundles(p)) {
        u32 levels = claim.levels;
        Terms<F> in = {p.in.x, p.in.y, p.in.firsts + claim.first};
#pragma unroll 1
        for (u32 level = 1; level <= levels; level++) {
            u32 pairs = claim.count << (levels - level);
            F* planes = scratch + (level & 1 ? 0 : most_entries);
            // Every member is spelled out: in a conditional, NVRTC 13.0 leaves an omitted one undefined.
            Terms<F> out = level == levels ? Terms<F>{p.out.x + claim.first, p.out.y + claim.first, nullptr}
                                           : Terms<F>{planes, planes + pairs, nullptr};
            halve(p.sorted.entries, levels, in, out, pairs);
            in = out;
            __syncthreads();
        }
    }
}
