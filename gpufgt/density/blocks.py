"""Sums of any kernel in any space, in the log domain, as array arithmetic on blocks of pairs.

Sources and targets are put in k-d order. The host halves the targets again and again, and keeps for each half the
leaves of sources whose boxes are near enough to matter. The device then sums those pairs in full.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._layouts.tails import LOWEST, UNNOTICED
from gpufgt._lazy import lazy
from gpufgt._progress import with_progress
from gpufgt.density.profiles import Profile
from gpufgt.density.spaces import Dissimilarity, Space, can_prune
from gpufgt.transform.tails.logarithm import EXACT_PAIRS
from gpufgt.transform.tails.small_card import add_logs

_LEAF = 16
_ORDER_SECONDS = 5e-6  # for each point: SciPy's tree, and the pairs that its looser boxes add


class _Leaves(NamedTuple):
    """Runs of points that lie close together. The last is filled up with copies of its last point."""

    rows: Array
    """(leaves, _LEAF), on the device."""
    low: np.ndarray
    high: np.ndarray
    """(axes, leaves): the corners of their boxes, in the space's embedding."""


class BlockwiseSum:
    """log sum_j w_j K(distance(t, s_j) / (bandwidth * scale_j)), with no normalisation.

    Takes checked float64 arrays on `device`: sources (n, d), the logs of the weights (n,), a NumPy bandwidth (d,)
    and scales (n,). Call it inside `device.scope()`.
    """

    def __init__(
        self,
        sources: Array,
        log_weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        scales: Array | None,
        profile: Profile,
        space: Space,
    ) -> None:
        self._sources, self._log_weights, self._scales = sources, log_weights, scales
        self._bandwidth, self._device, self._profile, self._space = bandwidth, device, profile, space

    def evaluate(self, targets: Array, rtol: float, *, gradient: bool = False, exclude: Array | None = None) -> Array:
        """The log within `rtol`: (m,), or (m, 1 + d) with its gradient. `exclude` (m,) names a source to leave out."""
        xp, block = self._device.xp, self._device.density.pairs_in_a_block()
        table = xp.zeros((len(targets), 1 + gradient * targets.shape[1]))
        table[:, 0] = -np.inf
        # A far source adds more to the gradient than to the sum, so with a gradient only rounding may be skipped.
        skipped = UNNOTICED if gradient else max(0.5 * min(rtol, 0.1), UNNOTICED)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            for rows, sources in with_progress(self._groups(targets, block, skipped, exclude is not None), "density"):
                points, own = targets.take(rows, axis=0), None if exclude is None else exclude[rows]
                step = max(1, block // len(rows))
                sums = self._sum(points, sources[:step], gradient, own)
                for first in range(step, len(sources), step):
                    sums = add_logs(sums, self._sum(points, sources[first : first + step], gradient, own))
                table[rows] = sums
        return table if gradient else table[:, 0]

    def _sum(self, targets: Array, sources: Array, gradient: bool, exclude: Array | None) -> Array:
        """The logs and gradients (m, 1 [+ d]) over the sources in these rows."""
        xp, columns = self._device.xp, self._columns.take(sources, axis=1)
        distances = self._space.radii(targets, columns, self._bandwidth)
        scales = None if self._scales is None else self._scales[sources]
        radii = distances if scales is None else distances / scales
        terms = self._profile.log(radii)
        terms += self._log_weights[sources]
        if exclude is not None:
            xp.copyto(terms, -np.inf, where=sources == exclude[:, None])
        tops = terms.max(axis=1, keepdims=True)
        terms -= xp.maximum(tops, LOWEST)
        # Exponentials that underflow are slow, and these terms are lost beside the largest, which is one.
        xp.exp(xp.maximum(terms, -700.0, out=terms), out=terms)
        totals = terms.sum(axis=1, keepdims=True)
        if not gradient:
            return tops + xp.log(totals)
        assert not isinstance(self._space, Dissimilarity)
        counted = (terms > 1e-300) & (radii > 0)
        terms *= self._profile.slope(radii) / (totals if scales is None else totals * scales)
        slopes = self._space.slopes(targets, columns, self._bandwidth, distances)
        means = [xp.where(counted, terms * each, 0.0).sum(axis=1, keepdims=True) for each in slopes]
        return xp.concatenate([tops + xp.log(totals), *means], axis=1)

    def _groups(self, targets: Array, block: int, skipped: float, excluding: bool) -> Iterator[tuple[Array, Array]]:
        """Rows of targets, each with the rows of the sources that hold all but the share `skipped` of their sums."""
        xp, count = self._device.xp, len(self._sources)
        if len(targets) * count <= EXACT_PAIRS or not can_prune(self._space, self._profile):
            step, sources = max(_LEAF, block // count), xp.arange(count)
            for first in range(0, len(targets), step):
                yield xp.arange(first, min(first + step, len(targets))), sources
            return
        groups, last = self._cut(targets, None), len(self._leaves.rows) - 1
        margin = math.log(skipped / (_LEAF * (last + 1)))
        waiting = [(0, 1 << (len(groups.rows) - 1).bit_length(), np.arange(last + 1))]
        while waiting:
            first, span, leaves = waiting.pop()
            run = slice(first, first + span)
            low, high = groups.low[:, run].min(axis=1, keepdims=True), groups.high[:, run].max(axis=1, keepdims=True)
            leaves = leaves[self._matter(leaves, low, high, margin, excluding)]
            if span > 1 and span * len(leaves) * _LEAF**2 > block:
                halves = (first, first + span // 2)
                waiting += [(start, span // 2, leaves) for start in halves if start < len(groups.rows)]
            elif len(leaves):
                sources = self._leaves.rows.take(xp.asarray(leaves), axis=0).ravel()
                copies = -count % _LEAF if leaves[-1] == last else 0
                yield groups.rows[run].ravel()[: len(targets) - first * _LEAF], sources[: len(sources) - copies]

    def _matter(self, leaves: np.ndarray, low: np.ndarray, high: np.ndarray, margin: float, excluding: bool) -> Array:
        """Which leaves hold a source that can add more than exp(margin) of the sum at some target in the box."""
        below, above = self._leaves.low.take(leaves, axis=1), self._leaves.high.take(leaves, axis=1)
        heaviest, narrowest, widest = self._contents.take(leaves, axis=1)
        nearest = self._space.bound(np.maximum(np.maximum(below - high, low - above), 0), self._bandwidth, -1) / widest
        if self._profile.compact or len(leaves) < 2:
            return nearest < (1 if self._profile.compact else np.inf)
        farthest = self._space.bound(np.maximum(above - low, high - below), self._bandwidth, 1) / narrowest
        # The source that a target leaves out may be all that the best leaf holds.
        least = np.partition(heaviest + self._profile.log(farthest), -2)[-2 if excluding else -1]
        return heaviest + self._profile.log(nearest) >= least + margin

    @lazy
    def _columns(self) -> Array:
        return self._device.asarray(self._sources.T)

    @lazy
    def _leaves(self) -> _Leaves:
        return self._cut(self._sources, self._scales)

    @lazy
    def _contents(self) -> np.ndarray:
        """(3, leaves): the log of each leaf's largest weight, and its smallest and largest scale."""
        rows = self._leaves.rows
        heaviest = to_host(self._log_weights[rows].max(axis=1))
        if self._scales is None:
            return np.stack([heaviest, np.ones(len(rows)), np.ones(len(rows))])
        return np.stack([heaviest, to_host(self._scales[rows].min(axis=1)), to_host(self._scales[rows].max(axis=1))])

    def _cut(self, points: Array, scales: Array | None) -> _Leaves:
        device, xp = self._device, self._device.xp
        places, sizes = self._space.embed(points, self._sources, self._bandwidth)
        if device.machine.numpy_serves("order", _ORDER_SECONDS * len(places)):
            order = cKDTree(places * (sizes.min() / sizes), _LEAF // 2).indices
        else:
            order = device.tails.kd_order(device.asarray(places), device.asarray(1 / sizes), scales, _LEAF)
        rows = order[xp.minimum(xp.arange(len(order) + -len(order) % _LEAF), len(order) - 1)].reshape(-1, _LEAF)
        values = [places[:, axis][rows] for axis in range(len(sizes))]
        low, high = (xp.stack([extreme(each, axis=1) for each in values]) for extreme in (xp.min, xp.max))
        return _Leaves(rows, to_host(low), to_host(high))
