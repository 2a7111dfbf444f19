// Stored kernel matrices: their entries, and their products with vectors. Memory traffic bounds the products, so
// float64 costs nothing extra, and every sum is taken in a fixed order.
#include "common.cuh"

constexpr double FAINTEST_EXPONENT = LAYOUT(matrices.FAINTEST_EXPONENT);
constexpr int BLOCK_THREADS = LAYOUT(matrices.THREADS);

// One thread for each entry from `first` to `stop`, with sources running fastest.
__global__ void fill_kernel(i64 first, i64 stop, const double* __restrict__ targets,
                            const double* __restrict__ sources, i64 source_count, int dims,
                            const double* __restrict__ inverse_bandwidth, double* __restrict__ block) {
    const i64 entry = first + thread_index();
    if (entry >= stop) return;
    const i64 target = entry / source_count, source = entry - target * source_count;
    double square = 0;
    for (int axis = 0; axis < dims; ++axis) {
        const double gap = (targets[target * dims + axis] - sources[source * dims + axis]) * inverse_bandwidth[axis];
        square = fma(gap, gap, square);
    }
    block[entry] = square < -2 * FAINTEST_EXPONENT ? fast_exp2(-0.5 * LOG2_E * square) : 0.0;
}

// A thread's part of one row's products with up to COLUMNS of the vectors. `lanes` threads share a row, and
// neighbouring threads have neighbouring rows, so a warp reads whole sectors whichever way the matrix lies.
template <int COLUMNS>
struct RowSums {
    i64 row;
    int lane, rows_in_block;
    const double* vectors;
    int count, first_vector;
    double sums[COLUMNS];

    __device__ RowSums(i64 first, int lanes, const double* vectors, int count, int first_vector)
        : rows_in_block(BLOCK_THREADS / lanes), vectors(vectors), count(count), first_vector(first_vector), sums() {
        row = first + i64(blockIdx.x) * rows_in_block + threadIdx.x % rows_in_block;
        lane = threadIdx.x / rows_in_block;
    }

    __device__ void add(double entry, i64 column) {
#pragma unroll
        for (int k = 0; k < COLUMNS; ++k) {
            if (k == 0 || first_vector + k < count) {
                sums[k] = fma(entry, __ldg(vectors + column * count + first_vector + k), sums[k]);
            }
        }
    }

    // Every thread of the block must call this. A negative `to` writes nothing.
    __device__ void write(double* products, i64 to) const {
        __shared__ double parts[COLUMNS][BLOCK_THREADS];
#pragma unroll
        for (int k = 0; k < COLUMNS; ++k) parts[k][threadIdx.x] = sums[k];
        for (int half = BLOCK_THREADS / 2; half >= rows_in_block; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half) {
#pragma unroll
                for (int k = 0; k < COLUMNS; ++k) parts[k][threadIdx.x] += parts[k][threadIdx.x + half];
            }
        }
        if (lane > 0 || to < 0) return;
        for (int k = 0; k < COLUMNS && first_vector + k < count; ++k) {
            products[to * count + first_vector + k] = parts[k][threadIdx.x];
        }
    }
};

// A symmetric matrix lies in strips of `strip` rows, as `Dense` describes. With `strip` 0 it is whole: by rows, or
// by columns that are `column_pitch` apart.
// Checked as: <1>; <4>
template <int COLUMNS>
__global__ void multiply_dense(i64 first, i64 stop, int lanes, const double* __restrict__ vectors, int count,
                               int first_vector, double* __restrict__ products, const double* __restrict__ values,
                               i64 columns, i64 strip, i64 column_pitch) {
    RowSums<COLUMNS> own(first, lanes, vectors, count, first_vector);
    const i64 row = own.row;
    const auto add_run = [&](i64 start, i64 end, const double* entries, i64 pitch) {
#pragma unroll 4
        for (i64 column = start + own.lane; column < end; column += lanes) {
            own.add(entries[(column - start) * pitch], column);
        }
    };
    if (row < stop && strip == 0) {
        add_run(0, columns, values + (column_pitch ? row : row * columns), column_pitch ? column_pitch : 1);
    } else if (row < stop) {
        const i64 top = row - row % strip;
        i64 end = min(top + strip, columns);
        add_run(0, end, values + top * (top + strip) / 2 + (row - top) * end, 1);
        // The rest of the row is a column of the strips below.
        for (i64 start = end; start < columns; start = end) {
            end = min(start + strip, columns);
            add_run(start, end, values + start * (start + strip) / 2 + row, end);
        }
    }
    own.write(products, row < stop ? row : -1);
}

// Checked as: <1>; <4>
template <int COLUMNS>
__global__ void multiply_sparse(i64 first, i64 stop, int lanes, const double* __restrict__ vectors, int count,
                                int first_vector, double* __restrict__ products, const double* __restrict__ values,
                                const i32* __restrict__ columns, const i64* __restrict__ starts,
                                const i32* __restrict__ rows) {
    RowSums<COLUMNS> own(first, lanes, vectors, count, first_vector);
    if (own.row < stop) {
        const i64 end = starts[own.row + 1];
#pragma unroll 4
        for (i64 entry = starts[own.row] + own.lane; entry < end; entry += lanes) own.add(values[entry], columns[entry]);
    }
    own.write(products, own.row < stop ? rows[own.row] : -1);
}
