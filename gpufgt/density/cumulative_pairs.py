"""The mass of any kernels in intervals of a line, pair by pair, on the host."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from gpufgt._lazy import lazy
from gpufgt._threads import run_chunks
from gpufgt.density.profiles import PROFILES
from gpufgt.density.spaces import EUCLIDEAN
from gpufgt.transform.tails.bands import split_into_bands

_PAIRS_AT_ONCE = 1 << 15
_SUM_ROUNDING = 1e-13  # of a running sum of weights
_NARROW = 1e-7  # in bandwidths: the difference of two tails would lose more digits than the midpoint rule


def _from_edge(mass: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """Written in the distance from a compact kernel's edge, a tail keeps its digits there."""
    return lambda radii: mass(np.maximum(1 - radii, 0.0))


_TAILS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gaussian": lambda radii: ndtr(-radii),
    "exponential": lambda radii: np.exp(-radii) / 2,
    "tophat": _from_edge(lambda e: e / 2),
    "epanechnikov": _from_edge(lambda e: e * e * (3 - e) / 4),
    "biweight": _from_edge(lambda e: e * e * e * (20 + e * (3 * e - 15)) / 16),
    "linear": _from_edge(lambda e: e * e / 2),
    "cosine": _from_edge(lambda e: np.sin(math.pi / 4 * e) ** 2),
}
"""The share of each kernel that lies beyond a radius, on one side."""


class Intervals(NamedTuple):
    """(m,) each. The ends may be infinite."""

    lows: np.ndarray
    highs: np.ndarray
    lengths: np.ndarray
    """Given apart, since moving a short interval rounds its ends."""


class _Band(NamedTuple):
    """Kernels of like width. They are in order of place, unless every pair is to be summed."""

    places: np.ndarray
    shares: np.ndarray
    widths: np.ndarray
    """(n,), or (1,) for all."""


class PairMasses:
    """Kernels at `places` (n,), each with its share of the mass, and with `width` times its scale."""

    def __init__(
        self, places: np.ndarray, shares: np.ndarray, scales: np.ndarray | None, width: float, kernel: str
    ) -> None:
        self._all = _Band(places, shares, np.array([width]) if scales is None else width * scales)
        self._tail, self._profile = _TAILS[kernel], PROFILES[kernel]

    def within(self, reach: float, intervals: Intervals) -> np.ndarray:
        """(2, m): the masses, and their errors if kernels are taken to end at `reach` bandwidths."""
        (lows, highs, _), (masses, errors) = intervals, np.zeros((2, len(intervals.lows)))
        if math.isinf(reach):
            first = np.zeros(len(lows), np.int64)
            return np.stack([self._sum(self._all, first, first + len(self._all.places), intervals), errors])
        for band, before, after in self._bands:
            margin = reach * band.widths.max()
            # Kernels from `inner` to `outer` lie wholly inside the interval. Those around them are cut by its ends.
            first, outer = (band.places.searchsorted(np.nextafter(x - margin, -np.inf)) for x in (lows, highs))
            inner, last = (band.places.searchsorted(np.nextafter(x + margin, np.inf), "right") for x in (lows, highs))
            outer = np.maximum(inner, outer)
            masses += self._sum(band, first, inner, intervals) + self._sum(band, outer, last, intervals)
            masses += np.where(before[outer] < after[inner], before[outer] - before[inner], after[inner] - after[outer])
            errors += _SUM_ROUNDING * np.minimum(before[outer], after[inner]) * (inner < outer)
        return np.stack([masses, errors + 2 * self._tail(np.array(reach)) * sum(each[1][-1] for each in self._bands)])

    @lazy
    def _bands(self) -> list[tuple[_Band, np.ndarray, np.ndarray]]:
        """Each with the mass before every row, and the mass from that row on."""
        (places, shares, widths), bands = self._all, []
        for rows in [np.arange(len(places))] if len(widths) == 1 else [band.rows for band in split_into_bands(widths)]:
            rows = rows[places[rows].argsort()]
            band = _Band(places[rows], shares[rows], widths if len(widths) == 1 else widths[rows])
            bands.append((band, np.r_[0.0, band.shares.cumsum()], np.r_[band.shares[::-1].cumsum()[::-1], 0.0]))
        return bands

    def _sum(self, band: _Band, starts: np.ndarray, stops: np.ndarray, intervals: Intervals) -> np.ndarray:
        """For each interval, what the kernels from its start to its stop put in it."""
        masses, used = np.zeros(len(starts)), np.flatnonzero(starts < stops)
        edges = np.concatenate([[0], (stops - starts)[used].cumsum()])

        def job(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            first, last = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)
            owners, cuts = used[first:last], edges[first : last + 1].clip(start, stop)
            counts = np.diff(cuts)
            rows = np.arange(start, stop) + (starts[owners] - edges[first:last]).repeat(counts)
            widths = band.widths if len(band.widths) == 1 else band.widths[rows]
            terms = self._masses(Intervals(*(each[owners] for each in intervals)), counts, band.places[rows], widths)
            return owners, np.add.reduceat(terms * band.shares[rows], cuts[:-1] - start)

        for owners, sums in run_chunks(job, int(edges[-1]), _PAIRS_AT_ONCE):
            masses[owners] += sums
        return masses

    @np.errstate(over="ignore", invalid="ignore")
    def _masses(self, intervals: Intervals, counts: np.ndarray, places: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """The share of each kernel in its interval. Each interval stands for its count of kernels."""
        lows, highs, lengths = intervals
        starts, ends = (lows.repeat(counts) - places) / widths, (highs.repeat(counts) - places) / widths
        below, above = (self._tail(abs(z)) if np.isfinite(x).any() else 0.0 for x, z in ((lows, starts), (highs, ends)))
        masses = np.where((starts < 0) & (ends > 0), 1 - below - above, abs(above - below))
        if lengths.min() < _NARROW * widths.max():
            spans = lengths.repeat(counts) / widths
            smooth = np.maximum(-starts, ends) < self._profile.reach(-750.0)
            rows = np.flatnonzero((spans < _NARROW) & smooth)
            logs = self._profile.log(abs(starts + ends)[rows] / 2) - EUCLIDEAN.log_volume(self._profile, np.ones(1))
            masses[rows] = spans[rows] * np.exp(logs)
        return masses
