// Sums over pairs: every pair in any dimension, the pairs in neighbouring cells, or those within each cloud.
//
// The sources are dealt out in turn into `all_shares` shares. A launch takes those from `first_share` on, so a
// long sum can go through in many short launches.
#include "sums/cells.cuh"
#include "sums/pairs.cuh"

constexpr int PAIR_THREADS = LAYOUT(sums.PAIR_THREADS);
constexpr int TILE = 128;  // sources summed plainly, before a compensated sum takes over
constexpr int WIDE_TILE = LAYOUT(sums.WIDE_TILE);

// Clouds of equal size lie end to end. `clouds` holds the launch's first target, and the targets and the
// sources of one cloud. This is where the sources of the launch's target i begin.
__device__ inline int cloud_start(const Values<int, 3>& clouds, int i) {
    return (clouds[0] + i) / clouds[1] * clouds[2];
}

// Packs the rows `order`, or all rows, and fills up to `pitch` with zeros. `frame` holds the origin and then the
// factor of each axis, unless coordinates have one part.
// Checked as: <float, 1, float, float>; <float, 4, double, double>; <double, 1, double, float>
template <typename Real, int PARTS, typename Point, typename Weight>
__global__ void pack(const Point* __restrict__ points, int dims, const double* __restrict__ frame,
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
            cut<Real, PARTS>(points[row * dims + axis], PARTS > 1 ? frame[axis] : 0,
                             PARTS > 1 ? frame[dims + axis] : 0, parts);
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
// lets the larger variants take more registers instead of spilling; 0 leaves float32 to the compiler.
// Checked as: <float, 3, 1, false, 1, 1, true, 4, float, float, float>;
// <float, 3, 2, true, 8, 1, false, 2, double, double, double>;
// <float, 8, 4, true, 1, 9, false, 1, double, double, double>;
// <double, 3, 1, false, 4, 4, false, 1, double, double, double>;
// <double, 8, 1, false, 1, 9, false, 1, double, double, double>
template <typename Real, int DIM, int PARTS, bool SPLIT, int COLUMNS, int VARIANTS, bool ROUND, int EACH,
          typename Point, typename Partial, typename Result>
__global__ void __launch_bounds__(PAIR_THREADS, sizeof(Partial) == 8 ? 2 : 0)
tiled_sum(const Real* __restrict__ packed, i64 pitch, int columns, const Point* __restrict__ targets,
          int count, Values<double, DIM> origins, Values<double, DIM> factors, Values<Real, DIM> scales,
          double first_factor, double first_floor, const double* rules, Result* results, int first_share,
          int all_shares, Partial* partials) {
    using Own = Target<Real, DIM, PARTS, SPLIT, COLUMNS, VARIANTS, ROUND>;
    __shared__ Quad<Real> tile[Own::ROWS][TILE / 4];
    const i64 first_target = i64(blockIdx.x) * EACH * PAIR_THREADS + threadIdx.x;
    Own own[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        own[k].load(targets + min(first_target + k * PAIR_THREADS, i64(count - 1)) * DIM, origins, factors);
    }
    for (i64 first = i64(first_share + blockIdx.y) * TILE; first < pitch; first += i64(all_shares) * TILE) {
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
        for (int k = 0; k < EACH && !SPLIT; ++k) own[k].fold();
        __syncthreads();
    }
    const Destination<Partial, Result> to{
        count, columns * VARIANTS, {first_factor, first_floor, rules}, partials, results};
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const i64 i = first_target + k * PAIR_THREADS;
#pragma unroll
        for (int output = 0; output < Own::OUTPUTS; ++output) {
            const Partial sum = own[k].template total<Partial>(output, scales);
            if (i < count) to.write(i, i, blockIdx.y, blockIdx.z * Own::OUTPUTS + output, sum);
        }
    }
}

// The sources in the cells around each target, or those of its cloud if there are no `starts`. A target has
// `lanes` threads, 1 or 32, in each of gridDim.y blocks, and they take its sources four at a time in turn.
// Targets are sorted by cell, so the threads of a warp mostly read the same sources.
// `offsets` leads from a bucket to the first of each run of three buckets around it.
// Checked as: <float, 3, 1, false, 1, 1, true, float, float, float>;
// <float, 8, 4, true, 1, 9, false, double, double, double>;
// <double, 3, 1, false, 4, 4, false, double, double, double>
template <typename Real, int DIM, int PARTS, bool SPLIT, int COLUMNS, int VARIANTS, bool ROUND, typename Point,
          typename Partial, typename Result>
