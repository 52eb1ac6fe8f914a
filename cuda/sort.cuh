// Counting sort of entries into buckets, in two levels: a coarse one by a key's high bits into bins, and a fine one
// within each bin. Each level counts, is scanned (scan.cuh), and scatters.
//
// A block orders a slice of the keys in shared memory first. So it claims room once for each bin, whatever the scalars'
// skew, and writes runs instead of single words. The longer the slice, the longer the runs.
#pragma once
#include "digits.cuh"
#include "pieces.cuh"
#include "scan.cuh"

// A block has up to SORT_BLOCK threads, in whole warps, and at least one for every SORT_OWN_BINS bins.
constexpr u32 SORT_BLOCK = 1024, SORT_OWN_BINS = 4, SORT_BINS = SORT_BLOCK * SORT_OWN_BINS;

// Both levels. An entry is a point's index with the NEGATIVE flag.
struct Sort {
    Pieces slices;       // of the coarse level's bins, for the fine level
    const u32* keys;     // a row of `count` for each window, as in `KeyRows`
    const u32* points;   // each key's point, for `point_rows` rows and then again; if null, see `reversed_bits`
    u32* bin_cursors;    // a scatter leaves each cursor where its bin or bucket ends
    u32* bucket_cursors;
    u16* fine_keys;      // between the levels; null if the coarse level is the only one
    u32* binned;         // the entries after the coarse level
    u32* sorted;         // and after the fine one
    Windows windows;
    u32 count, first_window, point_rows;
    u32 reversed_bits;   // if nonzero, key i belongs to the point at i with this many bits reversed
    u32 fine_bits;       // those of a key that the coarse level leaves to the fine one
    u32 coarse_slice;    // the keys that a block takes at the coarse level
};

// Slice blockIdx.x of row blockIdx.y.
struct CoarseSlice {
    typedef u32 Key;
    const Sort& sort;
    const u32 *keys, *points;
    u32* cursors;
    u32 first, len, room, first_bin, bins;

    INLINE explicit CoarseSlice(const Sort& sort) : sort(sort), room(sort.coarse_slice) {
        u32 row = blockIdx.y, w = sort.first_window + row;
        first = blockIdx.x * room, len = min(room, sort.count - first);
        keys = sort.keys + u64(row) * sort.count + first;
        points = sort.points ? sort.points + u64(row % sort.point_rows) * sort.count + first : nullptr;
        first_bin = (sort.windows.first_bucket(w) - sort.windows.first_bucket(sort.first_window)) >> sort.fine_bits;
        bins = sort.windows.buckets(w) >> sort.fine_bits;
        cursors = sort.bin_cursors + first_bin;
    }
    INLINE u32 bin(u32 key) const { return ((key & ~NEGATIVE) >> sort.fine_bits) - first_bin; }
    // Without the key's sign.
    INLINE u32 entry(u32 i) const {
        return points ? points[i] : sort.reversed_bits ? reverse_bits(first + i, sort.reversed_bits) : first + i;
    }
    INLINE void write(u32 at, u32 key, u32 entry) const {
        if (sort.fine_keys) sort.fine_keys[at] = key & ((1u << sort.fine_bits) - 1);
        sort.binned[at] = entry;
    }
};

// Slice blockIdx.x of the coarse level's bins. The bins of this level are buckets.
struct FineSlice {
    typedef u16 Key;
    const u16* keys;
    const u32* entries;
    u32 *cursors, *sorted;
    u32 len, room, bins;

    INLINE explicit FineSlice(const Sort& sort)
        : sorted(sort.sorted), room(sort.slices.longest), bins(1u << sort.fine_bits) {
        u32 first = sort.slices.firsts[blockIdx.x];
        len = sort.slices.len(blockIdx.x);
        keys = sort.fine_keys + first, entries = sort.binned + first;
        cursors = sort.bucket_cursors + sort.slices.owners[blockIdx.x] * bins;
    }
    INLINE u32 bin(u32 key) const { return key; }
    INLINE u32 entry(u32 i) const { return entries[i]; }
    INLINE void write(u32 at, u32, u32 entry) const { sorted[at] = entry; }
};

