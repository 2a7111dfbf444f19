"""The logarithm of a Gauss transform, with a relative error bound at every target.

A fast pass (`passes.py`) sums at all targets with a known absolute error. Wherever the sum is large enough for that
to be a small share of it, its log is certified. The other targets are summed in the log domain (`log_domain.py`).
Those modules are imported on first use, since a small call needs neither.
"""

import math
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt.transform.core.pairs import TINY_PAIRS, Pairs
from gpufgt.transform.tails.small_card import Chunks, Staged, gradients_in_chunks, logs_in_chunks
from gpufgt.transform.tails.terms import LOOSEST_RTOL, Terms

if TYPE_CHECKING:
    from gpufgt.transform.tails.log_domain import LogDomain
    from gpufgt.transform.tails.passes import FastPasses

EXACT_PAIRS = 1_000_000
"""Up to here the exact sum takes about a millisecond, so every rtol gets it."""

_FEWEST_TARGETS_FOR_PILES = 256


def check_rtol(rtol: Any) -> float:
    """The tolerance of a log."""
    if isinstance(rtol, bool) or not isinstance(rtol, Real):
        raise TypeError(f"rtol must be a number, not {type(rtol).__name__}")
    if not 0 <= float(rtol) < math.inf:
        raise ValueError(f"rtol must be finite and not negative, not {rtol}")
    return float(rtol)


def working_rtol(rtol: float, pairs: int) -> float:
    """The tolerance to which a call of so many pairs is summed."""
    return min(rtol, LOOSEST_RTOL) if pairs > EXACT_PAIRS else 0.0


