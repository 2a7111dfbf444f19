"""The prices from which the planner works. The CPU has one set, and each card its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class StencilCosts(NamedTuple):
    """Nanoseconds of a whole device, for points that go through stencils."""

    call: float
    """The fixed cost of a window."""
    tap: float
    """One of a point's taps on one axis, with its share of finding the point's cell."""
    touch: tuple[float, float]
    """One grid point that a source adds to, and one that a target reads."""
    sort: float
    """Sorting a point so that it finds its grid in the cache, for each axis."""
    value: float
    """One value of a fine grid, for each axis: making room for it, and filtering it."""


@dataclass(frozen=True, eq=False)
class Costs:
    """Nanoseconds of a whole device. Tuples are for float32, float64 and, where it has them, twofold numbers."""

    pair: tuple[float, float]
    """One kernel value of a direct sum, without its coordinates."""
    pair_row: tuple[float, float]
    """One more coordinate or result for that pair."""
    direct_call: float
    """The fixed cost of a direct sum."""
    quick_direct: float
    """A direct sum that costs no more is taken without a look at other routes."""
    near_call: float
    near_point: float
    """Sorting a point by cell and fetching it again."""
    near_row: float
    """Fetching one row of neighbouring cells for one cell of targets."""
    lattice_call: float
    """The fixed cost of sources' or of targets' expansions."""
    window_point: float
    """Sorting a point by box in a window, and fetching it again."""
    tile_point: float
    """The same when it is first sorted by tile."""
    tile_call: float
    """What sorting by tile adds to `lattice_call`."""
    term: tuple[float, ...]
    """One term of one point's series."""
    visit_term: tuple[float, ...]
    """One term, for each time that a box's points are taken up."""
    visit: float
    sweep: tuple[float, ...]
    """One multiply-add of a translation."""
    lone: tuple[float, ...]
    """One lattice point written or read by a lone point."""
    patch: tuple[float, ...]
    """Making or gathering one value of a patch."""
    window_terms: int
    """The most terms that a window's table may hold."""
    window_points: tuple[int, int]
    """The fewest and most points of a window that are sorted together."""
    piece_points: int
    """The most points of a tile that are sorted together."""
    tiny_pairs: int = 0
    """Up to this many pairs are summed as plain array arithmetic, which is quick enough and compiles nothing."""
    short_points: int = 0
    """Calls of up to this many sources and targets in all try the device's `ShortSum` before any planning."""
    split_pair: tuple[float, float, float] | None = None
    """A pair in split arithmetic, if the device has it: the kernel value, each coordinate and each result."""
    stencils: StencilCosts | None = None
    """If the device has loops for them."""
    in_bricks: bool = False
    """Whether all the boxes of a window are translated together (bricks.py), and not tile by tile."""
    slow_float64: bool = False
    """Whether expansions avoid float64 as far as `eps` allows (arithmetic.py)."""

    def window_chunk(self, boxes: int) -> int:
        """Enough points that each visit to a box finds a few dozen."""
        return min(max(64 * boxes, self.window_points[0]), self.window_points[1])


class Workload(NamedTuple):
    """What a call asks of a device, for the choice between the CPU and a GPU."""

    seconds: Callable[[Costs], float]
    """The time at a device's prices, with the data already there."""
    copied_bytes: float
    """What goes to a GPU and comes back."""
