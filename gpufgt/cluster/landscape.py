"""The density that mean shift climbs, seen through the step that it takes at any point."""

from typing import Literal

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt.density.mixture import Mixture, scale_weights
from gpufgt.transform.tree import Tree

ROUGH, FINE = 1e-5, 1e-8
"""The error of a Gaussian step, in bandwidths: on the way up, and at the top."""
_HANDFUL = 12


class Landscape:
    """The step sum_j v_j g(r_j) (s_j - t) / sum_j v_j g(r_j), where r_j = |t - s_j| / (bandwidth * scale_j).

    g is the kernel, and v_j = w_j / scale_j ** (d + 2), which makes the step follow the gradient of a density
    whose terms integrate to w_j. Takes checked float64 arrays. Use it inside `device.scope()`.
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
        points, weights = device.asarray(points), device.asarray(weights)
        scales = None if scales is None else device.asarray(scales)
        if kernel == "gaussian":
            self._density = Mixture(points, weights, bandwidth, device, kernel, scales)
            self._pull = (
                None if scales is None else Mixture(points, weights / scales**2, bandwidth, device, kernel, scales)
            )
        else:
            pulls = weights if scales is None else scale_weights(weights, scales, len(bandwidth) + 2)[0]
            self._tree = Tree(points, pulls, bandwidth, device, scales)

    def window_sums(self, points: Array) -> Array:
        """For a compact kernel, the step's denominator and then its numerator: (m, 1 + d)."""
        assert self.kernel != "gaussian"
        return self._tree.ball_sums(points, self.kernel, shift=True)

    def steps(self, points: Array, rtol: float) -> Array:
        """The log of the mass under the kernel (-inf if none), then the step in units: (m, 1 + d)."""
        xp = self.device.xp
        if self.kernel == "gaussian":
            # For a handful of points, the exact sum over the nearby samples is quicker than a transform.
            rtol = rtol if len(points) > _HANDFUL else 0.0
            table = self._density.log(points, rtol, gradient=True)
            factors = self.bandwidth * (self.bandwidth / self.unit)
            divisors = None if self._pull is None else xp.exp(self._pull.log(points, rtol) - table[:, 0])
        else:
            table, factors = self.window_sums(points), 1 / self.unit
            divisors = xp.where(table[:, 0] > 0, table[:, 0], 1.0)
            table[:, 0] = xp.where(table[:, 0] > 0, xp.log(divisors), -np.inf)
        for axis, factor in enumerate(factors.tolist(), start=1):
            column = table[:, axis]
            column *= factor if divisors is None else factor / divisors
        return table
