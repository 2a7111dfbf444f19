"""Choosing bandwidths from the data: by leave-one-out likelihood, and by Abramson's rule."""

import math

import numpy as np
from scipy.optimize import minimize

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt.density.domain import MAX_IMAGES, Domain
from gpufgt.density.mixture import Mixture, normalize, other_weights

SCALE_LIMIT = 1e4
"""Abramson's rule widens or narrows a kernel by at most this factor."""
_SEARCH_RTOL = 1e-4  # the mean of the errors is far smaller, and so is its change with the bandwidth


def equivalent_radius(kernel: str, dimensions: int) -> float:
    """The bandwidth at which `kernel` has a standard deviation of one along each axis."""
    return math.sqrt({"gaussian": 1, "tophat": dimensions + 2, "epanechnikov": dimensions + 4}[kernel])


def abramson_scales(pilot_logs: Array, weights: Array, device: Device) -> Array:
    """sqrt(g / f_j), from the log of a pilot density f at the points. g is the geometric mean of f."""
    xp = device.xp
    logs = xp.where(weights > 0, pilot_logs, 0.0)
    log_scales = xp.where(weights > 0, 0.5 * ((weights * logs).sum() / weights.sum() - logs), 0.0)
    return xp.exp(xp.clip(log_scales, -math.log(SCALE_LIMIT), math.log(SCALE_LIMIT)))


def select_bandwidth(points: Array, weights: Array, domain: Domain, device: Device) -> np.ndarray:
    """The Gaussian bandwidths (d,) that maximise a robust leave-one-out likelihood.

    The plain likelihood has two faults. One outlier forces a wide kernel; here each density gains one
    point's worth of a broad Cauchy density, which bounds what an outlier can cost. Ties send the bandwidth
    to zero; here a rounded axis keeps at least half its step, repeated rows are left out together, and a
    value that piles up on one axis counts for little more than its neighbours.
    """
    points, weights = to_host(points), to_host(weights)
    points, weights = points[weights > 0], weights[weights > 0]
    levels = [_levels(column) for column in points.T]
    varies = np.array([len(values) > 1 for values, _, _ in levels])
    if not varies.any():
        return np.ones(points.shape[1])
    steps = np.array([_rounding_step(values, counts) for values, _, counts in levels])
    if all(counts.max() > 1 for _, _, counts in levels):
        finest = int(np.argmax([len(values) for values, _, _ in levels]))
        table = np.roll([ranks for _, ranks, _ in levels], -1 - finest, axis=0).T
        cells, firsts, groups = np.unique(table, axis=0, return_index=True, return_inverse=True)
        # Rounding explains repeated rows only if it fills neighbouring cells too. Otherwise they are copies.
        adjacent = (cells[1:, :-1] == cells[:-1, :-1]).all(axis=1)
        adjacent &= np.diff(points[firsts, finest]) < 1.5 * steps[finest]
        if not steps[varies].all() or (np.bincount(groups) > 1).mean() > 2 * adjacent.mean():
            points, weights = points[firsts], np.bincount(groups, weights)
            levels = [_levels(column) for column in points.T]
    votes = normalize(weights * np.min([_pile_discount(counts)[ranks] for _, ranks, counts in levels], axis=0))
    middle, spread = np.array([_middle_and_spread(values, np.bincount(ranks, votes)) for values, ranks, _ in levels]).T

    count = 1 / float((weights**2).sum())
    widest = np.minimum(4 * spread, domain.width / 2)
    for _ in range(2):
        if domain.count_images(widest, "gaussian") > MAX_IMAGES / 100:
            widest = np.minimum(widest, domain.width / (4 if (widest > domain.width / 4).any() else 7))
    narrowest = np.minimum(np.maximum(steps / 2, 1e-12 * spread), widest / 2)
    start = np.clip(spread * count ** (-1 / (varies.sum() + 4)), narrowest, widest)
    domain.limit_bandwidth(start, "gaussian", None)

    # The floor and the density share their factors along constant axes, where the kernel stays at `start`.
    peaks = np.where(varies, math.pi * spread, math.sqrt(2 * math.pi) * start)
    floor = -np.log1p(((points - middle) / spread) ** 2).sum(axis=1) - np.log(peaks).sum() - math.log(count + 1)
    points, weights, votes, floor = (device.asarray(array) for array in (points, weights, votes, floor))
    xp = device.xp
    log_rest, own = xp.log(other_weights(weights)), xp.arange(len(points))

    def bandwidth_at(log_factors: np.ndarray) -> np.ndarray:
        bandwidth = start.copy()
        bandwidth[varies] *= np.exp(log_factors)
        return bandwidth

    def loss(log_factors: np.ndarray) -> float:
        mixture = Mixture(points, weights, bandwidth_at(log_factors), device)
        logs = domain.log_density(mixture, points, _SEARCH_RTOL, exclude=own) - log_rest
        return -float((votes * xp.logaddexp(logs, floor)).sum())

    limits = np.log(np.stack([narrowest, widest], axis=1) / start[:, None])[varies]
    options = {"initial_tr_radius": 0.5, "final_tr_radius": 0.02, "maxfev": 30 + 15 * len(limits)}
    best = minimize(loss, np.zeros(len(limits)), method="COBYQA", bounds=limits, options=options)
    return np.where(varies, bandwidth_at(best.x), np.minimum(1.0, widest))


def _levels(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct values in order, each entry's rank, and their counts. 0.1 + 0.2 ties with 0.3."""
    values, ranks = np.unique(column, return_inverse=True)
    low, high = np.quantile(column, [0.1, 0.9])
    distinct = np.append(True, np.diff(values) > 1e-12 * (high - low))
    ranks = (np.cumsum(distinct) - 1)[ranks]
    return values[distinct], ranks, np.bincount(ranks)


def _rounding_step(values: np.ndarray, counts: np.ndarray) -> float:
    """The step to which an axis was rounded, given its distinct values; zero if it shows no rounding."""
    if len(values) < 2 or counts.max() == 1:
        return 0.0
    gaps = np.sort(np.diff(values))
    # On a lattice many gaps are the smallest one. Continuous data has no such floor.
    step = gaps[len(gaps) // 50]
    return float(step) if gaps[len(gaps) // 4] <= 1.01 * step else 0.0


def _pile_discount(counts: np.ndarray) -> np.ndarray:
    """For each distinct value, a factor that caps its count at four times its larger neighbour's."""
    padded = np.pad(counts, 1)
    return np.minimum(1.0, 4 * np.maximum(np.maximum(padded[:-2], padded[2:]), 1) / counts)


def _middle_and_spread(values: np.ndarray, masses: np.ndarray) -> tuple[float, float]:
    """The median of sorted distinct values, and a standard deviation from their quartiles."""
    if len(values) == 1:
        return float(values[0]), 1.0
    ranks = np.searchsorted(np.cumsum(masses), [0.2501, 0.5001, 0.7501])
    low, middle, high = values[ranks]
    gap = np.diff(values)[max(ranks[1] - 1, 0) : ranks[1] + 1].min()
    return float(middle), float(max((high - low) / 1.349, gap / 2))
