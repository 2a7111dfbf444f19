"""The mass of a density of one dimension between two limits, with a relative error bound, and its quantiles.

Several routes give a mass and the most by which it can err. They run from the cheapest to the exact sum, and each
takes the intervals at which the one before could not keep within the tolerance.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._devices import device_of
from gpufgt._layouts.tails import UNNOTICED
from gpufgt._lazy import lazy
from gpufgt.density.cumulative_adaptive import AdaptiveMasses
from gpufgt.density.cumulative_cells import CellMasses
from gpufgt.density.cumulative_laplace import LaplaceMasses
from gpufgt.density.cumulative_pairs import Intervals, PairMasses
from gpufgt.density.profiles import PROFILES
from gpufgt.density.terms import Terms
from gpufgt.density.weights import normalize

_Route = Callable[[Intervals], np.ndarray]
"""Gives (2, m): the masses, and the most by which they can err."""

EXACT_PAIRS = 4096
"""Up to here, summing every pair takes no longer than any preparation."""
_LOOSEST_RTOL = 1e-3
_FAINTEST_MASS = 1e-305  # an error that no result is held to, so close to where float64 ends
_UNDERFLOW_LOG = -750.0
_TAIL_MASS = 1e-3  # masses down to this are found without the pairs that are far apart
_INTERVALS_AT_ONCE = 1 << 18
_RUNGS = 64
_FEWEST_FOR_SERIES, _PAIRS_A_SERIES = 8192, 8  # samples; and a cell's series costs as much as so many kernels
_FINEST_SERIES_RTOL = 1e-9
_TOE = 0.01  # bandwidths; this near to where the mass begins, it grows like a power of the distance
_TOO_SHORT, _WIDENED = 1e-5, 2e-5  # bandwidths; a difference of two tails keeps no digits of a shorter interval
_STEEPEST = 39.0  # the largest slope, per bandwidth, of the log of a Gaussian that has not underflowed
_CELL_ROUNDING = 3e-13  # bandwidths by which a limit moves when it is counted in cells


class Cumulative:
    """Of `terms` with no negative weights. Every place is a float64 on the host, measured from `origin` (1,)."""

    def __init__(self, terms: Terms, origin: np.ndarray) -> None:
        values, self._device = terms.samples.values, device_of(terms.samples.values)
        measured = terms.samples.around(origin) if terms.samples.long or origin.any() else values
        self._places: Array = self._device.asarray(measured[:, 0], np.float64)
        self._weights = None if terms.weights is None else normalize(terms.weights)
        self._scales, self._kernel, self._profile = terms.scales, terms.kernel, PROFILES[terms.kernel]
        self._width = float(terms.metric.extents(terms.widths)[1][0])
        self._widest = self._width * (1.0 if terms.scales is None else float(terms.scales.max()))
        self._domain = terms.domain.around(origin)
        self.low, self.high = float(self._domain.low[0]), float(self._domain.high[0])

    def mass(self, lows: np.ndarray | float, highs: np.ndarray | float, rtol: float) -> np.ndarray:
        """The mass in each interval (m,), within `rtol` of itself. The limits may be infinite."""
        lows, highs = np.broadcast_arrays(np.maximum(lows, self.low), np.minimum(highs, self.high))
        masses, rtol = np.zeros(len(lows)), min(rtol, _LOOSEST_RTOL)
        filled = np.flatnonzero(lows < highs)
        step = max(_INTERVALS_AT_ONCE // self._copies, 1)
        for start in range(0, len(filled), step):
            rows = filled[start : start + step]
            for route in self._routes(len(filled), rtol):
                found = route(self._images(lows[rows], highs[rows]))
                masses[rows], errors = found.reshape(2, self._copies, -1).sum(axis=1)
                if not len(rows := rows[errors * (1 + rtol) > rtol * masses[rows] + _FAINTEST_MASS]):
                    break
        masses[(lows == self.low) & (highs == self.high)] = 1.0
        return masses.clip(0.0, 1.0)

    def quantiles(self, shares: np.ndarray, rtol: float) -> np.ndarray:
        """The places below which these shares (m,) of the mass lie. Each is sought from its nearer end."""
        places, upper = np.empty(len(shares)), shares > 0.5
        places[~upper] = self._solve(shares[~upper], lambda x: self.mass(-np.inf, x, rtol), 1, rtol)
        places[upper] = self._solve(1 - shares[upper], lambda x: self.mass(x, np.inf, rtol), -1, rtol)
        return places

    def _solve(
        self, shares: np.ndarray, tail: Callable[[np.ndarray], np.ndarray], direction: int, rtol: float
    ) -> np.ndarray:
        """Where the mass of a `tail`, which grows in this `direction`, reaches each share."""
        from scipy.optimize.elementwise import find_root

        rungs, rtol = self._rungs[::direction], max(min(rtol, _LOOSEST_RTOL), 1e-13)
        places = np.full(len(shares), rungs[0] if self._profile.compact else (self.low, self.high)[::direction][0])
        if not len(inner := np.flatnonzero(shares)):
            return places
        start, is_edge = rungs[0], self._profile.compact or rungs[0] in (self.low, self.high)
        if is_edge:
            rungs = np.sort(np.append(rungs, np.clip(start + direction * _TOE * self._width, *self._rungs[[0, -1]])))
            rungs = rungs[::direction]
        # With this margin, a bracket holds whichever route the search takes at its ends.
        masses, wanted = np.maximum.accumulate(tail(rungs[1:-1])), shares[inner]
        nears = rungs[masses.searchsorted(wanted * (1 - 4 * rtol))]
        fars = rungs[1 + masses.searchsorted(wanted * (1 + 4 * rtol))]

        def search(rows: np.ndarray, place: Callable[[np.ndarray], np.ndarray], *ends: np.ndarray) -> None:
            def excess(value: np.ndarray, log_share: np.ndarray) -> np.ndarray:
                with np.errstate(divide="ignore"):
                    return np.maximum(np.log(tail(place(value))), _UNDERFLOW_LOG) - log_share

            bracket, tolerances = tuple(np.sort(ends, axis=0)[:, rows]), {"fatol": rtol / 100}
            found = find_root(excess, bracket, args=(np.log(wanted[rows]),), tolerances=tolerances).x
            # There is no root where the rounding of an edge already holds more than the share.
            places[inner[rows]] = np.where(np.isnan(found), nears[rows], place(found))

        # Halving would take a thousand steps to come within 1e-300 of an edge, so there the distance's log is sought.
        if (at_edge := (nears == start) & is_edge).any():
            least = abs(np.spacing(start))
            logs = np.log(np.maximum(abs(np.stack([nears, fars]) - start), least))
            search(at_edge, lambda log: start + direction * np.exp(log), *logs)
        if not at_edge.all():
            search(~at_edge, np.asarray, nears, fars)
        return places

    @lazy
    def _rungs(self) -> np.ndarray:
        """Rising places among the samples, and first and last those beyond which there is no mass."""
        places = self._places if self._weights is None else self._places[self._weights > 0]
        scales = (
            1.0 if self._scales is None else self._scales if self._weights is None else self._scales[self._weights > 0]
        )
        reaches = self._width * self._profile.reach(_UNDERFLOW_LOG) * scales
        low, high = float((places - reaches).min()), float((places + reaches).max())
        if not self._profile.compact:  # A bandwidth can be too narrow to move a sample.
            low, high = np.nextafter([low, high], [-np.inf, np.inf]).tolist()
        if self._domain.periodic[0] and not self.low <= low <= high <= self.high:
            low, high = self.low, self.high
        few = np.sort(to_host(places[:: max(1, len(places) // _RUNGS)]))
        return np.r_[max(low, self.low), few, min(high, self.high)]

    @lazy
    def _reach(self) -> float:
        """Images beyond it are lost in rounding beside the nearest."""
        return self._widest * self._profile.reach(np.log(UNNOTICED))

    @lazy
    def _copies(self) -> int:
        return len(self._domain.images(0, np.zeros(1), self._reach))

    def _images(self, lows: np.ndarray, highs: np.ndarray) -> Intervals:
        """The intervals of the free line that fold onto these, one copy of the domain after another."""
        if self._copies == 1:
            return Intervals(lows, highs, highs - lows)
        first, second = (self._domain.images(0, ends, self._reach).ravel() for ends in (lows, highs))
        return Intervals(np.minimum(first, second), np.maximum(first, second), np.tile(highs - lows, self._copies))

    def _routes(self, count: int, rtol: float) -> Iterator[_Route]:
        if rtol and count * len(self._places) > EXACT_PAIRS:
            near, far = (self._profile.reach(log) for log in (np.log(rtol * _TAIL_MASS), _UNDERFLOW_LOG))
            if self._kernel == "gaussian" and self._scales is None:
                yield partial(self._by_cells, False)
                yield partial(self._by_cells, True)
            elif self._kernel == "exponential" and self._scales is None:
                yield self._laplace.between
            elif near < far:
                if rtol >= _FINEST_SERIES_RTOL and self._adaptive:
                    yield self._adaptive.between
                yield partial(self._pairs.within, near)
            yield partial(self._pairs.within, far)
        yield partial(self._pairs.within, np.inf)

    def _by_cells(self, fine: bool, intervals: Intervals) -> np.ndarray:
        lows, highs, lengths = intervals
        # A short interval, as from a bound, takes its share of a longer one with the same middle.
        short = np.flatnonzero(lengths < _TOO_SHORT * self._width)
        middles, half = lows[short] + lengths[short] / 2, _WIDENED / 2 * self._width
        blur = _STEEPEST * abs(np.spacing(middles)) / self._width
        short, middles, blur = (each[blur < _WIDENED] for each in (short, middles, blur))
        lows, highs = lows.copy(), highs.copy()
        lows[short], highs[short] = middles - half, middles + half
        found = self._cells.between(lows, highs, fine)
        found[1, short] += abs(found[0, short]) * (blur + (_STEEPEST * _WIDENED) ** 2 / 24 + _CELL_ROUNDING / _WIDENED)
        found[:, short] *= lengths[short] / (highs[short] - lows[short])
        if self._strays is not None:
            found += self._strays.within(self._profile.reach(_UNDERFLOW_LOG), intervals)
        return found

    @lazy
    def _cells(self) -> CellMasses:
        return CellMasses(self._places, self._weights, self._width)

    @lazy
    def _strays(self) -> PairMasses | None:
        return None if self._cells.strays is None else self._pairs_of(self._cells.strays)

    @lazy
    def _pairs(self) -> PairMasses:
        return self._pairs_of(slice(None))

    @lazy
    def _laplace(self) -> LaplaceMasses:
        return LaplaceMasses(*self._on_host(slice(None)), self._width)

    @lazy
    def _adaptive(self) -> AdaptiveMasses | None:
        """None unless there are enough Gaussians to a cell."""
        if self._kernel != "gaussian" or self._scales is None or len(self._places) < _FEWEST_FOR_SERIES:
            return None
        cells = AdaptiveMasses(*self._on_host(slice(None)), self._width * to_host(self._scales))
        return cells if _PAIRS_A_SERIES * cells.count <= len(self._places) else None

    def _pairs_of(self, rows: Array) -> PairMasses:
        scales = None if self._scales is None else to_host(self._scales[rows])
        return PairMasses(*self._on_host(rows), scales, self._width, self._kernel)

    def _on_host(self, rows: Array) -> tuple[np.ndarray, np.ndarray]:
        """The places of these kernels, and their shares of the mass."""
        places = self._places[rows]
        shares = (
            namespace(places).full(len(places), 1 / len(self._places)) if self._weights is None else self._weights[rows]
        )
        return to_host(places), to_host(shares)
