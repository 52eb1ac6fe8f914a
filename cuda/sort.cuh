// Counting sort of digits into buckets: count, scan (scan.cuh), scatter.
//
// An entry is a point's index, with the NEGATIVE flag. Bucket b of a window holds the entries whose
// digit has magnitude b + 1. After the scatter, cursors[b] is where bucket b ends.
#pragma once
#include "digits.cuh"

constexpr u32 SORT_ITEMS = 8;  // per thread: enough atomics in flight to hide their latency

struct Sort {
    const u32* digits;
    const u32* points;  // scalar i belongs to points[i]; if null, see `reversed_bits`
    u32 *cursors, *entries;
    Windows windows;
    u32 count;          // scalars
    u32 first_window;   // of the group that is sorted together; blockIdx.z counts from it
    u32 slice_size;     // in buckets
    u32 reversed_bits;  // if nonzero, scalar i belongs to the point at i with this many bits reversed
};

// Takes a place in `bucket` for each lane that has one. Lanes that want the same bucket share one
// atomic, so that skewed scalars do not queue on a single address.
INLINE u32 claim_together(u32* cursors, u32 bucket) {
    u32 lane = threadIdx.x % 32, place = 0;
    for (u32 waiting = __ballot_sync(WHOLE_WARP, bucket != NONE); waiting;) {
        u32 leader = __ffs(waiting) - 1;
        bool same = bucket == __shfl_sync(WHOLE_WARP, bucket, leader);
        u32 group = __ballot_sync(WHOLE_WARP, same);
        if (group == 1u << leader) break;
        u32 first = lane == leader ? atomicAdd(cursors + bucket, __popc(group)) : 0;
        first = __shfl_sync(WHOLE_WARP, first, leader);
        if (same) {
            place = first + __popc(group & ((1u << lane) - 1));
            bucket = NONE;
        }
        waiting &= ~group;
    }
    return bucket == NONE ? place : atomicAdd(cursors + bucket, 1);
}

// The grid's y splits a window's buckets into slices, each of which reads all of the window's digits.
// Blocks start in order, so at any time the writes go to few enough sectors to merge in the L2 cache.
template <bool SCATTER>
INLINE void sort_pass(const Sort& sort) {
    u32 w = sort.first_window + blockIdx.z, first = blockIdx.x * BLOCK * SORT_ITEMS + threadIdx.x;
    u32 slice_size = SCATTER ? sort.slice_size : NONE, slice_start = blockIdx.y * slice_size;
    if (slice_start >= sort.windows.buckets(w)) return;
    u32* cursors = sort.cursors + (sort.windows.first_bucket(w) - sort.windows.first_bucket(sort.first_window));
    const u32* digits = sort.digits + u64(w) * sort.count;

    u32 digit[SORT_ITEMS], bucket[SORT_ITEMS], place[SORT_ITEMS];
#pragma unroll
    for (u32 k = 0; k < SORT_ITEMS; k++) digit[k] = first + k * BLOCK < sort.count ? __ldcs(digits + first + k * BLOCK) : 0;
    bool crowded = false;
#pragma unroll
    for (u32 k = 0; k < SORT_ITEMS; k++) {
        bucket[k] = (digit[k] & ~NEGATIVE) - 1;
        if (bucket[k] - slice_start >= slice_size) bucket[k] = NONE;
        else if (k > 0) crowded |= bucket[k] == bucket[k - 1];
    }

    if (__ballot_sync(WHOLE_WARP, crowded)) {
#pragma unroll
        for (u32 k = 0; k < SORT_ITEMS; k++) place[k] = claim_together(cursors, bucket[k]);
    } else {
#pragma unroll
        for (u32 k = 0; k < SORT_ITEMS; k++)
            if (bucket[k] != NONE) place[k] = atomicAdd(cursors + bucket[k], 1);
    }
#pragma unroll
    for (u32 k = 0; k < SORT_ITEMS; k++) {
        if (!SCATTER || bucket[k] == NONE) continue;
        u32 i = first + k * BLOCK;
        u32 point = sort.points ? sort.points[i] : sort.reversed_bits ? __brev(i) >> (32 - sort.reversed_bits) : i;
        sort.entries[place[k]] = point | (digit[k] & NEGATIVE);
    }
}

KERNEL(BLOCK) msm_count(Sort sort) { sort_pass<false>(sort); }
KERNEL(BLOCK) msm_scatter(Sort sort) { sort_pass<true>(sort); }
