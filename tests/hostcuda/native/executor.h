// What a compiled kernel may ask of the executor.
#pragma once

using size_t = decltype(sizeof(0));

struct dim3 {
    unsigned x, y, z;
};

#pragma GCC visibility push(default)
namespace hostcuda {

constexpr int WARP_LANES = 32;
constexpr size_t MAX_SHARED_BYTES = 227 * 1024;

// What the lanes of a warp brought to a shuffle or a vote.
struct Exchange {
    unsigned long long values[WARP_LANES];
    unsigned present;
};

enum class Access { READ, WRITE, ATOMIC_SUM, ATOMIC_OTHER };

extern char dynamic_shared[MAX_SHARED_BYTES];

int lane();
const Exchange& exchange(unsigned mask, unsigned long long value);
// Waits for the block at source line `line`, and returns how many threads passed true.
int barrier(int line, bool predicate);
void note_atomic(const void* address, size_t size, Access kind, const void* code);
void note_fence();
// Abandons the launch. `code` is the address of the instruction to blame, if there is one.
[[noreturn]] void fail(const void* code, const char* format, ...);

// Everything that the executor and the Python side need to know about one compiled kernel.
struct CompiledKernel {
    void (*run)(void** arguments);
    // One word a parameter: "v" (value), "p" (pointer) or "c" (pointer to const), then a NumPy type code.
    void (*describe)(char* text);
    char* image;
    char* static_shared;
    char* image_end;
};

}  // namespace hostcuda
#pragma GCC visibility pop
