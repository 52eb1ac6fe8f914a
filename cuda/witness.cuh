// The packed witness on the card, and how a key's points are matched with its values.
//
// Columns are the inputs, padded to a multiple of 64, and then the aux variables. Inputs are wide.
// A query of the key has a point for each set bit of its mask, in order.
#pragma once
#include "field.cuh"

// A bit vector, with the number of set bits before each word.
struct Ranked {
    const u64* words;
    const u32* ranks;

    INLINE bool has(u32 column) const { return words[column / 64] >> (column % 64) & 1; }
    INLINE u32 rank(u32 column) const {
        return ranks[column / 64] + __popcll(words[column / 64] & ((1ull << (column % 64)) - 1));
    }
};

struct Witness {
    const u64* ones;
    Ranked wide;
    const Fr* elements;
};

// counts[i] is the number of bits set in both a[i] and b[i]. counts[words] is 0, so that a scan leaves
// the total there.
KERNEL(BLOCK) witness_count(const u64* a, const u64* b, u32 words, u32* counts) {
    u32 i = thread_index();
    if (i <= words) counts[i] = i < words ? __popcll(a[i] & b[i]) : 0;
}

// Lists the query's points whose variable is one. `places` is the scan of their counts.
KERNEL(BLOCK) witness_list_ones(Witness witness, Ranked mask, const u32* places, u32 columns, u32* entries) {
    u32 column = thread_index();
    if (column >= columns) return;
    u64 both = witness.ones[column / 64] & mask.words[column / 64], bit = 1ull << (column % 64);
    if (both & bit) entries[places[column / 64] + __popcll(both & (bit - 1))] = mask.rank(column);
}

// points[i] is the query's point for element i of the witness, or NONE.
KERNEL(BLOCK) witness_match_wide(Witness witness, Ranked mask, u32 columns, u32* points) {
    u32 column = thread_index();
    if (column < columns && witness.wide.has(column))
        points[witness.wide.rank(column)] = mask.has(column) ? mask.rank(column) : NONE;
}
