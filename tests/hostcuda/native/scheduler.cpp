// Runs a grid one block at a time, with one fiber for each CUDA thread (x86-64 Linux).
// Blocks, warps and lanes go in a seeded random order, and each warp runs as far ahead as its barriers
// allow, so that code which counts on any particular order gives a wrong answer.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "state.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Saves the callee-saved registers on this stack, and continues on another.
extern "C" void switch_stack(void** save_to, void* resume_from);
asm(R"(
    .text
    .hidden switch_stack
    .globl switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");

namespace hostcuda {

Clock clock;
unsigned current_thread;
alignas(64) char stacks[MAX_THREADS * STACK_BYTES];
alignas(64) char dynamic_shared[MAX_SHARED_BYTES];

namespace {

constexpr int SAVED_REGISTERS = 6;

struct Fiber {
    void* stack_pointer;
    dim3 index;
    unsigned mask;  // of the warp operation that it waits at
    unsigned long long value;
    unsigned present;
};

// Sets of lanes, one bit each.
struct Warp {
    unsigned ready, exchanging, at_barrier;
    Exchange exchange;
};

struct Failure {
    char message[512];
    size_t code_offset;
};

const Launch* launch;
Fiber fibers[MAX_THREADS];
Warp warps[MAX_THREADS / WARP_LANES];
void* scheduler_stack;
int barrier_line, barrier_votes, last_barrier_votes;
Failure* failure;
unsigned long long random_state;

unsigned long long next_random() {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return random_state >> 33;
}

// Visits 0 to count - 1 from a random start, in steps of a random size that is coprime to count.
class RandomOrder {
  public:
    explicit RandomOrder(size_t count) : count(count), position(next_random() % count) {
        do step = next_random() % count + 1;
        while (common_divisor(step, count) != 1);
    }
    size_t next() { return position = (position + step) % count; }

  private:
    static size_t common_divisor(size_t a, size_t b) { return b ? common_divisor(b, a % b) : a; }
    size_t count, position, step;
};

Warp& current_warp() { return warps[current_thread / WARP_LANES]; }
void yield() { switch_stack(&fibers[current_thread].stack_pointer, scheduler_stack); }
bool failed() { return failure->message[0]; }
void report(const char* message) { strcpy(failure->message, message); }

void fiber_main() {
    launch->kernel->run(launch->arguments);
    yield();
}

void start_fiber(unsigned thread) {
    void** top = reinterpret_cast<void**>(stacks + (thread + 1) * STACK_BYTES) - 2;
    *top = reinterpret_cast<void*>(fiber_main);
    fibers[thread].stack_pointer = top - SAVED_REGISTERS;
    warps[thread / WARP_LANES].ready |= 1u << thread % WARP_LANES;
}

// Completes each warp operation whose lanes have all arrived or exited.
void release_exchanges(unsigned warp_index) {
    Warp& warp = warps[warp_index];
    Fiber* lanes = fibers + warp_index * WARP_LANES;
    for (unsigned pending = warp.exchanging; pending;) {
        const unsigned mask = lanes[__builtin_ctz(pending)].mask;
        unsigned arrived = 0;
        for (int lane = 0; lane < WARP_LANES; ++lane) {
            if ((warp.exchanging >> lane & 1) && lanes[lane].mask == mask) arrived |= 1u << lane;
        }
        pending &= ~arrived;
        if (arrived != (mask & (warp.exchanging | warp.at_barrier | warp.ready))) continue;
        for (int lane = 0; lane < WARP_LANES; ++lane) {
            if (!(arrived >> lane & 1)) continue;
            warp.exchange.values[lane] = lanes[lane].value;
            lanes[lane].present = arrived;
        }
        warp.exchanging &= ~arrived;
        warp.ready |= arrived;
        clock.last_warp_sync[warp_index] = ++clock.now;
    }
}

// Runs a warp until each of its lanes has exited or reached a block barrier.
void run_warp(unsigned warp_index) {
    Warp& warp = warps[warp_index];
    while (warp.ready) {
        const unsigned first = next_random(), odd_step = next_random() | 1;
        for (unsigned turn = 0; turn < WARP_LANES; ++turn) {
            const unsigned lane = (first + turn * odd_step) % WARP_LANES;
            if (!(warp.ready >> lane & 1)) continue;
            warp.ready &= ~(1u << lane);
            current_thread = warp_index * WARP_LANES + lane;
            threadIdx = fibers[current_thread].index;
            switch_stack(&scheduler_stack, fibers[current_thread].stack_pointer);
            if (failed()) return;
        }
        release_exchanges(warp_index);
    }
    if (warp.exchanging) report("some lanes in the mask never reach a warp operation");
}

void run_block(unsigned thread_count) {
    const CompiledKernel& kernel = *launch->kernel;
    memset(kernel.static_shared, 0xff, kernel.image_end - kernel.static_shared);
    memset(dynamic_shared, 0xff, launch->shared_bytes);
    const unsigned warp_count = (thread_count + WARP_LANES - 1) / WARP_LANES;
    for (unsigned w = 0; w < warp_count; ++w) warps[w].ready = warps[w].exchanging = warps[w].at_barrier = 0;
    for (unsigned thread = 0; thread < thread_count; ++thread) start_fiber(thread);
    clock.block_start = clock.now + 1;
    for (;;) {
        clock.last_barrier = ++clock.now;
        last_barrier_votes = barrier_votes;
        barrier_line = barrier_votes = 0;
        RandomOrder order(warp_count);
        for (unsigned turn = 0; turn < warp_count && !failed(); ++turn) run_warp(order.next());
        unsigned waiting = 0;
        for (unsigned w = 0; w < warp_count; ++w) {
            waiting += __builtin_popcount(warps[w].at_barrier);
            warps[w].ready = warps[w].at_barrier;
            warps[w].at_barrier = 0;
        }
        if (failed() || waiting == 0) return;
        if (waiting < thread_count) {
            sprintf(failure->message, "some threads exit before the barrier on line %d", barrier_line);
            return;
        }
    }
}

}  // namespace

int lane() { return current_thread % WARP_LANES; }

const Exchange& exchange(unsigned mask, unsigned long long value) {
    if (!(mask >> lane() & 1)) fail(__builtin_return_address(0), "a lane is missing from its own mask");
    Fiber& fiber = fibers[current_thread];
    fiber.mask = mask;
    fiber.value = value;
    current_warp().exchanging |= 1u << lane();
    yield();
    current_warp().exchange.present = fiber.present;
    return current_warp().exchange;
}

int barrier(int line, bool predicate) {
    if (barrier_line && barrier_line != line) {
        fail(__builtin_return_address(0), "other threads wait at the barrier on line %d", barrier_line);
    }
    barrier_line = line;
    barrier_votes += predicate;
    current_warp().at_barrier |= 1u << lane();
    yield();
    return last_barrier_votes;
}

void fail(const void* code, const char* format, ...) {
    va_list values;
    va_start(values, format);
    const int length = vsprintf(failure->message, format, values);
    va_end(values);
    sprintf(failure->message + length, " (block %u, thread %u)", blockIdx.x, current_thread);
    // A return address belongs to the instruction after the call.
    if (code) failure->code_offset = static_cast<const char*>(code) - launch->kernel->image - 1;
    yield();
    __builtin_unreachable();
}

extern "C" void hostcuda_launch(const Launch* request, void* zeroed_failure) {
    launch = request;
    failure = static_cast<Failure*>(zeroed_failure);
    random_state = request->seed;
    gridDim = request->grid;
    blockDim = request->block;
    clock.launch_start = ++clock.now;
    watch_memory(*request);
    const unsigned thread_count = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned t = 0; t < thread_count; ++t) {
        fibers[t].index = {t % blockDim.x, t / blockDim.x % blockDim.y, t / blockDim.x / blockDim.y};
    }
    const size_t block_count = size_t(gridDim.x) * gridDim.y * gridDim.z;
    RandomOrder order(block_count);
    for (size_t turn = 0; turn < block_count && !failed(); ++turn) {
        const size_t block = order.next(), row = block / gridDim.x;
        blockIdx = {unsigned(block % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
        run_block(thread_count);
    }
}

}  // namespace hostcuda
