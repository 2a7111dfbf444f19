"""Exact sums of the flat and Epanechnikov kernels, for weights of any range."""

import math
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt.transform.core.magnitudes import split_into_tiers
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.tails.small_card import Chunks, Staged

if TYPE_CHECKING:
    from gpufgt.transform.tails.ball_tree import BallTree

BallKernel = Literal["flat", "epanechnikov"]
Walkable: TypeAlias = "BallTree | Chunks[BallTree]"


class BallMoments(NamedTuple):
    """Sums over the balls around m targets. Whole-number weights and points give whole numbers."""

    table: Array
    """(m, 1 [+ d]): each ball's mass, then its moment about the target, over 2 ** exponents."""
    exponents: Array | float
    """(m,), or one for all."""

    def log_masses(self, device: Device) -> Array:
        """(m,): -inf for an empty ball."""
        with np.errstate(divide="ignore"):
            return device.xp.log(self.table[:, 0]) + self.exponents * math.log(2)


class Tiers:
    """Sources (n, d) with weights of any range, as a tree for each tier of moderate weights.

    Takes checked arrays, as `LogSum` does: weights are not negative, or with `logs` are natural logs.
    """

    def __init__(
        self, sources: Array, weights: Array, bandwidth: np.ndarray, device: Device, scales: Array | None, logs: bool
    ) -> None:
        self.sources, self.bandwidth, self.device = device.asarray(sources, np.float64), bandwidth, device
        self.scales = None if scales is None else device.asarray(scales, np.float64)
        self.exponents, self.heights = zip(*split_into_tiers(device.asarray(weights, np.float64), logs), strict=True)
        """Rising: the weights are the sum of 2 ** exponent * heights."""

    @lazy
    def trees(self) -> list[Walkable]:
        """On a card that is too small, each is built in chunks."""
        return self._build(sort=True)

    @lazy
    def unsorted_trees(self) -> list[Walkable]:
        """Quick to build, for so few targets that they may as well meet every source."""
        return self._build(sort=False)

    def _build(self, sort: bool) -> list[Walkable]:
        card = self.device.card if isinstance(self.device, Staged) else None
        build = partial(_tree, self.bandwidth, card or self.device, sort)
        arrays = [(self.sources, heights, self.scales) for heights in self.heights]
        return [Chunks(card, build, *each) if card else build(*each) for each in arrays]


class BallSum:
    """sum_j w_j k(r_j) over r_j = |(t - s_j) / bandwidth| / scale_j <= 1, with k = 1 (flat) or 1 - r^2.

    Takes what `Tiers` does. Unless `closed`, points on the sphere are left out. Use it inside `device.scope()`.
    """

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        source_scales: Array | None = None,
        *,
        kernel: BallKernel,
        closed: bool,
        logs: bool = False,
    ) -> None:
        self._device, self._flat, self._closed = device, kernel == "flat", closed
        self._tiers = Tiers(sources, weights, bandwidth, device, source_scales, logs)

    def evaluate(self, targets: Array, *, shift: bool = False, exclude: Array | None = None) -> Array:
        """The log of the sum, (m,). With `shift`, (m, 1 + d): then the mean of s_j - t under its terms, or zero.

        `exclude`, integers (m,), names one source to leave out at each target.
        """
        moments = self.moments(targets, shift=shift, exclude=exclude)
        table, logs = moments.table, moments.log_masses(self._device)
        if not shift:
            return logs
        table /= self._device.xp.where(table[:, :1] > 0, table[:, :1], 1.0)
        table[:, 0] = logs
        return table

    def moments(self, targets: Array, *, shift: bool = False, exclude: Array | None = None) -> BallMoments:
        """The sums themselves."""
        xp, tiers, targets = self._device.xp, self._tiers, self._device.asarray(targets, np.float64)
        pairs = Pairs(tiers.sources, targets, tiers.bandwidth, tiers.scales)
        outputs = len(tiers.heights) * (1 + shift * targets.shape[1])
        if not isinstance(self._device, Staged) and pairs.serve(self._device, "balls", outputs):
            tables = (pairs.ball_sums(each, self._flat, self._closed, shift, exclude) for each in tiers.heights)
        else:
            tables = (self._walk(tree, exclude, targets, shift) for tree in tiers.trees)
        exponents: Array = float(tiers.exponents[0])
        table = next(tables)
        for exponent, heavier in zip(tiers.exponents[1:], tables, strict=True):
            raised = xp.where(heavier[:, 0] > 0, float(exponent), exponents)
            table, exponents = heavier + table * xp.exp2(exponents - raised)[:, None], raised
        return BallMoments(table, exponents)

    def _walk(self, tree: Walkable, exclude: Array | None, targets: Array, shift: bool) -> Array:
        if isinstance(tree, Chunks):
            empty = np.zeros(1 + shift * targets.shape[1])
            return tree.reduce(partial(self._walk, shift=shift), np.add, empty, exclude, targets)
        return tree.ball_sums(targets, flat=self._flat, closed=self._closed, shift=shift, exclude=exclude)


def _tree(
    bandwidth: np.ndarray, device: Device, sort: bool, sources: Array, weights: Array, scales: Array | None
) -> "BallTree":
    from gpufgt.transform.tails.ball_tree import BallTree

    return BallTree(sources, weights, bandwidth, device, scales, sort=sort)
