// The grid of pixels at which the light is measured. A block has a thread for each.
#pragma once
#include "common.cuh"

constexpr int PROBE_ROWS = LAYOUT(background.PROBE_ROWS), PROBE_COLUMNS = LAYOUT(background.PROBE_COLUMNS);
constexpr int PROBES = PROBE_ROWS * PROBE_COLUMNS, MEDIAN_BITS = LAYOUT(background.MEDIAN_BITS);
constexpr float GAIN_UNIT = LAYOUT(background.GAIN_UNIT);

__device__ inline int probe_row(int height) {
    return (2 * (threadIdx.x / PROBE_COLUMNS) + 1) * height / (2 * PROBE_ROWS);
}

__device__ inline int probe_column(int width) {
    return (2 * (threadIdx.x % PROBE_COLUMNS) + 1) * width / (2 * PROBE_COLUMNS);
}

// The middle of the `count` keys in use, one from each thread, found one bit at a time.
__device__ inline int block_median(float value, bool used, int count) {
    constexpr float LARGEST_KEY = (1 << MEDIAN_BITS) - 1;
    const int key = int(used ? fminf(value, LARGEST_KEY) : LARGEST_KEY);
    int median = 0;
    for (int bit = MEDIAN_BITS - 1; bit >= 0; --bit) {
        const int trial = median | 1 << bit;
        if (__syncthreads_count(key < trial) <= count / 2) median = trial;
    }
    return median;
}
