// How people are laid out in memory. gpufgt/_layouts/people.py explains each number.
#pragma once
#include "common.cuh"

constexpr int ROWS = LAYOUT(people.ROWS), COLUMNS = LAYOUT(people.COLUMNS), BODY = LAYOUT(people.BODY);
constexpr int REACH_X = LAYOUT(people.REACH_X), REACH_Y = LAYOUT(people.REACH_Y);
constexpr int REACH_HEIGHT = LAYOUT(people.REACH_HEIGHT), AROUND = LAYOUT(people.AROUND);
constexpr int TRUST_SIZE = LAYOUT(people.TRUST_SIZE);
constexpr u8 BACKGROUND = LAYOUT(people.BACKGROUND), FOREGROUND = LAYOUT(people.FOREGROUND);
constexpr u8 OUTSIDE = LAYOUT(people.OUTSIDE), SOMEONE_ELSE = LAYOUT(people.SOMEONE_ELSE);
constexpr float RAMP = LAYOUT(people.RAMP), FLOOR = LAYOUT(people.FLOOR), DECISIVE = LAYOUT(people.DECISIVE);
constexpr int CELLS = ROWS * COLUMNS, DENSITIES = LAYOUT(people.DENSITIES);

__device__ inline float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

__device__ inline float by_blob(int blob, float head, float torso, float bottom) {
    return blob == 0 ? head : blob == 1 ? torso : bottom;
}

struct Body {
    float left, top, cell, girth, neck, waist, stiffness_x, stiffness_y, stiffness_height;

    __device__ float x_of(int column) const { return left + (column + 0.5f) * cell; }
    __device__ float y_of(int row) const { return top + (row + 0.5f) * cell; }
    __device__ int cell_at(float x, float y) const {
        const int row = int(clamp((y - top) / cell, 0, ROWS - 1));
        return row * COLUMNS + int(clamp((x - left) / cell, 0, COLUMNS - 1));
    }
    __device__ int blob_at(float down) const { return down < neck ? 0 : down < waist ? 1 : 2; }
    __device__ float half_width(int blob) const {
        return girth * by_blob(blob, LAYOUT(people.HALF_WIDTHS[0]), LAYOUT(people.HALF_WIDTHS[1]),
                               LAYOUT(people.HALF_WIDTHS[2]));
    }
    __device__ float shape(int blob, float across) const {
        return clamp((half_width(blob) - fabsf(across)) * (1 / RAMP) + 0.5f, 0, 1);
    }
};

__device__ inline Body body_of(const float* bodies, int person) {
    const float* row = bodies + person * LAYOUT(people.BODY_SIZE);
    return {row[LAYOUT(people.LEFT)], row[LAYOUT(people.TOP)], row[LAYOUT(people.CELL)], row[LAYOUT(people.GIRTH)],
            row[LAYOUT(people.NECK)], row[LAYOUT(people.WAIST)], row[LAYOUT(people.STIFFNESS_X)],
            row[LAYOUT(people.STIFFNESS_Y)], row[LAYOUT(people.STIFFNESS_HEIGHT)]};
}

struct Place {
    float x, y, height;
};

__device__ inline Place place_of(const float* places, int person) {
    const float* row = places + person * LAYOUT(people.PLACE_SIZE);
    return {row[LAYOUT(people.X)], row[LAYOUT(people.Y)], row[LAYOUT(people.HEIGHT)]};
}
