// Kernel-weighted means over the tree: one warp a target, the most promising node first.
#include "tails/tree.cuh"

constexpr double UNIT = LAYOUT(tails.UNIT);
constexpr double FARTHEST_OFFSET = LAYOUT(tails.FARTHEST_OFFSET);

// The most that a node can add to a sum of squared offsets, in units of 2^top.
__device__ inline double possible_square_share(double bound, double top, double log_mass) {
    return bound > LOWEST ? power_above(bound - top) * (2 + fmin(2 * LN_2 * (log_mass - bound), 1e200)) : 0.0;
}

// log2 of the sum of the terms, then the means under them of products of two factors. A point's factors are 1, its
// offsets and its columns. A warp takes HELD products of one target, and each lane keeps its own sums of them.
// Checked as: <2, 2>; <16, 16>; <17, 2>
template <int DIM, int HELD>
__global__ void __launch_bounds__(WALKERS * WARP, 2)
weighted_means(const double* __restrict__ points, const double* __restrict__ low, const double* __restrict__ high,
               const bool* __restrict__ coincident, const i64* __restrict__ starts, int levels, i64 nodes,
               const double* __restrict__ log_weights, const double* __restrict__ log_masses,
               const double* __restrict__ values, const double* __restrict__ node_values, int columns, i64 padded,
               const double* __restrict__ density, const double* __restrict__ anchors,
               const double* __restrict__ beyond, const i64* __restrict__ excluded, const double* __restrict__ forms,
               int form_count, i64 rows, const i64* __restrict__ products, int product_count, double budget,
               double* __restrict__ out, i64 count, int turn, i64 steps, double* saved, int* next_turn) {
    __shared__ int entries[WALKERS][STACK];
    __shared__ double all_bounds[WALKERS][STACK];
    // Products pick offsets by number, which registers do not allow. In many dimensions they are worked out again.
    constexpr bool KEEPS_OFFSETS = DIM <= 16;
    __shared__ double all_offsets[KEEPS_OFFSETS ? DIM : 1][WALKERS * WARP];
    const int lane = lane_index();
    NodeStack stack{entries[warp_index()]};
    double* bounds = all_bounds[warp_index()];
    i64 item, row = 0, left_out = -1;
    int first_product = 0;
    // The sums are in units of 2^top, the largest exponent met so far. Only `sums` differs between lanes.
    double top = LOWEST, total = 0, skipped = 0, sums[HELD] = {};

    const auto begin = [&] {
        row = item % rows, first_product = int(item / rows) * HELD;
        left_out = excluded ? excluded[row] : -1;
        top = LOWEST, total = 0, skipped = 0;
        for (double& sum : sums) sum = 0;
        stack.start_at_root(levels);
        if (lane == 0) bounds[0] = infinity<double>();
        __syncwarp();
    };
    const auto descend = [&](Node node) {
        const i64 child = child_of(node, starts);
        double square = 0;
        for (int axis = 0; axis < DIM; ++axis) {
            const double here = anchors[row * DIM + axis];
            const double gap =
                fmax(fmax(low[axis * nodes + child] - here, here - high[axis * nodes + child]), 0.0) * density[axis];
            square += gap * (gap + 2 * fabs(beyond[row * DIM + axis]));
        }
        push_by_promise(stack, node, log_masses[child] - UNIT * UNIT * square, top, bounds);
    };
    const auto visit = [&] {
        const Node node = stack.pop();
        const i64 number = starts[node.level] + node.index;
        const double bound = bounds[stack.depth];
        const bool is_root = bound == infinity<double>();
        const double share = possible_square_share(bound, top, log_masses[number]);
        if (!is_root && share * PRUNE_PARTS <= budget * total - skipped) {
            skipped += share;
            return;
        }
        const bool whole = coincident[number] && !node.holds(left_out) && !is_root;
        if (node.level && !whole) return descend(node);

        // A node whose points all coincide counts as one point, which the first lane takes.
        const i64 place = i64(node.index) * LEAF + lane;
        const double* point = whole ? low + number : point_of<DIM>(node, points);
        const double* value = whole ? node_values + number : values + place;
        const i64 point_stride = whole ? nodes : LEAF, value_stride = whole ? nodes : padded;
        const auto step_on = [&](int axis) {
            return (point[axis * point_stride] - anchors[row * DIM + axis]) * density[axis];
        };
        const auto offset_on = [&](int axis) {
            return fmin(fmax(step_on(axis) + beyond[row * DIM + axis], -2 * FARTHEST_OFFSET), 2 * FARTHEST_OFFSET);
        };
        double exponent = -infinity<double>();
        if (whole && lane == 0) exponent = log_masses[number];
        if (!whole && place != left_out) exponent = log_weights[place];
        for (int axis = 0; axis < DIM; ++axis) {
            const double step = step_on(axis);
            exponent -= UNIT * UNIT * step * (step + 2 * beyond[row * DIM + axis]);
            if (KEEPS_OFFSETS) all_offsets[axis][threadIdx.x] = offset_on(axis);
        }
        if (__any_sync(ALL_LANES, exponent > top)) {
            const double new_top = warp_reduce(exponent, Max());
            const double shrink = fast_exp2(top - new_top);
            top = new_top, total *= shrink, skipped *= shrink;
            for (double& sum : sums) sum *= shrink;
        }
        double term = fast_exp2(exponent - top);
        total += warp_sum(term);

        const auto factor = [&](int which) {
            if (which > DIM) return value[(which - 1 - DIM) * value_stride];
            if (which == 0) return 1.0;
            return KEEPS_OFFSETS ? all_offsets[which - 1][threadIdx.x] : offset_on(which - 1);
        };
        const int factors = 1 + DIM + columns;
        for (int form = 0; form < form_count; ++form) {
            const double* coefficients = forms + (row * form_count + form) * factors;
            double linear = 0;
            for (int which = 0; which < factors; ++which) linear += coefficients[which] * factor(which);
            term *= linear;
        }
#pragma unroll
        for (int held = 0; held < HELD; ++held) {
            if (first_product + held >= product_count) break;
            const i64* pair = products + 2 * (first_product + held);
            sums[held] += term * factor(int(pair[0])) * factor(int(pair[1]));
        }
    };
    const auto finish = [&] {
        double* result = out + row * (1 + product_count);
        if (lane == 0 && first_product == 0) result[0] = top + log2(total);
#pragma unroll
        for (int held = 0; held < HELD; ++held) {
            if (first_product + held >= product_count) break;
            const double sum = warp_sum(sums[held]);
            if (lane == 0) result[1 + first_product + held] = total ? sum / total : 0.0;
        }
    };
    const auto state = [&](Checkpoint& keep) {
        stack.keep(keep), stack.keep_beside(keep, bounds);
        keep(row), keep(first_product), keep(left_out), keep(top), keep(total), keep(skipped);
        for (double& sum : sums) keep(sum);
    };
    const auto step = [&] { return visit(), stack.depth > 0; };
    take_turn<WARP>({turn, steps, saved, next_turn}, count, item, begin, step, finish, state);
}
