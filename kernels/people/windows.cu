// From pixels to people's windows and back. windows.py and labels.py in gpufgt/_cpu/people/ are its twins.
#include "people/bodies.cuh"

constexpr float SEPARATOR_GIVE = LAYOUT(people.SEPARATOR_GIVE), EDGE_GIVE = LAYOUT(people.EDGE_GIVE);
constexpr float HALF_LENGTH = LAYOUT(people.HALF_LENGTH), PROBE_REACH = LAYOUT(people.PROBE_REACH);

struct Region {
    i32 person, identity, left, top, right, bottom;
};

// The grid is (any number of blocks, windows). `identities` and `wanted` may be null.
// Checked as: <u8>; <i32>
template <typename Identity>
__global__ void people_sample(const u8* __restrict__ frame, const u8* __restrict__ mask, i32 height,
                              i32 width, const float* __restrict__ bodies,
                              const Identity* __restrict__ identities, const i32* __restrict__ wanted,
                              u8* __restrict__ colors, u8* __restrict__ marks) {
    __shared__ int xs[COLUMNS], ys[ROWS];
    const int person = blockIdx.y;
    const Body body = body_of(bodies, person);
    // In float64 these are exact, so both devices read the very same pixels.
    for (int i = threadIdx.x; i < COLUMNS + ROWS; i += blockDim.x) {
        const bool across = i < COLUMNS;
        const int step = across ? i : i - COLUMNS;
        (across ? xs : ys)[step] = int(floor((across ? body.left : body.top) + double(step + 0.5f) * body.cell));
    }
    __syncthreads();
    for (int cell = int(thread_index()); cell < CELLS; cell += int(thread_count())) {
        const int x = xs[cell % COLUMNS], y = ys[cell / COLUMNS];
        const int column = min(max(x, 0), width - 1), row = min(max(y, 0), height - 1);
        const i64 pixel = i64(row) * width + column, slot = i64(person) * CELLS + cell;
        u8 mark = mask[pixel] ? FOREGROUND : BACKGROUND;
        if (wanted && mark == FOREGROUND && identities[pixel] != wanted[person]) mark = SOMEONE_ELSE;
        marks[slot] = row == y && column == x ? mark : OUTSIDE;
        for (int channel = 0; channel < 3; ++channel) colors[3 * slot + channel] = frame[3 * pixel + channel];
    }
}

// A block of three warps takes one pair of a person and a box: a warp a blob, and a lane a probe.
__global__ void people_compare(const float* __restrict__ likelihoods, const u8* __restrict__ marks,
                               const float* __restrict__ bodies, const i32* __restrict__ people,
                               const float* __restrict__ boxes, float* __restrict__ means) {
    const i64 pair = blockIdx.x, person = people[pair];
    const int blob = warp_index(), probe = lane_index();
    const float* box = boxes + 3 * pair;
    const float first = by_blob(blob, LAYOUT(people.PROBE_ROWS[0][0]), LAYOUT(people.PROBE_ROWS[1][0]),
                                LAYOUT(people.PROBE_ROWS[2][0]));
    const float last = by_blob(blob, LAYOUT(people.PROBE_ROWS[0][1]), LAYOUT(people.PROBE_ROWS[1][1]),
                               LAYOUT(people.PROBE_ROWS[2][1]));
    const float x = box[0] + box[2] * PROBE_REACH * (probe % 4 - 1.5f) / 1.5f;
    const float y = box[1] + box[2] * (first + (last - first) * (probe / 4) / 7 - 0.5f);
    const int cell = body_of(bodies, person).cell_at(x, y);
    const float weight = marks[person * CELLS + cell] == FOREGROUND ? 1 : float(LAYOUT(people.MISSED_PROBE));
    const float total = warp_sum(weight * likelihoods[(person * DENSITIES + blob) * CELLS + cell]);
    const float weights = warp_sum(weight);
    if (probe == 0) means[3 * pair + blob] = total / weights;
}

