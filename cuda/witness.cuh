// The packed witness on the card, and how a key's points are matched with its values.
//
// Columns are the inputs, padded to a multiple of 64, and then the aux variables. Inputs are wide.
// A query of the key has a point for each set bit of its mask, in order.
#pragma once
#include "field.cuh"
#include "ranked.cuh"

struct Witness {
    const u64* ones;
    Ranked wide;
    const Fr* elements;
};

// The kernels below take a range of columns: their bit vectors start there, and so do the mask's ranks.

struct Ones {
    const u64* of[16];
    u32 witnesses;
};

// keys[i] has bit j set if the variable of the query's point i is one in witness j. It is NONE in place of 0.
// The sum of the buckets with bit j set is then witness j's sum, so one pass over the points serves all.
KERNEL(BLOCK) witness_patterns(Ones ones, Ranked mask, u32 columns, u32* keys) {
    u32 column = thread_index(), pattern = 0;
    if (column >= columns || !mask.has(column)) return;
    for (u32 j = 0; j < ones.witnesses; j++) pattern |= u32(ones.of[j][column / 64] >> (column % 64) & 1) << j;
    keys[mask.rank(column)] = pattern ? pattern : NONE;
}

// points[i] is the query's point for the range's element i, or NONE.
KERNEL(BLOCK) witness_match_wide(Witness witness, Ranked mask, u32 columns, u32* points) {
    u32 column = thread_index();
    if (column < columns && witness.wide.has(column))
        points[witness.wide.rank(column) - witness.wide.ranks[0]] = mask.has(column) ? mask.rank(column) : NONE;
}

// scalars[i] is the variable of the query's point i.
KERNEL(BLOCK) witness_expand(Witness witness, Ranked mask, u32 columns, Fr* scalars) {
    u32 column = thread_index();
    if (column >= columns || !mask.has(column)) return;
    Fr bit = witness.ones[column / 64] >> (column % 64) & 1 ? Fr::one() : Fr::zero();
    scalars[mask.rank(column)] = witness.wide.has(column) ? witness.elements[witness.wide.rank(column)] : bit;
}
