// A stand-in for libcuda that runs cuzk's kernels on the CPU, so that the GPU tests can check the
// kernels' logic and the host code without a card. It shows nothing about speed, races or the PTX.
//
// It has only the calls that cuzk makes. Work is done at once, in the calling thread.
//
// For tests of faults, the environment can set these, each to a number:
//   EMULATED_CARDS       how many cards there are; their UUIDs differ in the last digit
//   EMULATED_POISONED    this card fails a launch, as with an illegal address, and then all pinning too
//   EMULATED_HUNG        this card never returns from a launch, nor from any pinning after that
//   EMULATED_FAULT_AFTER how many launches such a card makes before that one
//   EMULATED_MIG         this card is a MIG instance, whose own UUID starts with 1
//   EMULATED_LOAD        what loading the kernels returns
//   EMULATED_FORBIDDEN   opening this card aborts the process
//   EMULATED_BUSY        opening this card fails, as if another program had it to itself
//   EMULATED_OLD         this card is an sm_61
//   EMULATED_INIT        what cuInit returns
//   EMULATED_DRIVER      the driver's CUDA, such as 12040
//   EMULATED_BYTES       a card's memory
//   EMULATED_FREE_BYTES  the memory that other programs leave
//   EMULATED_RIVAL       a path; once a file appears there, other programs take the bytes that it names, and remove it
//   EMULATED_NO_PINNING  if 1, pinning is refused
//   EMULATED_EXIT_MS     how long the driver takes to shut down, when the process exits
//
// With EMULATED_DRY=1 it only keeps the books, for tests of planning at full size. It then has an H100's
// multiprocessors and bandwidth, runs no kernel, and moves no more than a few words.
#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "threads.h"

#include "../kernels.cu"
#include "../probes.cu"

namespace {

enum Status : unsigned {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, DEINITIALIZED = 4, UNAVAILABLE = 46, NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700
};

long setting(const char* name, long otherwise) {
    const char* value = getenv(name);
    return value ? atol(value) : otherwise;
}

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
    BARRIERS(G##_sum_pieces), PLAIN(G##_decode), PLAIN(G##_encode), PLAIN(G##_normalize)

const std::map<std::string, Kernel> KERNELS = {
    GROUP(g1), GROUP(g2), PLAIN(key_list_multiples), PLAIN(r1cs_product), PLAIN(r1cs_weigh),
    BARRIERS(scan_tiles), PLAIN(scan_add), PLAIN(pieces_count), PLAIN(pieces_locate),
    PLAIN(lines_count), PLAIN(lines_fill),
    BARRIERS(ntt_split), BARRIERS(ntt_merge), BARRIERS(ntt_inverse), PLAIN(ntt_extend_roots), PLAIN(ntt_multiply),
    BARRIERS(ntt_split_shoup), BARRIERS(ntt_merge_shoup), BARRIERS(ntt_inverse_shoup), PLAIN(ntt_shoup_roots),
    PLAIN(msm_digits), BARRIERS(nonzero_pack), PLAIN(nonzero_digits),
    BARRIERS(sort_count_coarse), BARRIERS(sort_scatter_coarse), BARRIERS(sort_count_fine), BARRIERS(sort_scatter_fine),
    PLAIN(ranked_count), PLAIN(witness_patterns), PLAIN(witness_match_wide), PLAIN(witness_expand),
    PLAIN(repeats_find), PLAIN(repeats_assign),
    PLAIN(transform_lift), PLAIN(transform_multiply), PLAIN(transform_twiddles), PLAIN(transform_ramp),
    PLAIN(transform_butterflies),
    PLAIN(fr_probe), PLAIN(fp_probe), PLAIN(fp2_probe), PLAIN(g1_probe), PLAIN(g2_probe),
};

const size_t MEMORY = setting("EMULATED_BYTES", 8L << 30);
const bool DRY = setting("EMULATED_DRY", 0);
std::mutex heap_lock;
std::map<void*, size_t> allocations;
std::map<const char*, size_t> pinned;

char handle;        // what modules and streams point to
char contexts[16];  // and contexts
thread_local char* current;

size_t allocated[16];

// The current card's free memory. It needs `heap_lock`.
size_t free_bytes() {
    static size_t taken = MEMORY - setting("EMULATED_FREE_BYTES", MEMORY);
    size_t own = allocated[current - contexts], wanted;
    // The other program takes what it can get, once.
    const char* path = getenv("EMULATED_RIVAL");
    if (path && std::ifstream(path) >> wanted) {
        taken = std::min(wanted, MEMORY - own);
        remove(path);
    }
    return MEMORY - own - taken;
}

bool moves(size_t size) { return !DRY || size <= 32; }

// As the real driver does, this refuses a copy that runs past the end of a pinned range.
Status copy(void* to, const void* from, const void* on_host, size_t size) {
    std::lock_guard<std::mutex> guard(heap_lock);
    const char* start = static_cast<const char*>(on_host);
    for (auto [range, length] : pinned)
        if (range <= start && start < range + length && start + size > range + length) return INVALID_VALUE;
    if (moves(size)) memcpy(to, from, size);
    return SUCCESS;
}

using Clock = std::chrono::steady_clock;

std::atomic<long> launches[16];

// What a call to the current card comes to, once a launch has poisoned or hung it.
Status health() {
    long card = current - contexts;
    if (launches[card] <= setting("EMULATED_FAULT_AFTER", 0)) return SUCCESS;
    while (card == setting("EMULATED_HUNG", -1)) std::this_thread::sleep_for(std::chrono::hours(1));
    return card == setting("EMULATED_POISONED", -1) ? ILLEGAL_ADDRESS : SUCCESS;
}

// As the real driver does, this shuts down in an exit handler, under whatever threads are left.
std::atomic<bool> is_shut_down;
struct ShutDown {
    ~ShutDown() {
        is_shut_down = true;
        std::this_thread::sleep_for(std::chrono::milliseconds(setting("EMULATED_EXIT_MS", 0)));
    }
} at_exit;

template <class T>
Status give(T* out, T value) {
    *out = value;
    return SUCCESS;
}

}  // namespace

extern "C" {

Status cuInit(unsigned) { return Status(setting("EMULATED_INIT", SUCCESS)); }
// NVRTC calls this in any driver that it finds, without looking whether it is there.
Status cuGetExportTable(const void**, const void*) { return NOT_FOUND; }
Status cuGetErrorName(Status status, const char** name) {
    if (status == ILLEGAL_ADDRESS) return give(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
    return status == UNAVAILABLE ? give(name, "CUDA_ERROR_DEVICE_UNAVAILABLE") : INVALID_VALUE;
}
Status cuDriverGetVersion(int* version) { return give<int>(version, setting("EMULATED_DRIVER", 13000)); }
Status cuDeviceGetCount(int* count) { return give<int>(count, setting("EMULATED_CARDS", 1)); }
Status cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
Status cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, MEMORY); }
Status cuDeviceGetUuid(char* uuid, int device) {
    memset(uuid, 0xe0, 16);
    uuid[15] += device;
    return SUCCESS;
}
Status cuDeviceGetUuid_v2(char* uuid, int device) {
    cuDeviceGetUuid(uuid, device);
    if (device == setting("EMULATED_MIG", -1)) uuid[0] = 0x10;
    return SUCCESS;
}
Status cuDeviceGetName(char* name, int size, int) {
    strncpy(name, "emulated card", size);
    return SUCCESS;
}
Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    bool is_old = device == setting("EMULATED_OLD", -1);
    enum { CLOCK = 13, PROCESSORS = 16, MEMORY_CLOCK = 36, BUS_WIDTH = 37, MAJOR_VERSION = 75, MINOR_VERSION = 76 };
    enum { MOST_SHARED_BYTES = 97 };
    switch (attribute) {
        case CLOCK: return give(value, 1980000);
        case PROCESSORS: return give(value, DRY ? 132 : 2);
        case MEMORY_CLOCK: return give(value, DRY ? 2619000 : 0);
        case MOST_SHARED_BYTES: return give(value, DRY ? 227 << 10 : 64 << 10);
        case BUS_WIDTH: return give(value, 5120);
        case MAJOR_VERSION: return give(value, is_old ? 6 : 9);
        case MINOR_VERSION: return give(value, is_old ? 1 : 0);
        default: return give(value, 0);
    }
}
Status cuDevicePrimaryCtxRetain(char** context, int device) {
    if (device == setting("EMULATED_FORBIDDEN", -1)) abort();
    return device == setting("EMULATED_BUSY", -1) ? UNAVAILABLE : give(context, contexts + device);
}
Status cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Status cuCtxSetCurrent(char* context) { return is_shut_down ? DEINITIALIZED : give(&current, context); }

