// A stand-in for libcuda that runs cuzk's kernels on the CPU, so that the GPU tests can check the
// kernels' logic and the host code without a card. It shows nothing about speed, races or the PTX.
//
// It has only the calls that cuzk makes. Work is done at once, in the calling thread.
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "threads.h"

#include "../kernels.cu"

namespace {

enum Status { SUCCESS = 0, OUT_OF_MEMORY = 2, NOT_FOUND = 500 };

struct Kernel {
    std::function<void(void**)> call;
    bool has_barriers;
};

template <class T>
T argument(void* at) {
    T value;
    memcpy(&value, at, sizeof value);
    return value;
}

template <class... Args, size_t... I>
void call(void (*kernel)(Args...), void** arguments, std::index_sequence<I...>) {
    kernel(argument<Args>(arguments[I])...);
}

template <class... Args>
Kernel wrap(void (*kernel)(Args...), bool has_barriers) {
    return {[=](void** arguments) { call(kernel, arguments, std::index_sequence_for<Args...>()); }, has_barriers};
}

#define PLAIN(name) {#name, wrap(name, false)}
#define BARRIERS(name) {#name, wrap(name, true)}
#define GROUP(G)                                                                          \
    BARRIERS(G##_accumulate), PLAIN(G##_merge_heads), PLAIN(G##_fold), PLAIN(G##_gather), \
    PLAIN(G##_decode), PLAIN(G##_encode), PLAIN(G##_normalize)

const std::map<std::string, Kernel> KERNELS = {
    GROUP(g1), GROUP(g2), PLAIN(key_list_multiples), PLAIN(r1cs_product),
    BARRIERS(scan_tiles), PLAIN(scan_add),
    BARRIERS(ntt_split), BARRIERS(ntt_merge), PLAIN(ntt_extend_roots),
    PLAIN(msm_digits), BARRIERS(msm_count), BARRIERS(msm_scatter),
    PLAIN(witness_count), PLAIN(witness_list_ones), PLAIN(witness_match_wide),
};

constexpr size_t MEMORY = size_t(8) << 30;
std::mutex heap_lock;
std::map<void*, size_t> allocations;
size_t allocated = 0;

using Clock = std::chrono::steady_clock;
char handle;  // what contexts, modules and streams point to

template <class T>
Status give(T* out, T value) {
    *out = value;
    return SUCCESS;
}

}  // namespace

extern "C" {

Status cuInit(unsigned) { return SUCCESS; }
Status cuDriverGetVersion(int* version) { return give(version, 13000); }
Status cuDeviceGetCount(int* count) { return give(count, 1); }
Status cuDeviceGet(int* device, int) { return give(device, 0); }
Status cuDeviceGetName(char* name, int size, int) {
    strncpy(name, "emulated card", size);
    return SUCCESS;
}
Status cuDeviceGetAttribute(int* value, int attribute, int) {
    constexpr int PROCESSORS = 16, MAJOR_VERSION = 75;
    return give(value, attribute == PROCESSORS ? 2 : attribute == MAJOR_VERSION ? 9 : 0);
}
Status cuDevicePrimaryCtxRetain(void** context, int) { return give<void*>(context, &handle); }
Status cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Status cuCtxSetCurrent(void*) { return SUCCESS; }

Status cuModuleLoadData(void** module, const void*) { return give<void*>(module, &handle); }
Status cuModuleUnload(void*) { return SUCCESS; }
Status cuModuleGetFunction(const Kernel** kernel, void*, const char* name) {
    auto found = KERNELS.find(name);
    return found == KERNELS.end() ? NOT_FOUND : give(kernel, &found->second);
}
Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, size_t) { return give(blocks, 1); }
Status cuLaunchKernel(const Kernel* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned,
                      unsigned, void*, void** arguments, void**) {
    std::function<void()> body = [&] { kernel->call(arguments); };
    gridDim = {x, y, z};
    blockDim = {threads, 1, 1};
    for (size_t block = 0; block < size_t(x) * y * z; block++) {
        blockIdx = {unsigned(block % x), unsigned(block / x % y), unsigned(block / x / y)};
        if (kernel->has_barriers) Fibers::current().run_block(body);
        else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) body();
    }
    return SUCCESS;
}

// Fresh memory is filled with garbage, as on a card.
Status cuMemAlloc_v2(void** address, size_t size) {
    std::lock_guard<std::mutex> guard(heap_lock);
    if (size > MEMORY - allocated || posix_memalign(address, 256, size)) return OUT_OF_MEMORY;
    allocated += allocations[*address] = size;
    memset(*address, 0xa5, size);
    return SUCCESS;
}
Status cuMemFree_v2(void* address) {
    std::lock_guard<std::mutex> guard(heap_lock);
    allocated -= allocations.extract(address).mapped();
    free(address);
    return SUCCESS;
}
Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    std::lock_guard<std::mutex> guard(heap_lock);
    *total = MEMORY;
    return give(free, MEMORY - allocated);
}
Status cuMemHostAlloc(void** address, size_t size, unsigned) {
    return posix_memalign(address, 4096, size) ? OUT_OF_MEMORY : SUCCESS;
}
Status cuMemFreeHost(void* address) {
    free(address);
    return SUCCESS;
}
Status cuMemsetD8Async(void* to, unsigned char byte, size_t size, void*) {
    memset(to, byte, size);
    return SUCCESS;
}
Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t size, void*) {
    memcpy(to, from, size);
    return SUCCESS;
}
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t size, void* stream) {
    return cuMemcpyHtoDAsync_v2(to, from, size, stream);
}

Status cuStreamCreate(void** stream, unsigned) { return give<void*>(stream, &handle); }
Status cuStreamSynchronize(void*) { return SUCCESS; }
Status cuStreamDestroy_v2(void*) { return SUCCESS; }
Status cuEventCreate(Clock::time_point** event, unsigned) { return give(event, new Clock::time_point); }
Status cuEventRecord(Clock::time_point* event, void*) { return give(event, Clock::now()); }
Status cuEventSynchronize(void*) { return SUCCESS; }
Status cuEventElapsedTime(float* milliseconds, Clock::time_point* start, Clock::time_point* end) {
    return give(milliseconds, std::chrono::duration<float, std::milli>(*end - *start).count());
}
Status cuEventDestroy_v2(Clock::time_point* event) {
    delete event;
    return SUCCESS;
}

}  // extern "C"
