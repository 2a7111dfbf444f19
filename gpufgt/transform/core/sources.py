"""The sources of a plain transform, as every route takes them."""

import math
from typing import Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._devices import Device, device_of
from gpufgt._layouts.sums import Output, Weights
from gpufgt._lazy import lazy
from gpufgt._plan.costs import Costs
from gpufgt._plan.extremes import column_extremes
from gpufgt._plan.sample import Sample, take_sample


def checked_sample(points: Array, name: str, rows: Array | None = None) -> Sample:
    """A sample of `points[rows]`. Bad coordinates that it misses are caught when the points are sorted."""
    count = len(points if rows is None else rows)
    sample = Sample(take_sample(points, rows), count, counter=device_of(points).sums.count_occupancy)
    if not sample.finite:
        require_finite(points, name)
    return sample


def checked_extremes(array: Array, name: str) -> np.ndarray:
    """float64 (2, k): the least and greatest of each column of a C-contiguous (n, k), which must all be finite."""
    if not array.size:
        return np.repeat([[np.inf], [-np.inf]], array.shape[1], axis=1)
    # A host array may be bound for a GPU, and then the CPU's loops must stay unloaded.
    find = column_extremes if isinstance(array, np.ndarray) else device_of(array).sums.column_extremes
    if not np.isfinite(extremes := find(array)).all():
        require_finite(array, name)
    return extremes


def survey(
    points: Array, weights: Array, targets: Array, bandwidth: np.ndarray, device: Device, sampled: bool
) -> tuple["Sources", Sample]:
    """The sources and a sample of the targets, from one look at them all, so that a GPU waits once."""
    (ours, theirs), extremes = device.sums.survey_inputs([points, targets], weights, sampled)
    if not ours.finite:
        require_finite(points, "sources")
    sources = Sources(points, weights, bandwidth, device, extremes)
    sources.sample = ours
    if not theirs.finite:
        require_finite(targets, "targets")
    return sources, theirs


class Sources:
    """C-contiguous points (n, d) and weights (n, k) or (1, k) on `device`, with a float64 NumPy bandwidth (d,).

    `extremes` (2, k) stand for the weights' own lows and highs when these sources are part of a larger whole.
    """

    def __init__(
        self, points: Array, weights: Array, bandwidth: np.ndarray, device: Device, extremes: np.ndarray | None = None
    ) -> None:
        self.points, self.bandwidth, self.device = points, bandwidth, device
        self.dims = len(bandwidth)
        self.costs: Costs = device.machine.prices()
        ranges = (device.sums.column_extremes(weights) if extremes is None else extremes).T.tolist()
        if not all(math.isfinite(end) for ends in ranges for end in ends):
            require_finite(weights, "weights")
        self.weights = Weights.of(weights, ranges)

    @lazy
    def sample(self) -> Sample:
        return checked_sample(self.points, "sources")

    @lazy
    def packed(self) -> Any:
        """For direct sums, which sort nothing and so would not catch a bad coordinate."""
        if not self.sample.extremes:
            require_finite(self.points, "sources")
        return self.device.sums.pack_sources(self.points, self.weights, None, self.sample.extremes)

    def output(self, count: int, dtype: np.dtype, gradient: bool) -> Output:
        """Uninitialised results for `count` targets."""
        return self.weights.output(count, dtype, self.bandwidth, gradient)
