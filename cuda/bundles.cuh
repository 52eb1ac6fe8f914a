// A bundle is 2^levels neighbouring entries of one bucket, which pairs.cuh sums by affine additions. Each bucket
// starts with as many large bundles as it holds, and goes on with small ones. Filling a last one up would waste more
// additions than it saves.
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
//
// Bundles are numbered list by list. List b has the large bundles of bucket b, and list `buckets` + b its small ones.
struct Sorted {
    const u32 *entries, *ends;
    u32* bundle_starts;  // the bundles before each list, and then all of them, as if there were room for any number
    u32 buckets;
    u32 most_bundles;  // enough for the large ones; small ones past it are not formed, and with 0 there are none at all
    u32 large_levels, small_levels;

    INLINE u32 entries_before(u32 bucket) const { return bucket ? ends[bucket - 1] : 0; }
    INLINE u32 bundles_before(u32 list) const { return most_bundles ? min(bundle_starts[list], most_bundles) : 0; }
    INLINE u32 bundles_in(u32 list) const { return bundles_before(list + 1) - bundles_before(list); }
};

// Leaves the counts whose scan is `bundle_starts`.
KERNEL(BLOCK) bundles_count(Sorted sorted) {
    u32 bucket = thread_index();
    if (bucket == 0) sorted.bundle_starts[2 * sorted.buckets] = 0;
    if (bucket >= sorted.buckets) return;
    u32 entries = sorted.ends[bucket] - sorted.entries_before(bucket), large = entries >> sorted.large_levels;
    sorted.bundle_starts[bucket] = large;
    sorted.bundle_starts[sorted.buckets + bucket] = (entries - (large << sorted.large_levels)) >> sorted.small_levels;
}

// Finds each bundle's first entry.
KERNEL(BLOCK) bundles_locate(Sorted sorted, u32* firsts) {
    u32 bundle = thread_index(), lists = 2 * sorted.buckets;
    if (bundle >= sorted.bundles_before(lists)) return;
    u32 list = first_ending_after(bundle, 0, lists - 1, [&](u32 l) { return sorted.bundle_starts[l + 1]; });
    u32 bucket = list % sorted.buckets, own = bundle - sorted.bundle_starts[list];
    u32 large = list == bucket ? own : sorted.bundles_in(bucket), small = list == bucket ? 0 : own;
    firsts[bundle] = sorted.entries_before(bucket) + (large << sorted.large_levels) + (small << sorted.small_levels);
}
