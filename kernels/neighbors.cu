// The squared distance from each point to its k-th nearest neighbour, for k a large share of the points.
#include "common.cuh"

constexpr int THREADS = 256;
constexpr int BINS_EACH = 4;
constexpr int BINS = THREADS * BINS_EACH;

// Explicit fused operations give the same bits in every pass.
__device__ inline double square_between(const double* __restrict__ columns, i64 count, int dimensions, i64 a, i64 b) {
    double square = 0;
    for (int axis = 0; axis < dimensions; ++axis) {
        const double gap = columns[axis * count + a] - columns[axis * count + b];
        square = fma(gap, gap, square);
    }
    return square;
}

// One block for each point, with points stored as (d, n) so that loads coalesce. The block histograms the
// squares between `low` and `high`, and keeps the bin that holds the rank, until its squares are all equal.
// Computing the squares again in each pass costs less than storing them. Whole counts make the sums exact.
__global__ void __launch_bounds__(THREADS)
    neighbors_ranked_squares(const double* __restrict__ columns, const i64* __restrict__ counts, i64 count,
                             int dimensions, i64 rank, i64 first, double* __restrict__ squares) {
    __shared__ u64 histogram[BINS];
    const i64 target = first + blockIdx.x;
    double low = 0, high = infinity<double>(), scale = 0;
    int chosen = 0;
    while (true) {
        double least = infinity<double>(), most = 0;
        for (i64 item = threadIdx.x; item < count; item += THREADS) {
            const double square = square_between(columns, count, dimensions, item, target);
            if (square >= low && square <= high && int((square - low) * scale) == chosen) {
                least = fmin(least, square);
                most = fmax(most, square);
            }
        }
        for (int bin = threadIdx.x; bin < BINS; bin += THREADS) histogram[bin] = 0;
        low = block_reduce(least, Min());  // its barriers also publish the zeros
        high = block_reduce(most, Max());
        if (high - low < 1e-300) break;

        scale = (BINS - 0.5) / (high - low);
        for (i64 item = threadIdx.x; item < count; item += THREADS) {
            const double square = square_between(columns, count, dimensions, item, target);
            if (square >= low && square <= high) atomicAdd(histogram + int((square - low) * scale), u64(counts[item]));
        }
        __syncthreads();

        i64 masses[BINS_EACH], own = 0, total;
#pragma unroll
        for (int bin = 0; bin < BINS_EACH; ++bin) own += masses[bin] = i64(histogram[threadIdx.x * BINS_EACH + bin]);
        i64 below = block_exclusive_sum(own, total), skipped = 0;
        int bins_skipped = 0;
#pragma unroll
        for (int bin = 0; bin < BINS_EACH; ++bin) {
            below += masses[bin];
            skipped += below < rank ? masses[bin] : 0;
            bins_skipped += below < rank;
        }
        chosen = block_sum(bins_skipped);
        rank -= block_sum(skipped);
    }
    if (threadIdx.x == 0) squares[target] = low;
}
