"""The mass of Gaussians of many widths in intervals of a line, from a series for each cell of like ones, on the host.

A kernel is its cell's narrowest, moved by a normal variable Y that makes up its place and its further variance.
Taylor's series in Y needs only the moments of Y, which add up over the cell. Cramér's inequality bounds its remainder.
"""

import math
from functools import partial

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from scipy.special import ndtr

from gpufgt._progress import with_progress
from gpufgt._threads import run_chunks, run_jobs
from gpufgt.density.cumulative_pairs import Intervals

_ORDER = 16  # even, so that the first moment left out is that of abs(Y)
_BAND_RATIO = 1.03  # of the widest kernel in a cell to the narrowest
_REACH = 8.0  # in widths
_BEYOND = float(ndtr((0.25 - _REACH) / _BAND_RATIO))
_REMAINDER = 0.4335 * math.sqrt(math.factorial(_ORDER - 1))
"""No derivative of the normal distribution function of order `_ORDER` is larger."""
_PAIRS_AT_ONCE = 1 << 13


class AdaptiveMasses:
    """Gaussians at `places` (n,), each with its share of the mass and its standard deviation."""

    def __init__(self, places: np.ndarray, shares: np.ndarray, widths: np.ndarray) -> None:
        bands = (np.log(widths) // math.log(_BAND_RATIO)).astype(np.int16)
        order = bands.argsort(kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(bands[order])) + 1)
        cells = run_jobs(lambda band: _cells(*(each[members[band]] for each in (places, shares, widths))), len(members))
        table = np.hstack(cells)
        self._centres, self._widths, self._series = table[0], table[1], table[2:]
        self.count = len(self._centres)
        """How many cells there are."""
        self._rounding = 2.0**-52 * (self.count + max(map(len, members)) + 100)

    def between(self, intervals: Intervals) -> np.ndarray:
        """(2, m): the masses, and the most by which they can err."""
        limits, which = np.unique(intervals[:2], return_inverse=True)
        (masses, errors), (lows, highs) = self._below(limits), which.reshape(2, -1)
        return np.stack([masses[highs] - masses[lows], errors[highs] + errors[lows]])

    def _below(self, limits: np.ndarray) -> np.ndarray:
        """(2, m): the masses below rising limits, and their errors."""
        firsts = limits.searchsorted(self._centres - _REACH * self._widths)
        lasts = limits.searchsorted(self._centres + _REACH * self._widths, "right")
        edges = np.r_[0, (lasts - firsts).cumsum()]

        def job(done: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            pairs = done + np.arange(start, stop)
            cells = edges.searchsorted(pairs, "right") - 1
            rows, series = firsts[cells] + pairs - edges[cells], self._series.take(cells, axis=1)
            z = (limits[rows] - self._centres[cells]) / self._widths[cells]
            slopes = hermeval(z, series[1:-1], tensor=False) * np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
            terms = series[0] * ndtr(z) - slopes, _REMAINDER * series[-1] + self._rounding * series[0]
            rows, places = np.unique(rows, return_inverse=True)
            return rows, np.stack([np.bincount(places, each) for each in terms])

        passed = np.bincount(lasts, self._series[0], len(limits) + 1)[:-1].cumsum()
        found = np.stack([passed, _BEYOND + self._rounding * passed])
        # A few jobs at a time, so that their results need little memory.
        rounds = range(0, int(edges[-1]), 64 * _PAIRS_AT_ONCE)
        for done in with_progress(rounds, "distribution", len(rounds)):
            for rows, sums in run_chunks(partial(job, done), min(rounds.step, rounds.stop - done), _PAIRS_AT_ONCE):
                found[:, rows] += sums
        return found


def _cells(places: np.ndarray, shares: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """For kernels of like width, a column for each cell: its centre, its width, and each moment over its factorial."""
    width = float(widths.min())
    side = 2.0 ** (math.frexp(width)[1] - 2)  # a power of two, so that centres are exact
    near = np.clip(places, -(2.0**53) * side, 2.0**53 * side)  # Places further out are multiples of it already.
    centres, cells = np.unique(np.where(near == places, np.rint(near / side) * side, places), return_inverse=True)
    means, variances = (places - centres[cells]) / width, (widths / width) ** 2 - 1
    moments, before, terms = [], np.zeros(len(places)), shares
    for power in range(_ORDER + 1):
        moments.append(np.bincount(cells, terms) / math.factorial(power))
        before, terms = terms, means * terms + power * variances * before
    return np.vstack([centres, np.full(len(centres), width), *moments])
