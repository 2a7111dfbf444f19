"""The bandwidths that maximise a robust leave-one-out likelihood.

The plain likelihood has three faults. One outlier forces a wide kernel; here each density gains one point's worth of a
broad Cauchy density, which bounds what an outlier can cost. Ties send the bandwidth to zero; here they count only as
far as rounding explains them (see `ties`). And chance clumps in a small sample can favour a far too narrow kernel; here
that needs either strong evidence, or the agreement of the plug-in rule (see `isj`).
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._devices import Device
from gpufgt._plan.lattice import AXES
from gpufgt._points import ALL, Points
from gpufgt.density.domain import MAX_IMAGES, Domain
from gpufgt.density.isj import isj_bandwidths, normal_factor
from gpufgt.density.mixture import Mixture
from gpufgt.density.search import search_by_slopes, search_by_values
from gpufgt.density.ties import Column, DistinctRows, count_repeats, merge_rows, read_column, summarize
from gpufgt.density.weights import log_other_shares, normalize
from gpufgt.transform.tails.means import KernelMeans

_SEARCH_RTOL = 1e-4  # for each point; the errors mostly cancel in the mean likelihood, which is all that counts
_SLOPE_RTOL = 1.0  # a walk's bound on what it skips is far from tight, most of all in many dimensions
_FAINTEST_SHARE = 1e-100  # of the weight; fainter rows have no say
_SHARED_WEIGHT = 0.9  # what must be left of the weight, without their piles, for axes to be searched together
_SWEEPS = 3
_MOST_SEARCH_IMAGES = MAX_IMAGES / 100
_SETTLED = 1e-4  # a gain in the mean log-density that is not worth another pass
_CURVATURE = 0.15  # of the loss along the log of one bandwidth, for normal data in four to ten dimensions
_SCOUT_ROWS = 2000
_DOUBTFUL_FACTOR, _STRONG_EVIDENCE = 1.5, 8.0  # narrower than the plug-in rule; in the log-likelihood of all rows
_WIDEST_PLUG_IN = 1.08  # times the normal reference rule, which no density's best bandwidth passes by more


class _Spreads(Mixture):
    """A Gaussian mixture with weights that sum to one, which gives mean squared offsets in place of a gradient."""

    def __init__(self, points: Array, weights: Array, bandwidth: np.ndarray, device: Device) -> None:
        super().__init__(points, weights, bandwidth, device)
        self._means = KernelMeans(points, device.xp.log(weights), points[:, :0], bandwidth, device)

    def log(self, targets: Array, rtol: float, *, exclude: Array | None = None, **_: Any) -> Array:
        table = self._means.spreads(targets, rtol, exclude)
        table[:, 0] -= float(np.log(math.sqrt(2 * math.pi) * self.bandwidth).sum())
        return table


class _Likelihood:
    """Minus the mean log-density at the distinct rows. Each keeps only the `support` of its own mass.

    `points` and `floor`, the logs of the Cauchy density, are those of all rows. Only `axes` are scored by their cells.
    """

    def __init__(
        self,
        points: np.ndarray,
        columns: list[Column],
        distinct: DistinctRows,
        axes: list[int],
        floor: np.ndarray,
        domain: Domain,
        device: Device,
    ) -> None:
        points, supported, self.worth = points[distinct.rows], distinct.support > 0, distinct.worth
        self._sources = device.asarray(np.concatenate([points, points[supported]]))
        self._weights = device.asarray(np.append(distinct.masses - distinct.support, distinct.support[supported]))
        self._votes, self._own = device.asarray(distinct.masses), device.xp.arange(len(points))
        self._floor = device.asarray(floor[distinct.rows] - math.log(self.worth + 1))
        self._log_rest = log_other_shares(self._weights)[: len(points)]
        cells = {axis: columns[axis].cells[columns[axis].ranks[distinct.rows]] for axis in axes}
        self._cells = {axis: device.asarray(each) for axis, each in cells.items() if each.any()}
        self._domain, self._device = domain, device

    def __call__(self, bandwidth: np.ndarray) -> float:
        mixture = Mixture(self._sources, self._weights, bandwidth, self._device)
        logs = self._domain.log_density(mixture, self._sources[: len(self._own)], _SEARCH_RTOL, exclude=self._own)
        return -float((self._votes * self._device.xp.logaddexp(self._scores(logs, bandwidth), self._floor)).sum())

    def with_slopes(self, bandwidth: np.ndarray, rows: slice) -> tuple[float, np.ndarray]:
        """The loss at some of the rows, and its derivatives by the logs of the bandwidths."""
        xp, own = self._device.xp, self._own[rows]
        targets, votes = self._sources.take(own, axis=0), normalize(self._votes[rows])
        mixture = _Spreads(self._sources, self._weights, bandwidth, self._device)
        table = self._domain.log_density(mixture, targets, _SLOPE_RTOL, gradient=True, exclude=own, odd=False)
        scores, slopes = self._scores(table[:, 0], bandwidth, rows), table[:, 1:] - 1
        for axis, cells in self._cells.items():
            wider, narrower = (
                _log_lattice_mass(cells[rows] / bandwidth[axis] * math.exp(step)) for step in (-0.02, 0.02)
            )
            slopes[:, axis] -= (wider - narrower) / 0.04
        totals = xp.logaddexp(scores, self._floor[rows])
        slopes *= (votes * xp.exp(scores - totals))[:, None]
        return -float((votes * totals).sum()), -to_host(slopes.sum(axis=0))

    def best(self, start: np.ndarray, directions: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """The best bandwidth near `start`. Each row of `directions` marks axes that share a factor within `limits`."""

        def bandwidth_at(factors: np.ndarray) -> np.ndarray:
            return start * np.exp(np.log(factors) @ directions)

        def with_slopes(rows: slice, factors: np.ndarray) -> tuple[float, np.ndarray]:
            value, slopes = self.with_slopes(bandwidth_at(factors), rows)
            return value, directions @ slopes

        # Up to three dimensions a pass without slopes is near-linear. Above that, slopes come almost free.
        factors, count, curvature = np.ones(len(limits)), len(self._own), _CURVATURE * directions[0].sum()
        if len(start) <= AXES:
            return bandwidth_at(search_by_values(lambda each: self(bandwidth_at(each)), factors, limits))
        if count > 2 * _SCOUT_ROWS:  # A few rows, scored against all, do most of the way.
            scouts = partial(with_slopes, slice(None, None, count // _SCOUT_ROWS))
            factors = search_by_slopes(scouts, factors, limits, _SETTLED, curvature)
        return bandwidth_at(search_by_slopes(partial(with_slopes, ALL), factors, limits, _SETTLED, curvature))

    def unless_by_chance(
        self, best: np.ndarray, reference: np.ndarray, plug_in: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """`best`, but with the plug-in rule's bandwidths where they are far wider and the likelihood hardly minds."""
        widest = _WIDEST_PLUG_IN * reference
        if (widest <= _DOUBTFUL_FACTOR * best).all():
            return best
        wider = np.minimum(plug_in(), widest)
        wider = np.where(wider > _DOUBTFUL_FACTOR * best, wider, best)
        return wider if (wider > best).any() and (self(wider) - self(best)) * self.worth < _STRONG_EVIDENCE else best

    def _scores(self, logs: Array, bandwidth: np.ndarray, rows: slice = ALL) -> Array:
        lattice = sum(_log_lattice_mass(cells[rows] / bandwidth[axis]) for axis, cells in self._cells.items())
        return logs - self._log_rest[rows] - lattice


