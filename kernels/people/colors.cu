// People's colour densities in their windows. gpufgt/_cpu/people/colors.py reads side by side with it.
#include "people/bodies.cuh"

constexpr int SAMPLES = LAYOUT(people.SAMPLES), LEVELS = LAYOUT(people.LEVELS), LEVEL_SUM = LAYOUT(people.LEVEL_SUM);
constexpr int THREADS = LAYOUT(people.COLOR_THREADS), EACH = LAYOUT(people.CELLS_A_THREAD);
constexpr float EXPONENT_UNIT = LAYOUT(people.EXPONENT_UNIT), EXPONENT_BIAS = LAYOUT(people.EXPONENT_BIAS);
static_assert(CELLS % (THREADS * EACH) == 0, "every thread has its full share of cells");

// The level of a channel's share of the total. Black has the chromaticity of grey.
__device__ inline int level_of(int channel, int total) {
    return total ? (2 * LEVELS * channel + total) / (2 * total) : LEVELS / 3;
}

// A block takes one density over a part of a window, and a thread keeps EACH cells in registers, to spread the
// cost of reading a sample over them. Equal colours are not merged as on the CPU: that needs a block for a whole
// window, and a few people would leave most of the card idle.
// The compiler would spill to save registers, so it is told how many blocks suffice.
// The grid is (parts of a window, densities, people).
__global__ void __launch_bounds__(THREADS, 8)
people_evaluate(const u8* __restrict__ colors, const float4* __restrict__ samples, float* __restrict__ likelihoods) {
    __shared__ float4 rows[SAMPLES];
    const i64 density = i64(blockIdx.z) * DENSITIES + blockIdx.y;
    const int first = blockIdx.x * THREADS * EACH + threadIdx.x;
    for (int j = threadIdx.x; j < SAMPLES; j += THREADS) rows[j] = samples[density * SAMPLES + j];

    float x[EACH], y[EACH], z[EACH], base[EACH], total[EACH] = {};
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const u8* color = colors + 3 * (i64(blockIdx.z) * CELLS + first + k * THREADS);
        const int red = color[0], green = color[1], sum = red + green + color[2];
        x[k] = (level_of(red, sum) - float(LAYOUT(people.GREY_LEVELS[0]))) * float(LAYOUT(people.LEVEL_STEPS[0]));
        y[k] = (level_of(green, sum) - float(LAYOUT(people.GREY_LEVELS[1]))) * float(LAYOUT(people.LEVEL_STEPS[1]));
        z[k] = (sum / LEVEL_SUM - float(LAYOUT(people.GREY_LEVELS[2]))) * float(LAYOUT(people.LEVEL_STEPS[2]));
        base[k] = (EXPONENT_BIAS - x[k] * x[k] - y[k] * y[k] - z[k] * z[k]) * EXPONENT_UNIT;
    }
    __syncthreads();
#pragma unroll 8
    for (int j = 0; j < SAMPLES; ++j) {
        const float4 row = rows[j];
#pragma unroll
        for (int k = 0; k < EACH; ++k) {
            const float exponent = fmaf(x[k], row.x, fmaf(y[k], row.y, fmaf(z[k], row.z, base[k] + row.w)));
            total[k] += __uint_as_float(__float2uint_rz(exponent));  // a negative one becomes zero
        }
    }
#pragma unroll
    for (int k = 0; k < EACH; ++k) likelihoods[density * CELLS + first + k * THREADS] = fmaxf(__logf(total[k]), FLOOR);
}
