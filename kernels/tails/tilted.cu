// Tilted interpolation. gpufgt/transform/tails/tilted.py explains the method and its symbols.
#include "tails/tree.cuh"

constexpr double WORST_MISS = LAYOUT(tails.WORST_MISS);
constexpr double MAX_DRIFT = LAYOUT(tails.MAX_DRIFT);

__device__ constexpr int integer_power(int base, int exponent) {
    return exponent ? base * integer_power(base, exponent - 1) : 1;
}

// The error of interpolating 2^(y z) on |z| <= 1, over 2^y.
template <int ORDER>
__device__ inline double relative_miss(double y) {
    y = fmin(y, 64.0);
    double miss = 2 * fast_exp2(y * (y * (LN_2 / (4 * ORDER + 4)) + (2.0 / (ORDER + 1) - 1)));
#pragma unroll
    for (int degree = 1; degree <= ORDER; ++degree) miss *= y * (LN_2 / 2 / degree);
    return fmin(miss, WORST_MISS);
}

template <int DIM>
struct Cell {
    const double* centre;
    const double* half;
    const double* tilt;
    const double* unit;
    double slack;

    // log2 of the most that a node adds to F anywhere in the cell. NaN for an empty box. `slopes` may be null.
    __device__ double node_bound(const double* low, const double* high, const double* log_masses, const double* slopes,
                                 i64 node, i64 nodes) const {
        double bound = (slopes ? slopes[DIM * nodes + node] : log_masses[node]) - tilt[0];
        for (int axis = 0; axis < DIM; ++axis, node += nodes) {
            const double slope = 2 * half[axis] + slack, mean = tilt[1 + axis], lean = slopes ? slopes[node] : 0.0;
            const double least = (low[node] - centre[axis]) * unit[axis];
            const double most = (high[node] - centre[axis]) * unit[axis];
            const double up = fmin(fmax(least, lean + slope / 2), most);
            const double down = fmin(fmax(least, lean - slope / 2), most);
            bound += fmax(slope * (up - mean) + 2 * lean * (up - least) - up * up,
                          slope * (mean - down) + 2 * lean * (down - least) - down * down);
        }
        return bound;
    }

    // The same for a point, with `extra` more growth a unit. `away` gets its offset from the tilted mean.
    __device__ double point_bound(const double* point, double extra, double* away) const {
        double bound = -tilt[0];
        for (int axis = 0; axis < DIM; ++axis) {
            const double offset = (point[axis * LEAF] - centre[axis]) * unit[axis];
            away[axis] = offset - tilt[1 + axis];
            bound += fabs(away[axis]) * (2 * half[axis] + extra) - offset * offset;
        }
        return bound;
    }
};

// Whether a cell's error bound meets the budget and, if so, one column of its values at the nodes.
// A block is one warp, which walks the tree twice with the same choices: to bound the error, and to sum.
// In the second walk the lanes share a leaf's factors, and each sums whole lines of the tensor grid.
// Checked as: <1, 16>; <2, 16>; <3, 8>; <3, 12>
template <int DIM, int ORDER>
__global__ void __launch_bounds__(WARP, DIM < 3 ? LAYOUT(tails.SAMPLERS[0]) : LAYOUT(tails.SAMPLERS[1]))
tilted_sample(const double* __restrict__ points, const double* __restrict__ low, const double* __restrict__ high,
              const i64* __restrict__ starts, int levels, i64 nodes, const double* __restrict__ log_weights,
              const double* __restrict__ log_masses, const double* __restrict__ slopes,
              const double* __restrict__ unit,
              const double* __restrict__ centres, const double* __restrict__ halves,
              const double* __restrict__ tilts, Values<double, ORDER> chebyshev, int columns, double slack,
              double rounding, double budget, bool* __restrict__ accepted, double* __restrict__ values,
              i64 count, int turn, i64 steps, double* saved, int* next_turn) {
    constexpr int LINES = integer_power(ORDER, DIM - 1);
    constexpr int OWN_LINES = (LINES + WARP - 1) / WARP;
    constexpr int LAST = (DIM - 1) * ORDER;
    __shared__ int entries[STACK];
    __shared__ double factors[LEAF][DIM * ORDER + 1];  // the odd stride spreads the writes over the banks
    const int lane = lane_index();
    NodeStack stack{entries};
    i64 item;
    int number = 0, column = 0;
    bool summing = false, within_budget = false;
    double skipped = 0, missed = 0, sums[OWN_LINES][ORDER] = {};
    const auto for_each_sum = [&](auto act) {
#pragma unroll
        for (int own = 0; own < OWN_LINES; ++own) {
#pragma unroll
            for (int node = 0; node < ORDER; ++node) act(sums[own][node], own * WARP + lane, node);
        }
    };

    const auto begin = [&] {
        number = int(item / columns), column = int(item % columns);
        summing = false, within_budget = !isnan(tilts[number * (1 + DIM)]), skipped = missed = 0;
        for_each_sum([](double& sum, int, int) { sum = 0; });
        stack.start_at_root(levels);
    };
    const auto visit = [&] {
        const Cell<DIM> cell{centres + number * DIM, halves + number * DIM, tilts + number * (1 + DIM), unit, slack};
        const Node node = stack.pop();
        if (node.level) {
            const i64 child = child_of(node, starts);
            const double share = power_above(cell.node_bound(low, high, log_masses, slopes, child, nodes));
            const bool skip = share * PRUNE_PARTS <= budget / 3 - skipped;
            skipped += warp_sum(skip && lane < FANOUT ? share : 0.0);
            stack.push(node, !skip);
            return;
        }
        double away[DIM];
        const double bound = cell.point_bound(point_of<DIM>(node, points), summing ? 0.0 : slack, away);
        const double exponent = log_weights[i64(node.index) * LEAF + lane] + bound;
        double weight = isnan(exponent) ? 0.0 : fast_exp2(fmin(exponent, 1000.0));
        if (!summing) {
            double miss = rounding;
            for (int axis = 0; axis < DIM; ++axis) {
                miss += (1 + miss) * relative_miss<ORDER>(fabs(away[axis]) * 2 * cell.half[axis]);
            }
            // Fused into the sum's first step, the product would round differently in each lane.
            missed += warp_sum(__dmul_rn(weight, miss));
            within_budget = missed <= budget * (2.0 / 3);
            return;
        }

        // The weight holds each factor's largest value, so that the factors are at most one.
        __syncwarp();
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            if (column == 1 + axis) weight *= away[axis];
            const double slope = away[axis] * 2 * cell.half[axis];
#pragma unroll
            for (int step = 0; step < ORDER; ++step) {
                const double factor = fast_exp2(slope * chebyshev[step] - fabs(slope));
                factors[lane][axis * ORDER + step] = axis == DIM - 1 ? weight * factor : factor;
            }
        }
        __syncwarp();
        for (int source = 0; source < LEAF; ++source) {
            const double* factor = factors[source];
#pragma unroll
            for (int own = 0; own < OWN_LINES; ++own) {
                const int line = (own * WARP + lane) % LINES;
                double product = DIM > 1 ? factor[LAST - ORDER + line % ORDER] : 1.0;
                if (DIM > 2) product *= factor[line / ORDER];
#pragma unroll
                for (int step = 0; step < ORDER; ++step) sums[own][step] += product * factor[LAST + step];
            }
        }
    };
    const auto step = [&] {
        if (within_budget) visit();
        if (within_budget && !stack.depth && !summing) {
            summing = true, skipped = 0;
            stack.start_at_root(levels);
        }
        return within_budget && stack.depth;
    };
    const auto finish = [&] {
        if (lane == 0 && column == 0) accepted[number] = within_budget;
        for_each_sum([&](double& sum, int line, int node) {
            if (line < LINES) values[(item * LINES + line) * ORDER + node] = sum;
        });
    };
    const auto state = [&](Checkpoint& keep) {
        stack.keep(keep), keep(number), keep(column), keep(summing), keep(within_budget), keep(skipped), keep(missed);
        for_each_sum([&](double& sum, int, int) { keep(sum); });
    };
    take_turn<WARP>({turn, steps, saved, next_turn}, count, item, begin, step, finish, state);
}

