"""Choose between boxes and stencils for one side of a call."""

import math
from typing import NamedTuple

from gpufgt._layouts.sums import Grid, Range, Window
from gpufgt._plan import extent, planner
from gpufgt._plan.costs import Costs
from gpufgt._plan.fine_grids import StencilPrices, stencil_prices, window_over
from gpufgt._plan.planner import SidePlan
from gpufgt._plan.sample import TRIMS, Sample

_MOST_VALUES = 1 << 22
"""In the grids of a window. Each thread that takes sources has its own."""
_RAGGED = 0.08
"""Points thin out towards an end if the outer fiftieth of them takes this share of their range."""
_SCAN_COST = 0.3
"""Nanoseconds for each coordinate, to find the extremes."""


class Choice(NamedTuple):
    """The cheapest plan for one side of a call, and the cheapest with a stencil, if there is one."""

    best: SidePlan
    by_stencil: SidePlan | None


def choose(costs: Costs, grid: Grid, columns: int, sample: Sample, reading: bool, *, all_dense: bool = False) -> Choice:
    """As `planner.plan_side`. `reading` says that the points are targets."""
    prices = stencil_prices(costs, grid.lattice, columns, reading)
    plans = [plan] if prices and not all_dense and (plan := _around_all(costs, grid, prices, sample)) else []
    if plans and plans[0].cost - planner.least_cost(costs, grid.lattice, columns, sample.count) < extent.PLANNING_COST:
        return Choice(plans[0], plans[0])
    if all_dense:
        by_boxes = planner.plan_side(costs, grid, columns, sample, all_dense=True)
    else:
        by_boxes = extent.plan_side(costs, grid, columns, sample)
    if prices and (census := by_boxes.census):
        pieces = max(census.pieces, census.dense / prices.stencil.most_points)
        cost = (
            costs.lattice_call + census.rest + census.dense * (costs.tile_point + prices.point) + pieces * prices.tile
        )
        plans.append(by_boxes._replace(cost=cost, basis=prices.stencil, window=None))
        if not all_dense and len(plans) == 1:
            plans += _around_core(grid, prices, sample, plans[0], census.rest)
    by_stencil = min(plans, key=lambda plan: plan.cost, default=None)
    return Choice(by_stencil if by_stencil and by_stencil.cost < by_boxes.cost else by_boxes, by_stencil)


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


def widen(costs: Costs, grid: Grid, columns: int, side: SidePlan, count: int, reading: bool, extremes: Range) -> Choice:
    """For a plan that `is_ragged`: its window, or one that reaches the `extremes` and leaves no point out."""
    prices, window = stencil_prices(costs, grid.lattice, columns, reading), window_over(grid, *extremes)
    if not prices or (cost := _window_cost(prices, window, count)) == math.inf:
        return Choice(side, None)
    wide = side._replace(cost=cost, window=window)
    # The tails of the data reach many tiles, and those cost about as much as the window's grid.
    narrow = side._replace(cost=side.cost + side.fixed)
    return Choice(wide if wide.cost < narrow.cost else narrow, wide)
