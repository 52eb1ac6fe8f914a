// A bundle is 2^levels neighbouring entries of one bucket, which pairs.cuh sums by affine additions. Each bucket
// starts with as many whole bundles as it holds. Filling a last one up would waste more additions than it saves.
#pragma once
#include "platform.cuh"

// The first index from `low` to `high` whose `end` is above `at`. The ends ascend, and that of `high` is above `at`.
template <class End>
INLINE u32 first_ending_after(u32 at, u32 low, u32 high, End end) {
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (end(middle) > at) high = middle;
        else low = middle + 1;
    }
    return low;
}

// A sort's entries, bucket by bucket. An entry is a point's index with the NEGATIVE flag.
struct Sorted {
    const u32 *entries, *ends;
    u32* bundle_starts;  // the bundles before each bucket, and then all of them; unused if `levels` is 0
    u32 buckets, levels;

    INLINE u32 entries_before(u32 bucket) const { return bucket ? ends[bucket - 1] : 0; }
    INLINE u32 bundles_before(u32 bucket) const { return levels ? bundle_starts[bucket] : 0; }
};

// Leaves the counts whose scan is `bundle_starts`.
KERNEL(BLOCK) bundles_count(Sorted sorted) {
    u32 bucket = thread_index();
    if (bucket > sorted.buckets) return;
    u32 entries = bucket < sorted.buckets ? sorted.ends[bucket] - sorted.entries_before(bucket) : 0;
    sorted.bundle_starts[bucket] = entries >> sorted.levels;
}

// Finds each bundle's first entry.
KERNEL(BLOCK) bundles_locate(Sorted sorted, u32* firsts) {
    u32 bundle = thread_index();
    if (bundle >= sorted.bundle_starts[sorted.buckets]) return;
    u32 bucket = first_ending_after(bundle, 0, sorted.buckets - 1, [&](u32 b) { return sorted.bundle_starts[b + 1]; });
    firsts[bundle] = sorted.entries_before(bucket) + ((bundle - sorted.bundle_starts[bucket]) << sorted.levels);
}
