// The divisions of many affine additions, with one inversion for all (Montgomery's trick).
//
// Beginning a division takes its denominator into the thread's running product. Once that is inverted, the divisions
// are finished in reverse order, and each takes its denominator out of the reciprocal again. The product and the
// reciprocal are in Fp for both groups, and are loose, as `CommonFactor` leaves them.
#pragma once
#include "fp2.cuh"

// The slope rise / run, between its beginning and its end. The run is not zero.
template <class F>
struct Slope;

// Four products, in two pairs with a common factor: 960 wide multiply-adds.
template <>
struct Slope<Fp> {
    Fp run, scaled_rise;

    // y2 - y1, or with `is_sum` y2 + y1. It is below 2p.
    INLINE static Fp rise(const Fp& y1, const Fp& y2, bool is_sum) {
        return y2.plus(Fp::select(is_sum, y1, y1.complement()));
    }

    INLINE static Slope begin(const Fp& rise, const Fp& run, Fp& product) {
        CommonFactor<BaseModulus> earlier(product);
        Fp scaled_rise = earlier * rise;
        product = earlier * run;
        return {run, scaled_rise};
    }

    // The slope is below 2.3 p, which a square or a product with a reduced element tolerates.
    INLINE Fp finish(Fp& reciprocal) const {
        CommonFactor<BaseModulus> factor(reciprocal);
        Fp slope = factor * scaled_rise;
        reciprocal = factor * run;
        return slope.less_twice_the_modulus();
    }
};

// Times the run's conjugate, the denominator is in Fp: 2,268 wide multiply-adds, where four products in Fp2 take 2,880.
template <>
struct Slope<Fp2> {
    Fp norm, earlier;
    Fp2 numerator, run;

    INLINE static Fp2 rise(const Fp2& y1, const Fp2& y2, bool is_sum) {
        return {Slope<Fp>::rise(y1.re, y2.re, is_sum).reduced(), Slope<Fp>::rise(y1.im, y2.im, is_sum).reduced()};
    }

    INLINE static Slope begin(const Fp2& rise, const Fp2& run, Fp& product) {
        Slope slope = {run.norm(), product, rise * run.conjugate(), run};
        product = product * slope.norm;
        return slope;
    }

    INLINE Fp2 finish(Fp& reciprocal) const {
        Fp2 both = Fp2::scaled({earlier, norm}, reciprocal);
        reciprocal = both.im;
        return Fp2::scaled(numerator, both.re);
    }
};

OUTLINE Fp outlined_product(Fp a, Fp b) { return a * b; }

// The reciprocal of this thread's product. None is zero, and all threads of the block must call it. One warp inverts
// for all four, and warps take turns, since each runs on its own quarter of a multiprocessor.
INLINE Fp invert_together(const Fp (&products)[CURVE_BLOCK], u32 turn) {
    static_assert(CURVE_BLOCK == 128, "four warps");
    __shared__ Fp of_all[32];
    u32 t = threadIdx.x;
    __syncthreads();
    Fp others = outlined_product(outlined_product(products[t ^ 32], products[t ^ 64]), products[t ^ 96]);
    if (t / 32 == turn % 4) of_all[t % 32] = inverse(outlined_product(others, products[t]));
    __syncthreads();
    return outlined_product(of_all[t % 32], others);
}
