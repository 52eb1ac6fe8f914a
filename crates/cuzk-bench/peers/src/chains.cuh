// Times a field's multiplier alone: each thread has a chain of dependent products, and no memory traffic.
#pragma once
#include <cstdint>

#include "seconds.h"

template <class F>
__global__ void chain(F* pairs, uint32_t products) {
    F* own = pairs + 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    F x = own[0], y = own[1];
#pragma unroll 1
    for (uint32_t done = 0; done < products; done += 2) x = x * y, y = y * x;
    own[0] = x, own[1] = y;
}

// `words` holds two elements for each thread, in whole blocks of 128, and gets the chains' ends.
template <class F>
static int run_chains(uint32_t* words, size_t count, uint32_t products, double* time) {
    F* pairs;
    size_t bytes = count * sizeof(uint32_t);
    if (int status = cudaMalloc(&pairs, bytes)) return status;
    cudaMemcpy(pairs, words, bytes, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    *time = seconds([&] {
        chain<<<bytes / (2 * sizeof(F)) / 128, 128>>>(pairs, products);
        cudaDeviceSynchronize();
    });
    cudaMemcpy(words, pairs, bytes, cudaMemcpyDeviceToHost);
    cudaFree(pairs);
    return cudaGetLastError();
}
