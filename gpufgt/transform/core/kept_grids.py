"""The fine grids that a kept transform lays over its sources, so that later targets there cost only their stencils."""

import math

from gpufgt._arrays import Array
from gpufgt._layouts.sums import Grid, Output, Patches, StencilLoops, Window
from gpufgt._lazy import lazy
from gpufgt._plan.fine_grids import StencilPrices, window_over
from gpufgt._plan.planner import SidePlan, window_bounds
from gpufgt._plan.sample import Sample
from gpufgt.transform.core.sources import Sources, checked_extremes

_MOST_BYTES = 1 << 28
_MARGINS = (16, 8, 2)
"""In one, two and three dimensions: how many steps beyond the sources the grids reach."""


class KeptGrids:
    """Their window depends on the sources alone, and so no result depends on whether they have been made yet."""

    def __init__(self, sources: Sources, grid: Grid, prices: StencilPrices, loops: StencilLoops) -> None:
        self._sources, self._grid, self._prices, self._loops = sources, grid, prices, loops
        self._values: Array | None = None

    @lazy
    def _window(self) -> Window | None:
        """Around all the sources if that fits in memory, or else around their core."""
        ranges = self._sources.sample.ranges
        if self._fitting(*ranges[0]):
            ranges = [checked_extremes(self._sources.points, "sources").tolist(), *ranges]
        return next(filter(None, (self._fitting(*ends) for ends in ranges)), None)

    def _fitting(self, lows: list[float], highs: list[float]) -> Window | None:
        window = window_over(self._grid, lows, highs, _MARGINS[len(lows) - 1])
        return window if window and 8 * self._prices.values(window) <= _MOST_BYTES else None

    def plan(self, targets: Sample, otherwise: float, discount: float, allowance: float) -> SidePlan | None:
        """A plan through the grids, if it costs less than `otherwise` and making them no more than `allowance`."""
        prices, count = self._prices, targets.count
        # The sample's window is no larger, and takes no pass over the sources.
        least = prices.grids_over(guess, count) if (guess := self._fitting(*self._sources.sample.bounds)) else 0
        if count * prices.point + discount * least > otherwise or least > allowance or not (window := self._window):
            return None
        inside = targets.within(*window_bounds(self._grid, window))
        making = prices.grids_over(window, count)
        cost = prices.points_in(window, count) + discount * making
        # Targets outside the window touch most of the tiles that all of them would.
        cost += otherwise * math.sqrt(1 - (inside.count / count if inside else 0))
        return (
            SidePlan(cost, prices.stencil, window, 0.0, is_kept=True)
            if cost < otherwise and making <= allowance
            else None
        )

    def write(self, groups: list[Patches], targets: Array, window: Window, output: Output) -> Array:
        """Write the results of the targets in the window, and return the rows of the others."""
        where = (self._grid, self._prices.stencil, window, output)
        if self._values is None:
            self._values = self._loops.refine_window(groups, *where)
        return self._loops.read_window(self._values, targets, *where)
