"""Run partition, moments, translate and evaluate over threads, in pieces whose tables stay in cache."""

from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from gpufgt._cpu.machine import COSTS
from gpufgt._cpu.recycling import allocate
from gpufgt._cpu.sums import boxes, translate
from gpufgt._cpu.sums.floats import as_points, as_results, as_sources
from gpufgt._cpu.sums.jobs import even_cuts, new_patches, patches_by_piece, piece_limit, tile_batches
from gpufgt._cpu.sums.occupancy import find_neighbours
from gpufgt._cpu.sums.partition import BoxSorter
from gpufgt._cpu.sums.translate import Sweeps
from gpufgt._layouts.sums import Buckets, Grid, Neighbourhood, Output, Patches, Tiles, Weights, Window, neighbourhood
from gpufgt._plan.series import Series
from gpufgt._threads import run_chunks, run_jobs

_BATCH_BYTES = 1 << 22


class _Worker:
    """One thread's buffers."""

    def __init__(self, grid: Grid, series: Series, most_points: int, most_tiles: int) -> None:
        self.series = series
        self.box_count = most_tiles * prod(series.boxes)
        self.sorter = BoxSorter(grid, series.box_steps, most_points, most_tiles)
        basis = boxes.basis_buffer(series)
        self.geometry = (grid.step, series.box_steps, series.boxes[0], series.blocks, series.orders, basis)

    def run(
        self, loop: Callable[..., None], points: tuple[Any, ...], by_box: Buckets, origins: np.ndarray, *rest: Any
    ) -> None:
        loop(*points, *by_box, origins, *self.geometry, *rest)

    def moment_table(self, columns: int) -> tuple[np.ndarray, np.ndarray]:
        return allocate((self.box_count + 1) * columns * self.series.terms, float), np.zeros(self.box_count, np.uint8)


