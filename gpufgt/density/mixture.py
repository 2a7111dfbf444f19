"""A normalised mixture of kernels on one device: what every estimator evaluates."""

import math
from typing import Any

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt.transform.logarithm import LogSum
from gpufgt.transform.peak import peak_bound
from gpufgt.transform.plain import PlainSum
from gpufgt.transform.scales import ScaledSum
from gpufgt.transform.tree import Tree

KERNELS = ("gaussian", "tophat", "epanechnikov")


class Mixture:
    """f(t) = sum_j w_j K((t - s_j) / (bandwidth * scale_j)) / volume_j, where each term integrates to w_j.

    Takes checked float64 arrays that never change afterwards: points (n, d), weights (n,) that sum to
    one, a NumPy bandwidth (d,) and scales (n,). Use it inside `device.scope()`.
    """

    def __init__(
        self,
        points: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        kernel: str = "gaussian",
        scales: Array | None = None,
    ) -> None:
        self.points, self.bandwidth, self.device, self.kernel = (device.asarray(points), bandwidth, device, kernel)
        self.heights, self.scales = device.asarray(weights), None
        self.log_unit = -_log_volume(kernel, len(bandwidth)) - float(np.log(bandwidth).sum())
        """The log of the density that a height of one stands for."""
        self._plain_sums: dict[float, PlainSum] = {}
        if scales is not None:
            self.scales = device.asarray(scales)
            self.heights, log_factor = scale_weights(self.heights, self.scales, len(bandwidth))
            self.log_unit += log_factor

    def log(self, targets: Array, rtol: float, *, gradient: bool = False, exclude: Array | None = None) -> Array:
        """log f within `rtol` at float64 targets (m, d): (m,), or (m, 1 + d) with the gradient of log f.

        `exclude` (m,) names one point to leave out at each target. Where f is zero, so is the gradient.
        """
        if self.kernel == "gaussian":
            result = self._log_sum.evaluate(targets, rtol, gradient=gradient, exclude=exclude)
        else:
            result = self._compact_log(targets, gradient, exclude)
        logs = result[:, 0] if gradient else result
        logs += self.log_unit
        return result

    def rough_log(self, targets: Array, eps: float, *, gradient: bool = False, exclude: Array | None = None) -> Array:
        """`log` for a Gaussian f that is only within `eps` times its peak. Takes one option at most."""
        if self.scales is not None:
            sums = self._scaled_sum.evaluate(targets, eps, gradient=gradient)
        else:
            if (plain := self._plain_sums.get(eps)) is None:
                plain = PlainSum(self.points, self.heights[:, None], self.bandwidth, eps, "auto", self.device)
                self._plain_sums = {eps: plain}
            sums = plain.evaluate(targets, gradient=gradient)
        sums = sums.reshape(len(targets), -1)
        if exclude is not None:
            sums[:, 0] -= self.heights[exclude] * self.device.xp.exp(-0.5 * self._squares(exclude, targets))
        table = _logs_and_ratios(sums[:, 0], sums[:, 1:] if gradient else None)
        table[:, 0] += self.log_unit
        return table if gradient else table[:, 0]

    @lazy
    def log_peak(self) -> float:
        """At least the log of the largest value of a Gaussian f."""
        if self.scales is None:
            return self.log_unit + math.log(peak_bound(self.points, self.heights, self.bandwidth, self.device))
        return self.log_unit + math.log(float(self._scaled_sum.error_scale(None).max()))

    @lazy
    def log_ceiling(self) -> float:
        """The log of what f would reach if all the points coincided."""
        return self.log_unit + math.log(float(self.heights.sum()))

    @lazy
    def widest(self) -> np.ndarray:
        """The largest scaled bandwidth on each axis."""
        return self.bandwidth * (1.0 if self.scales is None else float(self.scales.max()))

    @lazy
    def _scaled_sum(self) -> ScaledSum:
        return ScaledSum(self.points, self.heights[:, None], self.bandwidth, "auto", self.device, self.scales)

    @lazy
    def _log_sum(self) -> LogSum:
        return LogSum(self.points, self.heights, self.bandwidth, self.device, self.scales)

    @lazy
    def _tree(self) -> Tree:
        return Tree(self.points, self.heights, self.bandwidth, self.device, self.scales)

    @lazy
    def _slope_tree(self) -> Tree:
        if self.scales is None:
            return self._tree
        return Tree(self.points, self.heights / self.scales**2, self.bandwidth, self.device, self.scales)

    def _compact_log(self, targets: Array, gradient: bool, exclude: Array | None) -> Array:
        xp = self.device.xp
        sums = self._ball_sums(self._tree, targets)
        if exclude is not None:
            sums = self._without(exclude, targets, sums)
        if not gradient:
            return _logs_and_ratios(sums, None)[:, 0]
        if self.kernel == "tophat":
            return _logs_and_ratios(sums, xp.zeros(targets.shape))
        moments = self._slope_tree.ball_sums(targets, "flat", closed=False, shift=True)[:, 1:]
        return _logs_and_ratios(sums, moments * xp.asarray(2 / self.bandwidth**2))

    def _squares(self, rows: Array, targets: Array) -> Array:
        """The squared distance from each target to the point in its row, in that point's bandwidths."""
        points = self.device.xp.take(self.points, rows, axis=0)
        squares = sum(((targets[:, k] - points[:, k]) / width) ** 2 for k, width in enumerate(self.bandwidth.tolist()))
        return squares if self.scales is None else squares / self.scales[rows] ** 2

    def _ball_sums(self, tree: Tree, targets: Array) -> Array:
        return tree.ball_sums(targets, "flat" if self.kernel == "tophat" else "epanechnikov", closed=False)

    def _without(self, exclude: Array, targets: Array, sums: Array) -> Array:
        """Take the excluded points, which must all differ, out of the sums of a compact kernel."""
        xp = self.device.xp
        squares, heights = self._squares(exclude, targets), self.heights[exclude]
        rest = sums - heights * (squares < 1) * (1 if self.kernel == "tophat" else 1 - squares)
        # Subtraction fails where little else is in reach, or where rounding decides whether the point is.
        doubtful = (squares < 1 + 1e-9) & ((rest < 1e-4 * heights) | (squares > 1 - 1e-9))
        rows = xp.flatnonzero(doubtful)
        if len(rows):
            rest[rows] = self._sum_others(exclude[rows], targets[rows])
        return rest

    def _sum_others(self, exclude: Array, targets: Array) -> Array:
        """The sums without subtraction: split the excluded points in two, along each bit of their rank.

        A pair of them is counted once, at the lowest bit in which their ranks differ. Pairs that agree in
        the lower bits are told from the others by moving each such class away along a new axis.
        """
        xp = self.device.xp
        heights = self.heights.copy()
        heights[exclude] = 0
        sums = self._ball_sums(Tree(self.points, heights, self.bandwidth, self.device, self.scales), targets)
        scales = None if self.scales is None else self.scales[exclude]
        spacing = 2.0 if scales is None else 2 * float(scales.max())
        ranks, bandwidth = xp.arange(len(exclude)), np.append(self.bandwidth, 1.0)
        for bit in range((len(exclude) - 1).bit_length()):
            classes = ranks % (2 << bit)
            points = xp.concatenate([self.points[exclude], spacing * classes[:, None]], axis=1)
            probes = xp.concatenate([targets, spacing * (classes ^ (1 << bit))[:, None]], axis=1)
            sums += self._ball_sums(Tree(points, self.heights[exclude], bandwidth, self.device, scales), probes)
        return sums


