// Exact sums of w (1 - curvature * square) where square <= limit, and with `shift` of that times the offset.
// A warp walks the tree for a packet: WARP targets that lie close together, or else one. Its lanes take a node's
// children or a leaf's points. Whatever lies inside all the balls goes into one polynomial about the packet's low
// corner. For the sources in the shell between all and none, the lanes take the targets instead.
#include "tails/tree.cuh"

// The least and the greatest sharpness times squared distance between the packet's box and another.
template <int DIM>
__device__ inline double2 extreme_squares(const double* low, const double* high, i64 apart, const double* box_low,
                                          const double* box_high, const double* factors) {
    double nearest = 0, farthest = 0;
    for (int axis = 0; axis < DIM; ++axis) {
        const double above = low[axis * apart] - box_high[axis], below = box_low[axis] - high[axis * apart];
        nearest = add_scaled_square(nearest, fmax(fmax(above, below), 0.0), factors[axis]);
        farthest = add_scaled_square(farthest, fmin(above, below), factors[axis]);
    }
    return {nearest * low[DIM * apart], farthest * high[DIM * apart]};
}

// `moments` has the rows w, q, q |x|^2 and q x, about each node's low corner.
// Checked as: <1>; <3>; <9>; <70>
template <int DIM>
__global__ void __launch_bounds__(WALKERS * WARP, 2)
ball_sums(const double* __restrict__ points, const double* __restrict__ low, const double* __restrict__ high,
          const i64* __restrict__ starts, int levels, i64 nodes, const double* __restrict__ weights,
          const double* __restrict__ moments, const double* __restrict__ unit, const double* __restrict__ factors,
          double limit, double curvature, const double* __restrict__ targets, const i64* __restrict__ excluded,
          i64 rows, double widest, bool shift, double* __restrict__ out, i64 count, int turn, i64 steps, double* saved,
          int* next_turn) {
    __shared__ int entries[WALKERS][STACK];
    NodeStack stack{entries[warp_index()]};
    const int lane = lane_index();
    // The Epanechnikov shift would need third moments, so only a lone target has inner sources, and no whole nodes.
    const bool moments_suffice = curvature == 0 || !shift;
    i64 item, row = 0, left_out = -1;  // `row` is this lane's target
    bool shared = false;
    // Without packets, a box is its target, read in place. A driver reserves local arrays for a card full of threads.
    constexpr bool PACKETS = DIM <= LAYOUT(tails.MOST_PACKET_DIMENSIONS);
    constexpr int KEPT = PACKETS ? DIM : 1;
    double kept_low[KEPT], kept_high[KEPT];
    const double *box_low = kept_low, *box_high = kept_high;
    double value = 0, pull = 0, slope[DIM] = {};  // this lane's part of the polynomial
    double own = 0, own_moment[KEPT] = {};        // what the shell adds to this lane's target

    const auto begin = [&] {
        // With sharing, the first `runs` items lead a run each, so that they spread evenly over the warps.
        const i64 runs = count / WARP, asked = widest < 0 ? item : item % runs * WARP + item / runs;
        row = min(asked / WARP * WARP + lane, rows - 1), shared = false;
        if (PACKETS && widest >= 0) {
            double square = 0;
            for (int axis = 0; axis < DIM; ++axis) {
                const double here = targets[row * DIM + axis];
                kept_low[axis] = warp_reduce(here, Min()), kept_high[axis] = warp_reduce(here, Max());
                square = add_scaled_square(square, kept_high[axis] - kept_low[axis], factors[axis]);
            }
            shared = square <= widest * widest;
        }
        if (asked >= rows || (shared && asked % WARP)) {
            row = -1, stack.depth = 0;
            return;
        }
        if (!shared) row = asked;
        for (int axis = 0; axis < DIM; ++axis) {
            slope[axis] = 0;
            if (PACKETS) own_moment[axis] = 0;
            if (PACKETS && !shared) kept_low[axis] = kept_high[axis] = targets[row * DIM + axis];
        }
        left_out = excluded ? excluded[row] : -1;
        value = pull = own = 0;
        stack.start_at_root(levels);
    };
    const auto visit_leaf = [&](Node node, bool marked) {
        const double* point = point_of<DIM>(node, points);
        const i64 first = i64(node.index) * LEAF;
        double square = 0;
        for (int axis = 0; axis < DIM && (curvature || !shared); ++axis) {
            square = add_scaled_square(square, point[axis * LEAF] - box_low[axis], factors[axis]);
        }
        square *= point[DIM * LEAF];
        bool inside = square <= limit && first + lane != left_out, touched = false;
        if (PACKETS && shared) {
            const double2 squares = extreme_squares<DIM>(point, point, LEAF, box_low, box_high, factors);
            touched = squares.x <= limit, inside = squares.y <= limit && moments_suffice && !marked;
        }
        if (inside) {
            const double weight = weights[first + lane], term = weight * (1 - curvature * square);
            const double own_pull = shift ? term : weight * point[DIM * LEAF];
            value += term, pull += own_pull;
            for (int axis = 0; axis < DIM && (shift || (shared && curvature)); ++axis) {
                slope[axis] += own_pull * ((point[axis * LEAF] - box_low[axis]) * unit[axis]);
            }
        }
        if (!PACKETS) return;
        for (u32 shell = __ballot_sync(ALL_LANES, touched && !inside); shell; shell &= shell - 1) {
            const int source = __ffs(shell) - 1;
            const double* other = point - lane + source;
            double offsets[DIM], pair = 0;
            for (int axis = 0; axis < DIM; ++axis) {
                offsets[axis] = other[axis * LEAF] - targets[row * DIM + axis];
                pair = add_scaled_square(pair, offsets[axis], factors[axis]);
            }
            pair *= other[DIM * LEAF];
            if (pair > limit || first + source == left_out) continue;
            const double term = curvature ? weights[first + source] * (1 - curvature * pair) : weights[first + source];
            own += term;
            for (int axis = 0; shift && axis < DIM; ++axis) own_moment[axis] += term * offsets[axis];
        }
    };
    const auto visit = [&] {
        if (!PACKETS) box_low = box_high = targets + row * DIM;
        const Node node = stack.pop();
        const bool marked = __any_sync(ALL_LANES, node.holds(left_out));
        if (node.level == 0) return visit_leaf(node, marked);
        const i64 child = child_of(node, starts);
        const double2 squares = extreme_squares<DIM>(low + child, high + child, nodes, box_low, box_high, factors);
        const bool touched = squares.x <= limit;
        const bool whole = touched && squares.y <= limit && moments_suffice && !marked;
        if (whole && lane < FANOUT) {
            const double* moment = moments + child;
            double spread = moment[2 * nodes];
            for (int axis = 0; axis < DIM && (curvature || shift); ++axis) {
                const double step = (low[axis * nodes + child] - box_low[axis]) * unit[axis];
                const double moved = moment[(3 + axis) * nodes] + step * moment[nodes];
                spread += step * (moment[(3 + axis) * nodes] + moved);
                slope[axis] += moved;
            }
            value += moment[0] - curvature * spread, pull += moment[nodes];
        }
        stack.push(node, touched && !whole);
    };
    const auto finish = [&] {
        if (row < 0) return;
        // The lanes past the last target repeat it, and write the same numbers.
        double* result = out + row * (shift ? 1 + DIM : 1);
        const bool writes = shared || lane == 0;
        value = warp_sum(value), pull = warp_sum(pull);
        for (int axis = 0; axis < DIM && (shift || (shared && curvature)); ++axis) {
            const double gap = PACKETS ? targets[row * DIM + axis] - box_low[axis] : 0.0, total = warp_sum(slope[axis]);
            if (!shift) value += curvature * (gap * unit[axis]) * (2 * total - gap * unit[axis] * pull);
            const double shell = PACKETS ? own_moment[axis] : 0.0;
            if (shift && writes) result[1 + axis] = total / unit[axis] - value * gap + shell;
        }
        if (writes) result[0] = fmax(value + own, 0.0);
    };
    const auto state = [&](Checkpoint& keep) {
        stack.keep(keep), keep(row), keep(left_out), keep(shared), keep(value), keep(pull), keep(own);
        for (int axis = 0; axis < DIM; ++axis) {
            keep(slope[axis]);
            if (PACKETS) keep(kept_low[axis]), keep(kept_high[axis]), keep(own_moment[axis]);
        }
    };
    const auto step = [&] {
        if (stack.depth) visit();
        return stack.depth > 0;
    };
    take_turn<WARP>({turn, steps, saved, next_turn}, count, item, begin, step, finish, state);
}
