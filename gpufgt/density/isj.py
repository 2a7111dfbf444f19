"""The improved Sheather-Jones bandwidth of Botev, Grotowski and Kroese (2010). All of this runs on the host.

The best bandwidth follows from the norm of the density's second derivative. The best bandwidth for estimating that
follows from the third's, and so on to the seventh's, which is estimated with the answer itself. The norms depend only
on the short distances between points. So the grid is as fine as the bandwidth needs, whatever the data's range: long
gaps are closed up, and faint outlying stretches count only by their points' own terms.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from gpufgt._threads import run_chunks
from gpufgt.density.domain import Domain
from gpufgt.density.ties import HEAVY_SHARE, count_repeats, merge_rows, read_column, summarize
from gpufgt.density.weights import normalize

_STAGES = 7
_NARROWEST_BINS, _ZOOM = (
    4,
    8,
)  # a grid serves bandwidths from so many bins up; the first, from this part of the reference
_REACH = 16.0  # standard deviations of the data, past which no pilot kernel reaches
_WIDEST = 3.0  # normal reference bandwidths
_FEW_TIES = 0.2  # other rows that share a row's value, on average
_FINE_STEP = 1e-3  # standard deviations
_BLOCK = 1 << 15  # values that stay in a core's cache
_FAINT_STRETCH = 1e-3  # of the heaviest
_MOST_BINS, _MOST_ZOOMS = 1 << 22, 24
_FARTHEST_WALL = 2.0**44  # bins from the median; measured from a farther wall, the bulk would lose its digits
_CELL_PARTS = 8
_FEWEST_ROWS = 8


class _Sample(NamedTuple):
    """One axis without its piles and copies."""

    values: np.ndarray
    """In rising order."""
    masses: np.ndarray | None
    """They sum to one. None where all are equal."""
    cells: np.ndarray | None
    """The width of the interval that each value stands for."""
    worth: float
    """How many independent observations the masses are worth."""
    middle: float
    spread: float
    cell: float
    ends: tuple[float, float]
    """Where the density reflects, or the ends of its period."""


def normal_factor(count: float, dimensions: int) -> float:
    """The best bandwidth for normal data, in standard deviations."""
    return (4 / (dimensions + 2) / count) ** (1 / (dimensions + 4))


def isj_bandwidths(points: np.ndarray, weights: np.ndarray | None, domain: Domain) -> np.ndarray:
    """(d,): each axis's own bandwidth, widened as normal data would need in d dimensions. Zero if it is constant."""
    if weights is not None and weights.min() == weights.max():
        weights = None
    samples = [_read(column, weights, domain.low[axis], domain.high[axis]) for axis, column in enumerate(points.T)]
    dimensions = sum(sample is not None for sample in samples)
    return np.array(
        [
            _solve(sample, periodic) * normal_factor(sample.worth, dimensions) / normal_factor(sample.worth, 1)
            if sample
            else 0.0
            for sample, periodic in zip(samples, domain.periodic, strict=True)
        ]
    )


def _read(column: np.ndarray, weights: np.ndarray | None, low: float, high: float) -> _Sample | None:
    if weights is None:
        values, masses, repeats = np.sort(column), None, None
    else:
        order = np.flatnonzero(normalize(weights) > 1e-100)
        order = order[np.argsort(column[order])]
        values, masses, repeats = column[order], normalize(weights[order]), count_repeats(weights[order])
    if values[0] == values[-1]:
        return None
    worth = len(values) if masses is None else 1 / float(np.square(masses).sum())
    shares = np.array([0.2501, 0.5001, 0.7501])
    ranks = (shares * len(values)).astype(int) if masses is None else np.cumsum(masses).searchsorted(shares)
    first, middle, third = values[ranks].tolist()
    spread, is_even = (third - first) / 1.349, repeats is None and (masses is None or masses.max() < HEAVY_SHARE)
    if is_even and worth >= _FEWEST_ROWS and (cell := _harmless_rounding(values, spread)) is not None:
        return _Sample(values, masses, None, worth, middle, spread, cell, (low, high))

    # One entry stands for each run of equal values. `repeats` makes its own share that of one observation.
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    rows = np.diff(firsts, append=len(values))
    if masses is None:
        totals, repeats = rows / len(values), rows * 1.0
    else:
        totals = np.add.reduceat(masses, firsts)
        own = np.add.reduceat(masses * masses / (1 if repeats is None else repeats), firsts)
        repeats = np.where((rows > 1) | (repeats is not None), totals * totals / own, 1.0)
    found = read_column(values[firsts], totals, repeats, rows)
    if len(found.values) == 1:
        return None
    distinct = merge_rows([found], totals * found.credit[found.ranks], repeats, 0)
    places, (floor, cap) = found.ranks[distinct.rows], found.caps()
    ends = (max(low, floor), min(high, cap))
    return _Sample(
        found.values[places], distinct.masses, found.cells[places], distinct.worth, *summarize(found, totals), ends
    )


