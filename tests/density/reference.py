"""Densities summed pair by pair in float64, sharing no code with the library."""

import itertools
from functools import cache

import numpy as np
from scipy.integrate import quad
from scipy.special import gammaln, logsumexp

KERNELS = {
    "gaussian": lambda r: -(r**2) / 2,
    "exponential": lambda r: -r,
    "tophat": lambda r: np.log(1.0 * (r < 1)),
    "epanechnikov": lambda r: np.log((r < 1) * abs(1 - r**2)),
    "biweight": lambda r: np.log((r < 1) * (1 - r**2) ** 2),
    "linear": lambda r: np.log((r < 1) * abs(1 - r)),
    "cosine": lambda r: np.log((r < 1) * abs(np.cos(np.pi / 2 * r))),
}


@cache
def log_volume(kernel, dims, p=2):
    """The kernel's integral under the p-norm, by quadrature over the radius."""
    ball = dims * (np.log(2) + gammaln(1 + 1 / p)) - gammaln(1 + dims / p)
    end = 200 if kernel in ("gaussian", "exponential") else 1
    shells = quad(lambda r: np.exp(KERNELS[kernel](r)) * dims * r ** (dims - 1), 0, end, epsabs=0, epsrel=1e-13)
    return ball + np.log(shells[0])


def log_density(points, targets, bandwidth, weights=None, kernel="gaussian", scales=1.0, exclude=None, p=2):
    """Points and targets may be Python's integers in arrays of objects, which are subtracted exactly."""
    exact = object if getattr(points, "dtype", None) == np.dtype(object) else float
    points = np.asarray(points, exact).reshape(len(points), -1)
    count, dims = points.shape
    widths = np.broadcast_to(bandwidth, dims) * np.broadcast_to(scales, count)[:, None]
    log_volumes = log_volume(kernel, dims, p) + np.log(widths).sum(axis=1)
    logs = []
    with np.errstate(divide="ignore"):
        log_weights = np.zeros(count) if weights is None else np.log(np.asarray(weights, float))
        for row, target in enumerate(np.asarray(targets, exact).reshape(-1, dims)):
            kept = log_weights if exclude is None else np.where(np.arange(count) == exclude[row], -np.inf, log_weights)
            radii = np.linalg.norm((target - points).astype(float) / widths, p, axis=1)
            logs.append(logsumexp(KERNELS[kernel](radii) - log_volumes + kept) - logsumexp(kept))
    return np.array(logs)


def folded_log_density(points, targets, bandwidth, axes, copies=3, **options):
    """Each axis is None, ("period", length), ("wall", place) or ("box", low, high)."""
    images = []
    for axis, column in zip(axes, np.asarray(targets, float).T, strict=True):
        turns = range(-copies, copies + 1)
        match axis:
            case None:
                images.append([column])
            case ("period", length):
                images.append([column + turn * length for turn in turns])
            case ("wall", place):
                images.append([column, 2 * place - column])
            case ("box", low, high):
                images.append([x + 2 * turn * (high - low) for turn in turns for x in (column, 2 * low - column)])
    terms = [log_density(points, np.stack(image, axis=1), bandwidth, **options) for image in itertools.product(*images)]
    return logsumexp(terms, axis=0)


def full_log_density(dataset, points, covariance, weights=None):
    """For SciPy's layout, with points in columns."""
    values, vectors = np.linalg.eigh(covariance)
    origin = dataset[:, :1]
    return log_density((dataset - origin).T @ vectors, (points - origin).T @ vectors, np.sqrt(values), weights)


def assert_logs_close(found, wanted, rtol=1e-6):
    np.testing.assert_allclose(found, wanted, atol=rtol, rtol=1e-11, equal_nan=False)
