// Maps between pixel centres, as 3 x 3 matrices in rows.
#pragma once
#include "common.cuh"

__device__ inline float2 project(const Values<float, 9>& map, float x, float y) {
    const float depth = fmaf(map[6], x, fmaf(map[7], y, map[8]));
    const float across = fmaf(map[0], x, fmaf(map[1], y, map[2])), down = fmaf(map[3], x, fmaf(map[4], y, map[5]));
    return make_float2(across / depth, down / depth);
}
