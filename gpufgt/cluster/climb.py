"""Move all seeds uphill together, dropping those that stop and joining those that meet."""

from dataclasses import dataclass

import numpy as np

from gpufgt._arrays import Array
from gpufgt.cluster.landscape import STEP_ERROR, Landscape
from gpufgt.cluster.seeds import group

# Seeds that share a grid cell climb on as one. These are the cells' diagonals, in bandwidths.
_SAME_WINDOW = 1e-9  # flat windows with the same points give the same mean, up to rounding
_SAME_PATH = 1e-3
_SAME_SLOPE = 0.18
_FEW_SEEDS = 1000
_STEPS_BETWEEN_JOINS = 3


@dataclass
class Ends:
    """Where the seeds stopped."""

    points: Array
    """The end of each path (k, d)."""
    log_masses: Array
    """The log of the mass under the kernel there (k,), or -inf for an empty window."""
    of_seed: Array
    """Which end each seed reached (m,)."""
    iterations: int


def climb(landscape: Landscape, seeds: Array, max_iter: int, *, ends_only: bool = False) -> Ends:
    """Take at most `max_iter + 1` steps from each seed, as scikit-learn does.

    The flat kernel takes scikit-learn's very steps. Smooth kernels crawl on gentle slopes, so they
    extrapolate over many steps at once where the step barely changes. With `ends_only`, the caller does
    not care which seed reached which end, and large crowds are joined early.
    """
    xp, loops, unit = landscape.device.xp, landscape.device.loops("modes"), landscape.unit
    flat, dimensions = landscape.kernel == "flat", seeds.shape[1]
    points, names = seeds, xp.arange(len(seeds))
    memory = xp.zeros((len(seeds), 0 if flat else 1 + dimensions))
    stopped, joins = [], []
    for iteration in range(max_iter + 1):
        if flat or iteration % _STEPS_BETWEEN_JOINS == 0:
            cell = (
                _SAME_WINDOW
                if flat
                else _SAME_SLOPE
                if ends_only and len(points) > _FEW_SEEDS
                else _SAME_PATH
            )
            firsts, groups = group(points, unit * (cell / dimensions**0.5))
            if len(firsts) < len(points) or iteration == 0:  # the first `take` also copies the seeds
                leaders = xp.take(names, firsts)
                joins.append((names, leaders, groups))
                names, points, memory = (
                    leaders,
                    xp.take(points, firsts, axis=0),
                    xp.take(memory, firsts, axis=0),
                )
        if flat:
            table = landscape.window_sums(points)
            moving = loops.advance_flat(table, points, unit)
        else:
            table = landscape.steps(points)
            moving = loops.advance_smooth(table, points, memory, unit, 10 * STEP_ERROR)
        going = xp.flatnonzero(moving) if iteration < max_iter else names[:0]
        if len(going) < len(points):
            done = xp.flatnonzero(~moving) if len(going) else slice(None)
            stopped.append((names[done], points[done], table[:, 0][done]))
            names, points, memory = (xp.take(array, going, axis=0) for array in (names, points, memory))
        if not len(going):
            break

    names, points, masses = (xp.concatenate(arrays) for arrays in zip(*stopped, strict=True))
    of_seed = xp.empty(len(seeds), np.int64)
    of_seed[names] = xp.arange(len(names))
    for members, leaders, groups in reversed(joins):
        of_seed[members] = xp.take(of_seed[leaders], groups)
    if flat:
        masses = xp.where(masses > 0, xp.log(xp.where(masses > 0, masses, 1.0)), -np.inf)
    return Ends(points, masses, of_seed, iteration)
