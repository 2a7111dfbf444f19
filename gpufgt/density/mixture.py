"""A normalised mixture of kernels on one device: what every estimator evaluates."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufgt._arrays import Array, card_of
from gpufgt._devices import Device, choose_device, worth_pricing
from gpufgt._lazy import lazy
from gpufgt._plan.costs import Workload
from gpufgt._workloads import log_workload, loop_workload
from gpufgt.density.profiles import PROFILES
from gpufgt.density.spaces import EUCLIDEAN, Space, Sphere
from gpufgt.density.weights import log_sum
from gpufgt.transform.core.pairs import TINY_PAIRS
from gpufgt.transform.tails.logarithm import EXACT_PAIRS, LogSum

if TYPE_CHECKING:  # Each is imported where it is first needed, which short scripts notice.
    from gpufgt.density.binned import BinnedSum
    from gpufgt.density.blocks import BlockwiseSum
    from gpufgt.density.radial import RadialSum
    from gpufgt.transform.tails.balls import BallKernel, BallSum

_FEWEST_TO_BIN = 1 << 12
_BALL_KERNELS = ("tophat", "epanechnikov")
_WALKED_PAIR_COST, _BLOCK_PAIR_COST = 0.5, 20  # for each axis of a pair, in pairs of a direct sum
_PAIRS_A_POINT = 1000  # pruning seldom leaves a target fewer sources than this, or than a tenth of them
_BLOCK_CALL_SECONDS, _BLOCK_AXIS_SECONDS, _BLOCK_ARC_SECONDS = 1e-4, 4e-9, 3e-8  # what NumPy takes
_VECTOR_ROUNDING = 2e-15  # radians: a unit vector's, times the few bandwidths at which terms matter
_FINEST_RTOL = 1e-12


def is_round_gaussian(kernel: str, space: Space) -> bool:
    """Whether a mixture is a Gauss transform."""
    return kernel == "gaussian" and space == EUCLIDEAN


def mixture_workload(kernel: str, space: Space, count: int, targets: int, dimensions: int) -> Workload:
    """The work of `Mixture.log`, for the choice of a device."""
    if space == EUCLIDEAN and kernel in ("gaussian", *_BALL_KERNELS):
        return log_workload(count, targets, dimensions)
    cost = _WALKED_PAIR_COST if space == EUCLIDEAN or isinstance(space, Sphere) else _BLOCK_PAIR_COST
    pairs = targets * min(count, max(_PAIRS_A_POINT, count // 10)) * cost * (dimensions + 1)
    return loop_workload(pairs, 8 * (count + targets) * (dimensions + 1), float64=True, waits=20)


def may_bin(data: Array, targets: int) -> bool:
    """Whether a Gaussian sum over (d, n) data is of a size for `BinnedSum`, which small calls need not import."""
    return len(data) <= 2 and data.shape[1] >= _FEWEST_TO_BIN and data.shape[1] * targets > EXACT_PAIRS


class Mixture:
    """f(t) = sum_j w_j K(distance(t, s_j) / (bandwidth * scale_j)) / volume_j, where each term integrates to w_j.

    Takes checked float64 arrays that never change afterwards: points (n, d), weights (n,), a NumPy bandwidth (d,)
    and scales (n,). The weights, of any range and not all zero, are divided by exp(`log_total`) only in the log.
    With `logs` they are natural logs, and None stands for ones. Use it inside `device.scope()`.
    """

    def __init__(
        self,
        points: Array,
        weights: Array | None,
        bandwidth: np.ndarray,
        device: Device,
        kernel: str = "gaussian",
        scales: Array | None = None,
        *,
        space: Space = EUCLIDEAN,
        log_total: float = 0.0,
        logs: bool = False,
    ) -> None:
        self.points, self.bandwidth, self.device = device.asarray(points), bandwidth, device
        self.kernel, self.space, self._profile = kernel, space, PROFILES[kernel]
        self._given_weights, self.scales = (
            None if each is None else device.asarray(each) for each in (weights, scales)
        )
        self._log_unit = -log_total - (space.log_volume(self._profile, bandwidth) if scales is None else 0.0)
        """What every term shares. With scales, each term's volume is in `_log_heights` instead."""
        self._given_logs, self._sums_logs = logs, logs or scales is not None

    def log(
        self,
        targets: Array,
        rtol: float,
        *,
        gradient: bool = False,
        exclude: Array | None = None,
        floor: Array | None = None,
    ) -> Array:
        """log f within `rtol` at float64 targets (m, d): (m,), or (m, 1 + d) with the gradient of log f.

        `exclude` (m,) names one point to leave out at each target. Where f is zero, so is the gradient.
        Given the logs `floor` (m,), f may err by rtol times itself plus exp(floor).
        """
        if is_round_gaussian(self.kernel, self.space):
            floor = None if floor is None else floor - self._log_unit
            is_plain = not (gradient or self._sums_logs) and exclude is None
            if (
                not (is_plain and may_bin(self.points.T, len(targets)))
                or (result := self._binned.log(targets.T, rtol, floor)) is None
            ):
                result = self._log_sum.evaluate(targets, rtol, gradient=gradient, exclude=exclude, floor=floor)
        elif self.space == EUCLIDEAN and self.kernel in _BALL_KERNELS:
            result = self._ball_sum.evaluate(targets, exclude=exclude)
            if gradient:
                result = self.device.xp.concatenate([result[:, None], self._ball_slopes(targets, result, exclude)], 1)
        else:
            total = self._radial_sum if self._suits_loops(len(targets), rtol, gradient) else self._block_sum
            result = total.evaluate(targets, rtol, gradient=gradient, exclude=exclude)
        logs = result[:, 0] if gradient else result
        logs += self._log_unit
        return result

    @lazy
    def log_ceiling(self) -> float:
        """The log of what f would reach if all the points coincided."""
        if not self._sums_logs:
            return self._log_unit + (
                math.log(len(self.points)) if self._given_weights is None else log_sum(self._weights)
            )
        tallest = float(self._log_heights.max())
        return self._log_unit + tallest + math.log(float(self.device.xp.exp(self._log_heights - tallest).sum()))

    @lazy
    def extremes(self) -> np.ndarray:
        """(2, d): the corners of the points' bounding box."""
        from gpufgt.transform.core.sources import checked_extremes

        return checked_extremes(self.points, "the samples")

    @lazy
    def widest(self) -> np.ndarray:
        """The largest scaled bandwidth on each axis."""
        return self.bandwidth * (1.0 if self.scales is None else float(self.scales.max()))

    def _suits_loops(self, targets: int, rtol: float, gradient: bool) -> bool:
        """Whether the radial loops can take this call, and are worth loading for it."""
        on_sphere, (count, dimensions) = isinstance(self.space, Sphere), self.points.shape
        if not (on_sphere or self.space == EUCLIDEAN):
            return False
        if on_sphere and self._narrowest * max(rtol, _FINEST_RTOL) < _VECTOR_ROUNDING:
            return False
        pair = (_BLOCK_AXIS_SECONDS * (1 + dimensions) + _BLOCK_ARC_SECONDS * on_sphere) * (1 + 2 * gradient)
        return not self.device.machine.numpy_serves("radial", _BLOCK_CALL_SECONDS + count * targets * pair)

    @lazy
    def _narrowest(self) -> float:
        return float(self.bandwidth.min()) * (1.0 if self.scales is None else float(self.scales.min()))

    @lazy
    def _weights(self) -> Array:
        return self.device.xp.ones(len(self.points)) if self._given_weights is None else self._given_weights

    @lazy
    def _binned(self) -> "BinnedSum":
        from gpufgt.density.binned import BinnedSum

        return BinnedSum(self.points.T, self._given_weights, self.bandwidth, 0.0, self.device)

    @lazy
    def _log_heights(self) -> Array:
        with np.errstate(divide="ignore"):
            logs = self._weights if self._given_logs else self.device.xp.log(self._weights)
        return logs if self.scales is None else logs - self.space.log_volume(self._profile, self.bandwidth, self.scales)

    @property
    def _terms(self) -> tuple[Array, Array, np.ndarray, Device, Array]:
        """What a sum takes. With scales the weights are logs."""
        weights = self._weights if self.scales is None else self._log_heights
        return self.points, weights, self.bandwidth, self.device, self.scales

    @lazy
    def _log_sum(self) -> LogSum:
        return LogSum(*self._terms, logs=self._sums_logs)

    @lazy
    def _block_sum(self) -> "BlockwiseSum":
        from gpufgt.density.blocks import BlockwiseSum

        return BlockwiseSum(self.points, self._log_heights, *self._terms[2:], self._profile, self.space)

    @lazy
    def _radial_sum(self) -> "RadialSum":
        from gpufgt.density.radial import RadialSum

        return RadialSum(*self._terms, self._profile, self.space, logs=self._sums_logs)

    @lazy
    def _ball_sum(self) -> "BallSum":
        return self._balls(self._terms[1], "flat" if self.kernel == "tophat" else "epanechnikov")

    @lazy
    def _pull_sum(self) -> "BallSum":
        """The slope of an Epanechnikov term is its offset, times a flat kernel with these weights."""
        weights = self._weights if self.scales is None else self._log_heights - 2 * self.device.xp.log(self.scales)
        return self._balls(weights, "flat")

    def _balls(self, weights: Array, kernel: "BallKernel") -> "BallSum":
        from gpufgt.transform.tails.balls import BallSum

        return BallSum(self.points, weights, *self._terms[2:], kernel=kernel, closed=False, logs=self._sums_logs)

    def _ball_slopes(self, targets: Array, logs: Array, exclude: Array | None) -> Array:
        xp = self.device.xp
        if self.kernel == "tophat":
            return xp.zeros(targets.shape)
        pulls = self._pull_sum.evaluate(targets, shift=True, exclude=exclude)
        ratios = xp.exp(pulls[:, 0] - xp.where(logs > -np.inf, logs, np.inf))
        return ratios[:, None] * pulls[:, 1:] * xp.asarray(2 / self.bandwidth**2)


def choose_device_for(device: str, user_array: Any, fitted: Array, pairs: int, price: Callable[[], Workload]) -> Device:
    """Where to sum so many pairs. The user's array decides the card, and the fitted data is copied there."""
    deciding = fitted if card_of(user_array) is None else user_array
    # Pricing would take a good part of a tiny call, which no card could win.
    return choose_device(device, deciding, workload=price() if pairs > TINY_PAIRS and worth_pricing(pairs) else None)


DeviceCache = dict  # pickles of format 1 name it
