"""Move piles of points, in one pass: kernels/sums/piles.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, current_card, kernel, launch
from gpufgt._layouts.sums import THREADS, Moves


def move_piles(points: Array, moves: Moves, write: bool) -> tuple[Array, np.ndarray, bool]:
    count, dims = points.shape
    blocks = min(blocks_for(count, 4 * THREADS), 8 * current_card().multiprocessors)
    with np.errstate(over="ignore"):
        table = cupy.asarray(moves.as_array().astype(points.dtype))
    moved, found = cupy.empty_like(points) if write else None, cupy.empty((blocks, 2, dims), points.dtype)
    function = kernel("sums/piles", "move_piles", points.dtype, dims)
    launch(function, blocks, THREADS, points, count, table, len(moves.values), moved, found)
    tops, intruders = found.get().max(axis=0)
    return moved, tops.astype(np.float64), bool(intruders.max() > 0)
