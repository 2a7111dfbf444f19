// The search for where each person stands. gpufgt/_cpu/people/search.py reads side by side with it.
#include "people/bodies.cuh"

constexpr int THREADS = LAYOUT(people.SEARCH_THREADS), WARPS = THREADS / WARP;
constexpr int SHIFTS = 2 * REACH_X + 1, RISES = 2 * REACH_Y + 1, SIZES = 2 * REACH_HEIGHT + 1;
constexpr int PLACEMENTS = SHIFTS * RISES * SIZES, PLACEMENTS_A_THREAD = (PLACEMENTS + THREADS - 1) / THREADS;
constexpr float TYPICAL = LAYOUT(people.TYPICAL), LEAST_MATCH = LAYOUT(people.LEAST_MATCH);
constexpr float NEGLIGIBLE = LAYOUT(people.NEGLIGIBLE), LEAST_OVERLAP = LAYOUT(people.LEAST_OVERLAP);
constexpr int HIGHEST_TOP = LAYOUT(people.HIGHEST_TOP), LOWEST_TOP = LAYOUT(people.LOWEST_TOP);
constexpr float NOTHING = -1e30f;

using Sums = float[3][ROWS + 1][SHIFTS];
using Separators = int[2][SIZES];  // for each height, the rows from the top to the neck and to the waist

// The most that any neighbour's shape covers a cell, and the best log-likelihood among those that do.
struct Rival {
    float cover, likelihood;
};

struct Neighborhood {
    const float *likelihoods, *bodies, *places;
    const i32 *first, *last;

    __device__ Rival rival_at(float x, float y) const {
        Rival rival = {0, FLOOR};
        for (const i32* other = first; other < last; ++other) {
            const Place place = place_of(places, *other);
            const float down = (y - place.y) / place.height + 0.5f;
            if (down < 0 || down >= 1) continue;
            const Body theirs = body_of(bodies, *other);
            const int blob = theirs.blob_at(down);
            const float shape = theirs.shape(blob, (x - place.x) / place.height);
            if (shape == 0) continue;
            const i64 cell = (i64(*other) * DENSITIES + blob) * CELLS + theirs.cell_at(x, y);
            rival = {fmaxf(rival.cover, shape), fmaxf(rival.likelihood, likelihoods[cell])};
        }
        return rival;
    }
};

// What a cell adds to the score of a placement that puts `blob` on it. `own` points at the cell.
__device__ inline float gain_of(u8 mark, int blob, const float* own, Rival rival,
                                const Values<float, TRUST_SIZE>& trust) {
    const float likelihood = own[blob * CELLS];
    const float gap_cost =
        by_blob(blob, LAYOUT(people.GAP_COSTS[0]), LAYOUT(people.GAP_COSTS[1]), LAYOUT(people.GAP_COSTS[2]));
    const float contrast = clamp((likelihood - own[AROUND * CELLS]) / DECISIVE, -1, 1);
    const float match = clamp(0.5f + (likelihood - TYPICAL) / (2 * DECISIVE), LEAST_MATCH, 1);
    const float seen = match + trust[LAYOUT(people.Trust.ghost)] * fminf(contrast, 0);
    const float missed = (trust[LAYOUT(people.Trust.camouflage)] * match + gap_cost) * fmaxf(contrast, 0) - gap_cost;
    const float alone = mark == FOREGROUND ? seen : mark == BACKGROUND ? missed : 0;
    const float contested = fmaxf(fminf((likelihood - rival.likelihood) / DECISIVE, alone), 0);
    return (1 - rival.cover) * alone + rival.cover * contested;
}

// A placement, in cells from the middle of the window.
struct Move {
    int shift, top, growth;

    __device__ static Move numbered(int index) {
        const int growth = index / (SHIFTS * RISES) - REACH_HEIGHT;
        const int top = (ROWS - BODY - growth + 1) / 2 + index / SHIFTS % RISES - REACH_Y;
        return {index % SHIFTS - REACH_X, top, growth};
    }
    __device__ float rise() const { return top + 0.5f * (BODY + growth - ROWS); }

