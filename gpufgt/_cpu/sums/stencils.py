"""The loops over points that use a stencil: sources to a fine grid, and a fine grid to targets.

All work is in float64, and either float type may come and go. A loop is compiled for each width and dimension, which
unrolls it and halves its time. Those two numbers arrive as the lengths of tuples, which the compiler knows.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, inline, int64
from gpufgt._cpu.simd import aligned, fma, item, load, put, splat, store
from gpufgt._cpu.sums.floats import gather_either, put_either, row_words
from gpufgt._layouts.sums import Grid
from gpufgt._plan.stencil import PERIOD, Stencil

_RUN = 32
"""Points whose taps are made together."""
_TAPS = 3 * _RUN
"""A thread's room holds each point's place in its cell, axis by axis, and from here on their taps likewise."""
_AHEAD = 2 * _RUN
_SMALL_BLOCK = 1 << 14
_LANES = np.arange(4.0)
_SLACK = 1e-6
"""How many cells outside its grid rounding may leave a point."""


class Layout(NamedTuple):
    """Grids of one shape as the loops take them, with one thread's buffers."""

    strides: tuple[int, ...]
    """From a value to the next along each axis after x, and then to the next grid."""
    quads: tuple[int, ...]
    """Where each vector of a point's taps on one axis starts."""
    axes: np.ndarray
    """(dims, 4): a lattice step in the user's units, the cells in a unit, the last cell, and the stride."""
    taps: np.ndarray
    room: np.ndarray
    rows: np.ndarray
    """The rows of the run's points, and then where each first touches its grid, or -1 if it is outside."""

    @classmethod
    def of(cls, grid: Grid, stencil: Stencil, steps: tuple[int, ...]) -> "Layout":
        shape = stencil.grid_shape(steps)
        strides = [prod(shape[3 - axis :]) for axis in range(len(steps) + 1)]
        each = zip(grid.step.tolist(), steps, strides, strict=False)
        axes = [
            (step, stencil.cells / PERIOD / step, stencil.cells_over(count) - 1, apart) for step, count, apart in each
        ]
        room = aligned(_TAPS * (1 + stencil.width), np.dtype(np.float64), zeroed=False)
        quads = tuple(range(0, stencil.width, 4))
        return cls(tuple(strides[1:]), quads, np.array(axes), stencil.taps, room, np.empty(2 * _RUN, np.int32))


