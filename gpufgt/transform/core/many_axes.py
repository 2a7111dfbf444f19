"""The near route above three dimensions: a walk of the tree, or at a pile of targets a sum with one axis less."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._devices import Device
from gpufgt._layouts.sums import Output
from gpufgt._lazy import lazy
from gpufgt._plan import planner
from gpufgt._plan.piles import Pile, piles_of_targets
from gpufgt.transform.core.piles import OUT_OF_REACH, by_piles, without_axis
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.core.sources import checked_sample
from gpufgt.transform.tails.tree import Tree

_TREE_POINT_COST = 300.0
_TREE_PAIR_COST = 1.5
"""Building a tree, in nanoseconds a source, and a pair in it relative to one in a direct float64 sum."""


@dataclass
class ManyAxes:
    """Takes the arguments of a `PlainSum`."""

    points: Array
    weights: Array
    bandwidth: np.ndarray
    eps: float
    method: str
    device: Device

    def plan(self, targets: Array, outputs: int, direct_cost: float) -> Callable[[Output], None] | None:
        """What writes the results, unless a few trial targets show that it would not beat `direct_cost`."""
        costs, count = self.device.machine.prices(), len(self.points)
        if direct_cost < 10 * (costs.near_call + _TREE_POINT_COST * count):
            return None
        require_finite(targets, "targets")
        samples = checked_sample(self.points, "sources"), checked_sample(targets, "targets")
        if piles := piles_of_targets(*samples, self.bandwidth):
            return partial(self._write_by_piles, piles, targets)
        if direct_cost < math.inf:
            pairs = self._tree.visited_share(targets, self.eps) * count * len(targets)
            if _TREE_PAIR_COST * planner.direct_cost(costs, 0.0, targets.shape[1], outputs, pairs) > direct_cost:
                return None
        return partial(self._write_tree, targets)

    @lazy
    def _tree(self) -> Tree:
        require_finite(self.points, "sources")
        weights = self.device.xp.broadcast_to(self.weights, (len(self.points), self.weights.shape[1]))
        return Tree(self.points, weights, self.bandwidth, self.device)

    def _write_tree(self, targets: Array, output: Output) -> None:
        sums = self._tree.gauss_sums(targets, self.eps, gradient=output.variants > 1)
        output.values[...] = self.device.asarray(sums, output.values.dtype).reshape(output.values.shape)

    def _write_by_piles(self, piles: list[Pile], targets: Array, output: Output) -> None:
        def elsewhere(rest: Array) -> Array:
            if len(rest) < len(targets):
                return self._sums(self.points, self.weights, self.bandwidth, rest, output).reshape(len(rest), -1)
            self._write_tree(rest, output)  # Every pile has declined.
            return output.values

        require_finite(self.points, "sources")
        wide = self.device.asarray(targets, np.float64)
        by_piles(wide, piles, partial(self._at_pile, output), elsewhere, output.values)

    @np.errstate(over="ignore")
    def _at_pile(self, output: Output, pile: Pile, targets: Array) -> Array | None:
        """Only the sources of the same pile are in reach, or else this declines."""
        xp, gaps = self.device.xp, abs(self.device.asarray(self.points[:, pile.axis], np.float64) - pile.value)
        rows = xp.flatnonzero(gaps < OUT_OF_REACH * self.bandwidth[pile.axis])
        if gaps[rows].any():
            return None
        points, weights = (
            without_axis(self.points, rows, pile.axis),
            self.weights[rows if len(self.weights) > 1 else ...],
        )
        sums = self._sums(points, weights, np.delete(self.bandwidth, pile.axis), targets, output)
        if output.variants > 1:  # Along the pile's axis the gradient is zero.
            before, after = sums[..., : 1 + pile.axis], sums[..., 1 + pile.axis :]
            sums = xp.concatenate([before, xp.zeros_like(sums[..., :1]), after], axis=2)
        return sums.reshape(len(targets), -1)

    def _sums(self, points: Array, weights: Array, bandwidth: np.ndarray, targets: Array, like: Output) -> Array:
        sums = PlainSum(points, weights, bandwidth, self.eps, self.method, self.device, reused=False)
        return sums.evaluate(targets, like.values.dtype, like.variants > 1)
