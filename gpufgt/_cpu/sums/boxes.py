"""The loops over the points of each box: sources to moments, and Taylor coefficients to targets.

Vectors run across points. A table has one row of `series.terms` for each box and column.
"""

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, inline, int64
from gpufgt._cpu.simd import aligned, fma, item, load, put, splat, store
from gpufgt._cpu.sums.floats import gather_either, put_either, row_words
from gpufgt._plan.series import Series

_RUN_VECTORS = 16
"""Points go through in runs of this many vectors, so that their polynomials stay in the first-level cache."""
RUN_BYTES = 32 * _RUN_VECTORS
_LANE_NUMBERS = np.arange(4.0)


def basis_buffer(series: Series) -> np.ndarray:
    """Room for one run: three coordinates, its weights or sums, then the polynomials of x, y and z by order."""
    rows, dtype = 4 + sum(series.orders) + 1, series.lattice.dtype
    return aligned(rows * RUN_BYTES // dtype.itemsize, dtype)


@inline
def locate(
    doubles: np.ndarray,
    singles: np.ndarray,
    dims: int,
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
    """Put a run's coordinates, from -1 to 1 across its box, in the first rows of `basis`.

    With no `origins`, `doubles` holds those coordinates already, in sorted order, one axis after another.
    """
    run = _RUN_VECTORS * simd.lanes(basis)
    if not len(origins):
        for axis in range(dims):
            for i in range(0, length, 4):
                store(basis, axis * run + i, load(doubles, axis * (len(doubles) // dims) + start + i))
        return
    tile = box
    for _ in range(dims):
        tile //= per_side
    for axis in range(dims):
        centre, box = 2 * (box % per_side) + 1, box // per_side
        origin, size = splat(step, -item(origins, 3 * tile + axis)), item(step, axis)
        scale = 2 / (size * box_steps)
        for i in range(0, length, 4):
            offset = fma(origin, size, gather_either(doubles, singles, order, start + i, dims, axis))
            # Lanes past the end of the box hold other boxes' points, which must stay harmless.
            store(basis, axis * run + i, simd.minimum(simd.maximum(fma(offset, scale, -centre), -1.01), 1.01))


@inline
def _chebyshev(basis: np.ndarray, coordinates: int, first: int, stop: int, length: int, weights: int) -> None:
    """Fill the rows from `first` to `stop`, and one more if that is odd, with T_0, T_1, ... of `coordinates`.

    All four are offsets into `basis`. Unless `weights` is 0, the polynomials are multiplied by that row.
    """
    width = simd.lanes(basis)
    run = _RUN_VECTORS * width
    for i in range(0, length, width):
        place = load(basis, coordinates + i)
        even = load(basis, weights + i) if weights else splat(basis, 1)
        odd, twice, at = even * place, place + place, first + i
        while True:
            store(basis, at, even)
            store(basis, at + run, odd)
            at += 2 * run
            if at >= stop:
                break
            even = twice * odd - even
            odd = twice * even - odd


@bare
def moments(
    dims: int,
    doubles: np.ndarray,
    singles: np.ndarray,
    double_weights: np.ndarray,
    single_weights: np.ndarray,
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
    width, columns, terms = simd.lanes(basis), len(scales), 8 * len(blocks)
    point_words, weight_words = (
        row_words(doubles, dims if len(origins) else 0),
        row_words(double_weights, weight_stride),
    )
    run, size, spare = _RUN_VECTORS * width, columns * terms, len(table) - columns * terms
    first_x, first_y, first_z = 4 * run, (4 + orders[0]) * run, (4 + orders[0] + orders[1]) * run
    end, unweighted = first_z + orders[2] * run, 0 * run
    for box in range(len(starts) - 1):
        start, stop = int64(item(starts, box)), item(starts, box + 1)
        if start == stop:
            continue
        # A long box is totalled apart first, so that no sum grows by thousands of small steps.
        is_long = stop - start > 16 * run
        row, keep = spare if is_long else box * size, item(used, box) != 0 and not is_long
        while start < stop:
            count = stop - start if stop - start < run else run
            length = (count + width - 1) & -width
            # Later points are fetched a few with each block, so that the wait for memory overlaps the work.
            ahead, fetched, due = start + run, start + run + count, 0
            locate(doubles, singles, dims, order, start, length, box, origins, step, box_steps, per_side, basis)
            _chebyshev(basis, 0 * run, first_x, first_y, length, unweighted)
            _chebyshev(basis, run, first_y, first_z, length, unweighted)
            for column in range(columns):
                for i in range(0, length, 4):
                    weight = gather_either(double_weights, single_weights, order, start + i, weight_stride, column)
                    weight = weight * item(scales, column)
                    store(basis, 3 * run + i, simd.where_less(load(_LANE_NUMBERS, 0), count - i, weight, 0))
                _chebyshev(basis, 2 * run, first_z, end, length, 3 * run)
                for block in range(len(blocks)):
                    a, b, c = (item(blocks, 3 * block), item(blocks, 3 * block + 1), item(blocks, 3 * block + 2))
                    x, y, z = first_x + a * run, first_y + b * run, first_z + c * run
                    even = odd = fours.zeros(basis)
                    due += count
                    while due > 0 and ahead < fetched:
                        simd.prefetch_row(singles, item(order, ahead), point_words)
                        simd.prefetch_row(single_weights, item(order, ahead), weight_words)
                        ahead, due = ahead + 1, due - len(blocks)
                    i = 0
                    while i < length:
                        simd.short_loop()
                        along_x, along_z = fours.load(basis, x + i, run), load(basis, z + i)
                        even = fours.add_products(even, along_x, along_z * load(basis, y + i))
                        odd = fours.add_products(odd, along_x, along_z * load(basis, y + run + i))
                        i += width
                    at = row + column * terms + 8 * block
                    lower, upper = simd.totals(*even), simd.totals(*odd)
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
    dims: int,
    doubles: np.ndarray,
    singles: np.ndarray,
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
    double_values: np.ndarray,
    single_values: np.ndarray,
) -> None:
    """Write each box's polynomials at its points to their rows of the values."""
    width, outputs, terms = simd.lanes(basis), len(factors), 8 * len(blocks)
    point_words, value_words = row_words(doubles, dims if len(origins) else 0), row_words(double_values, outputs)
    run = _RUN_VECTORS * width
    first_x, first_y, first_z = 4 * run, (4 + orders[0]) * run, (4 + orders[0] + orders[1]) * run
    end, unweighted = first_z + orders[2] * run, 0 * run
    for box in range(len(starts) - 1):
        start, stop = int64(item(starts, box)), item(starts, box + 1)
        while start < stop:
            count = stop - start if stop - start < run else run
            length = (count + width - 1) & -width
            ahead, fetched, due = start + run, start + run + count, 0
            locate(doubles, singles, dims, order, start, length, box, origins, step, box_steps, per_side, basis)
            _chebyshev(basis, 0 * run, first_x, first_y, length, unweighted)
            _chebyshev(basis, run, first_y, first_z, length, unweighted)
            _chebyshev(basis, 2 * run, first_z, end, length, unweighted)
            for output in range(outputs):
                for i in range(0, length, width):
                    store(basis, 3 * run + i, splat(basis, 0))
                # The small, high orders go first, so that they are not rounded against the total.
                for block in range(len(blocks) - 1, -1, -1):
                    a, b, c = (item(blocks, 3 * block), item(blocks, 3 * block + 1), item(blocks, 3 * block + 2))
                    x, y, z = first_x + a * run, first_y + b * run, first_z + c * run
                    at = (box * outputs + output) * terms + 8 * block
                    even, odd = fours.items(table, at, 1), fours.items(table, at + 4, 1)
                    due += count
                    while due > 0 and ahead < fetched:
                        simd.prefetch_row(singles, item(order, ahead), point_words)
                        simd.prefetch_row(single_values, item(order, ahead), value_words)
                        ahead, due = ahead + 1, due - len(blocks)
                    i = 0
                    while i < length:
                        simd.short_loop()
                        along_x = fours.load(basis, x + i, run)
                        both = fours.dot(along_x, odd) * load(basis, y + run + i)
                        both = fma(fours.dot(along_x, even), load(basis, y + i), both)
                        store(basis, 3 * run + i, fma(both, load(basis, z + i), load(basis, 3 * run + i)))
                        i += width
                factor, floor = item(factors, output), item(floors, output)
                for i in range(count):
                    value = item(basis, 3 * run + i) * factor
                    at = item(order, start + i) * outputs + output
                    put_either(double_values, single_values, at, value if value > floor else floor)
            start += count
