"""The mass of exponential kernels of one width in intervals of a line, from running sums, on the host.

The tails of all the kernels on one side of a place decay at the same rate, so they add up to a single tail.
"""

import numpy as np

from gpufgt.density.cumulative_pairs import Intervals

_TAIL_ROUNDING = 3e-13  # an exponent near underflow is itself rounded by a third of this


class LaplaceMasses:
    """Kernels at `places` (n,), each with its share of the mass."""

    def __init__(self, places: np.ndarray, shares: np.ndarray, width: float) -> None:
        order = places.argsort()
        self._places, shares, self._width = places[order], shares[order], width
        still = np.zeros(len(places))  # With no decay it is a running sum, and rounds less than `cumsum`.
        self._before, self._after = (np.r_[0.0, self._decayed(still, each)] for each in (shares, shares[::-1]))
        self._from_below = np.r_[0.0, self._decayed(self._places, shares)]
        self._from_above = np.r_[self._decayed(-self._places[::-1], shares[::-1])[::-1], 0.0]

    @np.errstate(over="ignore", under="ignore")
    def between(self, intervals: Intervals) -> np.ndarray:
        """(2, m): the masses, and the most by which they can err."""
        places, ends = self._places, np.stack(intervals[:2])
        first, last = rows = places.searchsorted(ends)
        below = self._from_below[rows] * self._decay(abs(ends - places[np.maximum(rows - 1, 0)])) / 2
        above = self._from_above[rows] * self._decay(abs(ends - places[np.minimum(rows, len(places) - 1)])) / 2
        outside = (below[0] + above[1]) * -np.expm1(-intervals.lengths / self._width)
        # The kernels inside give their shares, counted from the lighter side, less their tails beyond the ends.
        before, after = self._before[rows], self._after[len(places) - rows]
        shares = np.where(before[1] < after[0], before[1] - before[0], after[0] - after[1])
        inside = shares - (below[1] + above[0]) + (below[0] + above[1]) * self._decay(intervals.lengths)
        sizes = np.minimum(before[1], after[0]) + below[1] + above[0]
        return np.stack([outside + inside * (first < last), _TAIL_ROUNDING * (outside + sizes * (first < last))])

    def _decay(self, distances: np.ndarray) -> np.ndarray:
        return np.exp(distances / -self._width)

    @np.errstate(over="ignore", under="ignore")
    def _decayed(self, places: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """At each of the rising places, the sum of the shares up to it, each decayed over its distance."""
        sums = shares.copy()
        if len(sums) > 1:  # Neighbours merge in pairs, so no sum passes through more than 2 log2(n) roundings.
            pairs = shares[1::2] + shares[:-1:2] * self._decay(places[1::2] - places[:-1:2])
            sums[1::2] = self._decayed(places[1::2], pairs)
            sums[2::2] += sums[1:-1:2] * self._decay(places[2::2] - places[1:-1:2])
        return sums