// Classifies each cell by colour density times vertical position, and says how well it fits the person.
// The grid is (blocks a window, regions).
__global__ void people_claim(const float* __restrict__ likelihoods, const float* __restrict__ bodies,
                             const float* __restrict__ places, const i32* __restrict__ regions,
                             float* __restrict__ claims) {
    const int person = reinterpret_cast<const Region*>(regions)[blockIdx.y].person;
    const int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= CELLS) return;
    const Body body = body_of(bodies, person);
    const Place place = place_of(places, person);
    likelihoods += i64(person) * DENSITIES * CELLS + cell;

    const float down = (body.y_of(cell / COLUMNS) - place.y) / place.height + 0.5f;
    const int upper = 2 * down < body.neck + body.waist ? 0 : 1;
    const float higher = likelihoods[upper * CELLS], lower = likelihoods[(upper + 1) * CELLS];
    const float below = (down - (upper ? body.waist : body.neck)) / SEPARATOR_GIVE;
    const float tilt = clamp(below + (lower - higher) / DECISIVE, -1, 1), own = tilt > 0 ? lower : higher;
    const float across = (body.x_of(cell % COLUMNS) - place.x) / place.height;
    const float aside = fmaxf(fabsf(across) - body.half_width(upper + (tilt > 0)) + RAMP / 2, 0);
    const float beyond = 2 * fmaxf(fabsf(down - 0.5f) - HALF_LENGTH, 0);
    const float contrast = clamp(own - likelihoods[AROUND * CELLS], -DECISIVE, DECISIVE);
    const float prior = -2 * logf(1 + (aside * aside + beyond * beyond) / (EDGE_GIVE * EDGE_GIVE));
    reinterpret_cast<float4*>(claims)[i64(blockIdx.y) * CELLS + cell] =
        make_float4(own, contrast, prior, upper + 1.5f + tilt / 2);
}

__device__ inline float4 blend(float4 a, float4 b, float share) {
    return make_float4(a.x + share * (b.x - a.x), a.y + share * (b.y - a.y), a.z + share * (b.z - a.z),
                       a.w + share * (b.w - a.w));
}

// A warp labels 32 pixels of one row, and writes every one, so the images need no clearing. Its lanes test
// 32 regions at once, which leaves a crowd elsewhere in the frame costing next to nothing.
// The grid has a row of blocks for each row of pixels from `top` on.
// Checked as: <u8>; <i32>
template <typename Identity>
__global__ void people_label(const u8* __restrict__ mask, i32 top, i32 width,
                             const float* __restrict__ claims, const float* __restrict__ bodies,
                             const i32* __restrict__ regions, i32 region_count, Values<float, TRUST_SIZE> trust,
                             Identity* __restrict__ identities, u8* __restrict__ parts) {
    const int y = top + blockIdx.y, x = int(thread_index()), first = x - lane_index();
    if (first >= width) return;
    const Region* list = reinterpret_cast<const Region*>(regions);
    const i64 pixel = i64(y) * width + x;
    i32 identity = 0;
    u8 part = 0;
    float best = 0;
    for (int start = 0; start < region_count; start += WARP) {
        const Region tested = list[Min()(start + lane_index(), region_count - 1)];
        const bool touches = start + lane_index() < region_count && tested.top <= y && y < tested.bottom &&
                             tested.left < first + WARP && first < tested.right;
        for (u32 waiting = __ballot_sync(ALL_LANES, touches); waiting; waiting &= waiting - 1) {
            const int slot = start + __ffs(waiting) - 1;
            const Region region = list[slot];
            if (x < region.left || x >= region.right) continue;
            const Body body = body_of(bodies, region.person);
            const float down = clamp((y + 0.5f - body.top) / body.cell - 0.5f, 0, ROWS - 1.001f);
            const float across = clamp((x + 0.5f - body.left) / body.cell - 0.5f, 0, COLUMNS - 1.001f);
            const int r = int(down), c = int(across);
            const float4* corner = reinterpret_cast<const float4*>(claims) + i64(slot) * CELLS + r * COLUMNS + c;
            const float4 claim = blend(blend(corner[0], corner[COLUMNS], down - r),
                                       blend(corner[1], corner[COLUMNS + 1], down - r), across - c);
            const float own = claim.x, contrast = claim.y, prior = claim.z;
            const float keep = trust[LAYOUT(people.Trust.keep)], fill = trust[LAYOUT(people.Trust.fill)];
            if (contrast + (mask[pixel] ? keep + prior / 2 : 2 * prior - fill) < 0) continue;
            if (part == 0 || own + prior > best) {
                // Within this person's shape, those behind must do better by a margin to show through.
                best = own + prior + fmaxf(DECISIVE / 2 + prior, 0);
                identity = region.identity;
                part = u8(claim.w + 0.5f);
            }
        }
    }
    if (x < width) identities[pixel] = identity, parts[pixel] = part;
}
