"""The sums with one bandwidth: where tiles and cells lie in the user's coordinates, and the loops over them."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array, namespace
from gpufgt._plan.lattice import AXES, MOST_PAD, TILE_STEPS, Lattice
from gpufgt._plan.series import Series
from gpufgt._plan.stencil import Stencil

if TYPE_CHECKING:
    from gpufgt._plan.sample import Sample

FARTHEST_STEP = 2.0**52
"""Lattice steps from zero beyond which a tile's origin is no longer a whole float. Tile indices are clamped here."""

FARTHEST_CELL = 2.0**42
"""Cells from the anchor beyond which rounding could misplace a point by 1% of a cell. Indices are clamped here."""

FARTHEST_GAP = 1e200
"""A gap is clamped at so many bandwidths. Its kernel is zero there, and their product must be too."""

EXP2_SCALE = math.sqrt(0.5 * math.log2(math.e))
"""exp(-r^2 / 2) = 2 ** -(r * EXP2_SCALE)^2."""

THREADS, PAIR_THREADS = 256, 128
"""In a block of a plain kernel, and of a kernel that sums pairs."""
WIDE_TILE = 32
"""The sources that a thread takes at once when the dimensions are too many for its registers."""
PINNED_COLUMNS = 4
"""The most weight columns that `PinnedSums` take at once."""
GRID_BITS = 9
"""Split arithmetic cuts a scaled coordinate at 2 ** -GRID_BITS."""
LONGEST_ROW, MOST_ROWS, WIDEST_SPAN = TILE_STEPS[0] + 2 * MOST_PAD, TILE_STEPS[1] + 2 * MOST_PAD, 2 * MOST_PAD + 1
"""Limits on a patch's row and its rows, and on the lattice points that one point touches along an axis."""

Range = tuple[list[float], list[float]]
"""The lows and the highs of some points, axis by axis."""

Neighbourhood = list[tuple[Array, np.ndarray]]
"""Groups of source patches, (p, k, z, y, x) on the device. Each has an int32 table on the host, (t, 3 ** dims), of
its patch at each of `neighbour_offsets` from each target tile, or -1."""


class Grid(NamedTuple):
    """A lattice laid over the data. Tile `i` starts `i * steps + phase` steps from zero on each axis.

    A point's place in its tile is `fma(-origin, step, x)`: one rounding, of a small number, however far away it is.
    """

    lattice: Lattice
    step: np.ndarray
    """float64 (3,): a lattice step in the user's units."""
    phase: np.ndarray
    """float64 (3,): whole numbers below `steps`."""

    @property
    def farthest_tile(self) -> int:
        return int(FARTHEST_STEP / self.lattice.steps) - 2

    def origins(self, coords: np.ndarray) -> np.ndarray:
        """float64 (t, 3): where the tiles start, in steps."""
        return coords * self.lattice.steps + self.phase


class Window(NamedTuple):
    """A block of tiles that holds most of the points, so that they need no sorting by tile. x runs fastest."""

    low: tuple[int, ...]
    shape: tuple[int, ...]
    holds_all: bool = False
    """Whether every point is known to be inside, which spares a GPU the wait for the count of those outside."""
    span: tuple[tuple[int, int], ...] | None = None
    """On each axis, the lattice steps from its origin between which it is used, if that is not all of it."""

    @property
    def offsets(self) -> tuple[int, ...]:
        """Where the span starts, on all three axes."""
        return (*(first for first, _ in self.span or ()), 0, 0, 0)[:AXES]

    @property
    def steps(self) -> tuple[int, ...]:
        """The span's length on each axis in use."""
        return tuple(stop - first for first, stop in self.span or ())

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def coords(self) -> np.ndarray:
        """int64 (count, 3)."""
        return _block_of_tiles(self.shape) + self.low


class Brick(NamedTuple):
    """The lattice of a window in one piece, as a GPU makes it, or a stencil. The CPU's boxes make patches."""

    values: Array
    """(1, k, z, y, x), with the pad around the boxes or the span."""
    window: Window
    offsets: tuple[int, ...]
    """The steps from the window's origin to the first box, or to the span."""

    def steps_to(self, window: Window, offsets: tuple[int, ...], lattice: Lattice) -> tuple[int, ...]:
        """From this brick to another. One that is out of all reach counts as nearer, so that the steps fit int32."""
        axes = zip(self.window.low, self.offsets, window.low, offsets, strict=True)
        steps = ((low - own_low) * lattice.steps + offset - own for own_low, own, low, offset in axes)
        return tuple(min(max(step, -(1 << 30)), 1 << 30) for step in steps)


