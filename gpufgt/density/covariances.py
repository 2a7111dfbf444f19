"""The covariance of (d, n) data, and that which a user gives for a kernel."""

from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from gpufgt._arrays import Array, as_array, namespace, to_host
from gpufgt._checks import check_bandwidth, require_finite
from gpufgt._devices import device_of
from gpufgt._points import Axes, order_by_name
from gpufgt.density.weights import log_other_shares, sum_of_squares

_COVARIANCE_NOISE = 1e-7  # rounding in a covariance hides a spread below this share of the widest
_ASYMMETRY = 1e-6  # what float32 can leave in a correlation


def covariance(dataset: Array, weights: Array | None) -> np.ndarray:
    """The unbiased covariance under weights that sum to one, or equal ones, with nothing lost to a large offset."""
    moments = device_of(dataset).density.moments
    centre, count = middle(dataset), dataset.shape[1]
    for _ in range(3):
        mean, squares = moments(dataset, weights, centre)
        if weights is None:
            mean, squares = mean / count, squares / count
        if not (mean**2 > 0.75 * squares.diagonal()).any():
            break
        centre = centre + mean
    if not np.isfinite(squares).all():
        require_finite(dataset.T, "dataset")
        raise ValueError("the covariance of dataset overflows; rescale it")
    unbiased = 1 - (1 / count if weights is None else sum_of_squares(weights))
    if weights is not None and unbiased <= 0.5:
        unbiased = float((weights * namespace(weights).exp(log_other_shares(weights))).sum())
    return (squares - mean[:, None] * mean) / (unbiased or 1.0)


def read_covariance(value: Any, axes: Axes, dimensions: int) -> np.ndarray:
    """A kernel's covariance (d, d) from the user. A table's rows and columns are matched to the axes by name."""
    matrix = np.atleast_2d(to_host(as_array(value, "covariance"))).astype(np.float64)
    if matrix.shape != (dimensions, dimensions):
        raise ValueError(f"covariance must have the shape {(dimensions, dimensions)}, not {np.shape(value)}")
    if hasattr(value, "columns") and (order := order_by_name(tuple(value.columns), axes.names, "covariance")):
        matrix = matrix[np.ix_(order, order)]
    require_finite(matrix, "covariance")
    deviations = np.sqrt(abs(matrix.diagonal()))
    if (abs(matrix - matrix.T) > _ASYMMETRY * np.outer(deviations, deviations)).any():
        raise ValueError(f"covariance must be symmetric, but is {matrix.tolist()}")
    matrix = matrix / 2 + matrix.T / 2
    cholesky, failed = dpotrf(matrix, lower=True)
    if failed or (cholesky.diagonal() < _COVARIANCE_NOISE * deviations).any():
        raise ValueError(f"covariance must be positive definite, but is {matrix.tolist()}")
    check_bandwidth(cholesky.diagonal(), dimensions, "the standard deviation in covariance")
    return matrix


def require_full_rank(matrix: np.ndarray, dataset: Array) -> None:
    """Raise LinAlgError if the data, with this covariance, spreads no more than rounding in some direction.

    Rounding would otherwise decide by chance between an error and a meaningless spike.
    """
    cholesky, failed = dpotrf(matrix, lower=True, clean=True)
    if not failed and len(matrix) > 1:
        gains, deviations = abs(dtrtri(cholesky, lower=True)[0]), np.sqrt(matrix.diagonal())
        thinness = gains @ deviations
        if thinness.max() > 1e3:
            precision = np.finfo(dataset.dtype if dataset.dtype.kind == "f" else np.float64).eps
            rounding = max(precision, np.finfo(np.float64).eps) * (abs(middle(dataset)) + deviations)
            failed = ((thinness > 1e3) & (thinness * _COVARIANCE_NOISE + gains @ rounding > 1)).any()
    if failed:
        raise np.linalg.LinAlgError("the data's covariance is singular to working precision")


def middle(dataset: Array) -> np.ndarray:
    """The median of a few of the points: near the bulk of the data, wherever the outliers are."""
    few = to_host(dataset[:, :: max(1, dataset.shape[1] // 256)]).astype(np.float64)
    few.sort()
    return few[:, few.shape[1] // 2]
