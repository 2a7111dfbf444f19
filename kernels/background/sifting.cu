// Takes swaying leaves and patches of light out of a mask. gpufgt/_cpu/background/sifting.py is the twin.
#include "background/colours.cuh"
#include "background/regions.cuh"

constexpr int WINDOW = LAYOUT(background.WINDOW), SWAY_ROWS = LAYOUT(background.SWAY_ROWS);
constexpr float SWAY_UNIT = LAYOUT(background.SWAY_UNIT), STEP_UNIT = LAYOUT(background.STEP_UNIT);
constexpr int NODES = LAYOUT(background.NODES), SWAY = LAYOUT(background.SWAY), TERMS = LAYOUT(background.TERMS);
constexpr int NEW_STEPS = LAYOUT(background.NEW_STEPS), ALL_STEPS = LAYOUT(background.ALL_STEPS);
constexpr int RELIT = LAYOUT(background.RELIT), SWAYING = LAYOUT(background.SWAYING), KEPT = LAYOUT(background.KEPT);

using Levels = Values<float, 3>;

// The frame, and the newest samples in the present light.
struct Pictures {
    const u8 *frame, *samples;
    const float* gains;
    int newest, width, stride;

    __device__ Levels seen(int y, int x) const {
        const u8* levels = frame + 3 * (y * width + x);
        return {{levels[0] + DARK, levels[1] + DARK, levels[2] + DARK}};
    }

    __device__ Levels behind(int y, int x) const {
        const u8* levels = samples + sample_index(y, newest, 0, x, stride);
        return {{lit(levels[0], gains[0]), lit(levels[stride], gains[1]), lit(levels[2 * stride], gains[2])}};
    }
};

__device__ inline Colour to_colour(Levels levels) { return {levels[0], levels[1], levels[0] + levels[1] + levels[2]}; }

// Whether all pixels around are sure foreground. Leaves have gaps, and most of a crowd is passed over.
__device__ inline bool is_solid(const u8* evidence, int y, int x, int height, int width, int stride) {
    evidence += max(min(x - WINDOW / 2, width - WINDOW), 0);
    int least = CERTAIN;
    for (int v = y - WINDOW / 2; v < y + WINDOW / 2 && least == CERTAIN; ++v) {
#pragma unroll
        for (int u = 0; u < WINDOW; ++u) least = min(least, int(evidence[min(max(v, 0), height - 1) * stride + u]));
    }
    return least == CERTAIN;
}

// Whether a pixel's colour has come from close by: it is the sample of a neighbour that has changed too.
__device__ inline bool has_source(const Pictures& pictures, const u8* evidence, const Values<float, RULE_COUNT>& rules,
                                  int reach, float least, int y, int x, int height) {
    const Colour colour = to_colour(pictures.seen(y, x));
    const float across = rules[LAYOUT(background.Rules.sway_chroma)] * least;
    const float along = fmaxf(3 * across, rules[LAYOUT(background.Rules.sway_lightness)] * colour.total);
    const float per_lightness = 1 / (along * along), per_chroma = 1 / (across * across);
    const auto distance = [&](int v, int u) {
        const Difference difference = compare(colour, to_colour(pictures.behind(v, u)));
        return difference.lightness * per_lightness + difference.chroma * per_chroma;
    };
    const float limit = fminf(distance(y, x) * rules[LAYOUT(background.Rules.sway_nearness)], 1);
    const int left = max(min(x - reach, pictures.width - 2 * reach), 0);
    bool found = false;
    for (int row = 0; row < SWAY_ROWS && !found; ++row) {
        const int v = min(max(y - reach + 2 * reach * row / (SWAY_ROWS - 1), 0), height - 1);
        for (int first = left; first < left + 2 * reach; first += 8) {
#pragma unroll
            for (int u = first; u < first + 8; ++u) {  // with no branch, so that the loads are in flight at once
                found |= (evidence[v * pictures.stride + u] > 0) & (distance(v, u) < limit);
            }
        }
    }
    return found;
}