def likeliest_bandwidths(
    points: np.ndarray, weights: np.ndarray, domain: Domain, device: Device, constant_widths: Any
) -> np.ndarray:
    """(d,), for points on the host. Axes that do not vary get `constant_widths`."""
    plug_in = cache(partial(isj_bandwidths, points, weights, domain))
    points, weights, repeats, columns = _read(points, weights)
    varies = np.array([len(column.values) > 1 for column in columns])
    if not varies.any():
        return np.ones(len(columns)) * constant_widths
    middle, spread, cell = np.array([summarize(column, weights) for column in columns]).T
    spread = np.where(varies, spread, constant_widths)

    widest = np.minimum(4 * spread, domain.width / 2)
    for _ in range(2):
        if domain.count_images(widest, "gaussian") > _MOST_SEARCH_IMAGES:
            widest = np.minimum(widest, domain.width / (4 if (widest > domain.width / 4).any() else 7))
    # Under half a cell, the density would ripple with the lattice.
    limits = np.stack([np.minimum(np.maximum(cell / 2, 1e-12 * spread), widest / 2), widest], axis=1)

    searches, bandwidth = [], spread.copy()
    for axes, credited in _groups(columns, weights, varies):
        distinct = merge_rows(columns, credited, repeats, max(axes, key=lambda axis: len(columns[axis].values)))
        scotts_factor = distinct.worth ** (-1 / (varies.sum() + 4))
        bandwidth[axes] *= scotts_factor
        # A cap cuts the data off, and the kernels would shrink to follow that edge, which its pile hides anyway.
        # So the search reflects there. Between two caps the data may then look flat, and Scott's rule sets a limit.
        caps = {axis: ends for axis in axes if np.isfinite(ends := columns[axis].caps()).any()}
        for axis in caps:
            deviation = math.sqrt(np.cov(points[distinct.rows, axis], aweights=distinct.masses, ddof=0))
            limits[axis, 1] = np.clip(1.5 * deviation * scotts_factor, 2 * limits[axis, 0], limits[axis, 1])
        capped = domain.narrowed(caps)
        affordable = capped.count_images(limits[:, 1], "gaussian") <= _MOST_SEARCH_IMAGES
        searches.append((axes, distinct, capped if affordable else domain))
    bandwidth = np.clip(bandwidth, *limits.T)
    domain.limit_bandwidth(bandwidth, "gaussian", None)

    # Along a constant axis the Cauchy density takes the kernel's own peak, so that the axis cancels.
    floor = _log_cauchy(points, middle, spread, np.where(varies, math.pi * spread, math.sqrt(2 * math.pi) * bandwidth))
    losses = [
        (axes, _Likelihood(points, columns, rows, axes, floor, capped, device)) for axes, rows, capped in searches
    ]
    for _ in range(_SWEEPS):
        before = bandwidth
        for axes, loss in losses:
            bandwidth = loss.best(bandwidth, np.eye(len(columns))[axes], limits[axes] / bandwidth[axes, None])
            bandwidth = np.clip(bandwidth, *limits.T)  # against rounding
        if len(searches) == 1 or abs(np.log(bandwidth / before)).max() < math.log(2):
            break
    for axes, loss in losses:
        reference = np.zeros(len(columns))
        reference[axes] = np.minimum(spread * normal_factor(loss.worth, varies.sum()), limits[:, 1] / _WIDEST_PLUG_IN)[
            axes
        ]
        bandwidth = loss.unless_by_chance(bandwidth, reference, plug_in)
    return np.where(varies, bandwidth, np.minimum(constant_widths, widest))


