"""Expansions between points that never move. With their sorts kept, a product is queued with no wait."""

from typing import NamedTuple

import cupy
import numpy as np

from gpufgt._cuda.sums import partition, patches, translate
from gpufgt._cuda.sums.expansion import MomentTable, batches, evaluator, tile_bytes
from gpufgt._cuda.sums.partition import Boxes
from gpufgt._layouts.sums import PINNED_COLUMNS, Buckets, Grid, Output, Side, Weights


class _Batch(NamedTuple):
    tiles: slice
    boxes: Boxes
    by_box: Buckets
    most_points: int


def _sorted_batches(side: Side, grid: Grid) -> list[_Batch]:
    def sort(run: slice) -> _Batch:
        chosen = side.tiles.select(run)
        boxes = Boxes.of_tiles(grid, side.series, chosen)
        return _Batch(run, boxes, partition.in_tiles(side.points, chosen, boxes), int(chosen.counts.max()))

    return [sort(run) for run in batches(len(side.tiles.coords), tile_bytes(side.series, PINNED_COLUMNS, 16))]


def pin_sides(sources: Side, targets: Side, grid: Grid, neighbours: np.ndarray) -> "_Pinned":
    return _Pinned(sources, targets, grid, neighbours)


class _Pinned:
    def __init__(self, sources: Side, targets: Side, grid: Grid, neighbours: np.ndarray) -> None:
        self._sources, self._targets, self._lattice = sources, targets, grid.lattice
        self._neighbours, self._expanding = cupy.asarray(neighbours, order="C"), _sorted_batches(sources, grid)
        self._evaluating = self._expanding if targets is sources else _sorted_batches(targets, grid)

    def write(self, weights: Weights, output: Output) -> None:
        sources, targets, lattice = self._sources, self._targets, self._lattice
        made = cupy.empty((len(sources.tiles.coords), weights.columns, *lattice.patch_shape), lattice.dtype)
        for tiles, boxes, by_box, most_points in self._expanding:
            moments = MomentTable(boxes, weights, sources.series, most_points)
            moments.add(sources.points, by_box)
            moments.to_lattice(by_box.starts, made[tiles])
            del moments  # before the next table is made
        evaluate = evaluator(targets.points, targets.series, output)
        for tiles, boxes, by_box, _ in self._evaluating:
            gathered = patches.over_tiles([(made, self._neighbours)], tiles, lattice, weights.columns)
            evaluate(
                boxes, translate.to_taylor(gathered, (0, 0, 0), 1, targets.series, boxes.shape, by_box.starts), by_box
            )
