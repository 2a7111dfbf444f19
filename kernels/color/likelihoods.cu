// The log-likelihoods of many colour models at raw pixels, in one launch.
// gpufgt/_layouts/color.py describes `headers` and `samples`.
#include "common.cuh"

constexpr int CENTRE = LAYOUT(color.CENTRE), SCALE = LAYOUT(color.SCALE), OFFSET = LAYOUT(color.OFFSET);
constexpr int FLOAT32_FLOOR = LAYOUT(color.FLOAT32_FLOOR), CONVERSION = LAYOUT(color.CONVERSION);
constexpr int START = LAYOUT(color.START), STOP = LAYOUT(color.STOP), HEADER_SIZE = LAYOUT(color.HEADER_SIZE);
constexpr int RGS = LAYOUT(color.RGS), LAB = LAYOUT(color.LAB);
constexpr double FLOAT_SLACK = LAYOUT(color.FLOAT_SLACK);
constexpr float NOTHING = LAYOUT(color.NOTHING);

constexpr int THREADS = LAYOUT(color.THREADS);
constexpr int TILE = 256;  // samples in shared memory at a time
constexpr int GROUP = 8;   // samples between two rescalings of a running sum

struct Colour {
    double x, y, z;
};

__device__ inline double unit_value(u8 value, i32*) { return value * (1.0 / 255); }
__device__ inline double unit_value(u16 value, i32*) { return value * (1.0 / 65535); }
__device__ inline double unit_value(double value, i32* out_of_range) {
    if (value >= -FLOAT_SLACK && value <= 1 + FLOAT_SLACK) return fmax(value, 0.0);
    *out_of_range = 1;
    return 0;
}

// The two roots of Lab take one Newton step from float32. That is good to 1e-12, and spares most of the
// float64 work that pow and cbrt would cost on cards where float64 is slow.
__device__ inline double linear_light(double value) {
    if (value <= 0.04045) return value * (1 / 12.92);
    const double base = (value + 0.055) * (1 / 1.055), square = base * base;
    const float guess = exp2f(0.4f * log2f(float(base)));
    const double root = guess, fourth = (root * root) * (root * root);
    return square * (root - (fourth * root - square) * __fdividef(0.2f, float(fourth)));
}

__device__ inline double lab_curve(double value) {
    if (value <= 0.008856) return 7.787 * value + 16.0 / 116;
    const float guess = cbrtf(float(value));
    const double root = guess;
    return root - (root * root * root - value) * __fdividef(1.0f / 3, guess * guess);
}

__device__ inline Colour to_lab(Colour rgb) {
    const double r = linear_light(rgb.x), g = linear_light(rgb.y), b = linear_light(rgb.z);
    const auto mix = [=](double red, double green, double blue) { return lab_curve(red * r + green * g + blue * b); };
    const double x = mix(LAYOUT(color.TO_X[0]), LAYOUT(color.TO_X[1]), LAYOUT(color.TO_X[2]));
    const double y = mix(LAYOUT(color.TO_Y[0]), LAYOUT(color.TO_Y[1]), LAYOUT(color.TO_Y[2]));
    const double z = mix(LAYOUT(color.TO_Z[0]), LAYOUT(color.TO_Z[1]), LAYOUT(color.TO_Z[2]));
    return {116 * y - 16, 500 * (x - y), 200 * (y - z)};
}

__device__ inline Colour to_rgs(Colour rgb) {
    const double total = rgb.x + rgb.y + rgb.z;
    if (total == 0) return {1.0 / 3, 1.0 / 3, 0};
    return {rgb.x / total, rgb.y / total, total * (1.0 / 3)};
}

