"""Price the routes of a short call from its sizes and its extent. Costs are nanoseconds of one core."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpufgt._cpu.machine import COSTS
from gpufgt._cpu.sums.short.cells import PlainCells
from gpufgt._layouts.sums import Grid
from gpufgt._plan.fine_grids import stencil_prices, window_over
from gpufgt._plan.lattice import AXES, CUT_OFF_SHARE, ROUNDING_SHARE, cut_off, lattice_for
from gpufgt._plan.planner import direct_cost
from gpufgt._plan.stencil import Stencil

_CELL_TARGETS = 6
_PACK = 2.0
"""Laying out one number of a source."""
_SORT_CALL, _SORT_POINT, _CELL, _RUN, _TARGET, _COPY = 12e3, 6.0, 60.0, 40.0, 8.0, 0.3
"""Sorting; a cell of targets, and each run of cells around it; a result; and copying one number of a source."""
_PLANNED_CALL, _PLANNED_POINT = (0.9e6, 1.2e6, 4e6), (8.0, 30.0, 120.0)
"""By dimension, about what the planner's routes cost for a call, and for a point's result, at an eps of 1e-3."""
_WINDOW_AXIS, _UNSORTED = 35e3, 2.5
"""The fixed cost of a window for each axis, and how much slower a point is in a grid that overflows the cache."""
_CACHED_VALUES, _MOST_VALUES = 1 << 16, 1 << 21
_MOST_STEPS = 600
"""The tables of a filter are made once for each length of side, in time that grows with it."""
_THREAD = 100e3
"""A share of the work that is worth waking a thread for."""
_FEW_TERMS, _MOST_CELL_DIMS = (1 << 18, 1 << 25), 8
"""So many pairs, times their axes and results, gain nothing from a plan: in few dimensions, and in more."""


class Sizes(NamedTuple):
    sources: int
    targets: int
    """Both are `rounded_up`."""
    columns: int
    gradient: bool
    spans: tuple[int, ...]
    """Whole bandwidths that cover the sources on each axis."""
    margins: tuple[int, ...]
    """The same for how far targets lie below the sources on each axis, and then above."""

    @property
    def outputs(self) -> int:
        return self.columns * (1 + self.gradient * len(self.spans))


class WindowPlan(NamedTuple):
    cost: float
    stencil: Stencil
    steps: tuple[int, ...]
    below: tuple[float, ...]
    """The steps by which it reaches below the sources."""
    spread_shares: int
    read_shares: int


class PairPlan(NamedTuple):
    """Pairs in neighbouring cells, or with no cells all pairs."""

    fixed: float
    pair: float
    pairs: float
    """If the points are spread evenly."""
    cells: PlainCells | None
    cut_off: float


class ShortPlan(NamedTuple):
    window: WindowPlan | None
    """None if there is none, or it is dearer than the planner's routes."""
    pairs: PairPlan | None
    """None if it is dearer than `limit` even for evenly spread points."""
    limit: float
    """The cost of the best way that is not pair by pair."""


def rounded_up(count: int) -> int:
    """By at most an eighth, so that calls of like size share a plan."""
    return count + -count % (1 << max(count.bit_length() - 4, 0))


def has_few_pairs(sources: int, targets: int, dims: int, outputs: int) -> bool:
    """Whether no plan could beat a direct sum."""
    return sources * targets * (dims + outputs) <= _FEW_TERMS[dims > _MOST_CELL_DIMS]


@lru_cache(maxsize=256)
def plan_short(sizes: Sizes, eps: float, discount: float) -> ShortPlan:
    """`discount` is the share of the work on the sources that this call is charged."""
    dims, points = len(sizes.spans), discount * sizes.columns * sizes.sources + sizes.outputs * sizes.targets
    axes = min(dims, AXES)
    limit = (_PLANNED_CALL[axes - 1] + points * _PLANNED_POINT[axes - 1]) * max(math.log10(eps) / -3, 1)
    pairs = _plan_pairs(sizes, eps, discount)
    least = pairs.fixed + pairs.pair * pairs.pairs
    # Designing a stencil takes a while, so none is asked for where every pair would cost less than any window.
    may_pay = dims <= AXES and pairs.pair * sizes.sources * sizes.targets > dims * _WINDOW_AXIS
    window = _plan_window(sizes, eps, discount) if may_pay else None
    window, limit = (window, window.cost) if window and window.cost < limit else (None, limit)
    return ShortPlan(window, pairs if least < limit else None, limit)


