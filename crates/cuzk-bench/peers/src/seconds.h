// Times work on the host's clock.
#pragma once
#include <chrono>

template <class Work>
static double seconds(Work work) {
    auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
