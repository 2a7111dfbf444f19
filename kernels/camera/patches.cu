// Finds patches of a key frame again (Lucas and Kanade, 1981). gpufgt/_layouts/camera.py has the contract.
// A block is one warp and takes one patch, which stays in its registers. Every lane holds the same sums, so
// the warp never diverges, and the few hundred blocks spread over all multiprocessors.
#include "camera/homography.cuh"

constexpr int PATCH = LAYOUT(camera.PATCH), INSET = LAYOUT(camera.INSET), AREA = PATCH * PATCH;
constexpr int OWNED = AREA / WARP;  // a lane's pixels lie one below the other, and so share their rows' loads
constexpr float LONGEST_STEP = LAYOUT(camera.LONGEST_STEP);

// Levels and their gradients, each less its mean, and their covariances.
struct Patch {
    float level[OWNED], gx[OWNED], gy[OWNED];
    float variance, xx, xy, yy, with_x, with_y;
};

__device__ inline float mean(float sum) { return warp_sum(sum) * (1.0f / AREA); }

__device__ inline int lane_offset(int stride) { return lane_index() / PATCH * OWNED * stride + lane_index() % PATCH; }

__device__ inline Patch read_patch(const u8* __restrict__ corner, int stride) {
    Patch patch = {};
    float levels = 0, across = 0, down = 0;
#pragma unroll
    for (int i = 0; i < OWNED; ++i) {
        const u8* at = corner + lane_offset(stride) + i * stride;
        levels += patch.level[i] = at[0];
        across += patch.gx[i] = 0.5f * (at[1] - at[-1]);
        down += patch.gy[i] = 0.5f * (at[stride] - at[-stride]);
    }
    levels = mean(levels), across = mean(across), down = mean(down);
#pragma unroll
    for (int i = 0; i < OWNED; ++i) {
        const float level = patch.level[i] -= levels, gx = patch.gx[i] -= across, gy = patch.gy[i] -= down;
        patch.variance += level * level, patch.with_x += level * gx, patch.with_y += level * gy;
        patch.xx += gx * gx, patch.xy += gx * gy, patch.yy += gy * gy;
    }
    patch.variance = mean(patch.variance), patch.with_x = mean(patch.with_x), patch.with_y = mean(patch.with_y);
    patch.xx = mean(patch.xx), patch.xy = mean(patch.xy), patch.yy = mean(patch.yy);
    return patch;
}

// Moves the patch's corner (x, y) to where it settles on one level. Returns the correlation before the last step.
__device__ inline float align(const u8* __restrict__ image, int height, int width, int stride, const Patch& patch,
                              float& x, float& y) {
    const float damping = float(LAYOUT(camera.DAMPING)) * (patch.xx + patch.yy) + 1e-3f;
    const float xx = patch.xx + damping, xy = patch.xy, yy = patch.yy + damping, inverse = 1 / (xx * yy - xy * xy);
    float correlation = -1;
    for (int step = 0; step < LAYOUT(camera.MOST_STEPS); ++step) {
        if (!(x >= 0 && x < width - PATCH && y >= 0 && y < height - PATCH)) return -1;
        const u8* at = image + int(y) * stride + int(x) + lane_offset(stride);
        const float right = x - int(x), down = y - int(y);
        float levels = 0, squares = 0, alike = 0, along_x = 0, along_y = 0, upper = at[0] + (at[1] - at[0]) * right;
#pragma unroll
        for (int i = 0; i < OWNED; ++i) {
            at += stride;
            const float lower = at[0] + (at[1] - at[0]) * right, level = upper + (lower - upper) * down - 128;
            levels += level, squares += level * level, alike += level * patch.level[i];
            along_x += level * patch.gx[i], along_y += level * patch.gy[i];
            upper = lower;
        }
        levels = mean(levels);
        const float gain = sqrtf((patch.variance + 0.1f) / (mean(squares) - levels * levels + 0.1f));
        correlation = gain * mean(alike) / (patch.variance + 0.1f);
        const float pull_x = patch.with_x - gain * mean(along_x), pull_y = patch.with_y - gain * mean(along_y);
        const float step_x = (yy * pull_x - xy * pull_y) * inverse, step_y = (xx * pull_y - xy * pull_x) * inverse;
        const float length = sqrtf(step_x * step_x + step_y * step_y);
        const float share = LONGEST_STEP / fmaxf(length, LONGEST_STEP);
        x += share * step_x, y += share * step_y;
        if (length < float(LAYOUT(camera.SETTLED))) break;
    }
    return correlation;
}

__global__ void match_patches(const u8* __restrict__ key, const u8* __restrict__ pyramid, int height, int width,
                              int levels, Values<float, 9> guess, float* matches) {
    const float key_x = INSET + blockIdx.x * (width - PATCH - 2 * INSET) / (gridDim.x - 1) + 0.5f * (PATCH - 1);
    const float key_y = INSET + blockIdx.y * (height - PATCH - 2 * INSET) / (gridDim.y - 1) + 0.5f * (PATCH - 1);
    const float2 guessed = project(guess, key_x, key_y);
    float* match = matches + (blockIdx.y * gridDim.x + blockIdx.x) * LAYOUT(camera.MATCH_COLUMNS);
    float right = 0, down = 0, best = -2;
    // The finest level, and then all from the coarsest down.
    for (int turn = 0; turn <= levels && best <= float(LAYOUT(camera.SURE_MATCH)); ++turn) {
        const int level = turn ? levels - turn : 0;
        int start = 0;
        for (int finer = 0; finer < level; ++finer) start += (height >> finer) * width;
        if (turn < 2) right = guessed.x - key_x, down = guessed.y - key_y;
        const int left = min(max((int(key_x) >> level) - PATCH / 2 + 1, INSET), (width >> level) - PATCH - INSET);
        const int top = min(max((int(key_y) >> level) - PATCH / 2 + 1, INSET), (height >> level) - PATCH - INSET);
        const Patch patch = read_patch(key + start + top * width + left, width);
        const float scale = 1 << level;
        float x = left + right / scale, y = top + down / scale;
        const float correlation = align(pyramid + start, height >> level, width >> level, width, patch, x, y);
        if (level == 0 || correlation > float(LAYOUT(camera.POOR_MATCH))) {
            right = (x - left) * scale, down = (y - top) * scale;
        }
        if (level > 0 || correlation <= best) continue;
        best = correlation;
        if (lane_index() > 0) continue;
        match[LAYOUT(camera.Match.key_x)] = key_x, match[LAYOUT(camera.Match.key_y)] = key_y;
        match[LAYOUT(camera.Match.x)] = key_x + right, match[LAYOUT(camera.Match.y)] = key_y + down;
        match[LAYOUT(camera.Match.correlation)] = best, match[LAYOUT(camera.Match.variance)] = patch.variance;
        match[LAYOUT(camera.Match.xx)] = patch.xx, match[LAYOUT(camera.Match.xy)] = patch.xy;
        match[LAYOUT(camera.Match.yy)] = patch.yy;
    }
}
