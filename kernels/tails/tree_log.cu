// Log-domain Gaussian sums over the tree: one warp a target, the most promising node first.
#include "tails/tree.cuh"

// The most that a node can add to the sum, or to its gradient, in units of 2^top.
__device__ inline double possible_share(double bound, double top, double log_mass, bool gradient) {
    const double square = 2 * LN_2 * (log_mass - bound);
    const double share = power_above(bound - top);
    return gradient && square > 1 ? share * sqrt(square) : share;
}

// log2 of the most that a node can add, by its row of LogMasses.slopes.
template <int DIM>
__device__ inline double sloped_bound(const double* low, const double* high, const double* slopes, i64 nodes,
                                      const double* target, const double* unit) {
    double bound = slopes[DIM * nodes];
    for (int axis = 0; axis < DIM; ++axis) {
        const double slope = slopes[axis * nodes], least = (low[axis * nodes] - target[axis]) * unit[axis];
        const double best = fmin(fmax(slope, least), (high[axis * nodes] - target[axis]) * unit[axis]);
        bound += 2 * slope * (best - least) - best * best;
    }
    return fmax(bound, -infinity<double>());  // an empty box gives NaN
}

// log2 of the sum of w 2^-square and, with `gradient`, the mean of sharpness times offset under it.
// Nodes are skipped as long as all they could add stays below `budget` times what has been summed.
// Checked as: <1>; <3>; <8>
template <int DIM>
__global__ void __launch_bounds__(WALKERS * WARP)
log_sums(const double* __restrict__ points, const double* __restrict__ low, const double* __restrict__ high,
         const bool* __restrict__ coincident, const i64* __restrict__ starts, int levels, i64 nodes,
         const double* __restrict__ log_weights, const double* __restrict__ log_masses,
         const double* __restrict__ slopes, const double* __restrict__ unit, const double* __restrict__ targets,
         const double* __restrict__ target_sharpness, const i64* __restrict__ excluded, double budget, bool gradient,
         double* __restrict__ out, i64 count, int turn, i64 steps, double* saved, int* next_turn) {
    __shared__ int entries[WALKERS][STACK];
    __shared__ double all_bounds[WALKERS][STACK];
    const int lane = lane_index();
    NodeStack stack{entries[warp_index()]};
    double* bounds = all_bounds[warp_index()];
    i64 row, left_out = -1;
    // The sums are in units of 2^top, the largest exponent met so far. Only `pull` differs between lanes.
    double sharpness = 1, top = LOWEST, skipped = 0, parts = PRUNE_PARTS, pull[DIM] = {};
    CompensatedSum sum;

    const auto begin = [&] {
        sharpness = target_sharpness ? target_sharpness[row] : 1.0;
        left_out = excluded ? excluded[row] : -1;
        top = LOWEST, skipped = 0, parts = PRUNE_PARTS, sum = {};
        for (double& part : pull) part = 0;
        stack.start_at_root(levels);
        if (lane == 0) bounds[0] = infinity<double>();
        __syncwarp();
    };
    const auto visit = [&] {
        const double* target = targets + row * DIM;
        const Node node = stack.pop();
        const i64 number = starts[node.level] + node.index;
        const double bound = bounds[stack.depth];
        const double share = possible_share(bound, top, log_masses[number], gradient);
        if (share * parts <= budget * sum.total - skipped) {
            skipped += share;
            return;
        }
        const bool whole = coincident[number] && !node.holds(left_out) && bound < infinity<double>();
        if (node.level && !whole) {
            const i64 child = child_of(node, starts);
            const double *least = low + child, *most = high + child;
            const double child_bound =
                slopes ? sloped_bound<DIM>(least, most, slopes + child, nodes, target, unit)
                       : log_masses[child] - sharpness * nearest_square<DIM>(least, most, nodes, target, unit);
            push_by_promise(stack, node, child_bound, top, bounds);
            return;
        }

        // A node whose points all coincide counts as one point, which the first lane takes.
        const double* point = whole ? low + number : point_of<DIM>(node, points);
        const i64 stride = whole ? nodes : LEAF;
        const i64 place = i64(node.index) * LEAF + lane;
        double exponent = -infinity<double>();
        if (whole && lane == 0) exponent = bound;
        if (!whole && place != left_out) {
            exponent = log_weights[place] - sharpness * point_square<DIM>(point, target, unit);
        }
        if (__any_sync(ALL_LANES, exponent > top)) {
            const double new_top = warp_reduce(exponent, Max());
            const double shrink = fast_exp2(top - new_top);
            top = new_top;
            sum.scale(shrink);
            skipped *= shrink;
            for (int axis = 0; axis < DIM; ++axis) pull[axis] *= shrink;
        }
        const double term = fast_exp2(exponent - top);
        sum.add(warp_sum(term));
        parts += LAYOUT(tails.PARTS_A_LEAF);
        for (int axis = 0; gradient && axis < DIM; ++axis) {
            pull[axis] += term * point[DIM * stride] * (point[axis * stride] - target[axis]);
        }
    };
    const auto finish = [&] {
        double* result = out + row * (gradient ? 1 + DIM : 1);
        if (lane == 0) result[0] = top + log2(sum.total);
        for (int axis = 0; gradient && axis < DIM; ++axis) {
            const double total = warp_sum(pull[axis]);
            if (lane == 0) result[1 + axis] = sum.total ? total / sum.total * unit[axis] * sharpness : 0.0;
        }
    };
    const auto state = [&](Checkpoint& keep) {
        stack.keep(keep), stack.keep_beside(keep, bounds), sum.keep(keep);
        keep(left_out), keep(sharpness), keep(top), keep(skipped), keep(parts);
        for (double& part : pull) keep(part);
    };
    const auto step = [&] { return visit(), stack.depth > 0; };
    take_turn<WARP>({turn, steps, saved, next_turn}, count, row, begin, step, finish, state);
}