def _plan_window(sizes: Sizes, eps: float, discount: float) -> WindowPlan | None:
    lattice = lattice_for(dims := len(sizes.spans), eps, sizes.gradient)
    reach = cut_off(dims, CUT_OFF_SHARE * lattice.eps / 2, sizes.gradient)
    margins = [min(margin, reach) / lattice.spacing + 0.1 for margin in sizes.margins]
    # The corner is rounded down to a whole step, which takes up to one more.
    lengths = [span / lattice.spacing + margins[k] + margins[dims + k] + 1 for k, span in enumerate(sizes.spans)]
    if max(lengths) > _MOST_STEPS:
        return None
    window = window_over(Grid(lattice, np.ones(AXES), np.zeros(AXES)), [0.0] * dims, lengths)
    spread = window and stencil_prices(COSTS, lattice, sizes.columns, False)
    read = window and stencil_prices(COSTS, lattice, sizes.outputs, True)
    if not (window and spread and read) or read.values(window) > _MOST_VALUES:
        return None
    # Those prices are for two cores, and for points that come in order if their grid is large.
    slowness = 2 * (_UNSORTED if spread.values(window) > _CACHED_VALUES else 1)
    spreading, reading = slowness * spread.point * sizes.sources, slowness * read.point * sizes.targets
    filtering = dims * (_WINDOW_AXIS + (spread.values(window) + read.values(window)) * 2 * spread.costs.value)
    # Each share of the sources has a grid of its own. How many depends on the sizes alone, so the bits do too.
    shares = max(
        _shares(spreading, max(_THREAD, spread.values(window))), -(-sizes.sources // spread.stencil.most_points)
    )
    cost = discount * (spreading + filtering + (shares - 1) * spread.values(window)) + reading
    return WindowPlan(cost, spread.stencil, window.steps, tuple(margins[:dims]), shares, _shares(reading, _THREAD))


def _shares(cost: float, least: float) -> int:
    """One, or an even number that grows slowly, since each costs some Python."""
    return 1 if cost < 2 * least else 2 * min(round(math.sqrt(cost / least / 16)) or 1, 4)


def _plan_pairs(sizes: Sizes, eps: float, discount: float) -> PairPlan:
    dims, everything = len(sizes.spans), sizes.sources * sizes.targets
    pair, results = 2 * direct_cost(COSTS, eps, dims, sizes.outputs, 1), _TARGET * sizes.outputs
    reach = 1.001 * cut_off(min(dims, AXES), (1 - ROUNDING_SHARE) * eps, sizes.gradient)
    widest = sorted(range(dims), key=sizes.spans.__getitem__)
    common = sizes.targets * results + discount * sizes.sources * (dims + sizes.columns) * _PACK
    fixed, pairs, best = common + sizes.sources * 1.5 * pair, float(everything), None
    for axes in range(1, min(dims, AXES) + 1):
        counts, most = {}, sizes.targets / _CELL_TARGETS
        for done, axis in enumerate(widest[-axes:]):
            counts[axis] = int(min(sizes.spans[axis] / reach, most ** (1 / (axes - done))))
            most /= max(counts[axis], 1)
        if min(counts.values()) < 3:
            break
        cells, share = math.prod(counts.values()), math.prod((3 * n - 2) / n**2 for n in counts.values())
        # Targets go four at a time, so each cell has some to spare.
        upkeep = _CELL + 3 ** (axes - 1) * _RUN + sizes.sources * share * (_COPY * (dims + sizes.columns) + 1.5 * pair)
        own = _SORT_CALL + (sizes.sources + sizes.targets) * _SORT_POINT + common + cells * upkeep
        if own + pair * everything * share < fixed + pair * pairs:
            fixed, pairs, best = own, everything * share, counts
    return PairPlan(fixed, pair, pairs, PlainCells.of(best, sizes.spans) if best else None, reach if best else math.inf)
