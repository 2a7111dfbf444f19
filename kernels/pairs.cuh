// The arithmetic of one pair of points.
//
// Differences are taken before scaling, so float32 serves however far from zero the data lie. A float64
// coordinate is cut into three float32 PARTS, whose differences are exact where it matters.
// Packed points are rows of `pitch` numbers: the parts of each coordinate, then each column of weights.
// `scales` turns a difference into the x of 2^-(x^2). If it is the same on all axes, the Gaussian is ROUND.
#pragma once
#include "sums.cuh"

// `factor` is a power of two that keeps differences finite and within float32's range.
template <typename Real, int PARTS>
__device__ inline void cut(double value, double factor, Real* parts) {
    const double scaled = value * factor;
    if constexpr (PARTS == 1) {
        parts[0] = scaled;
    } else if (fabs(scaled) < 0x1p100) {
        const i64 bits = __double_as_longlong(scaled);
        const double high = __longlong_as_double(bits >> 35 << 35),
                     upper = __longlong_as_double(bits >> 17 << 17);
        parts[0] = high;
        parts[1] = upper - high;
        parts[2] = scaled - upper;
    } else {
        // Unequal coordinates this large are far apart, so any parts will do that keep them so.
        const u64 bits = __double_as_longlong(value);
        parts[0] = 0x1p80f * Real(bits >> 42 | 1 << 22);
        parts[1] = 0x1p50f * Real(bits >> 21 & 0x1fffff);
        parts[2] = 0x1p10f * Real(bits & 0x1fffff);
    }
}

// One target in registers, with its sums for COLUMNS columns of weights.
template <typename Real, int DIM, int PARTS, int COLUMNS, int VARIANTS, bool ROUND>
struct Target {
    static constexpr int PLACES = DIM * PARTS, ROWS = PLACES + COLUMNS, OUTPUTS = COLUMNS * VARIANTS;
    Real place[PLACES], sums[OUTPUTS] = {};
    Total<Real> totals[OUTPUTS];

    template <typename Point>
    __device__ void load(const Point* __restrict__ point, const Values<double, DIM>& factors) {
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            cut<Real, PARTS>(point[axis], factors[axis], place + axis * PARTS);
        }
    }

    __device__ void add(const Quad<Real> (&sources)[ROWS], const Values<Real, DIM>& scales) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            Real gaps[DIM], exponent;
#pragma unroll
            for (int axis = 0; axis < DIM; ++axis) {
#pragma unroll
                for (int part = 0; part < PARTS; ++part) {
                    const Real gap = sources[axis * PARTS + part][i] - place[axis * PARTS + part];
                    gaps[axis] = part ? gaps[axis] + gap : gap;
                }
                const Real gap = ROUND ? gaps[axis] : gaps[axis] * scales[axis];
                exponent = axis ? exponent - gap * gap : -gap * gap;
            }
            const Real kernel = fast_exp2(ROUND ? exponent * (scales[0] * scales[0]) : exponent);
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column) {
                const Real term = kernel * sources[PLACES + column][i];
                sums[column * VARIANTS] += term;
#pragma unroll
                for (int variant = 1; variant < VARIANTS; ++variant) {
                    sums[column * VARIANTS + variant] += term * gaps[variant - 1];
                }
            }
        }
    }

    __device__ void settle() {
#pragma unroll
        for (int output = 0; output < OUTPUTS; ++output) {
            totals[output].add(sums[output]);
            sums[output] = 0;
        }
    }

    __device__ Real total(int output, const Values<Real, DIM>& scales) const {
        return totals[output].sum * (output % VARIANTS ? scales[output % VARIANTS - 1] : Real(1));
    }
};

// Where the sums of target i go: to its row of the results, or to `partials`, (shares, outputs, count), when
// the sources are shared out among several threads.
template <typename Real, typename Result>
struct Destination {
    int count, outputs;
    Finish finish;
    Real* __restrict__ partials;
    Result* __restrict__ results;

    __device__ void write(i64 i, i64 row, int share, int output, Real sum) const {
        if (output >= outputs) return;
        if (partials) {
            partials[(i64(share) * outputs + output) * count + i] = sum;
        } else {
            results[row * outputs + output] = finish(sum, output);
        }
    }
};

// The row of `packed` behind row `row` of a target's sources. The last group of columns may repeat the last
// column.
template <int PLACES, int COLUMNS>
__device__ inline int packed_row(int row, int columns) {
    return row < PLACES ? row : min(row + int(blockIdx.z) * COLUMNS, PLACES + columns - 1);
}
