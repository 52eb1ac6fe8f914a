// Number-theoretic transforms, two stages for each trip to shared memory and up to nine for each trip to
// the card's memory.
//
// Root k is w^reverse(k), where w is a primitive 2^(L+1)-th root of unity and reverse flips L bits. That
// does not depend on L, so one table serves every size. All butterflies in block k of a stage use root k,
// so passes need no twiddle factors between them: a transform costs at most n/2 products a stage.
//
// No transform divides by n. The quotient of a ceremony's key needs no inverse transform: the forward one gives
// the same values at negated indices, and its steps allow for that.
#pragma once
#include "shoup.cuh"

constexpr u32 NTT_LOG_TILE = 9, NTT_BLOCK = 1 << NTT_LOG_TILE >> 2, NTT_FAR_ROOTS = 64;

// What a pass does besides its butterflies. Root k is g^i, where g is the 2n-th root of unity and i is the
// index of the value at the bit-reversed position k.
enum : u32 {
    NTT_PRODUCT = 1,   // on loading, multiply by `factor`
    NTT_COSET = 2,     // on loading, multiply by g^i, or by -1 for i = 0
    NTT_QUOTIENT = 4,  // on storing, replace x by minuend_scale minuend[-i] + scale g^i x
    NTT_RAMP = 8,      // on loading, multiply by (-i mod n) / 2^32
    NTT_WEIGH = 16,    // on storing, multiply by `factor` less any bit of `shift`, and add any `addend`
};

enum Direction {
    SPLIT,    // forward, by Cooley-Tukey butterflies, from natural order to bit-reversed
    MERGE,    // forward, by Gentleman-Sande butterflies, from bit-reversed order to natural
    INVERSE,  // undoes SPLIT, but for a factor of n
};

struct NttPass {
    Fr far_roots[NTT_FAR_ROOTS];  // roots 0, 2^log_roots, 2 2^log_roots and so on
    Fr scale, minuend_scale;
    Fr* out;
    const Fr *in, *factor, *minuend, *addend;
    const u64* shift;
    const Fr* roots;  // the first 2^log_roots, which is at least n / NTT_FAR_ROOTS
    const ShoupFactor* shoup_roots;  // the first few again, for the passes that need no others
    u32 log_roots, log_n;
    u32 low, stages;  // the pass pairs positions that differ in one of bits low .. low + stages - 1
    u32 flags;

    INLINE Fr root(u32 k) const {
        Fr near = roots[k & ((1u << log_roots) - 1)];
        return k >> log_roots ? near * far_roots[k >> log_roots] : near;
    }
};

// The bit-reversed position of index -i, from that of i.
INLINE u32 mirror(u32 k) { return k ? k ^ (0x7fffffffu >> __clz(k)) : 0; }

// A tile in shared memory. It has two planes, and `slot` shuffles them, so that in every round the eight
// threads that are served together use different banks.
struct NttTile {
    struct alignas(16) Half {
        u32 limb[4];
    };
    Half planes[2][1 << NTT_LOG_TILE];

    INLINE static u32 slot(u32 i) { return i ^ (i & 8 ? 3 : 0) ^ (i & 16 ? 6 : 0); }
    INLINE Fr get(u32 slot) const {
        Half halves[2] = {planes[0][slot], planes[1][slot]};
        return Fr::from_limbs([&](int j) { return halves[j / 4].limb[j % 4]; });
    }
    INLINE void set(u32 slot, const Fr& x) {
        planes[0][slot] = {x.limb[0], x.limb[1], x.limb[2], x.limb[3]};
        planes[1][slot] = {x.limb[4], x.limb[5], x.limb[6], x.limb[7]};
    }
};

// The inverse of root k is minus root mirror(k), so INVERSE takes that one and subtracts the other way round.
template <Direction D, class Root>
INLINE void butterfly(Fr& x, Fr& y, const Root& root, bool root_is_one) {
    if (D == SPLIT && !root_is_one) y = y * root;
    Fr difference = D == INVERSE ? y - x : x - y;
    x = x + y;
    if (D == SPLIT || root_is_one) y = D == INVERSE ? -difference : difference;
    else y = difference * root;
}

// Block k of a stage and, if `both`, its two blocks in the next.
template <Direction D, bool SHOUP>
INLINE void butterflies(const NttPass& pass, Fr (&x)[4], u32 k, bool both) {
    auto root_of = [&](u32 block) {
        u32 index = D == INVERSE ? mirror(block) : block;
        if constexpr (SHOUP) return pass.shoup_roots[index];
        else return pass.root(index);
    };
    auto outer = [&] {
        auto root = root_of(k);
        butterfly<D>(x[0], x[2], root, k == 0);
        butterfly<D>(x[1], x[3], root, k == 0);
    };
    if (D == SPLIT) outer();
    if (both) {
        butterfly<D>(x[0], x[1], root_of(2 * k), k == 0);
        butterfly<D>(x[2], x[3], root_of(2 * k + 1), false);
    }
    if (D != SPLIT) outer();
}

