// Cut-off Gaussian sums over the tree, one warp a target. Each lane keeps its own sums, and
// the warp adds them up once at the end.
#include "tails/tree.cuh"

// Sums of w 2^-square over the leaves within `limit` and, with GRADIENT, of that times sharpness and offset.
// A warp takes COLUMNS weight columns of one target.
// Checked as: <2, 1, false>; <8, 4, false>; <8, 1, true>
template <int DIM, int COLUMNS, bool GRADIENT>
__global__ void __launch_bounds__(WALKERS * WARP, 2)
gauss_sums(const double* __restrict__ points, const double* __restrict__ low, const double* __restrict__ high,
           const i64* __restrict__ starts, int levels, i64 nodes, const double* __restrict__ weights, i64 padded,
           i64 columns, const double* __restrict__ unit, const double* __restrict__ targets,
           const double* __restrict__ target_sharpness, i64 rows, double limit, double* __restrict__ out,
           i64 count, int turn, i64 steps, double* saved, int* next_turn) {
    constexpr int WIDTH = GRADIENT ? 1 + DIM : 1;
    __shared__ int entries[WALKERS][STACK];
    NodeStack stack{entries[warp_index()]};
    i64 item, row = 0, first_column = 0;
    double sharpness = 1;
    CompensatedSum sums[COLUMNS][WIDTH];

    const auto begin = [&] {
        row = item % rows, first_column = item / rows * COLUMNS;
        sharpness = target_sharpness ? target_sharpness[row] : 1.0;
        for (auto& column : sums) {
            for (CompensatedSum& sum : column) sum = {};
        }
        stack.start_at_root(levels);
    };
    const auto visit = [&] {
        const double* target = targets + row * DIM;
        const Node node = stack.pop();
        if (node.level) {
            const i64 child = child_of(node, starts);
            const double square = nearest_square<DIM>(low + child, high + child, nodes, target, unit);
            stack.push(node, square * sharpness < limit);
            return;
        }
        const double* point = point_of<DIM>(node, points);
        const double* weight = weights + i64(node.index) * LEAF + lane_index();
        const double kernel = fast_exp2(-sharpness * point_square<DIM>(point, target, unit));
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            const double term = kernel * weight[min(first_column + column, columns - 1) * padded];
            sums[column][0].add(term);
            const double slope = term * point[DIM * LEAF] * sharpness;
            for (int axis = 0; axis < WIDTH - 1; ++axis) {
                sums[column][1 + axis].add(slope * (point[axis * LEAF] - target[axis]));
            }
        }
    };
    const auto finish = [&] {
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            for (int part = 0; part < WIDTH; ++part) {
                const double total = warp_sum(sums[column][part].total);
                if (lane_index() == 0 && first_column + column < columns) {
                    out[(row * columns + first_column + column) * WIDTH + part] = total;
                }
            }
        }
    };
    const auto state = [&](Checkpoint& keep) {
        stack.keep(keep), keep(row), keep(first_column), keep(sharpness);
        for (auto& column : sums) {
            for (CompensatedSum& sum : column) sum.keep(keep);
        }
    };
    const auto step = [&] { return visit(), stack.depth > 0; };
    take_turn<WARP>({turn, steps, saved, next_turn}, count, item, begin, step, finish, state);
}
