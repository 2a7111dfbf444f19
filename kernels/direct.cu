// Sums over pairs: every pair in any dimension, or the pairs in neighbouring cells.
#include "cells.cuh"
#include "pairs.cuh"

constexpr int PAIR_THREADS = 128;
constexpr int TILE = 128;  // sources summed plainly, before a compensated sum takes over
constexpr int WIDE_TILE = 32;

// Packs the rows `order`, or all rows, and fills up to `pitch` with zeros.
// Checked as: <float, 1, float, float>; <float, 3, double, double>; <double, 1, double, float>
template <typename Real, int PARTS, typename Point, typename Weight>
__global__ void pack(const Point* __restrict__ points, int dims, double first_factor, const double* factors,
                     const Weight* weight_values, int weight_stride, double first_scale, const double* scales,
                     int columns, const int* __restrict__ order, int count, i64 pitch,
                     Real* __restrict__ packed) {
    const Weights<Weight> weights{weight_values, weight_stride, first_scale, scales};
    const i64 i = thread_index();
    if (i >= pitch) return;
    const i64 row = order && i < count ? order[i] : i;
    for (int axis = 0; axis < dims; ++axis) {
        Real parts[PARTS] = {};
        if (i < count) {
            cut<Real, PARTS>(points[row * dims + axis], factors ? factors[axis] : first_factor, parts);
        }
#pragma unroll
        for (int part = 0; part < PARTS; ++part) packed[(axis * PARTS + part) * pitch + i] = parts[part];
    }
    for (int column = 0; column < columns; ++column) {
        packed[(dims * PARTS + column) * pitch + i] = i < count ? weights(row, column) : 0;
    }
}

// Every pair, for many targets. Each thread keeps EACH targets, and tiles of sources stream through shared
// memory. blockIdx.y takes a share of the tiles, and blockIdx.z a group of columns. The bound of two blocks
// lets float64 take more registers instead of spilling; 0 leaves float32 to the compiler.
// Checked as: <float, 3, 1, 1, 1, true, 4, float, float>; <float, 8, 3, 1, 9, false, 1, double, double>;
// <double, 3, 1, 4, 4, false, 1, double, double>; <double, 8, 1, 1, 9, false, 1, double, double>
template <typename Real, int DIM, int PARTS, int COLUMNS, int VARIANTS, bool ROUND, int EACH, typename Point,
          typename Result>
__global__ void __launch_bounds__(PAIR_THREADS, sizeof(Real) == 8 ? 2 : 0)
tiled_sum(const Real* __restrict__ packed, i64 pitch, int columns, const Point* __restrict__ targets,
          int count, Values<double, DIM> factors, Values<Real, DIM> scales, double first_factor,
          double first_floor, const double* rules, Real* partials, Result* results) {
    using Own = Target<Real, DIM, PARTS, COLUMNS, VARIANTS, ROUND>;
    __shared__ Quad<Real> tile[Own::ROWS][TILE / 4];
    const i64 first_target = i64(blockIdx.x) * EACH * PAIR_THREADS + threadIdx.x;
    Own own[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        own[k].load(targets + min(first_target + k * PAIR_THREADS, i64(count - 1)) * DIM, factors);
    }
    for (i64 first = i64(blockIdx.y) * TILE; first < pitch; first += i64(gridDim.y) * TILE) {
        const int quads = min(i64(TILE), pitch - first) / 4;
        for (int row = warp_index(); row < Own::ROWS && lane_index() < quads; row += PAIR_THREADS / WARP) {
            const Real* sources = packed + packed_row<Own::PLACES, COLUMNS>(row, columns) * pitch + first;
            tile[row][lane_index()] = load_quad(sources + 4 * lane_index());
        }
        __syncthreads();
#pragma unroll 1
        for (int quad = 0; quad < quads; ++quad) {
            Quad<Real> sources[Own::ROWS];
#pragma unroll
            for (int row = 0; row < Own::ROWS; ++row) sources[row] = tile[row][quad];
#pragma unroll
            for (int k = 0; k < EACH; ++k) own[k].add(sources, scales);
        }
#pragma unroll
        for (int k = 0; k < EACH; ++k) own[k].settle();
        __syncthreads();
    }
    const Destination<Real, Result> to{
        count, columns * VARIANTS, {first_factor, first_floor, rules}, partials, results};
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const i64 i = first_target + k * PAIR_THREADS;
#pragma unroll
        for (int output = 0; output < Own::OUTPUTS; ++output) {
            if (i < count) {
                to.write(i, i, blockIdx.y, blockIdx.z * Own::OUTPUTS + output, own[k].total(output, scales));
            }
        }
    }
}

