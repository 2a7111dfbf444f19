"""Choose a transform's route by cost, from a sample of its points, and keep each route's work on the sources."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._devices import Device
from gpufgt._layouts.sums import Output
from gpufgt._lazy import lazy
from gpufgt._plan import planner
from gpufgt._plan.lattice import AXES, lattice_for
from gpufgt._plan.pairs import precision_for
from gpufgt._plan.piles import piles_to_move
from gpufgt._plan.sample import Sample
from gpufgt.transform.core.column_groups import ColumnGroups, expansion_sum
from gpufgt.transform.core.expansions import ExpansionSum
from gpufgt.transform.core.magnitudes import moderate_columns, restore_columns
from gpufgt.transform.core.near import NearSum
from gpufgt.transform.core.piles import MovedSources
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.core.sources import Sources, survey
from gpufgt.transform.explanation import Explanation

if TYPE_CHECKING:
    from gpufgt.transform.core.many_axes import ManyAxes


class _Plan(NamedTuple):
    sources: Sources
    write: Callable[[Output], None]
    explain: Callable[[], Explanation]


class _Moved(NamedTuple):
    """The same sum, with its piles moved."""

    sums: PlainSum
    targets: Array


class PlannedSum:
    """Takes the arrays of a `PlainSum`, none empty. A call is charged `discount` of the work on the sources."""

    def __init__(
        self,
        points: Array,
        weights: Array,
        bandwidth: np.ndarray,
        eps: float,
        method: str,
        device: Device,
        discount: float,
        may_move_piles: bool,
    ) -> None:
        self._points, self._weights, self._bandwidth = points, weights, bandwidth
        self._eps, self._method, self._device, self._costs = eps, method, device, device.machine.prices()
        self._discount, self._may_move = discount, may_move_piles
        self._sources: Sources | None = None
        self._moved: tuple[Any, MovedSources | None, PlainSum | None] = None, None, None
        """For the last piles that were met."""
        self._near: dict[bool, NearSum] = {}
        self._expansions: dict[bool, ExpansionSum | ColumnGroups] = {}

    def evaluate(self, targets: Array, dtype: np.dtype, gradient: bool) -> Array:
        """The results of `PlainSum.evaluate`, with a row for each target but in any shape."""
        if isinstance(plan := self._plan(targets, gradient), _Moved):
            return plan.sums.evaluate(plan.targets, dtype, gradient)
        output = plan.sources.output(len(targets), dtype, gradient)
        if gradient and not np.isfinite(output.factors).all():  # Huge weights over a tiny bandwidth overflow.
            weights, factors = moderate_columns(self._weights)
            if factors is not None:
                moderate = self._like(self._points, weights, self._bandwidth)
                return restore_columns(moderate.evaluate(targets, dtype, gradient), factors)
        plan.write(output)
        return output.values

    def explain(self, targets: Array) -> Explanation:
        plan = self._plan(targets, False)
        return plan.sums.explain(plan.targets) if isinstance(plan, _Moved) else plan.explain()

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
            write = self._many_axes.plan(targets, outputs, lowest if method == "auto" else math.inf)
            return _Plan(sources, write, partial(Explanation.of_one_route, "near", eps)) if write else best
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
                sums.may_move_piles = False
            self._moved = key, sources, sums
        moved = sources and sources.move(device.asarray(targets, dtype), device)
        return None if sums is None or moved is None else _Moved(sums, moved)

    def _like(self, points: Array, weights: Array, bandwidth: np.ndarray, reused: bool = False) -> PlainSum:
        return PlainSum(points, weights, bandwidth, self._eps, self._method, self._device, reused=reused)

    @lazy
    def _many_axes(self) -> "ManyAxes":
        from gpufgt.transform.core.many_axes import ManyAxes

        return ManyAxes(self._points, self._weights, self._bandwidth, self._eps, self._method, self._device)

    def _explain_direct(self) -> Explanation:
        precision = precision_for(self._costs, self._eps, 1.0, len(self._bandwidth), self._weights.shape[1], False)
        return Explanation.of_one_route("direct", precision.rounding)

    def _write_direct(self, sources: Sources, targets: Array, sample: Sample, output: Output) -> None:
        packed = sources.packed
        if not sample.extremes:  # Only a survey that found them has seen every target.
            require_finite(targets, "targets")
        self._device.sums.sum_pairs(packed, targets, None, self._bandwidth, self._eps, output)
