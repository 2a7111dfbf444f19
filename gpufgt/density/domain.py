"""Bounded and periodic axes, by the method of images.

The density on the domain is the sum of the free density over all mirror and periodic images of the
target. That folds the mass that spills out back in, so the integral stays one.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt.density.mixture import Mixture
from gpufgt.transform.logarithm import EXACT_PAIRS

MAX_IMAGES = 20_000
_REACH = 6.5  # bandwidths, at which a Gaussian is below 1e-9 of its peak
_FLAT_WIDTH = 1.4  # periods: a wrapped Gaussian this wide is constant to within 4e-17

_Map = tuple[int, float, float]
"""A sign, a pivot and an offset: mirror about the pivot if the sign is -1, then move."""


class Domain:
    """Where a density lives: for each axis, `low` and `high` (which may be infinite) and `periodic`."""

    def __init__(self, bounds: Any, period: Any, points: Array) -> None:
        dimensions = points.shape[1]
        self.low, self.high = _parse_bounds(bounds, dimensions)
        lengths = _parse_period(period, dimensions)
        self.periodic = np.isfinite(lengths)
        self.axes = np.flatnonzero(self.periodic | np.isfinite(self.low) | np.isfinite(self.high)).tolist()
        """The axes that are not free."""
        for axis in np.flatnonzero(self.periodic).tolist():
            if np.isinf([self.low[axis], self.high[axis]]).all():
                self.low[axis] = -lengths[axis] / 2 if float(points[:, axis].min()) < 0 else 0.0
                self.high[axis] = self.low[axis] + lengths[axis]
            elif not math.isclose(self.high[axis] - self.low[axis], lengths[axis], rel_tol=1e-9):
                raise ValueError(f"axis {axis} has a period, so its bounds must be None or one period apart")
        self.width = np.where(self.periodic, lengths, self.high - self.low)
        if self.axes and len(rows := namespace(points).flatnonzero(self._outside(points))):
            row = int(rows[0])
            raise ValueError(f"X must lie within bounds, but row {row} is {to_host(points[row])}")

    def fold(self, points: Array, *, reflect: bool = False) -> Array:
        """A copy with periodic axes wrapped into the domain, and with `reflect` the bounded ones mirrored."""
        xp = namespace(points)
        folded = points.copy()
        for axis in self.axes:
            low, high, width = float(self.low[axis]), float(self.high[axis]), float(self.width[axis])
            values = points[:, axis]
            if self.periodic[axis]:
                # The first remainder is exact, so large values such as timestamps lose nothing.
                moved = low + (xp.fmod(values, width) - math.fmod(low, width)) % width
                moved = xp.where(moved < high, moved, low)
                folded[:, axis] = xp.where((values >= low) & (values < high), values, moved)
            elif reflect and math.isinf(width):
                folded[:, axis] = low + abs(values - low) if math.isinf(high) else high - abs(high - values)
            elif reflect:
                folded[:, axis] = xp.clip(high - abs((values - low) % (2 * width) - width), low, high)
        return folded

    def limit_bandwidth(self, bandwidth: np.ndarray, kernel: str, widest_scale: float | None) -> np.ndarray:
        """A bandwidth that gives the same density with fewer images. Refuses one that needs too many."""
        if not self.axes:
            return bandwidth
        if kernel == "gaussian" and widest_scale is None:
            bandwidth = np.minimum(bandwidth, _FLAT_WIDTH * np.where(self.periodic, 1, 2) * self.width)
        if self.count_images(bandwidth * (widest_scale or 1), kernel) > MAX_IMAGES:
            raise ValueError(
                f"these bounds and periods need over {MAX_IMAGES} images of each point at this bandwidth; "
                "narrow the bandwidth, or leave some axes free"
            )
        return bandwidth

    def count_images(self, bandwidth: np.ndarray, kernel: str) -> float:
        """How many copies of the domain a kernel can reach."""
        reach = bandwidth[self.axes] * (_REACH if kernel == "gaussian" else 1)
        widths = self.width[self.axes]
        return math.prod(np.where(np.isinf(widths), 2, 1 + 2 * np.ceil(reach / widths)).tolist())

    def log_density(
        self, mixture: Mixture, targets: Array, rtol: float, *, gradient: bool = False, exclude: Array | None = None
    ) -> Array:
        """`mixture.log`, summed over images. Outside the bounds the log is -inf and its gradient zero."""
        if not self.axes:
            return mixture.log(targets, rtol, gradient=gradient, exclude=exclude)
        xp = mixture.device.xp
        # Of the tolerance, 0.7 goes to the terms, 0.2 to those summed roughly, and 0.1 to those dropped.
        rtol = 0.0 if len(targets) * len(mixture.points) <= EXACT_PAIRS else min(rtol, 0.1)
        dropped = max(0.1 * rtol, 1e-17)
        targets, outside = self.fold(targets), self._outside(targets)
        precise = partial(mixture.log, rtol=0.7 * rtol, gradient=gradient)
        result = precise(targets, exclude=exclude)
        table = result if gradient else result[:, None]

        gaussian = mixture.kernel == "gaussian"
        reach = math.sqrt(2 * math.log(4 * len(self.axes) / dropped)) if gaussian else 1.0
        maps = [self._maps(axis, reach * mixture.widest[axis]) for axis in self.axes]
        # Each image's equal part of the direct term, as the log of a share of the ceiling.
        shares = table[:, 0] - mixture.log_ceiling - sum(math.log(len(each) + 1) for each in maps)
        rooms = -2 * (shares + math.log(dropped)) if gaussian else xp.full(len(targets), 1 + 1e-9)
        passes = [(~outside, precise)]
        if gaussian and rtol > 0 and targets.shape[1] <= 3:
            # Images lie in the tails, where relative accuracy is dear. Dense rows do not need it.
            counts = xp.full(len(targets), 0.5)
            for rows, _, _ in self._images(mixture, maps, targets, xp.flatnonzero(~outside), rooms):
                counts[rows] += 1
            eps = max(1e-5 * rtol, 1e-12 if mixture.scales is None else 4e-9)  # the finest in linear time
            dense = table[:, 0] - xp.log(counts) >= mixture.log_peak + math.log(eps / (0.2 * rtol))
            passes = [
                (~outside & ~dense, precise),
                (~outside & dense, partial(mixture.rough_log, eps=eps, gradient=gradient)),
            ]

        for chosen, evaluate in passes:
            for rows, images, signs in self._images(mixture, maps, targets, xp.flatnonzero(chosen), rooms):
                part = evaluate(images, exclude=None if exclude is None else exclude[rows])
                table[rows] = _add_logs(table[rows], part.reshape(len(rows), -1), signs)
        table[:, 0] = xp.where(outside, -np.inf, table[:, 0])
        table[:, 1:] = xp.where(outside[:, None], 0.0, table[:, 1:])
        return result

    def _outside(self, points: Array) -> Array:
        outside = namespace(points).zeros(len(points), bool)
        for axis in self.axes:
            if not self.periodic[axis]:
                outside |= (points[:, axis] < float(self.low[axis])) | (points[:, axis] > float(self.high[axis]))
        return outside

    def _images(
        self, mixture: Mixture, maps: list[list[_Map]], targets: Array, rows: Array, rooms: Array
    ) -> Iterator[tuple[Array, Array, np.ndarray]]:
        """For each copy of the domain: the rows whose images there matter, those images, and the axes' signs.

        An image matters if its squared distance from the data's bounding box, in the widest bandwidths, is
        below the row's room. Rows in the tails have more room, and so keep their relative accuracy.
        """
        xp, widths = mixture.device.xp, mixture.widest
        columns = [mixture.points[:, axis] for axis in self.axes]
        extents = [(float(column.min()), float(column.max())) for column in columns]

        def branch(first: int, rows: Array, points: Array, room: Array, signs: np.ndarray) -> Iterator[Any]:
            for level in range(first, len(self.axes)):
                axis, (least, most) = self.axes[level], extents[level]
                for sign, pivot, offset in maps[level]:
                    moved = (points[:, axis] if sign > 0 else pivot - (points[:, axis] - pivot)) + offset
                    gaps = xp.maximum(xp.maximum(least - moved, moved - most), 0.0) / float(widths[axis])
                    left = room - gaps**2
                    if len(kept := xp.flatnonzero(left > 0)):
                        images, flipped = xp.take(points, kept, axis=0), signs.copy()
                        images[:, axis], flipped[axis] = moved[kept], sign
                        yield rows[kept], images, flipped
                        yield from branch(level + 1, rows[kept], images, left[kept], flipped)

        return branch(0, rows, xp.take(targets, rows, axis=0), rooms[rows], np.ones(len(widths)))

    def _maps(self, axis: int, reach: float) -> list[_Map]:
        """The images on one axis, for a kernel that reaches this far."""
        low, high, width = float(self.low[axis]), float(self.high[axis]), float(self.width[axis])
        if math.isinf(width):
            return [(-1, low if math.isinf(high) else high, 0.0)]
        # Past these copies, each point's terms are negligible beside its own nearest one.
        last = 1 + int(math.hypot(0.5 if self.periodic[axis] else 1, reach / width))
        return [
            (1, 0.0, side * copy * width)
            if self.periodic[axis] or copy % 2 == 0
            else (-1, edge, side * (copy - 1) * width)
            for copy in range(1, last + 1)
            for side, edge in ((-1, low), (1, high))
        ]


def _add_logs(first: Array, second: Array, signs: np.ndarray) -> Array:
    """Add two densities given as rows of a log and maybe its gradient. `signs` mirrors the second's."""
    xp = namespace(first)
    total = xp.logaddexp(first[:, :1], second[:, :1])
    if first.shape[1] == 1:
        return total
    finite = xp.maximum(total, -1e308)
    gradient = first[:, 1:] * xp.exp(first[:, :1] - finite)
    gradient += second[:, 1:] * xp.asarray(signs) * xp.exp(second[:, :1] - finite)
    return xp.concatenate([total, gradient], axis=1)


def _parse_bounds(bounds: Any, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.full(dimensions, -np.inf), np.full(dimensions, np.inf)
    if bounds is None:
        return low, high
    problem = f"bounds must hold a (low, high) pair or None for each of the {dimensions} axes, not {bounds!r}"
    if len(bounds) != dimensions:
        raise ValueError(problem)
    for axis, pair in enumerate(bounds):
        try:
            start, end = (None, None) if pair is None else pair
            low[axis], high[axis] = -np.inf if start is None else start, np.inf if end is None else end
        except (TypeError, ValueError):
            raise ValueError(problem) from None
        if not low[axis] < high[axis]:
            raise ValueError(f"bounds must have low < high, but axis {axis} has {pair}")
    return low, high


def _parse_period(period: Any, dimensions: int) -> np.ndarray:
    """The period of each axis, infinite where there is none."""
    if period is None:
        return np.full(dimensions, np.inf)
    lengths = [period] * dimensions if np.ndim(period) == 0 else period
    parsed = np.array([np.inf if length is None else length for length in lengths], dtype=np.float64)
    if parsed.shape != (dimensions,) or not (parsed > 0).all():
        raise ValueError(f"period must hold a positive number or None for each of the {dimensions} axes: {period!r}")
    return parsed
