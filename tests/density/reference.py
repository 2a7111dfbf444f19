"""Densities summed pair by pair in float64, sharing no code with the library."""

import itertools

import numpy as np
from scipy.special import gammaln, logsumexp


def log_density(points, targets, bandwidth, weights=None, kernel="gaussian", scales=1.0, exclude=None):
    points = np.asarray(points, float).reshape(len(points), -1)
    count, dims = points.shape
    weights = np.ones(count) if weights is None else np.asarray(weights, float)
    widths = np.broadcast_to(bandwidth, dims) * np.broadcast_to(scales, count)[:, None]
    ball = dims / 2 * np.log(np.pi) - gammaln(dims / 2 + 1)
    volume = {"gaussian": dims / 2 * np.log(2 * np.pi), "tophat": ball, "epanechnikov": ball + np.log(2 / (dims + 2))}
    log_volumes = volume[kernel] + np.log(widths).sum(axis=1)
    logs = []
    for row, target in enumerate(np.asarray(targets, float).reshape(-1, dims)):
        kept = weights if exclude is None else np.where(np.arange(count) == exclude[row], 0, weights)
        squares = (((target - points) / widths) ** 2).sum(axis=1)
        with np.errstate(divide="ignore"):
            shape = -squares / 2
            if kernel != "gaussian":
                shape = np.log((squares < 1) * (1 if kernel == "tophat" else abs(1 - squares)))
            logs.append(logsumexp(shape - log_volumes + np.log(kept / kept.sum())))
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
