// Lays a window's buckets out as a square, so that only the sums of its columns and rows need weights.
//
// With b = 2^k r + c, the sum of (b + 1) B_b is the sum of (c + 1) C_c, plus 2^k times the sum of r R_r. A line is a
// column or a row. Its sum is a plain one, which affine additions can take, and it takes the sums of its buckets'
// pieces as they are.
#pragma once
#include "digits.cuh"
#include "pieces.cuh"

// The lines of a group of windows, as lists of pieces. Each window has 2^k columns and then room for as many rows.
struct Lines {
    Pieces pieces;  // of the group's buckets
    u32* starts;    // the entries before each line, and then all of them; zeroed before `lines_count`
    u32* offsets;   // the place of each bucket's pieces in its column
    u32* entries;
    Windows windows;
    u32 first_window, column_bits;

    struct Crossing {
        u32 column, row;
    };
    // The lines through a bucket of the group.
    INLINE Crossing through(u32 bucket) const {
        u32 among_all = bucket + windows.first_bucket(first_window), w = windows.window_of(among_all);
        u32 own = among_all - windows.first_bucket(w), columns = 1u << column_bits;
        u32 first = 2 * columns * (w - first_window);
        return {first + own % columns, first + columns + own / columns};
    }
    // The first piece in the row of a bucket, or in a later row.
    INLINE u32 first_in_row(u32 bucket, u32 later = 0) const {
        return pieces.starts[((bucket >> column_bits) + later) << column_bits];
    }
};

// Leaves the counts whose scan is `starts`.
KERNEL(BLOCK) lines_count(Lines lines) {
    u32 bucket = thread_index();
    if (bucket >= lines.pieces.lists.count) return;
    auto [column, row] = lines.through(bucket);
    lines.offsets[bucket] = atomicAdd(lines.starts + column, lines.pieces.in_list(bucket));
    if (bucket % (1u << lines.column_bits) == 0)
        lines.starts[row] = lines.first_in_row(bucket, 1) - lines.first_in_row(bucket);
}

// Enters each piece in its column and its row.
KERNEL(BLOCK) lines_fill(Lines lines) {
    u32 piece = thread_index();
    if (piece >= lines.pieces.total()) return;
    u32 bucket = lines.pieces.owners[piece];
    auto [column, row] = lines.through(bucket);
    lines.entries[lines.starts[column] + lines.offsets[bucket] + piece - lines.pieces.starts[bucket]] = piece;
    lines.entries[lines.starts[row] + piece - lines.first_in_row(bucket)] = piece;
}
