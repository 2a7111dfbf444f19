"""The four routes of Elgammal, Duraiswami and Davis (2001), mixed tile by tile.

Each occupied tile is dense or sparse, for sources and for targets apart, and that fixes the route between two
neighbouring tiles:

                      sparse sources    dense sources
    sparse targets    near              hermite
    dense targets     taylor            hermite-taylor

Dense sources reach the lattice through their boxes' moments, and dense targets read it through their boxes' Taylor
series. Sparse points write to it or read from it one by one. Where a device has stencils and they cost less, "auto"
takes dense points through those in the place of a series (`_plan/stencil.py`).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._layouts.sums import Grid, Neighbourhood, Output, Patches, Tiles, neighbourhood
from gpufgt._lazy import lazy
from gpufgt._plan import extent, planner, sides
from gpufgt._plan.fine_grids import StencilPrices, stencil_prices
from gpufgt._plan.lattice import AXES, CUT_OFF_SHARE, ROUNDING_SHARE, Lattice
from gpufgt._plan.planner import SidePlan
from gpufgt._plan.sample import Sample, take_tile_sample
from gpufgt._plan.series import Series
from gpufgt._plan.stencil import PERIOD, Stencil
from gpufgt.transform.core.kept_grids import KeptGrids
from gpufgt.transform.core.near import NearSum
from gpufgt.transform.core.sources import Sources, checked_extremes, checked_sample
from gpufgt.transform.explanation import Explanation

_CLASS_RATIO, _WORTH_CLASSES = 8, 10
"""Tiles are classed by powers of 8 in their counts, in calls that cost at least 10 sorts by tile."""
_KEEPING = 4
"""Making the grids that a transform keeps may take this many times as long as the rest of its first call."""
_FEW_SPARSE = 12
"""The fixed cost of sparse tiles, on top of their pairs and lone points, in calls of the near route."""
PATCH_BYTES = 1 << 27
"""Patches may take this much memory, or as much as the sources do. Beyond it they are made and dropped in batches."""


def _of_some(make: Callable[[Tiles], Array], tiles: Tiles, which: np.ndarray) -> Array:
    return make(tiles.select(which))


class _Expanded(NamedTuple):
    dense: list[Patches]
    sparse: list[Patches]
    near: NearSum | None


class ExpansionSum:
    """A transform through expansions. `method` is "auto", or the one route that every tile must take.

    A transform in chunks fixes the `grid`, adds the `known` patches of other sources, and sets a `budget`.
    """

    def __init__(
        self,
        sources: Sources,
        lattice: Lattice,
        method: str,
        *,
        grid: Grid | None = None,
        known: Sequence[Patches] = (),
        budget: int = PATCH_BYTES,
    ) -> None:
        self._sources, self._lattice, self._method, self._known = sources, lattice, method, known
        self._loops, self._columns = sources.device.sums, sources.weights.columns
        self._outputs = self._columns * (1 + sources.dims * lattice.gradient)
        self._grid: Grid = grid or planner.grid_for(lattice, sources.bandwidth, sources.sample)
        # The errors of all the bases that chunks use add up, and below three dimensions the series leave no room.
        self._sources_take_boxes = grid is not None and sources.dims < AXES
        self.source_side = self._plan_side(sources.sample, False)
        self._patch_bytes = self._columns * math.prod(lattice.patch_shape) * lattice.dtype.itemsize
        self._budget = max(budget, sources.points.nbytes, 64 * self._patch_bytes)
        dense = planner.dense_count(sources.costs, lattice, self._columns)
        forced = {"hermite": (0, math.inf), "taylor": (math.inf, 0), "hermite-taylor": (0, 0)}
        self._dense_sources, self._dense_targets = forced.get(method, (dense, dense))
        if method == "taylor":
            self.source_side = self.source_side._replace(window=None)

    @property
    def nbytes(self) -> int:
        """The memory that is kept for the sources from call to call."""
        made = (group.brick.values if group.brick else group.patches for group in self._expanded.dense)
        return self._sources.weights.values.nbytes + sum(each.nbytes for each in made if not callable(each))

    def plan(self, targets: Sample, source_discount: float) -> tuple[float, SidePlan]:
        """The estimated cost of a call, and the plan for its targets. A kept transform has a discount."""
        costs, lattice = self._sources.costs, self._lattice
        side = self._plan_side(targets, True)
        spread = planner.lone_cost(costs, lattice, self._columns, len(self._sources.points))
        read = planner.lone_cost(costs, lattice, self._outputs, targets.count)
        if self._method == "hermite":
            side = side._replace(window=None)
        ours, prices = self.source_side, (costs, lattice, self._columns)
        # Patches that do not fit are made anew in every call, and some of them twice.
        expand = ours.cost * (source_discount if ours.window or ours.tiles * self._patch_bytes <= self._budget else 1.5)
        boxed = side.cost + planner.mixed_cost(*prices, self._outputs, side, ours)
        boxed += planner.mixed_cost(*prices, self._columns, ours, side)
        # Either side, but not both, may skip its boxes and go point by point. Its tiles then still cost `fixed`.
        cost = min(expand + boxed, spread + side.fixed + side.cost, expand + read + ours.fixed)
        if source_discount < 1 and self._kept:
            # A call at as many targets as there are sources is often the only one. Calls at few come in crowds.
            discount = min(targets.count / len(self._sources.points), 1)
            if kept := self._kept.plan(targets, boxed, discount, _KEEPING * (ours.cost + boxed)):
                return expand + kept.cost, kept
        return cost, side

    def write(self, targets: Array, sample: Sample, side: SidePlan, output: Output) -> None:
        """Write the results of all targets."""
        grid, expanded, loops = self._grid, self._expanded, self._loops
        every_source, rows = expanded.dense + expanded.sparse, None
        side = self._widened(side, targets, True)
        if side.window:
            where = (grid, side.basis, side.window, output)
            if side.is_kept and self._kept:
                rows = self._kept.write(every_source, targets, side.window, output)
            else:
                rows = self._for(side.basis).evaluate_window(every_source, targets, *where)
            if not len(rows):
                return
        dense, sparse = self._by_tile(targets, rows, sample, self._dense_targets, "targets", side)
        for tiles, around in self._batches(every_source, dense):
            for basis, which in self._by_basis(targets, tiles, side, True):
                nearby = [(patches, table[which]) for patches, table in around]
                self._for(basis).evaluate_tiles(nearby, targets, grid, basis, tiles.select(which), output)
        if not len(sparse.coords):
            return
        rows = sparse.rows()
        if expanded.near:
            expanded.near.write(targets, rows, checked_sample(targets, "targets", rows), output)
        else:
            output.values[rows] = 0
        # There may be far more sparse target tiles than dense source tiles, so the search starts from the latter.
        beside = [self._find(sparse.coords, group.coords) for group in expanded.dense]
        if beside and (reached := np.unique(np.concatenate(beside, axis=None)))[-1] >= 0:
            for tiles, around in self._batches(expanded.dense, sparse.select(reached[reached >= 0])):
                loops.read_lone(around, targets, grid, tiles, output)

    def explain(self, targets: Array, sample: Sample, side: SidePlan) -> Explanation:
        sources, lattice = self._sources, self._lattice
        ours = self._classes(sources.points, sources.sample, self.source_side, self._dense_sources, "sources")
        theirs = self._classes(targets, sample, side, self._dense_targets, "targets")
        routes = {"near": (1, 1), "hermite": (0, 1), "taylor": (1, 0), "hermite-taylor": (0, 0)}
        pairs = {
            route: int((self._find(ours[i].coords, theirs[j].coords) >= 0).sum()) for route, (i, j) in routes.items()
        }
        if not any(pairs.values()):
            pairs["near" if self._method == "auto" else self._method] = 1
        shown = self.source_side.basis if len(ours[0].coords) else side.basis
        # Sparser tiles may have a series of their own, so the worst on offer is charged.
        errors = [series.error for series in planner.series_on_offer(lattice)]
        series_error = max(*errors, prices.stencil.error if (prices := self._stencil_prices(True)) else 0.0)
        steps, order = (
            (shown.box_steps, max(shown.orders)) if isinstance(shown, Series) else (PERIOD / shown.cells, shown.width)
        )
        return Explanation(
            routes={"direct": 0.0} | {route: count / sum(pairs.values()) for route, count in pairs.items()},
            error_bound=lattice.error + 2 * series_error + (CUT_OFF_SHARE + ROUNDING_SHARE) * lattice.eps,
            box_side=steps * lattice.spacing,
            order=order,
        )

    def condense(self, dense_from: float) -> tuple[list[Patches], Array | None]:
        """The patches of tiles with `dense_from` sources or more, and the rows of any other sources."""
        side = self.source_side
        if side.window and side.window.count * dense_from > len(self._sources.points):
            side = side._replace(window=None)
        groups, sparse = self._expand(side, dense_from, math.inf)
        made = [Patches(group.coords, group.near(np.arange(len(group.coords)))[0]) for group in groups]
        return made, sparse and sparse.rows()

    @lazy
    def _expanded(self) -> _Expanded:
        sources, grid = self._sources, self._grid
        groups, sparse = self._expand(
            self._widened(self.source_side, sources.points, False), self._dense_sources, self._budget
        )
        groups += self._known
        if not sparse:
            return _Expanded(groups, [], None)
        spread = partial(self._loops.spread_lone, sources.points, sources.weights, grid)
        near = NearSum(sources, sparse.rows(), self._lattice.eps, CUT_OFF_SHARE, self._lattice.gradient)
        return _Expanded(groups, [Patches(sparse.coords, partial(_of_some, spread, sparse))], near)

    def _expand(self, side: SidePlan, dense_from: float, budget: float) -> tuple[list[Patches], Tiles | None]:
        """The patches of the dense source tiles, and the sparse tiles if there are any."""
        sources, grid = self._sources, self._grid
        points, weights, groups, rows = sources.points, sources.weights, [], None
        if side.window:
            made, rows = self._for(side.basis).expand_window(points, weights, grid, side.basis, side.window)
            groups.append(made)
            if not len(rows):
                return groups, None
        dense, sparse = self._by_tile(
            points, rows, sources.sample, dense_from, "sources", side if budget < math.inf else None
        )
        fits = len(dense.coords) * self._patch_bytes <= budget
        for basis, which in self._by_basis(points, dense, side, False):
            alike = dense.select(which)
            expand = partial(self._for(basis).expand_tiles, points, weights, grid, basis)
            groups.append(Patches(alike.coords, expand(alike) if fits else partial(_of_some, expand, alike)))
        return groups, sparse if len(sparse.coords) else None

    def _by_tile(
        self,
        points: Array,
        rows: Array | None,
        sample: Sample,
        dense_from: float,
        name: str,
        side: SidePlan | None = None,
    ) -> list[Tiles]:
        """The dense tiles of `points[rows]`, and the sparse ones. With their `side`, the ledger may make all dense."""
        guess = planner.counted_window(self._grid, sample, len(points if rows is None else rows))
        tiles = self._loops.sort_by_tile(points, rows, self._grid, guess)
        # Tiles at the limit hold all that lies beyond it. They stay sparse, and no dense tile touches them.
        remote = (abs(tiles.coords) >= self._grid.farthest_tile - 1).any(axis=1)
        if remote.any():
            require_finite(points, name)
        dense = (tiles.counts >= dense_from) & ~remote
        if side and self._method == "auto" and not dense.all() and not remote.any():
            # A few sparse tiles are not worth starting the near route for.
            costs = self._sources.costs
            waste = int((~dense).sum()) * planner.empty_tile_cost(costs, self._lattice, self._outputs)
            dense |= bool(costs.stencils) and (
                waste < _FEW_SPARSE * costs.near_call or self._waits("sparse tiles", waste)
            )
        return [tiles.select(dense), tiles.select(~dense)]

    def _classes(self, points: Array, sample: Sample, side: SidePlan, dense_from: float, name: str) -> list[Tiles]:
        """`_by_tile` over all points, with the window's tiles counted as dense."""
        dense, sparse = self._by_tile(points, None, sample, dense_from, name)
        if not side.window:
            return [dense, sparse]
        places = sparse.coords - side.window.low
        inside = ((places >= 0) & (places < side.window.shape)).all(axis=1)
        coords, starts, stops = (np.concatenate([dense[i], sparse[i][inside]]) for i in range(3))
        return [Tiles(coords, starts, stops, dense.order, dense.spots), sparse.select(~inside)]

    def _by_basis(
        self, points: Array, dense: Tiles, side: SidePlan, reading: bool
    ) -> Iterable[tuple[Series | Stencil, np.ndarray | slice]]:
        """Classes of tiles of like density, each with a basis of its own if that is worth planning for."""
        costs, counts = self._sources.costs, dense.counts
        if not len(counts):
            return []
        levels = np.log(counts.max() / counts.clip(min(max(self._dense_sources, 1), counts.max()))) // math.log(
            _CLASS_RATIO
        )
        worthwhile = self._method == "auto" and side.cost > _WORTH_CLASSES * costs.tile_call
        if not (worthwhile and (side.window or levels.any())):
            return [(side.basis, slice(None))]
        classes: dict[Series | Stencil, np.ndarray] = {}
        for level in np.unique(levels):
            tiles = dense.select(which := levels == level)
            sample = Sample(take_tile_sample(points, tiles), int(tiles.counts.sum()), None, self._loops.count_occupancy)
            basis = self._plan_side(sample, reading, all_dense=True).basis
            classes[basis] = classes.get(basis, False) | which
        return classes.items()

    def _plan_side(self, sample: Sample, reading: bool, *, all_dense: bool = False) -> SidePlan:
        side = (self._sources.costs, self._grid, self._outputs if reading else self._columns, sample)
        if not (prices := self._stencil_prices(reading)):
            return planner.plan_side(*side, all_dense=True) if all_dense else extent.plan_side(*side)
        return sides.choose(self._sources.costs, self._grid, sample, prices, partial(self._waits, "boxes"), all_dense)

    def _widened(self, side: SidePlan, points: Array, reading: bool) -> SidePlan:
        if not (side.is_ragged and (prices := self._stencil_prices(reading))):
            return side
        extremes = checked_extremes(points, "targets" if reading else "sources").tolist()
        return sides.widen(prices, self._grid, side, len(points), extremes, partial(self._waits, "tiles"))

    def _waits(self, loops: str, saving: float) -> bool:
        """Whether to do without some `loops`. They load once they would have saved about as long as that takes."""
        return self._sources.device.machine.numpy_serves(loops, 1e-9 * saving)

    def _for(self, basis: Series | Stencil) -> Any:
        """The loops that take `basis`."""
        return self._loops if isinstance(basis, Series) else self._loops.stencil_loops

    def _stencil_prices(self, reading: bool) -> StencilPrices | None:
        """For the targets or for the sources, if stencils may be used."""
        if self._method != "auto" or not self._loops.stencil_loops or (self._sources_take_boxes and not reading):
            return None
        return stencil_prices(self._sources.costs, self._lattice, self._outputs if reading else self._columns, reading)

    @lazy
    def _kept(self) -> KeptGrids | None:
        prices, loops = self._stencil_prices(True), self._loops.stencil_loops
        return KeptGrids(self._sources, self._grid, prices, loops) if prices and loops else None

    def _find(self, known: np.ndarray, coords: np.ndarray) -> np.ndarray:
        return self._loops.find_neighbours(known, coords, self._lattice.dims)

    def _batches(self, groups: list[Patches], tiles: Tiles) -> Iterator[tuple[Tiles, Neighbourhood]]:
        """Target tiles with the patches around them, in compact batches if those would not all fit."""
        waiting = [(tiles, [self._find(group.coords, tiles.coords) for group in groups])] if len(tiles.coords) else []
        while waiting:
            tiles, tables = waiting.pop()
            to_make = (table for group, table in zip(groups, tables, strict=True) if callable(group.patches))
            if sum(len(np.unique(table)) for table in to_make) * self._patch_bytes <= self._budget:
                yield tiles, neighbourhood(groups, tables)
                continue
            ranked = np.argsort(tiles.coords[:, tiles.coords.std(axis=0).argmax()], kind="stable")
            waiting += [(tiles.select(half), [table[half] for table in tables]) for half in np.array_split(ranked, 2)]
