"""A regression's bandwidths, by the least leave-one-out squared error."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._checks import check_bandwidth
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES
from gpufgt._progress import with_progress
from gpufgt.density.search import search_by_slopes, search_by_values
from gpufgt.regression.copies import Observations, merge_copies
from gpufgt.regression.planes import Planes
from gpufgt.regression.smoother import Smoother

_RTOL, _PLANE_RTOL = 1e-3, 1e-6  # of each prediction, and of the moments behind a plane's slopes
_FAINTEST_SHARE = 1e-100  # of the heaviest weight; fainter rows have no say
_WIDEST_SPANS = 4.0
_SCAN_STEP, _SCAN_ROWS = 2.5, 20_000
_PASS_WORK, _FEWEST_ROWS = 6e8, 1024  # in pairs times moments
_TOO_NOISY = 0.1  # above the least loss so far: about what a mean of ten rows adds to the noise
_NO_ERROR = 1e-12  # of the outputs' variance


class _LeaveOneOut:
    """The log of the mean squared error, in units of each output's variance, with the points' `axes` alone."""

    def __init__(self, data: Observations, axes: list[int], degree: int, device: Device, most_rows: int) -> None:
        points, rows = data.points[:, axes], np.arange(0, len(data.votes), -(-len(data.votes) // most_rows))
        self.spans, self.count = np.ptp(points, axis=0), len(rows)
        self._data = [device.asarray(each) for each in (points, data.outputs, np.log(data.weights))]
        self._rows, self._targets, self._truth = (
            device.asarray(each) for each in (rows, points[rows], data.outputs[rows])
        )
        self._votes = device.asarray(data.votes[rows, None] / data.votes[rows].sum() / data.outputs.shape[1])
        self._ends = device.asarray(np.stack([data.outputs.min(axis=0), data.outputs.max(axis=0)]))
        self._degree, self._device = degree, device

    def __call__(self, bandwidth: np.ndarray) -> float:
        return self.measure(bandwidth)[0]

    def measure(self, bandwidth: np.ndarray) -> tuple[float, float]:
        """The loss, and the share of rows whose neighbours together weigh less than half as much as the row."""
        table = self._smoother(bandwidth).predict(self._targets, _RTOL, self._rows)
        squares = float((self._votes * (self._capped(table[:, 1:]) - self._truth) ** 2).sum())
        return math.log(squares + _NO_ERROR), float((table[:, 0] < self._lonely_log).mean())

    def with_slopes(self, bandwidth: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and its derivatives by the logs of the bandwidths."""
        xp, smoother, linear = self._device.xp, self._smoother(bandwidth), self._degree == 1
        squares, slopes, rtol = _NO_ERROR, np.zeros(len(bandwidth)), _PLANE_RTOL if linear else _RTOL
        for piece in smoother.pieces(self.count):
            targets, rows = self._targets[piece], self._rows[piece]
            means = smoother.means.walk(targets, rtol, linear, rows)
            planes = Planes(means, smoother.stretch) if linear else None
            predictions = planes.predictions() if planes else means.values
            capped = self._capped(predictions)
            misses = capped - self._truth[piece]
            costs = 2 * self._votes[piece] * misses * (capped == predictions)
            if planes:
                forms = planes.influence(costs)
            else:  # A source moves a mean by its share times its distance from that mean.
                level = (costs * means.values).sum(axis=1, keepdims=True)
                forms = xp.concatenate([-level, xp.zeros(targets.shape), costs], axis=1)[:, None]
            squares += float((self._votes[piece] * misses**2).sum())
            slopes += to_host(smoother.means.spreads(targets, rtol, rows, forms)[:, 1:].sum(axis=0))
        return math.log(squares), slopes / squares

    def _capped(self, predictions: Array) -> Array:
        """Within the outputs' range, or a plane's wild guess at one lonely row would decide the bandwidth."""
        return self._device.xp.clip(predictions, *self._ends)

    def _smoother(self, bandwidth: np.ndarray) -> Smoother:
        points, outputs, log_weights = self._data
        return Smoother(points, outputs, log_weights, bandwidth, self.spans, self._degree, self._device)

    @lazy
    def _lonely_log(self) -> Any:
        return self._data[2][self._rows] - math.log(2)


