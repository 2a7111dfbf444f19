"""A small sample of the points, from which the planner estimates how they fill space.

A misleading sample can only cost time: no error bound rests on it.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._layouts.sums import Range, Tiles
from gpufgt._lazy import lazy
from gpufgt._plan.occupancy import count_occupancy

TRIMS = (0.0, 0.004, 0.02, 0.06, 0.15)
"""Shares of the sample cut from each end of each axis, to find a core inside tails."""

Counter = Callable[[np.ndarray, np.ndarray], list[list[int]]]
"""A device's `count_occupancy`."""


@lru_cache(maxsize=16)
def sample_rows(count: int) -> np.ndarray:
    """About 1.5 sqrt(count) rows: enough for a few pairs to share a cell whenever cells are crowded."""
    size = min(count, max(128, int(1.5 * math.sqrt(count))))
    # One random row from each of `size` runs, so that neither sorted nor periodic data can fool it.
    edges = np.arange(size + 1) * count // size
    return edges[:-1] + (np.random.default_rng(count).random(size) * np.diff(edges)).astype(np.int64)


def take_sample(points: Array, rows: Array | None = None) -> np.ndarray:
    """float64 rows of `points`, or of `points[rows]`, on the host."""
    chosen = namespace(points).asarray(sample_rows(len(points if rows is None else rows)))
    return to_host(points.take(chosen if rows is None else rows[chosen], axis=0)).astype(np.float64, copy=False)


def take_tile_sample(points: Array, tiles: Tiles) -> np.ndarray:
    """`take_sample` of the points in `tiles`, without listing them all."""
    xp, ends = namespace(points), np.cumsum(tiles.counts)
    chosen = sample_rows(int(ends[-1]))
    owners = np.searchsorted(ends, chosen, side="right")
    rows = tiles.order[xp.asarray(tiles.stops[owners] - ends[owners] + chosen)]
    return to_host(points.take(rows, axis=0)).astype(np.float64, copy=False)


class Sample:
    """`points`, standing for `count` points. `extremes` (2, d), if known, are those of all the points."""

    def __init__(
        self, points: np.ndarray, count: int, extremes: np.ndarray | None = None, counter: Counter = count_occupancy
    ) -> None:
        self.points, self.count, self.counter = points, count, counter
        self.extremes: Range | None = None if extremes is None else tuple(extremes.tolist())

    @lazy
    def in_order(self) -> np.ndarray:
        """Each column, sorted by itself."""
        return np.sort(self.points, axis=0)

    @lazy
    def _ends(self) -> list[list[float]]:
        """The lows that remain after each of `TRIMS`, then the highs, then the median."""
        cuts = [int(trim * len(self.points)) for trim in TRIMS]
        rows = [*cuts, *(-1 - cut for cut in cuts), len(self.points) // 2]
        return self.in_order.take(rows, axis=0).tolist()

    @lazy
    def ranges(self) -> list[Range]:
        """The `extremes`, if any, and then the lows and highs that remain after each of `TRIMS`."""
        trimmed = list(zip(self._ends, self._ends[len(TRIMS) : -1], strict=False))
        return [self.extremes, *trimmed] if self.extremes else trimmed

    @property
    def bounds(self) -> Range:
        """The first of `ranges`, which with `extremes` takes no sorting."""
        return self.extremes or self.ranges[0]

    @property
    def median(self) -> list[float]:
        return self._ends[-1]

    @property
    def finite(self) -> bool:
        """Whether all that has been seen of the points is finite."""
        lows, highs = self.bounds if self.extremes or len(self.points) else ([], [])
        return all(map(math.isfinite, lows + highs))

    def within(self, lows: list[float], highs: list[float]) -> "Sample | None":
        """The part inside a box, if that is at least half."""
        (least, most), dims = self.bounds, self.points.shape[1]
        if all(lows[k] <= least[k] and most[k] < highs[k] for k in range(dims)):
            return self
        inside = self.points[((self.points >= lows) & (self.points < highs)).all(axis=1)]
        share = len(inside) / len(self.points)
        return Sample(inside, int(self.count * share), counter=self.counter) if share >= 0.5 else None

    def crowding(self, unit: np.ndarray, sides: np.ndarray) -> list["Crowding"]:
        """How the points fill grids whose cells are each of `sides` times `unit` wide."""
        with np.errstate(over="ignore"):
            places = ((self.points - self.median) / unit + 0.37).clip(-1e18, 1e18)
        rows = self.counter(places, sides)
        return [Crowding(self.count / len(self.points), len(self.points), *row) for row in rows]


class Crowding(NamedTuple):
    """How a sample of `size` points, each standing for `weight`, fills the cells of one grid."""

    weight: float
    size: int
    occupied: int
    ones: int
    """Cells with exactly one of the sample's points."""
    twos: int
    sample_pairs: int

    @property
    def pairs(self) -> float:
        """Ordered pairs among all the points that share a cell."""
        return self.weight * (self.size + 2 * self.sample_pairs * self.weight)

    def cells(self, points: float) -> float:
        """How many cells `points` points occupy, by Chao's estimate of the species that a sample has missed."""
        if points <= self.size or not self.ones:
            return min(self.occupied, points)
        unseen = self.ones**2 / (2 * self.twos + 1)
        return self.occupied - unseen * math.expm1((self.size - points) * self.ones / (self.size * unseen))

    def without(self, lone: int) -> "Crowding":
        """The same, less some points that had a cell to themselves."""
        return Crowding(self.weight, self.size - lone, self.occupied - lone, self.ones - lone, *self[4:])
