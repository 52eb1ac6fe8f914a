// Scalars to signed digits.
#pragma once
#include "field.cuh"
#include "scan.cuh"

// 255 bits in `count` windows. The lowest `wide` windows have bits + 1 bits, and the others `bits`.
// Near-equal widths leave no short top window whose few buckets would be crowded.
struct Windows {
    u32 count, bits, wide;

    INLINE u32 width(u32 w) const { return bits + (w < wide); }
    INLINE u32 buckets(u32 w) const { return 1u << (width(w) - 1); }
    // The buckets of all windows below w.
    INLINE u32 first_bucket(u32 w) const { return (w + min(w, wide)) << (bits - 1); }
};

// The smaller of a scalar and its negative, as an integer.
INLINE Fr magnitude(const Fr& scalar, bool& is_negative) {
    Fr k = scalar.to_integer(), opposite = k.complement();
    opposite.minus(k, is_negative);
    return Fr::select(is_negative, opposite, k);
}

// Calls `emit(w, digit)` for each window before `end`. A digit is a magnitude of at most 2^(width - 1), with
// the NEGATIVE flag. A scalar above r/2 is negated first, so the top window never carries out.
template <class Emit>
INLINE void for_each_digit(const Fr& scalar, Windows windows, u32 end, Emit emit) {
    bool flipped;
    Fr k = magnitude(scalar, flipped);
    u32 carry = 0;
    for (u32 w = 0; w < end; w++) {
        u32 width = windows.width(w), digit = (k.limb[0] & ((1u << width) - 1)) + carry;
        k = Fr::from_limbs([&](int j) { return __funnelshift_r(k.limb[j], j + 1 < Fr::N ? k.limb[j + 1] : 0, width); });
        carry = digit > windows.buckets(w);
        if (carry) digit = (1u << width) - digit;
        emit(w, digit | (bool(carry) != flipped ? NEGATIVE : 0));
    }
}

// Lists, for the sort, the digits of the windows from `first_window` to before `end_window`. Row w -
// first_window of `keys` gets each digit's bucket, counted from the first of those windows, with the NEGATIVE
// flag. It gets NONE for a digit of zero, and if `points` is given and points[i] is NONE.
//
// Scalar i is scalars[i stride], or with a stride of 0, scalars[points[i]].
KERNEL(BLOCK) msm_digits(const Fr* scalars, u32 stride, const u32* points, u32 count, Windows windows,
                         u32 first_window, u32 end_window, u32* keys) {
    u32 i = thread_index();
    if (i >= count) return;
    Fr scalar = points && points[i] == NONE ? Fr::zero() : scalars[stride ? u64(i) * stride : points[i]];
    for_each_digit(scalar, windows, end_window, [&](u32 w, u32 digit) {
        u32 key = digit - 1 + (windows.first_bucket(w) - windows.first_bucket(first_window));
        if (w >= first_window) keys[u64(w - first_window) * count + i] = digit & ~NEGATIVE ? key : NONE;
    });
}

// Appends the indices of the scalars that are not zero to `list`, whose length is `listed`. A block's stay together.
KERNEL(BLOCK) msm_list_nonzero(const Fr* scalars, u32 count, u32* list, u32* listed) {
    __shared__ u32 first;
    u32 i = thread_index(), is_listed = i < count && !scalars[i].is_zero(), before = sum_before(is_listed);
    if (threadIdx.x == BLOCK - 1) first = atomicAdd(listed, before + is_listed);
    __syncthreads();
    if (is_listed) list[first + before] = i;
}
