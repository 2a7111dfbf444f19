// One pass over the inputs, which finds all that the planner needs to know about them.
#include "common.cuh"

constexpr int SURVEY_THREADS = 256;

// Extremes meet through atomicMax on integers that rank as the floats do. Zero is the lowest rank.
__device__ inline u64 rank_of(double value) {
    const u64 bits = __double_as_longlong(value);
    return bits >> 63 ? ~bits : bits | 1ull << 63;
}

// `found` gets the ranks of minus the least and of the greatest value of each column, and then the bits of
// `size` rows as float64, one from each of `size` equal runs. NaN counts as infinity.
template <typename Value>
__device__ inline void survey_array(const Value* __restrict__ values, i64 count, int columns, int size,
                                    u64* found) {
    __shared__ Value lows[SURVEY_THREADS], highs[SURVEY_THREADS];
    // Each thread strides by whole rows, so it stays in one column while the warp reads consecutive values.
    const i64 stride = thread_count() / columns * columns, total = count * columns;
    Value low = infinity<Value>(), high = -low;
#pragma unroll 8
    for (i64 i = thread_index() < stride ? thread_index() : total; i < total; i += stride) {
        const Value value = values[i];
        low = min(low, value);
        high = max(high, value == value ? value : infinity<Value>());
    }
    lows[threadIdx.x] = low;
    highs[threadIdx.x] = high;
    __syncthreads();
    if (threadIdx.x < columns) {
        for (int other = threadIdx.x; other < SURVEY_THREADS; other += columns) {
            low = min(low, lows[other]);
            high = max(high, highs[other]);
        }
        const int column = thread_index() % columns;
        atomicMax(found + column, rank_of(-low));
        atomicMax(found + columns + column, rank_of(high));
    }
    for (i64 i = thread_index(); i < i64(size) * columns; i += thread_count()) {
        const i64 run = i / columns, start = run * count / size, stop = (run + 1) * count / size;
        const u64 mixed = (run ^ run << 21 ^ count) * 0x9E3779B97F4A7C15ull;
        const i64 row = start + __umulhi((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9ull >> 32, stop - start);
        found[2 * columns + i] = __double_as_longlong(values[row * columns + i % columns]);
    }
}

// Up to three arrays, one for each blockIdx.y. `shapes` holds the rows, the columns, the size of the sample
// and the place in `found` of each. The grid needs at least as many threads as any has columns.
// Checked as: <float, float, float>; <double, float, double>
template <typename First, typename Second, typename Third>
__global__ void __launch_bounds__(SURVEY_THREADS)
survey(const First* first, const Second* second, const Third* third, Values<i64, 12> shapes, u64* found) {
    if (blockIdx.y == 0) survey_array(first, shapes[0], shapes[1], shapes[2], found);
    if (blockIdx.y == 1) survey_array(second, shapes[4], shapes[5], shapes[6], found + shapes[7]);
    if (blockIdx.y == 2) survey_array(third, shapes[8], shapes[9], shapes[10], found + shapes[11]);
}
