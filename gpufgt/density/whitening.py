"""Gaussians with a full covariance, summed in coordinates in which they are round. Data is (d, n), as in SciPy."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.spatial.distance import cdist

from gpufgt._arrays import Array, card_of
from gpufgt._checks import require_finite
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._points import Points
from gpufgt.density.covariances import middle
from gpufgt.density.mixture import Mixture, may_bin
from gpufgt.density.weights import log_sum
from gpufgt.transform.core.pairs import TINY_PAIRS

if TYPE_CHECKING:
    from gpufgt.density.binned import BinnedSum

_LARGEST_LOG_TOTAL = 20.0
_FARTHEST = 200.0  # in bandwidths: so near to their origin, points may be scaled before subtracting
_FAINTEST_SUM = 1e-250


class WhitenedMixture:
    """A mixture of Gaussians with the covariance `cholesky @ cholesky.T`. Use it inside `device.scope()`.

    The weights have any total, and None stands for equal ones.
    """

    def __init__(self, dataset: Array, weights: Array | None, cholesky: np.ndarray, device: Device) -> None:
        self._dataset, self._weights, self.device = dataset, weights, device
        self._cholesky, self._widths = cholesky, cholesky.diagonal().astype(np.float64)
        self._log_total = math.log(dataset.shape[1]) if weights is None else log_sum(device.asarray(weights))
        self._log_unit = -self._log_total - sum(map(math.log, self._widths * math.sqrt(2 * math.pi)))

    def log(self, points: Points, rtol: float, *, gradient: bool = False) -> Array:
        """The log-density (m,) at plain points, within `rtol`, or (m, 1 + d) with its gradient."""
        pairs, logs = self._dataset.shape[1] * len(points.values), None
        if 0 < pairs <= TINY_PAIRS and not gradient:
            logs = self._log_of_few(points.values)
        elif may_bin(self._dataset, len(points.values)) and not gradient:
            logs = self._binned.log(points.values.T, rtol)
        if logs is not None:
            return logs + self._log_unit
        logs = self._mixture.log(self._unshear(points.values.T, "points"), rtol, gradient=gradient)
        if gradient and (dims := logs.shape[1] - 1) > 1:
            for axis in range(dims):  # The shear is lower triangular, so each axis needs only those after it.
                logs[:, 1 + axis] = sum(logs[:, 1 + row] * float(self._shear[row, axis]) for row in range(axis, dims))
        return logs

    def _log_of_few(self, points: Array) -> np.ndarray | None:
        """The exact log of the sum, in the fewest calls of NumPy. None on a card, or where it needs more care."""
        if not (type(points) is type(self._dataset) is np.ndarray and self.device.xp is np):
            return None
        origin, inverse, sources = self._whitened
        if sources is None:
            return None
        with np.errstate(all="ignore"):
            terms = cdist((points - origin).dot(inverse), sources, "sqeuclidean")
            np.exp(np.negative(terms, out=terms), out=terms)
            sums = terms.sum(axis=1) if self._weights is None else terms.dot(self._weights)
        return np.log(sums) if sums.min() > _FAINTEST_SUM else None

    @lazy
    @np.errstate(all="ignore")
    def _whitened(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """An origin, the map after which a kernel is exp(-distance ** 2), and the samples (n, d) under it, if safe."""
        origin = self._dataset[:, 0].astype(np.float64)
        inverse = dtrtri(self._cholesky * math.sqrt(2), lower=True)[0].T
        sources = (self._dataset.T - origin).dot(inverse)
        is_moderate = self._weights is None or abs(self._log_total) < _LARGEST_LOG_TOTAL
        return origin, inverse, sources if is_moderate and abs(sources).max() < _FARTHEST else None

    @lazy
    def _binned(self) -> "BinnedSum":
        from gpufgt.density.binned import BinnedSum

        slope = float(self._shear[-1, 0]) if len(self._widths) > 1 else 0.0
        return BinnedSum(self._dataset, self._weights, self._widths, slope, self.device)

    @lazy
    def _shear(self) -> np.ndarray:
        """Only the shear is undone. The transform divides by the widths, after subtracting."""
        return dtrtri(self._cholesky / self._widths, lower=True)[0]

    @lazy
    def _mixture(self) -> Mixture:
        rows = self._unshear(self._dataset, "dataset")
        return Mixture(rows, self._weights, self._widths, self.device, log_total=self._log_total)

    @lazy
    def _centre(self) -> np.ndarray:
        return middle(self._dataset)

    def _unshear(self, points: Array, name: str) -> Array:
        if len(points) == 1:
            rows = self.device.asarray(points.T, np.float64)
        else:
            if card_of(points) not in (None, self.device.index):
                points = self.device.asarray(points)
            rows = self.device.density.shear(points, self._centre, self._shear)
        require_finite(rows, name)
        return rows
