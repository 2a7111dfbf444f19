// A pixel's samples in the present light, and how a colour differs from one.
#pragma once
#include "background/history.cuh"

constexpr int RULE_COUNT = LAYOUT(background.RULE_COUNT);
constexpr float GAP_ON_A_LINE = LAYOUT(background.GAP_ON_A_LINE);
constexpr float CLIPPED = LAYOUT(background.CLIPPED), DARK = LAYOUT(background.DARK);

// The deviation of one channel's noise, from the median differences between a slot and the frame.
__device__ inline float noise_since(const float* light, int slot) {
    const float* medians = light + 6 * (slot & (SLOTS - 1)) + 3;
    return (medians[0] + medians[1] + medians[2]) * (1 / (3 * GAP_ON_A_LINE));
}

struct Colour {
    float red, green, total;  // with DARK added to each channel
};

__device__ inline float lit(float level, float gain) { return fminf(fmaf(level, gain, DARK), 255 + DARK); }

struct Ring {
    const u8* pixel;  // in slot 0, channel 0
    const float* light;
    int stride, newest;

    // The sample of this age, in the present light. Given the levels `seen` now, a clipped level matches
    // any brighter one.
    __device__ Colour at(int age, Values<float, 3> seen = {}) const {
        const int slot = (newest - age) & (SLOTS - 1);
        float levels[3];
#pragma unroll
        for (int channel = 0; channel < 3; ++channel) {
            const float level = pixel[(3 * slot + channel) * stride];
            levels[channel] = lit(level, light[6 * slot + channel]);
            if (level >= CLIPPED) levels[channel] = fmaxf(levels[channel], seen[channel]);
        }
        return {levels[0], levels[1], levels[0] + levels[1] + levels[2]};
    }
};

struct Difference {
    float ratio;      // of the lightnesses
    float lightness;  // the squared change of the total
    float chroma;     // the squared distance that is left once the lightnesses are made equal
};

__device__ inline Difference compare(Colour colour, Colour sample) {
    const float ratio = __fdividef(colour.total, sample.total), change = colour.total - sample.total;
    const float red = colour.red - ratio * sample.red, green = colour.green - ratio * sample.green;
    return {ratio, change * change, 2 * (red * red + green * (red + green))};
}
