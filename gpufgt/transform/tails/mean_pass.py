"""Kernel-weighted means from one plain transform of all columns, and the tolerance that it reaches at each target."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.core.sources import checked_extremes
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.scales import FINEST_PLAIN_EPS
from gpufgt.transform.tails.tree import Tree

_SHORTEST_TOOTH = 40.0  # in bandwidths; a target lies a quarter of it from any jump, where the kernel is 2e-22
_LARGE_VALUE = 100.0  # a column that holds any gets a bound of its own
_OUTLYING_VALUE, _MOST_OUTLIERS = 1e5, 256


@cache
def factor_pairs(dimensions: int, columns: int, linear: bool) -> np.ndarray:
    """The pairs of factors, numbered in (1, u, columns), whose means are wanted: y, and then u, y u and u u'."""
    axes, values = range(1, 1 + dimensions), range(1 + dimensions, 1 + dimensions + columns)
    pairs = [(0, value) for value in values]
    if linear:
        pairs += [(value, axis) for value in (0, *values) for axis in axes]
        pairs += [(axis, other) for axis in axes for other in axes if other >= axis]
    return np.array(pairs, np.int64).reshape(-1, 2)


class _Teeth(NamedTuple):
    """Bounded stand-ins for one coordinate. Around any target, one of them is the coordinate less a constant."""

    half: float
    """Their largest size."""
    centre: float | None
    """Where the data is short enough for one: what it is measured from. Otherwise there are two saws."""

    def at(self, coordinates: Array, device: Device) -> list[Array]:
        if self.centre is not None:
            return [coordinates - self.centre]
        xp = device.xp
        saw = coordinates - 2 * self.half * xp.rint(coordinates / (2 * self.half))  # exact, for a power of two
        return [saw, saw - xp.copysign(self.half, saw)]


