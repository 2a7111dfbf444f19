"""The narrow stencil by which a point reaches the lattice through a finer grid, with no box, and its error.

Half a Gaussian covers 10 to 30 lattice points on each axis. As in a non-uniform FFT, a point touches only 4 to 12
points of a finer grid instead, and one filter for each axis turns that grid into the lattice:

    half(s - g)  ~  sum over the grid points x nearest to s of  tap(s - x) filter(x - g)

Targets use the transpose. Lengths are in bandwidths. docs/accuracy.md derives the bound.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from gpufgt._plan.lattice import CROSS_SHARE, SERIES_SHARE, Lattice, padded_shape
from gpufgt._plan.series import dominating_mass, small_product

PERIOD = 8
"""The lattice steps after which the two grids line up again. It divides every tile's side."""
WIDEST = 12

_WIDTHS = {
    4: (2e-4, (0.0968, 3.9e-4, -3.9e-5)),
    8: (3e-8, (0.1114, 3.9e-4, 4.9e-6)),
    WIDEST: (1e-11, (0.1129, 1.4e-4, 1.4e-5)),
}
"""The least `eps` worth trying with each width, and the blur that its filter undoes, fitted for the least error."""
_SHARE = SERIES_SHARE + CROSS_SHARE / 2
_SLOPE_MASSES = (1.1, 1.6)
"""Of the slope of a Gaussian, and of half of one."""
_SAMPLES = 32
_ADDITIONS_PER_EPS = 0.1 * 2.0**53


@dataclass(frozen=True, eq=False)
class Stencil:
    """A grid of `cells` cells for each `PERIOD` steps, from a point where a lattice step starts.

    A point in cell i touches the grid points from i to `i + width - 1`, the middle two of which are the cell's ends.
    """

    lattice: Lattice
    width: int
    cells: int
    taps: np.ndarray
    """(degree + 1, width): the weight on each grid point, by falling powers of the gap from the cell's middle."""
    filters: np.ndarray
    """(value or slope, cells, any): what the first grid points add, from `PERIOD` before a patch."""
    error: float
    """What it costs on one side, with half of the error that two sides make together."""

    @property
    def most_points(self) -> int:
        """How many sources may share a grid. If they all coincide, its sums lose a twentieth of `eps`."""
        return int(_ADDITIONS_PER_EPS * self.lattice.eps)

    @property
    def work(self) -> float:
        """Roughly what a point costs, with 1 for the narrowest stencil in two dimensions."""
        return 0.8 + self.width**self.lattice.dims / 80

    def cells_over(self, steps: int) -> int:
        """The whole cells in so many steps."""
        return steps * self.cells // PERIOD

    def grid_shape(self, steps: Sequence[int]) -> tuple[int, ...]:
        """(z, y, x): the grid over a block of `steps` along x, y and z. Rows are a multiple of 8 long."""
        planes, rows, row = padded_shape([self.cells_over(count) + self.width - 1 for count in steps])
        # Planes a large power of two apart would compete for the same few places in the cache.
        return planes, rows | (planes > 1), row


@lru_cache(maxsize=64)
def stencil_for(lattice: Lattice) -> Stencil | None:
    """The narrowest stencil that meets the lattice's `eps` on a grid at most twice as fine."""
    for width, (least, shape) in _WIDTHS.items():
        cells = 12 if width == 4 else 11
        while lattice.eps >= least and cells <= 2 * PERIOD:
            stencil = _design(lattice, width, cells, shape)
            if stencil.error <= _SHARE * lattice.eps:
                return stencil
            cells += 1
    return None


