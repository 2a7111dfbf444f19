"""Move all seeds uphill together, dropping those that stop and joining those that meet."""

from dataclasses import dataclass

import numpy as np

from gpufgt._arrays import Array
from gpufgt._progress import with_progress
from gpufgt.cluster.landscape import ROUGH, Landscape
from gpufgt.cluster.seeds import group

# Seeds that share a grid cell climb on as one. These are the cells' diagonals, in bandwidths.
_SAME_WINDOW = 1e-9  # flat windows with the same points give the same mean, up to rounding
_SAME_PATH = 1e-3
FEW_SEEDS = 1000

# A smooth climb stops this far from its end. The last few seeds, which tend to be crawling along narrow
# ridges, stop early and leave the rest to Newton's method.
_TOLERANCE, _STRAGGLER_TOLERANCE, _PATIENCE = 1e-3, 0.05, 20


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


def climb(landscape: Landscape, seeds: Array, max_iter: int) -> Ends:
    """Take at most `max_iter + 1` steps from each seed, as scikit-learn does.

    The flat kernel takes exactly scikit-learn's steps. Smooth kernels crawl on gentle slopes, so they
    extrapolate over many steps at once where the step barely changes.
    """
    xp, loops, unit = landscape.device.xp, landscape.device.points, landscape.unit
    flat, dimensions = landscape.kernel == "flat", seeds.shape[1]
    sides = unit * ((_SAME_WINDOW if flat else _SAME_PATH) / dimensions**0.5)
    points, names = seeds, xp.arange(len(seeds))
    memory = xp.zeros((len(seeds), 0 if flat else 1 + dimensions))
    # A path is named after its seed. `stopped` and `joins` note where paths end and merge, to trace each seed later.
    stopped, joins, next_join = [], [], 0
    for iteration in with_progress(range(max_iter + 1), "mean shift"):
        if flat or iteration == next_join:
            firsts, groups = group(points, sides)
            next_join += 3 if len(firsts) < 0.9 * len(points) else 8  # sooner if it paid
            if len(firsts) < len(points) or iteration == 0:  # the first `take` also copies the seeds
                members = names
                names, points, memory = (array.take(firsts, axis=0) for array in (names, points, memory))
                joins.append((members, names, groups))
        if flat:
            windows = landscape.windows(points)
            moving = loops.advance_flat(windows.table, points, unit)
        else:
            table = landscape.steps(points, ROUGH)
            straggling = iteration >= _PATIENCE and points.size <= 2 * FEW_SEEDS
            tolerance = _STRAGGLER_TOLERANCE if straggling else _TOLERANCE
            moving = loops.advance_smooth(table, points, memory, unit, step_limits(landscape, 0.5, ROUGH, tolerance))
        going = moving.nonzero()[0] if iteration < max_iter else names[:0]
        if len(going) < len(points):
            done = (~moving).nonzero()[0] if len(going) else slice(None)
            log_masses = windows.log_masses(landscape.device) if flat else table[:, 0]
            stopped.append((names[done], points[done], log_masses[done]))
            names, points, memory = (array.take(going, axis=0) for array in (names, points, memory))
        if not len(going):
            break

    names, points, masses = (xp.concatenate(arrays) for arrays in zip(*stopped, strict=True))
    of_seed = xp.empty(len(seeds), np.int64)
    of_seed[names] = xp.arange(len(names))
    for members, leaders, groups in reversed(joins):
        of_seed[members] = of_seed[leaders].take(groups)
    return Ends(points, masses, of_seed, iteration)


def step_limits(landscape: Landscape, haste: float, rtol: float, tolerance: float = _TOLERANCE) -> tuple[float, ...]:
    """What `advance_smooth` takes, for steps within `rtol`. A path's error grows with the square of `haste`."""
    # A compact kernel's bandwidth is its radius, which is about three standard deviations.
    stride = 0.25 if landscape.kernel == "gaussian" else 0.1
    return haste * stride, haste * 0.5, tolerance, rtol / 10