class Patches(NamedTuple):
    """Source tiles, and their patches or a function that makes those of the tiles with given numbers."""

    coords: np.ndarray
    patches: Array | Callable[[np.ndarray], Array]
    brick: Brick | None = None
    """The same lattice in one piece, if the device made it so."""

    def near(self, neighbours: np.ndarray) -> tuple[Array, np.ndarray]:
        """The patches that a table of neighbours needs, and the table as it applies to them."""
        if not callable(self.patches):
            return self.patches, neighbours
        needed = np.unique(neighbours[neighbours >= 0])
        return self.patches(needed), np.where(neighbours < 0, -1, np.searchsorted(needed, neighbours)).astype(np.int32)

    def of_columns(self, columns: slice) -> "Patches":
        """A copy of some columns of patches that have been made."""
        assert not callable(self.patches)
        return Patches(self.coords, self.patches[:, columns].copy())


def neighbourhood(groups: list[Patches], tables: list[np.ndarray]) -> Neighbourhood:
    """The patches around some target tiles, given a table of neighbours for each group."""
    return [group.near(table) for group, table in zip(groups, tables, strict=True) if table.max() >= 0]


@lru_cache(maxsize=32)
def _block_of_tiles(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape[::-1]).reshape(AXES, -1)[::-1].T.copy()


@lru_cache(maxsize=AXES)
def neighbour_offsets(dims: int) -> np.ndarray:
    """int64 (3 ** dims, 3): a tile and those that touch it. Columns of a table of neighbours are in this order."""
    return np.array([(*offset[::-1], 0, 0)[:AXES] for offset in product((-1, 0, 1), repeat=dims)])


