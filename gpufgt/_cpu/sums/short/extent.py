"""The exact extent of a few points, which also shows whether they are finite."""

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare
from gpufgt._cpu.simd import item, load, put, splat, store


def column_ranges(array: np.ndarray) -> list[list[float]]:
    """The least and the greatest of each column of a frozen float64 array, or nothing if a value is not finite."""
    ends = np.empty((array.shape[1] + 4, 2))
    return ends.tolist()[4:] if _find_ends(array, ends) else []


@bare
def _find_ends(array: np.ndarray, ends: np.ndarray) -> bool:
    """After room for two vectors, `ends` gets each column's low and high. Returns whether all values are finite."""
    count, columns = array.shape
    whole, flaws = (count & -4) * columns, splat(ends, 0)
    for column in range(columns):
        put(ends, 8 + 2 * column, np.inf)
        put(ends, 9 + 2 * column, -np.inf)
    # Four rows make `columns` vectors, and each lane of each of those keeps to one column.
    for first in range(0, 4 * columns, 4):
        lows, highs = splat(ends, np.inf), splat(ends, -np.inf)
        for at in range(first, whole, 4 * columns):
            simd.short_loop()
            values = load(array, at)
            lows, highs, flaws = simd.minimum(values, lows), simd.maximum(values, highs), flaws + values * 0
        store(ends, 0, lows)
        store(ends, 4, highs)
        for lane in range(4):
            simd.short_loop()
            at, low, high = 8 + 2 * ((first + lane) % columns), item(ends, lane), item(ends, 4 + lane)
            if whole + first + lane < count * columns:  # one of the rows that are left over
                value = item(array, whole + first + lane)
                low, high, flaws = min(low, value), max(high, value), flaws + value * 0
            put(ends, at, min(low, item(ends, at)))
            put(ends, at + 1, max(high, item(ends, at + 1)))
    return simd.total(flaws) == 0