template <int ORDER>
__device__ inline void lagrange_basis(double z, const Values<double, ORDER>& chebyshev,
                                      const Values<double, ORDER>& scaling, double* basis) {
    double before = 1, after = 1;
#pragma unroll
    for (int step = 0; step < ORDER; ++step) {
        basis[step] = before * scaling[step];
        before *= z - chebyshev[step];
    }
#pragma unroll
    for (int step = ORDER - 1; step >= 0; --step) {
        basis[step] *= after;
        after *= z - chebyshev[step];
    }
}

// The interpolant over the last AXES axes. All lanes read the same values.
template <int AXES, int ORDER>
__device__ inline double contract(const double* values, const double (*basis)[ORDER]) {
    if constexpr (AXES == 0) {
        return *values;
    } else {
        double total = 0;
#pragma unroll
        for (int step = 0; step < ORDER; ++step) {
            const double* slice = values + step * integer_power(ORDER, AXES - 1);
            total += basis[0][step] * contract<AXES - 1, ORDER>(slice, basis + 1);
        }
        return total;
    }
}

// One thread a target, and one warp a leaf of them.
// Checked as: <1, 16>; <2, 16>; <3, 8>; <3, 12>
template <int DIM, int ORDER>
__global__ void __launch_bounds__(WALKERS * WARP)
tilted_interpolate(const double* __restrict__ leaves, const i64* __restrict__ rows, i64 count,
                   const double* __restrict__ unit, const i64* __restrict__ numbers,
                   const double* __restrict__ centres, const double* __restrict__ halves,
                   const double* __restrict__ tilts, i64 cells, i64 cell_targets, Values<double, ORDER> chebyshev,
                   Values<double, ORDER> scaling, int columns, const bool* __restrict__ accepted,
                   const double* __restrict__ values, double* __restrict__ out, i64 first_warp) {
    const i64 thread = first_warp * WARP + thread_index(), cell = thread / cell_targets;
    if (cell >= cells || !accepted[cell]) return;
    const i64 place = numbers[cell] * cell_targets + thread % cell_targets;
    if (place >= count) return;
    const double* target = point_of<DIM>({0, int(place / LEAF)}, leaves);
    const double* tilt = tilts + cell * (1 + DIM);
    double* result = out + rows[place] * columns;

    double value = tilt[0], basis[DIM][ORDER];
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis) {
        const double offset = (target[axis * LEAF] - centres[cell * DIM + axis]) * unit[axis];
        value += offset * (2 * tilt[1 + axis] - offset);
        if (columns > 1) result[1 + axis] = tilt[1 + axis] - offset;
        lagrange_basis(offset / halves[cell * DIM + axis], chebyshev, scaling, basis[axis]);
    }
    double sum = 1;
    bool drifted = false;
#pragma unroll 1
    for (int column = 0; column < columns; ++column) {
        const double* samples = values + (cell * columns + column) * integer_power(ORDER, DIM);
        const double total = contract<DIM, ORDER>(samples, basis);
        if (column == 0) {
            sum = total;
        } else {
            result[column] += total / sum;
            drifted = drifted || fabs(total) > MAX_DRIFT * sum * sum;
        }
    }
    if (!drifted) result[0] = value + log2(sum);
}
