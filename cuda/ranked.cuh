// Bit vectors that can count their set bits up to any place.
#pragma once
#include "platform.cuh"

// A bit vector, with the number of set bits before each word.
struct Ranked {
    const u64* words;
    const u32* ranks;

    INLINE bool has(u32 bit) const { return words[bit / 64] >> (bit % 64) & 1; }
    INLINE u32 rank(u32 bit) const { return ranks[bit / 64] + __popcll(words[bit / 64] & ((1ull << (bit % 64)) - 1)); }
};

// counts[i] is the number of bits set in words[i]. counts[count] is 0, so that a scan leaves the total there.
KERNEL(BLOCK) ranked_count(const u64* words, u32 count, u32* counts) {
    u32 i = thread_index();
    if (i <= count) counts[i] = i < count ? __popcll(words[i]) : 0;
}
