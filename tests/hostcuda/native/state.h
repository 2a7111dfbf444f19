// What the scheduler and the memory checks share.
#pragma once
#include "executor.h"

namespace hostcuda {

constexpr int MAX_THREADS = 1024;
// The odd part keeps the tops of the stacks out of each other's cache sets.
constexpr size_t STACK_BYTES = 256 * 1024 + 320;

struct Buffer {
    char* start;
    size_t size;
    const char* name;
    bool writable;
};

struct Launch {
    const CompiledKernel* kernel;
    dim3 grid, block;
    size_t shared_bytes;
    void** arguments;
    const Buffer* buffers;
    int buffer_count;
    unsigned seed;
};

// A logical clock, which ticks at every event that orders memory accesses.
struct Clock {
    unsigned long long now, launch_start, block_start, last_barrier, last_warp_sync[MAX_THREADS / WARP_LANES];
};

#pragma GCC visibility push(hidden)
extern Clock clock;
extern unsigned current_thread;
extern char stacks[MAX_THREADS * STACK_BYTES];

void watch_memory(const Launch& launch);
#pragma GCC visibility pop

}  // namespace hostcuda
