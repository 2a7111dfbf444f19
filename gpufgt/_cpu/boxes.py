"""The loops over the points of each box: sources to moments, and Taylor coefficients to targets.

Vectors run across points. A table has one row of `series.terms` for each box and column.
"""

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, inline
from gpufgt._cpu.simd import aligned, fma, item, load, put, splat, store
from gpufgt._plan.series import Series

_RUN_VECTORS = 16
"""Points go through in runs of this many vectors, so that their polynomials stay in the first-level cache."""
_RUN_BYTES = 32 * _RUN_VECTORS
_AHEAD = 32
_LANE_NUMBERS = np.arange(4.0)


def basis_buffer(series: Series) -> np.ndarray:
    """Room for one run: three coordinates, its weights or sums, then the polynomials of x, y and z by order."""
    rows, dtype = 4 + sum(series.orders) + 1, series.lattice.dtype
    return aligned(rows * _RUN_BYTES // dtype.itemsize, dtype)


@inline
def _locate(
    points: np.ndarray,
    order: np.ndarray,
    start: int,
    length: int,
    box: int,
    origins: np.ndarray,
    step: np.ndarray,
    box_steps: int,
    per_side: int,
    basis: np.ndarray,
) -> None:
    """Put a run's coordinates, from -1 to 1 across its box, in the first rows of `basis`."""
    dims, run = points.shape[1], _RUN_VECTORS * simd.lanes(basis)
    tile = box
    for _ in range(dims):
        tile //= per_side
    for axis in range(dims):
        centre, box = 2 * (box % per_side) + 1, box // per_side
        origin, size = splat(step, -item(origins, 3 * tile + axis)), item(step, axis)
        scale = 2 / (size * box_steps)
        for i in range(0, length, 4):
            offset = fma(origin, size, simd.gather(points, order, start + i, dims, axis))
            # Lanes past the end of the box hold other boxes' points, which must stay harmless.
            store(basis, axis * run + i, simd.minimum(simd.maximum(fma(offset, scale, -centre), -1.01), 1.01))


@inline
def _chebyshev(
    basis: np.ndarray, axis: int, first_row: int, orders: int, length: int, weighted: bool
) -> None:
    """Fill an even number of rows, at least `orders`, with T_0, T_1, ... of one coordinate."""
    width = simd.lanes(basis)
    run = _RUN_VECTORS * width
    for i in range(0, length, width):
        place = load(basis, axis * run + i)
        even = load(basis, 3 * run + i) if weighted else splat(basis, 1)
        odd, twice = even * place, place + place
        at, end = first_row * run + i, (first_row + orders) * run
        while True:
            store(basis, at, even)
            store(basis, at + run, odd)
            at += 2 * run
            if at >= end:
                break
            even = twice * odd - even
            odd = twice * even - odd


@bare
def moments(
    points: np.ndarray,
    weights: np.ndarray,
    weight_stride: int,
    scales: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    step: np.ndarray,
    box_steps: int,
    per_side: int,
    blocks: np.ndarray,
    orders: tuple[int, int, int],
    basis: np.ndarray,
    table: np.ndarray,
    used: np.ndarray,
) -> None:
    """Add each box's sums of `w T_a(x) T_b(y) T_c(z)` to the float64 `table`, whose last box is spare.

    Rows of boxes that are not yet marked in `used` may hold anything.
    """
    width, columns, terms, dims = simd.lanes(basis), len(scales), 8 * len(blocks), points.shape[1]
    run, size, spare = _RUN_VECTORS * width, columns * terms, len(table) - columns * terms
    first_y, first_z = 4 + orders[0], 4 + orders[0] + orders[1]
    zero = splat(basis, 0)
    for box in range(len(starts) - 1):
        start, stop = np.int64(item(starts, box)), item(starts, box + 1)
        if start == stop:
            continue
        # A long box is totalled apart first, so that no sum grows by thousands of small steps.
        is_long = stop - start > 16 * run
        row, keep = spare if is_long else box * size, item(used, box) != 0 and not is_long
        while start < stop:
            count = stop - start if stop - start < run else run
            length = (count + width - 1) & -width
            for i in range(start + _AHEAD, start + _AHEAD + count):
                simd.prefetch_row(points, item(order, i), dims)
                simd.prefetch_row(weights, item(order, i), weight_stride)
            _locate(points, order, start, length, box, origins, step, box_steps, per_side, basis)
            _chebyshev(basis, 0, 4, orders[0], length, False)
            _chebyshev(basis, 1, first_y, orders[1], length, False)
            for column in range(columns):
                for i in range(0, length, 4):
                    weight = simd.gather(weights, order, start + i, weight_stride, column) * item(
                        scales, column
                    )
                    store(basis, 3 * run + i, simd.where_less(load(_LANE_NUMBERS, 0), count - i, weight, 0))
                _chebyshev(basis, 2, first_z, orders[2], length, True)
                for block in range(len(blocks)):
                    x = (4 + item(blocks, 3 * block)) * run
                    y = (first_y + item(blocks, 3 * block + 1)) * run
                    z = (first_z + item(blocks, 3 * block + 2)) * run
                    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
                    i = 0
                    while i < length:
                        weight_z = load(basis, z + i)
                        a, b = weight_z * load(basis, y + i), weight_z * load(basis, y + run + i)
                        x0, x1 = load(basis, x + i), load(basis, x + run + i)
                        x2, x3 = load(basis, x + 2 * run + i), load(basis, x + 3 * run + i)
                        a0, a1, a2, a3 = fma(a, x0, a0), fma(a, x1, a1), fma(a, x2, a2), fma(a, x3, a3)
                        b0, b1, b2, b3 = fma(b, x0, b0), fma(b, x1, b1), fma(b, x2, b2), fma(b, x3, b3)
                        i += width
                    at = row + column * terms + 8 * block
                    lower, upper = simd.totals(a0, a1, a2, a3), simd.totals(b0, b1, b2, b3)
                    if keep:
                        lower, upper = lower + load(table, at), upper + load(table, at + 4)
                    store(table, at, lower)
                    store(table, at + 4, upper)
            start += count
            keep = True
        if is_long:
            for i in range(0, size, 4):
                before = load(table, box * size + i) if item(used, box) else splat(table, 0)
                store(table, box * size + i, before + load(table, spare + i))
        put(used, box, 1)


@bare
def evaluate(
    points: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    step: np.ndarray,
    box_steps: int,
    per_side: int,
    blocks: np.ndarray,
    orders: tuple[int, int, int],
    basis: np.ndarray,
    table: np.ndarray,
    factors: np.ndarray,
    floors: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write each box's polynomials at its points to their rows of `values`."""
    width, outputs, terms, dims = simd.lanes(basis), len(factors), 8 * len(blocks), points.shape[1]
    run = _RUN_VECTORS * width
    first_y, first_z = 4 + orders[0], 4 + orders[0] + orders[1]
    for box in range(len(starts) - 1):
        start, stop = np.int64(item(starts, box)), item(starts, box + 1)
        while start < stop:
            count = stop - start if stop - start < run else run
            length = (count + width - 1) & -width
            for i in range(start + _AHEAD, start + _AHEAD + count):
                simd.prefetch_row(points, item(order, i), dims)
                simd.prefetch_row(values, item(order, i), outputs)
            _locate(points, order, start, length, box, origins, step, box_steps, per_side, basis)
            _chebyshev(basis, 0, 4, orders[0], length, False)
            _chebyshev(basis, 1, first_y, orders[1], length, False)
            _chebyshev(basis, 2, first_z, orders[2], length, False)
            for output in range(outputs):
                for i in range(0, length, width):
                    store(basis, 3 * run + i, splat(basis, 0))
                # The small, high orders go first, so that they are not rounded against the total.
                for block in range(len(blocks) - 1, -1, -1):
                    x = (4 + item(blocks, 3 * block)) * run
                    y = (first_y + item(blocks, 3 * block + 1)) * run
                    z = (first_z + item(blocks, 3 * block + 2)) * run
                    at = (box * outputs + output) * terms + 8 * block
                    a0, a1, a2, a3 = (
                        item(table, at),
                        item(table, at + 1),
                        item(table, at + 2),
                        item(table, at + 3),
                    )
                    at += 4
                    b0, b1, b2, b3 = (
                        item(table, at),
                        item(table, at + 1),
                        item(table, at + 2),
                        item(table, at + 3),
                    )
                    i = 0
                    while i < length:
                        x0, x1 = load(basis, x + i), load(basis, x + run + i)
                        x2, x3 = load(basis, x + 2 * run + i), load(basis, x + 3 * run + i)
                        a = fma(x0, a0, fma(x1, a1, fma(x2, a2, x3 * a3)))
                        b = fma(x0, b0, fma(x1, b1, fma(x2, b2, x3 * b3)))
                        both = fma(a, load(basis, y + i), b * load(basis, y + run + i))
                        store(basis, 3 * run + i, fma(both, load(basis, z + i), load(basis, 3 * run + i)))
                        i += width
                factor, floor = item(factors, output), item(floors, output)
                for i in range(count):
                    value = item(basis, 3 * run + i) * factor
                    put(values, item(order, start + i) * outputs + output, value if value > floor else floor)
            start += count
