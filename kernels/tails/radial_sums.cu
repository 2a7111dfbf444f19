// Sums of any kernel of the distance, in flat space or on the unit sphere: one warp a target, the nearest node first.
#include "tails/tree.cuh"

constexpr int POLYNOMIAL = LAYOUT(tails.POLYNOMIAL);
constexpr int LINEAR = LAYOUT(tails.LINEAR);
constexpr int EXPONENTIAL = LAYOUT(tails.EXPONENTIAL);
constexpr int GAUSSIAN = LAYOUT(tails.GAUSSIAN);
constexpr int SHORT_TERMS = LAYOUT(tails.SHORT_TERMS);
constexpr int LONG_TERMS = LAYOUT(tails.LONG_TERMS);
constexpr double SHORT_CHORD = LAYOUT(tails.SHORT_CHORD);
constexpr double FAR_CHORD = LAYOUT(tails.FAR_CHORD);
constexpr double PI = 3.141592653589793;

__device__ inline double polynomial(const double* series, int terms, double x) {
    double total = series[0];
    for (int power = 1; power < terms; ++power) total = fma(total, x, series[power]);
    return total;
}

// From the squared chords to a point of the unit sphere, and to its antipode.
__device__ inline double squared_arc(const double* arcs, double chord, double opposite) {
    if (chord < SHORT_CHORD) return chord * polynomial(arcs, SHORT_TERMS, chord);
    const double shorter = fmin(chord, opposite);
    const double square = shorter * polynomial(arcs + SHORT_TERMS, LONG_TERMS, shorter);
    if (chord <= opposite) return square;
    const double rest = PI - sqrt(square);
    return rest * rest;
}

