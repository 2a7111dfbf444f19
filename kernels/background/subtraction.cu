// The background model: a kernel density over each pixel's samples. gpufgt/_cpu/background/subtraction.py is the twin.
// Frames have at most 16,384 pixels a side, so only the index of a sample needs 64 bits.
#include "background/colours.cuh"
#include "background/probes.cuh"

constexpr float NOISE_UNIT = LAYOUT(background.NOISE_UNIT), GAP_IN_A_PLANE = LAYOUT(background.GAP_IN_A_PLANE);
constexpr float ODDS = LAYOUT(background.ODDS), BANDWIDTH_UNIT = LAYOUT(background.BANDWIDTH_UNIT);

// A block for each slot and channel, and a thread for each probe.
__global__ void __launch_bounds__(PROBES)
measure_light(const u8* frame, const u8* samples, const u8* verdicts, float* light, bool* is_grey,
              i32 height, i32 width, i32 stride) {
    const int slot = blockIdx.x / 3, channel = blockIdx.x % 3;
    const int y = probe_row(height), x = probe_column(width);
    const u8* levels = frame + 3 * (y * width + x);
    if (blockIdx.x == 0) {
        const int spread = max(abs(levels[0] - levels[1]), abs(levels[2] - levels[1]));
        const int coloured = __syncthreads_count(spread > LAYOUT(background.GREY_SPREAD));
        if (threadIdx.x == 0) *is_grey = coloured < LAYOUT(background.COLOURED_PROBES);
    }
    const float now = levels[channel];
    const float then = samples[sample_index(y, slot, channel, x, stride)];
    bool used = verdicts[y * stride + x] != FOREGROUND && fmaxf(now, then) < 255;
    int count = __syncthreads_count(used);
    if (8 * count < PROBES) used = true, count = PROBES;
    const float gain = block_median((now + 1) / (then + 1) * GAIN_UNIT, used, count) / GAIN_UNIT;
    const float noise = block_median(fabsf(now - fminf(gain * then, 255)) * NOISE_UNIT, used, count) / NOISE_UNIT;
    if (threadIdx.x == 0) light[6 * slot + channel] = gain, light[6 * slot + 3 + channel] = noise;
}

// Keeps the largest values seen, in falling order; the last of SLOTS / 2 is the median of SLOTS - 1.
__device__ inline void keep_largest(float (&largest)[SLOTS / 2], float value) {
#pragma unroll
    for (int i = 0; i < SLOTS / 2; ++i) {
        const float smaller = fminf(largest[i], value);
        largest[i] = fmaxf(largest[i], value);
        value = smaller;
    }
}

// A bandwidth below the least is never used, and is kept as 0.
__device__ inline u8 to_level(float bandwidth, float least) {
    return bandwidth < least ? 0 : u8(fminf(bandwidth * (1 / BANDWIDTH_UNIT) + 0.5f, 255));
}

__device__ inline void refresh_bandwidths(const Ring& ring, float least, u8* bandwidths) {
    float lightness[SLOTS / 2] = {}, chroma[SLOTS / 2] = {};
    Colour later = ring.at(0);
#pragma unroll 5
    for (int age = 1; age < SLOTS; ++age) {
        const Colour earlier = ring.at(age);
        const Difference difference = compare(later, earlier);
        keep_largest(lightness, difference.lightness);
        keep_largest(chroma, difference.chroma);
        later = earlier;
    }
    bandwidths[0] = to_level(sqrtf(lightness[SLOTS / 2 - 1]) * (1 / (3 * GAP_ON_A_LINE)), least);
    bandwidths[ring.stride] = to_level(sqrtf(chroma[SLOTS / 2 - 1]) * (1 / GAP_IN_A_PLANE), least);
}

