// The curve side of Pippenger's method: sum each bucket, then weigh the buckets.
#pragma once
#include "affine.cuh"
#include "digits.cuh"

// The buckets' terms, and where their XYZZ sums go.
//
// Each thread sums an equal share of the terms, wherever the buckets' boundaries fall, so no
// distribution of scalars can unbalance the work. A share that starts inside a bucket puts that part,
// its head, aside for `merge_heads`.
template <class F>
struct Buckets {
    Lists lists;
    Points<F> points;
    Point<F>* sums;  // zeroed beforehand: empty buckets are not written
    Point<F>* heads;
    u32* head_buckets;
    u32 threads;

    INLINE u32 share() const { return lists.total() / threads + 1; }
};

template <class F>
INLINE void accumulate(const Buckets<F>& b) {
    u32 t = thread_index(), share = b.share();
    u32 at = t * share, stop = min(at + share, b.lists.total()), bucket = 0, end = 0;
    bool in_head = false;
    if (at < stop) {
        bucket = b.lists.find(at, 0);
        end = min(b.lists.ends[bucket], stop);
        in_head = b.lists.start(bucket) < at;
    }
    if (t < b.threads) b.head_buckets[t] = in_head ? bucket : NONE;

    Point<F> sum = {};
    for (u32 step = 0; step < share; step++, at++) {
        if (at < stop) sum.add(b.points[b.lists.entry(at)]);
        if (at + 1 == end) {
            *(in_head ? b.heads + t : b.sums + bucket) = sum;
            in_head = false;
            sum.zz = F::zero();
            if (end < stop) {
                bucket = b.lists.find(end, bucket + 1);
                end = min(b.lists.ends[bucket], stop);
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
    u32 first = b.lists.start(bucket) / b.share() + 1, count = (b.lists.ends[bucket] - 1) / b.share() + 1 - first;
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

// out[w (bits + 1)] is window w's T, followed by its S_j. The host finishes with 255 doublings. `sums` are the folded
// buckets, or with `column_bits` the folded lines of lines.cuh. The columns then give the low bits' S_j.
template <class F>
INLINE void gather(const Point<F>* sums, Windows windows, u32 first_window, u32 column_bits, Jacobian<F>* out) {
    u32 w = first_window + blockIdx.y, j = thread_index();
    if (j >= windows.width(w)) return;
    u32 at = windows.first_bucket(w) - windows.first_bucket(first_window) + (1u << j >> 1);
    if (column_bits) {
        u32 columns = 1u << column_bits;
        at = 2 * columns * blockIdx.y + (j <= column_bits ? 1u << j >> 1 : columns + (1u << j >> 1) / columns);
    }
    out[w * (windows.bits + 1) + j] = sums[at].to_jacobian();
}

#define MSM_KERNELS(G, F, BLOCKS)                                                                         \
    KERNEL(CURVE_BLOCK, BLOCKS) G##_sum_pieces(AffineSums<F> sums) { sum_pieces(sums); }                  \
    KERNEL(CURVE_BLOCK, BLOCKS) G##_accumulate(Buckets<F> buckets) { accumulate(buckets); }               \
    KERNEL(CURVE_BLOCK) G##_merge_heads(Buckets<F> buckets, u32 stride) { merge_heads(buckets, stride); } \
    KERNEL(CURVE_BLOCK) G##_fold(Point<F>* sums, Windows windows, u32 first_window, u32 half) {           \
        fold(sums, windows, first_window, half);                                                          \
    }                                                                                                     \
    KERNEL(CURVE_BLOCK)                                                                                   \
    G##_gather(const Point<F>* sums, Windows windows, u32 first_window, u32 column_bits, Jacobian<F>* out) { \
        gather(sums, windows, first_window, column_bits, out);                                            \
    }

// The last argument is the blocks that share a multiprocessor, which caps the registers at 168 and 255.
MSM_KERNELS(g1, Fp, 3)
MSM_KERNELS(g2, Fp2, 2)