// The log of the sum and, with `gradient`, its gradient. `arcs` is null in flat space.
// A kernel with no edge is 2^-e. Its sums are in units of 2^-least, for the least e met so far, and nodes are skipped
// as long as all they could add stays below `budget` times what has been summed.
// Checked as: <1>; <3>; <8>
template <int DIM>
__global__ void __launch_bounds__(WALKERS * WARP, 2)
radial_sums(const double* __restrict__ points, const double* __restrict__ low, const double* __restrict__ high,
            const i64* __restrict__ starts, int levels, i64 nodes, const double* __restrict__ weights,
            const double* __restrict__ masses, int shape, const double* __restrict__ series, int terms,
            const double* __restrict__ arcs, const double* __restrict__ factors, double radius, double limit,
            const double* __restrict__ targets, const i64* __restrict__ excluded, double budget, bool gradient,
            double* __restrict__ out, i64 count, int turn, i64 steps, double* saved, int* next_turn) {
    __shared__ int entries[WALKERS][STACK];
    __shared__ double all_bounds[WALKERS][STACK];
    NodeStack stack{entries[warp_index()]};
    double* bounds = all_bounds[warp_index()];
    const int lane = lane_index();
    const bool compact = shape <= LINEAR, on_sphere = DIM == 3 && arcs;
    const double inverse = 1 / radius, to_chord = 1 / factors[0];
    const double rate = (shape == EXPONENTIAL ? inverse : 0.5 * inverse * inverse) * LOG2_E;
    i64 row, left_out = -1;
    // A compact kernel skips nothing, so each lane keeps its own total. Otherwise only `pull` differs between lanes.
    double least = 0, total = 0, skipped = 0, pull[DIM] = {};

    const auto begin = [&] {
        left_out = excluded ? excluded[row] : -1;
        least = compact ? 0.0 : infinity<double>(), total = skipped = 0;
        for (double& part : pull) part = 0;
        stack.start_at_root(levels);
        if (lane == 0) bounds[0] = 0;
        __syncwarp();
    };
    const auto open = [&](Node node, const double* target) {
        const i64 child = child_of(node, starts);
        double near = 0;
        for (int axis = 0; axis < DIM; ++axis) {
            const i64 at = axis * nodes + child;
            const double gap = fmax(low[at] - target[axis], target[axis] - high[at]);
            near = add_scaled_square(near, fmax(gap, 0.0), factors[axis]);
        }
        // Within a compact kernel, the chord is bound enough.
        if (compact) return stack.push(node, near * low[DIM * nodes + child] <= limit);
        if (on_sphere) near = squared_arc(arcs, near * to_chord, fmax(4 + 4e-15 - near * to_chord, 0.0)) * factors[0];
        near *= low[DIM * nodes + child];
        near = (shape == EXPONENTIAL ? sqrt(near) : near) * rate;
        const bool wanted = lane < FANOUT && near <= fmin(least + 1023, 1e308);
        const int pushed = __popc(__ballot_sync(ALL_LANES, wanted));
        int nearer = 0;
        for (int other = 0; other < FANOUT; ++other) {
            const double its = __shfl_sync(ALL_LANES, near, other);
            nearer += its < near || (its == near && other < lane);
        }
        const int rank = pushed - 1 - nearer, slot = stack.depth + rank;
        stack.push(node, wanted, rank, pushed);
        if (wanted) bounds[slot] = near;
        __syncwarp();
    };
    const auto visit = [&] {
        const double* target = targets + row * DIM;
        const Node node = stack.pop();
        if (!compact) {
            const double share = masses[starts[node.level] + node.index] * power_above(least - bounds[stack.depth]);
            if (share * PRUNE_PARTS <= budget * total - skipped) {
                skipped += share;
                return;
            }
        }
        if (node.level) return open(node, target);

        const double* point = point_of<DIM>(node, points);
        const i64 place = i64(node.index) * LEAF + lane;
        double square = 0, stretch = point[DIM * LEAF];  // the slope of the final square against the first
        for (int axis = 0; axis < DIM; ++axis) {
            square = add_scaled_square(square, point[axis * LEAF] - target[axis], factors[axis]);
        }
        if (on_sphere) {
            const double chord = square * to_chord;
            double opposite = chord < FAR_CHORD ? 4 - chord : 0.0;
            for (int axis = 0; axis < DIM && chord >= FAR_CHORD; ++axis) {
                opposite = add_scaled_square(opposite, point[axis * LEAF] + target[axis], 1.0);
            }
            square = squared_arc(arcs, chord, opposite);
            if (gradient) stretch *= chord * opposite >= 1e-300 ? sqrt(4 * square / (chord * opposite)) : 0.0;
            square *= factors[0];
        }
        square *= point[DIM * LEAF];
        double height = place == left_out ? 0.0 : weights[place];  // in the end, the term's fall for each unit of r^2
        if (compact && square > limit) return;
        if (shape == POLYNOMIAL) {
            const double room = (radius * radius - square) * (inverse * inverse);
            total += height * room * polynomial(series, terms, room);
            if (gradient) height *= polynomial(series + terms, terms, room);
        } else {
            const double length = shape == GAUSSIAN ? square : sqrt(square);
            if (shape == LINEAR) {
                total += height * ((radius - length) * inverse);
            } else {
                const double exponent = height > 0 ? length * rate : infinity<double>();
                if (__any_sync(ALL_LANES, exponent < least)) {
                    const double lower = warp_reduce(exponent, Min()), shrink = fast_exp2(lower - least);
                    least = lower, total *= shrink, skipped *= shrink;
                    for (double& part : pull) part *= shrink;
                }
                height *= fast_exp2(least - exponent);
                total += warp_sum(height);
            }
            if (gradient) height *= shape == GAUSSIAN ? 0.5 : length > 0 ? 0.5 * radius / length : 0.0;
        }
        for (int axis = 0; gradient && axis < DIM; ++axis) {
            pull[axis] += height * stretch * (point[axis * LEAF] - target[axis]);
        }
    };
    const auto finish = [&] {
        double* result = out + row * (gradient ? 1 + DIM : 1);
        if (compact) total = warp_sum(total);
        if (lane == 0) result[0] = log(total) - least * LN_2;
        for (int axis = 0; gradient && axis < DIM; ++axis) {
            const double sum = warp_sum(pull[axis]);
            if (lane == 0) result[1 + axis] = total ? sum / total * (2 * inverse * inverse) * factors[axis] : 0.0;
        }
    };
    const auto state = [&](Checkpoint& keep) {
        stack.keep(keep), stack.keep_beside(keep, bounds);
        keep(left_out), keep(least), keep(total), keep(skipped);
        for (double& part : pull) keep(part);
    };
    const auto step = [&] { return visit(), stack.depth > 0; };
    take_turn<WARP>({turn, steps, saved, next_turn}, count, row, begin, step, finish, state);
}
