// CUDA's keywords, vector types, barriers, warp operations and atomics, for g++.
#pragma once
#include "executor.h"

#define __global__ inline  // so that only the kernel asked for is compiled
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // one block runs at a time
#define __builtin_assume(condition)
#define UNWATCHED __attribute__((no_sanitize_thread, noinline))

// Constant as far as one fiber can tell.
extern const dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = hostcuda::WARP_LANES;

#define VECTOR_TYPES(NAME, T)                                                         \
    struct alignas(2 * sizeof(T)) NAME##2 { T x, y; };                                \
    struct NAME##3 { T x, y, z; };                                                    \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) NAME##4 { T x, y, z, w; };     \
    inline NAME##2 make_##NAME##2(T x, T y) { return {x, y}; }                        \
    inline NAME##3 make_##NAME##3(T x, T y, T z) { return {x, y, z}; }                \
    inline NAME##4 make_##NAME##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(char, signed char)
VECTOR_TYPES(uchar, unsigned char)
VECTOR_TYPES(short, short)
VECTOR_TYPES(ushort, unsigned short)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(longlong, long long)
VECTOR_TYPES(ulonglong, unsigned long long)
VECTOR_TYPES(float, float)
VECTOR_TYPES(double, double)

template <typename T> T __ldg(const T* address) { return *address; }
template <typename T> T __ldcs(const T* address) { return *address; }
template <typename T> T __ldcg(const T* address) { return *static_cast<const volatile T*>(address); }
template <typename T> void __stcs(T* address, T value) { *address = value; }
inline void __threadfence() { hostcuda::note_fence(); }
inline void __threadfence_block() {}
inline void __trap() { hostcuda::fail(nullptr, "the kernel called __trap"); }

#define __syncthreads() void(hostcuda::barrier(__LINE__, false))
#define __syncthreads_count(predicate) hostcuda::barrier(__LINE__, (predicate))
#define __syncthreads_or(predicate) int(hostcuda::barrier(__LINE__, (predicate)) > 0)
#define __syncthreads_and(predicate) int(hostcuda::barrier(__LINE__, !(predicate)) == 0)

namespace hostcuda {

template <typename T>
unsigned long long bits_of(T value) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    return bits;
}

// Reading from a lane that takes no part gives NaN or -1.
template <typename T>
UNWATCHED T shuffle(unsigned mask, T value, int source) {
    const Exchange& lanes = exchange(mask, bits_of(value));
    const unsigned long long bits = lanes.present >> source & 1 ? lanes.values[source] : ~0ull;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// Calls visit(lane, bits) for each lane that takes part.
template <typename Visit>
UNWATCHED void gather(unsigned mask, unsigned long long bits, Visit visit) {
    const Exchange& lanes = exchange(mask, bits);
    for (int lane = 0; lane < WARP_LANES; ++lane) {
        if (lanes.present >> lane & 1) visit(lane, lanes.values[lane]);
    }
}

inline unsigned lanes_with(unsigned mask, unsigned long long own, unsigned long long wanted) {
    unsigned found = 0;
    gather(mask, own, [&](int lane, unsigned long long bits) { found |= unsigned(bits == wanted) << lane; });
    return found;
}

}  // namespace hostcuda

inline void __syncwarp(unsigned mask = ~0u) { hostcuda::exchange(mask, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return hostcuda::lanes_with(mask, vote != 0, 1); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
    return hostcuda::lanes_with(mask, hostcuda::bits_of(value), hostcuda::bits_of(value));
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    return hostcuda::shuffle(mask, value, (hostcuda::lane() & -width) | (source & (width - 1)));
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
    const int lane = hostcuda::lane();
    return hostcuda::shuffle(mask, value, (lane ^ flip) < (lane & -width) + width ? lane ^ flip : lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = warpSize) {
    const int lane = hostcuda::lane();
    return hostcuda::shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = warpSize) {
    const int lane = hostcuda::lane();
    return hostcuda::shuffle(mask, value, lane % width >= distance ? lane - distance : lane);
}

// Only the overloads that CUDA has: there is no atomicAdd on long long and no atomicMin on float.
#define ATOMIC(KIND, NAME, T, UPDATED, ...)                                                            \
    UNWATCHED inline T NAME(T* address, __VA_ARGS__) {                                                 \
        hostcuda::note_atomic(address, sizeof(T), hostcuda::Access::KIND, __builtin_return_address(0)); \
        const T old = *address;                                                                        \
        *address = UPDATED;                                                                            \
        return old;                                                                                    \
    }
#define NUMBER_ATOMICS(T)                                \
    ATOMIC(ATOMIC_SUM, atomicAdd, T, old + value, T value) \
    ATOMIC(ATOMIC_OTHER, atomicExch, T, value, T value)
#define ORDER_ATOMICS(T)                                                 \
    ATOMIC(ATOMIC_OTHER, atomicMin, T, value < old ? value : old, T value) \
    ATOMIC(ATOMIC_OTHER, atomicMax, T, value > old ? value : old, T value)
#define INTEGER_ATOMICS(T)                                   \
    NUMBER_ATOMICS(T)                                        \
    ORDER_ATOMICS(T)                                         \
    ATOMIC(ATOMIC_OTHER, atomicAnd, T, old & value, T value) \
    ATOMIC(ATOMIC_OTHER, atomicOr, T, old | value, T value)  \
    ATOMIC(ATOMIC_OTHER, atomicXor, T, old ^ value, T value) \
    ATOMIC(ATOMIC_OTHER, atomicCAS, T, old == expected ? value : old, T expected, T value)
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ORDER_ATOMICS(long long)
NUMBER_ATOMICS(float)
ATOMIC(ATOMIC_SUM, atomicAdd, double, old + value, double value)
ATOMIC(ATOMIC_SUM, atomicSub, int, old - value, int value)
ATOMIC(ATOMIC_SUM, atomicSub, unsigned, old - value, unsigned value)
ATOMIC(ATOMIC_SUM, atomicInc, unsigned, old >= limit ? 0 : old + 1, unsigned limit)
