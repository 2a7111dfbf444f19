"""Covariances and blocks of pairs. Data is (d, n), as in SciPy."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpufgt._arrays import Array

ORDER = 8
"""The moments that a cell of samples keeps along each axis. Two of the CPU's vectors hold them."""
MOST_CELLS = 65_535
"""That can hold samples."""


class CellWindow(NamedTuple):
    """Columns of cells, centred on `origin` (2,). Data of one dimension lies along a single column."""

    origin: np.ndarray
    densities: np.ndarray
    """(2,): cells to a unit, across the columns and along them."""
    slope: float
    """This times a point's first offset is added to its second."""
    shape: tuple[int, int]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]


class CellMoments(NamedTuple):
    """Of the cells that hold samples."""

    cells: np.ndarray
    """Their flat positions in the window, in order."""
    moments: np.ndarray
    """(cells, ORDER ** d): sums of w u ** a v ** b, where u and v run from -1 to 1 across a cell."""
    strays: bool
    """Whether any samples lie outside the window."""
    rows_outside: Callable[[np.ndarray], np.ndarray]
    """The samples that lie in none of the given cells."""


class CellRule(NamedTuple):
    """How the Gaussian is interpolated across a cell, along one axis."""

    side: float
    """In bandwidths."""
    nodes: np.ndarray
    """From 0 to 1."""
    to_powers: np.ndarray
    """Values at the nodes, times this, are a polynomial's coefficients."""
    to_nodes: np.ndarray
    """Moments, times this, are weights at the nodes."""
    heights: np.ndarray
    """(steps, band): the interpolant's most in each cell in reach, by the target's step across its own."""
    errors: np.ndarray
    """Likewise, the most by which it errs."""


class Binning(Protocol):
    """The loops for curves and grids, on the host. Data is float64, in C's order or in Fortran's."""

    def cell_moments(
        self, data: np.ndarray, weights: np.ndarray | None, window: CellWindow, most_cells: int
    ) -> CellMoments | None:
        """None if the samples need more cells."""

    def sums_on_lines(
        self, window: CellWindow, table: CellMoments, rule: CellRule, places: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """(2, m): sums over the cells in reach, and their errors, which are infinite near the window's edge.

        `places` (2, m) are in cells from its corner. From each of `starts` to the next they share a first coordinate.
        """

    def cells_that_matter(
        self, centres: np.ndarray, logs: np.ndarray, counts: np.ndarray, side: float, targets: np.ndarray, rtol: float
    ) -> np.ndarray:
        """A mask that leaves out less than `rtol` of the sum at every target. Places are (2, k), in cells.

        `centres` are those of the cells' masses, and `logs` their logs. `counts`, about how many samples each holds,
        affect only how tight the mask is.
        """

    def log_sums_of_few(
        self, sources: np.ndarray, logs: np.ndarray, targets: np.ndarray, units: np.ndarray, rtol: float
    ) -> np.ndarray | None:
        """Within `rtol`, from the weights' finite logs. None if too many sources matter at each target.

        Places are (2, k), and `units` (2,) make them bandwidths.
        """

    def sparse_tiles(
        self, samples: np.ndarray, axes: list[np.ndarray], whitening: np.ndarray, rtol: float
    ) -> np.ndarray:
        """sum exp(log - |whitening @ (t - s)| ** 2 / 2) on a grid in space, and NaN where many samples matter.

        `samples` (n, 4) are each a place s and a finite log. `whitening` is lower triangular. The axes rise in steps
        of a few bandwidths at most.
        """


class Loops(Protocol):
    """The CPU's are plain NumPy, so that small estimates compile nothing."""

    def moments(self, data: Array, weights: Array | None, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """sum w (x - centre) as (d,), and sum w (x - centre) (x - centre)^T as (d, d), on the host. None is w = 1."""

    def shear(self, data: Array, centre: np.ndarray, matrix: np.ndarray) -> Array:
        """matrix @ (x - centre) for each point, as float64 rows (n, d). The matrix is lower triangular."""

    def binning(self) -> Binning | None:
        """None on a device that has no such loops, and sums curves and grids as it does any targets."""

    def pairs_in_a_block(self) -> int:
        """How many pairs to sum at once as plain array arithmetic."""