class Tiles(NamedTuple):
    """Occupied tiles. Tile `i` holds the rows `order[starts[i] : stops[i]]`. Only `order` is on the device."""

    coords: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    order: Array
    spots: Array = None
    """The CPU also keeps, beside `order`, each point's lattice step within its tile, with x running fastest."""

    @property
    def counts(self) -> np.ndarray:
        return self.stops - self.starts

    def select(self, which: np.ndarray | slice) -> "Tiles":
        return Tiles(self.coords[which], self.starts[which], self.stops[which], *self[3:])

    def rows(self) -> Array:
        """The rows in all these tiles, on the device."""
        counts = self.counts
        positions = np.repeat(self.stops - np.cumsum(counts), counts) + np.arange(counts.sum())
        return self.order[namespace(self.order).asarray(positions)]

    def split(self, most: int) -> tuple["Tiles", np.ndarray]:
        """Cut the tiles into equal pieces of at most `most` points. Also gives each piece's tile."""
        counts = self.counts
        pieces = -(-counts // most)
        owner = np.repeat(np.arange(len(counts)), pieces)
        if len(owner) == len(counts):
            return self, owner
        number = np.arange(len(owner)) - (np.cumsum(pieces) - pieces)[owner]
        starts, stops = (self.starts[owner] + counts[owner] * (number + i) // pieces[owner] for i in (0, 1))
        return Tiles(self.coords[owner], starts, stops, *self[3:]), owner


class Cells(NamedTuple):
    """Cells as wide as the cut-off, for the near route, wrapped onto a ring of buckets.

    Cell `floor((x - anchor) * inverse_side)` goes to bucket `sum(cell * strides) mod buckets`. Cells that share a
    bucket cost time but no accuracy, since every distance is computed; memory is O(points) whatever the extent.
    The 3 ** dims cells around any cell are in different buckets.
    """

    anchor: tuple[float, ...]
    inverse_side: tuple[float, ...]
    strides: tuple[int, ...]
    """The first is 1."""
    buckets: int
    """A power of two."""

    def as_array(self) -> np.ndarray:
        """float64 (3, 3): the anchor, the inverse sides and the strides, with zeros for unused axes."""
        return np.array([(*row, 0, 0)[:AXES] for row in self[:3]], np.float64)

    def row_offsets(self) -> np.ndarray:
        """int64: from a bucket to the first of each run of three buckets that holds its neighbours."""
        rows = product((-1, 0, 1), repeat=len(self.strides) - 1)
        return np.array([sum(i * j for i, j in zip(row, self.strides[1:], strict=True)) - 1 for row in rows])


class Buckets(NamedTuple):
    """Points sorted by bucket, on the device: bucket `i` holds the rows `order[starts[i] : starts[i + 1]]`."""

    order: Array
    starts: Array


class NearCells(NamedTuple):
    """Both sides of a call on the near route, sorted into the same cells."""

    cells: Cells
    sources: Buckets
    targets: Buckets
    rounding_share: float
    """Of `eps`: what split arithmetic may spend, on a device that has it."""


class Weights(NamedTuple):
    """Weight columns, and the powers of two that bring each near 1 so that no working precision overflows."""

    values: Array
    """(n, k) on the device, or (1, k) when all sources share a row."""
    scales: np.ndarray
    """float64 (k,): loops multiply by these as they read."""
    signed: tuple[bool, ...]
    """Whether each column has a negative weight."""

    @classmethod
    def of(cls, values: Array, ranges: list[list[float]]) -> "Weights":
        """From the least and the greatest of each column, which are finite."""
        scales = [2.0 ** -min(max(math.frexp(max(-low, high))[1], -1000), 1000) for low, high in ranges]
        return cls(values, np.array(scales), tuple([low < 0 for low, _ in ranges]))

    def output(self, count: int, dtype: DTypeLike, bandwidth: np.ndarray, gradient: bool) -> "Output":
        """Uninitialised results for `count` targets, on the weights' device."""
        widths = [1.0, *bandwidth.tolist()] if gradient else [1.0]
        factors = [1 / scale / width for scale in self.scales.tolist() for width in widths]
        floors = [-math.inf if signed or j else 0.0 for signed in self.signed for j in range(len(widths))]
        values = namespace(self.values).empty((count, len(factors)), dtype)
        return Output(values, len(widths), np.array(factors), np.array(floors))

    @property
    def columns(self) -> int:
        return len(self.scales)

    @property
    def row_stride(self) -> int:
        return self.columns if len(self.values) > 1 else 0


class Output(NamedTuple):
    """Where results go. Loops write `max(sum * factors[j], floors[j])` to column `j`."""

    values: Array
    """(m, k * variants) on the device. `variants` is 1, or 1 + d for a value followed by its gradient."""
    variants: int
    factors: np.ndarray
    floors: np.ndarray


class Moves(NamedTuple):
    """Where piles go (transform/core/piles.py). All are float64 on the host, with a column for each axis."""

    values: np.ndarray
    """(p, d): a coordinate that equals one of these is in a pile. An axis with fewer piles has NaN."""
    places: np.ndarray
    """(p, d): what it becomes."""
    reach: np.ndarray
    """Any other coordinate this near to a pile is an intruder."""
    floors: np.ndarray
    ends: np.ndarray
    """Any other coordinate between `floors` and `ends` becomes `ends`."""

    def as_array(self) -> np.ndarray:
        """(3 + 2 p, d): the reach, floors and ends, and then each row of values followed by its places."""
        return np.vstack([*self[2:], np.stack(self[:2], axis=1).reshape(-1, len(self.reach))])


class ShortRoute(NamedTuple):
    """How a short call will be summed, with the figures of its `Explanation`."""

    write: Callable[[Output], None]
    output: Output
    """In float64."""
    name: str
    error_bound: float
    box_side: float
    order: int = 0


class ShortSums(Protocol):
    """Sums over a few sources, planned from the points' extent alone. Work on the sources is kept."""

    def plan(self, targets: Array, eps: float, gradient: bool, every_pair: bool) -> ShortRoute | None:
        """None where a value is not finite, a gradient could overflow, or the planner's routes would be quicker."""


MakeShortSum = Callable[[Array, Array, np.ndarray, float], ShortSums]
"""From points, weights, a bandwidth, and the share of the work on them that one call is charged."""


class Side(NamedTuple):
    """All the float64 sources, or all the targets, with the tiles that hold them and the series of their boxes."""

    points: Array
    tiles: Tiles
    series: Series


class PinnedSums(Protocol):
    """Expansions between two sides that never move, with their sorts kept."""

    def write(self, weights: Weights, output: Output) -> None:
        """Write the float64 values at all targets. Each source has its own row of weights."""


class StencilLoops(Protocol):
    """The loops of `Loops` with these names, through fine grids and not boxes. A window must have a span."""

    def expand_window(
        self, points: Array, weights: Weights, grid: Grid, stencil: Stencil, window: Window
    ) -> tuple[Patches, Array]: ...

    def expand_tiles(self, points: Array, weights: Weights, grid: Grid, stencil: Stencil, tiles: Tiles) -> Array: ...

    def evaluate_window(
        self, groups: list[Patches], points: Array, grid: Grid, stencil: Stencil, window: Window, output: Output
    ) -> Array: ...

    def evaluate_tiles(
        self, around: Neighbourhood, points: Array, grid: Grid, stencil: Stencil, tiles: Tiles, output: Output
    ) -> None: ...

    def refine_window(
        self, groups: list[Patches], grid: Grid, stencil: Stencil, window: Window, output: Output
    ) -> Array:
        """The first half of `evaluate_window`: the window's fine grid for each column of `output`."""

    def read_window(
        self, grids: Array, points: Array, grid: Grid, stencil: Stencil, window: Window, output: Output
    ) -> Array:
        """The second half."""


class Loops(Protocol):
    """Points are C-contiguous (n, d) on the device. `rows` is an int32 list of their rows there, or None for all."""

    stencil_loops: StencilLoops | None
    """On a device that has prices for them."""

    short_sum: MakeShortSum | None
    """On a device whose prices have `short_points`."""

    def survey_inputs(
        self, point_sets: list[Array], weights: Array | None, sampled: bool
    ) -> "tuple[list[Sample], np.ndarray | None]":
        """A sample of each of one or two sets, empty unless `sampled`, and the `column_extremes` of any weights.

        A GPU has to wait for these, so it finds the points' extremes in the same pass. No array may be empty.
        """

    def column_extremes(self, array: Array) -> np.ndarray:
        """float64 (2, k): the least and greatest of each column. Some entry is not finite if a value is not."""

    def count_occupancy(self, places: np.ndarray, sides: np.ndarray) -> list[list[int]]:
        """For grids of each side: the cells that `places` occupy, those with one point and with two, and the pairs."""

    def find_neighbours(self, known: np.ndarray, coords: np.ndarray, dims: int) -> np.ndarray:
        """int32 (len(coords), 3 ** dims): the row of the distinct `known` that holds each tile's neighbours, or -1."""

    def sort_by_tile(self, points: Array, rows: Array | None, grid: Grid, guess: Window) -> Tiles:
        """The occupied tiles, most likely in `guess`. Remote and bad coordinates land at `+-grid.farthest_tile`."""

    def sort_by_cell(self, points: Array, rows: Array | None, cells: Cells) -> tuple[Buckets, Array]:
        """Also counts the points beyond `FARTHEST_CELL` or not finite. Reading that count makes a GPU's caller wait."""

    def pack_sources(self, points: Array, weights: Weights, by_cell: Buckets | None, extremes: Range | None) -> Any:
        """The sources for sums of pairs, in the order of their buckets. Known `extremes` may allow a quicker form."""

    def sum_pairs(
        self, packed: Any, targets: Array, near: NearCells | None, bandwidth: np.ndarray, eps: float, output: Output
    ) -> None:
        """Write each target's sum over all sources, or that of each of `near.targets` over the cells around it."""

    def move_piles(self, points: Array, moves: Moves, write: bool) -> tuple[Array, np.ndarray, bool]:
        """Moved points if `write`; on each axis, the highest below its floor that is in no pile; and any intruder.

        The moves must be exact in the points' type.
        """

    def sum_clouds(
        self, packed: Any, targets: Array, clouds: int, bandwidth: np.ndarray, eps: float, output: Output
    ) -> None:
        """Both sides hold so many clouds of equal size, end to end. Write each target's sum over its own cloud."""

    def log_sum_clouds(
        self, sources: Array, targets: Array, log_weights: Array, bandwidth: np.ndarray, variants: int
    ) -> Array:
        """Exact logs (b, m, k, variants) from float64 (b, n, d), (b, m, d) and (b, n, k), none of them empty.

        With 1 + d variants, each log is followed by its gradient. A sum of no weight has -inf, and a gradient of 0.
        """

    def expand_window(
        self, points: Array, weights: Weights, grid: Grid, series: Series, window: Window
    ) -> tuple[Patches, Array]:
        """The patches of all the window's tiles, and the rows of the sources outside it."""

    def expand_tiles(self, points: Array, weights: Weights, grid: Grid, series: Series, tiles: Tiles) -> Array:
        """The patch of each tile, through the moments of its boxes."""

    def spread_lone(self, points: Array, weights: Weights, grid: Grid, tiles: Tiles) -> Array:
        """The patch of each tile, source by source."""

    def evaluate_window(
        self, groups: list[Patches], points: Array, grid: Grid, series: Series, window: Window, output: Output
    ) -> Array:
        """Write the results of the targets in the window, and return the rows of the others."""

    def evaluate_tiles(
        self, around: Neighbourhood, points: Array, grid: Grid, series: Series, tiles: Tiles, output: Output
    ) -> None:
        """Write the results of the targets in `tiles`, through the Taylor series of their boxes."""

    def pin_sides(self, sources: Side, targets: Side, grid: Grid, neighbours: np.ndarray) -> PinnedSums:
        """`neighbours` is the table of the source tiles around each target tile. The sides may be the same object."""

    def read_lone(self, around: Neighbourhood, points: Array, grid: Grid, tiles: Tiles, output: Output) -> None:
        """Add the lattice's value at each target in `tiles` to its result."""

    def pull_slopes(
        self, table: Array, weights: Array | None, points: Array, centre: Array | None
    ) -> tuple[Array, Array | None]:
        """The slopes in `table` (n, k, 1 + d), times `weights` (n, k) and summed over columns, in the points' dtype.

        Given a float64 `centre` (d,), also their moments about it: the sums of (point - centre) * pull. n, k >= 1.
        """
