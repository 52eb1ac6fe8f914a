// How a thread of affine.cuh moves points and slopes between memory and its registers.
#pragma once
#include "lists.cuh"

// A value in quads that lie CURVE_BLOCK apart. A block's threads interleave theirs, so that accesses are coalesced.
template <class T>
INLINE T load_spread(const Quad* quads) {
    Quad parts[sizeof(T) / sizeof(Quad)];
#pragma unroll
    for (u32 k = 0; k < sizeof(T) / sizeof(Quad); k++) parts[k] = quads[k * CURVE_BLOCK];
    T value;
    memcpy(&value, parts, sizeof(T));
    return value;
}
template <class T>
INLINE void store_spread(Quad* quads, const T& value) {
    Quad parts[sizeof(T) / sizeof(Quad)];
    memcpy(parts, &value, sizeof(T));
#pragma unroll
    for (u32 k = 0; k < sizeof(T) / sizeof(Quad); k++) quads[k * CURVE_BLOCK] = parts[k];
}

// A point's worth of shared memory, into which a thread fetches what it needs next while it multiplies. A kernel
// that adds points has too few warps to hide the latency of a gather. Prefetches into the L2 cache are slower than
// this, and so are copies that bypass L1.
template <class F, bool IS_SECOND = false>
struct Inbox {
    static constexpr u32 QUADS = sizeof(Affine<F>) / sizeof(Quad);

    INLINE static Quad* own() {
        __shared__ Quad quads[QUADS * CURVE_BLOCK];
        return quads + threadIdx.x;
    }
    INLINE static void fetch(const Quad* from, u32 stride) {
#pragma unroll
        for (u32 k = 0; k < QUADS; k++) start_copy(own() + k * CURVE_BLOCK, from + k * stride);
    }
    // An entry's point without its sign. For NONE nothing is fetched.
    INLINE static void fetch(const Points<F>& points, u32 entry) {
        if (entry != NONE) fetch(reinterpret_cast<const Quad*>(points.place(entry)), 1);
    }
    INLINE static Affine<F> take() {
        await_copies();
        return load_spread<Affine<F>>(own());
    }
};
