"""Products through the transform's expansions, with the plan, the sorts and the points' places kept."""

import math

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts.sums import PINNED_COLUMNS, Grid, Side
from gpufgt._plan import planner
from gpufgt._plan.lattice import lattice_for
from gpufgt._plan.sample import Sample
from gpufgt._plan.series import Series
from gpufgt.transform.core.expansions import PATCH_BYTES, ExpansionSum
from gpufgt.transform.core.sources import Sources, survey

_FLOAT64 = np.dtype(np.float64)
_POINTS_FOR_A_TILE = 4
"""A tile with hardly any points costs about as much as taking this many to the lattice one by one."""


class ExpansionPlan:
    """For float64 points on `device`, in up to three dimensions. Costs are in nanoseconds a product."""

    def __init__(self, sources: Array, targets: Array, bandwidth: np.ndarray, eps: float, device: Device) -> None:
        self._sources, self._targets = survey(sources, device.xp.ones((1, 1)), targets, bandwidth, device, True)
        self._target_points, lattice = targets, lattice_for(len(bandwidth), eps, False)
        self._grid = planner.grid_for(lattice, bandwidth, self._sources.sample)
        self.fresh_cost = ExpansionSum(self._sources, lattice, "auto").plan(self._targets, 1.0)[0]
        """Of a whole transform through expansions."""

    def pinned(self, most_cost: float, memory: int) -> "PinnedExpansions | None":
        """Every tile taken as a dense one, unless that costs more than `most_cost` or needs too much memory."""
        sources, targets = self._sources.points, self._target_points
        ours, cost = self._side(sources, self._sources.sample)
        theirs, more = (ours, cost) if targets is sources else self._side(targets, self._targets)
        if not (ours and theirs and cost + more < most_cost):
            return None
        kept = _kept_bytes(ours) + (0 if theirs is ours else _kept_bytes(theirs))
        if kept > memory or _patch_bytes(ours) > max(memory - kept, PATCH_BYTES):
            return None
        return PinnedExpansions(ours, theirs, self._grid, self._sources.bandwidth, self._sources.device, kept)

    def _side(self, points: Array, sample: Sample) -> tuple[Side | None, float]:
        costs, grid, loops = self._sources.costs, self._grid, self._sources.device.sums
        tiles = loops.sort_by_tile(points, None, grid, planner.counted_window(grid, sample, len(points)))
        if (abs(tiles.coords) >= grid.farthest_tile - 1).any():  # These hold all that the lattice does not reach.
            return None, math.inf
        plan = planner.plan_side(costs, grid, 1, sample, all_dense=True)
        assert isinstance(plan.basis, Series)
        spared = costs.lattice_call / 2 + costs.tile_call + len(points) * costs.tile_point
        # The sample misses most of the tiles of a heavy tail, but the sort does not.
        least = planner.lone_cost(costs, grid.lattice, 1, _POINTS_FOR_A_TILE * len(tiles.coords))
        return Side(points, tiles, plan.basis), max(plan.cost - spared, least)


class PinnedExpansions:
    """The expansions between two sides, for any weights."""

    def __init__(
        self, sources: Side, targets: Side, grid: Grid, bandwidth: np.ndarray, device: Device, nbytes: int
    ) -> None:
        self._points, self._bandwidth, self._device, self.nbytes = sources.points, bandwidth, device, nbytes
        self._target_count = len(targets.points)
        self._columns = min(max(PATCH_BYTES // _patch_bytes(sources), 1), PINNED_COLUMNS)
        neighbours = device.sums.find_neighbours(sources.tiles.coords, targets.tiles.coords, len(bandwidth))
        self._sums = device.sums.pin_sides(sources, targets, grid, neighbours)

    def multiply(self, vectors: Array) -> Array:
        if 0 < (count := vectors.shape[1]) <= self._columns:
            sources = Sources(self._points, vectors, self._bandwidth, self._device)
            self._sums.write(sources.weights, output := sources.output(self._target_count, _FLOAT64, False))
            return output.values
        products = self._device.xp.empty((self._target_count, count))
        for first in range(0, count, self._columns):
            group = slice(first, first + self._columns)
            products[:, group] = self.multiply(vectors[:, group].copy())
        return products


def _kept_bytes(side: Side) -> int:
    """A place and a row number for each point, and a start for each box."""
    return side.points.nbytes + 4 * len(side.points) + 4 * len(side.tiles.coords) * math.prod(side.series.boxes)


def _patch_bytes(side: Side) -> int:
    """What a product needs for each column while it runs."""
    lattice = side.series.lattice
    return len(side.tiles.coords) * math.prod(lattice.patch_shape) * lattice.dtype.itemsize
