"""Choose between boxes and stencils for one side of a call."""

import math
from collections.abc import Callable

from gpufgt._layouts.sums import Grid, Range, Window
from gpufgt._plan import extent, planner
from gpufgt._plan.costs import Costs
from gpufgt._plan.fine_grids import StencilPrices, window_over
from gpufgt._plan.planner import SidePlan
from gpufgt._plan.sample import TRIMS, Sample

_MOST_VALUES = 3 << 20
"""In the grids of a window. Each thread that takes sources has its own."""
_RAGGED = 0.08
"""Points thin out towards an end if the outer fiftieth of them takes this share of their range."""
_MOST_UNSEEN_SAVING = 1e8
"""Nanoseconds. A window that may lose more is compared with boxes even while those are not loaded."""
_SCAN_COST = 0.3
"""Nanoseconds for each coordinate, to find the extremes."""


def choose(
    costs: Costs,
    grid: Grid,
    sample: Sample,
    prices: StencilPrices,
    waits: Callable[[float], bool],
    all_dense: bool = False,
) -> SidePlan:
    """As `planner.plan_side`, with a stencil at these `prices` also on offer.

    `waits` is told what boxes would save, and says whether to do without them, as their loops are not yet loaded.
    """
    columns = prices.columns
    plans = [plan] if not all_dense and (plan := _around_all(costs, grid, prices, sample)) else []
    if plans:
        saving = plans[0].cost - planner.least_cost(costs, grid.lattice, columns, sample.count)
        if saving < extent.PLANNING_COST or (saving < _MOST_UNSEEN_SAVING and waits(saving)):
            return plans[0]
    if all_dense:
        by_boxes = planner.plan_side(costs, grid, columns, sample, all_dense=True)
    else:
        by_boxes = extent.plan_side(costs, grid, columns, sample)
    if census := by_boxes.census:
        cost = costs.lattice_call + census.rest + prices.in_tiles(census.dense, census.pieces)
        plans.append(by_boxes._replace(cost=cost, basis=prices.stencil, window=None))
        # A sample misses more boxes the less evenly they are filled. Tiles are classed by density only in such data.
        missed = min(max(math.log2(census.skew) / 4, all_dense / 4, 0), 0.8)
        missed /= 2 if by_boxes.window else 1  # A window translates all its boxes, whichever are filled.
        by_boxes = by_boxes._replace(cost=by_boxes.cost + missed * max(by_boxes.cost - census.rest, 0))
        if not all_dense and len(plans) == 1:
            plans += _around_core(grid, prices, sample, plans[0], census.rest)
    best = min(plans, key=lambda plan: plan.cost, default=by_boxes)
    return best if best.cost <= by_boxes.cost or waits(best.cost - by_boxes.cost) else by_boxes


def _window_cost(prices: StencilPrices, window: Window | None, count: int) -> float:
    if not window or prices.values(window) > _MOST_VALUES:
        return math.inf
    return prices.points_in(window, count) + prices.grids_over(window, count)


def _around_all(costs: Costs, grid: Grid, prices: StencilPrices, sample: Sample) -> SidePlan | None:
    """A window over the sample, with margins for the points that it missed."""
    lows, highs, is_ragged = [], [], False
    for low, high, inner_low, inner_high in zip(*sample.bounds, *sample.ranges[-3], strict=True):
        gaps, size = (inner_low - low, high - inner_high), high - low
        is_ragged |= max(gaps) > _RAGGED * size
        below, above = (
            max(6 * size / len(sample.points), gap / 2) * (sample.count > len(sample.points)) for gap in gaps
        )
        lows.append(low - below)
        highs.append(high + above)
    cost = _window_cost(prices, window := window_over(grid, lows, highs), sample.count)
    if not window or cost == math.inf:
        return None
    fixed = prices.grids_over(window, sample.count) + costs.lattice_call + costs.tile_call + costs.near_call
    cost += is_ragged * (_SCAN_COST * sample.count * len(lows) + prices.grids_over(window, sample.count) / 2)
    return SidePlan(cost, prices.stencil, window, fixed, is_ragged=is_ragged)


def _around_core(grid: Grid, prices: StencilPrices, sample: Sample, by_tile: SidePlan, rest: float) -> list[SidePlan]:
    """Windows that leave out the sample's tails, which are then sorted by tile."""
    plans = []
    for trim, (lows, highs) in zip(TRIMS[1:], sample.ranges[1 - len(TRIMS) :], strict=True):
        cost = _window_cost(prices, window := window_over(grid, lows, highs), sample.count)
        # What is left out fills few of the tiles' points, but most of the tiles.
        outside = math.sqrt(min(2 * trim * len(lows), 1))
        plans.append(by_tile._replace(cost=cost + rest + outside * (by_tile.cost - rest), window=window))
    return plans


def widen(
    prices: StencilPrices, grid: Grid, side: SidePlan, count: int, extremes: Range, waits: Callable[[float], bool]
) -> SidePlan:
    """A plan that `is_ragged`, with its window stretched to the points' `extremes` if that pays.

    `waits` is told what sorting the outermost points by tile would save, as in `choose`.
    """
    window = window_over(grid, *extremes)
    # The tails of the data reach many tiles, and those cost about as much as the window's grid.
    saving = _window_cost(prices, window, count) - side.cost - side.fixed
    return side._replace(window=window) if saving <= 0 or (saving < math.inf and waits(saving)) else side
