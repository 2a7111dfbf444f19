"""Full-covariance kernels: the data's covariance, and coordinates in which the kernel is round.

Data is (d, n) here, as in SciPy.
"""

import math
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from gpufgt._arrays import Array, as_array, card_of, namespace, to_host
from gpufgt._checks import check_bandwidth, require_finite
from gpufgt._devices import Device, device_of
from gpufgt._points import Axes, Points, order_by_name
from gpufgt.density.mixture import Mixture
from gpufgt.density.weights import log_other_shares, log_sum

_COVARIANCE_NOISE = 1e-7  # rounding in a covariance hides a spread below this share of the widest
_ASYMMETRY = 1e-6  # what float32 can leave in a correlation


class WhitenedMixture:
    """A mixture of Gaussians with the covariance `cholesky @ cholesky.T`. Use it inside `device.scope()`.

    The weights have any total, and None stands for equal ones.
    """

    def __init__(self, dataset: Array, weights: Array | None, cholesky: np.ndarray, device: Device) -> None:
        self.device = device
        widths = cholesky.diagonal().astype(np.float64)
        if len(cholesky) > 1:
            # Only the shear is undone. The transform divides by the widths, after subtracting.
            self._centre, self._shear = middle(dataset), dtrtri(cholesky / widths, lower=True)[0]
        log_total = math.log(dataset.shape[1]) if weights is None else log_sum(weights := device.asarray(weights))
        weights = device.xp.ones(dataset.shape[1]) if weights is None else weights
        self._mixture = Mixture(self._unshear(dataset, "dataset"), weights, widths, device, log_total=log_total)

    def log(self, points: Points, rtol: float, *, gradient: bool = False) -> Array:
        """The log-density (m,) at plain points, within `rtol`, or (m, 1 + d) with its gradient."""
        logs = self._mixture.log(self._unshear(points.values.T, "points"), rtol, gradient=gradient)
        if gradient and (dims := logs.shape[1] - 1) > 1:
            for axis in range(dims):  # The shear is lower triangular, so each axis needs only those after it.
                logs[:, 1 + axis] = sum(logs[:, 1 + row] * float(self._shear[row, axis]) for row in range(axis, dims))
        return logs

    def _unshear(self, points: Array, name: str) -> Array:
        if len(points) == 1:
            rows = self.device.asarray(points.T, np.float64)
        else:
            if card_of(points) not in (None, self.device.index):
                points = self.device.asarray(points)
            rows = self.device.density.shear(points, self._centre, self._shear)
        require_finite(rows, name)
        return rows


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
    unbiased = 1 - (1 / count if weights is None else float((weights * weights).sum()))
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