template <typename Pixel>
__device__ inline Colour position_of(const Pixel* pixel, const double* header, i32* out_of_range) {
    Colour colour = {unit_value(pixel[0], out_of_range), unit_value(pixel[1], out_of_range),
                     unit_value(pixel[2], out_of_range)};
    const int conversion = int(header[CONVERSION]);
    if (conversion == RGS) colour = to_rgs(colour);
    if (conversion == LAB) colour = to_lab(colour);
    return {(colour.x - header[CENTRE]) * header[SCALE], (colour.y - header[CENTRE + 1]) * header[SCALE + 1],
            (colour.z - header[CENTRE + 2]) * header[SCALE + 2]};
}

// What a block needs of its header, in float32. The scale is the sum of two floats.
struct Rounded {
    float centre[3], scale[3], rest_of_scale[3], offset, floor;
    int conversion;

    __device__ void load(const double* header, int axis) {
        centre[axis] = header[CENTRE + axis];
        scale[axis] = header[SCALE + axis];
        rest_of_scale[axis] = header[SCALE + axis] - scale[axis];
        if (axis == 0) offset = header[OFFSET], floor = header[FLOAT32_FLOOR], conversion = header[CONVERSION];
    }

    // The position of the coordinate `above / below`, a ratio of small integers. The first step is exact and
    // the rest carry their remainders, so it is as good as float64 rounded once, as the floor assumes.
    __device__ float position(int axis, float above, float below) const {
        const float centred = fmaf(-centre[axis], below, above), inverse = __fdividef(1, below);
        const float ratio = centred * inverse, rest = fmaf(-ratio, below, centred) * inverse;
        return fmaf(ratio, scale[axis], fmaf(ratio, rest_of_scale[axis], rest * scale[axis]));
    }
};

// Most cards are 32 to 64 times slower in float64, so 8-bit pixels do without it in every space but Lab.
template <typename Pixel>
__device__ inline void round_position(const Pixel* pixel, const double* header, const Rounded& rounded,
                                      i32* out_of_range, float& x, float& y, float& z) {
    if (sizeof(Pixel) > 1 || rounded.conversion == LAB) {
        const Colour at = position_of(pixel, header, out_of_range);
        x = at.x, y = at.y, z = at.z;
        return;
    }
    const float red = pixel[0], green = pixel[1], blue = pixel[2], total = red + green + blue;
    const bool rgs = rounded.conversion == RGS;
    const float black = rgs && total == 0, whole = rgs ? total + 3 * black : 255;
    x = rounded.position(0, red + black, whole);
    y = rounded.position(1, green + black, whole);
    z = rounded.position(2, rgs ? total : blue, rgs ? 3 * 255 : 255);
}

// For the few colours so far from every sample that float32 exponents would be off.
__device__ inline double log2_sum_in_float64(Colour at, const double* samples, i64 count) {
    double peak = NOTHING, total = 0;
#pragma unroll 1
    for (const double* sample = samples; sample < samples + 4 * count; sample += 4) {
        const double dx = at.x - sample[0], dy = at.y - sample[1], dz = at.z - sample[2];
        const double exponent = sample[3] - dx * dx - dy * dy - dz * dz;
        const double ratio = fast_exp2(-fabsf(float(exponent - peak)));
        total = exponent > peak ? total * ratio + 1 : total + ratio;
        peak = fmax(peak, exponent);
    }
    return peak + log2f(float(total));
}

// Adds GROUP samples to the sum total * 2^peak. Keeping the largest exponent apart means nothing underflows.
__device__ inline void add_group(const float4 (&group)[GROUP], float x, float y, float z, float& peak,
                                 float& total) {
    float exponents[GROUP], new_peak = peak;
#pragma unroll
    for (int j = 0; j < GROUP; ++j) {
        const float dx = x - group[j].x, dy = y - group[j].y, dz = z - group[j].z;
        exponents[j] = fmaf(-dz, dz, fmaf(-dy, dy, fmaf(-dx, dx, group[j].w)));
        new_peak = fmaxf(new_peak, exponents[j]);
    }
    total *= fast_exp2(peak - new_peak);
#pragma unroll
    for (int j = 0; j < GROUP; ++j) total += fast_exp2(exponents[j] - new_peak);
    peak = new_peak;
}

