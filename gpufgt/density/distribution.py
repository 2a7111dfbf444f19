"""`cdf` and `ppf` on the user's own values: any shape, long integers and times, periods and signed weights."""

from typing import Any

import numpy as np

from gpufgt._arrays import as_array, to_host
from gpufgt._origins import block_sides, by_block, long_axes
from gpufgt._points import ALL, Axes, Points, exact_array, split_points, write_points
from gpufgt.density.cumulative import Cumulative
from gpufgt.density.limits import one_axis
from gpufgt.density.terms import Terms
from gpufgt.density.weights import refuse_signed, signed_parts


class Distribution:
    """Of a density of one dimension. It keeps its work on the samples. Use it in the scope of their device."""

    def __init__(self, terms: Terms, subject: str) -> None:
        if terms.dimensions != 1:
            raise ValueError(f"{subject} needs a density of one dimension, not {terms.dimensions}; take a marginal")
        terms.require_volume(subject)
        self._terms = terms
        self._latest: dict[bytes, list[tuple[float, Cumulative]]] = {}

    def cdf(self, x: Any, rtol: float) -> np.ndarray:
        """The mass below each of `x`."""
        domain, (given, shape) = self._terms.domain, _read_places(x, self._terms.samples.axes)
        points, values = given, given.values[:, 0]
        if domain.periodic[0]:
            # The end of the window stays where it is, or the whole turn would count as none.
            stays = np.isinf(values) | (given.around(np.zeros(1) + domain.anchor)[:, 0] == domain.high)
            points = domain.wrap(given._replace(values=np.where(stays, 0.0, values)[:, None]))
            points.values[stays, 0] = np.where(values[stays] == -np.inf, -np.inf, np.inf)
        masses = np.empty(len(values))
        for origin, rows in self._blocks(points):
            masses[rows] = self.between(-np.inf, points.around(origin, rows)[:, 0], rtol, origin)
        return masses.reshape(shape)

    def between(self, lows: Any, highs: np.ndarray, rtol: float, origin: np.ndarray) -> np.ndarray:
        """The mass in intervals (m,) that are measured from `origin` (1,)."""
        return sum(total * part.mass(lows, highs, rtol) for total, part in self._parts(origin))  # type: ignore[return-value]

    def ppf(self, q: Any, rtol: float) -> np.ndarray:
        """The places below which the shares `q` of the mass lie, in the type of the data."""
        samples, anchor = self._terms.samples, self._terms.domain.anchor
        refuse_signed(self._terms.signed, "ppf")
        shares = read_shares(q, "q")
        flat, origin = shares.ravel(), samples.middle()
        offsets, origins = self._parts(origin)[0][1].quantiles(flat, rtol)[:, None], np.zeros((shares.size, 1))
        long = (True,) if samples.long or np.any(abs(anchor) > 2**53) else None
        if (long or samples.axes.kinds) and not np.isfinite(offsets).all():
            raise ValueError("q must lie strictly between 0 and 1 here: the tails never end, and times or integers do")
        if samples.long:  # Far from the middle those places are rounded, so each block seeks its own again.
            for start, rows in self._blocks(Points(origin + offsets)):
                offsets[rows, 0], origins[rows] = self._parts(start)[0][1].quantiles(flat[rows], rtol), start
        return write_points(offsets, origins + anchor, samples.axes, long).reshape(shares.shape)

    def _blocks(self, points: Points) -> list[tuple[np.ndarray, Any]]:
        """Origins near enough to keep whole numbers exact, and the rows of `points` that each serves."""
        if not (long := long_axes(self._terms.samples, points)).any():
            return [(np.zeros(1), ALL)]
        finite = np.where(np.isinf(points.values), self._terms.samples.middle(), points.values)
        return by_block(Points(finite), block_sides(long, self._terms.widths, 0.0))

    def _parts(self, origin: np.ndarray) -> list[tuple[float, Cumulative]]:
        """The positive and any negative weights, each with its total. Only the latest origin's are kept."""
        if (parts := self._latest.get(key := origin.tobytes())) is None:
            terms = self._terms
            split = signed_parts(terms.weights) if terms.signed else [(1.0, terms.weights)]
            parts = [(total, Cumulative(terms._replace(weights=sizes), origin)) for total, sizes in split]
            self._latest = {key: parts}
        return parts


def read_shares(value: Any, name: str) -> np.ndarray:
    """Shares of the mass, of any shape, as float64 on the host."""
    shares = to_host(as_array(value, name)).astype(np.float64)
    if not (valid := (shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"{name} must lie between 0 and 1, but entry {valid.argmin()} is {shares[~valid][0]}")
    return shares


def _read_places(value: Any, axes: Axes) -> tuple[Points, tuple[int, ...]]:
    """Values of any shape as float64 rows (m, 1) on the host, and that shape."""
    array = to_host(exact_array(value, "x"))
    points = split_points(array.ravel(), "x", one_axis(axes, 0))
    values = as_array(points.values, "x").astype(np.float64, copy=False).reshape(-1, 1)
    if (missing := np.isnan(values)).any():
        raise ValueError(f"x must not hold NaN, but entry {missing.argmax()} does")
    return points._replace(values=values), array.shape