__global__ void __launch_bounds__(PAIR_THREADS)
ranged_sum(const int* __restrict__ starts, int buckets, Values<double, 9> cells, Values<int, 9> offsets,
           Values<int, 3> clouds, const int* __restrict__ order, int lanes, const Real* __restrict__ packed,
           i64 pitch, int columns, const Point* __restrict__ targets, int count, Values<double, DIM> origins,
           Values<double, DIM> factors, Values<Real, DIM> scales, double first_factor, double first_floor,
           const double* rules, Result* results, int first_share, int all_shares, Partial* partials) {
    using Own = Target<Real, DIM, PARTS, SPLIT, COLUMNS, VARIANTS, ROUND>;
    const i64 i = lanes == 1 ? thread_index() : thread_index() / WARP;
    if (i >= count) return;
    const i64 row = order ? order[i] : i;
    const int lane = lane_index() & (lanes - 1);
    const i64 turn = 4 * (i64(first_share + blockIdx.y) * lanes + lane), stride = 4 * i64(all_shares) * lanes;
    Own own;
    own.load(targets + row * DIM, origins, factors);
    int quads_added = 0;
    const auto add_range = [&](int start, int stop) {
        for (i64 first = (start & ~3) + turn; first < stop && start < stop; first += stride) {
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
            if (!SPLIT && ++quads_added % (TILE / 4) == 0) own.fold();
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
        const int start = !starts ? cloud_start(clouds, i) : range % 2 ? 0 : starts[low];
        add_range(start, starts ? starts[min(high, buckets)] : start + clouds[2]);
    }
    const Destination<Partial, Result> to{
        count, columns * VARIANTS, {first_factor, first_floor, rules}, partials, results};
#pragma unroll
    for (int output = 0; output < Own::OUTPUTS; ++output) {
        Partial sum = own.template total<Partial>(output, scales);
        if (lanes > 1) sum = warp_sum(sum);
        if (lane == 0) to.write(i, row, blockIdx.y, blockIdx.z * Own::OUTPUTS + output, sum);
    }
}

// For each block of targets, in the order of their buckets: the most sources in any run of three buckets around
// one of them. The threads of a warp go through their runs in step, so the longest sets the pace.
__global__ void longest_runs(const int* __restrict__ starts, int buckets, Values<int, 9> offsets, int runs,
                             const int* __restrict__ target_starts, int count, int* __restrict__ longest) {
    const int bucket = find_run(target_starts, buckets, min(thread_index(), i64(count - 1)));
    int most = 0;
    for (int run = 0; run < runs; ++run) {
        const int low = (bucket + offsets[run]) & (buckets - 1);
        most = max(most, starts[min(low + 3, buckets)] - starts[low] + starts[max(low + 3 - buckets, 0)]);
    }
    most = block_reduce(most, Max());
    if (threadIdx.x == 0) longest[blockIdx.x] = most;
}

// Every pair in a cloud of whole tiles, when a target has too many coordinates for registers. The targets are
// packed too. Each thread keeps the exponents of one target and WIDE_TILE sources while it goes through the
// axes. The two halves of its sums live in `partials`, (2, shares, outputs, count).
// Checked as: <float, 1, false>; <float, 2, true>; <float, 4, true>; <double, 1, false>
template <typename Real, int PARTS, bool SPLIT>
__global__ void __launch_bounds__(PAIR_THREADS, SPLIT ? 2 : 0)
wide_sum(const Real* __restrict__ packed, i64 pitch, Values<int, 3> clouds, int dims, int columns, int variants,
         const Real* __restrict__ targets, int count, const Real* __restrict__ scales, int shares,
         int first_share, int all_shares, Real* __restrict__ partials) {
    const i64 i = thread_index() % count, share = thread_index() / count;
    if (share >= shares) return;
    const int outputs = columns * variants;
    Real* folded = partials + share * outputs * count + i;
    Real* recent = folded + i64(shares) * outputs * count;
    for (i64 at = 0; at < i64(outputs) * count; at += count) folded[at] = recent[at] = 0;
    packed += cloud_start(clouds, i);
    for (i64 first = (first_share + share) * WIDE_TILE; first < clouds[2]; first += i64(all_shares) * WIDE_TILE) {
        const auto for_each_gap = [&](int axis, auto use) {
            Real place[PARTS];
#pragma unroll
            for (int part = 0; part < PARTS; ++part) {
                place[part] = targets[i64(axis * PARTS + part) * count + i];
            }
#pragma unroll
            for (int source = 0; source < WIDE_TILE; source += 4) {
                Gap<Real, PARTS> gaps[4];
#pragma unroll
                for (int part = 0; part < PARTS; ++part) {
                    const Quad<Real> sources =
                        load_quad(packed + (axis * PARTS + part) * pitch + first + source);
#pragma unroll
                    for (int k = 0; k < 4; ++k) gaps[k].add(part, sources[k] - place[part]);
                }
#pragma unroll
                for (int k = 0; k < 4; ++k) use(source + k, gaps[k]);
            }
        };
        Exponent<Real, PARTS, SPLIT> exponents[WIDE_TILE];
#pragma unroll 1
        for (int axis = 0; axis < dims;) {
#pragma unroll 1
            for (const int stop = SPLIT ? min(axis + CARRY_AXES, dims) : dims; axis < stop; ++axis) {
                const Real scale = PARTS == 1 ? scales[axis] : 1;
                for_each_gap(axis, [&](int source, auto gap) { exponents[source].add(gap, scale); });
            }
#pragma unroll
            for (int source = 0; source < WIDE_TILE; ++source) exponents[source].carry();
        }
        Real kernels[WIDE_TILE];
#pragma unroll
        for (int source = 0; source < WIDE_TILE; ++source) kernels[source] = exponents[source].power(1);
#pragma unroll 1
        for (int output = 0; output < outputs; ++output) {
            const Real* weights = packed + (dims * PARTS + output / variants) * pitch + first;
            const int axis = output % variants - 1;
            const i64 at = i64(output) * count;
            Running<Real> sum{folded[at], recent[at]};
            Quad<Real> four;
            const auto weight = [&](int source) {
                if (source % 4 == 0) four = load_quad(weights + source);
                return four[source % 4];
            };
            if (axis >= 0) {
                const Real scale = PARTS == 1 ? scales[axis] : 1;
                for_each_gap(axis, [&](int source, auto gap) {
                    sum.recent += kernels[source] * weight(source) * scale * gap.rounded();
                    if (SPLIT && folds_after(source, true)) sum.fold();
                });
            } else {
#pragma unroll
                for (int source = 0; source < WIDE_TILE; ++source) {
                    sum.recent += kernels[source] * weight(source);
                    if (SPLIT && folds_after(source, false)) sum.fold();
                }
            }
            if (!SPLIT) sum.fold();
            folded[at] = sum.folded;
            recent[at] = sum.recent;
        }
    }
}

// Adds up the shares of each result, with `lanes` threads, 1 or 32, to a result. `earlier`, if given, holds the
// sums of the launches before, and gets these added.
// Checked as: <float, float>; <double, double>
template <typename Partial, typename Result>
__global__ void sum_shares(const Partial* __restrict__ partials, int shares, int lanes,
                           double* __restrict__ earlier, const int* __restrict__ order, int count, int outputs,
                           double first_factor, double first_floor, const double* rules,
                           Result* __restrict__ results) {
    const i64 at = thread_index() / lanes, size = i64(count) * outputs, i = at % count;
    if (at >= size) return;
    const int lane = thread_index() % lanes, output = at / count;
    Running<double> total;
    for (int share = lane; share < shares; share += lanes) {
        total.recent += partials[share * size + at];
        if (sizeof(Partial) == 8) total.fold();
    }
    double sum = total.folded + total.recent;
    if (lanes > 1) sum = warp_sum(sum);
    if (lane) return;
    if (earlier) earlier[at] = sum += earlier[at];
    const Finish finish{first_factor, first_floor, rules};
    results[(order ? order[i] : i) * outputs + output] = narrow<Result>(finish(sum, output));
}