// A thread for each pixel, and a row of blocks for each row. Most pixels read only their newest sample.
__global__ void weigh_evidence(const u8* __restrict__ frame, const u8* __restrict__ samples, u8* bandwidths,
                               const float* __restrict__ light, u8* evidence, u16* still, u8* anchors,
                               const bool* __restrict__ is_grey, Values<float, RULE_COUNT> rules, i32 newest,
                               i32 phase, i32 width, i32 stride) {
    const int x = int(thread_index()), y = blockIdx.y, pixel = y * stride + x;
    if (x >= width) return;
    const Ring ring = {samples + sample_index(y, 0, 0, x, stride), light, stride, newest};
    bandwidths += 2 * y * stride + x;
    if (y % SLOTS == phase) refresh_bandwidths(ring, rules[LAYOUT(background.Rules.least_bandwidth)], bandwidths);

    const u8* levels = frame + 3 * (y * width + x);
    const Values<float, 3> seen = {{levels[0] + DARK, levels[1] + DARK, levels[2] + DARK}};
    const Colour colour = {seen[0], seen[1], seen[0] + seen[1] + seen[2]};
    const float noise = noise_since(light, newest);
    const float least = fmaxf(rules[LAYOUT(background.Rules.least_bandwidth)], noise);
    const float across = fmaxf(bandwidths[stride] * BANDWIDTH_UNIT, least);
    const float along = fmaxf(3 * fmaxf(bandwidths[0] * BANDWIDTH_UNIT, least),
                              colour.total * rules[LAYOUT(background.Rules.lightness_share)]);
    const float per_lightness = __fdividef(1, along * along), per_chroma = __fdividef(1, across * across);
    const float per_shadow_chroma = __fdividef(per_chroma, rules[LAYOUT(background.Rules.shadow_chroma)]);
    const float deepest = *is_grey ? rules[LAYOUT(background.Rules.grey_shadow_depth)]
                                   : rules[LAYOUT(background.Rules.shadow_depth)];
    const float per_depth = __fdividef(1, deepest);

    const Difference first = compare(colour, ring.at(0));
    const float even = rules[LAYOUT(background.Rules.even_odds)], enough = ODDS * even;
    const float close = rules[LAYOUT(background.Rules.close)];
    float density = first.lightness * per_lightness + first.chroma * per_chroma <= close ? enough : 0;
    float unlit = 2;  // below 1 where the colour is a shadow or a highlight of some sample
#pragma unroll 1
    for (int age = 0; age < SLOTS && density < enough; age += 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {  // twelve loads in flight at once
            const Difference d = compare(colour, ring.at(age + i, seen));
            const float square = d.lightness * per_lightness + d.chroma * per_chroma;
            density += fast_exp2(float(-0.5 * LOG2_E) * square);
            const float depth = fmaxf(1 - d.ratio, 2 * d.ratio - 2) * per_depth;
            unlit = fminf(unlit, fmaxf(d.chroma * per_shadow_chroma, depth * depth));
        }
    }

    const float belief = __fdividef(even - density, even + density) * ((ODDS + 1) / (ODDS - 1)) + 1;
    evidence[pixel] = u8(fmaxf(fminf(belief, unlit), 0) * (CERTAIN / 2.0f) + 0.25f);
    int frames = 0;
    if (density < even) {
        const float lightness = colour.total * (1.0f / 3) - DARK;
        const float range = rules[LAYOUT(background.Rules.still_range)] + 3 * noise;
        if (fabsf(lightness - anchors[pixel]) < range) frames = still[pixel];
        if (frames == 0) anchors[pixel] = u8(lightness + 0.5f);
        frames = min(frames + 1, 65535);
    }
    still[pixel] = u16(frames);
}

constexpr int VOTE_THREADS = LAYOUT(background.VOTE_THREADS);