def expand_window(
    points: np.ndarray, weights: Weights, grid: Grid, series: Series, window: Window
) -> tuple[Patches, np.ndarray]:
    origins = grid.origins(window.coords)
    box_count = window.count * prod(series.boxes)
    cuts = even_cuts(len(points), COSTS.window_chunk(box_count))
    # Each share of the chunks has a table of its own. How many depends on the data alone, so the bits do too.
    chunks = len(cuts) - 1
    points_each = max(1 << 18, 16 * box_count * weights.columns * series.terms)
    shares = min(chunks, 2 * max(1, min(32, len(points) // points_each)))

    def expand_share(share: int, worker: _Worker) -> tuple[np.ndarray, list[np.ndarray]]:
        table, outside = worker.moment_table(weights.columns), []
        for start, stop in pairwise(cuts[chunks * share // shares : chunks * (share + 1) // shares + 1]):
            by_box, rows = worker.sorter.in_window(points[start:stop], window, origins)
            worker.run(boxes.moments, as_sources(points, weights, slice(start, stop)), by_box, origins, *table)
            outside.append(rows + start)
        patches = new_patches(window.count, weights.columns, grid)
        translate.to_patches(*table, Sweeps.of(series), patches)
        return patches, outside

    results = run_jobs(expand_share, shares, lambda: _Worker(grid, series, cuts[1] + 1, window.count))
    patches = results[0][0]
    for more, _ in results[1:]:
        patches += more
    return Patches(window.coords, patches), np.concatenate([rows for _, outside in results for rows in outside])


def evaluate_window(
    groups: list[Patches], points: np.ndarray, grid: Grid, series: Series, window: Window, output: Output
) -> np.ndarray:
    coords, outputs = window.coords, len(output.factors)
    origins, per_tile = grid.origins(coords), prod(series.boxes)
    around = neighbourhood(groups, [find_neighbours(group.coords, coords, grid.lattice.dims) for group in groups])
    table = allocate(window.count * per_tile * outputs * series.terms, grid.lattice.dtype).reshape(window.count, -1)

    def fill_table(start: int, stop: int) -> None:
        gathered = new_patches(stop - start, outputs // output.variants, grid)
        translate.gather(around, slice(start, stop), grid.lattice, gathered)
        every_box = np.arange((stop - start) * per_tile + 1, dtype=np.int32)
        translate.to_taylor(gathered, every_box, output.variants, Sweeps.of(series), table[start:].reshape(-1))

    run_chunks(fill_table, window.count, max(1, _BATCH_BYTES // 16 // table[0].nbytes))
    cuts = even_cuts(len(points), COSTS.window_chunk(window.count * per_tile))

    def evaluate_chunk(chunk: int, worker: _Worker) -> np.ndarray:
        start, stop = cuts[chunk : chunk + 2]
        by_box, outside = worker.sorter.in_window(points[start:stop], window, origins)
        targets, results = as_points(points[start:stop]), as_results(output, slice(start, stop))
        worker.run(boxes.evaluate, targets, by_box, origins, table.reshape(-1), *results)
        return outside + start

    return np.concatenate(
        run_jobs(evaluate_chunk, len(cuts) - 1, lambda: _Worker(grid, series, cuts[1] + 1, window.count))
    )


def _batches(tiles: Tiles, series: Series, columns: int) -> tuple[list[slice], int, int]:
    tile_bytes = 8 * columns * (prod(series.boxes) * series.terms + prod(series.lattice.patch_shape))
    return tile_batches(tiles, tile_bytes / _BATCH_BYTES)


def expand_tiles(points: np.ndarray, weights: Weights, grid: Grid, series: Series, tiles: Tiles) -> np.ndarray:
    sources = as_sources(points, weights)

    def fill(pieces: Tiles, patches: np.ndarray) -> None:
        batches, most_points, most_tiles = _batches(pieces, series, weights.columns)
        origins = grid.origins(pieces.coords)

        def buffers() -> tuple[_Worker, tuple[np.ndarray, np.ndarray], Sweeps]:
            worker = _Worker(grid, series, most_points, most_tiles)
            return worker, worker.moment_table(weights.columns), Sweeps.of(series)

        def expand_batch(number: int, own: tuple[_Worker, tuple[np.ndarray, np.ndarray], Sweeps]) -> None:
            (worker, table, sweeps), run = own, batches[number]
            table[1].fill(0)
            by_box = worker.sorter.in_tiles(pieces.select(run))
            worker.run(boxes.moments, sources, by_box, origins[run], *table)
            translate.to_patches(*table, sweeps, patches[run])

        run_jobs(expand_batch, len(batches), buffers)

    return patches_by_piece(tiles, piece_limit(tiles), weights.columns, grid, fill)


def evaluate_tiles(
    around: Neighbourhood, points: np.ndarray, grid: Grid, series: Series, tiles: Tiles, output: Output
) -> None:
    targets, outputs, results = as_points(points), len(output.factors), as_results(output)
    pieces, owner = tiles.split(piece_limit(tiles))
    around = [(patches, neighbours[owner]) for patches, neighbours in around]
    batches, most_points, most_tiles = _batches(pieces, series, outputs)
    origins = grid.origins(pieces.coords)

    def buffers() -> tuple[_Worker, np.ndarray, np.ndarray, Sweeps]:
        worker = _Worker(grid, series, most_points, most_tiles)
        table = allocate(worker.box_count * outputs * series.terms, grid.lattice.dtype)
        return worker, table, new_patches(most_tiles, outputs // output.variants, grid), Sweeps.of(series)

    def evaluate_batch(number: int, own: tuple[_Worker, np.ndarray, np.ndarray, Sweeps]) -> None:
        (worker, table, gathered, sweeps), run = own, batches[number]
        gathered = gathered[: run.stop - run.start]
        by_box = worker.sorter.in_tiles(pieces.select(run))
        translate.gather(around, run, grid.lattice, gathered)
        translate.to_taylor(gathered, by_box.starts, output.variants, sweeps, table)
        worker.run(boxes.evaluate, targets, by_box, origins[run], table, *results)

    run_jobs(evaluate_batch, len(batches), buffers)
