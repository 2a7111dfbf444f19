"""A field's checked sources in floats, with the work on them kept for each device."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module

import numpy as np

from gpufgt._arrays import Array, card_of
from gpufgt._checks import require_finite
from gpufgt._devices import Device, device_of
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.explanation import Explanation
from gpufgt.transform.kinds import Inputs
from gpufgt.transform.tails.logarithm import LogSum
from gpufgt.transform.tails.scales import ScaledSum
from gpufgt.transform.tails.small_card import Staged, run_within_memory

_OVERFLOW_MEMORY = 1 << 32
"""The most memory for the chunks of a call that overflowed its card."""


@dataclass
class Prepared:
    """Calls take float targets and checked scales wherever they lie, and run in the caller's `device.scope()`."""

    points: Array
    weights: Array
    """(n, k), or (1, k) for one row that all share."""
    scales: Array | None
    bandwidth: np.ndarray
    eps: float
    method: str
    reused: bool
    _sums: dict[Device, PlainSum] = field(init=False, default_factory=dict)
    _scaled_sums: dict[Device, ScaledSum] = field(init=False, default_factory=dict)
    _log_sums: dict[Device, list[LogSum]] = field(init=False, default_factory=dict)

    def values(self, targets: Array, scales: Array | None, dtype: np.dtype, gradient: bool, device: Device) -> Array:
        """(m, k) values, or (m, k, 1 + d): each value followed by its gradient."""
        work = partial(self._values_on, targets, scales, dtype, gradient)
        if card_of(self.points) == card_of(targets) and device_of(targets) == device:
            return work(device)  # Nothing is copied, so chunks would save little.
        return run_within_memory(work, device)

    def logs(self, targets: Array, scales: Array | None, rtol: float, device: Device, gradient: bool = False) -> Array:
        """(m, k) logs at finite targets, or (m, k, 1 + d) with their gradients, for weights that are not negative."""

        def work(device: Device) -> Array:
            return column_logs(self._log_sums_on(device), targets, rtol, gradient, device, _on(device, scales))

        return run_within_memory(work, device, prepared=self._log_sums)

    def explain(self, targets: Array, scales: Array | None, device: Device) -> Explanation:
        """How `values` would compute the values at finite targets."""
        if self.scales is None and scales is None:
            return self._sum_on(device).explain(targets)
        return self._scaled_sum_on(device).explain(targets, self.eps, _on(device, scales))

    def require_finite(self) -> None:
        """For callers that cannot leave the checks to the passes over the sources."""
        require_finite(self.points, "sources")
        require_finite(self.weights, "weights")

    def _values_on(
        self, targets: Array, scales: Array | None, dtype: np.dtype, gradient: bool, device: Device
    ) -> Array:
        if isinstance(device, Staged):
            return self._in_chunks(targets, scales, gradient, device.card)
        if self.scales is None and scales is None:
            return self._sum_on(device).evaluate(targets, dtype, gradient)
        require_finite(targets, "targets")
        return self._scaled_sum_on(device).evaluate(targets, self.eps, dtype, gradient, _on(device, scales))

    def _in_chunks(self, targets: Array, scales: Array | None, gradient: bool, device: Device) -> Array:
        """`values` for host arrays that do not fit on the card together."""
        self._sums.pop(device, None)
        self._scaled_sums.pop(device, None)
        inputs = Inputs(self.points, targets, self._every_weight(device_of(self.weights)), self.scales, scales)
        settings = (self.bandwidth, self.eps, self.method, device, _OVERFLOW_MEMORY)
        return import_module("gpufgt.transform.large.streaming").transform(inputs, *settings, None, gradient)

    def _sum_on(self, device: Device) -> PlainSum:
        if (sums := self._sums.get(device)) is None:
            settings = (self.bandwidth, self.eps, self.method, device)
            sums = self._sums[device] = PlainSum(self.points, self.weights, *settings, reused=self.reused)
        return sums

    def _scaled_sum_on(self, device: Device) -> ScaledSum:
        if device not in self._scaled_sums:
            self.require_finite()
            settings = (self.bandwidth, self.method, device, self.scales)
            self._scaled_sums[device] = ScaledSum(self.points, self._every_weight(device), *settings)
        return self._scaled_sums[device]

    def _log_sums_on(self, device: Device) -> list[LogSum]:
        if device not in self._log_sums:
            points, weights = device.asarray(self.points, np.float64), self._every_weight(device, np.float64)
            settings = (self.bandwidth, device, self.scales)
            self._log_sums[device] = [LogSum(points, weights[:, k], *settings) for k in range(weights.shape[1])]
        return self._log_sums[device]

    def _every_weight(self, device: Device, dtype: type | None = None) -> Array:
        return device.xp.broadcast_to(device.asarray(self.weights, dtype), (len(self.points), self.weights.shape[1]))


def column_logs(
    columns: Iterable[LogSum], targets: Array, rtol: float, gradient: bool, device: Device, scales: Array | None = None
) -> Array:
    """(m, k) logs from the sum of each column, or (m, k, 1 + d) with their gradients."""
    logs = [sums.evaluate(targets, rtol, gradient=gradient, target_scales=scales) for sums in columns]
    if not logs:
        return device.xp.empty((len(targets), 0, 1 + targets.shape[1])[: 2 + gradient])
    return logs[0][:, None] if len(logs) == 1 else device.xp.stack(logs, axis=1)


def _on(device: Device, array: Array | None) -> Array | None:
    return None if array is None else device.asarray(array)
