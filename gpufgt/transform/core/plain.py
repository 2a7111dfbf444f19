"""The transform with one bandwidth for all points: choose a method by cost, and keep its work on the sources."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._devices import Device
from gpufgt._layouts.sums import Output
from gpufgt._lazy import lazy
from gpufgt._plan import planner
from gpufgt._plan.estimate import transform_seconds
from gpufgt._plan.lattice import AXES, lattice_for
from gpufgt._plan.pairs import precision_for
from gpufgt._plan.sample import Sample
from gpufgt.transform.core.column_groups import ColumnGroups, expansion_sum
from gpufgt.transform.core.expansions import ExpansionSum
from gpufgt.transform.core.magnitudes import moderate_columns, restore_columns
from gpufgt.transform.core.near import NearSum
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.core.sources import Sources, survey
from gpufgt.transform.core.variants import stand_in_eps
from gpufgt.transform.explanation import Explanation

if TYPE_CHECKING:
    from gpufgt.transform.tails.tree import Tree

_MOST_COLUMNS = 32
_REUSE_DISCOUNT = 0.125
"""A kept transform is planned as if called eight times, so that no result depends on the calls before it."""
_TREE_POINT_COST = 300.0
_TREE_PAIR_COST = 1.5
"""Building a tree, in nanoseconds a source, and a pair in it relative to one in a direct float64 sum."""


class _Plan(NamedTuple):
    sources: Sources
    write: Callable[[Output], None]
    explain: Callable[[], Explanation]


class PlainSum:
    """Sums over `sources` (n, d) with `weights` (n, k), or (1, k) for one row that all share.

    Arrays are float32 or float64 on `device`, and are not copied. `bandwidth` is a float64 NumPy array (d,).
    Values that are not finite raise when they are first met. Calls run in the caller's `device.scope()`.
    """

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        eps: float,
        method: str,
        device: Device,
        *,
        reused: bool = True,
    ) -> None:
        self._points, self._weights = device.asarray(sources), device.asarray(weights)
        self._bandwidth, self._eps, self._method, self._device = bandwidth, eps, method, device
        self._discount = _REUSE_DISCOUNT if reused else 1.0
        self._costs = device.machine.prices()
        self._sources: Sources | None = None
        self._finer: PlainSum | None = None
        self._near: dict[bool, NearSum] = {}
        self._expansions: dict[bool, ExpansionSum | ColumnGroups] = {}

    def evaluate(self, targets: Array, dtype: DTypeLike = np.float64, gradient: bool = False) -> Array:
        """(m, k) values, or (m, k, 1 + d): each value followed by its gradient."""
        targets, variants = self._device.asarray(targets), 1 + gradient * len(self._bandwidth)
        shape = (len(targets), self._weights.shape[1], variants)[: 2 + gradient]
        if self._is_tiny(targets) or self._numpy_serves(targets, shape[1] * variants):
            return self._sum_tiny(targets, shape, dtype, gradient)
        if stand_in := self._stand_in(targets, np.dtype(dtype), shape[1] * variants):
            with np.errstate(over="ignore", under="ignore"):
                return stand_in.evaluate(targets.astype(np.float64, copy=False), np.float64, gradient).astype(
                    dtype, copy=False
                )
        if shape[1] > _MOST_COLUMNS and len(self._bandwidth) <= AXES and self._method not in ("direct", "near"):
            return self._by_columns(targets, self._device.xp.empty(shape, dtype), gradient)
        plan = self._plan(targets, gradient)
        output = plan.sources.output(len(targets), np.dtype(dtype), gradient)
        if gradient and not np.isfinite(output.factors).all():  # Huge weights over a tiny bandwidth overflow.
            weights, factors = moderate_columns(self._weights)
            if factors is not None:
                return restore_columns(self._with_weights(weights).evaluate(targets, dtype, gradient), factors)
        plan.write(output)
        return output.values.reshape(shape)

    def explain(self, targets: Array) -> Explanation:
        """How `evaluate` would compute the values at `targets`."""
        targets = self._device.asarray(targets)
        if self._is_tiny(targets) or self._numpy_serves(targets, self._weights.shape[1], charge=False):
            return self._explain_direct()
        return self._plan(targets, False).explain()

    def _sum_tiny(self, targets: Array, shape: tuple[int, ...], dtype: DTypeLike, gradient: bool) -> Array:
        points, weights = self._points, self._weights
        require_finite(points, "sources")
        require_finite(weights, "weights")
        require_finite(targets, "targets")
        if not len(points) or 0 in shape:
            return self._device.xp.zeros(shape, dtype)
        weights, factors = moderate_columns(weights) if gradient else (weights, None)
        weights = weights.repeat(len(points), axis=0) if len(weights) == 1 else weights
        sums = Pairs(points, targets, self._bandwidth).sums(weights, gradient, self._eps)
        return restore_columns(sums, factors).astype(dtype, copy=False)

    def _by_columns(self, targets: Array, values: Array, gradient: bool) -> Array:
        """Tables and patches grow with the columns, so many go through in groups, and nothing is kept."""
        for start in range(0, values.shape[1], _MOST_COLUMNS):
            columns = slice(start, start + _MOST_COLUMNS)
            values[:, columns] = self._with_weights(self._weights[:, columns]).evaluate(targets, values.dtype, gradient)
        return values

    def _with_weights(self, weights: Array) -> "PlainSum":
        return PlainSum(self._points, weights, self._bandwidth, self._eps, self._method, self._device, reused=False)

    def _is_tiny(self, targets: Array) -> bool:
        pairs = len(self._points) * len(targets)
        is_small = pairs <= self._costs.tiny_pairs and self._method in ("auto", "direct")
        return is_small or not pairs * self._weights.shape[1]

    def _numpy_serves(self, targets: Array, outputs: int, charge: bool = True) -> bool:
        pairs = Pairs(self._points, targets, self._bandwidth)
        return self._method in ("auto", "direct") and pairs.serve(self._device, "sums", outputs, charge=charge)

    def _stand_in(self, targets: Array, dtype: np.dtype, outputs: int) -> "PlainSum | None":
        """The same sum through loops that are loaded, until those of this call are worth loading."""
        itemsizes = (self._points.itemsize, self._weights.itemsize, targets.itemsize, dtype.itemsize)
        seconds = partial(transform_seconds, self._costs, len(self._points), *targets.shape, outputs)
        eps, finer = stand_in_eps(self._device, self._eps, itemsizes, seconds), self._finer
        if not eps or self._method != "auto":
            finer = None
        elif finer is None:
            points, weights = (array.astype(np.float64, copy=False) for array in (self._points, self._weights))
            finer = PlainSum(points, weights, self._bandwidth, eps, "auto", self._device, reused=self._discount < 1)
        self._finer = finer
        return finer

    def _survey(self, targets: Array, sampled: bool) -> tuple[Sources, Sample]:
        """The sources, which are surveyed once, and a sample of the targets."""
        if (sources := self._sources) is None or (sampled and not len(sources.sample.points)):
            sources, sample = survey(self._points, self._weights, targets, self._bandwidth, self._device, sampled)
            self._sources = sources
            return sources, sample
        (sample,), _ = self._device.sums.survey_inputs([targets], None, sampled)
        if not sample.finite:
            require_finite(targets, "targets")
        return sources, sample

    def _plan(self, targets: Array, gradient: bool) -> _Plan:
        costs, method, eps, dims = self._costs, self._method, self._eps, len(self._bandwidth)
        outputs, pairs = self._weights.shape[1] * (1 + gradient * dims), len(self._points) * len(targets)
        lowest = costs.direct_call + planner.direct_cost(costs, eps, dims, outputs, pairs, 1.0)
        is_direct = method == "direct" or (method == "auto" and lowest <= costs.quick_direct)
        sources, sample = self._survey(targets, not is_direct and dims <= AXES)
        best = _Plan(sources, partial(self._write_direct, sources, targets, sample), self._explain_direct)
        if is_direct:
            return best
        if dims > AXES:
            if method == "auto" and not self._tree_pays(targets, outputs, lowest):
                return best
            return _Plan(sources, partial(self._write_tree, targets), partial(Explanation.of_one_route, "near", eps))
        if method != "auto":
            lowest = math.inf

        if method != "near":
            if gradient not in self._expansions:
                self._expansions[gradient] = expansion_sum(sources, lattice_for(dims, eps, gradient), method)
            expansions = self._expansions[gradient]
            cost, side = expansions.plan(sample, self._discount)
            if cost < lowest:
                call, lowest = (targets, sample, side), cost
                best = _Plan(sources, partial(expansions.write, *call), partial(expansions.explain, *call))
        sorting = costs.near_call + (len(self._points) + len(targets)) * costs.near_point
        if method == "near" or (method == "auto" and lowest > sorting):
            if gradient not in self._near:
                self._near[gradient] = NearSum(sources, None, eps, 1.0, gradient)
            if (near := self._near[gradient]).is_cheaper(sample, lowest):
                explain = partial(Explanation.of_one_route, "near", eps, near.cut_off)
                best = _Plan(sources, partial(near.write, targets, None, sample), explain)
        return best

    def _explain_direct(self) -> Explanation:
        precision = precision_for(self._costs, self._eps, 1.0, len(self._bandwidth), self._weights.shape[1], False)
        return Explanation.of_one_route("direct", precision.rounding)

    def _write_direct(self, sources: Sources, targets: Array, sample: Sample, output: Output) -> None:
        packed = sources.packed
        if not sample.extremes:  # Only a survey that found them has seen every target.
            require_finite(targets, "targets")
        self._device.sums.sum_pairs(packed, targets, None, self._bandwidth, self._eps, output)

    def _tree_pays(self, targets: Array, outputs: int, direct_cost: float) -> bool:
        """Above three dimensions the near route walks a tree, if a few trial targets show that it skips enough."""
        if direct_cost < 10 * (self._costs.near_call + _TREE_POINT_COST * len(self._points)):
            return False
        require_finite(targets, "targets")
        pairs = self._tree.visited_share(targets, self._eps) * len(self._points) * len(targets)
        return _TREE_PAIR_COST * planner.direct_cost(self._costs, 0.0, targets.shape[1], outputs, pairs) <= direct_cost

    @lazy
    def _tree(self) -> "Tree":
        from gpufgt.transform.tails.tree import Tree

        require_finite(self._points, "sources")
        weights = self._device.xp.broadcast_to(self._weights, (len(self._points), self._weights.shape[1]))
        return Tree(self._points, weights, self._bandwidth, self._device)

    def _write_tree(self, targets: Array, output: Output) -> None:
        require_finite(targets, "targets")
        sums = self._tree.gauss_sums(targets, self._eps, gradient=output.variants > 1)
        output.values[...] = self._device.asarray(sums, output.values.dtype).reshape(output.values.shape)
