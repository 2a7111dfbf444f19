"""A bounding-box tree over weighted points in any dimension, and the sums that walk it.

Everything here takes checked arrays that lie on the tree's device, and runs inside the caller's
`device.scope()`. Results are float64. Throughout, r_j = |(t - s_j) / bandwidth| / scale_j.
"""

import copy
import math
from collections.abc import Callable

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts.tails import FANOUT, LEAF, MAX_POINTS, UNIT, UNNOTICED, LogMasses, TreeGeometry
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES
from gpufgt._plan.planner import direct_cost
from gpufgt.transform.core.magnitudes import moderate_columns, restore_columns
from gpufgt.transform.tails.slopes import add_powers, fit_leaves, merge_children

_SKIPPED_SHARE = 0.9  # of a log sum's tolerance; the rest covers rounding
_PROBE_TARGETS, _PROBE_LEAVES = 24, 512
_LEAVES_AT_THE_EDGE = 100  # which share what a log sum may skip
_WALKED_PAIR, _PAIRS_A_TARGET = 2.5, 150
"""In pairs of a direct sum, the cost of a pair that a walk meets; and in such pairs, the way down to the leaves."""
_STEEP_BITS, _SAVED_BITS = 64, 4
"""Slopes are fitted to weights that span the first, and used if they take the second off the bounds of many nodes."""
_WIDEST_SCALES = 2.0**200  # above any source scale times any target scale


def walk_cost(device: Device, dimensions: int, targets: int, pairs: float) -> float:
    """Roughly the nanoseconds that `device` takes over a walk that meets so many pairs."""
    pairs = _WALKED_PAIR * (pairs + _PAIRS_A_TARGET * targets)
    return direct_cost(device.machine.prices(), 0.0, dimensions, 1, pairs)


def skipped_share(rtol: float) -> float:
    """How much of a sum may be left out of a log within `rtol`."""
    return max(_SKIPPED_SHARE * rtol, UNNOTICED)


def to_natural_logs(sums: Array, unit: Array) -> Array:
    """Turn the loops' base-two logs and mean offsets, (m, 1 [+ d]), into logs and their gradients."""
    sums *= math.log(2)
    if sums.shape[1] == 1:
        return sums[:, 0]
    sums[:, 1:] *= 2 * unit
    return sums