    __device__ float score(const Sums& sums, const Separators& separators, const Body& body, float scale) const {
        const int height = BODY + growth, s = shift + REACH_X;
        const int chin = top + separators[0][growth + REACH_HEIGHT];
        const int hem = top + separators[1][growth + REACH_HEIGHT];
        const float gain = sums[0][chin][s] - sums[0][top][s] + sums[1][hem][s] - sums[1][chin][s] +
                           sums[2][top + height][s] - sums[2][hem][s];
        return scale * gain - body.stiffness_x * (shift * shift) - body.stiffness_y * rise() * rise() -
               body.stiffness_height * (growth * growth);
    }
};

// A block moves one person. A warp takes a row of the window at a time, so the row's gains never leave
// shared memory, and once the rows are summed any placement costs six reads of it. Movers are never each
// other's neighbours, so no block reads a place that another writes.
__global__ void __launch_bounds__(THREADS)
arrangement_search(const float* __restrict__ likelihoods, const u8* __restrict__ marks,
                   const float* __restrict__ bodies, const i32* __restrict__ starts,
                   const i32* __restrict__ neighbors, const i32* __restrict__ movers, float* places,
                   Values<float, TRUST_SIZE> trust) {
    __shared__ Sums sums;
    __shared__ Separators separators;
    __shared__ float gains[WARPS][COLUMNS + 2 * REACH_X];  // zeros on both sides let a blob overhang
    __shared__ float weights[3][COLUMNS];
    const int person = movers[blockIdx.x];
    const Body body = body_of(bodies, person);
    const float* own = likelihoods + i64(person) * DENSITIES * CELLS;
    marks += i64(person) * CELLS;
    const Neighborhood others = {likelihoods, bodies, places, neighbors + starts[person],
                                 neighbors + starts[person + 1]};

    float* line = gains[warp_index()];
    for (int c = lane_index(); c < COLUMNS + 2 * REACH_X; c += WARP) line[c] = 0;
    if (threadIdx.x < 3 * COLUMNS) {
        const int blob = threadIdx.x / COLUMNS, c = threadIdx.x % COLUMNS;
        weights[blob][c] = body.shape(blob, (c + 0.5f - COLUMNS / 2) / BODY);
    }
    if (threadIdx.x < 2 * SIZES) {
        const int which = threadIdx.x / SIZES, size = threadIdx.x % SIZES;
        // In float64 the product is exact, so halves round as they do on the CPU.
        separators[which][size] = int(double(which ? body.waist : body.neck) * (BODY + size - REACH_HEIGHT) + 0.5);
    }
    __syncthreads();

    for (int r = warp_index(); r < ROWS; r += WARPS) {
        Rival rivals[COLUMNS / WARP];
#pragma unroll
        for (int k = 0; k < COLUMNS / WARP; ++k) {
            rivals[k] = others.rival_at(body.x_of(k * WARP + lane_index()), body.y_of(r));
        }
        for (int blob = 0; blob < 3; ++blob) {
            // No placement puts the blob outside these rows.
            const int first = HIGHEST_TOP + (blob > 0 ? separators[blob - 1][0] : 0);
            const int last = blob < 2 ? LOWEST_TOP + separators[blob][SIZES - 1] : ROWS;
            if (r < first || r >= last) {
                for (int s = lane_index(); s < SHIFTS; s += WARP) sums[blob][r + 1][s] = 0;
                continue;
            }
#pragma unroll
            for (int k = 0; k < COLUMNS / WARP; ++k) {
                const int c = k * WARP + lane_index(), cell = r * COLUMNS + c;
                line[REACH_X + c] = gain_of(marks[cell], blob, own + cell, rivals[k], trust);
            }
            __syncwarp();
            const int reach = Min()(int((body.half_width(blob) + RAMP / 2) * BODY) + 1, COLUMNS / 2);
            for (int s = lane_index(); s < SHIFTS; s += WARP) {
                float total = 0;
                for (int c = COLUMNS / 2 - reach; c < COLUMNS / 2 + reach; ++c) {
                    total += weights[blob][c] * line[c + s];
                }
                sums[blob][r + 1][s] = total;
            }
            __syncwarp();
        }
    }
    __syncthreads();
    if (threadIdx.x < 3 * SHIFTS) {
        const int blob = threadIdx.x / SHIFTS, s = threadIdx.x % SHIFTS;
        float total = sums[blob][0][s] = 0;
        for (int r = 1; r <= ROWS; ++r) sums[blob][r][s] = total += sums[blob][r][s];
    }
    __syncthreads();

    const float body_area = 2 * BODY * BODY *
                            (body.half_width(0) * body.neck + body.half_width(1) * (body.waist - body.neck) +
                             body.half_width(2) * (1 - body.waist));
    const float scale = trust[LAYOUT(people.Trust.sharpness)] / body_area;
    float scores[PLACEMENTS_A_THREAD], best = NOTHING;
#pragma unroll
    for (int k = 0; k < PLACEMENTS_A_THREAD; ++k) {
        const int index = k * THREADS + threadIdx.x;
        scores[k] = index < PLACEMENTS ? Move::numbered(index).score(sums, separators, body, scale) : NOTHING;
        best = fmaxf(best, scores[k]);
    }
    best = block_reduce(best, Max());
    float total = 0, means[3] = {}, squares[3] = {};
#pragma unroll
    for (int k = 0; k < PLACEMENTS_A_THREAD; ++k) {
        const Move move = Move::numbered(k * THREADS + threadIdx.x);
        const float weight = scores[k] > best - NEGLIGIBLE ? __expf(scores[k] - best) : 0;
        const float steps[3] = {float(move.shift), move.rise(), float(move.growth)};
        total += weight;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            means[axis] += weight * steps[axis];
            squares[axis] += weight * steps[axis] * steps[axis];
        }
    }
    total = block_sum(total);
    float variances[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        means[axis] = block_sum(means[axis]) / total;
        variances[axis] = fmaxf(block_sum(squares[axis]) / total - means[axis] * means[axis], 0);
    }

    float area = 0, support = 0, covered = 0, lead = 0;
    for (int cell = threadIdx.x; cell < CELLS; cell += THREADS) {
        const int r = cell / COLUMNS, c = cell % COLUMNS;
        const float down = (r + 0.5f - ROWS / 2 - means[1]) / (BODY + means[2]) + 0.5f;
        const int blob = body.blob_at(down);
        const float shape = body.shape(blob, (c + 0.5f - COLUMNS / 2 - means[0]) / (BODY + means[2]));
        if (down < 0 || down >= 1 || shape == 0 || marks[cell] == OUTSIDE) continue;
        const Rival rival = others.rival_at(body.x_of(c), body.y_of(r));
        const float vote = (own[blob * CELLS + cell] - rival.likelihood) / DECISIVE;
        area += shape;
        support += shape * fmaxf(gain_of(marks[cell], blob, own + cell, rival, trust), 0);
        covered += shape * rival.cover;
        lead += shape * rival.cover * clamp(vote, -1, 1);
    }
    area = 1 + block_sum(area), covered = block_sum(covered), support = block_sum(support), lead = block_sum(lead);
    if (threadIdx.x > 0) return;
    float* place = places + person * LAYOUT(people.PLACE_SIZE);
    place[LAYOUT(people.X)] = body.left + (COLUMNS / 2 + means[0]) * body.cell;
    place[LAYOUT(people.Y)] = body.top + (ROWS / 2 + means[1]) * body.cell;
    place[LAYOUT(people.HEIGHT)] = (BODY + means[2]) * body.cell;
    for (int k = 0; k < 3; ++k) place[LAYOUT(people.VARIANCES) + k] = variances[k] * body.cell * body.cell;
    place[LAYOUT(people.SUPPORT)] = support / area;
    place[LAYOUT(people.COVER)] = covered / area;
    place[LAYOUT(people.LEAD)] = lead / (covered + LEAST_OVERLAP * area);
}
