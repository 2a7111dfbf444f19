"""Move piles of points, in one pass."""

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen
from gpufgt._cpu.simd import load, splat, store, where_less
from gpufgt._layouts.sums import Moves
from gpufgt._threads import run_chunks

_ROWS = 8
"""So many rows make whole vectors of either float type, each lane of which keeps to one axis."""
_JOB_ROWS = 1 << 17


def move_piles(points: np.ndarray, moves: Moves, write: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    (count, dims), block = points.shape, _ROWS * points.shape[1]
    with np.errstate(over="ignore"):
        table = np.tile(moves.as_array(), _ROWS).astype(points.dtype)
    moved = np.empty(((count + -count % _ROWS) * write, dims), points.dtype)

    def move(given: np.ndarray, first: int) -> np.ndarray:
        found = np.full((2, block), -np.inf, points.dtype)
        _move(frozen(given), table, moved[first : first + len(given)], found)
        return found

    whole = count // _ROWS
    parts = run_chunks(lambda i, j: move(points[_ROWS * i : _ROWS * j], _ROWS * i), whole, _JOB_ROWS // _ROWS)
    if count % _ROWS:
        parts.append(move(np.resize(points[_ROWS * whole :], (_ROWS, dims)), _ROWS * whole))
    tops, intruders = np.max(parts, axis=0).reshape(2, _ROWS, dims).max(axis=1)
    return moved[:count], tops.astype(np.float64), bool(intruders.max() > 0)


@bare
def _move(points: np.ndarray, table: np.ndarray, moved: np.ndarray, found: np.ndarray) -> None:
    """`found` gets, lane by lane, the top and the largest gap of an intruder. An empty `moved` is not written."""
    block, nothing = table.shape[1], splat(points, -np.inf)
    for first in range(0, points.size, block):
        for lane in range(0, block, simd.lanes(points)):
            given, reach = load(points, first + lane), load(table, lane)
            floor, end, intruders = load(table, block + lane), load(table, 2 * block + lane), load(found, block + lane)
            result = where_less(floor, given, where_less(given, end, end, given), given)
            top, at = where_less(given, floor, given, nothing), 3 * block + lane
            while at < table.size:
                simd.short_loop()
                gap = given - load(table, at)
                gap = simd.maximum(gap, 0 - gap)
                result, top = (
                    where_less(gap, reach, load(table, at + block), result),
                    where_less(gap, reach, nothing, top),
                )
                intruders, at = simd.maximum(where_less(gap, reach, gap, nothing), intruders), at + 2 * block
            store(found, lane, simd.maximum(top, load(found, lane)))
            store(found, block + lane, intruders)
            if len(moved):
                store(moved, first + lane, result)
