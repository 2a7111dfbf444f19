"""Run the stencils and their filters over threads. `StencilLoops` in `_layouts/sums.py` describes each function."""

from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from gpufgt._cpu.recycling import allocate
from gpufgt._cpu.simd import aligned
from gpufgt._cpu.sums import bricks, filters, stencils, translate
from gpufgt._cpu.sums.floats import as_points, as_results, as_sources
from gpufgt._cpu.sums.jobs import even_cuts, new_patches, patches_by_piece, piece_limit, tile_batches
from gpufgt._cpu.sums.partition import IN_ORDER, BoxSorter
from gpufgt._layouts.sums import Brick, Grid, Neighbourhood, Output, Patches, Tiles, Weights, Window
from gpufgt._plan.fine_grids import sorting_steps, source_shares
from gpufgt._plan.stencil import Stencil
from gpufgt._threads import run_jobs

_DOUBLE = np.dtype(np.float64)
_BATCH_VALUES = 1 << 18
_CHUNK_POINTS = 1 << 17
_FIRST = np.zeros(1, np.int64)


def _room(shape: tuple[int, ...], *, zeroed: bool) -> np.ndarray:
    return aligned(prod(shape), _DOUBLE, zeroed=zeroed).reshape(shape)


class _Worker:
    """One thread's buffers, for grids over blocks of `steps`. Points are sorted if those would overflow the cache."""

    def __init__(self, grid: Grid, stencil: Stencil, steps: tuple[int, ...], most_points: int, most_tiles: int) -> None:
        self._grid, self._layout = grid, stencils.Layout.of(grid, stencil, steps)
        self._box_steps = sorting_steps(stencil, steps, most_points / most_tiles)
        self._sorter = BoxSorter(grid, self._box_steps, most_points, most_tiles) if self._box_steps else None
        self._outside = allocate(most_points + 1, np.int32)

    def in_window(self, points: np.ndarray, window: Window) -> tuple[Any, ...]:
        """The arguments of the loops that say where the points and their grid are."""
        corner = self._grid.origins(np.array([window.low]))
        order = self._sorter.in_window(points, window, corner)[0].order if self._sorter else IN_ORDER
        return order, _FIRST, np.array([len(points)]), corner + window.offsets, *self._layout

    def in_tiles(self, tiles: Tiles) -> tuple[Any, ...]:
        order, starts, stops = tiles.order, tiles.starts, tiles.stops
        if self._sorter:
            order, stops = self._sorter.in_tiles(tiles).order, np.cumsum(tiles.counts)
            starts = stops - tiles.counts
        return order, starts, stops, self._grid.origins(tiles.coords), *self._layout

    def spread(self, sources: tuple[Any, ...], where: tuple[Any, ...], grids: np.ndarray) -> np.ndarray:
        """Returns the rows outside the grid, until the next call. The layout holds the dimensions already."""
        given: tuple[Any, ...] = (*sources[1:], *where, grids.ravel(), self._outside)
        return self._outside[: stencils.spread(*given)]

    def read(
        self, points: np.ndarray, where: tuple[Any, ...], grids: np.ndarray, results: tuple[Any, ...]
    ) -> np.ndarray:
        """Likewise."""
        given: tuple[Any, ...] = (*as_points(points)[1:], *where, grids, *results, self._outside)
        return self._outside[: stencils.read(*given)]