def _design(lattice: Lattice, width: int, cells: int, shape: Sequence[float]) -> Stencil:
    spacing, cell = lattice.spacing, lattice.spacing * PERIOD / cells
    points = (np.arange(-lattice.pad - PERIOD, lattice.pad + 2 * PERIOD) + 0.5) * spacing
    grid = (np.arange(cells + width - 1) + 1 - width // 2) * cell
    readers = np.arange(points[0], points[-1], 0.125)
    halves = _halves(lattice, readers[:, None] - points)

    # Whatever is in a tile must stay within its patch, so the filter is cut short, and refitted to what readers see.
    gaps = grid[:, None] - points
    in_reach = abs(gaps) < (lattice.pad + 0.5) * spacing - (width / 2 - 1) * cell
    ideal = _ideal_filters(lattice, gaps, width, cell, shape)
    seen = np.concatenate([halves[0, ::3], math.sqrt(lattice.eps) * np.eye(len(points))])
    triangle, filters = np.asarray(np.linalg.qr(seen, "r")), np.zeros_like(ideal)
    for i, kept in enumerate(in_reach[:cells]):
        filters[:, i, kept] = np.linalg.lstsq(triangle[:, kept], triangle @ ideal[:, i].T, rcond=None)[0].T
    for i in range(cells, len(grid)):
        filters[:, i, PERIOD:] = filters[:, i - cells, :-PERIOD]
    touched = filters[:, np.arange(cells)[:, None] + np.arange(width)]

    def exact(places: np.ndarray) -> np.ndarray:
        """(value or slope, cell, place, lattice point)."""
        return _halves(lattice, (np.arange(cells)[:, None] + places)[..., None] * cell - points)

    # One set of taps serves every cell, and is the best in the least-squares sense at each of some places.
    degree = width // 2 + 2
    nodes = 0.5 + 0.5 * np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    given, wanted = (np.concatenate(triangle @ each.transpose(0, 2, 1)) for each in (touched[0], exact(nodes)[0]))
    taps = np.linalg.solve(np.vander(nodes - 0.5), np.linalg.lstsq(given, wanted, rcond=None)[0].T)

    places = 0.5 + 0.5 * np.cos(np.linspace(0, np.pi, _SAMPLES + 1))
    errors = (np.vander(places - 0.5, degree + 1) @ taps @ touched - exact(places)).reshape(2, -1, len(points))
    sources = ((np.arange(cells)[:, None] + places) * cell).reshape(-1, 1)

    def whole(error: int, reader: int) -> float:
        return _mass(small_product(errors[error], halves[reader].T), readers - sources, 0.5)

    def half(error: int) -> float:
        return _mass(errors[error] / lattice.height, points - sources, 1.0)

    others, plain = lattice.dims - 1, (whole(0, 0), half(0))
    sums = [lattice.dims * mass for mass in plain]
    if lattice.gradient:  # One axis is differentiated, on this side or on the other.
        sloped = (max(whole(1, 0), whole(0, 1), plain[0]), max(half(1), plain[1]))
        sums = [own + others * factor * mass for own, factor, mass in zip(sloped, _SLOPE_MASSES, plain, strict=True)]
    # A polynomial rises no higher than this between Chebyshev's points. The 1% covers products of errors.
    margin = 1.01 / math.cos(np.pi * degree / (2 * _SAMPLES))
    cross = (margin * sums[1]) ** 2
    error = margin * sums[0] + cross / 2 if cross <= CROSS_SHARE * lattice.eps else math.inf
    return Stencil(lattice, width, cells, taps, filters[:, :cells].copy(), error)


def _halves(lattice: Lattice, gaps: np.ndarray) -> np.ndarray:
    """Half a Gaussian, and its slope."""
    values = lattice.height * np.exp(-(gaps**2))
    return np.array([values, -2 * gaps * values])


def _ideal_filters(lattice: Lattice, gaps: np.ndarray, width: int, cell: float, shape: Sequence[float]) -> np.ndarray:
    """Half a Gaussian, sharpened by as much as the taps blur, and its slope.

    It is a narrower Gaussian plus some of its fourth and sixth derivatives, which are Hermite functions.
    """
    sigma = math.sqrt(max(0.5 - shape[0] * width * cell**2, 0.1))
    series = [1, 0, 0, 0, shape[1] * width * (cell / sigma) ** 4, 0, shape[2] * width * (cell / sigma) ** 6]
    z = gaps / sigma
    bell = lattice.height * math.sqrt(0.5) / sigma * np.exp(-0.5 * z * z)
    return bell * np.array([hermeval(z, series), hermeval(z, [0, *series]) / -sigma])


def _mass(errors: np.ndarray, distances: np.ndarray, sharpness: float) -> float:
    """The mass that covers the largest of the errors at each distance."""
    bins = np.rint(8 * (distances - distances.min())).astype(np.intp).ravel()
    envelope = np.zeros(bins.max() + 1)
    np.maximum.at(envelope, bins, abs(errors).ravel())
    return float(dominating_mass(envelope[:, None], np.arange(len(envelope)) / 8, sharpness)[0])
