"""The logarithm of a Gauss transform, with a relative error bound at every target."""

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device


class LogSum:
    """log sum_j w_j exp(-1/2 |(t - s_j) / bandwidth|^2 / scale_j^2), with no normalisation.

    Takes checked arrays on `device`, which must not change afterwards: sources (n, d), float32 or float64,
    non-negative weights (n,), a float64 NumPy bandwidth (d,) and positive source scales (n,). Construction
    is free; source work is done on first use and kept. Call it inside `device.scope()`.
    """

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        source_scales: Array | None = None,
    ) -> None:
        self.sources, self.weights, self.bandwidth = sources, weights, bandwidth
        self.device, self.source_scales = device, source_scales

    def evaluate(
        self,
        targets: Array,
        rtol: float = 1e-6,
        *,
        gradient: bool = False,
        exclude: Array | None = None,
        target_scales: Array | None = None,
    ) -> Array:
        """The log within `rtol` (0 for the exact sum) as float64 (m,); -inf only for an empty sum.

        With `gradient` the result is (m, 1 + d): the log, then its gradient g, each axis within
        rtol * (1 / bandwidth + |g|). Without scales, the Gaussian mean-shift step is g * bandwidth**2.
        `exclude`, integers (m,), names one source to leave out at each target.
        """
        xp = self.device.xp
        result = xp.empty((len(targets), 1 + len(self.bandwidth)))
        bandwidth = xp.asarray(self.bandwidth)
        step = max(1, 100_000 // len(self.sources))
        for start in range(0, len(targets), step):
            rows = slice(start, start + step)
            offsets = (self.sources[None] - targets[rows, None].astype(np.float64)) / bandwidth
            sharpness = xp.ones(offsets.shape[:2])
            if self.source_scales is not None:
                sharpness /= self.source_scales**2
            if target_scales is not None:
                sharpness /= target_scales[rows, None] ** 2
            with np.errstate(divide="ignore", invalid="ignore"):
                exponents = xp.log(self.weights) - 0.5 * sharpness * (offsets**2).sum(axis=2)
                if exclude is not None:
                    exponents[xp.arange(len(exponents)), exclude[rows]] = -np.inf
                top = xp.maximum(exponents.max(axis=1, keepdims=True), -1e308)
                terms = xp.exp(exponents - top)
                total = terms.sum(axis=1, keepdims=True)
                result[rows, :1] = top + xp.log(total)
                result[rows, 1:] = ((terms * sharpness)[:, :, None] * offsets).sum(axis=1) / total / bandwidth
        return result if gradient else result[:, 0].copy()

    def leave_one_out(self, rtol: float = 1e-6) -> Array:
        """The log at each source of the sum over all the other sources: float64 (n,)."""
        return self.evaluate(self.sources, rtol, exclude=self.device.xp.arange(len(self.sources)))