// The sources in the cells around each target, or all sources if there are no `starts`. A target has `lanes`
// threads, 1 or 32, in each of gridDim.y blocks, and they take its sources four at a time in turn.
// Targets are sorted by cell, so the threads of a warp mostly read the same sources.
// `offsets` leads from a bucket to the first of each run of three buckets around it.
// Checked as: <float, 3, 1, 1, 1, true, float, float>; <float, 8, 3, 1, 9, false, double, double>;
// <double, 3, 1, 4, 4, false, double, double>
template <typename Real, int DIM, int PARTS, int COLUMNS, int VARIANTS, bool ROUND, typename Point,
          typename Result>
__global__ void __launch_bounds__(PAIR_THREADS)
ranged_sum(const int* __restrict__ starts, int buckets, Values<double, 9> cells, Values<int, 9> offsets,
           const int* __restrict__ order, int lanes, const Real* __restrict__ packed, i64 pitch,
           int columns, const Point* __restrict__ targets, int count, Values<double, DIM> factors,
           Values<Real, DIM> scales, double first_factor, double first_floor, const double* rules,
           Real* partials, Result* results) {
    using Own = Target<Real, DIM, PARTS, COLUMNS, VARIANTS, ROUND>;
    const i64 i = lanes == 1 ? thread_index() : thread_index() / WARP;
    if (i >= count) return;
    const i64 row = order ? order[i] : i;
    const int lane = lane_index() & (lanes - 1), turn = 4 * (blockIdx.y * lanes + lane);
    Own own;
    own.load(targets + row * DIM, factors);
    int quads_added = 0;
    const auto add_range = [&](int start, int stop) {
        for (i64 first = i64(start & ~3) + turn; first < stop && start < stop;
             first += 4 * gridDim.y * lanes) {
            Quad<Real> sources[Own::ROWS];
#pragma unroll
            for (int part = 0; part < Own::ROWS; ++part) {
                sources[part] =
                    load_quad(packed + packed_row<Own::PLACES, COLUMNS>(part, columns) * pitch + first);
#pragma unroll
                for (int k = 0; k < 4; ++k) {
                    if (part >= Own::PLACES && u32(int(first) + k - start) >= u32(stop - start)) {
                        sources[part][k] = 0;
                    }
                }
            }
            own.add(sources, scales);
            if (++quads_added % (TILE / 4) == 0) own.settle();
        }
    };
    bool stray = false;
    const int bucket =
        starts ? bucket_of<(DIM < 3 ? DIM : 3)>(targets + row * DIM, cells, buckets, stray) : 0;
    // Each run of three buckets is one range, and a second if it passes the end of the ring.
#pragma unroll 1
    for (int range = 0; range < (!starts ? 1 : DIM == 1 ? 2 : DIM == 2 ? 6 : 18); ++range) {
        const int low = (bucket + offsets[range / 2]) & (buckets - 1), high = low + 3 - range % 2 * buckets;
        if (starts && high <= 0) continue;
        add_range(!starts || range % 2 ? 0 : starts[low], starts ? starts[min(high, buckets)] : int(pitch));
    }
    own.settle();
    const Destination<Real, Result> to{
        count, columns * VARIANTS, {first_factor, first_floor, rules}, partials, results};
#pragma unroll
    for (int output = 0; output < Own::OUTPUTS; ++output) {
        const Real sum = lanes == 1 ? own.total(output, scales) : warp_sum(own.total(output, scales));
        if (lane == 0) to.write(i, row, blockIdx.y, blockIdx.z * Own::OUTPUTS + output, sum);
    }
}

