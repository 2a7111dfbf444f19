"""Cut points and tiles into jobs for threads. The cuts depend on the data alone, so the bits of a result do too."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

import numpy as np

from gpufgt._cpu.machine import COSTS
from gpufgt._cpu.simd import aligned
from gpufgt._layouts.sums import Grid, Tiles

_POINTS_PER_JOB = 1 << 13
"""Fewer points than this are not worth waking a thread for."""


def new_patches(count: int, columns: int, grid: Grid, *, zeroed: bool = True) -> np.ndarray:
    shape = (count, columns, *grid.lattice.patch_shape)
    return aligned(prod(shape), grid.lattice.dtype, zeroed=zeroed).reshape(shape)


def even_cuts(total: int, most: int, work: float = 1) -> list[int]:
    """Equal pieces of at most `most`, and an even number of them if there is enough for two threads.

    `work` says how many of the quickest points one of these is worth.
    """
    count = 1 if total < 2 or total * work < 2 * _POINTS_PER_JOB else 2 * -(-total // (2 * most))
    return [total * i // count for i in range(count + 1)]


def tile_batches(tiles: Tiles, tile_load: float) -> tuple[list[slice], int, int]:
    """Runs of tiles that make one job each, and the most points and tiles in any. A tile fills `tile_load` of a job."""
    counts = tiles.counts
    load = counts / (8 * _POINTS_PER_JOB) + tile_load
    batch = (np.cumsum(load) - load).astype(np.int64)
    starts = np.flatnonzero(np.diff(batch, prepend=-1))
    batches = [slice(a, b) for a, b in pairwise([*starts.tolist(), len(counts)])]
    return batches, int(np.add.reduceat(counts, starts).max()), max(run.stop - run.start for run in batches)


def piece_limit(tiles: Tiles) -> int:
    return min(COSTS.piece_points, max(4 * _POINTS_PER_JOB, int(tiles.counts.sum()) // 4 + 1))


def patches_by_piece(
    tiles: Tiles, most: int, columns: int, grid: Grid, fill: Callable[[Tiles, np.ndarray], object], *, adds: bool = True
) -> np.ndarray:
    """One patch a tile: `fill` adds to, or writes, one for each piece of at most `most` points. Those are summed."""
    pieces, owner = tiles.split(most)
    patches = new_patches(len(owner), columns, grid, zeroed=adds)
    fill(pieces, patches)
    if pieces is tiles:
        return patches
    summed = new_patches(len(tiles.coords), columns, grid, zeroed=False)
    for tile, (start, stop) in enumerate(pairwise(np.searchsorted(owner, np.arange(len(summed) + 1)))):
        summed[tile] = patches[start:stop].sum(axis=0, dtype=np.float64) if stop > start + 1 else patches[start]
    return summed
