// The covariance of (d, n) data, and the linear map that makes a full-covariance kernel round.
#include "common.cuh"

// `parts` blocks share each entry (row, column <= row) of the matrix. Each writes its share of the row's
// first moment and of the entry, and the host adds the shares, so the bits repeat from run to run.
__global__ void covariance_moments(const double* __restrict__ data, const double* __restrict__ weights,
                                   const double* __restrict__ centre, i64 count, int parts,
                                   i64 first_block, double* __restrict__ partial) {
    const i64 block = first_block + blockIdx.x;
    i64 row = 0, column = block / parts;
    while (column > row) column -= ++row;
    const double row_centre = centre[row], column_centre = centre[column];
    double first = 0, second = 0;
    for (i64 i = block % parts * blockDim.x + threadIdx.x; i < count; i += i64(parts) * blockDim.x) {
        const double weighted = (weights ? weights[i] : 1.0) * (data[row * count + i] - row_centre);
        first += weighted;
        second += weighted * (data[column * count + i] - column_centre);
    }
    first = block_sum(first);
    second = block_sum(second);
    if (threadIdx.x == 0) {
        partial[2 * block] = first;
        partial[2 * block + 1] = second;
    }
}

// One thread for each output value, so that writes coalesce. `map` holds the centre, then the matrix.
__global__ void covariance_shear(const double* __restrict__ data, i64 count, int dimensions, i64 point_stride,
                                    i64 axis_stride, const double* __restrict__ map, i64 first_block,
                                    double* __restrict__ rows) {
    const i64 index = first_block * blockDim.x + thread_index();
    if (index >= count * dimensions) return;
    const i64 point = index / dimensions;
    const int row = int(index - point * dimensions);
    const double* factors = map + i64(row + 1) * dimensions;
    double sum = 0;
    for (int axis = 0; axis <= row; ++axis) {
        sum += factors[axis] * (data[point * point_stride + axis * axis_stride] - map[axis]);
    }
    rows[index] = sum;
}
