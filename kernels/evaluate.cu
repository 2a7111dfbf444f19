// Each target's value from the Taylor coefficients of its box, one thread to a target.
// The table is (boxes, outputs, terms), and the results are (targets, outputs).
#include "boxes.cuh"
#include "counting.cuh"

template <typename Real, int DIM, typename Point, typename Result>
__device__ inline void write_series(const Point* __restrict__ point, const Boxes<DIM>& boxes, int box,
                                    const typename Boxes<DIM>::Corner& corner, const int2* __restrict__ rows,
                                    int blocks, const Real* __restrict__ table, int outputs, Finish finish,
                                    Result* __restrict__ results) {
    Chebyshev<Real, DIM> own[1];
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis) {
        own[0].twice[axis] = boxes.template twice_place<Real>(corner, point[axis], axis);
    }
    for (int output = 0; output < outputs; ++output) {
        const Real* terms = table + (i64(box) * outputs + output) * blocks * 8;
        // The first block holds most of the sum, so the small terms are totalled apart from it.
        Real leading = 0, sum = 0;
        own[0].start(1);
        walk_series(rows, blocks, own, [&](int block) {
            const Real* x = own[0].x;
#pragma unroll
            for (int j = 0; j < (DIM > 1 ? 2 : 1); ++j) {
                const Quad<Real> row = load_quad(terms + 8 * block + 4 * j);
                sum += own[0].y[j] * (row[3] * x[3] + row[2] * x[2] + row[1] * x[1] + row[0] * x[0]);
            }
            if (block == 0) {
                leading = sum;
                sum = 0;
            }
        });
        results[output] = finish(leading + sum, output);
    }
}

// Targets as they come, in a window. Each fetches a whole series, which beats sorting while that is short.
// Rows outside go on the list `outside`. Without a list, all are known to be inside.
// Checked as: <float, 2, float, float>; <double, 3, double, double>
template <typename Real, int DIM, typename Point, typename Result>
__global__ void __launch_bounds__(256, 4)
evaluate_unsorted(const Point* __restrict__ points, int count, int* outside, Values<double, 9> lengths,
                  Values<int, 5> sizes, const int2* rows, int blocks, const Real* table, int outputs,
                  double first_factor, double first_floor, const double* rules, Result* results) {
    const Boxes<DIM> boxes{lengths, sizes, nullptr};
    const i64 row = thread_index();
    typename Boxes<DIM>::Corner corner;
    const int box = row < count ? boxes.in_window(points + row * DIM, !outside, corner) : NONE;
    if (outside) list_outside(outside, row < count && box < 0, int(row));
    if (box < 0) return;
    write_series(points + row * DIM, boxes, box, corner, rows, blocks, table, outputs,
                 {first_factor, first_floor, rules}, results + row * outputs);
}

// Targets sorted by box, so that the lanes of a warp read the same coefficients.
// Checked as: <float, 3, float, float>; <double, 3, double, double>
template <typename Real, int DIM, typename Point, typename Result>
__global__ void __launch_bounds__(256, 4)
evaluate_sorted(const Point* __restrict__ points, const int* __restrict__ order,
                const int* __restrict__ starts, int box_count, Values<double, 9> lengths,
                Values<int, 5> sizes, const double* origins, const int2* rows, int blocks,
                const Real* table, int outputs, double first_factor, double first_floor,
                const double* rules, Result* results) {
    if (thread_index() >= starts[box_count]) return;
    const Boxes<DIM> boxes{lengths, sizes, origins};
    const i64 row = order[thread_index()];
    const int box = find_run(starts, box_count, thread_index());
    write_series(points + row * DIM, boxes, box, boxes.corner_of(box), rows, blocks, table, outputs,
                 {first_factor, first_floor, rules}, results + row * outputs);
}
