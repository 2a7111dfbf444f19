// Between a frame's pixels and the canvas's. gpufgt/_layouts/camera.py has the contracts.
// In each kernel a thread writes one pixel, and a row of blocks one row of `count` pixels.
#include "background/history.cuh"
#include "camera/homography.cuh"

constexpr int STALE = LAYOUT(camera.STALE);

// A point's upper left neighbour in an image, and how far the point lies from it towards the next pixels.
struct Neighbours {
    int corner;
    float right, down;
};

__device__ inline Neighbours neighbours_of(float2 place, int height, int width) {
    const float u = fminf(fmaxf(place.x, 0), width - 1), v = fminf(fmaxf(place.y, 0), height - 1);
    const int left = min(int(u), width - 2), top = min(int(v), height - 2);
    return {top * width + left, u - left, v - top};
}

__device__ inline bool is_inside(float2 place, int height, int width) {
    return place.x > -0.5f && place.x < width - 0.5f && place.y > -0.5f && place.y < height - 0.5f;
}

__device__ inline float blend(float from, float to, float share) { return fmaf(to - from, share, from); }

__global__ void steady(const u8* __restrict__ picture, int height, int width, Values<float, 9> to_picture, u8* samples,
                       const float* __restrict__ light, u8* support, int stride, int newest, u8* unseen, u8* out,
                       int count) {
    const int x = thread_index(), y = blockIdx.y, pixel = y * count + x;
    if (x >= count) return;
    const float2 place = project(to_picture, x, y);
    const int frames = unseen[pixel];
    if (!is_inside(place, height, width)) {
        unseen[pixel] = min(frames + 1, STALE);
        for (int channel = 0; channel < 3; ++channel) {
            const u8 level = samples[sample_index(y, newest, channel, x, stride)];
            out[3 * pixel + channel] = relit(level, light[6 * newest + channel]);
        }
        return;
    }
    if (frames > 0) unseen[pixel] = 0;
    if (frames == STALE) support[y * stride + x] = 0;
    const Neighbours near = neighbours_of(place, height, width);
    for (int channel = 0; channel < 3; ++channel) {
        const u8 *upper = picture + 3 * near.corner + channel, *lower = upper + 3 * width;
        const float above = blend(upper[0], upper[3], near.right), below = blend(lower[0], lower[3], near.right);
        const u8 level = blend(above, below, near.down) + 0.5f;
        out[3 * pixel + channel] = level;
        if (frames < STALE) continue;
        for (int slot = 0; slot < SLOTS; ++slot) {
            const float gain = fmaxf(light[6 * slot + channel], 1e-3f);
            samples[sample_index(y, slot, channel, x, stride)] = relit(level, 1 / gain);
        }
    }
}

__global__ void restore_mask(const bool* __restrict__ mask, const u8* __restrict__ steadied, int height, int width,
                             const u8* __restrict__ frame, Values<float, 9> to_canvas, bool* out, int count) {
    const int x = thread_index(), y = blockIdx.y, pixel = y * count + x;
    if (x >= count) return;
    const Neighbours near = neighbours_of(project(to_canvas, x, y), height, width);
    const bool* votes = mask + near.corner;
    const int ones = votes[0] + votes[1] + votes[width] + votes[width + 1];
    float balance = ones;
    if (ones % 4) {  // Only on the mask's edge are colours read.
        balance = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int neighbour = near.corner + i / 2 * width + i % 2;
            int distance = 0;
            for (int channel = 0; channel < 3; ++channel) {
                const int gap = frame[3 * pixel + channel] - steadied[3 * neighbour + channel];
                distance += gap * gap;
            }
            const float weight = (i % 2 ? near.right : 1 - near.right) * (i / 2 ? near.down : 1 - near.down);
            balance += __fdividef(mask[neighbour] ? weight : -weight, float(LAYOUT(camera.ALIKE)) + distance);
        }
    }
    out[pixel] = balance > 0;
}

// Checked as: <u8>; <u16>
template <typename Level>
__global__ void resample(const Level* __restrict__ source, int height, int planes, int stride, int width,
                         Values<float, 9> to_source, Level* out, int count) {
    const int x = thread_index(), y = blockIdx.y;
    const float2 place = project(to_source, x, y);
    if (x >= count || !is_inside(place, height, width)) return;
    // Halves go up, as on the CPU. In a frame that is shrunk by an even factor, every place is on one.
    const Level* from = source + i64(place.y + 0.5f) * planes * stride + int(place.x + 0.5f);
    for (int plane = 0; plane < planes; ++plane) out[(i64(y) * planes + plane) * count + x] = from[plane * stride];
}
