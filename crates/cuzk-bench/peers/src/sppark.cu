// sppark's multiplier, MSM and NTT behind a C interface. Each call returns nonzero on failure.
#include <ff/bls12-381.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

// sppark's headers expect these names.
typedef jacobian_t<fp_t> point_t;
typedef xyzz_t<fp_t> bucket_t;
typedef bucket_t::affine_t affine_t;
typedef fr_t scalar_t;

#include <msm/pippenger.cuh>
#include <ntt/ntt.cuh>

#include "chains.cuh"
#include "seconds.h"

extern "C" int peer_chains(bool is_base, uint32_t* words, size_t count, uint32_t products, double* time) {
    return (is_base ? run_chains<fp_t> : run_chains<fr_t>)(words, count, products, time);
}

#ifndef __CUDA_ARCH__

// The points stay on the card. sppark uploads the scalars in pieces, behind its own computing.
extern "C" int peer_msm(const affine_t* points, const scalar_t* scalars, size_t count, size_t runs, point_t* sums,
                        double* times) try {
    msm_t<bucket_t, point_t, affine_t, scalar_t> msm{points, count};
    int status = 0;
    for (size_t run = 0; run < runs; run++)
        times[run] = seconds([&] { status |= msm.invoke(sums[run], (const affine_t*)nullptr, count, scalars).code; });
    return status;
} catch (const std::exception&) {
    return -1;
}

// From natural to bit-reversed order. Only the transform is timed.
extern "C" int peer_ntt(fr_t* values, uint32_t log_count, double* time) try {
    stream_t& stream = select_gpu(0);
    size_t count = size_t(1) << log_count;
    dev_ptr_t<fr_t> on_card{count};
    stream.HtoD(&on_card[0], values, count);
    stream.sync();
    *time = seconds([&] {
        NTT::Base_dev_ptr(stream, on_card, log_count, NTT::InputOutputOrder::NR, NTT::Direction::forward,
                          NTT::Type::standard);
        stream.sync();
    });
    stream.DtoH(values, &on_card[0], count);
    stream.sync();
    return 0;
} catch (const std::exception&) {
    return -1;
}

#endif
