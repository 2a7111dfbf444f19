"""The density that mean shift climbs, seen through the step that it takes at any point."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES
from gpufgt._workloads import transform_workload
from gpufgt.transform.core.pairs import TINY_PAIRS, Pairs
from gpufgt.transform.tails.balls import BallMoments, BallSum
from gpufgt.transform.tails.small_card import Staged

if TYPE_CHECKING:
    from gpufgt.transform.tails.tree import Tree

COARSE, ROUGH, FINE = 1e-3, 1e-5, 1e-8
"""The error of a Gaussian step, in bandwidths: while seeds are thinned out, on the way up, and at the top."""
_HANDFUL = 12
_PROBES, _PROBED_SAMPLES = 32, 1024
_LEAF_OVERSHOOT = 2.0  # a walk meets whole leaves, and so more samples than are within reach
_FEW_NEIGHBOURS = 1000  # samples as sparse as this fill too much room for a transform to keep its work
_COARSE_SHARE, _LATER_SHARE = 0.08, 0.4
"""Of a transform's fixed time, what one call should bear. Thinning has paid for its transform at the first step."""
_CALLS = 200  # about how many steps a fit takes, on the way up and at the top


class Landscape:
    """The step sum_j v_j g(r_j) (s_j - t) / sum_j v_j g(r_j), where r_j = |t - s_j| / (bandwidth * scale_j).

    g is the kernel, and v_j = w_j / scale_j ** (d + 2), which makes the step follow the gradient of a density
    whose terms integrate to w_j. Takes checked float64 arrays, with weights of any range. Use it inside
    `device.scope()`.
    """

    def __init__(
        self,
        points: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        kernel: Literal["flat", "epanechnikov", "gaussian"],
        scales: Array | None = None,
    ) -> None:
        self.device, self.kernel, self.bandwidth = device, kernel, bandwidth
        self.unit = bandwidth if scales is None else bandwidth * float(scales.min())
        """The narrowest bandwidth on each axis, by which steps and tolerances are measured."""
        self.has_plain_slopes = kernel == "gaussian" and scales is None
        """Whether a step is the gradient of the log-mass, in units."""
        self._points = points = device.asarray(points)
        self._weights = weights = device.asarray(weights)
        scales = None if scales is None else device.asarray(scales)
        logs, dimensions = scales is not None, len(bandwidth)

        def over_scales(power: int) -> Array:
            with np.errstate(divide="ignore"):
                return device.xp.log(weights) - power * device.xp.log(scales) if logs else weights

        place = bandwidth, device, scales
        if kernel == "gaussian":
            from gpufgt.transform.tails.logarithm import LogSum

            self._density = LogSum(points, over_scales(dimensions), *place, logs=logs, calls=_CALLS)
            self._pull = LogSum(points, over_scales(dimensions + 2), *place, logs=True, calls=_CALLS) if logs else None
        else:
            self._balls = BallSum(points, over_scales(dimensions + 2), *place, kernel=kernel, closed=True, logs=logs)

    def windows(self, points: Array) -> BallMoments:
        """For a compact kernel, the step's denominator and numerator."""
        return self._balls.moments(points, shift=True)

    def steps(self, points: Array, rtol: float) -> Array:
        """The log of the mass under the kernel (-inf if none), then the step in units: (m, 1 + d)."""
        if self.kernel == "gaussian":
            if self._walk_pays(points, rtol):
                table = self._tree.log_sums(points, rtol, gradient=True)
            else:
                # For a handful of points, the exact sum over the nearby samples is quicker than a transform.
                rtol = rtol if len(points) > _HANDFUL else 0.0
                table = self._density.evaluate(points, rtol, gradient=True)
            factors = self.bandwidth * (self.bandwidth / self.unit)
            if self._pull is not None:
                table[:, 1:] *= self.device.xp.exp(table[:, 0] - self._pull.evaluate(points, rtol))[:, None]
        else:
            table, factors = self._balls.evaluate(points, shift=True), 1 / self.unit
        for axis, factor in enumerate(factors.tolist(), start=1):
            table[:, axis] *= factor
        return table

    def _walk_pays(self, points: Array, rtol: float) -> bool:
        """Whether walking the samples near each point is quicker than a transform, which the last paths cannot fill."""
        (count, dimensions), targets = self._points.shape, len(points)
        if dimensions > AXES or not self.has_plain_slopes or isinstance(self.device, Staged):
            return False
        pairs = Pairs(self._points, points, self.bandwidth)
        if count * targets <= TINY_PAIRS or pairs.serve(self.device, "sums", 1 + dimensions, charge=False):
            return False
        from gpufgt.transform.tails.tree import walk_cost

        transform = transform_workload(count, targets, dimensions, 1 + dimensions, 1e-3 * rtol, "hermite-taylor")
        price = (
            1e9 * (_COARSE_SHARE if rtol == COARSE else _LATER_SHARE) * transform.seconds(self.device.machine.prices())
        )
        if targets <= _HANDFUL or walk_cost(self.device, dimensions, targets, count * targets) < price:
            return True
        probes, samples = _some(points, _PROBES), self._some_samples
        with np.errstate(over="ignore"):
            squares = sum(((probes[:, k, None] - samples[:, k]) / width) ** 2 for k, width in enumerate(self.bandwidth))
        near = count * min(1.0, _LEAF_OVERSHOOT * float(np.mean(squares < 2 * math.log(10 / rtol) + dimensions)))
        is_sparse = near < min(_FEW_NEIGHBOURS, count / 10)
        return is_sparse or walk_cost(self.device, dimensions, targets, near * targets) < price

    @lazy
    def _tree(self) -> "Tree":
        from gpufgt.transform.tails.tree import Tree

        return Tree(self._points, self._weights, self.bandwidth, self.device)

    @lazy
    def _some_samples(self) -> np.ndarray:
        return _some(self._points, _PROBED_SAMPLES)


def _some(points: Array, most: int) -> np.ndarray:
    """Evenly spaced rows, on the host."""
    return np.asfortranarray(to_host(points[:: -(-len(points) // most)]))
