"""Queue partition, moments, translate and evaluate, for a window or for batches of tiles that fit in memory."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runs import short_runs
from gpufgt._cuda.runtime import blocks_for, current_card, free_bytes, kernel, launch
from gpufgt._cuda.sums import partition, patches, translate
from gpufgt._cuda.sums.columns import finish_arguments, weight_arguments
from gpufgt._cuda.sums.partition import Boxes
from gpufgt._cuda.sums.tables import tables_of
from gpufgt._layouts.sums import (
    THREADS,
    Brick,
    Buckets,
    Grid,
    Neighbourhood,
    Output,
    Patches,
    Tiles,
    Weights,
    Window,
    neighbourhood,
)
from gpufgt._plan.bricks import lattice_shape, window_brick
from gpufgt._plan.card import LAUNCH_SECONDS
from gpufgt._plan.occupancy import find_neighbours
from gpufgt._plan.series import Series

BATCH_BYTES = 1 << 28
"""A batch of several tiles has tables of at most this size, and at most a quarter of the free memory."""

_MOMENT_THREADS = 128
_RUN_BYTES = 1024
"""A warp takes as many points at once as there are numbers of the working precision in this."""
# Targets are sorted only if that saves memory traffic: unsorted, each fetches a whole series, and empty boxes need
# theirs made too. These are the costs, as bytes, of sorting a target, of launching the sort, and of a byte of series.
_SORT_BYTES_EACH, _SORT_BYTES_FIXED, _SWEEP_BYTES = 200, 2e8, 8
_RUNS_PER_EPS = 5e12
"""Up to `eps` times this many runs can meet in a float64 table before their rounding nears 1% of `eps`."""
_NO_ROWS = np.empty(0, np.int32)


def batches(tiles: int, bytes_each: int) -> Iterator[slice]:
    """Runs of tiles that can be worked on together."""
    most = max(1, min(BATCH_BYTES, free_bytes() // 4) // bytes_each)
    return (slice(start, min(start + most, tiles)) for start in range(0, tiles, most))


def _chunks(count: int, boxes: Boxes, columns: int, series: Series) -> Iterator[tuple[int, int]]:
    """The starts and stops of the rows that are sorted together. The host never runs far ahead of the card."""
    tables = tables_of(series)
    chunks = blocks_for(count, tables.costs.window_chunk(boxes.total))
    for first, length in short_runs(chunks, count / chunks * tables.point_seconds(columns)):
        for chunk in range(first, first + length):
            yield count * chunk // chunks, count * (chunk + 1) // chunks


def _outside_list(count: int, window: Window) -> Array | None:
    """Room for a count and then the rows outside the window, unless there are known to be none."""
    if window.holds_all:
        return None
    rows = cupy.empty(1 + count, np.int32)
    rows[:1].fill(0)
    return rows


def _listed(outside: Array | None) -> Array:
    return _NO_ROWS if outside is None else outside[1 : 1 + int(outside[:1].get()[0])].copy()


class MomentTable:
    """The moments of `boxes`, (boxes, columns, terms), to which `count` sources in all will be added."""

    def __init__(self, boxes: Boxes, weights: Weights, series: Series, count: int) -> None:
        self._boxes, self._series, self._weights = boxes, series, weight_arguments(weights)
        self._run = _RUN_BYTES // series.lattice.dtype.itemsize
        self.sums = cupy.zeros(boxes.total * weights.columns * series.terms, np.float64)
        self.carries = cupy.zeros_like(self.sums) if count > self._run * _RUNS_PER_EPS * series.lattice.eps else None

    def add(self, points: Array, by_box: Buckets) -> None:
        """Add the moments of the sorted points."""
        tables, dims, weights = tables_of(self._series), self._series.lattice.dims, self._weights
        templates = (tables.types[0], dims, points.dtype, weights[0].dtype)
        function = kernel("sums/moments", "moments", *templates, THREADS=_MOMENT_THREADS, RUN=self._run)
        items = self._boxes.total + blocks_for(len(by_box.order), self._run)
        # Any item may be a whole run, but there are no more runs than points.
        seconds = self._run * tables.point_seconds(weights[-1])
        runs = short_runs(items, seconds, least=items if len(by_box.order) * seconds < LAUNCH_SECONDS else 1)
        for first, count in runs:
            launch(
                function,
                min(blocks_for(32 * count, _MOMENT_THREADS), 32 * current_card().multiprocessors),
                _MOMENT_THREADS,
                *(first, first + count, points, *weights, *by_box, *self._boxes),
                *(tables.rows, tables.counts, self.sums, self.carries),
            )

    def to_lattice(self, starts: Array, lattice: Array) -> None:
        """Write the lattice of each brick. `starts` counts the sources before each box."""
        table = self.sums if self.carries is None else cupy.add(self.sums, self.carries, out=self.sums)
        translate.to_lattice(table, starts, self._series, self._boxes.shape, lattice)


def _empty_brick(series: Series, window: Window, columns: int) -> Brick:
    shape, offsets = window_brick(series, window)
    return Brick(cupy.empty((1, columns, *lattice_shape(series, shape)), series.lattice.dtype), window, offsets)


def expand_window(points: Array, weights: Weights, grid: Grid, series: Series, window: Window) -> tuple[Patches, Array]:
    boxes, outside = Boxes.of_window(grid, series, window), _outside_list(len(points), window)
    table, starts = MomentTable(boxes, weights, series, len(points)), None
    for start, stop in _chunks(len(points), boxes, weights.columns, series):
        by_box = partition.in_window(points, start, stop, boxes, outside)
        table.add(points, by_box)
        starts = by_box.starts if starts is None else starts + by_box.starts
    brick = _empty_brick(series, window, weights.columns)
    table.to_lattice(starts, brick.values)
    return Patches(window.coords, partial(patches.cut, brick, grid.lattice), brick), _listed(outside)


def tile_bytes(series: Series, outputs: int, term_bytes: int) -> int:
    return outputs * (prod(series.boxes) * series.terms * term_bytes + translate.sweep_bytes(series))


def expand_tiles(points: Array, weights: Weights, grid: Grid, series: Series, tiles: Tiles) -> Array:
    lattice = grid.lattice
    made = cupy.empty((len(tiles.coords), weights.columns, *lattice.patch_shape), lattice.dtype)

    def expand_batch(run: slice) -> None:
        chosen = tiles.select(run)
        boxes = Boxes.of_tiles(grid, series, chosen)
        table = MomentTable(boxes, weights, series, int(chosen.counts.max()))
        by_box = partition.in_tiles(points, chosen, boxes)
        table.add(points, by_box)
        table.to_lattice(by_box.starts, made[run])

    for run in batches(len(made), tile_bytes(series, weights.columns, 2 * lattice.dtype.itemsize)):
        expand_batch(run)
    return made


def evaluator(points: Array, series: Series, output: Output) -> Callable[..., None]:
    """A function that writes results from a table of Taylor coefficients: those of the sorted points, or of all."""
    tables, outputs = tables_of(series), len(output.factors)
    templates = (*tables.types, series.lattice.dims, points.dtype, output.values.dtype)
    function = kernel("sums/evaluate", "evaluate", *templates)
    results = (outputs, *finish_arguments(output), output.values)

    def evaluate(boxes: Boxes, table: Array, by_box: Buckets | None, outside: Array | None = None) -> None:
        arguments = (points, *(by_box or (None, None)), outside, *boxes, tables.rows, tables.counts, table, *results)
        for first, length in short_runs(len(by_box.order if by_box else points), tables.point_seconds(outputs)):
            launch(function, blocks_for(length, THREADS), THREADS, first, first + length, *arguments)

    return evaluate


def evaluate_window(
    groups: list[Patches], points: Array, grid: Grid, series: Series, window: Window, output: Output
) -> Array:
    boxes, outside = Boxes.of_window(grid, series, window), _outside_list(len(points), window)
    outputs, evaluate = len(output.factors), evaluator(points, series, output)
    brick = groups[0].brick if len(groups) == 1 else None
    if brick is None:
        brick = _empty_brick(series, window, outputs // output.variants)
        tables = [find_neighbours(group.coords, window.coords, grid.lattice.dims) for group in groups]
        patches.over_window(neighbourhood(groups, tables), grid.lattice, brick)
    source = (brick.values, brick.steps_to(window, window_brick(series, window)[1], grid.lattice), output.variants)
    box_bytes = outputs * series.terms * brick.values.itemsize
    unsorted_bytes = len(points) * (box_bytes - _SORT_BYTES_EACH) + _SWEEP_BYTES * boxes.total * box_bytes
    if unsorted_bytes < _SORT_BYTES_FIXED:
        evaluate(boxes, translate.to_taylor(*source, series, boxes.shape, None), None, outside)
        return _listed(outside)
    table = None
    for start, stop in _chunks(len(points), boxes, outputs, series):
        by_box = partition.in_window(points, start, stop, boxes, outside)
        if table is None:  # Only a chunk of all the targets shows which boxes are empty.
            table = translate.to_taylor(*source, series, boxes.shape, by_box.starts if stop == len(points) else None)
        evaluate(boxes, table, by_box)
    return _listed(outside)


def evaluate_tiles(
    around: Neighbourhood, points: Array, grid: Grid, series: Series, tiles: Tiles, output: Output
) -> None:
    outputs, evaluate = len(output.factors), evaluator(points, series, output)

    def evaluate_batch(run: slice) -> None:
        chosen = tiles.select(run)
        boxes = Boxes.of_tiles(grid, series, chosen)
        by_box = partition.in_tiles(points, chosen, boxes)
        gathered = patches.over_tiles(around, run, grid.lattice, outputs // output.variants)
        table = translate.to_taylor(gathered, (0, 0, 0), output.variants, series, boxes.shape, by_box.starts)
        evaluate(boxes, table, by_box)

    for run in batches(len(tiles.coords), tile_bytes(series, outputs, grid.lattice.dtype.itemsize)):
        evaluate_batch(run)
