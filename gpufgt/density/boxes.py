"""The mass of a Gaussian mixture inside a box, without the cancellation that zeroes the tails."""

import itertools
from typing import Any

import numpy as np
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from gpufgt._progress import with_progress
from gpufgt._threads import run_chunks
from gpufgt.density.cuboids import CUBOID_ERROR, by_edges
from gpufgt.density.rectangles import MOST_CORRELATION, TOLERANCE, by_corners, by_strips, interval_mass, mass_ceilings

_BATCH, _SAMPLED_AT_ONCE, _ESTIMATES_AT_ONCE = 1024, 16, 2048
_CUBOID_TOLERANCE = 1e-4  # sampling would come no closer to a faint mass
_FAINTEST, _GUESSED_SHARE = 1e-305, 1e-3


def box_mass(
    low: np.ndarray,
    high: np.ndarray,
    weights: np.ndarray,
    covariance: np.ndarray,
    maxpts: int | None = None,
    rng: Any = None,
) -> np.float64:
    """sum_j w_j P(low_j <= N(0, covariance) <= high_j), for limits (n, d) measured from each kernel's centre.

    Each axis on which the box is reversed negates it. Up to three dimensions a quick rule serves all but faint
    boxes. Otherwise kernels are integrated, largest first, until the rest cannot matter: by quadrature in two
    dimensions, and by SciPy's quasi-Monte Carlo rule above.
    """
    low, high = np.ascontiguousarray(low.T), np.ascontiguousarray(high.T)
    deviations = np.sqrt(covariance.diagonal())[:, None]
    starts, ends = np.minimum(low, high) / deviations, np.maximum(low, high) / deviations
    if np.isnan(starts).any():
        return np.float64(np.nan)
    if (starts == ends).all(axis=1).any():
        return np.float64(0.0)
    sign = (-1) ** int((high < low).any(axis=1).sum())
    if len(deviations) == 1:
        return sign * (weights * interval_mass(starts[0], ends[0])).sum()
    correlation = covariance / (deviations * deviations.T)
    if len(deviations) == 2:
        slope = min(max(float(correlation[0, 1]), -MOST_CORRELATION), MOST_CORRELATION)
        return sign * _rectangle_mass(starts, ends, weights, slope)
    if len(deviations) == 3:

        def part(first: int, last: int) -> np.float64:
            return by_edges(starts[:, first:last], ends[:, first:last], correlation) @ weights[first:last]

        total = np.sum(run_chunks(part, len(weights), _ESTIMATES_AT_ONCE))
        if total * _CUBOID_TOLERANCE >= CUBOID_ERROR * weights.sum():
            return sign * total
    return sign * _sampled_mass(starts.T, ends.T, weights, correlation, maxpts, rng)


def _rectangle_mass(starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, correlation: float) -> np.float64:
    """For limits (2, n)."""

    def estimate(first: int, last: int) -> np.ndarray:
        return by_corners(starts[:, first:last], ends[:, first:last], correlation) * weights[first:last]

    masses, errors = np.hstack(run_chunks(estimate, len(weights), _ESTIMATES_AT_ONCE))
    if errors.sum() <= TOLERANCE * (total := masses.sum()):
        return total
    ceilings = weights * mass_ceilings(starts, ends, correlation)
    masses[ceilings < errors], errors = 0.0, np.minimum(errors, ceilings)
    rows = np.argsort(-errors)
    remaining, done = np.cumsum(errors[rows][::-1])[::-1], 0
    # The first batch guesses at the total, which may not be known to a single digit.
    least = max(np.maximum(masses - errors, 0.0).sum(), _GUESSED_SHARE * errors.max())
    for _ in with_progress(itertools.count(), "integrating"):
        batch = rows[done : done + _BATCH][remaining[done : done + _BATCH] > TOLERANCE * least + _FAINTEST]
        if not len(batch):
            break
        masses[batch], errors[batch] = weights[batch] * by_strips(starts[:, batch], ends[:, batch], correlation), 0.0
        least, done = np.maximum(masses - errors, 0.0).sum(), done + len(batch)
    return np.maximum(masses, 0.0).sum()


def _sampled_mass(
    starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, correlation: np.ndarray, maxpts: int | None, rng: Any
) -> np.float64:
    """For limits (n, d). A kernel that only one axis cuts has a closed form."""
    masses = interval_mass(starts, ends)
    is_tightest = np.arange(len(correlation)) == masses.argmin(axis=1)[:, None]
    ceilings, misses = masses.min(axis=1), np.where(is_tightest, 0, ndtr(starts) + ndtr(-ends)).sum(axis=1)
    settled, ceilings = misses <= TOLERANCE * ceilings, weights * ceilings
    total = ceilings[settled].sum()
    rows = np.flatnonzero(~settled)
    rows = rows[np.argsort(-ceilings[rows])]
    remaining = np.cumsum(ceilings[rows][::-1])[::-1]
    # One stream serves all batches. Before 2.2, NumPy makes no Generator of a RandomState.
    rng = rng if isinstance(rng, np.random.RandomState) else np.random.default_rng(rng)
    for first in with_progress(firsts := range(0, len(rows), _SAMPLED_AT_ONCE), "integrating", len(firsts)):
        if remaining[first] <= TOLERANCE * total:
            break
        batch = rows[first : first + _SAMPLED_AT_ONCE]
        # SciPy subtracts distribution functions, which is accurate in lower tails only.
        flips = np.where(starts[batch[0]] > -ends[batch[0]], -1.0, 1.0)
        lower, upper = np.sort([starts[batch] * flips, ends[batch] * flips], axis=0)
        flipped = correlation * np.outer(flips, flips)
        values = multivariate_normal.cdf(upper, lower_limit=lower, cov=flipped, maxpts=maxpts, rng=rng)
        total += (weights[batch] * values).sum()
    return total
