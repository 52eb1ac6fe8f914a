// Scalars to signed digits.
#pragma once
#include "field.cuh"

// 255 bits in `count` windows. The lowest `wide` windows have bits + 1 bits, and the others `bits`.
// Near-equal widths leave no short top window whose few buckets would be crowded.
struct Windows {
    u32 count, bits, wide;

    INLINE u32 width(u32 w) const { return bits + (w < wide); }
    INLINE u32 first_bit(u32 w) const { return w * bits + min(w, wide); }
    INLINE u32 buckets(u32 w) const { return 1u << (width(w) - 1); }
    // The buckets of all windows below w.
    INLINE u32 first_bucket(u32 w) const { return (w + min(w, wide)) << (bits - 1); }
    // The window of a bucket, among those of all windows.
    INLINE u32 window_of(u32 bucket) const {
        u32 narrow_windows = bucket >> (bits - 1);
        return narrow_windows - min(narrow_windows / 2 + narrow_windows % 2, wide);
    }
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

// The sort's input, for `msms` MSMs over the same points that are sorted and summed as one. Each window from
// `first_window` to before `end_window` has a row of `row_len` keys for each MSM, and buckets in the same order.
struct KeyRows {
    u32* keys;
    u32 row_len, first_window, end_window, msms;

    // A key is a digit's bucket, counted from the first row's, with the NEGATIVE flag. It is NONE for a digit of zero.
    INLINE void write(Windows windows, u32 w, u32 msm, u32 i, u32 digit) const {
        u32 row = (w - first_window) * msms + msm;
        u32 earlier_windows = (windows.first_bucket(w) - windows.first_bucket(first_window)) * msms;
        u32 key = earlier_windows + msm * windows.buckets(w) + digit - 1;
        keys[u64(row) * row_len + i] = digit & ~NEGATIVE ? key : NONE;
    }
};

// Fills the rows of MSM number `msm`, whose scalar i is scalars[i stride]. It counts as zero past the `count` scalars,
// and if `points` is given and points[i] is NONE.
KERNEL(BLOCK) msm_digits(const Fr* scalars, u32 stride, const u32* points, u32 count, Windows windows, KeyRows rows,
                         u32 msm) {
    u32 i = thread_index();
    if (i >= rows.row_len) return;
    bool is_unused = i >= count || (points && points[i] == NONE);
    Fr scalar = is_unused ? Fr::zero() : scalars[u64(i) * stride];
    for_each_digit(scalar, windows, rows.end_window, [&](u32 w, u32 digit) {
        if (w >= rows.first_window) rows.write(windows, w, msm, i, digit);
    });
}