// Calls `use(key, entry)` for the slice's keys that have a bucket. A thread's loads are under way together.
template <class Slice, class Use>
INLINE void for_each_key(const Slice& slice, Use use) {
    constexpr u32 AT_ONCE = 8;
    u32 own = threadIdx.x / 32 * 32 * AT_ONCE + threadIdx.x % 32;
#pragma unroll 1
    for (u32 first = own; first < slice.len; first += AT_ONCE * blockDim.x) {
        u32 keys[AT_ONCE], entries[AT_ONCE];
#pragma unroll
        for (u32 k = 0, i = first; k < AT_ONCE; k++, i += 32) {
            keys[k] = i < slice.len ? slice.keys[i] : NONE;
            entries[k] = i < slice.len ? slice.entry(i) : 0;
        }
#pragma unroll
        for (u32 k = 0; k < AT_ONCE; k++)
            if (keys[k] != NONE) use(keys[k], entries[k] | (keys[k] & NEGATIVE));
    }
}

template <class Slice>
INLINE void count_bins(const Slice& slice, u32* counts) {
    for (u32 bin = threadIdx.x; bin < slice.bins; bin += blockDim.x) counts[bin] = 0;
    __syncthreads();
    for_each_key(slice, [&](u32 key, u32) { atomicAdd(counts + slice.bin(key), 1); });
    __syncthreads();
}

template <class Slice>
INLINE void count(const Slice& slice) {
    __shared__ u32 counts[SORT_BINS];
    count_bins(slice, counts);
    for (u32 bin = threadIdx.x; bin < slice.bins; bin += blockDim.x)
        if (counts[bin]) atomicAdd(slice.cursors + bin, counts[bin]);
}

// Shared memory has a word for each bin, and an entry and a key for each place of a slice.
template <class Slice>
INLINE void scatter(const Slice& slice) {
    // For each bin: its count, then its next place in the ordered slice, then how far it moves from there.
    u32 *bins = dynamic_shared_memory(), *entries = bins + SORT_BINS;
    auto* keys = reinterpret_cast<typename Slice::Key*>(entries + slice.room);
    __shared__ u32 total;
    count_bins(slice, bins);

    u32 first_own = threadIdx.x * SORT_OWN_BINS, *own_bins = bins + first_own;
    u32 counts[SORT_OWN_BINS], targets[SORT_OWN_BINS], own = 0;
#pragma unroll
    for (u32 j = 0; j < SORT_OWN_BINS; j++) {
        own += counts[j] = first_own + j < slice.bins ? own_bins[j] : 0;
        targets[j] = counts[j] ? atomicAdd(slice.cursors + first_own + j, counts[j]) : 0;
    }
    u32 start = sum_before(own);
#pragma unroll
    for (u32 j = 0, at = start; j < SORT_OWN_BINS; at += counts[j++]) own_bins[j] = at;
    if (threadIdx.x == blockDim.x - 1) total = start + own;
    __syncthreads();

    for_each_key(slice, [&](u32 key, u32 entry) {
        u32 place = atomicAdd(bins + slice.bin(key), 1);
        keys[place] = key, entries[place] = entry;
    });
    __syncthreads();
#pragma unroll
    for (u32 j = 0, at = start; j < SORT_OWN_BINS; at += counts[j++]) own_bins[j] = targets[j] - at;
    __syncthreads();
#pragma unroll 4
    for (u32 i = threadIdx.x; i < total; i += blockDim.x)
        slice.write(i + bins[slice.bin(keys[i])], keys[i], entries[i]);
}

KERNEL(SORT_BLOCK) sort_count_coarse(Sort sort) { count(CoarseSlice(sort)); }
KERNEL(SORT_BLOCK) sort_scatter_coarse(Sort sort) { scatter(CoarseSlice(sort)); }
KERNEL(SORT_BLOCK) sort_count_fine(Sort sort) {
    if (blockIdx.x < sort.slices.total()) count(FineSlice(sort));
}
KERNEL(SORT_BLOCK) sort_scatter_fine(Sort sort) {
    if (blockIdx.x < sort.slices.total()) scatter(FineSlice(sort));
}
