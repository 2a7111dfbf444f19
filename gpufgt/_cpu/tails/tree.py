"""Building the bounding-box tree on the CPU, and the distances that every walk of it needs."""

from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._layouts.tails import FANOUT, LEAF, LEVEL_BITS, SCALE_SPREAD
from gpufgt._threads import run_chunks, run_jobs

NOTHING = np.empty(0)
"""Stands for an optional array that is absent, so that one compiled loop serves both cases."""
NO_ROWS = np.empty(0, np.int64)

_SAMPLES = 16
_ROW_MASK = 0xFFFFFFFF
_SUBTREE = 1 << 15  # a compact copy of this many points stays in cache while one thread orders them
_COPIED_AXES = 24  # with more, the cuts read too little of a point for the copy to pay


def kd_order(points: np.ndarray, unit: np.ndarray, scales: np.ndarray | None, finest: int) -> np.ndarray:
    count, scales = len(points), NOTHING if scales is None else scales
    # A key is a float32 coordinate above a row number, so NumPy's vectorised selection moves both.
    keys = np.arange(count, dtype=np.int64)
    span = finest << (-(-count // finest) - 1).bit_length()

    def halve_run(run: int) -> None:
        _halve(points, unit, scales, keys[run * span : (run + 1) * span], span)

    def finish_run(run: int) -> None:
        piece = keys[run * span : (run + 1) * span]
        rows, own_points, own_scales, own_keys, own_span = piece & _ROW_MASK, points, scales, piece, span
        if is_copied := points.shape[1] <= _COPIED_AXES:
            own_points, own_scales = points.take(rows, axis=0), scales[rows] if len(scales) else scales
            own_keys = np.arange(len(piece), dtype=np.int64)
        while own_span > finest:
            _halve(own_points, unit, own_scales, own_keys, own_span)
            own_span //= 2
        piece[:] = rows.take(own_keys & _ROW_MASK) if is_copied else own_keys & _ROW_MASK

    while span > _SUBTREE:
        run_jobs(halve_run, -(-count // span))
        span //= 2
    run_jobs(finish_run, -(-count // span))
    return keys


def _halve(points: np.ndarray, unit: np.ndarray, scales: np.ndarray, keys: np.ndarray, span: int) -> None:
    """Cut each run of `span` keys at its median."""
    _write_keys(frozen(points.reshape(-1)), unit, frozen(scales), keys, span, np.empty(_SAMPLES, np.int64))
    whole = len(keys) // span * span
    keys[:whole].reshape(-1, span).partition(span // 2, axis=1)
    if len(keys) - whole > span // 2:
        keys[whole:].partition(span // 2)


def gather_leaves(
    points: np.ndarray, scales: np.ndarray | None, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    leaves, rows = -(-len(order) // LEAF), points.shape[1] + 1
    blocks = simd.aligned(leaves * rows * LEAF, np.dtype(np.float64), zeroed=False).reshape(leaves, rows, LEAF)
    low, high = np.empty((rows, leaves)), np.empty((rows, leaves))
    arrays = frozen(points), frozen(NOTHING if scales is None else scales), order, blocks, low, high
    run_chunks(lambda start, stop: _gather_leaves(*arrays, start, stop), leaves, _SUBTREE // LEAF * 4 // max(rows, 4))
    return blocks, low, high


@inline
def _sampled_range(values: np.ndarray, rows: np.ndarray, stride: int, column: int) -> tuple[float, float]:
    low = high = simd.gather(values, rows, 0, stride, column)
    for sample in range(4, _SAMPLES, 4):
        four = simd.gather(values, rows, sample, stride, column)
        low, high = simd.minimum(low, four), simd.maximum(high, four)
    return simd.smallest(low), simd.largest(high)


@bare
def _write_keys(
    points: np.ndarray, unit: np.ndarray, scales: np.ndarray, keys: np.ndarray, span: int, rows: np.ndarray
) -> None:
    """Give each run of `span` keys the coordinate along which a sample of its points spreads the most."""
    dimensions = len(unit)
    for start in range(0, len(keys), span):
        count = min(span, len(keys) - start)
        for sample in range(_SAMPLES):
            simd.short_loop()
            # The uneven step keeps the samples out of phase with points that lie on a grid.
            place = (sample * 256 + sample * sample * 157 % 256) * count // (_SAMPLES * 256)
            simd.put(rows, sample, simd.item(keys, start + place) & _ROW_MASK)
        values, stride, column, widest, factor = points, dimensions, 0, -1.0, 1.0
        for axis in range(dimensions):
            low, high = _sampled_range(points, rows, dimensions, axis)
            if (high - low) * simd.item(unit, axis) > widest:
                column, widest, factor = axis, (high - low) * simd.item(unit, axis), simd.item(unit, axis)
        if len(scales):
            low, high = _sampled_range(scales, rows, 1, 0)
            if high > SCALE_SPREAD * low:
                values, stride, column, factor = scales, 1, 0, 1 / low
        # Offsets from a median of three are finest near the cut, whatever the outliers do.
        a = simd.item(values, simd.item(rows, 2) * stride + column)
        b = simd.item(values, simd.item(rows, _SAMPLES // 2) * stride + column)
        c = simd.item(values, simd.item(rows, _SAMPLES - 3) * stride + column)
        middle = max(min(a, b), min(max(a, b), c))
        for place in range(start, start + count):
            simd.short_loop()
            if span > _SUBTREE or stride > _COPIED_AXES:
                simd.prefetch(values, (simd.item(keys, min(place + 32, len(keys) - 1)) & _ROW_MASK) * stride + column)
            row = simd.item(keys, place) & _ROW_MASK
            offset = np.float32((simd.item(values, row * stride + column) - middle) * factor)
            bits = np.int64(offset.view(np.int32))
            simd.put(keys, place, (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | row)


@bare
def _gather_leaves(
    points: np.ndarray,
    scales: np.ndarray,
    order: np.ndarray,
    blocks: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    start: int,
    stop: int,
) -> None:
    dimensions = points.shape[1]
    for leaf in range(start, stop):
        first = leaf * (dimensions + 1) * LEAF
        for lane in range(LEAF):
            simd.short_loop()
            simd.prefetch_row(points, simd.item(order, min(leaf * LEAF + lane + LEAF, len(order) - 1)), dimensions)
            row = simd.item(order, min(leaf * LEAF + lane, len(order) - 1))
            for axis in range(dimensions):
                simd.short_loop()
                simd.put(blocks, first + axis * LEAF + lane, simd.item(points, row * dimensions + axis))
            scale = simd.item(scales, row) if len(scales) else 1.0
            simd.put(blocks, first + dimensions * LEAF + lane, 1 / (scale * scale))
        for axis in range(dimensions + 1):
            least = most = simd.load(blocks, first + axis * LEAF)
            for lane in range(4, LEAF, 4):
                value = simd.load(blocks, first + axis * LEAF + lane)
                least, most = simd.minimum(least, value), simd.maximum(most, value)
            simd.put(low, axis * low.shape[1] + leaf, simd.smallest(least))
            simd.put(high, axis * low.shape[1] + leaf, simd.largest(most))


@inline
def unpack(entry: int) -> tuple[int, int]:
    """The level and the index within it of a stack entry."""
    return entry & (1 << LEVEL_BITS) - 1, entry >> LEVEL_BITS


@inline
def child_entry(level: int, index: int, child: int) -> int:
    return (index * FANOUT + child) << LEVEL_BITS | level - 1


@inline
def power_above(exponent: float) -> float:
    """An upper bound on 2^exponent, within 7%: the chord between powers of two. Zero from -1023 down."""
    clamped = min(exponent, 1000.0) if exponent > -1023.0 else -1023.0
    return np.int64((clamped + 1023.0) * 2.0**52).view(np.float64)


@inline
def leaf_squares(points: np.ndarray, leaf: int, target: np.ndarray, unit: np.ndarray, out: np.ndarray) -> None:
    """Sharpness times squared distance for each point of a leaf."""
    dimensions = len(unit)
    for half in range(0, LEAF, 16):
        at = leaf * (dimensions + 1) * LEAF + half
        a = b = c = d = simd.splat(points, 0.0)
        for axis in range(dimensions):
            here, factor = simd.item(target, axis), simd.item(unit, axis)
            e, f = (simd.load(points, at) - here) * factor, (simd.load(points, at + 4) - here) * factor
            g, h = (simd.load(points, at + 8) - here) * factor, (simd.load(points, at + 12) - here) * factor
            a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
            at += LEAF
        simd.store(out, half, a * simd.load(points, at))
        simd.store(out, half + 4, b * simd.load(points, at + 4))
        simd.store(out, half + 8, c * simd.load(points, at + 8))
        simd.store(out, half + 12, d * simd.load(points, at + 12))


@inline
def leaf_moments(points: np.ndarray, leaf: int, axis: int, target: np.ndarray, weights: np.ndarray) -> Any:
    """Four partial sums over a leaf of `weights` times the offset from the target along one axis."""
    at, here = (leaf * points.shape[1] + axis) * LEAF, simd.item(target, axis)
    even = odd = simd.splat(points, 0.0)
    for lane in range(0, LEAF, 8):
        even += simd.load(weights, lane) * (simd.load(points, at + lane) - here)
        odd += simd.load(weights, lane + 4) * (simd.load(points, at + lane + 4) - here)
    return even + odd


@inline
def nearest_squares(low: np.ndarray, high: np.ndarray, node: int, target: np.ndarray, unit: np.ndarray) -> Any:
    """Lower bounds on `leaf_squares` within four nodes from `node` on."""
    total = simd.splat(low, 0.0)
    for axis in range(len(unit)):
        here = simd.item(target, axis)
        gap = simd.maximum(simd.maximum(simd.load(low, node) - here, here - simd.load(high, node)), 0.0)
        gap *= simd.item(unit, axis)
        total += gap * gap
        node += low.shape[1]
    return total * simd.load(low, node)
