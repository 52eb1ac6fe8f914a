// Lists of points to be summed, such as an MSM's buckets.
#pragma once
#include "curve.cuh"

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

// Consecutive lists of entries. An entry is a point's index with the NEGATIVE flag.
struct Lists {
    const u32* entries;  // if null, entry i is i
    const u32* ends;
    u32 count;

    INLINE u32 entry(u32 at) const { return entries ? entries[at] : at; }
    INLINE u32 start(u32 list) const { return list ? ends[list - 1] : 0; }
    INLINE u32 len(u32 list) const { return ends[list] - start(list); }
    INLINE u32 total() const { return ends[count - 1]; }

    // The list of entry `at`, which is not before list `low`.
    INLINE u32 find(u32 at, u32 low) const {
        return ends[low] > at ? low : first_ending_after(at, low, count - 1, [&](u32 list) { return ends[list]; });
    }
};

// The points that entries pick. Those from index `first_extra` on are in an array of their own.
template <class F>
struct Points {
    const Affine<F>*main, *extra;
    u32 first_extra;

    INLINE const Affine<F>* place(u32 entry) const {
        u32 index = entry & ~NEGATIVE;
        return index < first_extra ? main + index : extra + (index - first_extra);
    }
    INLINE Affine<F> operator[](u32 entry) const {
        Affine<F> point = *place(entry);
        if (entry & NEGATIVE) point.y = -point.y;
        return point;
    }
};
