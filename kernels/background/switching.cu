// Starts the background again after a switch to night mode or back. gpufgt/_cpu/background/switching.py is the twin.
#include "background/colours.cuh"
#include "background/probes.cuh"

struct Votes {
    int richer, background_richer;  // probes with more colour in one picture than in the other, less those with less
    int coloured;                   // probes with colour in the other
};

// Colour is how far red or blue lies from green, once the tint of the `plain` picture is made grey.
__device__ inline Votes count_richer(const float (&rich)[3], const float (&plain)[3], bool unclipped,
                                     bool is_background, const Values<float, RULE_COUNT>& rules) {
    const float tint[3] = {block_sum(plain[0]), block_sum(plain[1]), block_sum(plain[2])};
    const float grey = (tint[0] + tint[1] + tint[2]) / 3;
    const auto colourfulness = [&](const float (&colour)[3]) {
        const float green = colour[1] * (grey / tint[1]);
        return fmaxf(fabsf(colour[0] * (grey / tint[0]) - green), fabsf(colour[2] * (grey / tint[2]) - green));
    };
    const float more = colourfulness(rich), less = colourfulness(plain);
    const float factor = rules[LAYOUT(background.Rules.switch_factor)];
    const float least = rules[LAYOUT(background.Rules.least_colour)];
    // A flash has no colour either, so clipped probes have no vote.
    const int vote = unclipped ? (more > factor * less + least) - (less > factor * more + least) : 0;
    return {block_sum(vote), block_sum(is_background ? vote : 0), __syncthreads_count(less > least)};
}

// One block, with a thread for each probe.
__global__ void __launch_bounds__(PROBES)
notice_switch(const u8* frame, const u8* samples, const u8* verdicts, bool* has_switched,
              Values<float, RULE_COUNT> rules, i32 oldest, i32 height, i32 width, i32 stride) {
    const int y = probe_row(height), x = probe_column(width);
    const bool is_background = verdicts[y * stride + x] != FOREGROUND;
    bool unclipped = true;
    float now[3], then[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        now[c] = frame[3 * (y * width + x) + c] + DARK;
        then[c] = samples[sample_index(y, oldest, c, x, stride)] + DARK;
        unclipped &= fmaxf(now[c], then[c]) < CLIPPED;
        then[c] *= block_median(now[c] / then[c] * GAIN_UNIT, true, PROBES) / GAIN_UNIT;
    }
    const Votes to_night = count_richer(then, now, unclipped, is_background, rules);
    const Votes to_day = count_richer(now, then, unclipped, is_background, rules);
    const int votes =
        max(min(to_night.richer, to_night.background_richer), min(to_day.richer, to_day.background_richer));
    // A street with few colours has few to lose. There it is enough that nearly all of them have gone.
    const float share = rules[LAYOUT(background.Rules.switch_share)];
    const bool is_drained = share * (to_night.richer - LAYOUT(background.COLOURED_PROBES)) > to_night.coloured;
    if (threadIdx.x == 0) *has_switched = is_drained || votes > share * PROBES;
}

// A block for each row. The host cannot know whether it is needed without a wait, so few threads start and end at once.
__global__ void start_again(const u8* __restrict__ frame, u8* samples, u8* bandwidths, const u16* __restrict__ still,
                            u8* flicker, u8* support, const u8* __restrict__ verdicts,
                            const bool* __restrict__ protect, const bool* __restrict__ has_switched,
                            float standing_frames, i32 width, i32 stride) {
    if (!*has_switched) return;
    const int y = blockIdx.x;
    for (int x = threadIdx.x; x < width; x += blockDim.x) {
        const int pixel = y * stride + x;
        bandwidths[2 * y * stride + x] = bandwidths[(2 * y + 1) * stride + x] = flicker[pixel] = 0;
        if (verdicts[pixel] == FOREGROUND && still[pixel] >= standing_frames) continue;
        if (protect != nullptr && protect[y * width + x]) continue;
        support[pixel] = 0;
        for (int c = 0; c < 3; ++c) {
            const u8 level = frame[3 * (y * width + x) + c];
            for (int slot = 0; slot < SLOTS; ++slot) samples[sample_index(y, slot, c, x, stride)] = level;
        }
    }
}
