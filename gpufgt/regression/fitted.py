"""A fitted regression on one device: a smoother, seen through the outputs' units and origins for long integers."""

import math
from dataclasses import dataclass, field

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._origins import Group, Neighbours, block_sides, log_rounding, long_axes
from gpufgt._points import ALL, Points
from gpufgt.regression.smoother import Smoother
from gpufgt.transform.core.sources import checked_extremes

_SAMPLE = 2048
_LARGEST_OUTPUT = 1e60  # in its own unit, so that products of moments do not overflow


@dataclass
class FittedRegression:
    """Takes checked float64 arrays on any device, with positive weights. Use it inside `device.scope()`."""

    samples: Points
    outputs: Array
    weights: Array | None
    bandwidth: np.ndarray
    degree: int
    device: Device
    _latest: dict[bytes, Smoother | None] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        device = self.device
        self.samples, outputs = self.samples.to(device), device.asarray(self.outputs)
        self._log_weights = None if self.weights is None else device.xp.log(device.asarray(self.weights))
        extremes = checked_extremes(outputs, "y")
        self._ends, self._centres, self._halves = map(device.asarray, (extremes, *_units(outputs, extremes)))
        self._outputs = (outputs / 2 - self._centres / 2) / self._halves  # whole differences could overflow

    def predict(self, targets: Points, rtol: float) -> Array:
        """(m, k), in the outputs' own units."""
        device = self.device
        residues = device.asarray(targets.residues) if targets.long else None
        targets = Points(device.asarray(targets.values, np.float64), residues, targets.long)
        if self.samples.long or targets.long:
            table = self._in_groups(targets, rtol)
        else:
            if b"" not in self._latest:
                self._latest = {b"": self._smoother(self.samples.values, ALL)}
            table = self._predict(b"", targets.values, rtol)
        with np.errstate(over="ignore"):
            steps = table[:, 1:] * self._halves
            predictions = self._centres + steps + steps
        return predictions if self.degree else device.xp.clip(predictions, *self._ends)

    def _in_groups(self, targets: Points, rtol: float) -> Array:
        """Predict each block of targets from its own origin, and with only the samples in reach where that is sure."""

        def evaluate(group: Group) -> Array:
            if group.key not in self._latest:  # Only the latest is kept, since each may hold all the samples.
                rows = group.source_rows()
                near = self.samples.around(group.origin, rows)
                self._latest = {group.key: self._smoother(near, rows) if len(near) else None}
            return self._predict(group.key, targets.around(group.origin, group.target_rows), rtol)

        sides = block_sides(long_axes(self.samples, targets), self.bandwidth, log_rounding(rtol))
        heaviest = 0.0 if self._log_weights is None else float(self._log_weights.max())
        largest = max(1.0, float(abs(self._outputs).max()))
        ceilings = np.r_[heaviest + math.log(len(self._outputs) * largest), np.full(self._outputs.shape[1], -np.inf)]
        return self._neighbours.logs(targets, sides, self.bandwidth, ceilings, evaluate)

    def _predict(self, key: bytes, targets: Array, rtol: float) -> Array:
        if (smoother := self._latest[key]) is None:
            return self.device.xp.full((len(targets), 1 + self._outputs.shape[1]), -np.inf)
        return smoother.predict(targets, rtol)

    def _smoother(self, points: Array, rows: Array) -> Smoother:
        log_weights = None if self._log_weights is None else self._log_weights[rows]
        return Smoother(points, self._outputs[rows], log_weights, self.bandwidth, self._spans, self.degree, self.device)

    @lazy
    def _spans(self) -> np.ndarray:
        if not self.degree:
            return self.bandwidth  # Means have no use for them.
        points = self.samples.around(self.samples.middle()) if self.samples.long else self.samples.values
        with np.errstate(over="ignore"):
            return np.diff(checked_extremes(points, "X"), axis=0)[0]

    @lazy
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.samples)


def _units(outputs: Array, extremes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each output: its median, and half the median distance from that among the other values, on a sample."""
    sample = np.sort(to_host(outputs[:: -(-len(outputs) // _SAMPLE)]), axis=0)
    centres = sample[len(sample) // 2]
    distances, farthest = np.sort(abs(sample / 2 - centres / 2), axis=0), abs(extremes / 2 - centres / 2).max(axis=0)
    equal = (distances == 0).sum(axis=0)
    halves = distances[(equal + len(sample) - 1) // 2, np.arange(len(centres))]
    return centres, np.where(
        halves > 0, np.maximum(halves, farthest / _LARGEST_OUTPUT), np.where(farthest > 0, farthest, 1.0)
    )
