"""Sums from the moments of cells, at targets that share their first coordinate with many others.

The columns of cells around such a line of targets are added up once, which leaves a sum in one dimension.
"""

import math

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, inline, int64
from gpufgt._layouts.density import ORDER, CellMoments, CellRule, CellWindow
from gpufgt._threads import run_jobs

_TARGETS_AT_ONCE, _LINES_AT_ONCE = 1 << 9, 8
_HALF_LOG2_E = math.log2(math.e) / 2


def sums_on_lines(
    window: CellWindow, table: CellMoments, rule: CellRule, places: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    (columns, length), count = window.shape, places.shape[1]
    cuts = np.append(np.arange(0, count, _TARGETS_AT_ONCE) if columns == 1 else starts, count)
    found = np.empty((2, count))
    given = table.cells, table.moments, table.cells.searchsorted(np.arange(columns + 1) * length), *rule, places
    step = 1 if columns == 1 else _LINES_AT_ONCE

    def job(index: int, scratch: list[np.ndarray]) -> None:
        line, line_heights, line_errors, factors, ranges = scratch
        _sum_lines(
            *given,
            length,
            cuts[index * step : (index + 1) * step + 1],
            line,
            line_heights,
            line_errors,
            factors,
            ranges,
            found,
        )

    sizes = ORDER * length * step, length * step, length * step, ORDER, 2 * step
    run_jobs(job, -(-(len(cuts) - 1) // step), lambda: [simd.aligned(n, found.dtype, zeroed=False) for n in sizes])
    return found


@inline
def _eight(array: np.ndarray, at: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return fours.items(array, at, 1), fours.items(array, at + 4, 1)


@inline
def _mix(factors: tuple[tuple[float, ...], ...], rows: np.ndarray, at: int) -> tuple[float, float]:
    """Eight factors times a matrix of eight by eight, as two vectors."""
    (first, second), lower = factors, at + 4 * ORDER
    return (
        fours.dot(fours.load(rows, at, ORDER), first) + fours.dot(fours.load(rows, lower, ORDER), second),
        fours.dot(fours.load(rows, at + 4, ORDER), first) + fours.dot(fours.load(rows, lower + 4, ORDER), second),
    )


@inline
def _keep(array: np.ndarray, at: int, low: float, high: float) -> None:
    simd.store(array, at, low)
    simd.store(array, at + 4, high)


@bare
def _sum_lines(
    cells: np.ndarray,
    moments: np.ndarray,
    column_starts: np.ndarray,
    side: float,
    nodes: np.ndarray,
    to_powers: np.ndarray,
    to_nodes: np.ndarray,
    heights: np.ndarray,
    errors: np.ndarray,
    places: np.ndarray,
    length: int,
    cuts: np.ndarray,
    line: np.ndarray,
    line_heights: np.ndarray,
    line_errors: np.ndarray,
    factors: np.ndarray,
    ranges: np.ndarray,
    found: np.ndarray,
) -> None:
    (steps, band), columns, size = heights.shape, len(column_starts) - 1, moments.shape[1]
    behind, sharpness, count = band // 2, -_HALF_LOG2_E * side * side, places.shape[1]
    low_nodes, high_nodes, decay = simd.load(nodes, 0), simd.load(nodes, 4), math.exp(-side * side)
    left, right = columns, 0
    for cut in range(len(cuts) - 1):
        u, least, most = simd.item(places, cuts[cut]), length, 0
        for target in range(cuts[cut], cuts[cut + 1]):
            v = simd.item(places, count + target)
            simd.put(found, target, 0.0)
            simd.put(found, count + target, np.inf)
            if behind <= v < length - behind and (columns == 1 or behind <= u < columns - behind):
                least, most = min(least, int64(v) - behind), max(most, int64(v) + behind)
        simd.put(ranges, 2 * cut, least)
        simd.put(ranges, 2 * cut + 1, most)
        if least < most:
            left, right = min(left, int64(u) - behind), max(right, int64(u) + behind)
        for cell in range(cut * length + least, cut * length + most):
            _keep(line, ORDER * cell, simd.splat(line, 0.0), simd.splat(line, 0.0))
            simd.put(line_heights, cell, 0.0)
            simd.put(line_errors, cell, 0.0)

    # Each line gets a column's moments, and the most by which they can be off, while that column is in the cache.
    for column in range(max(left, 0), min(right, columns)):
        for cut in range(len(cuts) - 1):
            u, least, most = simd.item(places, cuts[cut]), simd.item(ranges, 2 * cut), simd.item(ranges, 2 * cut + 1)
            offset, height, error = column - int64(u) + behind, 1.0, 0.0
            if most <= least or not 0 <= offset < band:
                continue
            if columns > 1:
                entry = int64((u - np.floor(u)) * steps) * band + offset
                height, error = simd.item(heights, entry), simd.item(errors, entry)
                low, high = low_nodes + (column - u), high_nodes + (column - u)
                _keep(factors, 0, simd.exp2(low * low * sharpness), simd.exp2(high * high * sharpness))
                low, high = _mix(_eight(factors, 0), to_powers, 0)
                _keep(factors, 0, low, high)
            shares = _eight(factors, 0)
            for row in range(column_starts[column], column_starts[column + 1]):
                cell = simd.item(cells, row) - column * length
                if int64(least) <= cell < int64(most):
                    low, high = simd.load(moments, row * size), simd.load(moments, row * size + 4)
                    if columns > 1:
                        low, high = _mix(shares, moments, row * size)
                    at, mass = cut * length + cell, simd.item(moments, row * size)
                    _keep(line, ORDER * at, low + simd.load(line, ORDER * at), high + simd.load(line, ORDER * at + 4))
                    simd.put(line_heights, at, simd.item(line_heights, at) + mass * height)
                    simd.put(line_errors, at, simd.item(line_errors, at) + mass * error)

    for cut in range(len(cuts) - 1):
        least, most, base = simd.item(ranges, 2 * cut), simd.item(ranges, 2 * cut + 1), cut * length
        if most <= least:
            continue
        for cell in range(base + int64(least), base + int64(most)):
            if simd.item(line_heights, cell):
                low, high = _mix(_eight(line, ORDER * cell), to_nodes, 0)
                _keep(line, ORDER * cell, low, high)
        for target in range(cuts[cut], cuts[cut + 1]):
            v = simd.item(places, count + target)
            if not behind <= v < length - behind:
                continue
            first, entry = int64(v) - behind, int64((v - np.floor(v)) * steps) * band
            ours = theirs = simd.splat(line, 0.0)
            for offset in range(0, band, 4):
                ours += simd.load(line_heights, base + first + offset) * simd.load(errors, entry + offset)
                theirs += simd.load(line_errors, base + first + offset) * simd.load(heights, entry + offset)
            bound = simd.total(ours + theirs)
            simd.put(found, count + target, bound)
            if not bound:
                continue
            # From one cell to the next, the Gaussian is multiplied by a ratio, and that ratio by a constant.
            low, high = low_nodes + (first - v), high_nodes + (first - v)
            low_ratio, high_ratio = simd.exp2((low + low + 1.0) * sharpness), simd.exp2((high + high + 1.0) * sharpness)
            low, high = simd.exp2(low * low * sharpness), simd.exp2(high * high * sharpness)
            low_sum = high_sum = simd.splat(line, 0.0)
            for at in range(ORDER * (base + first), ORDER * (base + first + band), ORDER):
                low_sum = simd.fma(low, simd.load(line, at), low_sum)
                high_sum = simd.fma(high, simd.load(line, at + 4), high_sum)
                low, high, low_ratio, high_ratio = (
                    low * low_ratio,
                    high * high_ratio,
                    low_ratio * decay,
                    high_ratio * decay,
                )
            simd.put(found, target, simd.total(low_sum + high_sum))
