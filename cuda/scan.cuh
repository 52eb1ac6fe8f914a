// Exclusive prefix sums, in place. The host scans the tiles, scans their totals, and adds those back.
#pragma once
#include "platform.cuh"

constexpr u32 SCAN_ITEMS = 8;  // per thread

KERNEL(BLOCK) scan_tiles(u32* values, u32 count, u32* totals) {
    __shared__ u32 warp_totals[BLOCK / 32];
    u32 first = thread_index() * SCAN_ITEMS, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    u32 items[SCAN_ITEMS], own = 0;
#pragma unroll
    for (u32 k = 0; k < SCAN_ITEMS; k++) {
        items[k] = own;
        if (first + k < count) own += values[first + k];
    }
    u32 through = own;
    for (u32 distance = 1; distance < 32; distance *= 2) {
        u32 earlier = __shfl_sync(WHOLE_WARP, through, (lane - distance) % 32);
        if (lane >= distance) through += earlier;
    }
    if (lane == 31) warp_totals[warp] = through;
    __syncthreads();
    for (u32 w = 0; w < warp; w++) through += warp_totals[w];
#pragma unroll
    for (u32 k = 0; k < SCAN_ITEMS; k++)
        if (first + k < count) values[first + k] = through - own + items[k];
    if (threadIdx.x == BLOCK - 1) totals[blockIdx.x] = through;
}

KERNEL(BLOCK) scan_add(u32* values, u32 count, const u32* scanned_totals) {
    u32 i = thread_index();
    if (i < count) values[i] += scanned_totals[i / (BLOCK * SCAN_ITEMS)];
}
