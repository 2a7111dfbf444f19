// The last step of a backward pass: slopes, weighted and summed over their columns.
#include "common.cuh"

// A thread takes a row, and the lines that a warp has read for one axis are still cached for the next. With a
// `centre`, each block also writes its share of every axis's moment, so the bits repeat from run to run.
// Checked as: <float, float, float>; <float, double, float>; <double, double, double>
template <typename Real, typename Weight, typename Coordinate>
__global__ void pull_slopes(const Real* __restrict__ table, const Weight* __restrict__ weights,
                            const Coordinate* __restrict__ points, const double* __restrict__ centre, i64 count,
                            int columns, int dims, i64 first_block, i64 blocks, Coordinate* __restrict__ pulls,
                            double* __restrict__ partial) {
    const i64 block = first_block + blockIdx.x, row = block * blockDim.x + threadIdx.x;
    for (int axis = 0; axis < dims; ++axis) {
        double moment = 0;
        if (row < count) {
            Real pull = 0;
            for (int column = 0; column < columns; ++column) {
                const i64 entry = row * columns + column;
                pull += table[entry * (1 + dims) + 1 + axis] * (weights ? weights[entry] : Weight(1));
            }
            pulls[row * dims + axis] = Coordinate(pull);
            if (centre) moment = (points[row * dims + axis] - centre[axis]) * pull;
        }
        if (centre) {
            moment = block_sum(moment);
            if (threadIdx.x == 0) partial[axis * blocks + block] = moment;
        }
    }
}
