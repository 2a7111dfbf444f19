"""One short call: find the points' extent, take the plan for it, and run that in a few compiled calls."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from gpufgt._cpu.jit import frozen
from gpufgt._cpu.sums.direct import pack_sources, sum_buckets, sum_clouds
from gpufgt._cpu.sums.short.cells import PlainCells
from gpufgt._cpu.sums.short.extent import column_ranges
from gpufgt._cpu.sums.short.plan import Sizes, WindowPlan, has_few_pairs, plan_short, rounded_up
from gpufgt._cpu.sums.short.window import PlacedWindow
from gpufgt._layouts.sums import Buckets, Grid, Output, ShortRoute, Weights
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES, CUT_OFF_SHARE, ROUNDING_SHARE
from gpufgt._plan.stencil import PERIOD

_WIDEST, _OUT_OF_REACH = 2.0**40, 9.0
"""In bandwidths: as good as an infinite span, and as an infinite distance from the sources."""
_FARTHEST_CORNER = 2.0**44
"""In steps. Up to here a corner is found to within a hundredth of a step, which a window has to spare."""


class ShortSum:
    """See `ShortSums` in `_layouts/sums.py`."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, discount: float) -> None:
        self._points, self._bandwidth, self._discount = _wide(points), bandwidth, discount
        self._box, ranges = column_ranges(self._points), column_ranges(weights := _wide(weights))
        self._weights = Weights.of(weights, ranges)
        self._is_finite = bool(self._box and ranges)
        self._kept: dict[Hashable, tuple[Any, Any]] = {}
        """The work on the sources for the last plan of each kind."""

    def plan(self, targets: np.ndarray, eps: float, gradient: bool, every_pair: bool) -> ShortRoute | None:
        if not self._is_finite or not (box := column_ranges(targets := _wide(targets))):
            return None
        output = self._weights.output(len(targets), np.float64, self._bandwidth, gradient)
        if gradient and math.inf in output.factors.tolist():
            return None
        if every_pair or has_few_pairs(len(self._points), len(targets), len(box), len(output.factors)):
            return self._every_pair(targets, eps, output)
        counts = rounded_up(len(self._points)), rounded_up(len(targets))
        sizes = Sizes(*counts, self._weights.columns, gradient, self._spans, self._margins(box))
        window, pairs, limit = plan_short(sizes, eps, self._discount)
        if pairs and not pairs.cells:
            return self._every_pair(targets, eps, output)
        if pairs and pairs.cells:
            sources, packed = self._keep("cells", pairs.cells, partial(self._pack_by_cell, pairs.cells))
            count = pairs.cells.pairs(sources, by_cell := pairs.cells.sort(targets, self._frame))
            if pairs.fixed + pairs.pair * count < limit:
                where = (sources.starts, count // len(targets) + 100, targets, by_cell, pairs.cells.offsets)
                write = partial(sum_buckets, packed, *where, self._bandwidth, eps)
                return ShortRoute(write, output, "near", eps, pairs.cut_off)
        return self._through_window(window, targets, output) if window else None

    def _through_window(self, plan: WindowPlan, targets: np.ndarray, output: Output) -> ShortRoute | None:
        lattice, step = plan.stencil.lattice, self._bandwidth * plan.stencil.lattice.spacing
        corner = [
            low / size - below for (low, _), size, below in zip(self._box, step.tolist(), plan.below, strict=True)
        ]
        if not max(map(abs, corner)) < _FARTHEST_CORNER:
            return None
        origins = np.array([(*map(math.floor, corner), 0, 0)[:AXES]], np.float64)
        window = PlacedWindow(plan.stencil, plan.steps, Grid(lattice, step, origins[0]), origins)

        def write(output: Output) -> None:
            spread = partial(window.spread, self._points, self._weights, output.variants, plan.spread_shares)
            window.read(self._keep(output.variants, plan[1:5], spread), targets, plan.read_shares, output)

        bound = lattice.error + 2 * plan.stencil.error + (CUT_OFF_SHARE + ROUNDING_SHARE) * lattice.eps
        side = lattice.spacing * PERIOD / plan.stencil.cells
        return ShortRoute(write, output, "hermite-taylor", bound, side, plan.stencil.width)

    def _margins(self, targets: list[list[float]]) -> tuple[int, ...]:
        if self._discount < 1 or len(targets) > AXES:  # A window that is kept must serve any targets.
            return (int(_OUT_OF_REACH),) * 2 * len(targets)
        below, above = [], []
        for (low, high), (least, most), width in zip(self._box, targets, self._bandwidth.tolist(), strict=True):
            below.append(int(min((low - least) / width, _OUT_OF_REACH)) + 1 if least < low else 1)
            above.append(int(min((most - high) / width, _OUT_OF_REACH)) + 1 if most > high else 1)
        return (*below, *above)

    def _every_pair(self, targets: np.ndarray, eps: float, output: Output) -> ShortRoute:
        write = partial(sum_clouds, self._packed, targets, 1, self._bandwidth, eps)
        return ShortRoute(write, output, "direct", ROUNDING_SHARE * eps, math.inf)

    @lazy
    def _packed(self) -> np.ndarray:
        return pack_sources(self._points, self._weights, None, None)

    @lazy
    def _spans(self) -> tuple[int, ...]:
        axes = zip(self._box, self._bandwidth.tolist(), strict=True)
        return tuple([int(min((high - low) / width, _WIDEST)) + 1 for (low, high), width in axes])

    @lazy
    def _frame(self) -> np.ndarray:
        return np.array([[low for low, _ in self._box], self._bandwidth.tolist()])

    def _keep(self, kind: Hashable, plan: Any, make: Callable[[], Any]) -> Any:
        if (kept := self._kept.get(kind)) is None or kept[0] != plan:
            kept = self._kept[kind] = plan, make()
        return kept[1]

    def _pack_by_cell(self, cells: PlainCells) -> tuple[Buckets, np.ndarray]:
        by_cell = cells.sort(self._points, self._frame)
        return by_cell, pack_sources(self._points, self._weights, by_cell, None)


def _wide(array: np.ndarray) -> np.ndarray:
    """Every array is read as float64, so that each loop is compiled once."""
    return frozen(array if array.itemsize == 8 else array.astype(np.float64))
