// What differs between the card and the host compiler. Everything else in this directory builds for
// both: see emulator/. NVRTC has no standard headers, so none is included.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__
#define OUTLINE __device__ __noinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

// A multiprocessor's threads and shared memory, and what the driver takes of that for each block.
#if __CUDA_ARCH__ == 750
constexpr u32 RESIDENT_THREADS = 1024, SHARED_BYTES = 64 << 10, RESERVED_SHARED_BYTES = 0;
#elif __CUDA_ARCH__ == 860 || __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200
constexpr u32 RESIDENT_THREADS = 1536, SHARED_BYTES = 100 << 10, RESERVED_SHARED_BYTES = 1 << 10;
#else
constexpr u32 RESIDENT_THREADS = 2048, SHARED_BYTES = 164 << 10, RESERVED_SHARED_BYTES = 1 << 10;  // or more
#endif

constexpr u32 BLOCK = 256;        // threads in a block, for all but the curve kernels
constexpr u32 CURVE_BLOCK = 128;  // and for those
constexpr u32 WHOLE_WARP = 0xffffffff;
constexpr u32 NONE = 0xffffffff;  // an index that points nowhere
constexpr u32 NEGATIVE = 1u << 31;

INLINE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
// The low `bits` bits of `index`, in reverse order.
INLINE u32 reverse_bits(u32 index, u32 bits) { return u32(u64(__brev(index)) >> (32 - bits)); }

// The shared memory whose size the launch gives.
INLINE u32* dynamic_shared_memory() {
#ifdef __CUDA_ARCH__
    extern __shared__ u32 words[];
#else
    __shared__ u32 words[SHARED_BYTES / sizeof(u32)];
#endif
    return words;
}

// The 16 bytes that a thread moves at a time.
struct alignas(16) Quad {
    u32 limb[4];
};

// Starts a copy into shared memory, which takes no registers while it is under way. Turing cards copy at once.
template <class T>
INLINE void start_copy(T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
    u32 to = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(global), "n"(int(sizeof(T))) : "memory");
#else
    memcpy(shared, global, sizeof(T));
#endif
}
// Waits for the copies that this thread has started.
INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// One chain of additions or subtractions, each taking the carry of the one before.
// The card has a single carry flag per thread, so chains must not be interleaved.
#ifdef __CUDA_ARCH__
class Chain {
    bool started = false;  // always known at compile time

public:
    INLINE u32 add(u32 a, u32 b) {
        u32 r;
        if (started) asm volatile("addc.cc.u32 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
        else asm volatile("add.cc.u32 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
        started = true;
        return r;
    }
    // The whole chain has one condition. A predicate costs half the instructions of a selection.
    INLINE u32 add_if(bool condition, u32 a, u32 b) {
        if (started)
            asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p addc.cc.u32 %0, %0, %1; }"
                         : "+r"(a) : "r"(b), "r"(u32(condition)));
        else
            asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p add.cc.u32 %0, %0, %1; }"
                         : "+r"(a) : "r"(b), "r"(u32(condition)));
        started = true;
        return a;
    }
    INLINE u32 sub(u32 a, u32 b) {
        u32 r;
        if (started) asm volatile("subc.cc.u32 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
        else asm volatile("sub.cc.u32 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
        started = true;
        return r;
    }
    // (hi, lo) += a b. ptxas fuses the two halves into one IMAD.WIDE.X.
    INLINE void mad(u32& lo, u32& hi, u32 a, u32 b) {
        if (started)
            asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                         : "+r"(lo), "+r"(hi) : "r"(a), "r"(b));
        else
            asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                         : "+r"(lo), "+r"(hi) : "r"(a), "r"(b));
        started = true;
    }
    // Ends a chain with the low half of a b + c.
    INLINE u32 mad_low(u32 a, u32 b, u32 c) {
        if (!started) return a * b + c;
        asm volatile("madc.lo.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
        return c;
    }
};
#else
class Chain {
    u64 carry = 0;

public:
    INLINE u32 add(u32 a, u32 b) {
        u64 r = carry + a + b;
        carry = r >> 32;
        return u32(r);
    }
    INLINE u32 add_if(bool condition, u32 a, u32 b) { return add(a, condition ? b : 0); }
    INLINE u32 sub(u32 a, u32 b) {
        u64 r = u64(a) - b - carry;
        carry = r >> 63;
        return u32(r);
    }
    INLINE void mad(u32& lo, u32& hi, u32 a, u32 b) {
        u64 product = u64(a) * b;
        lo = add(lo, u32(product));
        hi = add(hi, u32(product >> 32));
    }
    INLINE u32 mad_low(u32 a, u32 b, u32 c) { return add(c, a * b); }
};
#endif