class Tree:
    """Points (n, d), n >= 1, with weights (n,) or (n, k), a float64 NumPy bandwidth (d,) and scales (n,).

    Cuts fall at medians, so the depth is log n whatever the outliers, offsets and duplicates. The tree
    keeps its own copies. Build it once and query it as often as needed. Only `gauss_sums` takes k > 1.
    With `logs` the weights are natural logs, and only `log_sums` applies. Unless `sort`, the points stay in
    their order, which is quick to build and prunes next to nothing.
    """

    def __init__(
        self,
        points: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        scales: Array | None = None,
        *,
        logs: bool = False,
        sort: bool = True,
    ) -> None:
        if len(points) > MAX_POINTS:
            raise ValueError(f"a tree holds at most {MAX_POINTS} points, not {len(points)}")
        self.device, self.bandwidth, self.count = device, bandwidth, len(points)
        self.unit = device.asarray(UNIT / bandwidth)
        self._has_scales = scales is not None

        points = device.asarray(points, np.float64)
        scales = None if scales is None else device.asarray(scales, np.float64)
        self.order = device.tails.kd_order(points, self.unit, scales, LEAF) if sort else device.xp.arange(self.count)
        blocks, low, high = device.tails.gather_leaves(points, scales, self.order)
        self._counts = [len(blocks)]
        while self._counts[-1] > 1:
            self._counts.append(-(-self._counts[-1] // FANOUT))
        self._starts = np.cumsum([0] + [-(-count // FANOUT) * FANOUT for count in self._counts])
        low = self._climb(low, np.inf, lambda children, _: children.min(axis=-1))
        high = self._climb(high, -np.inf, lambda children, _: children.max(axis=-1))
        self.geometry = TreeGeometry(blocks, low, high, (low == high).all(axis=0), device.asarray(self._starts[:-1]))
        self._weigh(weights, logs)

    def with_weights(self, weights: Array, *, logs: bool = False) -> "Tree":
        """A tree over the same points, which shares this one's order and boxes."""
        other = copy.copy(self)
        for stale in ("log_masses", "_moderate_weights"):
            vars(other).pop(stale, None)
        other._weigh(weights, logs)
        return other

    def _weigh(self, weights: Array, logs: bool) -> None:
        self._logs = logs
        columns = self.device.asarray(weights, np.float64).reshape(self.count, -1)
        self._weights = self.device.xp.full((columns.shape[1], self._counts[0] * LEAF), -np.inf if logs else 0.0)
        self._weights[:, : self.count] = columns.take(self.order, axis=0).T

    def log_sums(
        self,
        targets: Array,
        rtol: float,
        *,
        gradient: bool = False,
        exclude: Array | None = None,
        target_scales: Array | None = None,
    ) -> Array:
        """log sum_j w_j exp(-r_j^2 / 2) within `rtol`: (m,), or (m, 1 + d) with the gradient of the log.

        `exclude` (m,) names one source to leave out at each target. `logarithm.LogSum` is much faster
        on dense data, and uses this where it must.
        """
        unit, sharpness = self._log_units(target_scales, len(targets))
        sums = self.device.tails.log_sums(
            self.geometry,
            self.log_masses if sharpness is None else self.log_masses._replace(slopes=None),
            unit,
            self.device.asarray(targets, np.float64),
            sharpness,
            None if exclude is None else self.places[exclude],
            skipped_share(rtol),
            gradient,
        )
        return to_natural_logs(sums, unit)

    def gauss_sums(
        self, targets: Array, eps: float, *, gradient: bool = False, target_scales: Array | None = None
    ) -> Array:
        """sum_j w_jc exp(-r_j^2 / 2) within eps * P for signed columns: (m, k), or (m, k, 1 + d).

        With eps = 0 every pair is summed.
        """
        weights, factors = self._moderate_weights
        sums = self.device.tails.gauss_sums(
            self.geometry,
            weights,
            self.unit,
            self.device.asarray(targets, np.float64),
            self._sharpness(target_scales),
            self._cutoff(eps),
            eps,
            gradient,
        )
        if gradient:
            sums[:, :, 1:] *= self.unit
            sums[:, :, 1:] *= 2 * math.log(2) * self.unit
        return restore_columns(sums if gradient else sums[:, :, 0], factors)

    def visited_share(self, targets: Array, eps: float, target_scales: Array | None = None) -> float:
        """An estimate, from a few targets, of the share of all pairs that `gauss_sums` would compute."""
        rows = slice(None, None, -(-len(targets) // _PROBE_TARGETS))
        squares = self._probed_squares(targets[rows], None if target_scales is None else target_scales[rows])
        return float((squares < self._cutoff(eps)).mean())

    def walked_share(self, targets: Array, logs: Array, rtol: float) -> float:
        """An estimate of the share of all pairs that `log_sums` would meet, from a few targets and their rough logs."""
        bounds = self.log_masses.nodes[self._probed_leaves] - self._probed_squares(targets, None)
        least = logs / math.log(2) + math.log2(skipped_share(rtol) / _LEAVES_AT_THE_EDGE)
        return float((bounds > least[:, None]).mean())

    @property
    def _probed_leaves(self) -> slice:
        return slice(0, self._counts[0], -(-self._counts[0] // _PROBE_LEAVES))

    @np.errstate(over="ignore")
    def _probed_squares(self, targets: Array, target_scales: Array | None) -> Array:
        """(m, leaves): the least square in each of a sample of the leaves."""
        xp, low, high = self.device.xp, *(side[:, self._probed_leaves] for side in self.geometry[1:3])
        gaps = xp.maximum(xp.maximum(low[:-1] - targets[:, :, None], targets[:, :, None] - high[:-1]), 0.0)
        gaps *= self.unit[:, None]
        squares = (gaps * gaps).sum(axis=1) * low[-1]
        return squares if target_scales is None else squares * self._sharpness(target_scales)[:, None]

    @lazy
    def log_masses(self) -> LogMasses:
        xp, weights = self.device.xp, self._weights[0].reshape(-1, LEAF)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if self._logs:
                points = weights / math.log(2)
                leaves = add_powers(xp, points)
            else:  # Plain sums are quicker. Where one overflows, the mean does not.
                points, leaves = xp.log2(weights), xp.log2(weights.sum(axis=1))
                leaves = xp.where(
                    leaves < np.inf, leaves, xp.log2((weights * (1 / LEAF)).sum(axis=1)) + math.log2(LEAF)
                )
            nodes = self._climb(leaves, -np.inf, lambda children, _: add_powers(xp, children))
            may_be_steep = self._logs and not self._has_scales and len(self.unit) <= AXES and len(self._counts) > 2
            return LogMasses(points.reshape(-1), nodes, self._slopes(points, nodes) if may_be_steep else None)

    def _slopes(self, logs: Array, masses: Array) -> Array | None:
        """`LogMasses.slopes`, if they are worth their cost."""
        xp, leaves, unit = self.device.xp, self._level(0), self.unit[:, None]
        if not ((masses[leaves] < masses[leaves].max() - _STEEP_BITS) & (masses[leaves] > -np.inf)).any():
            return None
        low = self.geometry.low[:-1]
        widths = (self.geometry.high[:-1] - low) * unit

        def merge(children: Array, level: int) -> Array:
            lows = (self._children(low, level) - low[:, self._level(level), None]) * unit[:, None]
            return merge_children(xp, children, lows, self._children(widths, level))

        offsets = (self.geometry.points[:, :-1].transpose(1, 0, 2) - low[:, leaves, None]) * unit[:, None]
        slopes = self._climb(fit_leaves(xp, offsets, logs), -np.inf, merge)
        rises = slopes[:-1] * widths
        # A fit counts where it lowers the bound in the middle of the box, unless rounding would swamp it.
        saved = xp.where(abs(rises).sum(axis=0) < 1e12, masses - slopes[-1] - rises.sum(axis=0), 0.0)
        if float((saved[self._level(1)] > _SAVED_BITS).mean()) < 0.25:
            return None
        return xp.where(saved > 1, slopes, xp.concatenate([xp.zeros_like(rises), masses[None]]))

    @lazy
    def _moderate_weights(self) -> tuple[Array, np.ndarray | None]:
        columns, factors = moderate_columns(self._weights.T)
        return self.device.asarray(columns.T), factors

    @lazy
    def places(self) -> Array:
        """Where each of the given points lies in the tree's order."""
        places = self.device.xp.empty(self.count, np.int64)
        places[self.order] = self.device.xp.arange(self.count)
        return places

    def _cutoff(self, eps: float) -> float:
        """The square of the distance, in units, beyond which all sources together add under eps * P / 2.

        One source at r >= R adds at most |w| R exp(-R^2 / 2) to a value or a slope, and no weight is
        above P. Without scales, the crowd that fits under P bounds the count as well: see docs/tails.md.
        """
        if eps == 0:
            return math.inf
        dimensions = len(self.bandwidth)
        square = 2 * math.log(2 / eps)
        while True:
            log_crowd = math.log(self.count)
            if not self._has_scales and square > dimensions + 2:
                log_crowd = min(log_crowd, dimensions / 2 * (1 + math.log(square / dimensions)))
            if log_crowd + (math.log(square) - square) / 2 <= math.log(eps / 2):
                return square * UNIT**2
            square += 0.5

    def _sharpness(self, scales: Array | None) -> Array:
        return None if scales is None else 1 / self.device.asarray(scales, np.float64) ** 2

    def _log_units(self, target_scales: Array | None, count: int) -> tuple[Array, Array | None]:
        """The unit, and the sharpness of `count` targets, for log sums.

        The loops square an offset before they scale it. With scales the unit shrinks and the sharpness makes up
        for it, so that a square overflows only if the log does.
        """
        if target_scales is None and not self._has_scales:
            return self.unit, None
        sharpness = self.device.xp.ones(count) if target_scales is None else self._sharpness(target_scales)
        return self.unit / _WIDEST_SCALES, sharpness * _WIDEST_SCALES**2

    def _climb(self, leaves: Array, empty: float, merge: Callable[[Array, int], Array]) -> Array:
        """A value for every node, (..., nodes), from the leaves' and a rule for (..., parents, FANOUT)."""
        nodes = self.device.xp.full((*leaves.shape[:-1], int(self._starts[-1])), empty, np.float64)
        nodes[..., : self._counts[0]] = leaves
        for level in range(1, len(self._counts)):
            nodes[..., self._level(level)] = merge(self._children(nodes, level), level)
        return nodes

    def _level(self, level: int) -> slice:
        return slice(int(self._starts[level]), int(self._starts[level]) + self._counts[level])

    def _children(self, nodes: Array, level: int) -> Array:
        below = nodes[..., int(self._starts[level - 1]) : int(self._starts[level])]
        return below.reshape(*nodes.shape[:-1], -1, FANOUT)
