// The log-likelihoods of many colour models at raw pixels, in one launch.
// gpufgt/_layouts/color.py describes `headers` and `samples`.
#include "common.cuh"

constexpr int CENTRE = 0, SCALE = 3, OFFSET = 6, FLOAT32_FLOOR = 7, CONVERSION = 8, START = 9, STOP = 10;
constexpr int HEADER_SIZE = 11;
constexpr int RGS = 1, LAB = 2;
constexpr double FLOAT_SLACK = 1e-6;

constexpr int THREADS = 128;
constexpr int TILE = 256;  // samples in shared memory at a time
constexpr int GROUP = 8;   // samples between two rescalings of a running sum
constexpr float NOTHING = -1e30f;  // an exponent below every real one, and finite, so differences are too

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
    const double x = lab_curve((0.412453 * r + 0.357580 * g + 0.180423 * b) * (1 / 0.95047));
    const double y = lab_curve(0.212671 * r + 0.715160 * g + 0.072169 * b);
    const double z = lab_curve((0.019334 * r + 0.119193 * g + 0.950227 * b) * (1 / 1.08883));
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
// Checked as: <u8, 1>; <u16, 4>; <float, 1>; <double, 4>; <u8, 4>
template <typename Pixel, int EACH>
__global__ void __launch_bounds__(THREADS)
color_log_likelihoods(const Pixel* __restrict__ pixels, i64 pixel_count, const double* __restrict__ headers,
                      i32 model_count, const double* __restrict__ samples, float* __restrict__ values,
                      i32* out_of_range) {
    __shared__ float4 tile[TILE];
    const int model = blockIdx.x % model_count;
    const i64 first_pixel = i64(blockIdx.x / model_count) * (THREADS * EACH) + threadIdx.x;
    const double* header = headers + i64(model) * HEADER_SIZE;
    const i64 sample_count = i64(header[STOP] - header[START]);
    samples += 4 * i64(header[START]);

    float x[EACH], y[EACH], z[EACH], peak[EACH], total[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const i64 pixel = Min()(first_pixel + k * THREADS, pixel_count - 1);
        const Colour at = position_of(pixels + 3 * pixel, header, out_of_range);
        x[k] = float(at.x), y[k] = float(at.y), z[k] = float(at.z);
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
        double log2_sum = double(peak[k]) + log2f(total[k]);
        if (peak[k] < header[FLOAT32_FLOOR]) {
            const Colour at = position_of(pixels + 3 * pixel, header, out_of_range);
            log2_sum = log2_sum_in_float64(at, samples, sample_count);
        }
        values[model * pixel_count + pixel] = float(header[OFFSET] + LN_2 * log2_sum);
    }
}
