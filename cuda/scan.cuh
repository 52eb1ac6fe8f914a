// Exclusive prefix sums, in place. The host scans the tiles, scans their totals, and adds those back.
#pragma once
#include "platform.cuh"

constexpr u32 SCAN_ITEMS = 8;  // per thread

// The sum of `own` over this lane and the warp's earlier ones.
INLINE u32 sum_through_lane(u32 own) {
    u32 lane = threadIdx.x % 32;
    for (u32 distance = 1; distance < 32; distance *= 2) {
        u32 earlier = __shfl_sync(WHOLE_WARP, own, (lane - distance) % 32);
        if (lane >= distance) own += earlier;
    }
    return own;
}

// The sum of `own` over the block's earlier threads. All of them must call it, and only once.
INLINE u32 sum_before(u32 own) {
    __shared__ u32 warp_totals[32];
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, through = sum_through_lane(own);
    if (lane == 31) warp_totals[warp] = through;
    __syncthreads();
    u32 earlier_warps = __shfl_sync(WHOLE_WARP, sum_through_lane(lane < warp ? warp_totals[lane] : 0), 31);
    return earlier_warps + through - own;
}

KERNEL(BLOCK) scan_tiles(u32* values, u32 count, u32* totals) {
    u32 first = thread_index() * SCAN_ITEMS;
    u32 items[SCAN_ITEMS], own = 0;
#pragma unroll
    for (u32 k = 0; k < SCAN_ITEMS; k++) {
        items[k] = own;
        if (first + k < count) own += values[first + k];
    }
    u32 before = sum_before(own);
#pragma unroll
    for (u32 k = 0; k < SCAN_ITEMS; k++)
        if (first + k < count) values[first + k] = before + items[k];
    if (threadIdx.x == BLOCK - 1) totals[blockIdx.x] = before + own;
}

KERNEL(BLOCK) scan_add(u32* values, u32 count, const u32* scanned_totals) {
    u32 i = thread_index();
    if (i < count) values[i] += scanned_totals[i / (BLOCK * SCAN_ITEMS)];
}
