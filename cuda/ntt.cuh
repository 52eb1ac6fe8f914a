// Number-theoretic transforms, up to ten stages for each trip to memory.
//
// `roots[k]` is w^reverse(k), where w is a primitive 2^(L+1)-th root of unity and reverse flips L bits.
// That does not depend on L, so one table of n/2 entries serves every size up to n. All butterflies in
// block k of a stage use roots[k], so passes need no twiddle factors between them: a transform costs
// at most n/2 products a stage.
#pragma once
#include "field.cuh"

constexpr u32 NTT_LOG_TILE = 10;

// What a pass does besides its butterflies. g is the 2n-th root of unity, and i is the index of the
// coefficient at a bit-reversed position.
enum : u32 {
    NTT_INVERSE = 1,   // use the inverse roots; nothing is divided by n
    NTT_PRODUCT = 2,   // on loading, multiply by `factor`
    NTT_COSET = 4,     // on loading, multiply by g^i
    NTT_QUOTIENT = 8,  // on storing, replace x by minuend_scale minuend - scale x / g^i
};

struct NttPass {
    Fr g, scale, minuend_scale;
    Fr* out;
    const Fr *in, *factor, *minuend, *roots;
    u32 log_n;
    u32 low, stages;  // the pass pairs positions that differ in one of bits low .. low + stages - 1
    u32 flags;
};

// 1 / roots[k] = -roots[mirror(k)], for k > 0.
INLINE u32 mirror(u32 k) { return k ^ (0x7fffffffu >> __clz(k)); }

// x roots[k] for any k < n: the table's missing upper half is g times its lower half.
INLINE Fr times_root(const NttPass& pass, Fr x, u32 k) {
    u32 half = 1u << pass.log_n >> 1;
    if (k == 0) return x;
    if (k >= half) {
        x = x * pass.g;
        k -= half;
    }
    return x * pass.roots[k];
}

// A tile in shared memory, in two planes so that neighbouring threads use neighbouring banks.
struct NttTile {
    struct alignas(16) Half {
        u32 limb[4];
    };
    Half planes[2][1 << NTT_LOG_TILE];

    INLINE Fr get(u32 i) const {
        Half halves[2] = {planes[0][i], planes[1][i]};
        return Fr::from_limbs([&](int j) { return halves[j / 4].limb[j % 4]; });
    }
    INLINE void set(u32 i, const Fr& x) {
        planes[0][i] = {x.limb[0], x.limb[1], x.limb[2], x.limb[3]};
        planes[1][i] = {x.limb[4], x.limb[5], x.limb[6], x.limb[7]};
    }
};

// A tile is 2^stages rows, 2^low apart in memory, of as many adjacent columns as fill it.
// SPLIT: Cooley-Tukey butterflies, natural order to bit-reversed. Otherwise Gentleman-Sande, back again.
template <bool SPLIT>
INLINE void ntt_pass(const NttPass& pass) {
    __shared__ NttTile tile;
    u32 log_tile = min(pass.log_n, NTT_LOG_TILE), log_columns = log_tile - pass.stages;
    u32 log_across = pass.low - log_columns;
    u32 group = blockIdx.x >> log_across;
    u32 corner = group << (pass.low + pass.stages) | (blockIdx.x & ((1u << log_across) - 1)) << log_columns;
    auto position = [&](u32 i) { return corner | i >> log_columns << pass.low | (i & ((1u << log_columns) - 1)); };

    for (u32 i = threadIdx.x; i < 1u << log_tile; i += BLOCK) {
        u32 at = position(i);
        Fr x = pass.in[at];
        if (SPLIT && (pass.flags & NTT_PRODUCT)) x = x * pass.factor[at];
        if (!SPLIT && (pass.flags & NTT_COSET)) x = times_root(pass, x, at);
        tile.set(i, x);
    }
    __syncthreads();

    for (u32 step = 0; step < pass.stages; step++) {
        u32 depth = SPLIT ? step : pass.stages - 1 - step, bit = log_tile - 1 - depth;
        for (u32 pair = threadIdx.x; pair < 1u << log_tile >> 1; pair += BLOCK) {
            u32 block = pair >> bit, k = group << depth | block;
            u32 upper = pair + (block << bit), lower = upper | 1u << bit;
            // The sign of an inverse root is applied by exchanging the two operands of the difference.
            bool negated = (pass.flags & NTT_INVERSE) && k != 0;
            Fr root = pass.roots[negated ? mirror(k) : k];
            u32 plus = negated ? lower : upper, minus = negated ? upper : lower;
            if (SPLIT) {
                Fr y = tile.get(lower);
                if (k != 0) y = y * root;
                Fr x = tile.get(upper);
                tile.set(plus, x + y);
                tile.set(minus, x - y);
            } else {
                Fr x = tile.get(plus), y = tile.get(minus), difference = x - y;
                tile.set(upper, x + y);
                tile.set(lower, k != 0 ? difference * root : difference);
            }
        }
        __syncthreads();
    }

    for (u32 i = threadIdx.x; i < 1u << log_tile; i += BLOCK) {
        u32 at = position(i);
        Fr x = tile.get(i);
        if (SPLIT && (pass.flags & NTT_QUOTIENT)) {
            x = at == 0 ? -x : times_root(pass, x, mirror(at));
            x = x * pass.scale + pass.minuend[at] * pass.minuend_scale;
        }
        pass.out[at] = x;
    }
}

KERNEL(BLOCK, 4) ntt_split(NttPass pass) { ntt_pass<true>(pass); }
KERNEL(BLOCK, 4) ntt_merge(NttPass pass) { ntt_pass<false>(pass); }

// Doubles a table of `count` roots. `step` is the primitive (4 count)-th root of unity.
KERNEL(BLOCK) ntt_extend_roots(Fr* roots, u32 count, Fr step) {
    u32 k = thread_index();
    if (k < count) roots[count + k] = roots[k] * step;
}
