"""A fast pass in four dimensions, as plain transforms in three.

Along one axis a Gaussian is the sum, over the points g of a lattice, of phi(t - g) phi(s - g) with a narrower
Gaussian phi (docs/accuracy.md). So each g takes the slab of sources near it, weighs them by phi, and sums them over the
other three axes at the slab of targets near it. A point lies in about 16 slabs, and time is linear.
"""

import math

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._plan.estimate import transform_seconds
from gpufgt._plan.lattice import AXES
from gpufgt._progress import with_progress
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.scales import plain_eps

_ALIAS_SHARE = 0.1  # of rtol
_CUT_SHARE = 0.2  # of the absolute error; the slabs' transforms take the rest
_WIDER_THAN_PRICED = 1.5  # `transform_seconds` supposes a cloud that is narrower than most slabs are
_MOST_STEPS = 2000
"""Targets are served only where at least one in this many lies within a step, and up to this many steps out."""


class Slabs:
    """Sums of heights (n,) >= 0 over float64 sources (n, 4), at targets (m, 4), given a bound `peak` on their P.

    Each is within eps * peak, plus `relative_error` times itself. eps is at least 3 * FINEST_PLAIN_EPS.
    """

    def __init__(
        self,
        sources: Array,
        heights: Array,
        bandwidth: np.ndarray,
        device: Device,
        targets: Array,
        rtol: float,
        eps: float,
        peak: float,
        gradient: bool,
    ) -> None:
        xp = device.xp
        self._sources, self._heights, self._targets, self._bandwidth = sources, heights, targets, bandwidth
        self._device, self._eps, self._peak, self._gradient = device, eps, peak, gradient
        # A gradient multiplies each error by at most these factors, wherever the sum is large enough to be certified.
        aliasing, cutting = (16.0, 12.0) if gradient else (1.0, 1.0)
        self._step = math.pi / math.sqrt(2 * math.log(2.1 * aliasing / (_ALIAS_SHARE * rtol)))
        self._reach = math.sqrt(math.log(4.2 * cutting / (_CUT_SHARE * eps)))
        self.relative_error = _ALIAS_SHARE * rtol + 1e-14 * _MOST_STEPS * aliasing
        """Aliasing, and the rounding of places along the axis."""

        # The axis along which the targets spread the most leaves the smallest transforms.
        low, middle, high = np.percentile(to_host(targets[:: -(-len(targets) // 256)]), [10, 50, 90], axis=0)
        self._axis = axis = int(np.argmax((high - low) / bandwidth))
        with np.errstate(over="ignore"):
            ours, theirs = ((points[:, axis] - middle[axis]) / bandwidth[axis] for points in (sources, targets))
        cells = xp.floor(xp.clip(theirs / self._step, -_MOST_STEPS, _MOST_STEPS)).astype(np.int64) + _MOST_STEPS
        crowded = to_host(xp.bincount(cells, minlength=2 * _MOST_STEPS + 1)) * _MOST_STEPS >= len(targets)
        crowded[[0, -1]] = False
        served = xp.flatnonzero(device.asarray(crowded)[cells])
        self._source_rows, self._target_rows = xp.argsort(ours), served[xp.argsort(theirs[served])]
        self._ours, self._theirs = ours[self._source_rows], theirs[self._target_rows]

        self._nodes = self._step * np.arange(-_MOST_STEPS - 32, _MOST_STEPS + 33)
        edges = device.asarray(self._nodes[:, None] + [-self._reach, self._reach])
        self._spans = np.hstack([to_host(xp.searchsorted(places, edges)) for places in (self._ours, self._theirs)])
        busy = (self._spans[:, 1::2] > self._spans[:, ::2]).all(axis=1)
        self._nodes, self._spans = self._nodes[busy], self._spans[busy]

    def seconds(self) -> float:
        """What `sums` would take."""
        costs, columns, eps = self._device.machine.prices(), 1 + AXES * self._gradient, self._eps
        sizes = (self._spans[:, 1::2] - self._spans[:, ::2]).tolist()
        return _WIDER_THAN_PRICED * sum(transform_seconds(costs, *size, AXES, columns, eps) for size in sizes)

    def sums(self) -> Array:
        """(m, 1 [+ 4]): values and gradients. They are NaN at the few targets that lie apart along the axis."""
        xp, axis, others = self._device.xp, self._axis, [other for other in range(AXES + 1) if other != self._axis]
        sources = self._device.asarray(self._sources.take(self._source_rows, axis=0)[:, others])
        targets = self._device.asarray(self._targets.take(self._target_rows, axis=0)[:, others])
        square = self._step * math.sqrt(2 / math.pi)  # of the factor in phi
        heights, bandwidth = self._heights.take(self._source_rows) * square, self._bandwidth[others]
        # A target weighs the slabs' errors by exp(-x^2), or by its slope, and either adds up to under 2.3 / step.
        allowed = (1 - _CUT_SHARE) * self._eps * self._peak * self._step / 2.3
        totals = xp.zeros((len(targets), 1 + (AXES + 1) * self._gradient))
        slabs = list(zip(self._nodes.tolist(), self._spans.tolist(), strict=True))
        for node, (first, last, start, stop) in with_progress(slabs, "summing", len(slabs)):
            weights = heights[first:last] * xp.exp(-((self._ours[first:last] - node) ** 2))
            peak = min(peak_bound(sources[first:last], weights, bandwidth, self._device), square * self._peak)
            eps = plain_eps(allowed / max(peak, allowed))
            plain = PlainSum(sources[first:last], weights[:, None], bandwidth, eps, "auto", self._device, reused=False)
            terms = plain.evaluate(targets[start:stop], gradient=self._gradient).reshape(stop - start, -1)
            offsets = node - self._theirs[start:stop]
            terms *= xp.exp(-(offsets**2))[:, None]
            totals[start:stop, : terms.shape[1]] += terms
            if self._gradient:
                totals[start:stop, -1] += terms[:, 0] * offsets * (2 / self._bandwidth[axis])
        sums = xp.full((len(self._targets), totals.shape[1]), np.nan)
        sums[self._target_rows] = totals[:, np.argsort([-1, *others, axis]).tolist()] if self._gradient else totals
        return sums
