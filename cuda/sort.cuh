// Counting sort of entries into buckets, in two levels: by a key's high bits into bins, and then by the whole
// key. Each level counts, is scanned (scan.cuh), and scatters.
//
// A block orders its tile in shared memory first. So it claims room once for each bin, whatever the scalars'
// skew, and writes runs instead of single words.
#pragma once
#include "digits.cuh"
#include "scan.cuh"

constexpr u32 SORT_BLOCK = 1024, SORT_ITEMS = 8, SORT_TILE = SORT_BLOCK * SORT_ITEMS, SORT_BINS = 2048;

// One level. An entry is a point's index with the NEGATIVE flag.
struct Sort {
    // At the first level: a row for each window, as in `KeyRows`.
    const u32* keys;
    // At the first level: key i belongs to points[i % period]; if null, see `reversed_bits`.
    // At the second: the entry of each key.
    const u32* points;
    const u32* total;  // the number of keys at the second level; null at the first
    u32* cursors;      // of the bins; the scatter leaves each where its bin ends
    u32 *sorted_keys, *sorted_entries;  // the former is null at the last level
    Windows windows;
    u32 count, rows, first_window;
    u32 period;         // the keys of one window, in all MSMs that are sorted together
    u32 reversed_bits;  // if nonzero, key i belongs to the point at i with this many bits reversed
    u32 fine_bits;      // those of a key that the first level leaves to the second
};

// A block's keys. Nearly all are within SORT_BINS bins of `first_bin`. The rest claim their room singly.
struct SortTile {
    u32 key[SORT_ITEMS], first, first_bin, shift;

    INLINE SortTile(const Sort& sort) : first(blockIdx.x * SORT_TILE), shift(sort.total ? 0 : sort.fine_bits) {
        u32 count = sort.total ? *sort.total : sort.count * sort.rows, w = sort.first_window + first / sort.count;
        if (sort.total) first_bin = first < count ? sort.keys[first] >> sort.fine_bits << sort.fine_bits : 0;
        else first_bin = (sort.windows.first_bucket(w) - sort.windows.first_bucket(sort.first_window)) >> shift;
#pragma unroll
        for (u32 k = 0; k < SORT_ITEMS; k++) key[k] = index(k) < count ? sort.keys[index(k)] : NONE;
    }
    INLINE u32 index(u32 k) const { return first + k * SORT_BLOCK + threadIdx.x; }
    INLINE u32 bin(u32 of) const { return ((of & ~NEGATIVE) >> shift) - first_bin; }
};

KERNEL(SORT_BLOCK) sort_count(Sort sort) {
    __shared__ u32 counts[SORT_BINS];
    SortTile tile(sort);
    u32* cursors = sort.cursors + tile.first_bin;
    for (u32 bin = threadIdx.x; bin < SORT_BINS; bin += SORT_BLOCK) counts[bin] = 0;
    __syncthreads();
#pragma unroll
    for (u32 key : tile.key) {
        if (key == NONE) continue;
        if (tile.bin(key) < SORT_BINS) atomicAdd(counts + tile.bin(key), 1);
        else atomicAdd(cursors + tile.bin(key), 1);
    }
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < SORT_BINS; bin += SORT_BLOCK)
        if (counts[bin]) atomicAdd(cursors + bin, counts[bin]);
}

// Where a multiprocessor has the threads for two blocks, one works while the other waits at a barrier.
KERNEL(SORT_BLOCK, RESIDENT_THREADS / SORT_BLOCK) sort_scatter(Sort sort) {
    constexpr u32 OWN_BINS = SORT_BINS / SORT_BLOCK;
    // For each bin: its count, then its start in `ordered`, then how far it moves from there.
    __shared__ u32 bins[SORT_BINS], ordered[SORT_TILE], near;
    SortTile tile(sort);
    u32 *cursors = sort.cursors + tile.first_bin, *own_bins = bins + threadIdx.x * OWN_BINS;
    u32 entry[SORT_ITEMS], place[SORT_ITEMS];
    u32 period_start = sort.total ? 0 : tile.first / sort.period * sort.period;
#pragma unroll
    for (u32 k = 0; k < SORT_ITEMS; k++) {
        if (tile.key[k] == NONE) continue;
        u32 i = tile.index(k) - period_start;
        if (!sort.total && i >= sort.period) i %= sort.period;
        u32 point = sort.points ? sort.points[i] : sort.reversed_bits ? reverse_bits(i, sort.reversed_bits) : i;
        entry[k] = point | (tile.key[k] & NEGATIVE);
    }
    for (u32 j = 0; j < OWN_BINS; j++) own_bins[j] = 0;
    __syncthreads();
#pragma unroll
    for (u32 k = 0; k < SORT_ITEMS; k++) {
        place[k] = NONE;
        if (tile.key[k] == NONE) continue;
        u32 bin = tile.bin(tile.key[k]);
        if (bin < SORT_BINS) {
            place[k] = atomicAdd(bins + bin, 1);
        } else {
            u32 target = atomicAdd(cursors + bin, 1);
            if (sort.sorted_keys) sort.sorted_keys[target] = tile.key[k] & ~NEGATIVE;
            sort.sorted_entries[target] = entry[k];
        }
    }
    __syncthreads();

    u32 count[OWN_BINS], move[OWN_BINS], own = 0;
    for (u32 j = 0; j < OWN_BINS; j++) {
        own += count[j] = own_bins[j];
        move[j] = count[j] ? atomicAdd(cursors + threadIdx.x * OWN_BINS + j, count[j]) : 0;
    }
    u32 start = sum_before(own);
    for (u32 j = 0; j < OWN_BINS; j++) own_bins[j] = start, start += count[j];
    if (threadIdx.x == SORT_BLOCK - 1) near = start;
    __syncthreads();
#pragma unroll
    for (u32 k = 0; k < SORT_ITEMS; k++)
        if (place[k] != NONE) ordered[place[k] += bins[tile.bin(tile.key[k])]] = tile.key[k];
    __syncthreads();
    for (u32 j = 0; j < OWN_BINS; j++) own_bins[j] = move[j] - own_bins[j];
    __syncthreads();

    // Keys and then entries pass through `ordered`, as both at once would not fit.
    u32 target[SORT_ITEMS];
#pragma unroll
    for (u32 k = 0, i = threadIdx.x; k < SORT_ITEMS; k++, i += SORT_BLOCK) {
        if (i >= near) continue;
        target[k] = i + bins[tile.bin(ordered[i])];
        if (sort.sorted_keys) sort.sorted_keys[target[k]] = ordered[i] & ~NEGATIVE;
    }
    __syncthreads();
#pragma unroll
    for (u32 k = 0; k < SORT_ITEMS; k++)
        if (place[k] != NONE) ordered[place[k]] = entry[k];
    __syncthreads();
#pragma unroll
    for (u32 k = 0, i = threadIdx.x; k < SORT_ITEMS; k++, i += SORT_BLOCK)
        if (i < near) sort.sorted_entries[target[k]] = ordered[i];
}
