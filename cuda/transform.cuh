// Transforms over points of G1, with which a key is derived. The roots and the blocks are those of ntt.cuh.
//
// Nearly all of the time goes into scalar products, so each step is a kernel of its own. Two stages take three
// products by twiddles for each four points, and one by the fourth root of unity. That is z^3, which `multiply`
// does in a third of the time.
#pragma once
#include "multiply.cuh"

KERNEL(CURVE_BLOCK) transform_lift(const Affine<Fp>* points, u32 count, Point<Fp>* out) {
    u32 i = thread_index();
    if (i >= count) return;
    Affine<Fp> p = points[i];
    Fp denominator = p.is_infinite() ? Fp::zero() : Fp::one();
    out[i] = {p.x, p.y, denominator, denominator};
}

// Multiplies the last `run` of every `period` points by one of `count` scalars each.
KERNEL(CURVE_BLOCK, 4) transform_multiply(Point<Fp>* points, const Fr* scalars, u32 count, u32 run, u32 period) {
    u32 i = thread_index();
    if (i < count) multiply(points[(i / run + 1) * period - run + i % run], scalars[i]);
}

// The twiddles for `stages` stages, which is 1 or 2. A block has 2^stages parts of `part` points. Part p of block
// k gets root (2^(stages - 1) k) to the power p, and part 0 gets none. `g` is the primitive 2^32-th root of unity,
// or its inverse.
KERNEL(BLOCK) transform_twiddles(Fr* scalars, u32 count, Fr g, u32 first_block, u32 part, u32 stages) {
    u32 i = thread_index(), parts = (1u << stages) - 1;
    if (i >= count) return;
    Fr power = Fr::one();
    for (u32 exponent = (i / part % parts + 1) * (__brev(first_block + i / part / parts) >> stages); exponent; exponent /= 2) {
        if (exponent & 1) power = power * g;
        g = g * g;
    }
    scalars[i] = power;
}

// scalars[i] = constant + slope k, where k is first + i with `bits` bits reversed. `slope` comes times 2^32.
KERNEL(BLOCK) transform_ramp(Fr* scalars, u32 count, Fr constant, Fr slope, u32 first, u32 bits) {
    u32 i = thread_index();
    if (i < count) scalars[i] = constant + slope.times_word(reverse_bits(first + i, bits));
}

// Replaces points that are `distance` apart by their sum and their difference.
KERNEL(CURVE_BLOCK) transform_butterflies(Point<Fp>* points, u32 pairs, u32 distance) {
    u32 i = thread_index();
    if (i >= pairs) return;
    Point<Fp>* pair = points + i + i / distance * distance;
    Point<Fp> low = pair[0], high = pair[distance];
#pragma unroll 1
    for (u32 side = 0; side < 2; side++, high.y = -high.y) {
        Point<Fp> sum = low;
        sum.add(high);
        pair[side * distance] = sum;
    }
}
