"""The mass of Gaussians of one width in intervals of a line, from the moments of the samples in each cell.

Between a cell of samples and a cell of limits, the normal distribution function is interpolated on both sides at
Chebyshev's nodes. Its error is bounded for each pair of cells, and so is small where the mass is.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr

from gpufgt._arrays import Array, to_host
from gpufgt._devices import device_of
from gpufgt._layouts.density import ORDER, CellWindow
from gpufgt.density.covariances import middle
from gpufgt.density.interpolation import LEBESGUE, NODES, ROUNDING, TO_POWERS, interpolation_error

_FINE_SIDE = 1 / 32  # in bandwidths; such cells keep their relative accuracy until the Gaussian underflows
_MERGED = 8  # fine cells to a coarse one
_MOST_CELLS = 1 << 15
_SECONDS_A_SAMPLE, _MOST_UNCOMPILED = 3e-8, 1 << 18  # from there on, any curve loads the same loop
_REACH, _FAR_REACH = 9.0, 38.5
_PRODUCTS_AT_ONCE = 250_000


class _Rule(NamedTuple):
    """How the cells from `behind` below a limit's own to `ahead` above it add to the mass below that limit."""

    behind: int
    ahead: int
    matrix: np.ndarray
    """From those cells' moments, to the powers of the limit's place in its cell, and lastly to the error."""


class CellMasses:
    """Of samples (n,) on any device, with shares of the mass or None for equal ones. The rest is on the host."""

    def __init__(self, places: Array, shares: Array | None, width: float) -> None:
        self._centre, self._side = float(middle(places[None])[0]), _FINE_SIDE * width
        with np.errstate(over="ignore"):
            reach = max(self._centre - float(places.min()), float(places.max()) - self._centre) / self._side
        self._count = 2 * _MERGED * math.ceil(min(reach + 1, _MOST_CELLS / 2) / _MERGED)
        window = CellWindow(np.full(2, self._centre), np.array([0.0, 1 / self._side]), 0.0, (1, self._count))
        moments, self.strays = _moments(places, shares, window)
        """The rows of the samples that lie beyond the cells, or None."""
        moments /= len(places) if shares is None else 1
        self._moments = {True: moments, False: _product(moments.reshape(-1, _MERGED * ORDER), _merging())}
        self._tables: dict[tuple[bool, int], tuple[np.ndarray, np.ndarray]] = {}

    def between(self, lows: np.ndarray, highs: np.ndarray, fine: bool) -> np.ndarray:
        """(2, m): the masses and their errors. Each is the difference of two tails, on their lighter side."""
        with np.errstate(over="ignore", invalid="ignore"):
            ends = (np.stack([lows, highs]) - self._centre) / self._side + self._count / 2
            lower = ends[0] + ends[1] < self._count
        found = np.empty((2, len(lows)))
        for direction, rows in ((1, np.flatnonzero(lower)), (-1, np.flatnonzero(~lower))):
            if len(rows):
                places = ends[:, rows] if direction > 0 else self._count - ends[::-1, rows]
                tails, errors = self._below(places.ravel() / (1 if fine else _MERGED), fine, direction)
                found[0, rows] = tails[len(rows) :] - tails[: len(rows)]
                found[1, rows] = errors[len(rows) :] + errors[: len(rows)]
        return found

    def _below(self, places: np.ndarray, fine: bool, direction: int) -> tuple[np.ndarray, np.ndarray]:
        """The masses below places that are counted in cells, from the first or, mirrored, from the last."""
        rule, (windows, before) = _rule(fine), self._table(fine, direction)
        # The first and the last window hold no samples, and serve every place beyond them.
        places = (places + (rule.ahead + 1)).clip(0, len(windows) - 1)
        cells = places.astype(np.int64)
        needed = np.flatnonzero(np.bincount(cells[cells > 0], minlength=1))
        series = np.zeros((ORDER + 1, len(windows)))
        series[:, needed] = _product(windows, rule.matrix, needed).T
        offsets, masses = 2 * (places - cells) - 1, 0.0
        for coefficients in series[ORDER - 1 :: -1]:
            masses = masses * offsets + coefficients[cells]
        beyond = ndtr(-rule.ahead * _FINE_SIDE * (1 if fine else _MERGED))
        return masses + before[cells], series[ORDER, cells] + ROUNDING * before[cells] + beyond

    def _table(self, fine: bool, direction: int) -> tuple[np.ndarray, np.ndarray]:
        """For each cell of limits: the moments of the cells in reach as one row, and the mass below those."""
        if (fine, direction) not in self._tables:
            rule, moments = _rule(fine), self._moments[fine]
            length = rule.behind + 1 + rule.ahead
            padded = np.zeros((len(moments) + 2 * length, ORDER))
            padded[length:-length] = moments[::direction] * float(direction) ** np.arange(ORDER)
            windows = sliding_window_view(padded.ravel(), length * ORDER)[::ORDER]
            self._tables[fine, direction] = windows, np.concatenate([[0.0], padded[:, 0].cumsum()])
        return self._tables[fine, direction]


