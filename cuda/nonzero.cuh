// Scalars of which many are zero, packed in place so that a window's digits can be read without the other windows'.
//
// Each tile of BLOCK scalars becomes a row for each limb, with that limb of the tile's scalars that are not zero. A
// packed scalar is an integer between -r/2 and r/2, in two's complement.
#pragma once
#include "digits.cuh"
#include "ranked.cuh"
#include "scan.cuh"

constexpr u32 NONZERO_ITEMS = 4;  // per thread

struct Packed {
    Fr* scalars;
    Ranked nonzero;
    u32 count;

    // The length of the rows in scalar i's tile, and the first of them.
    INLINE u32 row_len(u32 i) const { return min(count - i / BLOCK * BLOCK, BLOCK); }
    INLINE u32* tile(u32 i) const { return reinterpret_cast<u32*>(scalars + i / BLOCK * BLOCK); }
};

// Packs the scalars, and fills the words of `packed.nonzero`, which `halves` points to as well.
KERNEL(BLOCK) nonzero_pack(Packed packed, u32* halves) {
    u32 i = thread_index();
    Fr scalar = i < packed.count ? packed.scalars[i] : Fr::zero();
    // The barrier in `sum_before` also keeps the tile's writes after its reads.
    u32 is_kept = !scalar.is_zero(), place = sum_before(is_kept), half = sum_through_lane(is_kept << i % 32);
    if (i % 32 == 31) halves[i / 32] = half;
    if (!is_kept) return;
    bool is_negative, borrow;
    Fr size = magnitude(scalar, is_negative), k = Fr::select(is_negative, Fr::zero().minus(size, borrow), size);
#pragma unroll
    for (u32 j = 0; j < Fr::N; j++) packed.tile(i)[j * packed.row_len(i) + place] = k.limb[j];
}

// The digit of window w, in the form that `for_each_digit` gives. Booth's recoding (1951) needs no carry: a window's
// top bit counts negative there, and once more in the window above.
INLINE u32 booth_digit(const u32* limbs, u32 stride, Windows windows, u32 w) {
    u32 width = windows.width(w), below = w ? windows.first_bit(w) - 1 : 0, limb = below / 32, shift = below % 32;
    u32 low = limbs[limb * stride], high = shift + width < 32 ? 0 : limbs[(limb + 1) * stride];
    u32 bits = (w ? __funnelshift_r(low, high, shift) : low << 1) & ((2u << width) - 1), digit = (bits + 1) / 2;
    return bits >> width ? ((1u << width) - digit) | NEGATIVE : digit;
}

// Fills `rows` for the scalars from `first` to before `end` that are not zero, and `points` with their distances
// from `first`.
KERNEL(BLOCK) nonzero_digits(Packed packed, u32 first, u32 end, Windows windows, KeyRows rows, u32* points) {
    auto index = [&](u32 k) { return first + (blockIdx.x * NONZERO_ITEMS + k) * BLOCK + threadIdx.x; };
    const u32* limbs[NONZERO_ITEMS];
    u32 stride[NONZERO_ITEMS], place[NONZERO_ITEMS], digit[NONZERO_ITEMS], skipped = packed.nonzero.rank(first);
    // Loads and stores have loops of their own, so that a thread's loads are under way together.
#pragma unroll
    for (u32 k = 0; k < NONZERO_ITEMS; k++) {
        u32 i = min(index(k), end - 1), rank = packed.nonzero.rank(i);
        limbs[k] = packed.tile(i) + (rank - packed.nonzero.ranks[i / BLOCK * (BLOCK / 64)]);
        stride[k] = packed.row_len(i);
        place[k] = index(k) < end && packed.nonzero.has(i) ? rank - skipped : NONE;
    }
#pragma unroll 1
    for (u32 w = rows.first_window; w < rows.end_window; w++) {
#pragma unroll
        for (u32 k = 0; k < NONZERO_ITEMS; k++) digit[k] = booth_digit(limbs[k], stride[k], windows, w);
#pragma unroll
        for (u32 k = 0; k < NONZERO_ITEMS; k++)
            if (place[k] != NONE) rows.write(windows, w, 0, place[k], digit[k]);
    }
#pragma unroll
    for (u32 k = 0; k < NONZERO_ITEMS; k++)
        if (place[k] != NONE) points[place[k]] = index(k) - first;
}