// A thread for each node. One that is foreground becomes a region of its own.
__global__ void describe_nodes(const u8* __restrict__ frame, const u8* __restrict__ samples,
                               const float* __restrict__ light, const u8* __restrict__ evidence,
                               const u8* __restrict__ flicker, const bool* __restrict__ mask, i32* parents, u64* terms,
                               u8* sways, u32* wind, Values<float, RULE_COUNT> rules, i32 newest, i32 reach, i32 cell,
                               i32 height, i32 width, i32 stride) {
    const int columns = (width + cell - 1) / cell, node = int(thread_index());
    const int y = node / columns * cell, x = node % columns * cell;
    if (y >= height) return;
    if (!mask[y * width + x]) {
        parents[node] = EMPTY, sways[node] = 0;
        return;
    }
    const Pictures pictures = {frame, samples, light + 6 * newest, newest, width, stride};
    const float least = fmaxf(rules[LAYOUT(background.Rules.least_bandwidth)], noise_since(light, newest));
    float sway = rules[LAYOUT(background.Rules.flicker_weight)] / rules[LAYOUT(background.Rules.flicker_limit)] *
                 flicker[y * stride + x];
    if (!is_solid(evidence, y, x, height, width, stride)) {
        sway += 1 + has_source(pictures, evidence, rules, reach, least, y, x, height);
    }

    const Levels here = pictures.seen(y, x), behind = pictures.behind(y, x);
    const float noise = rules[LAYOUT(background.Rules.step_noise)] * least;
    float new_steps = 0, all_steps = 0;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const float change = __fdividef(here[c] - behind[c], here[c] + behind[c]);
        all_steps += rules[LAYOUT(background.Rules.flat_weight)] * change * change;
    }
    for (int side = 0; side < 4; ++side) {
        const int step = side & 1 ? cell : -cell, v = side & 2 ? y + step : y, u = side & 2 ? x : x + step;
        if (v < 0 || v >= height || u < 0 || u >= width) continue;
        if (step < 0 && mask[v * width + u]) continue;  // each pair counts once
        const Levels there = pictures.seen(v, u), beside = pictures.behind(v, u);
#pragma unroll
        for (int c = 0; c < 3; ++c) {  // a step is a difference over a sum, which no gain changes
            const float per_now = __fdividef(1, here[c] + there[c]), per_then = __fdividef(1, behind[c] + beside[c]);
            const float now = (here[c] - there[c]) * per_now, then = (behind[c] - beside[c]) * per_then;
            const auto square = [least = noise * fmaxf(per_now, per_then)](float size) {
                const float excess = fmaxf(fabsf(size) - least, 0);
                return excess * excess;
            };
            new_steps += square(now - then), all_steps += square(now) + square(then);
        }
    }
    parents[node] = node;
    terms += TERMS * node;
    terms[SWAY] = sways[node] = u8(min(int(sway * SWAY_UNIT) + 1, 255));  // 0 is kept for places without a node
    terms[NODES] = 1, terms[NEW_STEPS] = u32(new_steps * STEP_UNIT), terms[ALL_STEPS] = u32(all_steps * STEP_UNIT);
    atomicAdd(wind + NODES, 1u), atomicAdd(wind + SWAY, u32(terms[SWAY]));
}

__device__ inline int fate_of(i32* parents, const u64* terms, const u8* sways, const Values<float, RULE_COUNT>& rules,
                              float limit, int row, int column, int rows, int columns) {
    if (row >= rows || column >= columns || sways[row * columns + column] == 0) return 0;
    const u64* region = terms + TERMS * find_root(parents, row * columns + column);
    const float nodes = float(region[NODES]);
    const float most_new = rules[LAYOUT(background.Rules.relit_share)] * nodes * float(region[ALL_STEPS]);
    if (float(region[NEW_STEPS]) * (nodes + rules[LAYOUT(background.Rules.relit_nodes)]) < most_new) return RELIT;
    int sway = 0, count = 0;
    for (int v = max(row - WINDOW / 2, 0); v < min(row + WINDOW / 2, rows); ++v) {
        for (int u = max(column - WINDOW / 2, 0); u < min(column + WINDOW / 2, columns); ++u) {
            sway += sways[v * columns + u], count += sways[v * columns + u] > 0;
        }
    }
    // The window spares someone who walks before leaves, and the region someone who passes a like colour.
    const float both = float(sway) / count + float(region[SWAY]) / nodes;
    return both > 2 * limit ? SWAYING : KEPT;
}

// A thread for each square between nodes. It is cleared if it has a corner to drop and none to keep.
__global__ void clear_squares(i32* parents, const u64* __restrict__ terms, const u8* __restrict__ sways,
                              const u32* __restrict__ wind, bool* mask, u8* verdicts, Values<float, RULE_COUNT> rules,
                              i32 cell, i32 height, i32 width, i32 stride) {
    const int rows = (height + cell - 1) / cell, columns = (width + cell - 1) / cell;
    const int row = int(thread_index()) / columns, column = int(thread_index()) % columns;
    if (row >= rows || wind[NODES] == 0) return;
    const float limit = SWAY_UNIT * rules[LAYOUT(background.Rules.sway_limit)] -
                        rules[LAYOUT(background.Rules.wind_weight)] * wind[SWAY] / wind[NODES];
    int fate = 0;
#pragma unroll 1
    for (int corner = 0; corner < 4 && fate != KEPT; ++corner) {
        const int v = row + corner / 2, u = column + corner % 2;
        fate = max(fate, fate_of(parents, terms, sways, rules, limit, v, u, rows, columns));
    }
    if (fate == 0 || fate == KEPT) return;
    for (int y = row * cell; y < min((row + 1) * cell, height); ++y) {
        for (int x = column * cell; x < min((column + 1) * cell, width); ++x) {
            mask[y * width + x] = false;
            if (fate == RELIT) verdicts[y * stride + x] = CALM;
        }
    }
}
