"""The transform with one bandwidth for all points: choose a method by cost, and keep its work on the sources."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._devices import Device
from gpufgt._layouts.sums import Output, ShortRoute, ShortSums
from gpufgt._lazy import lazy
from gpufgt._plan import planner
from gpufgt._plan.estimate import transform_seconds
from gpufgt._plan.lattice import AXES, lattice_for
from gpufgt._plan.pairs import precision_for
from gpufgt._plan.piles import Pile, piles_of_targets, piles_to_move
from gpufgt._plan.sample import Sample
from gpufgt.transform.core.column_groups import ColumnGroups, expansion_sum
from gpufgt.transform.core.expansions import ExpansionSum
from gpufgt.transform.core.magnitudes import moderate_columns, restore_columns
from gpufgt.transform.core.near import NearSum
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.core.piles import OUT_OF_REACH, MovedSources, by_piles, without_axis
from gpufgt.transform.core.sources import Sources, checked_sample, survey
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

_EXACT_EPS = 1e-12
_IN_NUMPY = cast(ShortRoute, object())
"""Stands for plain array arithmetic, which loads no loop."""


class _Plan(NamedTuple):
    sources: Sources
    write: Callable[[Output], None]
    explain: Callable[[], Explanation]


class _Moved(NamedTuple):
    """The same sum, with its piles moved."""

    sums: "PlainSum"
    targets: Array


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
        self._moved: tuple[Any, MovedSources | None, PlainSum | None] = None, None, None
        """For the last piles that were met."""
        self._may_move = True
        self._near: dict[bool, NearSum] = {}
        self._expansions: dict[bool, ExpansionSum | ColumnGroups] = {}

    def evaluate(self, targets: Array, dtype: DTypeLike = np.float64, gradient: bool = False) -> Array:
        """(m, k) values, or (m, k, 1 + d): each value followed by its gradient."""
        targets, variants = self._device.asarray(targets), 1 + gradient * len(self._bandwidth)
        shape = (len(targets), self._weights.shape[1], variants)[: 2 + gradient]
        if (short := self._short_route(targets, gradient)) is _IN_NUMPY:
            return self._sum_tiny(targets, shape, dtype, gradient)
        if short:
            short.write(short.output)
            return _narrowed(short.output.values.reshape(shape), dtype)
        if stand_in := self._stand_in(targets, np.dtype(dtype), shape[1] * variants):
            return _narrowed(stand_in.evaluate(targets.astype(np.float64, copy=False), np.float64, gradient), dtype)
        if shape[1] > _MOST_COLUMNS and len(self._bandwidth) <= AXES and self._method not in ("direct", "near"):
            return self._by_columns(targets, self._device.xp.empty(shape, dtype), gradient)
        if isinstance(plan := self._plan(targets, gradient), _Moved):
            return plan.sums.evaluate(plan.targets, dtype, gradient)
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
        if (short := self._short_route(targets, False, charge=False)) is _IN_NUMPY:
            return self._explain_direct()
        if short:
            return replace(Explanation.of_one_route(short.name, short.error_bound, short.box_side), order=short.order)
        plan = self._plan(targets, False)
        return plan.sums.explain(plan.targets) if isinstance(plan, _Moved) else plan.explain()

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
        return self._like(self._points, weights, self._bandwidth)

    def _like(self, points: Array, weights: Array, bandwidth: np.ndarray, reused: bool = False) -> "PlainSum":
        return PlainSum(points, weights, bandwidth, self._eps, self._method, self._device, reused=reused)

    def _short_route(self, targets: Array, gradient: bool, charge: bool = True) -> ShortRoute | None:
        """A way that needs no planning, if there is one: the device's own, or `_IN_NUMPY`."""
        (count, dims), columns = self._points.shape, self._weights.shape[1]
        if not count * len(targets) * columns:
            return _IN_NUMPY
        if self._method not in ("auto", "direct"):
            return None
        pairs, outputs = Pairs(self._points, targets, self._bandwidth), columns * (1 + gradient * dims)
        if count + len(targets) <= self._costs.short_points:
            if pairs.serve(self._device, "direct", outputs, charge=charge):
                return _IN_NUMPY
            if count * len(targets) <= self._costs.tiny_pairs:
                return self._short.plan(targets, _EXACT_EPS, gradient, True) or _IN_NUMPY
            if route := self._short.plan(targets, self._eps, gradient, self._method == "direct"):
                return route
        loops = "direct" if self._method == "direct" else "sums"
        return _IN_NUMPY if pairs.serve(self._device, loops, outputs, charge=charge) else None

    @lazy
    def _short(self) -> ShortSums:
        make = self._device.sums.short_sum
        assert make is not None
        return make(self._points, self._weights, self._bandwidth, self._discount)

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

    def _plan(self, targets: Array, gradient: bool) -> _Plan | _Moved:
        costs, method, eps, dims = self._costs, self._method, self._eps, len(self._bandwidth)
        outputs, pairs = self._weights.shape[1] * (1 + gradient * dims), len(self._points) * len(targets)
        lowest = costs.direct_call + planner.direct_cost(costs, eps, dims, outputs, pairs, 1.0)
        is_direct = method == "direct" or (method == "auto" and lowest <= costs.quick_direct)
        sources, sample = self._survey(targets, not is_direct and dims <= AXES)
        best = _Plan(sources, partial(self._write_direct, sources, targets, sample), self._explain_direct)
        if is_direct:
            return best
        if dims > AXES:
            return self._plan_wide(best, targets, outputs, lowest)
        if self._may_move and (moved := self._move(sources, targets, sample)):
            return moved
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

    def _move(self, given: Sources, targets: Array, sample: Sample) -> _Moved | None:
        if not (piles := piles_to_move(given.sample, sample, self._bandwidth)):
            return None
        dtype, device = np.promote_types(self._points.dtype, targets.dtype), self._device
        kept, sources, sums = self._moved
        if kept != (key := ([pile[:2] for pile in piles], dtype)):
            sources = MovedSources.of(device.asarray(self._points, dtype), given.sample, piles, self._bandwidth, device)
            sums = self._like(sources.points, self._weights, self._bandwidth, self._discount < 1) if sources else None
            if sums:
                sums._may_move = False
            self._moved = key, sources, sums
        moved = sources and sources.move(device.asarray(targets, dtype), device)
        return None if sums is None or moved is None else _Moved(sums, moved)

    def _plan_wide(self, direct: _Plan, targets: Array, outputs: int, direct_cost: float) -> _Plan:
        """Above three dimensions the near route walks a tree, if a few trial targets show that it skips enough."""
        is_auto, explain = self._method == "auto", partial(Explanation.of_one_route, "near", self._eps)
        if is_auto and direct_cost < 10 * (self._costs.near_call + _TREE_POINT_COST * len(self._points)):
            return direct
        require_finite(targets, "targets")
        samples = checked_sample(self._points, "sources"), checked_sample(targets, "targets")
        if piles := piles_of_targets(*samples, self._bandwidth):
            return _Plan(direct.sources, partial(self._write_by_piles, piles, targets), explain)
        if is_auto:
            pairs = self._tree.visited_share(targets, self._eps) * len(self._points) * len(targets)
            if _TREE_PAIR_COST * planner.direct_cost(self._costs, 0.0, targets.shape[1], outputs, pairs) > direct_cost:
                return direct
        return _Plan(direct.sources, partial(self._write_tree, targets), explain)

    def _write_by_piles(self, piles: list[Pile], targets: Array, output: Output) -> None:
        require_finite(self._points, "sources")
        xp, gradient, dtype = self._device.xp, output.variants > 1, output.values.dtype

        @np.errstate(over="ignore")
        def at_pile(pile: Pile, others: Array) -> Array | None:
            gaps = abs(self._device.asarray(self._points[:, pile.axis], np.float64) - pile.value)
            rows = xp.flatnonzero(gaps < OUT_OF_REACH * self._bandwidth[pile.axis])
            if gaps[rows].any():
                return None
            weights = self._weights if len(self._weights) == 1 else self._weights[rows]
            lower = self._like(
                without_axis(self._points, rows, pile.axis), weights, np.delete(self._bandwidth, pile.axis)
            )
            sums = lower.evaluate(others, dtype, gradient).reshape(len(others), -1, output.variants - gradient)
            if gradient:  # Along the pile's axis it is zero.
                before, after = sums[..., : 1 + pile.axis], sums[..., 1 + pile.axis :]
                sums = xp.concatenate([before, xp.zeros_like(sums[..., :1]), after], axis=2)
            return sums.reshape(len(others), -1)

        def elsewhere(rest: Array) -> Array:
            if len(rest) < len(targets):
                return self.evaluate(rest, dtype, gradient).reshape(len(rest), -1)
            self._write_tree(rest, output)
            return output.values

        by_piles(self._device.asarray(targets, np.float64), piles, at_pile, elsewhere, output.values)

    def _explain_direct(self) -> Explanation:
        precision = precision_for(self._costs, self._eps, 1.0, len(self._bandwidth), self._weights.shape[1], False)
        return Explanation.of_one_route("direct", precision.rounding)

    def _write_direct(self, sources: Sources, targets: Array, sample: Sample, output: Output) -> None:
        packed = sources.packed
        if not sample.extremes:  # Only a survey that found them has seen every target.
            require_finite(targets, "targets")
        self._device.sums.sum_pairs(packed, targets, None, self._bandwidth, self._eps, output)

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


def _narrowed(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(dtype)