def _moments(places: Array, shares: Array | None, window: CellWindow) -> tuple[np.ndarray, Array | None]:
    """The moments (cells, ORDER) of every cell, and the rows of any samples that are in none."""
    device, count = device_of(places), window.size
    seconds = _SECONDS_A_SAMPLE * len(places) if len(places) < _MOST_UNCOMPILED else math.inf
    if not device.machine.numpy_serves("bins", seconds) and (loops := device.density.binning()):
        found, table = loops.cell_moments(places[None], shares, window, count), np.zeros((count, ORDER))
        assert found is not None
        table[found.cells] = found.moments
        return table, found.rows_outside(found.cells) if found.strays else None
    xp = device.xp
    with np.errstate(over="ignore"):
        offsets = ((places - float(window.origin[1])) * float(window.densities[1]) + (count / 2 + 1)).clip(0, count + 1)
    cells = offsets.astype(np.int64)
    offsets = 2 * (offsets - cells) - 1
    terms, moments = xp.ones(len(places)) if shares is None else shares.copy(), []
    for _ in range(ORDER):
        moments.append(xp.bincount(cells, terms, count + 2))
        terms *= offsets
    table = to_host(xp.stack(moments, axis=1))
    return table[1:-1], xp.flatnonzero((cells == 0) | (cells > count)) if table[[0, -1], 0].any() else None


def _product(left: np.ndarray, right: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """`left[rows] @ right`, in pieces so small that BLAS leaves its threads asleep."""
    rows, step = np.arange(len(left)) if rows is None else rows, _PRODUCTS_AT_ONCE // right.size
    return np.concatenate([left[rows[start : start + step]] @ right for start in range(0, len(rows) or 1, step)])


@cache
def _merging() -> np.ndarray:
    """From the moments of `_MERGED` cells in a row, to those of the cell that they make up."""
    places = (NODES + 2 * np.arange(_MERGED)[:, None] + 1) / _MERGED - 1
    return (TO_POWERS @ places[:, :, None] ** np.arange(ORDER)).reshape(-1, ORDER)


@cache
def _rule(fine: bool) -> _Rule:
    side = _FINE_SIDE * (1 if fine else _MERGED)
    behind, ahead = round(_REACH / side), round((_FAR_REACH if fine else _REACH) / side)
    gaps = side * np.arange(behind, -ahead - 1, -1)
    values = ndtr(gaps[:, None, None] + side / 2 * (NODES - NODES[:, None]))
    matrix = np.zeros((len(gaps), ORDER, ORDER + 1))
    matrix[:, :, :ORDER] = TO_POWERS @ values @ TO_POWERS.T
    errors = (1 + LEBESGUE) * interpolation_error(gaps - side, gaps + side, side, ORDER - 1) / math.sqrt(2 * math.pi)
    matrix[:, 0, ORDER] = errors + ROUNDING * ndtr(gaps + side)
    return _Rule(behind, ahead, matrix.reshape(-1, ORDER + 1))
