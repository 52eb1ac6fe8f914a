// CUDA's thread model and intrinsics for the host compiler.
//
// A block runs on one host thread. If its threads meet at barriers, each is a fiber that yields there.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static thread_local

struct Dim {
    unsigned x, y, z;
};
inline thread_local Dim threadIdx, blockIdx, blockDim, gridDim;

class Fibers {
    struct Barrier {
        unsigned waiting = 0, round = 0;
    };
    static constexpr unsigned MOST = 1024, STACK = 64 << 10;

    std::unique_ptr<char[]> stacks{new char[size_t(MOST) * STACK]};
    // `setcontext` makes a system call, so it only starts a fiber, which then serves every block.
    jmp_buf scheduler, resumptions[MOST];
    unsigned started = 0;
    const std::function<void()>* body = nullptr;
    bool finished[MOST];
    Barrier block, warps[MOST / 32];
    unsigned posted[MOST];

    void yield() {
        if (!_setjmp(resumptions[threadIdx.x])) _longjmp(scheduler, 1);
    }

    void resume() {
        if (_setjmp(scheduler)) return;
        if (threadIdx.x < started) _longjmp(resumptions[threadIdx.x], 1);
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {&stacks[size_t(started++) * STACK], 0, STACK};
        makecontext(&context, [] {
            for (Fibers& fibers = current();; fibers.yield()) {
                (*fibers.body)();
                fibers.finished[threadIdx.x] = true;
            }
        }, 0);
        setcontext(&context);
    }

    void meet(Barrier& barrier, unsigned count) {
        unsigned round = barrier.round;
        if (++barrier.waiting == count) barrier = {0, round + 1};
        while (barrier.round == round) yield();
    }

public:
    static Fibers& current() {
        static thread_local auto fibers = std::make_unique<Fibers>();
        return *fibers;
    }

    void run_block(const std::function<void()>& kernel) {
        body = &kernel;
        std::fill(finished, finished + blockDim.x, false);
        while (!std::all_of(finished, finished + blockDim.x, [](bool done) { return done; }))
            for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
                if (!finished[threadIdx.x]) resume();
    }

    void sync_block() { meet(block, blockDim.x); }

    // Every lane of the warp posts a value, and `read` sees all 32.
    template <class Read>
    unsigned exchange(unsigned value, Read read) {
        posted[threadIdx.x] = value;
        meet(warps[threadIdx.x / 32], 32);
        unsigned result = read(posted + threadIdx.x / 32 * 32);
        meet(warps[threadIdx.x / 32], 32);
        return result;
    }
};

inline void __syncthreads() { Fibers::current().sync_block(); }
inline unsigned __shfl_sync(unsigned, unsigned value, unsigned lane) {
    return Fibers::current().exchange(value, [&](unsigned* lanes) { return lanes[lane]; });
}

// A launch runs one thread at a time, so atomics are plain.
inline unsigned atomicAdd(unsigned* at, unsigned value) { return (*at += value) - value; }
inline unsigned atomicCAS(unsigned* at, unsigned expected, unsigned value) {
    return *at == expected ? std::exchange(*at, value) : *at;
}
inline void atomicMin(unsigned* at, unsigned value) { *at = std::min(*at, value); }

using std::max;
using std::min;
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __funnelshift_r(unsigned lo, unsigned hi, unsigned shift) {
    return unsigned((lo | (unsigned long long)hi << 32) >> shift % 32);
}
inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}
inline unsigned __byte_perm(unsigned lo, unsigned hi, unsigned selector) {
    unsigned long long bytes = lo | (unsigned long long)hi << 32;
    unsigned picked = 0;
    for (int i = 0; i < 4; i++) picked |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return picked;
}
