"""Log sums in which a few sources tower over all the others.

A fast pass errs by a share of its heaviest source, so it could certify nothing. Such weights are the rule in a backward
pass, where each target weighs the reciprocal of its sum. The few are therefore summed apart.
"""

from typing import Any

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._plan.lattice import AXES
from gpufgt.transform.tails.logarithm import LogSum
from gpufgt.transform.tails.small_card import add_logs

_FEWEST_SOURCES, _SAMPLE = 4096, 512
_ABOVE, _BELOW, _FEW = 9.0, 5.0, 0.1
"""In logs, about the median weight. No more than the share `_FEW` may lie beyond each."""


class SplitLogSum:
    """`LogSum.evaluate` for sources in two parts. Logs that are each within `rtol` add up to a log within `rtol`."""

    def __init__(self, sources: Array, log_weights: Array, bandwidth: np.ndarray, device: Device, limit: float) -> None:
        xp, sources, log_weights = device.xp, device.asarray(sources), device.asarray(log_weights)
        parts = xp.flatnonzero(log_weights > limit), xp.flatnonzero((log_weights <= limit) & (log_weights > -np.inf))
        self._parts = [
            LogSum(sources.take(rows, axis=0), log_weights[rows], bandwidth, device, logs=True) for rows in parts
        ]

    def evaluate(self, targets: Array, rtol: float, *, gradient: bool, **options: Any) -> Array:
        few, rest = (part.evaluate(targets, rtol, gradient=gradient, **options) for part in self._parts)
        return add_logs(few, rest) if gradient else add_logs(few[:, None], rest[:, None])[:, 0]


def towering_limit(log_weights: Array, dimensions: int) -> float | None:
    """The log-weight that only a few sources pass, if the others are even enough for a fast pass."""
    if len(log_weights) < _FEWEST_SOURCES or dimensions > AXES:
        return None
    sample = np.sort(to_host(log_weights[:: len(log_weights) // _SAMPLE]))
    if not len(sample := sample[sample > -np.inf]):
        return None
    low, median, high = (float(sample[int(share * len(sample))]) for share in (_FEW, 0.5, 1 - _FEW))
    is_even = median - _BELOW <= low and high <= median + _ABOVE
    return median + _ABOVE if is_even and float(log_weights.max()) > median + _ABOVE else None
