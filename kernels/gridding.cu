// Spreading on a 3-D grid and gathering from it, one warp a point. Lanes run along the last two axes of the
// point's window, so they touch neighbouring nodes. A window is at most WARP nodes wide.
#include "common.cuh"

constexpr int POINTS_A_BLOCK = 4;

// Calls visit(node, factor) for this lane's share of a point's window. False if the window leaves the grid.
template <typename Visit>
__device__ inline bool over_window(const double* point, const Values<double, 3>& origin,
                                   const Values<double, 3>& density, int margin, const Values<int, 3>& shape,
                                   int width, double decay, Visit visit) {
    __shared__ double all_factors[POINTS_A_BLOCK][3][WARP];
    auto& factors = all_factors[warp_index()];
    int first = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const double place = (point[axis] - origin[axis]) * density[axis];
        const double start = floor(place) + (1 - width / 2);
        if (!(start + margin >= 0 && start + margin + width <= shape[axis])) return false;
        first = first * shape[axis] + int(start) + margin;
        const double steps = place - start - lane_index();
        factors[axis][lane_index()] = fast_exp2(-decay * steps * steps);
    }
    __syncwarp();
    for (int spot = lane_index(); spot < width * width; spot += WARP) {
        const int j = spot / width, k = spot % width;
        const double across = factors[1][j] * factors[2][k];
        for (int i = 0; i < width; ++i) visit(first + (i * shape[1] + j) * shape[2] + k, factors[0][i] * across);
    }
    return true;
}

__global__ void grid_spread(Values<double, 3> origin, Values<double, 3> density, int margin, Values<int, 3> shape,
                            int width, double decay, const double* __restrict__ points,
                            const double* __restrict__ weights, i64 count, double* nodes) {
    const i64 row = thread_index() / WARP;
    if (row >= count) return;
    const double weight = weights[row];
    over_window(points + row * 3, origin, density, margin, shape, width, decay,
                [&](int node, double factor) { atomicAdd(nodes + node, weight * factor); });
}

// Rows whose window leaves the grid are not written.
__global__ void grid_gather(Values<double, 3> origin, Values<double, 3> density, int margin, Values<int, 3> shape,
                            int width, double decay, const double* __restrict__ points, i64 count,
                            const double* __restrict__ nodes, double* __restrict__ out) {
    const i64 row = thread_index() / WARP;
    if (row >= count) return;
    double sum = 0;
    const bool inside = over_window(points + row * 3, origin, density, margin, shape, width, decay,
                                    [&](int node, double factor) { sum += nodes[node] * factor; });
    sum = warp_sum(sum);
    if (inside && lane_index() == 0) out[row] = sum;
}