// Every pair, when a target has too many coordinates for registers. The targets are packed too. Each thread
// keeps the exponents of one target and WIDE_TILE sources while it goes through the axes. Its compensated
// sums live in `partials` and `excesses`, (shares, outputs, count), which start as zeros.
// Checked as: <float, 1>; <float, 3>; <double, 1>
template <typename Real, int PARTS>
__global__ void __launch_bounds__(PAIR_THREADS)
wide_sum(const Real* __restrict__ packed, i64 pitch, int dims, int columns, int variants,
         const Real* __restrict__ targets, int count, const Real* __restrict__ scales, int shares,
         Real* __restrict__ partials, Real* __restrict__ excesses) {
    const i64 i = thread_index() % count, share = thread_index() / count;
    if (share >= shares) return;
    for (i64 first = share * WIDE_TILE; first < pitch; first += i64(shares) * WIDE_TILE) {
        const auto for_each_gap = [&](int axis, auto use) {
            Real place[PARTS];
#pragma unroll
            for (int part = 0; part < PARTS; ++part) {
                place[part] = targets[i64(axis * PARTS + part) * count + i];
            }
#pragma unroll
            for (int source = 0; source < WIDE_TILE; source += 4) {
                Real gaps[4];
#pragma unroll
                for (int part = 0; part < PARTS; ++part) {
                    const Quad<Real> sources =
                        load_quad(packed + (axis * PARTS + part) * pitch + first + source);
#pragma unroll
                    for (int k = 0; k < 4; ++k) {
                        const Real gap = sources[k] - place[part];
                        gaps[k] = part ? gaps[k] + gap : gap;
                    }
                }
#pragma unroll
                for (int k = 0; k < 4; ++k) use(source + k, gaps[k]);
            }
        };
        Real kernels[WIDE_TILE] = {};
#pragma unroll 1
        for (int axis = 0; axis < dims; ++axis) {
            const Real scale = scales[axis];
            for_each_gap(axis,
                         [&](int source, Real gap) { kernels[source] -= (gap * scale) * (gap * scale); });
        }
#pragma unroll
        for (int source = 0; source < WIDE_TILE; ++source) kernels[source] = fast_exp2(kernels[source]);
#pragma unroll 1
        for (int output = 0; output < columns * variants; ++output) {
            const auto* weights = reinterpret_cast<const Quad<Real>*>(
                packed + (dims * PARTS + output / variants) * pitch + first);
            const auto term = [&](int source) { return kernels[source] * weights[source / 4][source % 4]; };
            Real sum = 0;
            if (output % variants) {
                const int axis = output % variants - 1;
                for_each_gap(axis, [&](int source, Real gap) { sum += term(source) * gap; });
                sum *= scales[axis];
            } else {
#pragma unroll
                for (int source = 0; source < WIDE_TILE; ++source) sum += term(source);
            }
            const i64 at = (share * columns * variants + output) * count + i;
            Total<Real> total{partials[at], excesses[at]};
            total.add(sum);
            partials[at] = total.sum;
            excesses[at] = total.excess;
        }
    }
}

// Adds up the shares of each result, with `lanes` threads, 1 or 32, to a result.
// Checked as: <float, float>; <double, double>
template <typename Real, typename Result>
__global__ void sum_shares(const Real* __restrict__ partials, int shares, int lanes,
                           const int* __restrict__ order, int count, int outputs, double first_factor,
                           double first_floor, const double* rules, Result* __restrict__ results) {
    const i64 at = thread_index() / lanes, size = i64(count) * outputs, i = at % count;
    if (at >= size) return;
    const int lane = thread_index() % lanes, output = at / count;
    Total<Real> total;
    for (int share = lane; share < shares; share += lanes) total.add(partials[share * size + at]);
    const Real sum = lanes == 1 ? total.sum : warp_sum(total.sum);
    const Finish finish{first_factor, first_floor, rules};
    if (lane == 0) results[(order ? order[i] : i) * outputs + output] = finish(sum, output);
}
