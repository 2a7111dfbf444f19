"""What stencils cost, and the windows over which they lay one fine grid."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gpufgt._layouts.sums import Grid, Window
from gpufgt._plan.costs import Costs, StencilCosts
from gpufgt._plan.lattice import AXES, Lattice
from gpufgt._plan.stencil import Stencil, stencil_for

_UNSORTED_VALUES = {(2, 4): 1 << 20, (2, 8): 1 << 17}
"""By dimensions and width: the largest grid that is not worth a sort. The fewer rows a point touches, the less it
loses by finding them in a far cache. Other stencils need their grid in the second-level cache."""
_CACHED_VALUES = 1 << 15
_SORTING_STEPS = (0, 24, 4)
_MOST_TILES = 1 << 12
_MOST_STEPS_PER_EPS = 1e14
"""A place is rounded in proportion to its distance from the window's corner. This holds that to 1% of `eps`."""
_ROUNDING_STEPS = (16, 8, 2)
"""A window's sides are multiples of this, so that calls of like extent share the tables of their filters."""


def sorting_steps(stencil: Stencil, steps: Sequence[int], per_tile: float) -> int:
    """The side of the boxes by which points are sorted, so that a run of them shares cache lines. 0 is no sort."""
    most = _UNSORTED_VALUES.get((len(steps), stencil.width), _CACHED_VALUES)
    if math.prod(stencil.grid_shape(steps)) <= most or per_tile < 16:
        return 0
    return min(_SORTING_STEPS[len(steps) - 1], math.gcd(stencil.lattice.steps, 24))


def source_shares(stencil: Stencil, count: int, values: int) -> int:
    """Among how many grids of so many `values` the sources of a window are shared, each for a thread to fill."""
    for_threads = 1 if count * stencil.work < 1 << 14 else 2 * max(1, min(32, count // max(1 << 18, 16 * values)))
    return max(for_threads, -(-count // stencil.most_points))


class StencilPrices(NamedTuple):
    """What a stencil costs on one side of a call, for all its columns."""

    stencil: Stencil
    costs: StencilCosts
    columns: int
    reading: bool
    point: float
    tile: float

    def values(self, window: Window) -> int:
        return self.columns * math.prod(self.stencil.grid_shape(window.steps))

    def points_in(self, window: Window, count: float) -> float:
        """The cost of `count` points in a window, without that of its grid."""
        is_sorted = sorting_steps(self.stencil, window.steps, count / window.count) > 0
        return self.costs.call + count * (self.point + is_sorted * len(window.steps) * self.costs.sort)

    def in_tiles(self, count: float, pieces: float) -> float:
        """The cost of `count` points in so many tiles, or pieces of tiles. More tiles scatter them farther."""
        lattice, pieces = self.stencil.lattice, max(pieces, count / self.stencil.most_points)
        is_sorted = sorting_steps(self.stencil, lattice.tile, count / pieces) > 0
        sorting = self.costs.sort * (2.2 + math.log2(max(pieces / 16, 1)) / 2 + is_sorted * lattice.dims)
        return count * (self.point + sorting) + pieces * self.tile

    def grids_over(self, window: Window, count: int) -> float:
        """The cost of making and filtering the grids for those points."""
        values = self.values(window)
        grids = 1 if self.reading else max(source_shares(self.stencil, count, values), 2)
        return grids * values * len(window.steps) * self.costs.value


@lru_cache(maxsize=128)
def stencil_prices(costs: Costs, lattice: Lattice, columns: int, reading: bool) -> StencilPrices | None:
    """None if the device has no stencils, or none is accurate enough."""
    if not (own := costs.stencils) or not (stencil := stencil_for(lattice)):
        return None
    dims, width = lattice.dims, stencil.width
    point = (
        (1 + dims * width) * own.tap + columns * width**dims * own.touch[reading] + (columns - 1) * width * own.tap / 2
    )
    tile = math.prod(stencil.grid_shape(lattice.tile)) * dims * own.value
    tile += 1.5 * math.prod(lattice.patch_shape) * costs.patch[lattice.dtype.itemsize == 8]
    return StencilPrices(stencil, own, columns, reading, point, columns * tile)


def window_over(grid: Grid, lows: Sequence[float], highs: Sequence[float], margin: int = 0) -> Window | None:
    """The window whose fine grid covers a box and `margin` steps around it, unless that is too large or remote."""
    lattice, first, shape, span = grid.lattice, [0] * AXES, [1] * AXES, []
    steps, rounding = lattice.steps, _ROUNDING_STEPS[lattice.dims - 1]
    limit = min(grid.farthest_tile - 2, 2**40) * steps
    for axis, (low, high, step, phase) in enumerate(
        zip(lows, highs, grid.step.tolist(), grid.phase.tolist(), strict=False)
    ):
        start, end = low / step - phase - margin, high / step - phase + margin
        if not (-limit < start <= end < limit and end - start < _MOST_STEPS_PER_EPS * lattice.eps):
            return None
        # The grid holds whole cells only, so up to a step at its far end is of no use.
        length = math.ceil((end + 0.8 - math.floor(start)) / rounding) * rounding
        first[axis], offset = divmod(math.floor(start), steps)
        shape[axis] = -(-(offset + length) // steps)
        span.append((offset, offset + length))
    return Window(tuple(first), tuple(shape), False, tuple(span)) if math.prod(shape) <= _MOST_TILES else None
