"""Random points from a fitted density, on the host, and their return in the user's own types."""

import math
from typing import Any

import numpy as np

from gpufgt._arrays import Array, like
from gpufgt._origins import block_sides, by_block, long_axes
from gpufgt._points import Points, write_points
from gpufgt.density.columns import is_plain
from gpufgt.density.domain import Domain
from gpufgt.density.metrics import Metric
from gpufgt.density.profiles import Profile
from gpufgt.density.spaces import EUCLIDEAN, Norm, Sphere


def draw_steps(
    random: np.random.RandomState,
    profile: Profile,
    metric: Metric,
    centres: np.ndarray,
    widths: np.ndarray,
    data: Array,
) -> np.ndarray:
    """A step (n, d) from each centre to a draw from its kernel. `widths` has a row for each, and `data` all samples."""
    if isinstance(metric.space, Sphere):
        places = metric.space.draw_near(random, profile, centres, widths[:, 0])
        west = 0.0 if float(data[:, 1].max()) > math.pi else -math.pi
        places[:, 1] = west + (places[:, 1] - west) % (2 * math.pi)
        return places - centres
    # A metric with no volume has no kernel to draw from, and gets Euclidean steps as in scikit-learn.
    norm = metric.space if isinstance(metric.space, Norm) else EUCLIDEAN
    return metric.steps(norm.draw_steps(random, profile, (len(widths), widths.shape[1])) * widths)


def write_draws(centres: Points, steps: np.ndarray, template: Any, domain: Domain | None = None) -> Any:
    """`centres + steps` (n, d), folded into the domain, as the kind of array that `template` is."""
    if is_plain(centres) and (domain is None or not domain.axes):
        return like(centres.values + steps, template)
    origins, offsets, long = np.zeros(steps.shape), np.empty(steps.shape), long_axes(centres)
    steps = np.where(long, np.rint(steps), steps)  # so that the sums below are whole, and exact
    for origin, rows in by_block(centres, block_sides(long, np.full(len(long), 2.0**10), 0.0)):
        moved = centres.around(origin, rows) + steps[rows]
        origins[rows], offsets[rows] = (
            origin,
            moved if domain is None else domain.around(origin).fold(moved, reflect=True),
        )
    if domain is not None:
        origins, long = origins + domain.anchor, long | (abs(domain.anchor) > 2**53)
    if type(template) is not np.ndarray and long.any():
        long[:] = True  # only NumPy's arrays can hold floats beside integers
    return like(write_points(offsets, origins, centres.axes, tuple(long) if long.any() else None), template)