class DeviceCache(dict[Device, Any]):
    """What an estimator has prepared on each device. Pickles and copies start empty, and prepare again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def cpu_seconds(sources: int, targets: int, dimensions: int) -> float:
    """Roughly how long the CPU takes over a density, for choosing a device."""
    direct = sources * targets * (4 + dimensions) * 5e-11
    return min(direct, (sources + targets) * 1e-8 * 4 ** min(dimensions, 20))


def scale_weights(weights: Array, scales: Array, power: int) -> tuple[Array, float]:
    """weights / scales**power without overflow: an array whose largest value is one, and a log factor."""
    xp = namespace(weights)
    logs = xp.log(xp.where(weights > 0, weights, 1.0)) - power * xp.log(scales)
    logs = xp.where(weights > 0, logs, -np.inf)
    top = float(logs.max())
    return xp.exp(logs - top), top


def normalize(weights: Array) -> Array:
    """Non-negative weights, not all zero, scaled to sum to one, even if their sum overflows."""
    shares = weights / weights.max()
    shares /= shares.sum()
    return shares


def other_weights(weights: Array) -> Array:
    """For weights that sum to one, the sum of all but each, accurate even beside a dominant weight."""
    xp = namespace(weights)
    return xp.where(weights > 0.75, xp.where(weights > 0.75, 0.0, weights).sum(), 1 - weights)


def _logs_and_ratios(sums: Array, slopes: Array | None) -> Array:
    """Rows of log(sum) and slopes / sum. A sum that is not positive gives -inf and zeros."""
    xp = namespace(sums)
    positive = (sums > 0)[:, None]
    divisors = xp.where(positive, sums[:, None], 1.0)
    logs = xp.where(positive, xp.log(divisors), -np.inf)
    return logs if slopes is None else xp.concatenate([logs, xp.where(positive, slopes / divisors, 0.0)], axis=1)


def _log_volume(kernel: str, dimensions: int) -> float:
    """The log of the integral of a kernel of height one and bandwidth one."""
    if kernel == "gaussian":
        return 0.5 * dimensions * math.log(2 * math.pi)
    ball = 0.5 * dimensions * math.log(math.pi) - math.lgamma(0.5 * dimensions + 1)
    return ball if kernel == "tophat" else ball + math.log(2 / (dimensions + 2))
