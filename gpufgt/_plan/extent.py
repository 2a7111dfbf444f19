"""Quick plans from the points' extent alone, for calls so short that planning would be much of their time."""

import math
from functools import lru_cache

import numpy as np

from gpufgt._layouts.sums import Grid
from gpufgt._plan import planner
from gpufgt._plan.costs import Costs
from gpufgt._plan.lattice import AXES, Lattice
from gpufgt._plan.planner import SidePlan
from gpufgt._plan.sample import Counter, Sample

PLANNING_COST = 200e3
"""Nanoseconds that studying a sample takes."""
_MOST_TILES = 64
_MODEL_POINTS = 2048


def plan_side(costs: Costs, grid: Grid, columns: int, sample: Sample) -> SidePlan:
    """`planner.plan_side`, but quicker where it can be."""
    guess = next(planner.candidate_windows(grid, sample), None)
    if guess and guess.count <= _MOST_TILES:
        lattice, rounded = grid.lattice, _rounded_up(sample.count)
        if guess.span:
            sides = tuple(_rounded_up(stop - first) for first, stop in guess.span)
        else:
            sides = tuple(lattice.steps * tiles for tiles in guess.shape[: lattice.dims])
        full = _plan_when_full(costs, lattice, columns, sides, rounded, guess.holds_all, sample.counter)
        # However the points lie, a closer look could save no more than the cost beyond that of sorting them.
        saving = full.cost - costs.lattice_call - rounded * costs.window_point
        if full.window and (guess.holds_all or full.window.shape == guess.shape) and saving < PLANNING_COST:
            return SidePlan(full.cost, full.basis, guess, full.fixed)
    return planner.plan_side(costs, grid, columns, sample)


@lru_cache(maxsize=256)
def _rounded_up(number: int) -> int:
    """To a quarter of an octave, so that calls of like size share a plan."""
    return round(2 ** (math.ceil(4 * math.log2(number)) / 4))


@lru_cache(maxsize=256)
def _plan_when_full(
    costs: Costs, lattice: Lattice, columns: int, sides: tuple[int, ...], count: int, holds_all: bool, counter: Counter
) -> SidePlan:
    """The plan for `count` points spread all over a window of `sides` steps, which is its dearest case."""
    points = sides * np.random.default_rng(0).uniform(0.01, 0.99, (min(count, _MODEL_POINTS), lattice.dims))
    sample = Sample(points, count, np.outer([0.01, 0.99], sides) if holds_all else None, counter)
    return planner.plan_side(costs, Grid(lattice, np.ones(AXES), np.zeros(AXES)), columns, sample)
