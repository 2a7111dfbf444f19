"""Colour models on the CPU: direct sums in the log domain, once for each distinct colour."""

import math

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.color.palette import distinct_colours, order_by_colour, spread
from gpufgt._cpu.jit import bare, inline
from gpufgt._layouts import color as layout
from gpufgt._threads import run_chunks

_BLOCK = 512  # colours at a time
_GROUP = 64  # similar colours that share one list of the samples that matter to them
_TILE = 256  # samples at a time; their exponents for two vectors of colours fill half of the L1 cache
_PAIRS_A_JOB = 3_000_000
_DROPPED_SHARE = 2e-4  # of a sum, at most, lies in the samples that are left out


def log_likelihoods(pixels: np.ndarray, headers: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, bool]:
    colours, places = distinct_colours(pixels)
    is_float = pixels.dtype.kind == "f"
    values = np.empty((len(headers), len(colours)), np.float32)
    if is_float and not -layout.FLOAT_SLACK <= float(colours.min()) <= float(colours.max()) <= 1 + layout.FLOAT_SLACK:
        return values, False
    unit = 1.0 if is_float else 1 / np.iinfo(pixels.dtype).max
    order = order_by_colour(colours if pixels.dtype == np.uint8 else (colours * (255 * unit)).astype(np.uint8))
    columns = np.zeros((4, len(samples) + 8))  # a last vector may run past the last sample
    columns[:, : len(samples)] = samples.T
    rounded = columns.astype(np.float32)

    def job(start: int, stop: int) -> None:
        rows = order[start:stop]
        some = colours.take(rows, axis=0).astype(np.float64)
        _evaluate(some, unit, headers, columns, rounded, values, rows, *_scratch(columns.shape[1]))

    run_chunks(job, len(colours), max(_PAIRS_A_JOB // len(samples), _GROUP))
    return spread(values, places), True


def _scratch(samples: int) -> tuple[np.ndarray, ...]:
    """The last arguments of `_evaluate`."""
    points, far, kept = np.empty((3, _BLOCK)), np.empty(_BLOCK, np.int64), np.empty(samples, np.int64)
    # Sums are tried in float32, and redone in float64 below the floor. Rows: three of positions, the peak, the total.
    rows32, rows64 = np.zeros((5, _BLOCK), np.float32), np.zeros((5, _BLOCK))
    room = max(16 * _TILE, samples + 8)
    return points, far, kept, rows32, rows64, np.empty(room, np.float32), np.empty(room)


@bare
def _evaluate(
    colours: np.ndarray,
    unit: float,
    headers: np.ndarray,
    columns: np.ndarray,
    rounded: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    points: np.ndarray,
    far: np.ndarray,
    kept: np.ndarray,
    rows32: np.ndarray,
    rows64: np.ndarray,
    exponents32: np.ndarray,
    exponents64: np.ndarray,
) -> None:
    for start in range(0, len(colours), _BLOCK):
        count, targets = min(_BLOCK, len(colours) - start), places[start:]
        for model in range(len(headers)):
            header, result = headers[model], values[model]
            if model == 0 or header[layout.CONVERSION] != headers[model - 1, layout.CONVERSION]:
                _convert(colours[start : start + count], unit, header[layout.CONVERSION], points)
            first, last = int(header[layout.START]), int(header[layout.STOP])
            for axis in range(3):
                centre, scale = header[layout.CENTRE + axis], header[layout.SCALE + axis]
                for i in range(count):
                    rows32[axis, i] = (points[axis, i] - centre) * scale
            _sum_in_groups(rows32, count, rounded, first, last, kept, exponents32)

            offset, floor, far_count = header[layout.OFFSET], header[layout.FLOAT32_FLOOR], 0
            _take_logs(rows32[4, :count])
            for i in range(count):
                result[targets[i]] = offset + math.log(2) * rows32[3, i] + rows32[4, i]
                if rows32[3, i] < floor:
                    for axis in range(3):
                        centred = points[axis, i] - header[layout.CENTRE + axis]
                        rows64[axis, far_count] = centred * header[layout.SCALE + axis]
                    far[far_count] = targets[i]
                    far_count += 1
            _sum_in_groups(rows64, far_count, columns, first, last, kept, exponents64)
            for i in range(far_count):
                result[far[i]] = offset + math.log(2) * rows64[3, i] + np.log(rows64[4, i])


@inline
def _sum_in_groups(
    rows: np.ndarray, count: int, columns: np.ndarray, first: int, last: int, kept: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill rows 3 and 4 so that total * 2 ** peak is the sum at the position in rows 0 to 2."""
    cut_off = math.log2(_DROPPED_SHARE / (last - first))
    for start in range(0, count, _GROUP):
        for i in range(count, start + _GROUP):  # repeat a colour, which does not widen the group
            rows[0, i], rows[1, i], rows[2, i] = rows[0, start], rows[1, start], rows[2, start]
        _bound_shares(rows, start, columns, first, last, scratch)
        kept_count = 0
        for j in range(last - first):
            simd.put(kept, kept_count, first + j)
            kept_count += simd.item(scratch, j) > cut_off
        for a in range(start, min(start + _GROUP, count), 2 * simd.lanes(rows)):
            _sum_powers(rows, a, columns, kept, kept_count, scratch)


@inline
def _bound_shares(rows: np.ndarray, start: int, columns: np.ndarray, first: int, last: int, bounds: np.ndarray) -> None:
    """For each sample, the most that the log2 of its share of the sum can be anywhere in the group's box.

    Its exponent less that of the sample that leads at the centre is linear in the position, so this is tight
    however far away the box is.
    """
    lanes, stride, count = simd.lanes(rows), columns.shape[1], last - first
    (x, half_x), (y, half_y) = _extent(rows, start), _extent(rows, _BLOCK + start)
    z, half_z = _extent(rows, 2 * _BLOCK + start)
    for j in range(first, last, lanes):
        dx, dy = simd.load(columns, j) - x, simd.load(columns, stride + j) - y
        dz, weight = simd.load(columns, 2 * stride + j) - z, simd.load(columns, 3 * stride + j)
        simd.store(bounds, j - first, _exponent(dx, dy, dz, weight))
    peaks = simd.splat(rows, -np.inf)
    simd.store(bounds, count, peaks)
    for j in range(0, count, lanes):
        peaks = simd.maximum(peaks, simd.load(bounds, j))
    peak, leader = simd.largest(peaks), first
    while simd.item(bounds, leader - first) < peak:
        leader += 1
    for j in range(first, last, lanes):
        reach = simd.splat(rows, 0)
        for axis, half in ((0, half_x), (1, half_y), (2, half_z)):
            apart = simd.load(columns, axis * stride + j) - simd.item(columns, axis * stride + leader)
            reach += simd.maximum(apart, 0 - apart) * half
        # The factors are just past 1 and 2, to cover the rounding of this bound.
        simd.store(bounds, j - first, simd.load(bounds, j - first) * 0.99999 - peak + reach * 2.001)


@inline
def _extent(rows: np.ndarray, start: int) -> tuple[float, float]:
    """The middle and the half width of one group's positions on one axis."""
    lows = highs = simd.load(rows, start)
    for i in range(start, start + _GROUP, simd.lanes(rows)):
        lows, highs = simd.minimum(lows, simd.load(rows, i)), simd.maximum(highs, simd.load(rows, i))
    low, high = simd.smallest(lows), simd.largest(highs)
    return (low + high) / 2, (high - low) / 2


@inline
def _sum_powers(
    rows: np.ndarray, a: int, columns: np.ndarray, kept: np.ndarray, count: int, exponents: np.ndarray
) -> None:
    """The sums of two vectors, a and b. With the largest exponent kept apart, nothing underflows."""
    lanes, stride = simd.lanes(rows), columns.shape[1]
    b = a + lanes
    xa, ya, za = simd.load(rows, a), simd.load(rows, _BLOCK + a), simd.load(rows, 2 * _BLOCK + a)
    xb, yb, zb = simd.load(rows, b), simd.load(rows, _BLOCK + b), simd.load(rows, 2 * _BLOCK + b)
    peak_a = peak_b = simd.splat(rows, layout.NOTHING)
    total_a = total_b = simd.splat(rows, 0)
    for start in range(0, count, _TILE):
        size = min(_TILE, count - start)
        earlier_a, earlier_b = peak_a, peak_b
        for j in range(size):
            at = simd.item(kept, start + j)
            x, y = simd.item(columns, at), simd.item(columns, stride + at)
            z, weight = simd.item(columns, 2 * stride + at), simd.item(columns, 3 * stride + at)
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


@inline
def _take_logs(totals: np.ndarray) -> None:
    """Natural logs of positive float32 values, in place and within 2e-6, in a form that vectorises."""
    one = np.float32(1)
    for i in range(len(totals)):
        bits = np.float32(totals[i]).view(np.int32)
        exponent = np.float32(np.int32((bits >> 23) - 127))
        mantissa = np.float32(np.int32(bits & 0x7FFFFF)) * np.float32(2.0**-23) + one
        z, series = (mantissa - one) / (mantissa + one), np.float32(0)
        for power in (9, 7, 5, 3, 1):  # log(m) = 2 atanh(z)
            series = series * z * z + np.float32(2 / power)
        totals[i] = exponent * np.float32(math.log(2)) + series * z


@inline
def _convert(colours: np.ndarray, unit: float, conversion: float, points: np.ndarray) -> None:
    for i in range(len(colours)):
        x, y, z = max(colours[i, 0], 0) * unit, max(colours[i, 1], 0) * unit, max(colours[i, 2], 0) * unit
        if conversion == layout.RGS:
            total = x + y + z
            x, y, z = (x / total, y / total, total / 3) if total > 0 else (1 / 3, 1 / 3, 0.0)
        elif conversion == layout.LAB:
            rgb = _linear_light(x), _linear_light(y), _linear_light(z)
            x, y, z = _lab_curve(0, rgb), _lab_curve(1, rgb), _lab_curve(2, rgb)
            x, y, z = 116 * y - 16, 500 * (x - y), 200 * (y - z)
        points[0, i], points[1, i], points[2, i] = x, y, z


@inline
def _linear_light(value: float) -> float:
    return ((value + 0.055) / 1.055) ** 2.4 if value > 0.04045 else value / 12.92


@inline
def _lab_curve(axis: int, rgb: tuple[float, ...]) -> float:
    row = layout.RGB_TO_XYZ[axis]
    value = row[0] * rgb[0] + row[1] * rgb[1] + row[2] * rgb[2]
    return value ** (1 / 3) if value > 0.008856 else 7.787 * value + 16 / 116
