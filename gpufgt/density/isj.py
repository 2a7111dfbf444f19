"""The improved Sheather-Jones bandwidth of Botev, Grotowski and Kroese (2010). All of this runs on the host.

The best bandwidth follows from the norm of the density's second derivative. The best bandwidth for estimating that
follows from the third's, and so on to the seventh's, which is estimated with the answer itself. The norms depend only
on the short distances between points, so they come from a grid that is refined until it resolves the answer.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft

from gpufgt.density.correlations import autocorrelation
from gpufgt.density.domain import Domain
from gpufgt.density.sorted_axis import SortedAxis, read_axis

_STAGES = 7
_PILOT_CONSTANTS = [
    (1 + 0.5 ** (order + 0.5)) / 3 * math.prod(range(1, 2 * order, 2)) / math.sqrt(math.pi / 2)
    for order in range(_STAGES)
]
_NARROWEST_BINS = 4  # in the narrowest bandwidth that a grid serves
_FIRST_RANGE = (1 / 8, 3.0)  # of the bandwidths that the first grid serves, in normal reference bandwidths
_REACH = 8.0  # standard deviations of the data, past which no pilot kernel reaches
_MOST_GRIDS = 24
_LEAST_STEP = 0.15  # in the log of the bandwidth
_FEWEST_ROWS = 8


def normal_factor(count: float, dimensions: int) -> float:
    """The best bandwidth for normal data, in standard deviations."""
    return (4 / (dimensions + 2) / count) ** (1 / (dimensions + 4))


def isj_bandwidths(points: np.ndarray, weights: np.ndarray | None, domain: Domain) -> np.ndarray:
    """(d,): each axis's own bandwidth, widened as normal data would need in d dimensions. Zero if it is constant."""
    if weights is not None and weights.min() == weights.max():
        weights = None
    found = np.zeros((len(points.T), 2))
    for axis, column in enumerate(points.T):
        for quickly in (True, False):
            if (sample := read_axis(column, weights, quickly=quickly)) is None:
                break
            periodic, low, high = bool(domain.periodic[axis]), domain.low[axis], domain.high[axis]
            ends = (low, high) if periodic else (max(low, sample.caps[0]), min(high, sample.caps[1]))
            found[axis] = _solve(sample, ends, periodic), sample.worth
            if sample.cells is not None or found[axis, 0] > 3 * sample.narrowest:
                break  # Otherwise the lattice was not as harmless as it looked.
    dimensions = int(np.count_nonzero(found[:, 0]))
    return np.array(
        [each and each * normal_factor(worth, dimensions) / normal_factor(worth, 1) for each, worth in found]
    )


def _solve(sample: SortedAxis, ends: tuple[float, float], periodic: bool) -> float:
    """The least bandwidth that leads back to itself, or the normal reference rule's where there is none."""
    from scipy.optimize import brentq

    factor, least = normal_factor(sample.worth, 1), sample.narrowest
    reference = max(sample.spread * factor, least)
    if sample.worth < _FEWEST_ROWS:
        return reference
    lags = 1 << math.ceil(math.log2(_REACH * _NARROWEST_BINS / _FIRST_RANGE[0] / factor))
    low, high = max(_FIRST_RANGE[0] * reference, least), _FIRST_RANGE[1] * reference
    grids: list[tuple[_Norms, float]] = []
    while True:
        if len(grids) == _MOST_GRIDS or not (
            found := autocorrelation(sample, ends, periodic, low / _NARROWEST_BINS, lags)
        ):
            return high / 2 if grids else reference
        grids.append((norms := _Norms(*found, sample.worth), math.log(high)))
        if (excess := norms.excess(below := math.log(low))) > 0:
            break
        if low <= least:
            return least
        # The root mostly lies some 1.4 steps further down, and a grid's cost grows with what it overshoots.
        low, high = max(low * min(max(math.exp(1.4 * excess) / 1.6, 1 / 64), 1 / 3), least), 2 * low

    # The map from a bandwidth to the next rises, so its own steps pass no root. Longer ones save time.
    for norms, top in reversed(grids):
        while below < top:
            above = below + max(excess, _LEAST_STEP)
            if (excess := norms.excess(above)) <= 0:
                return math.exp(brentq(norms.excess, below, above, xtol=1e-4) if norms.excess(below) > 0 else below)
            below = above
    return reference


class _Norms:
    """The squared norms of the derivatives of smoothed data, from its power spectrum. Lengths are in bins."""

    def __init__(self, correlations: np.ndarray, step: float, count: float) -> None:
        lags = len(correlations) - 1
        self._squares, factors = _frequencies(lags)
        self._terms, self._log_step, self._count = factors * fft.dct(correlations, 1)[1:], math.log(step), count
        self._longest = (lags / 10) ** 2

    def excess(self, log_bandwidth: float) -> float:
        """The log of the bandwidth that this one leads to, over this one."""
        norm = self._norm(_STAGES, math.exp(2 * (log_bandwidth - self._log_step)))
        for order in range(_STAGES - 1, 1, -1):
            norm = self._norm(order, (_PILOT_CONSTANTS[order] / (self._count * norm)) ** (2 / (3 + 2 * order)))
        return self._log_step - math.log(2 * self._count * math.sqrt(math.pi) * norm) / 5 - log_bandwidth

    def _norm(self, order: int, variance: float) -> float:
        variance = min(variance, self._longest)
        last = int(self._squares.searchsorted(40 / variance))
        return max(float(self._terms[order, :last] @ np.exp(self._squares[:last] * -variance)), 1e-200)


@lru_cache(maxsize=4)
def _frequencies(lags: int) -> tuple[np.ndarray, np.ndarray]:
    """Their squares, and for each derivative the factors on the power. They also undo the smoothing by the bins."""
    frequencies = np.arange(1, lags + 1) * (math.pi / lags)
    factors = frequencies ** (2 * np.arange(_STAGES + 1)[:, None]) / np.sinc(frequencies / (2 * math.pi)) ** 4 / lags
    return frequencies**2, factors
