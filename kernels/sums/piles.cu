// Moves piles of points next to the others: see `Moves` in gpufgt/_layouts/sums.py.
#include "common.cuh"

// `table` is `Moves.as_array`. `moved` may be null. `found` gets two rows for each block: on each axis the top, and
// the largest gap between a pile and an intruder.
// Checked as: <float, 1>; <double, 3>
template <typename Real, int DIM>
__global__ void __launch_bounds__(LAYOUT(sums.THREADS))
move_piles(const Real* __restrict__ points, i64 count, const Real* __restrict__ table, int piles,
           Real* __restrict__ moved, Real* __restrict__ found) {
    Real tops[DIM], intruders[DIM];
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis) tops[axis] = intruders[axis] = -infinity<Real>();
    for (i64 row = thread_index(); row < count; row += thread_count()) {
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            const Real given = points[row * DIM + axis];
            const Real reach = table[axis], floor = table[DIM + axis], end = table[2 * DIM + axis];
            Real result = floor < given && given < end ? end : given;
            bool is_below = given < floor;
            for (int pile = 0; pile < piles; ++pile) {
                const Real gap = fabs(given - table[(3 + 2 * pile) * DIM + axis]);
                if (!(gap < reach)) continue;
                result = table[(4 + 2 * pile) * DIM + axis];
                is_below = false;
                intruders[axis] = Max()(intruders[axis], gap);
            }
            if (is_below) tops[axis] = Max()(tops[axis], given);
            if (moved) moved[row * DIM + axis] = result;
        }
    }
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis) {
        const Real top = block_reduce(tops[axis], Max()), intruder = block_reduce(intruders[axis], Max());
        if (threadIdx.x == 0) {
            found[blockIdx.x * 2 * DIM + axis] = top;
            found[(blockIdx.x * 2 + 1) * DIM + axis] = intruder;
        }
    }
}
