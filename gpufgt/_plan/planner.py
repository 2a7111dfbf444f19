"""Choose, by estimated cost, the method of a call, and the window and box side of its sources and targets."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpufgt._layouts.sums import FARTHEST_STEP, Cells, Grid, Range, Window
from gpufgt._plan.arithmetic import arithmetic_for, term_cost
from gpufgt._plan.bricks import box_products, brick_products, window_brick
from gpufgt._plan.costs import Costs
from gpufgt._plan.fine_grids import stencil_prices
from gpufgt._plan.lattice import AXES, CUT_OFF_SHARE, ROUNDING_SHARE, Lattice, cut_off
from gpufgt._plan.pairs import pair_cost, precision_for
from gpufgt._plan.sample import Sample
from gpufgt._plan.series import Series, series_on_offer
from gpufgt._plan.stencil import Stencil

_MOST_WINDOW_TILES = 1 << 15
_MOST_WINDOW_STEPS = 1 << 15
_MOST_BUCKETS = 1 << 24
_FEW_TILES = 4
"""Extremes that lie no farther apart on an axis are all taken in, whatever the core."""
_MARGIN = 0.02
"""How much farther than the sample the points are taken to reach, as a share of its range."""


class Census(NamedTuple):
    """An estimate of how the points of one side fill tiles."""

    dense: float
    """The points in dense tiles."""
    pieces: float
    """Those tiles, with a crowded one counted for each piece that it is cut into."""
    rest: float
    """The cost of sorting by tile, without the dense points' share, and of the other points."""
    sparse: float
    sparse_tiles: float
    skew: float
    """The points in the tile of an average point, over those in an average tile."""


class SidePlan(NamedTuple):
    """How one side of a call, sources or targets, would go through expansions."""

    cost: float
    basis: Series | Stencil
    window: Window | None
    fixed: float
    """The part of the cost that is due to tiles, whatever their points do."""
    census: Census | None = None
    """Unless a glance was enough to choose a window."""
    is_ragged: bool = False
    """Whether some points are likely to lie outside a stencil's window, so that their extremes are worth finding."""
    is_kept: bool = False
    """Whether the window's grids are those that a kept transform holds on to."""

    @property
    def tiles(self) -> float:
        """An estimate of the dense tiles."""
        return self.window.count if self.window else self.census.pieces if self.census else 0


def direct_cost(
    costs: Costs, eps: float, dims: int, outputs: int, pairs: float, share: float = ROUNDING_SHARE
) -> float:
    """The cost of so many pairs, whose rounding may take `share` of `eps`."""
    return pairs * pair_cost(costs, precision_for(costs, eps, share, dims, outputs, False).arithmetic, dims, outputs)


def cells_for(reach: np.ndarray, sources: Sample, targets: Sample) -> Cells:
    """Buckets for the near route: a plain grid over the samples if that is not too big, else a scattered one."""
    sides = (1.01 * reach).tolist()  # The 1% covers rounding out to FARTHEST_CELL.
    most = min(_MOST_BUCKETS, max(256, 2 * max(sources.count, targets.count)))
    for (low, high), (other_low, other_high) in zip(sources.ranges[:3], targets.ranges, strict=False):
        spans = [max(high[k], other_high[k]) - min(low[k], other_low[k]) for k in range(len(sides))]
        lengths = [int(min(span / side * (1 + 2 * _MARGIN), most)) + 3 for span, side in zip(spans, sides, strict=True)]
        if math.prod(lengths) <= most:
            buckets = 1 << math.prod(lengths).bit_length()
            strides = tuple(math.prod(lengths[:k]) for k in range(len(sides)))
            break
    else:
        # Powers of the plastic number spread rows of cells most evenly around the ring.
        buckets = 1 << (most - 1).bit_length()
        strides = (1, int(buckets * 0.7548776662), int(buckets * 0.5698402910))[: len(sides)]
    return Cells(tuple(sources.median), tuple(1 / side for side in sides), strides, buckets)