class MeanPass:
    """Takes float64 sources (n, d <= 3), heights (n,) of which the largest is 1, and columns (n, k) on `device`."""

    def __init__(self, sources: Array, heights: Array, columns: Array, bandwidth: np.ndarray, device: Device) -> None:
        self._sources, self._heights, self._columns = sources, heights, columns
        self.bandwidth, self.device, self._mean_height = bandwidth, device, float(heights.mean())
        self._last_plain: dict[tuple[float, bool], PlainSum] = {}

        # The transform errs in proportion to its largest values, so a few outliers are summed apart, and exactly.
        xp, sizes = device.xp, abs(checked_extremes(columns, "columns")).max(axis=0)
        self._bulk, self._outliers = columns, None
        if sizes.max() > _OUTLYING_VALUE:
            rows = xp.flatnonzero((abs(columns) > _OUTLYING_VALUE).any(axis=1))
            if len(rows) > _MOST_OUTLIERS:
                rows = rows[xp.argsort(abs(columns[rows]).max(axis=1))[-_MOST_OUTLIERS:]]
            self._bulk = columns.copy()
            self._bulk[rows] = 0.0
            self._outliers = Tree(sources[rows], heights[rows, None] * columns[rows], bandwidth, device)
            sizes = to_host(abs(self._bulk).max(axis=0))
        covering = xp.ones(len(sources))
        for column in np.flatnonzero(sizes <= _LARGE_VALUE).tolist():
            xp.maximum(covering, abs(self._bulk[:, column]), out=covering)
        self._peak = self._bound(covering)
        """At least P, for the heights and for every column but those in `_large_peaks`."""
        large = np.flatnonzero(sizes > _LARGE_VALUE).tolist()
        self._large_peaks = {column: self._bound(abs(self._bulk[:, column])) for column in large}

    @np.errstate(over="ignore", invalid="ignore")  # in rows so far out that they reach nothing
    def evaluate(self, targets: Array, aim: float, linear: bool, exclude: Array | None) -> tuple[Array, Array]:
        """The log of the heights' sum and the means of `factor_pairs`, (m, 1 + p), and each row's tolerance (m,)."""
        xp, columns, widths = self.device.xp, 1 + self._columns.shape[1], self.bandwidth.tolist()
        # The pass should reach its aim at a target with an average source on top of it, or left out from there.
        least = 0.5 * (1.0 if exclude is None else 0.1) * self._mean_height
        eps = max(aim * least / max([self._peak, *self._large_peaks.values()]), FINEST_PLAIN_EPS)
        found = self._plain(eps, linear).evaluate(targets, gradient=linear)
        if self._outliers is not None:
            found[:, 1:columns] += self._outliers.gauss_sums(targets, 0.0, gradient=linear)
        sums = [found[:, column, 0] if linear else found[:, column] for column in range(columns)]
        reach: Array = 1.0
        if linear:
            sums += [
                found[:, column, 1 + axis] * width for column in range(columns) for axis, width in enumerate(widths)
            ]
            squares, reach = self._square_sums(targets, found[:, columns:, 1:], sums[columns : columns + len(widths)])
            sums += squares
        table = xp.stack(sums)
        if exclude is not None:
            table -= self._own_terms(targets, exclude, linear)

        error = eps * self._peak
        found_any = table[0] > 2 * error
        totals = xp.where(found_any, table[0], 1.0 + error)
        table[1:] /= totals
        table[0] = xp.log(totals)
        errors = error * reach
        for column, peak in self._large_peaks.items():
            errors = xp.maximum(errors, error + eps * peak / (1 + abs(table[1 + column])))
        return table.T, xp.where(found_any, errors / (totals - error), np.inf)

    def _bound(self, sizes: Array) -> float:
        return peak_bound(self._sources, sizes * self._heights, self.bandwidth, self.device)

    @lazy
    def _teeth(self) -> list[_Teeth]:
        """Second moments need the coordinates as a column, and the transform errs in proportion to its size."""
        teeth = []
        for low, high, width in zip(
            *checked_extremes(self._sources, "sources").tolist(), self.bandwidth.tolist(), strict=True
        ):
            tooth = 2.0 ** math.ceil(math.log2(_SHORTEST_TOOTH * width))
            short = high - low <= tooth
            teeth.append(_Teeth((high - low) / 2 or width, low / 2 + high / 2) if short else _Teeth(tooth / 2, None))
        return teeth

    def _plain(self, eps: float, with_teeth: bool) -> PlainSum:
        if (kept := self._last_plain.get((eps, with_teeth))) is None:
            columns = [1.0, *self._bulk.T]
            for teeth, coordinates in zip(self._teeth if with_teeth else [], self._sources.T, strict=False):
                columns += [tooth / teeth.half for tooth in teeth.at(coordinates, self.device)]
            weights = self.device.xp.empty((len(self._sources), len(columns)))
            for number, column in enumerate(columns):
                self.device.xp.multiply(self._heights, column, out=weights[:, number])
            kept = PlainSum(self._sources, weights, self.bandwidth, eps, "auto", self.device)
            self._last_plain = {(eps, with_teeth): kept}
        return kept

    def _square_sums(self, targets: Array, slopes: Array, offset_sums: list[Array]) -> tuple[list[Array], Array]:
        """The sums of u_a u_b for a <= b, from the teeth's slopes, and the factor by which their error is larger."""
        xp, widths = self.device.xp, self.bandwidth.tolist()
        squares, reach, first = [], xp.ones(len(targets)), 0
        for axis, teeth in enumerate(self._teeth):
            here, *shifted = teeth.at(targets[:, axis], self.device)
            pulls = slopes[:, first, axis:]
            if shifted:
                near_jump = abs(here) > teeth.half / 2
                here = xp.where(near_jump, shifted[0], here)
                pulls = xp.where(near_jump[:, None], slopes[:, first + 1, axis:], pulls)
            first += 1 + len(shifted)
            here, half = here / widths[axis], teeth.half / widths[axis]
            for other in range(axis, len(widths)):
                squares.append(pulls[:, other - axis] * widths[other] * half - here * offset_sums[other])
            reach = xp.maximum(reach, half + abs(here))
        return squares, reach

    def _own_terms(self, targets: Array, rows: Array, linear: bool) -> Array:
        """What source `rows[i]` adds to each sum of the fast pass at target i."""
        xp, widths = self.device.xp, self.bandwidth.tolist()
        offsets = [(self._sources[:, axis][rows] - targets[:, axis]) / width for axis, width in enumerate(widths)]
        terms = self._heights[rows] * xp.exp(-0.5 * sum(offset**2 for offset in offsets))
        factors = [1.0, *offsets, *self._columns.take(rows, axis=0).T]
        products = factor_pairs(len(widths), self._columns.shape[1], linear).tolist()
        return xp.stack([terms, *(terms * factors[first] * factors[second] for first, second in products)])