def likeliest_factor(
    points: np.ndarray, weights: np.ndarray, cholesky: np.ndarray, device: Device, plug_in: Callable[[], float]
) -> float:
    """The factor on a kernel whose covariance is `cholesky @ cholesky.T`. `plug_in` gives the other rule's."""
    from scipy.linalg import solve_triangular

    points, weights, repeats, columns = _read(points, weights)
    widths, deviations, axes = cholesky.diagonal(), np.hypot.reduce(cholesky, axis=1), list(range(len(columns)))
    middle, from_quartiles, cell = np.array([summarize(column, weights) for column in columns]).T
    spread = from_quartiles + (from_quartiles == 0) * deviations
    credited = weights * np.prod([column.credit[column.ranks] for column in columns], axis=0)
    if np.count_nonzero(credited) < 2:  # Every row lies in some pile.
        credited = weights
    distinct = merge_rows(columns, credited, repeats, max(axes, key=lambda axis: len(columns[axis].values)))
    reference = math.exp(np.log(spread / deviations).mean()) * normal_factor(distinct.worth, len(axes))
    if len(distinct.rows) < 2:
        return reference

    # Shearing makes the kernel's axes those of the coordinates, and changes no volume.
    sheared = solve_triangular(cholesky / widths, (points - middle).T, lower=True).T
    floor, domain = _log_cauchy(points, middle, spread, math.pi * spread), Domain(None, None, Points(sheared))
    loss = _Likelihood(sheared, columns, distinct, axes, floor, domain, device)
    least = min(max(float((cell / 2 / deviations).min()), 1e-12 * reference), 2.0)
    start = float(np.clip(reference, least, 4.0))
    best = loss.best(start * widths, np.ones((1, len(axes))), np.array([[least, 4.0]]) / start)
    return float(loss.unless_by_chance(best, reference * widths, lambda: plug_in() * widths)[0] / widths[0])


def _read(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, list[Column]]:
    """The rows that have a say, their shares of the weight, their repeats, and the ties on each axis."""
    shares = normalize(weights)
    present = shares > _FAINTEST_SHARE
    points, repeats, shares = points[present], count_repeats(weights[present]), shares[present]
    return points, shares, repeats, [read_column(column, shares, repeats) for column in points.T]


def _log_cauchy(points: np.ndarray, middle: np.ndarray, spread: np.ndarray, peak_widths: np.ndarray) -> np.ndarray:
    return -2 * np.log(np.hypot(1, (points - middle) / spread)).sum(axis=1) - np.log(peak_widths).sum()


def _groups(columns: list[Column], weights: np.ndarray, varies: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """Axes to search together, and the rows' weights without the piles on those axes.

    A row in a pile on one axis still tells about the others, so an axis with large piles is searched by itself.
    """
    shared: list[int] = []
    groups, left = [], weights
    for axis in np.flatnonzero(varies).tolist():
        credit = columns[axis].credit[columns[axis].ranks]
        if (left * credit).sum() >= _SHARED_WEIGHT:
            shared, left = [*shared, axis], left * credit
        else:
            groups.append(([axis], weights * credit))
    return [(shared, left), *groups] if shared else groups


def _log_lattice_mass(steps: Array) -> Array:
    """The log of a Gaussian's sum over a lattice with these steps, in bandwidths, times the step. It is 0 for no step.

    Dividing by it makes a tied value's score the probability of its cell, which no narrow kernel can inflate.
    """
    xp = namespace(steps)
    fine, coarse = xp.clip(steps, 0.1, 2.5), xp.clip(steps, 2.5, 1e100)
    # The sum and its Fourier series, of which two terms each are within 1e-5.
    by_terms = xp.log(coarse / math.sqrt(2 * math.pi)) + xp.log1p(2 * xp.exp(-0.5 * coarse**2))
    return xp.where(steps > 2.5, by_terms, xp.log1p(2 * xp.exp(-2 * (math.pi / fine) ** 2)))
