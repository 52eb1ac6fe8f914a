// The curve side of Pippenger's method: sum each bucket, then weigh the buckets.
#pragma once
#include "digits.cuh"
#include "pairs.cuh"

// The buckets' terms, and where their sums go. A bucket's terms are the sums of its large bundles, those of its small
// ones, and then its other entries.
//
// Each thread sums an equal share of the terms, wherever the buckets' boundaries fall, so no
// distribution of scalars can unbalance the work. A share that starts inside a bucket puts that part,
// its head, aside for `merge_heads`.
template <class F>
struct Buckets {
    Sorted sorted;
    const Affine<F>* points;
    Terms<F> bundle_sums;
    Point<F>* sums;  // zeroed beforehand: empty buckets are not written
    Point<F>* heads;
    u32* head_buckets;
    u32 threads;

    // How many fewer terms than entries there are, up to a bucket's end.
    INLINE u32 saved(u32 bucket) const {
        u32 large = sorted.bundles_before(bucket + 1);
        u32 small = sorted.bundles_before(sorted.buckets + bucket + 1) - sorted.bundles_before(sorted.buckets);
        return (large << sorted.large_levels) - large + (small << sorted.small_levels) - small;
    }
    INLINE u32 end(u32 bucket) const { return sorted.ends[bucket] - saved(bucket); }
    INLINE u32 start(u32 bucket) const { return bucket ? end(bucket - 1) : 0; }
    INLINE u32 total() const { return end(sorted.buckets - 1); }
    INLINE u32 share() const { return total() / threads + 1; }

    // The bucket of term `at`, which is not before bucket `low`.
    INLINE u32 find(u32 at, u32 low) const {
        return end(low) > at ? low : first_ending_after(at, low, sorted.buckets - 1, [&](u32 b) { return end(b); });
    }

    // The bundle whose sum is term `at`, or NONE if that term is an entry.
    INLINE u32 bundle_of(u32 at, u32 bucket) const {
        if (sorted.most_bundles == 0) return NONE;
        u32 own = at - start(bucket), large = sorted.bundles_in(bucket), small_list = sorted.buckets + bucket;
        if (own < large) return sorted.bundles_before(bucket) + own;
        return own - large < sorted.bundles_in(small_list) ? sorted.bundles_before(small_list) + (own - large) : NONE;
    }

    // Term `at`, which is in `bucket`. Its place is looked up each time, since the addition needs every register.
    INLINE Affine<F> term(u32 at, u32 bucket) const {
        u32 bundle = bundle_of(at, bucket);
        bool is_bundle = bundle != NONE;
        u32 entry = is_bundle ? 0 : sorted.entries[at + saved(bucket)];
        const Affine<F>* picked = points + (entry & ~NEGATIVE);
        Affine<F> point = {*(is_bundle ? bundle_sums.x + bundle : &picked->x),
                           *(is_bundle ? bundle_sums.y + bundle : &picked->y)};
        if (entry & NEGATIVE) point.y = -point.y;
        return point;
    }
};

template <class F>
INLINE void accumulate(const Buckets<F>& b) {
    u32 t = thread_index(), share = b.share();
    u32 at = t * share, stop = min(at + share, b.total()), bucket = 0, end = 0;
    bool in_head = false;
    if (at < stop) {
        bucket = b.find(at, 0);
        end = min(b.end(bucket), stop);
        in_head = b.start(bucket) < at;
    }
    if (t < b.threads) b.head_buckets[t] = in_head ? bucket : NONE;

    Point<F> sum = {};
    for (u32 step = 0; step < share; step++, at++) {
        if (at < stop) sum.add(b.term(at, bucket));
        if (at + 1 == end) {
            *(in_head ? b.heads + t : b.sums + bucket) = sum;
            in_head = false;
            sum.zz = F::zero();
            if (end < stop) {
                bucket = b.find(end, bucket + 1);
                end = min(b.end(bucket), stop);
            }
        }
        // For speed only. Left alone, the compiler makes an inner loop of each bucket, and every lane waits
        // for the one with the longest. And the loop outgrows the first instruction caches, so warps that
        // stay in step share its misses.
        __syncthreads();
    }
}