@inline
def _locate(
    doubles: np.ndarray,
    singles: np.ndarray,
    dims: int,
    origins: np.ndarray,
    block: int,
    axes: np.ndarray,
    room: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Find the cells of the points that `rows` lists, and their places in them."""
    for i in range(0, _RUN, 4):
        simd.short_loop()
        corner = farthest = splat(room, 0)
        for axis in range(dims):
            step, scale, last, apart = fours.items(axes, 4 * axis, 1)
            value = gather_either(doubles, singles, rows, i, dims, axis)
            place = fma(-item(origins, 3 * block + axis), step, value) * scale
            cell = simd.minimum(simd.maximum(simd.floor(place), 0), last)
            place = place - cell - 0.5
            store(room, axis * _RUN + i, place)
            corner = fma(cell, apart, corner)
            farthest = simd.where_less(place * place, 0.25 + _SLACK, farthest, 1)  # NaN is outside too.
        store(rows, _RUN + i, simd.where_less(farthest, 1, corner, -1))


@inline
def _fill_taps(dims: int, width: int, taps: np.ndarray, room: np.ndarray) -> None:
    for x in range(0, width, 4):
        for i in range(0, dims * _RUN, 4):
            simd.short_loop()
            u0, u1, u2, u3 = fours.items(room, i, 1)
            t0 = t1 = t2 = t3 = load(taps, x)
            for power in range(1, (width >> 1) + 3):
                term = load(taps, power * width + x)
                t0, t1, t2, t3 = fma(t0, u0, term), fma(t1, u1, term), fma(t2, u2, term), fma(t3, u3, term)
            fours.store(room, _TAPS + i * width + x, width, (t0, t1, t2, t3))


@inline
def _list_rows(order: np.ndarray, start: int, stop: int, rows: np.ndarray) -> int:
    """List a run's rows, the last repeated to fill it. Returns where in `order` a later run starts, or -1."""
    for i in range(0, _RUN, 4):
        store(rows, i, simd.minimum(load(_LANES, 0) + (start + i), stop - 1))
    for i in range(_RUN if len(order) else 0):
        put(rows, i, item(order, item(rows, i)))
    return start + _AHEAD if start + _AHEAD + _RUN <= len(order) else -1


@inline
def _fetch(grids: np.ndarray, block: int, size: int) -> None:
    """Fetch a small block's grids in order, which is quicker than waiting for each line when a point needs it."""
    for at in range(block * size, (block + 1) * size if size <= _SMALL_BLOCK else 0, 8):
        simd.prefetch(grids, at)


@bare
def spread(
    doubles: np.ndarray,
    singles: np.ndarray,
    double_weights: np.ndarray,
    single_weights: np.ndarray,
    weight_stride: int,
    scales: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    origins: np.ndarray,
    strides: tuple[int, ...],
    quads: tuple[int, ...],
    axes: np.ndarray,
    taps: np.ndarray,
    room: np.ndarray,
    rows: np.ndarray,
    grids: np.ndarray,
    outside: np.ndarray,
) -> int:
    """Add the sources `order[starts[i] : stops[i]]` to the grids of block i, one for each column.

    An empty `order` stands for 0, 1, 2, ... Returns how many sources lie in no cell, and lists them in `outside`.
    """
    dims, width, columns, strays = len(strides), 4 * len(quads), len(scales), 0
    row, plane, size = strides[0], strides[dims >> 1], strides[-1]
    point_words, weight_words = row_words(doubles, dims), row_words(double_weights, weight_stride)
    for block in range(len(starts)):
        start, stop = item(starts, block), item(stops, block)
        _fetch(grids, block, columns * size)
        while start < stop:
            count = stop - start if stop - start < _RUN else _RUN
            ahead = _list_rows(order, start, stop, rows)
            _locate(doubles, singles, dims, origins, block, axes, room, rows)
            _fill_taps(dims, width, taps, room)
            for column in range(columns):
                first, scale = (block * columns + column) * size, item(scales, column)
                for i in range(count):
                    simd.short_loop()
                    if ahead >= 0:  # One point at a time, so that the wait for memory overlaps the work.
                        simd.prefetch_row(singles, item(order, ahead + i), point_words)
                        simd.prefetch(single_weights, item(order, ahead + i) * weight_words)
                    corner, at = int64(item(rows, _RUN + i)), item(rows, i) * weight_stride + column
                    if corner < 0:
                        put(outside, strays, item(rows, i))
                        strays += column == columns - 1
                        continue
                    weight = scale * (item(double_weights, at) if len(double_weights) else item(single_weights, at))
                    xs, corner = simd.opaque(_TAPS + i * width), corner + first
                    for x in range(0, width if dims == 1 else 0, 4):
                        store(grids, corner + x, fma(load(room, xs + x), weight, load(grids, corner + x)))
                    for y in range(0, width if dims > 1 else 0, 4):
                        along_y, at = fours.items(room, xs + _RUN * width + y, 1), simd.opaque(corner + y * row)
                        for z in range(width if dims > 2 else 1):
                            along_z = splat(room, weight) * (item(room, xs + 2 * _RUN * width + z) if dims > 2 else 1)
                            for x in range(0, width, 4):
                                along_xz, sums = load(room, xs + x) * along_z, fours.load(grids, at + x, row)
                                fours.store(grids, at + x, row, fours.add_products(sums, along_y, along_xz))
                            at = simd.opaque(at + plane)
            start += count
    return strays


@bare
def read(
    doubles: np.ndarray,
    singles: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    origins: np.ndarray,
    strides: tuple[int, ...],
    quads: tuple[int, ...],
    axes: np.ndarray,
    taps: np.ndarray,
    room: np.ndarray,
    rows: np.ndarray,
    grids: np.ndarray,
    factors: np.ndarray,
    floors: np.ndarray,
    double_values: np.ndarray,
    single_values: np.ndarray,
    outside: np.ndarray,
) -> int:
    """Write the results of the targets of block i from its grids, one for each output. As in `spread`."""
    dims, width, outputs, strays = len(strides), 4 * len(quads), len(factors), 0
    row, plane, size = strides[0], strides[dims >> 1], strides[-1]
    point_words, value_words = row_words(doubles, dims), row_words(double_values, outputs)
    for block in range(len(starts)):
        start, stop = item(starts, block), item(stops, block)
        _fetch(grids, block, outputs * size)
        while start < stop:
            count = stop - start if stop - start < _RUN else _RUN
            ahead = _list_rows(order, start, stop, rows)
            _locate(doubles, singles, dims, origins, block, axes, room, rows)
            _fill_taps(dims, width, taps, room)
            for output in range(outputs):
                first = (block * outputs + output) * size
                factor, floor = item(factors, output), item(floors, output)
                for i in range(count):
                    simd.short_loop()
                    if ahead >= 0:
                        simd.prefetch_row(singles, item(order, ahead + i), point_words)
                        simd.prefetch(single_values, item(order, ahead + i) * value_words)
                    corner = int64(item(rows, _RUN + i))
                    if corner < 0:
                        put(outside, strays, item(rows, i))
                        strays += output == outputs - 1
                        continue
                    xs, corner, total = simd.opaque(_TAPS + i * width), corner + first, splat(room, -0.0)
                    for x in range(0, width, 4):
                        along_yz = splat(room, -0.0) if dims > 1 else load(grids, corner + x)
                        for y in range(0, width if dims > 1 else 0, 4):
                            at = simd.opaque(corner + y * row + x)
                            sums = fours.zeros(room) if dims > 2 else fours.load(grids, at, row)
                            for z in range(width if dims > 2 else 0):
                                along_z = splat(room, item(room, xs + 2 * _RUN * width + z))
                                sums = fours.add_products(sums, fours.load(grids, at, row), along_z)
                                at = simd.opaque(at + plane)
                            along_yz += fours.dot(sums, fours.items(room, xs + _RUN * width + y, 1))
                        total = fma(along_yz, load(room, xs + x), total)
                    value, at = simd.total(total) * factor, item(rows, i) * outputs + output
                    put_either(double_values, single_values, at, value if value > floor else floor)
            start += count
    return strays