class LogSum:
    """log sum_j w_j exp(-1/2 |(t - s_j) / bandwidth|^2 / scale_j^2), with no normalisation.

    Takes checked arrays on `device`, which must not change afterwards: sources (n, d), float32 or float64,
    non-negative weights (n,), a float64 NumPy bandwidth (d,) and positive source scales (n,). With `logs`
    the weights are natural logs. Source work is done on first use and kept. Call it inside `device.scope()`.

    A tree is priced as if so many `calls` shared it, built or not, so that its price does not depend on earlier calls.
    """

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        source_scales: Array | None = None,
        *,
        logs: bool = False,
        calls: int = 2,
    ) -> None:
        sources, weights = device.asarray(sources, np.float64), device.asarray(weights, np.float64)
        scales = None if source_scales is None else device.asarray(source_scales, np.float64)
        self._terms = Terms(sources, weights, bandwidth, device, scales, logs)
        self._bandwidth, self._device, self._calls = bandwidth, device, calls
        self._original: LogSum | None = None

    def with_weights(self, weights: Array, *, logs: bool = False) -> "LogSum":
        """The sum over the same sources with other weights. The two share the work of building a tree."""
        other = LogSum(self._terms.sources, weights, self._bandwidth, self._device, self._terms.scales, logs=logs)
        other._calls, other._original = self._calls, self._original or self
        return other

    def evaluate(
        self,
        targets: Array,
        rtol: float = 1e-6,
        *,
        gradient: bool = False,
        exclude: Array | None = None,
        target_scales: Array | None = None,
        floor: Array | None = None,
    ) -> Array:
        """The log within `rtol` (0 for the exact sum) as float64 (m,); -inf only for an empty sum.

        With `gradient` the result is (m, 1 + d): the log, then its gradient g, each axis within
        rtol * (1 / bandwidth + |g|), for the narrowest scaled bandwidth. Without scales, the Gaussian
        mean-shift step is g * bandwidth**2. `exclude`, integers (m,), names one source to leave out at
        each target. A sum that will be added to a larger one needs fewer digits: given the logs `floor` (m,), it
        may err by rtol times itself plus exp(floor).
        """
        xp, targets = self._device.xp, self._device.asarray(targets, np.float64)
        if target_scales is not None:
            target_scales = self._device.asarray(target_scales, np.float64)
        pairs = len(targets) * len(self._terms.sources)
        if pairs == 0:
            logs = xp.zeros((len(targets), 1 + targets.shape[1]))
            logs[:, 0] = -np.inf
            return logs if gradient else logs[:, 0].copy()
        everything = Pairs(self._terms.sources, targets, self._bandwidth, self._terms.scales, target_scales)
        is_staged, outputs = isinstance(self._device, Staged), 1 + gradient * targets.shape[1]
        if pairs <= TINY_PAIRS or (not is_staged and everything.serve(self._device, "sums", outputs)):
            return everything.log_sums(self._terms.log_weights, gradient, exclude, working_rtol(rtol, pairs))
        if is_staged:
            wanted = targets, min(rtol, LOOSEST_RTOL), exclude, target_scales
            if not gradient:
                return logs_in_chunks(self._chunks, *wanted)
            narrowest = self._bandwidth * (1.0 if self._terms.scales is None else self._terms.scales.min())
            return gradients_in_chunks(self._chunks, narrowest, *wanted)

        rtol = working_rtol(rtol, pairs)
        if (passed := self._passes.logs(targets, rtol, gradient, exclude, target_scales, floor)) is None:
            return self.in_log_domain(targets, rtol, gradient, exclude, target_scales)
        logs, rest = passed
        if len(rest):
            exclude, target_scales = (None if rows is None else rows[rest] for rows in (exclude, target_scales))
            logs[rest] = self.in_log_domain(targets.take(rest, axis=0), rtol, gradient, exclude, target_scales)
        return logs

    @lazy
    def _domain(self) -> "LogDomain":
        from gpufgt.transform.tails.log_domain import LogDomain

        return LogDomain(self._terms, self._calls, None if self._original is None else self._original._domain)

    @lazy
    def _passes(self) -> "FastPasses":
        from gpufgt.transform.tails.passes import FastPasses

        return FastPasses(self._terms, self._domain)

    @lazy
    def _chunks(self) -> "Chunks[LogSum]":
        assert isinstance(self._device, Staged)
        card, bandwidth, logs = self._device.card, self._bandwidth, self._terms.logs

        def build(sources: Array, weights: Array, scales: Array | None) -> LogSum:
            return LogSum(sources, weights, bandwidth, card, scales, logs=logs)

        return Chunks(card, build, self._terms.sources, self._terms.weights, self._terms.scales)

    def _lower(self, rtol: float, sources: Array, log_weights: Array, bandwidth: np.ndarray, targets: Array) -> Array:
        return LogSum(sources, log_weights, bandwidth, self._device, logs=True, calls=1).evaluate(targets, rtol)

    def in_log_domain(
        self, targets: Array, rtol: float, gradient: bool, exclude: Array | None, target_scales: Array | None
    ) -> Array:
        """`evaluate` with no fast pass, for float64 targets and a `working_rtol`."""
        terms = self._terms
        everything = Pairs(terms.sources, targets, self._bandwidth, terms.scales, target_scales)
        if everything.serve(self._device, "tails", 1 + gradient * len(self._bandwidth)):
            return everything.log_sums(terms.log_weights, gradient, exclude, rtol)
        is_plain = not gradient and terms.scales is None and target_scales is None and exclude is None
        if is_plain and len(targets) >= _FEWEST_TARGETS_FOR_PILES:
            from gpufgt.transform.core.piles import by_piles
            from gpufgt.transform.tails.piles import logs_at_pile, piles_among

            if piles := piles_among(terms.sources, targets, self._bandwidth):
                lower = partial(self._lower, rtol)
                at_pile = partial(logs_at_pile, terms.sources, terms.log_weights, self._bandwidth, lower)
                elsewhere = partial(self.in_log_domain, rtol=rtol, gradient=False, exclude=None, target_scales=None)
                return by_piles(targets, piles, at_pile, elsewhere, self._device.xp.empty(len(targets)))
        return self._domain.logs(targets, rtol, gradient, exclude, target_scales)