// A block takes one model over THREADS * EACH pixels, so sixty models fill the card even on a small region.
// Neighbouring blocks share their pixels, which are then read from cache. A thread keeps EACH pixels in
// registers, to spread the cost of reading a sample over them.
// A launch sums `most_samples` of each model from `first_sample` on, and adds that to what the earlier launches
// left in `values`.
// With one pixel a thread the compiler would spill to save registers, so it is told how many blocks suffice.
// Checked as: <u8, 1>; <u16, 4>; <float, 1>; <double, 4>; <u8, 4>
template <typename Pixel, int EACH>
__global__ void __launch_bounds__(THREADS, EACH == 1 ? 8 : 0)
color_log_likelihoods(const Pixel* __restrict__ pixels, i64 pixel_count, const double* __restrict__ headers,
                      i32 model_count, const double* __restrict__ samples,
                      u32 first_block, i64 first_sample, i64 most_samples, float* __restrict__ values,
                      i32* out_of_range) {
    __shared__ float4 tile[TILE];
    __shared__ Rounded rounded;
    __shared__ i64 first_row, rows;
    const u32 block = first_block + blockIdx.x;
    const int model = block % model_count;
    const i64 first_pixel = i64(block / model_count) * (THREADS * EACH) + threadIdx.x;
    const double* header = headers + i64(model) * HEADER_SIZE;
    if (threadIdx.x < 3) rounded.load(header, threadIdx.x);
    if (threadIdx.x == 0) {
        first_row = i64(header[START]) + first_sample;
        rows = Min()(i64(header[STOP]) - first_row, most_samples);
    }
    __syncthreads();
    const i64 sample_count = rows;
    if (sample_count <= 0) return;
    samples += 4 * first_row;

    float x[EACH], y[EACH], z[EACH], peak[EACH], total[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const i64 pixel = Min()(first_pixel + k * THREADS, pixel_count - 1);
        round_position(pixels + 3 * pixel, header, rounded, out_of_range, x[k], y[k], z[k]);
        peak[k] = NOTHING, total[k] = 0;
    }

    for (i64 start = 0; start < sample_count; start += TILE) {
        const int count = int(Min()(sample_count - start, i64(TILE)));
        __syncthreads();
        for (int j = threadIdx.x; j < TILE; j += THREADS) {
            const double* sample = samples + 4 * (start + j);
            tile[j] = j < count ? make_float4(sample[0], sample[1], sample[2], sample[3])
                                : make_float4(0, 0, 0, NOTHING);
        }
        __syncthreads();
        // A subtotal for each tile keeps the rounding of a long sum small.
        float earlier_peak[EACH], subtotal[EACH];
#pragma unroll
        for (int k = 0; k < EACH; ++k) earlier_peak[k] = peak[k], subtotal[k] = 0;
#pragma unroll 1
        for (int first = 0; first < count; first += GROUP) {
            float4 group[GROUP];
#pragma unroll
            for (int j = 0; j < GROUP; ++j) group[j] = tile[first + j];
#pragma unroll
            for (int k = 0; k < EACH; ++k) add_group(group, x[k], y[k], z[k], peak[k], subtotal[k]);
        }
#pragma unroll
        for (int k = 0; k < EACH; ++k) {
            total[k] = total[k] * fast_exp2(earlier_peak[k] - peak[k]) + subtotal[k];
        }
    }

#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const i64 pixel = first_pixel + k * THREADS;
        if (pixel >= pixel_count) break;
        float value = fmaf(float(LN_2), peak[k], rounded.offset + logf(total[k]));
        if (peak[k] < rounded.floor) {
            const Colour at = position_of(pixels + 3 * pixel, header, out_of_range);
            value = header[OFFSET] + LN_2 * log2_sum_in_float64(at, samples, sample_count);
        }
        float& result = values[model * pixel_count + pixel];
        result = first_sample > 0 ? fmaxf(result, value) + log1pf(expf(-fabsf(result - value))) : value;
    }
}
