"""Local means and local planes of some outputs, on one device and within a tolerance."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._progress import with_progress
from gpufgt.density.mixture import may_bin
from gpufgt.regression.planes import Planes
from gpufgt.transform.tails.logarithm import working_rtol
from gpufgt.transform.tails.means import KernelMeans, Means

if TYPE_CHECKING:
    from gpufgt.density.binned import BinnedSum

_PLANE_AIM = 1e-5  # of rtol, since solving for a plane magnifies the errors of its moments
_MOMENTS_AT_ONCE = 1 << 22
_MODERATE_LOG = 100.0
_WIDENING = 1e100


@dataclass
class Smoother:
    """Takes checked float64 arrays on `device`: points (n, d), outputs (n, k) of about unit size, and log-weights.

    `spans` (d,) is the range of all the data on each axis. Use it inside `device.scope()`.
    """

    points: Array
    outputs: Array
    log_weights: Array | None
    bandwidth: np.ndarray
    spans: np.ndarray
    degree: int
    device: Device

    def predict(self, targets: Array, rtol: float, exclude: Array | None = None) -> Array:
        """(m, 1 + k): the log of the kernels' sum, then each prediction p, within `rtol * (1 + |p|)`.

        `exclude` (m,) names a point to leave out at each target, which must leave another.
        """
        rtol = working_rtol(rtol, len(targets) * len(self.points))
        table = self.device.xp.empty((len(targets), 1 + self.outputs.shape[1]))
        pieces = self.pieces(len(targets))
        for rows in with_progress(pieces, "regression", len(pieces)):
            self._fill(table[rows], targets[rows], rtol, None if exclude is None else exclude[rows])
        return table

    def pieces(self, count: int) -> list[slice]:
        """Runs of targets whose moments take little memory."""
        dimensions, columns = len(self.bandwidth), self.outputs.shape[1]
        step = max(1, _MOMENTS_AT_ONCE // (1 + columns + self.degree * dimensions * (dimensions + columns)))
        return [slice(start, start + step) for start in range(0, count, step)]

    @lazy
    def means(self) -> KernelMeans:
        return KernelMeans(self.points, self.log_weights, self.outputs, self.bandwidth, self.device)

    @lazy
    def stretch(self) -> np.ndarray:
        """A plane's spread counts in bandwidths, or in spans where those are shorter. Constant axes have no slope."""
        unit = np.clip(self.spans, self.bandwidth * 1e-50, self.bandwidth)
        return np.where(self.spans > 0, self.bandwidth / unit, 0.0)

    def _on_a_grid(self, targets: Array, rtol: float) -> Means | None:
        """The means along a curve or on a plot's grid, where a density's binned sums are the quickest."""
        if not may_bin(self.points.T, len(targets)) or not (tolerance := self.means.log_tolerance(targets, rtol)):
            return None
        logs = []
        for each in self._binned:
            if (found := each.log(targets.T, tolerance)) is None:
                return None
            logs.append(found)
        return self.means.from_logs(logs, targets, rtol) if logs else None

    @lazy
    def _binned(self) -> list["BinnedSum"]:
        """They take plain weights, and so only moderate ones."""
        from gpufgt.density.binned import BinnedSum

        weights, columns = None, self.means.raised_columns()
        if self.log_weights is not None:
            if float(abs(self.log_weights).max()) > _MODERATE_LOG:
                return []
            weights = self.device.xp.exp(self.log_weights)
            columns = [column * weights for column in columns]
        return [BinnedSum(self.points.T, each, self.bandwidth, 0.0, self.device) for each in (weights, *columns)]

    @np.errstate(all="ignore")  # Rows that the first pass cannot serve hold anything, until the second.
    def _fill(self, table: Array, targets: Array, rtol: float, exclude: Array | None) -> None:
        xp, linear = self.device.xp, self.degree == 1
        if not linear and exclude is None and (means := self._on_a_grid(targets, rtol)):
            tolerance = xp.zeros(len(targets))
        else:
            means, tolerance = self.means.estimate(targets, rtol * (_PLANE_AIM if linear else 1), linear, exclude)
        table[:, 0], doubtful = means.log, tolerance > rtol
        if linear:
            planes = Planes(means, self.stretch)
            table[:, 1:] = predictions = planes.predictions()
            if rtol:
                doubtful |= ~(planes.errors(tolerance) <= rtol * (1 + abs(predictions))).all(axis=1)
        else:
            table[:, 1:] = means.values

        if len(rest := xp.flatnonzero(doubtful)):
            left_out = None if exclude is None else exclude[rest]
            means = self.means.walk(targets.take(rest, axis=0), 0.0 if linear else rtol, linear, left_out)
            table[rest, 0] = means.log
            table[rest, 1:] = Planes(means, self.stretch).predictions() if linear else means.values
        if len(lost := xp.flatnonzero(table[:, 0] == -np.inf)):
            # Every squared distance has overflowed. The nearest points decide, under a far wider kernel too.
            wider = replace(self, bandwidth=np.minimum(self.bandwidth * _WIDENING, 1e300), degree=0)
            table[lost, 1:] = wider.predict(targets[lost], 0.0, None if exclude is None else exclude[lost])[:, 1:]
