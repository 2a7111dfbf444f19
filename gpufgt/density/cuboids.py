"""The mass of a standard trivariate normal in many boxes, with a small absolute error."""

import math

import numpy as np

from gpufgt.density.rectangles import MOST_CORRELATION, by_corners, gauss_rule, interval_mass

CUBOID_ERROR = 1e-13
_FAINT_LIMIT = 8.5  # in deviations; an edge further out adds under 1e-16


def by_edges(starts: np.ndarray, ends: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """The masses between limits (3, n), each within `CUBOID_ERROR`.

    One axis starts independent of the others. As its correlations grow to their true values, the mass changes by
    the density along the edges of the box (Plackett, 1954).
    """
    axes = np.roll(np.arange(3), -int(abs(correlation[[1, 2, 0], [2, 0, 1]]).argmax()))
    starts, ends, correlation = starts[axes], ends[axes], correlation[np.ix_(axes, axes)]
    (_, first, second), rest = correlation[0], np.clip(correlation[1, 2], -MOST_CORRELATION, MOST_CORRELATION)
    masses = interval_mass(starts[0], ends[0]) * by_corners(starts[1:], ends[1:], rest)[0]
    # The first axis's greatest correlation with any blend of the others grows as tanh(u).
    greatest = min(math.hypot(first, (second - rest * first) / math.sqrt(1 - rest**2)), MOST_CORRELATION)
    if not greatest:
        return masses
    u, weights = gauss_rule(greatest)
    grown, limits = np.tanh(u)[:, None] / greatest, np.stack([starts, ends])
    for across, along in ((1, 2), (2, 1)):
        a, b = grown * correlation[0, across], grown * correlation[0, along]
        spread = np.sqrt((1 - rest**2) / (1 - a * a)) / np.cosh(u)[:, None]
        factors = (
            weights * correlation[0, across] / (greatest * np.cosh(u) ** 2 * 2 * math.pi * np.sqrt(1 - a * a)[:, 0])
        )
        for side, other_side in np.ndindex(2, 2):
            x, y = limits[side, 0], limits[other_side, across]
            rows = np.flatnonzero(np.maximum(abs(x), abs(y)) < _FAINT_LIMIT)
            x, y = x[rows], y[rows]
            gaps = (y - a * x) / (1 - a * a)
            means = b * x + (rest - a * b) * gaps
            inside = interval_mass(*((limit[along, rows] - means) / spread for limit in limits))
            densities = np.exp(-0.5 * (x * x + (y - a * x) * gaps))
            masses[rows] += (-1) ** (side + other_side) * (factors @ (densities * inside))
    return masses
