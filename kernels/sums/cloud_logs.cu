// Exact log-sums within each of many small clouds, in float64.
#include "common.cuh"

constexpr double FARTHEST_GAP = LAYOUT(sums.FARTHEST_GAP);
constexpr double LOWEST = LAYOUT(tails.LOWEST);
constexpr double UNNOTICED_EXPONENT = -60;  // a term this far below the largest changes no digit of the sum

// A sum is one target, one column of log-weights and one of `groups` runs of SLOPES axes of the gradient. It has
// `lanes` threads, 1 or 32, which go through the cloud's sources twice: for the largest term, and for the total.
// Neighbouring threads share a cloud, so they read the same sources.
// Checked as: <0>; <8>
template <int SLOPES>
__global__ void __launch_bounds__(LAYOUT(sums.PAIR_THREADS))
cloud_logs(const double* __restrict__ sources, const double* __restrict__ targets,
           const double* __restrict__ log_weights, const double* __restrict__ scales, int dims, int count,
           int targets_each, int columns, int groups, int lanes, i64 first, i64 length, double* __restrict__ logs) {
    const i64 own = lanes == 1 ? thread_index() : thread_index() / WARP;
    if (own >= length) return;
    const i64 result = (first + own) / groups, target = result / columns, cloud = target / targets_each;
    const int lane = lane_index() & (lanes - 1), first_axis = (first + own) % groups * SLOPES;
    sources += cloud * count * dims;
    log_weights += cloud * count * columns + result % columns;
    const auto gap = [&](i64 source, int axis) {
        return (sources[source * dims + axis] - targets[target * dims + axis]) * scales[axis];
    };
    const auto exponent = [&](i64 source) {
        double squares = 0;
        for (int axis = 0; axis < dims; ++axis) squares = fma(gap(source, axis), gap(source, axis), squares);
        return fma(-0.5, squares, log_weights[source * columns]);
    };
    double top = LOWEST, total = 0, pulls[SLOPES + 1] = {};
    for (int source = lane; source < count; source += lanes) top = fmax(top, exponent(source));
    if (lanes > 1) top = warp_reduce(top, Max());
    for (int source = lane; source < count; source += lanes) {
        const double below = exponent(source) - top;
        if (!SLOPES && below < UNNOTICED_EXPONENT) continue;
        const double term = fast_exp2(below * LOG2_E);
        total += term;
#pragma unroll
        for (int k = 0; k < SLOPES; ++k) {
            if (first_axis + k >= dims) continue;
            pulls[k] += term * fmin(fmax(gap(source, first_axis + k), -FARTHEST_GAP), FARTHEST_GAP);
        }
    }
    if (lanes > 1) total = warp_sum(total);
    logs += result * (SLOPES ? 1 + dims : 1);
    if (lane == 0 && first_axis == 0) logs[0] = top + log(total);
#pragma unroll
    for (int k = 0; k < SLOPES; ++k) {
        const int axis = first_axis + k;
        const double pull = lanes > 1 ? warp_sum(pulls[k]) : pulls[k];
        if (lane == 0 && axis < dims) logs[1 + axis] = total > 0 ? pull / total * scales[axis] : 0;
    }
}