// A tile is 2^stages rows, 2^low apart in memory, of as many adjacent columns as fill it. In a round each
// thread takes four values through two stages. An odd stage has the outermost round to itself.
template <Direction D, bool SHOUP>
INLINE void ntt_pass(const NttPass& pass) {
    __shared__ NttTile tile;
    // Fewer than four values are repeated, in spare columns.
    u32 spare = 2 - min(pass.log_n, 2u), low = pass.low + spare;
    u32 log_tile = min(pass.log_n + spare, NTT_LOG_TILE), log_columns = log_tile - pass.stages;
    u32 log_across = low - log_columns, group = blockIdx.x >> log_across;
    u32 corner = group << (low + pass.stages) | (blockIdx.x & ((1u << log_across) - 1)) << log_columns;
    auto position = [&](u32 i) { return (corner | i >> log_columns << low | (i & ((1u << log_columns) - 1))) >> spare; };

    // The first round loads and the last one stores, unless more is to be done there.
    bool loads = !spare && !(pass.flags & (NTT_PRODUCT | NTT_COSET | NTT_RAMP));
    bool stores = !spare && !(pass.flags & (NTT_QUOTIENT | NTT_WEIGH));
    if (!loads) {
#pragma unroll 1
        for (u32 i = threadIdx.x; i < 1u << log_tile; i += blockDim.x) {
            u32 at = position(i);
            Fr x = pass.in[at];
            if (D == SPLIT && (pass.flags & NTT_PRODUCT)) x = x * pass.factor[at];
            if (D == MERGE && (pass.flags & NTT_COSET)) x = at ? x * pass.root(at) : -x;
            if (D == INVERSE && (pass.flags & NTT_RAMP)) x = x.times_word(reverse_bits(mirror(at), pass.log_n));
            tile.set(tile.slot(i), x);
        }
        __syncthreads();
    }

    u32 rounds = (pass.stages + 1) / 2, odd = pass.stages & 1;
#pragma unroll 1
    for (u32 round = 0; round < rounds; round++) {
        u32 level = D == SPLIT ? round : rounds - 1 - round, depth = level ? 2 * level - odd : 0;
        u32 bit = log_tile - 2 - depth, block = threadIdx.x >> bit, first = threadIdx.x + (3 * block << bit);
        u32 one = tile.slot(1u << bit), two = tile.slot(2u << bit), slot = tile.slot(first);
        u32 slots[4] = {slot, slot ^ one, slot ^ two, slot ^ one ^ two};
        Fr x[4];
        if (round == 0 && loads) {
#pragma unroll
            for (u32 j = 0; j < 4; j++) x[j] = pass.in[position(first | j << bit)];
        } else {
#pragma unroll
            for (u32 j = 0; j < 4; j++) x[j] = tile.get(slots[j]);
        }
        butterflies<D, SHOUP>(pass, x, group << depth | block, level || !odd);
        if (round + 1 == rounds && stores) {
#pragma unroll
            for (u32 j = 0; j < 4; j++) pass.out[position(first | j << bit)] = x[j];
            return;
        }
#pragma unroll
        for (u32 j = 0; j < 4; j++) tile.set(slots[j], x[j]);
        __syncthreads();
    }

#pragma unroll 1
    for (u32 i = threadIdx.x; i < 1u << log_tile; i += blockDim.x) {
        u32 at = position(i);
        Fr x = tile.get(tile.slot(i));
        if (D == SPLIT && (pass.flags & NTT_QUOTIENT))
            x = x * pass.root(at) * pass.scale + pass.minuend[mirror(at)] * pass.minuend_scale;
        if (D == INVERSE && (pass.flags & NTT_WEIGH)) {
            Fr factor = pass.factor[at];
            x = x * (pass.shift && (pass.shift[at / 64] >> at % 64 & 1) ? factor - Fr::one() : factor);
            if (pass.addend) x = x + pass.addend[at];
        }
        pass.out[at] = x;
    }
}

// The blocks that share a multiprocessor. Seven cap the registers at 72. Where shared memory has room for fewer
// tiles, a lower bound leaves each thread more registers.
constexpr u32 NTT_TILES_THAT_FIT = SHARED_BYTES / (sizeof(NttTile) + RESERVED_SHARED_BYTES);
constexpr u32 NTT_BLOCKS = NTT_TILES_THAT_FIT < 7 ? NTT_TILES_THAT_FIT : 7;
#define NTT_KERNELS(NAME, D)                                                        \
    KERNEL(NTT_BLOCK, NTT_BLOCKS) NAME(NttPass pass) { ntt_pass<D, false>(pass); } \
    KERNEL(NTT_BLOCK, NTT_BLOCKS) NAME##_shoup(NttPass pass) { ntt_pass<D, true>(pass); }
NTT_KERNELS(ntt_split, SPLIT)
NTT_KERNELS(ntt_merge, MERGE)
NTT_KERNELS(ntt_inverse, INVERSE)

// Doubles a table of `count` roots. `step` is the primitive (4 count)-th root of unity.
KERNEL(BLOCK) ntt_extend_roots(Fr* roots, u32 count, Fr step) {
    u32 k = thread_index();
    if (k < count) roots[count + k] = roots[k] * step;
}

KERNEL(BLOCK) ntt_shoup_roots(const Fr* roots, u32 count, ShoupFactor* out) {
    u32 k = thread_index();
    if (k < count) out[k] = ShoupFactor::of(roots[k]);
}

// out = a b, plus `addend` unless that is null.
KERNEL(BLOCK) ntt_multiply(const Fr* a, const Fr* b, const Fr* addend, u32 count, Fr* out) {
    u32 i = thread_index();
    if (i < count) out[i] = a[i] * b[i] + (addend ? addend[i] : Fr::zero());
}
