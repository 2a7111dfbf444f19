"""The density above which a share of the mass lies: a quantile of the density at draws from itself.

No grid is involved, so the kernel may be as narrow as it likes. The draws are independent, one from each of as many
equal strata, and so Hoeffding's inequality bounds the error of a mass whatever the data.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from gpufgt._arrays import to_host
from gpufgt._devices import CPU
from gpufgt._points import Points
from gpufgt.density.columns import moved_by
from gpufgt.density.distribution import read_shares
from gpufgt.density.grids import MOST_AXES
from gpufgt.density.profiles import PROFILES
from gpufgt.density.spaces import Norm, Sphere
from gpufgt.density.terms import Terms
from gpufgt.density.weights import normalize, refuse_signed

_FAILURE = 1e-6  # the chance that a mass errs by more than the tolerance
_FINEST_TOLERANCE, _LOOSEST_TOLERANCE = 3e-4, 0.1
_DRAWS_AT_ONCE = 1 << 20
_RADII = 1 << 14
_FAINTEST_LOG = -30.0


def find_levels(terms: Terms, mass: Any, tolerance: Any, density: Callable[[Points], np.ndarray]) -> np.ndarray:
    """The level for each of `mass`, in its shape. `density` evaluates the estimate on the host."""
    if terms.dimensions > MOST_AXES:
        raise ValueError(f"levels takes up to {MOST_AXES} dimensions, not {terms.dimensions}; take a marginal")
    terms.require_volume("levels")
    refuse_signed(terms.signed, "levels")
    shares = read_shares(mass, "mass")
    if not (isinstance(tolerance, Real) and _FINEST_TOLERANCE <= float(tolerance) <= _LOOSEST_TOLERANCE):
        raise ValueError(f"tolerance must lie between {_FINEST_TOLERANCE} and {_LOOSEST_TOLERANCE}, not {tolerance!r}")
    count = math.ceil(math.log(2 / _FAILURE) / (2 * float(tolerance) ** 2))
    random, heights = np.random.RandomState(np.random.PCG64(0)), np.empty(count)
    weights = np.ones(len(terms.samples.values)) if terms.weights is None else to_host(terms.weights)
    edges = np.concatenate([[0.0], normalize(weights).cumsum()])
    for start in range(0, count, _DRAWS_AT_ONCE):
        strata = np.arange(start, min(start + _DRAWS_AT_ONCE, count))
        # One number picks a sample, and what is left of it the radius, so that both are stratified.
        turns = np.interp((strata + random.random(len(strata))) / count * edges[-1], edges, np.arange(len(edges)))
        rows = np.minimum(turns.astype(np.int64), len(weights) - 1)
        heights[strata] = density(_draw(terms, rows, turns - rows, random))
    heights.sort()
    return np.where(shares < 1, heights[np.minimum(count * (1 - shares), count - 1).astype(np.int64)], 0.0)


def _draw(terms: Terms, rows: np.ndarray, shares: np.ndarray, random: np.random.RandomState) -> Points:
    """A point from the kernel of each row, at the radius that holds its share of that kernel."""
    centres, space = terms.samples.to(CPU).take(rows), terms.metric.space
    scales = np.ones(len(rows)) if terms.scales is None else to_host(terms.scales)[rows]
    radii = _radii(terms, shares)
    if isinstance(space, Sphere):
        # Draw as in a plane, and keep the share by which the sphere's circle is shorter.
        spans, doubtful = terms.widths[0] * scales, np.arange(len(rows))
        while len(doubtful):
            angles = np.minimum(radii[doubtful] * spans[doubtful], math.pi)
            doubtful = doubtful[random.random(len(doubtful)) > np.sinc(angles / math.pi)]
            radii[doubtful] = _radii(terms, random.random(len(doubtful)), math.pi / spans[doubtful])
        return Points(space.travel(centres.values, radii * spans, random.uniform(0, 2 * math.pi, len(rows))))
    assert isinstance(space, Norm)
    steps = space.draw_steps(random, PROFILES["gaussian"], (len(rows), len(terms.widths)))
    steps *= (radii * scales / np.linalg.norm(steps, space.p, axis=1))[:, None] * terms.widths
    return _folded(moved_by(centres, terms.metric.steps(steps)), terms)


def _radii(terms: Terms, shares: np.ndarray, longest: np.ndarray | None = None) -> np.ndarray:
    """The radii, in bandwidths, that hold these shares of a flat kernel, or of its part within `longest`."""
    profile = PROFILES[terms.kernel]
    radii = np.linspace(0, profile.reach(_FAINTEST_LOG), _RADII + 1)
    shells = np.exp(profile.log((radii[1:] + radii[:-1]) / 2)) * np.diff(radii**terms.dimensions)
    # Between two radii of the table, mass grows like the volume.
    masses, volumes = np.concatenate([[0.0], shells.cumsum()]), radii**terms.dimensions
    total = masses[-1] if longest is None else np.interp(longest**terms.dimensions, volumes, masses)
    return np.interp(shares * total, masses, volumes) ** (1 / terms.dimensions)


def _folded(points: Points, terms: Terms) -> Points:
    """Points reflected into the bounds. They are measured as a user's are, and so from no anchor."""
    domain = terms.domain
    if not domain.axes:
        return points
    origin = terms.samples.middle()
    offsets = points.around(origin)
    points = moved_by(points, domain.around(origin).fold(offsets, reflect=True) - offsets)
    if not np.any(domain.anchor):
        return points if points.long else points._replace(values=points.values.clip(domain.low, domain.high))
    long = tuple((np.not_equal(domain.anchor, 0) | (points.long or False)).tolist())
    return moved_by(points._replace(long=long), domain.anchor)
