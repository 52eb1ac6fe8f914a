// A compiled circuit's matrix times the packed witness, one thread to a row.
#pragma once
#include "witness.cuh"

struct alignas(8) Term {
    u32 slot, coefficient;
};

// A template's rows are listed longest first, so the lanes of a warp have like amounts of work.
struct Row {
    u32 index, first_term, end_term;
};

// Up to BLOCK listed rows of one instance of a template.
struct Tile {
    u32 first_listed, listed;
    u32 first_row, first_column;
    u32 own;  // slots below this are the instance's own variables, and the rest are imports
    u32 first_import;
};

struct Matrix {
    const Tile* tiles;
    const Row* rows;
    const Term* terms;
    const u32* imports;      // columns
    const Fr* coefficients;  // the first is 1
};

// Calls `emit(row, value)` for this thread's row.
template <class Emit>
INLINE void evaluate_row(const Matrix& matrix, const Witness& witness, Emit emit) {
    Tile tile = matrix.tiles[blockIdx.x];
    if (threadIdx.x >= tile.listed) return;
    Row row = matrix.rows[tile.first_listed + threadIdx.x];
    Fr sum = Fr::zero();
    for (u32 i = row.first_term; i < row.end_term; i++) {
        Term term = matrix.terms[i];
        u32 column = term.slot < tile.own ? tile.first_column + term.slot
                                          : matrix.imports[tile.first_import + term.slot - tile.own];
        // Column 0 is the constant one.
        bool wide = column != 0 && witness.wide.has(column);
        if (!wide && column != 0 && !(witness.ones[column / 64] >> (column % 64) & 1)) continue;
        Fr value = matrix.coefficients[term.coefficient];
        if (wide) {
            Fr element = witness.elements[witness.wide.rank(column)];
            value = term.coefficient == 0 ? element : value * element;
        }
        sum = sum + value;
    }
    emit(tile.first_row + row.index, sum);
}

KERNEL(BLOCK) r1cs_product(Matrix matrix, Witness witness, Fr* out) {
    evaluate_row(matrix, witness, [&](u32 row, const Fr& value) { out[row] = value; });
}

// Multiplies `values` by the rows, and adds `addend`.
KERNEL(BLOCK) r1cs_weigh(Matrix matrix, Witness witness, Fr* values, const Fr* addend) {
    evaluate_row(matrix, witness, [&](u32 row, const Fr& value) { values[row] = values[row] * value + addend[row]; });
}
