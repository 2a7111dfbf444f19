// Types and small device functions that every kernel file shares.
// The warp and block functions need one-dimensional blocks of whole warps, and every thread of the
// warp or block must call them. They combine values in a fixed order, so results repeat bit for bit.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;
constexpr double LOG2_E = 1.4426950408889634;
constexpr double LN_2 = 0.6931471805599453;

// A few numbers passed by value: they travel with the launch and are read from constant memory.
template <typename T, int COUNT>
struct Values {
    T items[COUNT];
    __device__ const T& operator[](int index) const { return items[index]; }
};

__device__ inline i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return i64(gridDim.x) * blockDim.x; }
__device__ inline int lane_index() { return threadIdx.x % WARP; }
__device__ inline int warp_index() { return threadIdx.x / WARP; }

// The launch's `shared_bytes`, aligned for any vector type.
template <typename T>
__device__ inline T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char dynamic_bytes[];
    return reinterpret_cast<T*>(dynamic_bytes);
}

// NVRTC has no <limits> and no INFINITY.
template <typename Real>
__device__ inline Real infinity() {
    return Real(__int_as_float(0x7f800000));
}

// 2^x within 2 ulp. CuPy flushes denormals, which makes this one instruction, and zero below 2^-126.
__device__ inline float fast_exp2(float x) { return exp2f(x); }

// 2^x for x < 1024, with a relative error below 1e-15, and zero below 2^-1021. NaN gives zero.
__device__ inline double fast_exp2(double x) {
    // Adding 1.5 * 2^52 rounds x to an integer, and leaves that integer in the low word.
    constexpr double ROUNDER = 6755399441055744.0;
    const double shifted = x + ROUNDER;
    const double fraction = x - (shifted - ROUNDER);
    // The Chebyshev interpolant of 2^fraction on [-1/2, 1/2].
    double power = 4.4558179083360645e-10;
    power = fma(power, fraction, 7.074194297288521e-09);
    power = fma(power, fraction, 1.0178057087733941e-07);
    power = fma(power, fraction, 1.3215432535912375e-06);
    power = fma(power, fraction, 1.5252733841556773e-05);
    power = fma(power, fraction, 0.00015403530463724353);
    power = fma(power, fraction, 0.001333355814640647);
    power = fma(power, fraction, 0.009618129107587256);
    power = fma(power, fraction, 0.055504108664821625);
    power = fma(power, fraction, 0.24022650695910158);
    power = fma(power, fraction, 0.6931471805599453);
    power = fma(power, fraction, 1.0);
    const int high_word = __double2hiint(power) + int(u32(__double2loint(shifted)) << 20);
    // A mask, since `?:` compiles to a branch around the polynomial, which nearly doubles its instructions.
    const int keep = -int(x >= -1021.0);
    return __hiloint2double(high_word & keep, __double2loint(power) & keep);
}

struct Sum {
    template <typename T>
    __device__ T operator()(T a, T b) const { return a + b; }
};

struct Min {
    template <typename T>
    __device__ T operator()(T a, T b) const { return b < a ? b : a; }
};

struct Max {
    template <typename T>
    __device__ T operator()(T a, T b) const { return a < b ? b : a; }
};

// Every lane gets the combination of the warp's values.
template <typename T, typename Combine>
__device__ inline T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Every thread gets the combination of the block's values.
template <typename T, typename Combine>
__device__ inline T block_reduce(T value, Combine combine) {
    __shared__ T warp_results[WARP];
    value = warp_reduce(value, combine);
    if (lane_index() == 0) warp_results[warp_index()] = value;
    __syncthreads();
    value = warp_results[0];
    for (int warp = 1; warp < blockDim.x / WARP; ++warp) value = combine(value, warp_results[warp]);
    __syncthreads();  // the next call reuses warp_results
    return value;
}

template <typename T>
__device__ inline T warp_sum(T value) { return warp_reduce(value, Sum()); }

template <typename T>
__device__ inline T block_sum(T value) { return block_reduce(value, Sum()); }

// The sum of the values of this lane and the lanes below it.
template <typename T>
__device__ inline T warp_inclusive_sum(T value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const T below = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane_index() >= distance) value += below;
    }
    return value;
}

// The sum of the values of the threads below this one. `total` gets the sum over the whole block.
template <typename T>
__device__ inline T block_exclusive_sum(T value, T& total) {
    __shared__ T warp_totals[WARP];
    const T inclusive = warp_inclusive_sum(value);
    const T lanes_below = __shfl_up_sync(ALL_LANES, inclusive, 1);
    if (lane_index() == WARP - 1) warp_totals[warp_index()] = inclusive;
    __syncthreads();
    T below = lane_index() > 0 ? lanes_below : T(0);
    total = T(0);
    for (int warp = 0; warp < blockDim.x / WARP; ++warp) {
        if (warp == warp_index()) below += total;
        total += warp_totals[warp];
    }
    __syncthreads();  // the next call reuses warp_totals
    return below;
}
