"""Sparse points beside dense ones skip the boxes: each writes to the lattice, or reads from it, by itself."""

from math import prod

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda import translate
from gpufgt._cuda.columns import finish_arguments, weight_arguments
from gpufgt._cuda.expansion import batches
from gpufgt._cuda.partition import tile_runs
from gpufgt._cuda.runtime import blocks_for, kernel, launch, multiprocessor_count
from gpufgt._plan.layout import Grid, Neighbourhood, Output, Tiles, Weights

_THREADS = 256
_FEWEST_PIECE_POINTS = 256


def _geometry(grid: Grid, tiles: Tiles) -> tuple[Array, list[float], list[int]]:
    """The origins, lengths and sizes that single.cu takes."""
    lattice = grid.lattice
    return (
        cupy.asarray(grid.origins(tiles.coords), order="C"),
        [*grid.step, lattice.spacing, lattice.height],
        [*lattice.patch_shape, lattice.steps, lattice.pad],
    )


def spread(points: Array, weights: Weights, grid: Grid, tiles: Tiles) -> Array:
    """The patch of each tile, source by source."""
    lattice, count = grid.lattice, len(tiles.coords)
    shape, (planes, rows, length) = (weights.columns, *lattice.patch_shape), lattice.patch_shape
    parts = blocks_for(rows * length // 4, _THREADS)
    # Crowded tiles are cut into just enough pieces to fill the card, which also bounds their memory.
    wanted = blocks_for(16 * multiprocessor_count(), weights.columns * parts * planes)
    pieces, owner = tiles.split(max(_FEWEST_PIECE_POINTS, blocks_for(int(tiles.counts.sum()), wanted)))
    patches = cupy.empty((len(owner), *shape), lattice.dtype)
    launch(
        kernel("single", "spread", lattice.dtype, lattice.dims, points.dtype, weights.values.dtype),
        (len(owner) * weights.columns, parts, planes),
        _THREADS,
        *(points, *weight_arguments(weights), pieces.order),
        *cupy.asarray(np.array([pieces.starts, pieces.stops], np.int32)),
        *(*_geometry(grid, pieces), patches),
    )
    if pieces is tiles:
        return patches
    summed = cupy.empty((count, *shape), lattice.dtype)
    edges = cupy.asarray(np.searchsorted(owner, np.arange(count + 1)), np.int32)
    adder = kernel("single", "sum_pieces", lattice.dtype)
    launch(adder, blocks_for(summed.size, _THREADS), _THREADS, patches, edges, count, prod(shape), summed)
    return summed


def read(around: Neighbourhood, points: Array, grid: Grid, tiles: Tiles, output: Output) -> None:
    """Add the lattice's value at each target in `tiles` to its result."""
    lattice, outputs = grid.lattice, len(output.factors)
    columns, finish = outputs // output.variants, finish_arguments(output)
    reader = kernel("single", "read_lattice", lattice.dtype, lattice.dims, points.dtype, output.values.dtype)
    for run in batches(len(tiles.coords), columns * prod(lattice.patch_shape) * lattice.dtype.itemsize):
        chosen = tiles.select(run)
        launch(
            reader,
            blocks_for(32 * int(chosen.counts.sum()), _THREADS),
            _THREADS,
            *(points, *tile_runs(chosen), *_geometry(grid, chosen)),
            *(translate.gather(around, run, lattice, columns), output.variants, outputs, *finish, output.values),
        )