def _harmless_rounding(values: np.ndarray, spread: float) -> float | None:
    """A quick look at sorted values: 0 if few are tied, or the step of a fine lattice that explains their ties."""
    differs, allowed = values[1:] != values[:-1], _FEW_TIES * len(values)
    if (ties := len(differs) - np.count_nonzero(differs)) * (ties + 1) <= allowed:
        return 0.0
    lasts = np.flatnonzero(np.append(differs, True))
    rows = np.diff(lasts, prepend=-1)
    if (pairs := int(rows @ rows) - len(values)) <= allowed:
        return 0.0
    gaps = np.diff(values[lasts])
    step = float(gaps.min())
    # Rounding makes as many pairs one step apart as it makes ties.
    explained = int((rows[1:] * (gaps < 1.5 * step)) @ rows[:-1])
    return step if step < _FINE_STEP * spread and pairs - explained <= allowed else None


def _solve(sample: _Sample, periodic: bool) -> float:
    """The least bandwidth that leads back to itself, or the normal reference rule's where there is none."""
    from scipy.optimize import brentq

    reference, least = sample.spread * normal_factor(sample.worth, 1), sample.cell / 2
    if sample.worth < _FEWEST_ROWS:
        return max(reference, least)
    lags = 1 << math.ceil(math.log2(_REACH * _NARROWEST_BINS * _ZOOM / normal_factor(sample.worth, 1)))
    low, high, norms = max(reference / _ZOOM, least), _WIDEST * reference, None
    for _ in range(_MOST_ZOOMS):
        if (finer := _Norms.of(sample, periodic, low / _NARROWEST_BINS, lags)) is None:
            return high / 2 if norms else max(reference, least)
        norms = finer
        if (excess := norms.excess(below := math.log(low))) > 0:
            break
        if low <= least:
            return least
        low, high = max(low * min(max(math.exp(3 * excess), _ZOOM**-2), 1 / 3), least), 2 * low
    else:
        return low
    # The map from a bandwidth to the next rises, so its own steps pass no root. Longer ones save time.
    while (above := below + max(excess, 0.15)) < math.log(high) + 0.15:
        if (excess := norms.excess(above)) <= 0:
            return math.exp(brentq(norms.excess, below, above, xtol=1e-4))
        below = above
    return max(min(reference, high), least)


class _Norms:
    """The squared norms of the derivatives of smoothed data, from its power spectrum. Lengths are in bins."""

    def __init__(self, correlations: np.ndarray, step: float, count: float) -> None:
        lags = len(correlations) - 1
        frequencies = np.arange(1, lags + 1) * (math.pi / lags)
        # Linear binning smooths the data too, and that is undone.
        power = fft.dct(correlations, 1)[1:] / np.sinc(frequencies / (2 * math.pi)) ** 4 / lags
        self._squares, self._log_step, self._count = frequencies**2, math.log(step), count
        self._longest = (lags / 10) ** 2
        self._terms = [power]
        for _ in range(_STAGES):
            self._terms.append(self._terms[-1] * self._squares)

    @classmethod
    def of(cls, sample: _Sample, periodic: bool, step: float, lags: int) -> "_Norms | None":
        """None if bins this fine are too many."""
        found = _correlations(sample, periodic, step, lags)
        return found and cls(*found, sample.worth)

    def excess(self, log_bandwidth: float) -> float:
        """The log of the bandwidth that this one leads to, over this one."""
        norm = self._norm(_STAGES, math.exp(2 * (log_bandwidth - self._log_step)))
        for order in range(_STAGES - 1, 1, -1):
            constant = (1 + 0.5 ** (order + 0.5)) / 3 * math.prod(range(1, 2 * order, 2)) / math.sqrt(math.pi / 2)
            norm = self._norm(order, (constant / (self._count * norm)) ** (2 / (3 + 2 * order)))
        return self._log_step - math.log(2 * self._count * math.sqrt(math.pi) * norm) / 5 - log_bandwidth

    def _norm(self, order: int, variance: float) -> float:
        variance = min(variance, self._longest)
        last = int(self._squares.searchsorted(60 / variance))
        return max(float((self._terms[order][:last] * np.exp(self._squares[:last] * -variance)).sum()), 1e-200)


