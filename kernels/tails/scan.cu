// Log-domain Gaussian sums over every source, for a few targets. Every pair gets an upper bound in float32, and
// only those that could matter are worked out in float64, which most cards run 32 or 64 times slower.
#include "tails/tree.cuh"

// The float32 square of a distance is lowered to a bound in two ways. Rounding a coordinate moves it by a share of
// its distance from the origin, which ROUNDING_SLACK covers. SQUARE_SHARE covers the rest, and leaves over a factor
// 2^(square / 512), which is at least a sixteenth of what the distance adds to a gradient's term.
constexpr float ROUNDING_SLACK = 0x1p-33f;
constexpr float SQUARE_SHARE = 1 - 0x1p-8f;
constexpr double GRADIENT_BITS = 4;
// Clamping brings points no farther apart and lowers sharpness, so bounds stay bounds and nothing overflows.
constexpr float FARTHEST = 1e15f, SHARPEST = 1e18f;

__device__ inline float rough_offset(double value, double origin, double unit) {
    return fminf(fmaxf(float((value - origin) * unit), -FARTHEST), FARTHEST);
}

__device__ inline float rough_sharpness(const double* scales, i64 row) {
    const float scale = scales ? float(scales[row]) : 1.0f;
    return fminf(1 / (scale * scale), SHARPEST);
}

__device__ inline float float_above(double value) {
    const float near = float(value);
    return near * (near > 0 ? 1 + 0x1p-21f : 1 - 0x1p-21f);
}

// A block is one warp: a lane for each of 32 targets, and every `slices`-th tile of the sources from `first` to `stop`.
// `sums` is (slices, count, 1 [+ DIM]). It holds log2 of the sum of w 2^-square so far, and the mean of sharpness
// times offset under it. A source is left out if it is below 2^cull times the largest term that the lane has met.
// Checked as: <1>; <3>; <8>; <70>
template <int DIM>
__global__ void __launch_bounds__(WARP)
scan_sums(const double* __restrict__ sources, const double* __restrict__ log_weights,
          const double* __restrict__ scales, i64 first, i64 stop, const double* __restrict__ unit,
          const double* __restrict__ targets, const double* __restrict__ target_scales,
          const i64* __restrict__ excluded, i64 count, int slices, double cull, bool gradient, double* sums) {
    // In many dimensions a tile is staged a few axes at a time, and a lane's own arrays leave its registers.
    constexpr int AXES = DIM < 32 ? DIM : 32, UNROLLED = DIM <= 16 ? DIM : 1;
    __shared__ __align__(16) float tile[AXES][WARP], tile_weights[WARP], tile_sharpness[WARP];
    __shared__ double origin[DIM];
    // Neighbouring blocks read the same sources, so that they come from the cache.
    const int lane = lane_index(), groups = gridDim.x / slices, slice = blockIdx.x / groups;
    const i64 own_row = i64(blockIdx.x % groups) * WARP + lane, row = min(own_row, count - 1);
    const double* target = targets + row * DIM;
    const double narrowing = target_scales ? 1 / target_scales[row] : 1.0;
    const float sharpness = SQUARE_SHARE * rough_sharpness(target_scales, row);
    const i64 left_out = excluded ? excluded[row] : -1;
    double* result = sums + (slice * count + row) * (gradient ? 1 + DIM : 1);

    for (int axis = lane; axis < DIM; axis += WARP) {
        const double* column = sources + axis;
        origin[axis] = median_of_three(column[stop / 4 * DIM], column[stop / 2 * DIM], column[stop * 3 / 4 * DIM]);
    }
    __syncwarp();
    double pull[DIM], top = LOWEST;
    float place[DIM], slack = 0;
    CompensatedSum sum;
#pragma unroll UNROLLED
    for (int axis = 0; axis < DIM; ++axis) {
        place[axis] = rough_offset(target[axis], origin[axis], unit[axis]);
        slack += ROUNDING_SLACK * place[axis] * place[axis];
        pull[axis] = 0;
    }
    if (first && own_row < count && result[0] > LOWEST) {
        top = result[0];
        sum.total = 1;
        for (int axis = 0; gradient && axis < DIM; ++axis) pull[axis] = result[1 + axis];
    }

    float threshold = -float_above(GRADIENT_BITS - cull - top);
    for (i64 start = first + i64(slice) * WARP; start < stop; start += i64(slices) * WARP) {
        const i64 staged = min(start + lane, stop - 1);
        __syncwarp();
        tile_weights[lane] = float_above(log_weights[staged] * LOG2_E);
        tile_sharpness[lane] = rough_sharpness(scales, staged);
        float squares[WARP];
        for (float& square : squares) square = -slack;
#pragma unroll 1
        for (int first_axis = 0; first_axis < DIM; first_axis += AXES) {
            const int axes = DIM > AXES ? min(AXES, DIM - first_axis) : DIM, from = DIM > AXES ? first_axis : 0;
            if (from) __syncwarp();
#pragma unroll UNROLLED
            for (int axis = from; axis < from + axes; ++axis) {
                tile[axis - from][lane] = rough_offset(sources[staged * DIM + axis], origin[axis], unit[axis]);
            }
            __syncwarp();
#pragma unroll UNROLLED
            for (int axis = from; axis < from + axes; ++axis) {
#pragma unroll
                for (int member = 0; member < WARP; ++member) {
                    const float gap = tile[axis - from][member] - place[axis];
                    squares[member] = fmaf(gap, gap, squares[member]);
                }
            }
        }

        u32 waiting = 0;
#pragma unroll
        for (int member = 0; member < WARP; ++member) {
            const float bound = fmaf(-squares[member], tile_sharpness[member] * sharpness, tile_weights[member]);
            if (!(bound < threshold)) waiting |= 1u << member;
        }
        if (own_row >= count) waiting = 0;

        // Each lane goes through its own list, so the warp takes as long as the longest and not as their union.
        for (; waiting; waiting &= waiting - 1) {
            const i64 source = start + __ffs(waiting) - 1;
            if (source >= stop || source == left_out) continue;
            const double factor = scales ? narrowing / scales[source] : narrowing;
            const auto offset = [&](int axis) {
                return (sources[source * DIM + axis] - target[axis]) * unit[axis] * factor;
            };
            double square = 0;
#pragma unroll UNROLLED
            for (int axis = 0; axis < DIM; ++axis) square = add_square(square, offset(axis));
            const double exponent = fma(log_weights[source], LOG2_E, -square);
            if (!(exponent > LOWEST)) continue;
            // One power serves either to shrink the sums so far or as the new term.
            const bool record = exponent > top;
            const double power = fast_exp2(-fabs(exponent - top)), term = record ? 1.0 : power;
            if (record) {
                top = exponent;
                threshold = -float_above(GRADIENT_BITS - cull - top);
                sum.scale(power);
                for (int axis = 0; gradient && axis < DIM; ++axis) pull[axis] *= power;
            }
            sum.add(term);
            for (int axis = 0; gradient && axis < DIM; ++axis) pull[axis] += term * factor * offset(axis);
        }
    }

    if (own_row >= count) return;
    result[0] = top + log2(sum.total);
    for (int axis = 0; gradient && axis < DIM; ++axis) result[1 + axis] = sum.total ? pull[axis] / sum.total : 0.0;
}
