// Tells ghosts from people who stand still, by where their outline is. gpufgt/_cpu/background/outlines.py is the twin.
// Each kernel has a thread for each cell. All sums are of integers, so their order does not matter.
#include "background/history.cuh"
#include "background/regions.cuh"

constexpr float NEVER = LAYOUT(background.NEVER);

__device__ inline int length(const int (&step)[3]) { return abs(step[0]) + abs(step[1]) + abs(step[2]); }

// Sums a cell's contrast from still foreground to the background around it: if learned, and as it is.
// A cell that holds such foreground becomes a region of its own.
__global__ void trace_outlines(const u8* __restrict__ frame, const u8* __restrict__ samples,
                               const float* __restrict__ light, const u16* __restrict__ still,
                               const u8* __restrict__ verdicts, i32* parents, u64* strengths,
                               float ghost_frames, i32 newest, i32 cell, i32 height, i32 width, i32 stride) {
    const int columns = (width + cell - 1) / cell, index = int(thread_index());
    const int top = index / columns * cell, left = index % columns * cell;
    if (top >= height) return;
    int if_learned = 0, as_it_is = 0;
    bool occupied = false;
#pragma unroll 1
    for (int side = 0; side < 4; ++side) {
        const int step = side % 2 ? cell : -cell, down = side < 2 ? step : 0, right = side < 2 ? 0 : step;
        // Steps of colour are summed with their signs along each side, so that fine texture cancels.
        int learned_steps[3] = {}, kept_steps[3] = {};
        for (int y = top; y < min(top + cell, height); ++y) {
            for (int x = left; x < min(left + cell, width); ++x) {
                if (verdicts[y * stride + x] != FOREGROUND || still[y * stride + x] < ghost_frames) continue;
                occupied = true;
                const int v = y + down, u = x + right;
                if (v < 0 || v >= height || u < 0 || u >= width) continue;
                const bool hidden = verdicts[v * stride + u] == FOREGROUND;
                if (hidden && still[v * stride + u] >= ghost_frames) continue;
                int learned[3], kept[3], seen[3];
#pragma unroll
                for (int c = 0; c < 3; ++c) {
                    const float gain = light[6 * newest + c];
                    const int here = frame[3 * (y * width + x) + c], there = frame[3 * (v * width + u) + c];
                    const int behind =
                        hidden ? relit(samples[sample_index(v, newest, c, u, stride)], gain) : there;
                    learned[c] = here - behind, seen[c] = here - there;
                    kept[c] = relit(samples[sample_index(y, newest, c, x, stride)], gain) - behind;
                }
                // Moving foreground of the same colour continues the region. Anything else just passes by.
                if (hidden && 2 * length(seen) >= max(length(learned), length(kept))) continue;
#pragma unroll
                for (int c = 0; c < 3; ++c) learned_steps[c] += learned[c], kept_steps[c] += kept[c];
            }
        }
        if (!occupied) break;
        if_learned += length(learned_steps), as_it_is += length(kept_steps);
    }
    parents[index] = occupied ? index : EMPTY;
    strengths[2 * index] = if_learned;
    strengths[2 * index + 1] = as_it_is;
}

__global__ void judge_regions(i32* parents, const u64* strengths, float* doubts, i32 count) {
    const int index = int(thread_index());
    if (index >= count) return;
    float doubt = NEVER;
    if (parents[index] != EMPTY) {
        const int root = find_root(parents, index);
        const float ratio = float(strengths[2 * root] + 1) / float(strengths[2 * root + 1] + 1);
        doubt = fminf((ratio * ratio) * (ratio * ratio), NEVER);
    }
    doubts[index] = doubt;
}