// A block for each square of TILE pixels: it stages the evidence, sums down the columns, then across.
__global__ void __launch_bounds__(VOTE_THREADS)
vote(const u8* __restrict__ evidence, u8* flicker, u8* support, u8* verdicts, bool* mask,
     Values<float, RULE_COUNT> rules, i32 radius, i32 height, i32 width, i32 stride) {
    constexpr int TILE = LAYOUT(background.VOTE_TILE), SPAN = TILE + 2 * LAYOUT(background.MOST_RADIUS);
    __shared__ u8 staged[SPAN][SPAN];
    __shared__ u16 columns[TILE][SPAN];
    const int left = blockIdx.x * TILE, top = blockIdx.y * TILE, side = 2 * radius + 1;
    for (int i = threadIdx.x; i < SPAN * (TILE + 2 * radius); i += VOTE_THREADS) {
        const int y = min(max(top + i / SPAN - radius, 0), height - 1);
        const int x = min(max(left + i % SPAN - radius, 0), width - 1);
        staged[i / SPAN][i % SPAN] = evidence[y * stride + x];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < SPAN * TILE; i += VOTE_THREADS) {
        int sum = 0;
        for (int down = 0; down < side; ++down) sum += staged[i / SPAN + down][i % SPAN];
        columns[i / SPAN][i % SPAN] = u16(sum);
    }
    __syncthreads();
    const int own = int(rules[LAYOUT(background.Rules.own_vote)] * (side * side));
    const int calm = int(rules[LAYOUT(background.Rules.calm_vote)] * (CERTAIN * side * side));
    const int column = lane_index(), x = left + column;
    for (int row = warp_index(); row < TILE && top + row < height && x < width; row += VOTE_THREADS / WARP) {
        int sum = 0;
        for (int across = 0; across < side; ++across) sum += columns[row][column + across];
        const int pixel = (top + row) * stride + x;
        const bool chosen = sum + own * staged[row + radius][column + radius] > CERTAIN * (side * side + own) / 2;
        const int raised = int(fminf(flicker[pixel] + rules[LAYOUT(background.Rules.flicker_step)],
                                     1.5f * rules[LAYOUT(background.Rules.flicker_limit)]));
        flicker[pixel] = u8(chosen != (verdicts[pixel] == FOREGROUND) ? raised : max(flicker[pixel] - 1, 0));
        const u8 verdict = chosen ? FOREGROUND : sum < calm ? CALM : 0;
        if (verdict == CALM && support[pixel] < 255) ++support[pixel];
        verdicts[pixel] = verdict;
        mask[(top + row) * width + x] = chosen;
    }
}

// Writes the frame's background into `slot`, and brings the slot's other pixels to the present light.
__global__ void learn(const u8* __restrict__ frame, u8* samples, const float* __restrict__ light,
                      const u8* __restrict__ evidence, const u16* __restrict__ still,
                      const u8* __restrict__ flicker, u8* support, const u8* __restrict__ verdicts,
                      const float* __restrict__ doubts, const bool* __restrict__ protect,
                      Values<float, RULE_COUNT> rules, i32 slot, i32 cell, i32 width, i32 stride) {
    const int x = int(thread_index()), y = blockIdx.y, pixel = y * stride + x;
    if (x >= width) return;
    // After a cut only the newest samples fit, and what spoke for the others no longer counts.
    const float least = rules[LAYOUT(background.Rules.least_bandwidth)];
    if (noise_since(light, slot - 2) > 3 * noise_since(light, slot - 1) + least) support[pixel] = 0;
    const bool allowed = protect == nullptr || !protect[y * width + x];
    const float frames = still[pixel], doubt = doubts[y / cell * ((width + cell - 1) / cell) + x / cell];
    const float wait = fmaxf(doubt * (support[pixel] + LAYOUT(background.LEAST_SUPPORT)),
                             rules[LAYOUT(background.Rules.ghost_frames)]);
    const bool settled = allowed && frames >= fminf(wait, rules[LAYOUT(background.Rules.patience)]);
    if (settled) support[pixel] = 0;
    // A pixel that the samples lack and that is no foreground is a shadow.
    const bool passing_shadow = frames > 0 && frames < rules[LAYOUT(background.Rules.shadow_frames)] &&
                                evidence[pixel] <= CERTAIN / 2;
    const bool ordinary = verdicts[pixel] == CALM && !passing_shadow;
    const bool restless = flicker[pixel] > rules[LAYOUT(background.Rules.flicker_limit)];
    const bool taken = settled || (allowed && (ordinary || restless));
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        u8& sample = samples[sample_index(y, slot, channel, x, stride)];
        sample = u8(taken ? frame[3 * (y * width + x) + channel] : relit(sample, light[6 * slot + channel]));
    }
    // The other samples of a ghost would hide people who are dressed like it. Each slot has its own light.
    if (!settled || flicker[pixel] >= rules[LAYOUT(background.Rules.flicker_step)]) return;
#pragma unroll 1
    for (int other = 0; other < SLOTS; ++other) {
        if (other == slot) continue;
        for (int channel = 0; channel < 3; ++channel) {
            const float inverse = 1 / fmaxf(light[6 * other + channel], 1 / GAIN_UNIT);
            samples[sample_index(y, other, channel, x, stride)] = relit(frame[3 * (y * width + x) + channel], inverse);
        }
    }
}
