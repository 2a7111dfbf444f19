"""Quick plans from the points' extent alone, for calls so short that planning would be much of their time."""

import math
from functools import lru_cache

import numpy as np

from gpufgt._plan import planner
from gpufgt._plan.costs import Costs
from gpufgt._plan.lattice import AXES, Lattice
from gpufgt._plan.layout import Grid, Window
from gpufgt._plan.planner import Layout
from gpufgt._plan.sample import Sample

_PLANNING_COST = 200e3
"""Nanoseconds that studying a sample takes."""
_MOST_TILES = 64
_MODEL_POINTS = 2048


def layout_for(costs: Costs, grid: Grid, columns: int, sample: Sample) -> Layout:
    """`planner.layout_for`, but quicker where it can be, and saying when the window holds every point.

    That can be known only from exact extremes, which samples taken on a GPU have.
    """
    whole = _window_around(grid, sample.extremes) if sample.extremes else None
    guess = whole or next(planner.frames(grid, sample), None)
    if guess and guess.count <= _MOST_TILES:
        rounded = round(2 ** (math.ceil(4 * math.log2(sample.count)) / 4))
        layout = _layout_when_full(costs, grid.lattice, columns, guess.shape, rounded)
        # However the points lie, a closer look could save no more than the cost beyond that of sorting them.
        saving = layout.cost - costs.lattice_call - rounded * costs.window_point
        if layout.window and layout.window.shape == guess.shape and saving < _PLANNING_COST:
            return layout._replace(window=guess)
    layout = planner.layout_for(costs, grid, columns, sample)
    if whole and (window := layout.window):
        axes = zip(window.low, window.shape, whole.low, whole.shape, strict=True)
        if all(low <= first and first + needed <= low + length for low, length, first, needed in axes):
            return layout._replace(window=window._replace(holds_all=True))
    return layout


def _window_around(grid: Grid, extremes: tuple[list[float], list[float]]) -> Window | None:
    """The tiles that surely hold all between the extremes, unless those lie beyond the lattice's reach."""
    first, shape, steps, limit = [0] * AXES, [1] * AXES, grid.lattice.steps, grid.farthest_tile - 2
    axes = zip(*extremes, grid.step.tolist(), grid.phase.tolist(), strict=False)
    for axis, (low, high, step, phase) in enumerate(axes):
        start, end = (low / step - phase) / steps, (high / step - phase) / steps
        rounding = 2.0**-50 * (1 + max(-start, end))
        if not -limit < start - rounding <= end + rounding < limit:
            return None
        first[axis] = math.floor(start - rounding)
        shape[axis] = math.floor(end + rounding) - first[axis] + 1
    return Window(tuple(first), tuple(shape), holds_all=True)


@lru_cache(maxsize=256)
def _layout_when_full(costs: Costs, lattice: Lattice, columns: int, shape: tuple[int, ...], count: int) -> Layout:
    """The layout of `count` points spread all over a window of `shape`, which is its dearest case."""
    sides = lattice.steps * np.array(shape[: lattice.dims])
    points = sides * np.random.default_rng(0).uniform(0.01, 0.99, (min(count, _MODEL_POINTS), lattice.dims))
    grid = Grid(lattice, np.ones(AXES), np.zeros(AXES))
    return planner.layout_for(costs, grid, columns, Sample(points, count))