def select_bandwidth(
    points: np.ndarray, outputs: np.ndarray, weights: np.ndarray, degree: int, device: Device, constant_widths: Any
) -> np.ndarray:
    """The bandwidths (d,) for points (n, d), outputs (n, k) and positive weights on the host.

    The loss has plateaus and several valleys, so coarse scans choose where a local search starts. Axes that do not
    vary get `constant_widths`.
    """
    present = weights > _FAINTEST_SHARE * weights.max()
    data = merge_copies(points[present], outputs[present], weights[present])
    bandwidth = np.ones(points.shape[1]) * constant_widths
    if not (axes := np.flatnonzero(np.ptp(data.points, axis=0) > 0).tolist()):
        return bandwidth
    spread, *ends = np.array([_lengths(data.points[:, axis]) for axis in axes]).T
    check_bandwidth(spread, len(axes), "the spread of X, which sets the bandwidth,")
    limits = np.clip(np.column_stack(ends), [1e-150, 1e-149], [1e149, 1e150])
    data = data._replace(outputs=_standardized(data.outputs, data.weights))
    if not data.outputs.size or len(data.points) < 3:
        bandwidth[axes] = np.clip(spread, *limits.T)
        return bandwidth

    count, dimensions = len(data.points), len(axes)
    moments = dimensions + (1 + degree * dimensions) * (data.outputs.shape[1] + degree * dimensions / 4)
    most_rows = count if dimensions <= AXES else max(_FEWEST_ROWS, int(_PASS_WORK / moments / count))
    loss = _LeaveOneOut(data, axes, degree, device, most_rows)
    tries = _scan(loss.measure, 2 * spread, limits)
    if dimensions > 1:
        # Detail along one axis is lost among the others under a common factor, but shows on that axis alone.
        alone = np.empty(dimensions)
        for place, axis in enumerate(with_progress(axes, "bandwidth search", dimensions)):
            single = _LeaveOneOut(data, [axis], 0, device, _SCAN_ROWS)
            alone[place] = _best(_scan(single.measure, 2 * spread[[place]], limits[[place]]))[0]
        starts = (np.clip(np.minimum(alone * factor, 2 * spread), *limits.T) for factor in (1, _SCAN_STEP))
        tries += [(loss(start), start) for start in starts]
    if dimensions <= AXES:
        bandwidth[axes] = search_by_values(loss, _best(tries), limits)
    else:
        bandwidth[axes] = search_by_slopes(loss.with_slopes, _best(tries), limits, max(0.2 / loss.count, 1e-4))
    return bandwidth


def _scan(
    measure: Callable[[np.ndarray], tuple[float, float]], widest: np.ndarray, limits: np.ndarray
) -> list[tuple[float, np.ndarray]]:
    """Losses and their bandwidths, from `widest` down to where noise prevails, or most rows have no neighbours."""
    tries, bandwidth = [], np.clip(widest, *limits.T)
    while True:
        value, lonely = measure(bandwidth)
        tries.append((value, bandwidth))
        if lonely > 0.5 or value > min(each for each, _ in tries) + _TOO_NOISY or (bandwidth <= limits[:, 0]).all():
            return tries
        bandwidth = np.maximum(bandwidth / _SCAN_STEP, limits[:, 0])


def _best(tries: list[tuple[float, np.ndarray]]) -> np.ndarray:
    """The first, and so the widest, of those that only the sums' errors part from the least."""
    least = min(value for value, _ in tries)
    return next(bandwidth for value, bandwidth in tries if value <= least + 1e-6)


def _lengths(column: np.ndarray) -> tuple[float, float, float]:
    """A standard deviation from the quartiles, and the narrowest and widest bandwidths that are worth trying."""
    ordered = np.sort(column)
    gaps, quarter = np.diff(ordered), len(ordered) // 4
    spread = max((ordered[-1 - quarter] - ordered[quarter]) / 1.349, 0.0)
    gap = float(np.median(gaps[gaps > 0]))
    if spread < gap:  # Most rows share one value.
        distinct = np.unique(ordered)
        spread = max((distinct[-1 - len(distinct) // 4] - distinct[len(distinct) // 4]) / 2.7, gap / 2)
    return spread, gap / 6, _WIDEST_SPANS * (ordered[-1] - ordered[0])


def _standardized(outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The outputs that vary, with a variance of one."""
    outputs, shares = outputs[:, outputs.min(axis=0) < outputs.max(axis=0)], weights[:, None] / weights.sum()
    outputs = outputs / 2 - outputs[len(outputs) // 2] / 2
    outputs /= abs(outputs).max(axis=0)
    outputs -= (shares * outputs).sum(axis=0)
    return outputs / np.sqrt((shares * outputs * outputs).sum(axis=0))