def _correlations(sample: _Sample, periodic: bool, step: float, lags: int) -> tuple[np.ndarray, float] | None:
    """The binned masses' autocorrelation up to `lags`, with their mirror and periodic images, and the bins' width."""
    (low, high), values = sample.ends, sample.values
    walls = [end for end, nearest in ((low, values[0]), (high, values[-1])) if abs(end - nearest) < lags * step]
    walls = [end for end in walls if abs(end - sample.middle) < _FARTHEST_WALL * step]
    ring = 0  # the bins after which all repeats
    if periodic or len(walls) == 2:
        inside = math.ceil((high - low) / step)
        walls, step, ring = [low], (high - low) / inside, inside * (1 if periodic else 2)
    # A wall must lie on a bin. Otherwise they are counted from the median, where the digits matter most.
    origin = walls[0] if walls else sample.middle
    places, masses = _bin(sample, origin, step)
    mirrored = bool(walls) and not periodic
    if mirrored:
        places, masses = np.append(places, -places), np.append(masses, masses)
    places, ranks = np.unique(places % ring if ring else places, return_inverse=True)
    masses = np.bincount(ranks, masses)

    stretches = np.cumsum(np.append(0, np.diff(np.floor(places / lags)) > 0))
    totals = np.bincount(stretches, masses)
    kept = totals[stretches] >= _FAINT_STRETCH * totals.max()
    places, masses, faint = places[kept], masses[kept], float(masses[~kept].sum())
    gaps = np.minimum(np.diff(places, append=places[0] + ring if ring else np.inf), lags + 1).astype(np.int64)
    if (length := int(gaps.sum())) > _MOST_BINS:
        return None
    wraps = gaps[-1] <= lags
    grid = np.zeros(length if wraps else fft.next_fast_len(length, real=True))
    grid[np.cumsum(gaps) - gaps] = masses
    spectrum = fft.rfft(grid)
    correlations = fft.irfft(spectrum.real**2 + spectrum.imag**2, len(grid)).take(np.arange(lags + 1), mode="wrap")
    correlations[:2] += faint / sample.worth * np.array([2 / 3, 1 / 6])  # what linear binning makes of a lone point
    return correlations / (1 + mirrored), step


def _bin(sample: _Sample, origin: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Linear binning: whole numbers, which may repeat, and the masses there."""

    @np.errstate(over="ignore")
    def block(start: int, stop: int) -> np.ndarray:
        places = sample.values[start:stop] - origin
        places /= step
        if max(-places[0], places[-1]) > 1e300:
            places = np.clip(places, -1e300, 1e300)
        masses = None if sample.masses is None else sample.masses[start:stop]
        if sample.cells is not None and masses is not None:
            # A rounded value is spread over its cell, or the lattice itself would look like detail.
            cells, parts = sample.cells[start:stop] / step, (np.arange(_CELL_PARTS) + 0.5) / _CELL_PARTS - 0.5
            wide = (cells > 1) & (cells < 1e300)
            places = np.append(places[~wide], places[wide, None] + cells[wide, None] * parts)
            masses = np.append(masses[~wide], np.repeat(masses[wide] / _CELL_PARTS, _CELL_PARTS))
        whole = np.floor(places)
        firsts = np.append(0, np.flatnonzero(whole[1:] != whole[:-1]) + 1)
        places -= whole
        if masses is None:
            totals = np.diff(firsts, append=len(places)) / len(sample.values)
            upper = np.add.reduceat(places, firsts) / len(sample.values)
        else:
            totals, upper = np.add.reduceat(masses, firsts), np.add.reduceat(places * masses, firsts)
        return np.array([[whole[firsts], whole[firsts] + 1], [totals - upper, upper]]).reshape(2, -1)

    places, masses = np.concatenate(run_chunks(block, len(sample.values), _BLOCK), axis=1)
    return places, masses
