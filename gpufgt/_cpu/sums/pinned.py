"""Expansions between points that never move: sorted and located in their boxes once, and cut into jobs once."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpufgt._cpu.jit import bare, int64
from gpufgt._cpu.recycling import allocate
from gpufgt._cpu.sums import boxes, translate
from gpufgt._cpu.sums.boxes import locate
from gpufgt._cpu.sums.floats import as_points, as_results, as_sources
from gpufgt._cpu.sums.jobs import even_cuts, new_patches
from gpufgt._cpu.sums.partition import BoxSorter
from gpufgt._cpu.sums.translate import Sweeps
from gpufgt._layouts.sums import Grid, Output, Side, Tiles, Weights
from gpufgt._plan.series import Series
from gpufgt._threads import run_jobs

_JOB_POINTS = 1 << 16
_POINTS_A_VISIT = 48
"""The fewest that a chunk should leave in a box."""
_JOB_TERMS = 1 << 17
"""A job takes no more tiles than make a table of this size."""
_LOCATED = np.empty((0, 3))
"""In place of the tiles' origins, this tells the loops that they are given places and not points."""
_RUN = boxes.RUN_BYTES // 8


class _Job(NamedTuple):
    """A run of the sorted points. Its first and last tiles may have points in other jobs too."""

    tiles: slice
    order: np.ndarray
    starts: np.ndarray
    """Where each box of those tiles starts in `order`."""
    places: np.ndarray
    """Each point's place in its box, as `boxes.locate` takes them."""

    @property
    def tile_count(self) -> int:
        return self.tiles.stop - self.tiles.start

    def boxes(self, grid: Grid, series: Series) -> tuple[Any, ...]:
        """The arguments of the loops that say where the points are."""
        shape = (series.box_steps, series.boxes[0], series.blocks, series.orders, boxes.basis_buffer(series))
        return self.order, self.starts, _LOCATED, grid.step, *shape


def _jobs(side: Side, grid: Grid) -> list[_Job]:
    """Where boxes are crowded, the rows go in chunks, so that a job's weights and results stay in its core's cache."""
    points, tiles, series = side
    crowded = len(points) // (_POINTS_A_VISIT * len(tiles.coords) * prod(series.boxes))
    cuts = even_cuts(len(points), max(_JOB_POINTS, len(points) // crowded)) if crowded > 1 else [0, len(points)]
    # A tile lists its rows in rising order.
    bounds = np.array([a + tiles.order[a:b].searchsorted(cuts) for a, b in zip(tiles.starts, tiles.stops, strict=True)])
    chunks = (tiles._replace(starts=starts, stops=stops) for starts, stops in pairwise(bounds.T.copy()))
    return [job for chunk in chunks for job in _jobs_of_chunk(points, chunk, series, grid, len(cuts) == 2)]


def _jobs_of_chunk(points: np.ndarray, tiles: Tiles, series: Series, grid: Grid, is_whole: bool) -> Iterator[_Job]:
    per_tile, edges = prod(series.boxes), np.r_[0, tiles.counts.cumsum()]
    count = int(edges[-1])
    by_box = BoxSorter(grid, series.box_steps, count, len(tiles.coords)).in_tiles(tiles)
    by_points = even_cuts(count, _JOB_POINTS) if is_whole else [0, count]
    by_table = edges[:: max(1, _JOB_TERMS // (per_tile * series.terms))]
    for start, stop in pairwise(np.union1d(by_points, by_table).tolist()):
        first, last = (edges.searchsorted((start, stop - 1), "right") - 1).tolist()
        starts = by_box.starts[first * per_tile : (last + 1) * per_tile + 1].clip(start, stop) - np.int32(start)
        order, run = by_box.order[start:], slice(first, last + 1)
        places, origins = np.zeros((points.shape[1], stop - start + _RUN)), grid.origins(tiles.coords[run])
        room = np.empty(3 * _RUN)
        _find_places(
            *as_points(points), order, starts, origins, grid.step, series.box_steps, series.boxes[0], room, places
        )
        yield _Job(run, order, starts, places.reshape(-1, points.shape[1]))


@bare
def _find_places(
    dims: int,
    doubles: np.ndarray,
    singles: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    step: np.ndarray,
    box_steps: int,
    per_side: int,
    room: np.ndarray,
    places: np.ndarray,
) -> None:
    for box in range(len(starts) - 1):
        for start in range(int64(starts[box]), starts[box + 1], _RUN):
            count = min(starts[box + 1] - start, _RUN)
            locate(doubles, singles, dims, order, start, count, box, origins, step, box_steps, per_side, room)
            for axis in range(dims):
                for i in range(count):
                    places[axis, start + i] = room[axis * _RUN + i]


def pin_sides(sources: Side, targets: Side, grid: Grid, neighbours: np.ndarray) -> "_Pinned":
    return _Pinned(sources, targets, grid, neighbours)


class _Pinned:
    def __init__(self, sources: Side, targets: Side, grid: Grid, neighbours: np.ndarray) -> None:
        self._grid, self._source_series, self._target_series = grid, sources.series, targets.series
        self._expanding = _jobs(sources, grid)
        self._evaluating = self._expanding if targets is sources else _jobs(targets, grid)
        # Each job has patches of its own. Those of a tile that several share are then added to its first.
        owners = np.concatenate([np.arange(job.tiles.start, job.tiles.stop) for job in self._expanding])
        self._slots = np.r_[0, np.cumsum([job.tile_count for job in self._expanding])].tolist()
        firsts = np.unique(owners, return_index=True)[1]
        self._repeats = [(first, slot) for slot, first in enumerate(firsts[owners].tolist()) if first != slot]
        self._neighbours = np.where(neighbours < 0, -1, firsts[neighbours]).astype(np.int32)

    def write(self, weights: Weights, output: Output) -> None:
        grid, columns = self._grid, weights.columns
        patches = new_patches(self._slots[-1], columns, grid)

        def expand(number: int) -> None:
            job, series = self._expanding[number], self._source_series
            table, used = allocate(len(job.starts) * columns * series.terms, float), np.zeros(len(job.starts) - 1, "B")
            arguments: tuple[Any, ...] = (*as_sources(job.places, weights), *job.boxes(grid, series), table, used)
            boxes.moments(*arguments)
            translate.to_patches(table, used, Sweeps.of(series), patches[slice(*self._slots[number : number + 2])])

        def evaluate(number: int) -> None:
            job, series = self._evaluating[number], self._target_series
            gathered = new_patches(job.tile_count, columns, grid)
            translate.gather([(patches, self._neighbours)], job.tiles, grid.lattice, gathered)
            table = allocate(len(job.starts) * columns * series.terms, grid.lattice.dtype)
            translate.to_taylor(gathered, job.starts, 1, Sweeps.of(series), table)
            arguments: tuple[Any, ...] = (*as_points(job.places), *job.boxes(grid, series), table, *as_results(output))
            boxes.evaluate(*arguments)

        run_jobs(expand, len(self._expanding))
        for first, slot in self._repeats:
            patches[first] += patches[slot]
        run_jobs(evaluate, len(self._evaluating))
