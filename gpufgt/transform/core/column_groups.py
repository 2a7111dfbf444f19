"""Many weight columns through expansions, a few at a time, since every table and patch grows with their number."""

import math
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

from gpufgt._arrays import Array
from gpufgt._layouts.sums import Output, Patches, Weights
from gpufgt._plan.lattice import Lattice
from gpufgt._plan.planner import SidePlan
from gpufgt._plan.sample import Sample
from gpufgt.transform.core.expansions import PATCH_BYTES, ExpansionSum
from gpufgt.transform.core.sources import Sources
from gpufgt.transform.explanation import Explanation

_PATCH_BYTES = 3 << 19
"""The most that one patch takes for all the columns of a group."""
_WINDOW_GROUPS = 4
"""Outputs for up to so many groups go together if their sources take a window. On a GPU any number do."""


def expansion_sum(sources: Sources, lattice: Lattice, method: str, **options: Any) -> "ExpansionSum | ColumnGroups":
    """An `ExpansionSum`, or what stands in for one that would take too much memory."""
    whole, columns = ExpansionSum(sources, lattice, method, **options), sources.weights.columns
    side, size = whole.source_side, math.prod(lattice.patch_shape) * lattice.dtype.itemsize
    most, outputs = _PATCH_BYTES // size, columns * (1 + lattice.gradient * lattice.dims)
    if side.window and (sources.costs.in_bricks or outputs <= _WINDOW_GROUPS * most):
        return whole  # A window is planned to fit.
    # Patches that do not all fit are made more than once. Sparse tiles around the dense ones have patches too.
    most = max(min(most, int(PATCH_BYTES / (4 * max(side.tiles, 1) * size))), 1)
    return whole if columns <= most else ColumnGroups(sources, lattice, method, most, **options)


class ColumnGroups:
    """Groups of `most` columns or fewer. A kept transform keeps them if they fit in the budget for patches."""

    def __init__(
        self, sources: Sources, lattice: Lattice, method: str, most: int, known: Sequence[Patches] = (), **options: Any
    ) -> None:
        self._sources, self._known, columns = sources, known, sources.weights.columns
        self._make = partial(ExpansionSum, lattice=lattice, method=method, **options)
        count = -(-columns // most)
        self._groups = [slice(columns * i // count, columns * (i + 1) // count) for i in range(count)]
        self._kept: dict[int, ExpansionSum] = {}
        self._discount = 1.0

    def _group(self, number: int) -> ExpansionSum:
        if kept := self._kept.get(number):
            return kept
        columns, part, whole = self._groups[number], copy(self._sources), self._sources.weights
        part.weights = Weights(whole.values[:, columns].copy(), whole.scales[columns], whole.signed[columns])
        return self._make(sources=part, known=[group.of_columns(columns) for group in self._known])

    def plan(self, targets: Sample, source_discount: float) -> tuple[float, SidePlan]:
        """As `ExpansionSum.plan`. The groups may not be kept, so none is planned as if it were."""
        self._discount = source_discount
        cost, side = self._group(len(self._groups) - 1).plan(targets, 1.0)
        return cost * len(self._groups), side

    def write(self, targets: Array, sample: Sample, side: SidePlan, output: Output) -> None:
        for number, columns in enumerate(self._groups):
            group, outputs = self._group(number), slice(columns.start * output.variants, columns.stop * output.variants)
            values = self._sources.device.xp.empty((len(targets), outputs.stop - outputs.start), output.values.dtype)
            group.write(targets, sample, side, Output(values, output.variants, *(each[outputs] for each in output[2:])))
            output.values[:, outputs] = values
            if self._discount < 1 and group.nbytes * len(self._groups) <= PATCH_BYTES:
                self._kept[number] = group

    def explain(self, targets: Array, sample: Sample, side: SidePlan) -> Explanation:
        return self._group(len(self._groups) - 1).explain(targets, sample, side)
