// Cuts lists into pieces, for affine.cuh to sum or sort.cuh to order. A list has as few pieces as are short enough, of
// near-equal lengths, and an empty one has none.
#pragma once
#include "lists.cuh"

struct Pieces {
    Lists lists;
    u32* starts;   // the pieces before each list, and then all of them
    u32* firsts;   // each piece's first entry, and then the number of entries
    u32* owners;   // each piece's list
    u32 longest;   // the most entries in a piece

    INLINE u32 total() const { return starts[lists.count]; }
    INLINE u32 in_list(u32 list) const { return starts[list + 1] - starts[list]; }
    INLINE u32 len(u32 piece) const { return firsts[piece + 1] - firsts[piece]; }
};

// Leaves the counts whose scan is `starts`.
KERNEL(BLOCK) pieces_count(Pieces pieces) {
    u32 list = thread_index();
    if (list > pieces.lists.count) return;
    u32 len = list < pieces.lists.count ? pieces.lists.len(list) : 0;
    pieces.starts[list] = (len + pieces.longest - 1) / pieces.longest;
}

// Fills `firsts` and `owners`, and the `room` of any `keys`, by which a sort puts the longest pieces first.
KERNEL(BLOCK) pieces_locate(Pieces pieces, u32* keys, u32 room) {
    u32 piece = thread_index(), total = pieces.total();
    if (piece == total) pieces.firsts[piece] = pieces.lists.total();
    if (piece >= total) {
        if (piece < room) keys[piece] = NONE;
        return;
    }
    u32 list = first_ending_after(piece, 0, pieces.lists.count - 1, [&](u32 l) { return pieces.starts[l + 1]; });
    u32 own = piece - pieces.starts[list], entries = pieces.lists.len(list);
    u32 shorter = entries / pieces.in_list(list), longer_ones = entries % pieces.in_list(list);
    pieces.firsts[piece] = pieces.lists.start(list) + own * shorter + min(own, longer_ones);
    pieces.owners[piece] = list;
    if (keys) keys[piece] = pieces.longest - shorter - (own < longer_ones);
}
