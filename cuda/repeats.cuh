// Finds the scalars of an MSM that repeat. By k P + k Q = k (P + Q), their points are then added once, and not once
// for each window. Merkle paths into one tree repeat the hashes that they share.
#pragma once
#include "field.cuh"

// A scalar that finds no place in this many tries is taken to be unique, so no witness can make the search slow.
constexpr u32 MOST_PROBES = 8;

// Lists of points have NONE for a scalar without one. Places count through the rows of all MSMs that run together.
struct Repeats {
    const u32* points;
    u32* leaders;  // for each place, the one that stands for all with its scalar, or NONE if it adds nothing
    u32* numbers;  // 1 for each leader that has followers, zeroed beforehand; once scanned, the number of its sum
    u32 count;
};

// Enters the `len` scalars of the row at `first` in a hash table, which is filled with NONE beforehand.
KERNEL(BLOCK) repeats_find(Repeats repeats, const Fr* scalars, u32 first, u32 len, u32* table, u32 table_len) {
    u32 i = thread_index();
    if (i >= len || repeats.points[first + i] == NONE) return;
    Fr scalar = scalars[i];
    if (scalar.is_zero()) return;
    // In Montgomery form even small values look random.
    u32 leader = i, at = u64(scalar.limb[0] ^ scalar.limb[4]) * table_len >> 32;
    for (u32 probe = 0; probe < MOST_PROBES; probe++, at = at + 1 < table_len ? at + 1 : 0) {
        // Reading first spares a scalar that repeats very often from queueing for one word.
        u32 earlier = table[at] == NONE ? atomicCAS(table + at, NONE, i) : table[at];
        if (earlier == NONE) break;
        if ((scalars[earlier] - scalar).is_zero()) {
            leader = earlier;
            if (!repeats.numbers[first + leader]) repeats.numbers[first + leader] = 1;
            break;
        }
    }
    repeats.leaders[first + i] = first + leader;
}

// Gives each place the key of its sum, or NONE. It replaces `leaders` by the points that the MSM then takes: sum k is
// point `first_sum` + k. Scalars whose sum would be past the first `most_sums` keep their own points.
KERNEL(BLOCK) repeats_assign(Repeats repeats, u32 first_sum, u32 most_sums, u32* keys) {
    u32 i = thread_index();
    if (i >= repeats.count) return;
    u32 leader = repeats.leaders[i], key = NONE;
    if (leader != NONE) {
        u32 number = repeats.numbers[leader];
        if (number < most_sums && repeats.numbers[leader + 1] > number) key = number;
        repeats.leaders[i] = key == NONE ? repeats.points[i] : leader == i ? first_sum + key : NONE;
    }
    keys[i] = key;
}
