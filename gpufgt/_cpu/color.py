"""Colour models on the CPU: direct sums in the log domain, once for each distinct colour."""

import math

import numpy as np

from gpufgt._color_tables import (
    CENTRE,
    CONVERSION,
    FLOAT32_FLOOR,
    FLOAT_SLACK,
    LAB,
    OFFSET,
    RGB_TO_XYZ,
    RGS,
    SCALE,
    START,
    STOP,
)
from gpufgt._cpu import simd
from gpufgt._cpu.jit import inline, jit
from gpufgt._cpu.palette import distinct, spread
from gpufgt._cpu.threads import run_chunks

_BLOCK = 512  # colours at a time
_TILE = 256  # samples at a time; their exponents for two vectors of colours fill half of the L1 cache
_PAIRS_A_JOB = 2_000_000
_NOTHING = -1e30  # an exponent below every real one, and finite, so differences are too


def log_likelihoods(pixels: np.ndarray, headers: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, bool]:
    """The (models, n) float32 values at (n, 3) pixels, and whether every pixel was in range."""
    colours, places = distinct(pixels)
    is_float = pixels.dtype.kind == "f"
    values = np.empty((len(headers), len(colours)), np.float32)
    if is_float and not -FLOAT_SLACK <= float(colours.min()) <= float(colours.max()) <= 1 + FLOAT_SLACK:
        return values, False
    rounded = samples.astype(np.float32)
    unit = 1.0 if is_float else 1 / np.iinfo(pixels.dtype).max

    def job(start: int, stop: int) -> None:
        _evaluate(colours[start:stop].astype(np.float64), unit, headers, samples, rounded, values, start)

    run_chunks(job, len(colours), max(_PAIRS_A_JOB // len(samples), 64))
    return spread(values, places), True


@jit
def _evaluate(
    colours: np.ndarray,
    unit: float,
    headers: np.ndarray,
    samples: np.ndarray,
    rounded: np.ndarray,
    values: np.ndarray,
    first: int,
) -> None:
    points = np.empty((3, _BLOCK))
    # Rows: three of positions, then the peak and the total. Lanes past the last colour compute with leftovers.
    single, double = np.zeros((5, _BLOCK), np.float32), np.zeros((5, _BLOCK))
    single_exponents, double_exponents = np.empty(16 * _TILE, np.float32), np.empty(8 * _TILE)
    far = np.empty(_BLOCK, np.int64)
    for start in range(0, len(colours), _BLOCK):
        count = min(_BLOCK, len(colours) - start)
        for model in range(len(headers)):
            header, result = headers[model], values[model, first + start :]
            if model == 0 or header[CONVERSION] != headers[model - 1, CONVERSION]:
                _convert(colours[start : start + count], unit, header[CONVERSION], points)
            own = slice(int(header[START]), int(header[STOP]))
            for axis in range(3):
                centre, scale = header[CENTRE + axis], header[SCALE + axis]
                for i in range(count):
                    single[axis, i] = (points[axis, i] - centre) * scale
            _sum_powers(single, count, rounded[own], single_exponents)

            offset, floor, far_count = header[OFFSET], header[FLOAT32_FLOOR], 0
            for i in range(count):
                result[i] = offset + math.log(2) * single[3, i] + np.log(single[4, i])
                if single[3, i] < floor:
                    for axis in range(3):
                        double[axis, far_count] = (points[axis, i] - header[CENTRE + axis]) * header[
                            SCALE + axis
                        ]
                    far[far_count] = i
                    far_count += 1
            _sum_powers(double, far_count, samples[own], double_exponents)
            for i in range(far_count):
                result[far[i]] = offset + math.log(2) * double[3, i] + np.log(double[4, i])


@jit
def _sum_powers(rows: np.ndarray, count: int, samples: np.ndarray, exponents: np.ndarray) -> None:
    """Fill rows 3 and 4 so that total * 2 ** peak is the sum at the position in rows 0 to 2.

    With the largest exponent kept apart nothing underflows. Two vectors, a and b, share each sample's loads.
    """
    lanes = simd.lanes(rows)
    for a in range(0, count, 2 * lanes):
        b = a + lanes
        xa, ya, za = simd.load(rows, a), simd.load(rows, _BLOCK + a), simd.load(rows, 2 * _BLOCK + a)
        xb, yb, zb = simd.load(rows, b), simd.load(rows, _BLOCK + b), simd.load(rows, 2 * _BLOCK + b)
        peak_a = peak_b = simd.splat(rows, _NOTHING)
        total_a = total_b = simd.splat(rows, 0)
        for start in range(0, len(samples), _TILE):
            size = min(_TILE, len(samples) - start)
            earlier_a, earlier_b = peak_a, peak_b
            for j in range(size):
                at = 4 * (start + j)
                x, y = simd.item(samples, at), simd.item(samples, at + 1)
                z, weight = simd.item(samples, at + 2), simd.item(samples, at + 3)
                exponent_a = _exponent(xa - x, ya - y, za - z, weight)
                exponent_b = _exponent(xb - x, yb - y, zb - z, weight)
                simd.store(exponents, 2 * j * lanes, exponent_a)
                simd.store(exponents, (2 * j + 1) * lanes, exponent_b)
                peak_a, peak_b = simd.maximum(peak_a, exponent_a), simd.maximum(peak_b, exponent_b)
            # A subtotal for each tile keeps the rounding of a long sum small.
            sum_a = sum_b = simd.splat(rows, 0)
            for j in range(size):
                sum_a += simd.rough_exp2(simd.load(exponents, 2 * j * lanes) - peak_a)
                sum_b += simd.rough_exp2(simd.load(exponents, (2 * j + 1) * lanes) - peak_b)
            total_a = simd.fma(total_a, simd.exp2(earlier_a - peak_a), sum_a)
            total_b = simd.fma(total_b, simd.exp2(earlier_b - peak_b), sum_b)
        simd.store(rows, 3 * _BLOCK + a, peak_a)
        simd.store(rows, 3 * _BLOCK + b, peak_b)
        simd.store(rows, 4 * _BLOCK + a, total_a)
        simd.store(rows, 4 * _BLOCK + b, total_b)


@inline
def _exponent(dx: float, dy: float, dz: float, weight: float) -> float:
    return weight - dx * dx - dy * dy - dz * dz


@jit
def _convert(colours: np.ndarray, unit: float, conversion: float, points: np.ndarray) -> None:
    for i in range(len(colours)):
        x, y, z = max(colours[i, 0], 0) * unit, max(colours[i, 1], 0) * unit, max(colours[i, 2], 0) * unit
        if conversion == RGS:
            total = x + y + z
            x, y, z = (x / total, y / total, total / 3) if total > 0 else (1 / 3, 1 / 3, 0.0)
        elif conversion == LAB:
            rgb = _linear_light(x), _linear_light(y), _linear_light(z)
            x, y, z = (
                _lab_curve(RGB_TO_XYZ[0], rgb),
                _lab_curve(RGB_TO_XYZ[1], rgb),
                _lab_curve(RGB_TO_XYZ[2], rgb),
            )
            x, y, z = 116 * y - 16, 500 * (x - y), 200 * (y - z)
        points[0, i], points[1, i], points[2, i] = x, y, z


@inline
def _linear_light(value: float) -> float:
    return ((value + 0.055) / 1.055) ** 2.4 if value > 0.04045 else value / 12.92


@inline
def _lab_curve(row: tuple[float, ...], rgb: tuple[float, ...]) -> float:
    value = row[0] * rgb[0] + row[1] * rgb[1] + row[2] * rgb[2]
    return value ** (1 / 3) if value > 0.008856 else 7.787 * value + 16 / 116