constexpr u32 HEAD_FAN_IN = 4;

// One level of a tree over each bucket's heads, for stride = 1, 4, 16 and so on. The level that covers
// all of a bucket's heads adds them to the bucket. With uniform scalars that is the first.
template <class F>
INLINE void merge_heads(const Buckets<F>& b, u32 stride) {
    u32 t = thread_index();
    if (t >= b.threads || b.head_buckets[t] == NONE) return;
    u32 bucket = b.head_buckets[t];
    u32 first = b.start(bucket) / b.share() + 1, count = (b.end(bucket) - 1) / b.share() + 1 - first;
    u32 reach = stride * HEAD_FAN_IN;
    if ((t - first) % reach != 0 || (stride > 1 && count <= stride)) return;

    bool last_level = count <= reach;
    Point<F>* target = last_level ? b.sums + bucket : b.heads + t;
    Point<F> sum = *target;
    for (u32 i = last_level ? t : t + stride; i < min(t + reach, first + count); i += stride) sum.add(b.heads[i]);
    *target = sum;
}

// Bucket b has weight b + 1, so a window's value is T + sum of 2^j S_j, where T is the sum of all its
// buckets and S_j the sum of those with bit j of b set.
//
// Adding a range's upper half to its lower half leaves the upper half in place, to be summed in the same
// way. After steps with half = size/2, ..., 1, T is in bucket 0 and S_j in bucket 2^j. That is two
// additions a bucket, and no thread does more than one in a step.
template <class F>
INLINE void fold(Point<F>* sums, Windows windows, u32 first_window, u32 half) {
    u32 w = first_window + blockIdx.y, size = windows.buckets(w), range = thread_index() / half;
    if (range >= windows.width(w) || size >> range < 2 * half) return;
    Point<F>* low = sums + (windows.first_bucket(w) - windows.first_bucket(first_window)) +
                    (range ? size >> range : 0) + thread_index() % half;
    Point<F> sum = *low;
    sum.add(low[half]);
    *low = sum;
}

// out[w (bits + 1)] is window w's T, followed by its S_j. The host finishes with 255 doublings.
template <class F>
INLINE void gather(const Point<F>* sums, Windows windows, u32 first_window, Jacobian<F>* out) {
    u32 w = first_window + blockIdx.y, j = thread_index();
    if (j >= windows.width(w)) return;
    u32 first = windows.first_bucket(w) - windows.first_bucket(first_window);
    out[w * (windows.bits + 1) + j] = sums[first + (1u << j >> 1)].to_jacobian();
}

#define MSM_KERNELS(G, F, BLOCKS)                                                                        \
    KERNEL(CURVE_BLOCK, BLOCKS) G##_add_pairs(Pairs<F> pairs) { add_pairs(pairs); }                      \
    KERNEL(CURVE_BLOCK, BLOCKS) G##_accumulate(Buckets<F> buckets) { accumulate(buckets); }              \
    KERNEL(CURVE_BLOCK) G##_merge_heads(Buckets<F> buckets, u32 stride) { merge_heads(buckets, stride); } \
    KERNEL(CURVE_BLOCK) G##_fold(Point<F>* sums, Windows windows, u32 first_window, u32 half) {          \
        fold(sums, windows, first_window, half);                                                         \
    }                                                                                                    \
    KERNEL(CURVE_BLOCK) G##_gather(const Point<F>* sums, Windows windows, u32 first_window, Jacobian<F>* out) { \
        gather(sums, windows, first_window, out);                                                        \
    }

// The last argument is the blocks that share a multiprocessor, which caps the registers at 128 and 255.
MSM_KERNELS(g1, Fp, 4)
MSM_KERNELS(g2, Fp2, 2)