def grid_for(lattice: Lattice, bandwidth: np.ndarray, sample: Sample | None) -> Grid:
    """Lay the tiles so that the sample's core takes as few as it can, and the outer ones are well filled."""
    step, phase = [1.0] * AXES, [0.0] * AXES
    for axis, width in enumerate(bandwidth.tolist()):
        step[axis] = width * lattice.spacing
        if sample is None:
            continue
        low, high = (ends[axis] / step[axis] for ends in sample.bounds)
        if not (sample.extremes and high - low < _FEW_TILES * lattice.steps):
            core_low, core_high = (ends[axis] / step[axis] for ends in sample.ranges[2])
            low, high = (low, high) if high - low <= 2 * (core_high - core_low) else (core_low, core_high)
        if max(-low, high) < FARTHEST_STEP:
            tiles = int(((high - low) * (1 + 2 * _MARGIN) + 2) / lattice.steps) + 1
            phase[axis] = round((low + high - tiles * lattice.steps) / 2) % lattice.steps
    return Grid(lattice, np.array(step), np.array(phase, np.float64))


def window_around(grid: Grid, sample: Sample) -> Window | None:
    """The tiles that surely hold all the points, if their extremes are known and within the lattice's reach."""
    if not sample.extremes:
        return None
    first, shape, span = [0] * AXES, [1] * AXES, []
    steps, limit = grid.lattice.steps, grid.farthest_tile - 2
    axes = zip(*sample.extremes, grid.step.tolist(), grid.phase.tolist(), strict=False)
    for axis, (low, high, step, phase) in enumerate(axes):
        start, end = low / step - phase, high / step - phase
        rounding = 2.0**-50 * (steps + max(-start, end))
        if not -limit * steps < start - rounding <= end + rounding < limit * steps:
            return None
        first[axis], lowest = divmod(math.floor(start - rounding), steps)
        highest = math.floor(end + rounding) - first[axis] * steps
        shape[axis] = highest // steps + 1
        span.append((lowest, highest + 1))
    return Window(tuple(first), tuple(shape), True, tuple(span))


def candidate_windows(grid: Grid, sample: Sample) -> Iterator[Window]:
    """The blocks of tiles around the sample, less and less of its tails included."""
    steps, limit = grid.lattice.steps, grid.farthest_tile - 2

    def is_small(shape: Sequence[int]) -> bool:
        return math.prod(shape) <= _MOST_WINDOW_TILES and max(shape) * steps <= _MOST_WINDOW_STEPS

    if (whole := window_around(grid, sample)) and is_small(whole.shape):
        yield whole
    axes = list(zip(grid.step.tolist(), grid.phase.tolist(), strict=True))
    for lows, highs in sample.ranges[bool(sample.extremes) :]:
        first, shape = [0] * AXES, [1] * AXES
        for axis, (low, high) in enumerate(zip(lows, highs, strict=True)):
            (step, phase), margin = axes[axis], 0.25 * _MARGIN * (high - low)
            start, end = ((low - margin) / step - phase) / steps, ((high + margin) / step - phase) / steps
            if not -limit < start <= end < limit:
                break
            first[axis] = math.floor(start)
            shape[axis] = math.floor(end) - first[axis] + 1
        else:
            if is_small(shape):
                yield Window(tuple(first), tuple(shape))