Status cuModuleLoadData(void** module, const void*) {
    *module = &handle;
    return Status(setting("EMULATED_LOAD", SUCCESS));
}
Status cuModuleUnload(void*) { return SUCCESS; }
Status cuModuleGetFunction(const Kernel** kernel, void*, const char* name) {
    auto found = KERNELS.find(name);
    return found == KERNELS.end() ? NOT_FOUND : give(kernel, &found->second);
}
Status cuFuncSetAttribute(void*, int, int) { return SUCCESS; }
Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, size_t) {
    return give(blocks, DRY ? 4 : 1);
}
Status cuLaunchKernel(const Kernel* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned,
                      unsigned, void*, void** arguments, void**) {
    launches[current - contexts]++;
    if (Status status = health()) return status;
    if (DRY) return SUCCESS;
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
    if (size > free_bytes()) return OUT_OF_MEMORY;
    *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*address == MAP_FAILED) return OUT_OF_MEMORY;
    allocated[current - contexts] += allocations[*address] = size;
    if (!DRY) memset(*address, 0xa5, size);
    return SUCCESS;
}
Status cuMemFree_v2(void* address) {
    std::lock_guard<std::mutex> guard(heap_lock);
    size_t size = allocations.extract(address).mapped();
    allocated[current - contexts] -= size;
    munmap(address, size);
    return SUCCESS;
}
Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    std::lock_guard<std::mutex> guard(heap_lock);
    *total = MEMORY;
    return give(free, free_bytes());
}
Status cuMemHostRegister_v2(const char* start, size_t size, unsigned) {
    if (Status status = health()) return status;
    std::lock_guard<std::mutex> guard(heap_lock);
    if (setting("EMULATED_NO_PINNING", 0)) return OUT_OF_MEMORY;
    return pinned.emplace(start, size).second ? SUCCESS : INVALID_VALUE;
}
Status cuMemHostUnregister(const char* start) {
    if (Status status = health()) return status;
    std::lock_guard<std::mutex> guard(heap_lock);
    return pinned.erase(start) ? SUCCESS : INVALID_VALUE;
}
Status cuMemsetD8Async(void* to, unsigned char byte, size_t size, void*) {
    if (moves(size)) memset(to, byte, size);
    return SUCCESS;
}
Status cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t size, void*) {
    if (moves(size)) memcpy(to, from, size);
    return SUCCESS;
}
Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t size, void*) { return copy(to, from, from, size); }
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t size, void*) { return copy(to, from, to, size); }

Status cuStreamCreateWithPriority(void** stream, unsigned, int) { return give<void*>(stream, &handle); }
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
