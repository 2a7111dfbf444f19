// Smaller copies of a frame. gpufgt/_layouts/camera.py has the contracts.
#include "common.cuh"

constexpr int TILE = 1 << (LAYOUT(camera.MOST_LEVELS) - 1);

// The rounded mean of `taps` bytes, `step` apart, in each of `rows` rows.
__device__ inline u8 mean_of(const u8* __restrict__ corner, i64 stride, int rows, int taps, int step) {
    int sum = 0;
    for (int row = 0; row < rows; ++row) {
        for (int tap = 0; tap < taps; ++tap) sum += corner[row * stride + tap * step];
    }
    return u8(fmaf(sum, 1.0f / (rows * taps), 0.5f));
}

// A thread writes one byte, so that a warp's loads and stores fall on neighbouring ones.
__global__ void shrink(const u8* __restrict__ frame, int frame_width, int factor, int width, u8* out) {
    const int byte = thread_index(), y = blockIdx.y;
    if (byte >= 3 * width) return;
    const i64 stride = 3 * frame_width;
    const u8* corner = frame + y * factor * stride + byte / 3 * 3 * factor + byte % 3;
    out[i64(y) * 3 * width + byte] = mean_of(corner, stride, factor, factor, 3);
}

// A block takes a square of the finest level, and halves it in shared memory: all levels in one launch.
__global__ void build_pyramid(const u8* __restrict__ picture, int picture_width, int factor, int levels, int height,
                              int width, u8* pyramid) {
    __shared__ u8 tile[TILE][TILE];
    const int column = threadIdx.x % TILE, row = threadIdx.x / TILE;
    int top = 0;
    for (int level = 0; level < levels; ++level) {
        const int side = TILE >> level, x = blockIdx.x * side + column, y = blockIdx.y * side + row;
        const bool inside = column < side && row < side && x < width >> level && y < height >> level;
        u8 grey = 0;
        if (inside && level == 0) {
            const i64 stride = 3 * picture_width;
            grey = mean_of(picture + y * factor * stride + 3 * x * factor, stride, factor, 3 * factor, 1);
        } else if (inside) {
            const u8 *upper = &tile[2 * row][2 * column], *lower = &tile[2 * row + 1][2 * column];
            grey = (upper[0] + upper[1] + lower[0] + lower[1] + 2) / 4;
        }
        __syncthreads();
        if (inside) pyramid[(top + y) * width + x] = tile[row][column] = grey;
        const int spare = blockIdx.x * TILE + column;  // A pyramid may be pickled, so it holds no stale memory.
        if (row < side && y < height >> level && spare >= width >> level && spare < width) {
            pyramid[(top + y) * width + spare] = 0;
        }
        __syncthreads();
        top += height >> level;
    }
}