def expand_window(
    points: np.ndarray, weights: Weights, grid: Grid, stencil: Stencil, window: Window
) -> tuple[Patches, np.ndarray]:
    steps, shape = window.steps, (weights.columns, *stencil.grid_shape(window.steps))
    shares = source_shares(stencil, len(points), prod(shape))
    each = -(-len(points) // (shares * _CHUNK_POINTS))
    cuts = [len(points) * i // (shares * each) for i in range(shares * each + 1)]

    def expand_share(share: int, worker: _Worker) -> tuple[np.ndarray, np.ndarray]:
        grids, outside = _room(shape, zeroed=True), []
        for start, stop in pairwise(cuts[share * each : (share + 1) * each + 1]):
            where = worker.in_window(points[start:stop], window)
            outside.append(start + worker.spread(as_sources(points, weights, slice(start, stop)), where, grids))
        lattice = _room((1, weights.columns, *grid.lattice.shape_over(steps)), zeroed=False)
        filters.to_lattice(grids, stencil, steps, lattice)
        return lattice, np.concatenate(outside)

    results = run_jobs(expand_share, shares, partial(_Worker, grid, stencil, steps, cuts[1] + 1, window.count))
    brick = Brick(results[0][0], window, window.offsets)
    for more, _ in results[1:]:
        np.add(brick.values, more, out=brick.values)
    outside = np.concatenate([rows for _, rows in results])
    return Patches(window.coords, partial(bricks.cut, brick, grid), brick), outside


def evaluate_window(
    groups: list[Patches], points: np.ndarray, grid: Grid, stencil: Stencil, window: Window, output: Output
) -> np.ndarray:
    return read_window(refine_window(groups, grid, stencil, window, output), points, grid, stencil, window, output)


def refine_window(groups: list[Patches], grid: Grid, stencil: Stencil, window: Window, output: Output) -> np.ndarray:
    steps, outputs = window.steps, len(output.factors)
    brick = groups[0].brick if len(groups) == 1 else None
    if brick is None or brick.window != window:
        values = _room((1, outputs // output.variants, *grid.lattice.shape_over(steps)), zeroed=True)
        bricks.add_up(groups, grid.lattice, brick := Brick(values, window, window.offsets))
    grids = _room((outputs * prod(stencil.grid_shape(steps)),), zeroed=False)
    filters.to_grids(brick.values, stencil, steps, output.variants, grids, True)
    return grids


def read_window(
    grids: np.ndarray, points: np.ndarray, grid: Grid, stencil: Stencil, window: Window, output: Output
) -> np.ndarray:
    cuts = even_cuts(len(points), _CHUNK_POINTS, len(output.factors) * stencil.work)

    def evaluate_chunk(chunk: int, worker: _Worker) -> np.ndarray:
        rows = slice(*cuts[chunk : chunk + 2])
        where = worker.in_window(points[rows], window)
        return rows.start + worker.read(points[rows], where, grids, as_results(output, rows))

    workers = partial(_Worker, grid, stencil, window.steps, cuts[1] + 1, window.count)
    return np.concatenate(run_jobs(evaluate_chunk, len(cuts) - 1, workers))


def expand_tiles(points: np.ndarray, weights: Weights, grid: Grid, stencil: Stencil, tiles: Tiles) -> np.ndarray:
    steps, sources = grid.lattice.tile, as_sources(points, weights)
    size = weights.columns * prod(stencil.grid_shape(steps))

    def fill(pieces: Tiles, patches: np.ndarray) -> None:
        batches, most_points, most_tiles = tile_batches(pieces, size / _BATCH_VALUES)

        def buffers() -> tuple[_Worker, np.ndarray]:
            return _Worker(grid, stencil, steps, most_points, most_tiles), _room((most_tiles * size,), zeroed=False)

        def expand_batch(number: int, own: tuple[_Worker, np.ndarray]) -> None:
            (worker, room), some = own, pieces.select(batches[number])
            (grids := room[: len(some.coords) * size]).fill(0)
            worker.spread(sources, worker.in_tiles(some), grids)
            filters.to_lattice(grids, stencil, steps, patches[batches[number]])

        run_jobs(expand_batch, len(batches), buffers)

    most = min(piece_limit(tiles), stencil.most_points)
    return patches_by_piece(tiles, most, weights.columns, grid, fill, adds=False)


def evaluate_tiles(
    around: Neighbourhood, points: np.ndarray, grid: Grid, stencil: Stencil, tiles: Tiles, output: Output
) -> None:
    steps, results = grid.lattice.tile, as_results(output)
    size = len(output.factors) * prod(stencil.grid_shape(steps))
    pieces, owner = tiles.split(piece_limit(tiles))
    around = [(patches, neighbours[owner]) for patches, neighbours in around]
    batches, most_points, most_tiles = tile_batches(pieces, size / _BATCH_VALUES)

    def buffers() -> tuple[_Worker, np.ndarray, np.ndarray]:
        gathered = new_patches(most_tiles, len(output.factors) // output.variants, grid, zeroed=False)
        worker = _Worker(grid, stencil, steps, most_points, most_tiles)
        return worker, gathered, _room((most_tiles * size,), zeroed=False)

    def evaluate_batch(number: int, own: tuple[_Worker, np.ndarray, np.ndarray]) -> None:
        (worker, gathered, grids), run = own, batches[number]
        translate.gather(around, run, grid.lattice, gathered := gathered[: run.stop - run.start])
        filters.to_grids(gathered, stencil, steps, output.variants, grids, False)
        worker.read(points, worker.in_tiles(pieces.select(run)), grids, results)

    run_jobs(evaluate_batch, len(batches), buffers)