def counted_window(grid: Grid, sample: Sample, count: int) -> Window:
    """The tiles that a sort of `count` points counts in a plain array. The rest are found by hashing."""
    fitting = (each for each in candidate_windows(grid, sample) if each.count <= 64 + count // 4)
    return next(fitting, Window((0,) * AXES, (1,) * AXES))


class _Prices(NamedTuple):
    """What a series costs for each point, visit to a box, and occupied box, row, plane and tile."""

    series: Series
    per_tile: int
    point: float
    visit: float
    box: float
    row: float
    plane: float
    tile: float

    def sweeps(self, boxes: float, tiles: float) -> float:
        """Rows and planes are taken midway between those of boxes packed in a cube and of boxes strewn about."""
        dims, (_, along_y, along_z) = self.series.lattice.dims, self.series.boxes
        each = max(boxes / tiles, 1)
        rows = tiles * math.sqrt(each ** (1 - 1 / dims) * min(each, along_y * along_z))
        planes = tiles * math.sqrt(each ** (1 / dims) * min(each, along_z)) if dims > 2 else 0
        return boxes * self.box + rows * self.row + planes * self.plane + tiles * self.tile


@lru_cache(maxsize=128)
def _prices(costs: Costs, lattice: Lattice, columns: int) -> tuple[_Prices, ...]:
    return tuple(_series_prices(costs, series, columns) for series in series_on_offer(lattice))


def _series_prices(costs: Costs, series: Series, columns: int) -> _Prices:
    arithmetic, (planes, rows, row) = arithmetic_for(costs, series.lattice.eps), series.lattice.patch_shape
    sweep, patch = columns * costs.sweep[arithmetic], columns * planes * rows * row * costs.patch[arithmetic]
    per_tile, point = math.prod(series.boxes), columns * term_cost(costs, series)
    visit = costs.visit + columns * series.terms * costs.visit_term[arithmetic]
    if costs.in_bricks:  # A GPU's prices of terms include their polynomials.
        tile = patch + brick_products(series, series.boxes) * sweep
        return _Prices(series, per_tile, point, visit, box_products(series) * sweep, 0, 0, tile)
    return _Prices(
        series,
        per_tile,
        point + 2 * sum(series.orders) * costs.term[arithmetic],
        visit,
        box=series.terms * (series.widths[0] + 8) * sweep,
        row=int(series.depths.sum()) * series.widths[1] * row * sweep,
        plane=series.orders[2] * series.widths[2] * rows * row * sweep,
        tile=patch + per_tile,
    )


def _window_sweeps(costs: Costs, price: _Prices, window: Window, columns: int) -> tuple[int, float]:
    """The boxes of a window, and the cost of translating them."""
    if not costs.in_bricks:
        boxes = window.count * price.per_tile
        return boxes, 1.5 * price.sweeps(boxes, window.count)
    shape, sweep = window_brick(price.series, window)[0], costs.sweep[arithmetic_for(costs, price.series.lattice.eps)]
    return math.prod(shape), math.prod(shape) * price.box + columns * brick_products(price.series, shape) * sweep


@lru_cache(maxsize=128)
def dense_count(costs: Costs, lattice: Lattice, columns: int) -> int:
    """The count from which a tile is cheaper through expansions than pair by pair, among tiles like it."""
    reach = cut_off(lattice.dims, CUT_OFF_SHARE * lattice.eps, lattice.gradient)
    share = (3 * reach / (lattice.steps * lattice.spacing)) ** lattice.dims
    # In 3-D a stencil's price would make so many tiles of a heavy tail dense that their patches would not all fit.
    count, stencil = 8.0, lattice.dims < AXES and stencil_prices(costs, lattice, columns, False)
    while True:
        # Sources and targets split the cost of their pairs.
        pairs = direct_cost(costs, lattice.eps, lattice.dims, columns, count * count * share / 2)
        # About half of the sparse points lie beside a dense tile, and so visit the lattice as well.
        alone = count * costs.near_point + lone_cost(costs, lattice, columns, count / 2)
        if stencil and count * stencil.point + stencil.tile < pairs + alone:
            return int(count)
        for price in _prices(costs, lattice, columns):
            boxes = -price.per_tile * math.expm1(-count / price.per_tile)
            if count * price.point + boxes * price.visit + price.sweeps(boxes, 1) < pairs + alone:
                return int(count)
        count *= 1.1


def plan_side(costs: Costs, grid: Grid, columns: int, sample: Sample, *, all_dense: bool = False) -> SidePlan:
    """The cheapest way to take the sample's points through expansions.

    With `all_dense` they are known to lie in dense tiles, and are sorted by tile already.
    """
    lattice = grid.lattice
    prices = _prices(costs, lattice, columns)
    sides, unit = _sides(lattice), grid.step[: lattice.dims]
    *by_box, by_tile = sample.crowding(unit, sides)
    count, dense_from = sample.count, dense_count(costs, lattice, columns)
    # Sample points that are alone in their tiles stand for sparse tiles if they stand for many. Those go pair by pair.
    lone_tiles = by_tile.cells(count) - by_tile.occupied + by_tile.ones
    lone = by_tile.ones if by_tile.ones * by_tile.weight < dense_from * lone_tiles else 0
    lone = 0 if all_dense else min(lone, by_tile.size - 1)
    dense = count - lone * by_tile.weight
    sparse_cost = (count - dense) * (costs.tile_point + costs.near_point + 3 ** (lattice.dims - 1) * costs.near_row)
    tiles = by_tile.without(lone).cells(dense)
    pieces = max(tiles, dense / costs.piece_points)
    best = SidePlan(math.inf, prices[0].series, None, 0.0)
    for price, crowding in zip(prices, by_box, strict=True):
        boxes = min(crowding.without(lone).cells(dense * tiles / pieces), tiles * price.per_tile) * pieces / tiles
        cost = dense * (costs.tile_point + price.point) + boxes * price.visit + price.sweeps(boxes, pieces)
        cost += costs.tile_call + sparse_cost
        if cost < best.cost:
            best = SidePlan(cost, price.series, None, 0.0)

    fewest_terms = min(price.per_tile * price.series.terms for price in prices) * columns
    # Even for a few points, a brick may cost less than the launches and waits of a sort by tile.
    spare_tiles = costs.tile_call / min(price.tile for price in prices) if costs.in_bricks else 0
    most_tiles = min(count / dense_from + 1 + spare_tiles, costs.window_terms / fewest_terms)
    fitting = (each for each in candidate_windows(grid, sample) if each.count <= most_tiles)
    window = None if all_dense else next(fitting, None)
    core = sample if window and window.holds_all else window and sample.within(*window_bounds(grid, window))
    if window and core:
        by_box = by_box if core is sample else core.crowding(unit, sides[:-1])
        # What lies outside is sorted by tile after all.
        outside = max((1 - core.count / count) * best.cost, sparse_cost)
        rest = 0.0 if core is sample else costs.tile_call + outside
        for price, crowding in zip(prices, by_box, strict=True):
            boxes, sweeps = _window_sweeps(costs, price, window, columns)
            if boxes * price.series.terms * columns > costs.window_terms:
                continue
            chunk = min(costs.window_chunk(boxes), max(count / 2, 1))
            visits = min(crowding.cells(chunk * core.count / count), boxes) * count / chunk
            # The larger a CPU's chunk, the farther from the cache its points are when their box comes up.
            spill = 0 if costs.in_bricks else max(math.log2(chunk / costs.window_points[0]), 0) / 4
            cost = (
                count * costs.window_point * (1 + spill)
                + core.count * price.point
                + visits * price.visit
                + rest
                + sweeps
            )
            if cost < best.cost:
                best = SidePlan(cost, price.series, window, 0.0)
    fixed = costs.lattice_call + costs.tile_call + costs.near_call + tiles * empty_tile_cost(costs, lattice, columns)
    skew = by_tile.pairs * tiles / count**2
    census = Census(dense, pieces, costs.tile_call + sparse_cost, count - dense, lone_tiles if lone else 0, skew)
    return best._replace(cost=best.cost + costs.lattice_call, fixed=fixed, census=census)


def empty_tile_cost(costs: Costs, lattice: Lattice, columns: int) -> float:
    """Roughly what a dense tile costs whatever it holds: its patch is cleared, written, and read by its neighbours."""
    return 4 * _prices(costs, lattice, columns)[0].tile


def least_cost(costs: Costs, lattice: Lattice, columns: int, count: int) -> float:
    """What `count` points cost through boxes at the very least."""
    return costs.lattice_call + count * (costs.window_point + _prices(costs, lattice, columns)[0].point)


def lone_cost(costs: Costs, lattice: Lattice, columns: int, count: float) -> float:
    """The cost of taking `count` points to or from the lattice one by one, without that of their patches."""
    values = columns * (2 * lattice.pad + 4) * (2 * lattice.pad + 1) ** (lattice.dims - 1)
    return count * (costs.tile_point + values * costs.lone[arithmetic_for(costs, lattice.eps)])


def mixed_cost(costs: Costs, lattice: Lattice, columns: int, outputs: int, side: SidePlan, other: SidePlan) -> float:
    """What the sparse points of one side pay to reach the lattice, where their tiles touch the `other`'s dense ones."""
    covered = side.window and isinstance(side.basis, Series)  # A stencil's window with a census is only a core.
    if covered or not (own := side.census) or not own.sparse_tiles:
        return 0.0
    # Most of a dense tile's neighbours are dense too, or are shared with other dense tiles.
    beside = min(2 * other.tiles / own.sparse_tiles, 1)
    tiles = own.sparse_tiles * empty_tile_cost(costs, lattice, columns) / 3  # Their patches are only written, or read.
    return beside * (tiles + lone_cost(costs, lattice, outputs, own.sparse))


@lru_cache(maxsize=64)
def _sides(lattice: Lattice) -> np.ndarray:
    return np.array([*(series.box_steps for series in series_on_offer(lattice)), lattice.steps], np.float64)


def window_bounds(grid: Grid, window: Window) -> Range:
    """The part of the window that is used, in the user's coordinates."""
    steps = grid.lattice.steps
    span = window.span or [(0, length * steps) for length in window.shape[: grid.lattice.dims]]
    axes = list(zip(span, window.low, grid.phase.tolist(), grid.step.tolist(), strict=False))
    lows, highs = ([(low * steps + ends[i] + phase) * step for ends, low, phase, step in axes] for i in (0, 1))
    return lows, highs
