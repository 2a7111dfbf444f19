"""Bounded and periodic axes, by the method of images.

The density on the domain is the sum of the free density over all mirror and periodic images of the
target. That folds the mass that spills out back in, so the integral stays one.
"""

import math
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._layouts.tails import UNNOTICED
from gpufgt._points import Points
from gpufgt._stored import stored
from gpufgt.density.limits import read_bounds, read_periods
from gpufgt.density.mixture import Mixture, is_round_gaussian
from gpufgt.density.profiles import PROFILES
from gpufgt.density.spaces import EUCLIDEAN, Norm, Space
from gpufgt.transform.tails.logarithm import working_rtol
from gpufgt.transform.tails.small_card import add_logs

MAX_IMAGES = 20_000
_FAINT_LOG = -21.125  # under 1e-9 of its peak, which a Gaussian is at 6.5 bandwidths
_FLAT_WIDTH = 1.4  # periods: a wrapped Gaussian this wide is constant to within 4e-17

_Map = tuple[int, float, float]
"""A sign, a pivot and an offset: mirror about the pivot if the sign is -1, then move."""


@stored("domain", "low high width periodic axes residues anchor")
class Domain:
    """Where a density lives: for each axis, `low` and `high` (which may be infinite) and `periodic`."""

    residues: Array = (0.0, 0.0)
    """What float64 leaves over of `low` and of `high`, where they are long integers."""
    anchor: Array = 0.0
    """Where each periodic axis is measured from. It is zero unless the bounds of its window are long integers."""

    def __init__(self, bounds: Any, period: Any, points: Points) -> None:
        dimensions = points.values.shape[1]
        (self.low, self.high), residues = read_bounds(bounds, points.axes, dimensions)
        lengths = read_periods(period, points.axes, dimensions)
        self.periodic = np.isfinite(lengths)
        self.axes = np.flatnonzero(self.periodic | np.isfinite(self.low) | np.isfinite(self.high)).tolist()
        """The axes that are not free."""
        self.width = self.high - self.low
        if residues is not None:
            self.width += residues[1] - residues[0]
            self.anchor = np.where(self.periodic & np.isfinite(self.low), self.low, 0.0)
            self.low, self.high = np.stack([self.low, self.high]) - self.anchor + residues * self.periodic
            self.residues = residues * ~self.periodic
        for axis in np.flatnonzero(self.periodic).tolist():
            if np.isinf([self.low[axis], self.high[axis]]).all():
                self.low[axis] = -lengths[axis] / 2 if float(points.values[:, axis].min()) < 0 else 0.0
                self.high[axis] = self.low[axis] + lengths[axis]
            elif not math.isclose(self.width[axis], lengths[axis], rel_tol=1e-9):
                raise ValueError(f"axis {axis} has a period, so its bounds must be None or one period apart")
            self.width[axis] = lengths[axis]
        if self.axes:
            self._require_inside(points)

    def around(self, origin: np.ndarray) -> "Domain":
        """The same domain, measured from `origin` (d,), which is zero on periodic axes."""
        if not self.axes:
            return self
        moved = copy(self)
        moved.low, moved.high = self.low - origin + self.residues[0], self.high - origin + self.residues[1]
        return moved

    def select(self, kept: list[int]) -> "Domain":
        """The domain of some of the axes."""
        part = copy(self)
        for name in ("low", "high", "width", "periodic", "anchor"):
            setattr(part, name, np.broadcast_to(getattr(self, name), len(self.low))[kept])
        part.residues = self.residues if np.ndim(self.residues) == 1 else self.residues[:, kept]
        part.axes = [place for place, axis in enumerate(kept) if axis in self.axes]
        return part

    def images(self, axis: int, values: np.ndarray, reach: float) -> np.ndarray:
        """(copies, m): `values` along one axis, then those of their images that a kernel can reach."""
        maps = self._maps(axis, reach) if axis in self.axes else []
        return np.stack([values, *(_image(values, *each) for each in maps)])

    def narrowed(self, limits: dict[int, tuple[float, float]]) -> "Domain":
        """The domain with further bounds on some axes. Periodic axes stay as they are."""
        narrow = copy(self)
        narrow.low, narrow.high, narrow.width = self.low.copy(), self.high.copy(), self.width.copy()
        for axis, (low, high) in limits.items():
            if not self.periodic[axis] and (low > self.low[axis] or high < self.high[axis]):
                narrow.low[axis], narrow.high[axis] = max(low, self.low[axis]), min(high, self.high[axis])
                narrow.width[axis], narrow.axes = narrow.high[axis] - narrow.low[axis], sorted({*narrow.axes, axis})
        return narrow

    def wrap(self, points: Points) -> Points:
        """float64 points with their periodic axes wrapped into the domain, where they need no residues."""
        if not (self.axes and self.periodic.any()):
            return points
        values, residues = points.values, points.residues
        if points.long or np.any(self.anchor):
            xp, values, anchor = namespace(values), values.copy(), np.broadcast_to(self.anchor, len(self.low))
            for axis in np.flatnonzero(self.periodic).tolist():
                width = float(self.width[axis])
                values[:, axis] = xp.fmod(values[:, axis], width) - math.fmod(anchor[axis], width)
                values[:, axis] += 0.0 if residues is None else residues[:, axis]
        long = tuple((~self.periodic & points.long).tolist()) if points.long else ()
        if not any(long):
            return Points(self.fold(values), axes=points.axes)
        return Points(self.fold(values), residues * xp.asarray(~self.periodic), long, points.axes)

    def fold(self, points: Array, *, reflect: bool = False) -> Array:
        """A copy with periodic axes wrapped into the domain, and with `reflect` the bounded ones mirrored."""
        xp = namespace(points)
        folded = points.copy()
        for axis in self.axes:
            low, high, width = float(self.low[axis]), float(self.high[axis]), float(self.width[axis])
            values = points[:, axis]
            if self.periodic[axis]:
                # The first remainder is exact, so large values such as timestamps lose nothing.
                rows = xp.flatnonzero((values < low) | (values >= high))
                moved = low + (xp.fmod(values[rows], width) - math.fmod(low, width)) % width
                folded[rows, axis] = xp.where(moved < high, moved, low)
            elif reflect and math.isinf(width):
                folded[:, axis] = low + abs(values - low) if math.isinf(high) else high - abs(high - values)
            elif reflect:
                folded[:, axis] = xp.clip(high - abs((values - low) % (2 * width) - width), low, high)
        return folded

    def limit_bandwidth(
        self, bandwidth: np.ndarray, kernel: str, widest_scale: float | None, space: Space = EUCLIDEAN
    ) -> np.ndarray:
        """A bandwidth that gives the same density with fewer images. Refuses one that needs too many."""
        if not self.axes:
            return bandwidth
        if is_round_gaussian(kernel, space) and widest_scale is None:
            bandwidth = np.minimum(bandwidth, _FLAT_WIDTH * np.where(self.periodic, 1, 2) * self.width)
        if self.count_images(bandwidth * (widest_scale or 1), kernel) > MAX_IMAGES:
            raise ValueError(
                f"these bounds and periods need over {MAX_IMAGES} images of each point at this bandwidth; "
                "narrow the bandwidth, or leave some axes free"
            )
        return bandwidth

    def count_images(self, bandwidth: np.ndarray, kernel: str) -> float:
        """How many copies of the domain a kernel can reach."""
        return self._count_within(bandwidth * PROFILES[kernel].reach(_FAINT_LOG))

    def log_density(
        self,
        mixture: Mixture,
        targets: Array,
        rtol: float,
        *,
        gradient: bool = False,
        exclude: Array | None = None,
        odd: bool = True,
    ) -> Array:
        """`mixture.log`, summed over images. Outside the bounds the log is -inf and its gradient zero.

        Without `odd`, the columns after the log keep their sign in a mirror, as mean squared offsets do.
        """
        if not self.axes:
            return mixture.log(targets, rtol, gradient=gradient, exclude=exclude)
        xp = mixture.device.xp
        # Each term errs by 0.7 rtol of itself. The images' floors add 0.2 rtol, and the images left out 0.1 rtol.
        rtol = working_rtol(rtol, len(targets) * len(mixture.points))
        evaluate = partial(mixture.log, rtol=0.7 * rtol, gradient=gradient)
        targets, outside = self.fold(targets), self._outside(targets)
        result = evaluate(targets, exclude=exclude)
        table = result if gradient else result[:, None]

        dropped = max(0.1 * rtol, UNNOTICED)
        maps, rooms = self._search(mixture, xp.where(outside, mixture.log_ceiling, table[:, 0]), dropped)
        images = partial(self._images, mixture, maps, targets, xp.flatnonzero(~outside), rooms)
        floors = None
        if is_round_gaussian(mixture.kernel, mixture.space) and rtol > 0:
            # Images lie in the tails, where relative accuracy is dear, but they only add to the target's own term.
            counts = xp.zeros(len(targets))
            for rows, _, _ in images():
                counts[rows] += 1
            floors = table[:, 0] + xp.log(0.2 / 0.7 / xp.maximum(counts, 1.0))

        for rows, places, signs in images():
            own, floor = (None if each is None else each[rows] for each in (exclude, floors))
            part = evaluate(places, exclude=own, floor=floor)
            if gradient and odd:
                part[:, 1:] *= xp.asarray(signs)
            table[rows] = add_logs(table[rows], part.reshape(len(rows), -1))
        table[:, 0] = xp.where(outside, -np.inf, table[:, 0])
        table[:, 1:] = xp.where(outside[:, None], 0.0, table[:, 1:])
        return result

    def _search(self, mixture: Mixture, logs: Array, dropped: float) -> tuple[list[list[_Map]], Array]:
        """The images to try on each axis, and for each row the squared radius within which one matters.

        All the images beyond that radius add less than the share `dropped` to the direct terms, which are `logs`.
        """
        profile, shares = PROFILES[mixture.kernel], logs - mixture.log_ceiling + math.log(dropped)
        if profile.compact:
            maps = [self._maps(axis, mixture.widest[axis]) for axis in self.axes]
            return maps, mixture.device.xp.full(len(logs), 1 + 1e-9)
        if is_round_gaussian(mixture.kernel, mixture.space):
            # This kernel is a product over the axes. So on each axis a source's images beyond a fixed reach are
            # negligible beside its nearest image, however far from the data the target lies.
            reach = profile.reach(math.log(dropped / (4 * len(self.axes))))
            maps = [self._maps(axis, reach * mixture.widest[axis]) for axis in self.axes]
            return maps, -2 * (shares - sum(math.log(len(each) + 1) for each in maps))
        radii = profile.reach(shares - math.log(50 * MAX_IMAGES))
        reaches = mixture.widest * float(radii.max())
        if self._count_within(reaches) > 50 * MAX_IMAGES:
            raise ValueError(
                f"row {int(radii.argmax())} is so far from the data that this kernel needs over {50 * MAX_IMAGES} "
                "images of it; use a compact kernel, or the Gaussian with the Euclidean metric"
            )
        return [self._maps(axis, reaches[axis]) for axis in self.axes], radii**2

    def _count_within(self, reaches: np.ndarray) -> float:
        widths = self.width[self.axes]
        return math.prod(np.where(np.isinf(widths), 2, 1 + 2 * np.ceil(reaches[self.axes] / widths)).tolist())

    def _require_inside(self, points: Points) -> None:
        for sign, edges, residues in zip((-1, 1), (self.low, self.high), self.residues, strict=True):
            for axis in np.flatnonzero(np.isfinite(edges) & ~self.periodic).tolist():
                column = points.values[:, axis]
                is_plain = points.residues is None and not np.any(residues)
                if is_plain and sign * float(column.max() if sign > 0 else column.min()) <= sign * edges[axis]:
                    continue
                beyond = column - edges[axis] - np.broadcast_to(residues, len(edges))[axis]
                beyond = sign * (beyond if points.residues is None else beyond + points.residues[:, axis]) > 0
                if beyond.any():
                    row = int(beyond.argmax())
                    raise ValueError(f"X must lie within bounds, but row {row} is {to_host(points.values[row])}")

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
        # A p-norm is at least the Euclidean one up to p = 2. Above that, only the longest gap is sure.
        gaps_add = isinstance(mixture.space, Norm) and mixture.space.p <= 2

        def branch(first: int, rows: Array, points: Array, room: Array, signs: np.ndarray) -> Iterator[Any]:
            for level in range(first, len(self.axes)):
                axis = self.axes[level]
                least, most = mixture.extremes[:, axis].tolist()
                for sign, pivot, offset in maps[level]:
                    moved = _image(points[:, axis], sign, pivot, offset)
                    gaps = xp.maximum(xp.maximum(least - moved, moved - most), 0.0) / float(widths[axis])
                    left = room - gaps**2
                    if len(kept := xp.flatnonzero(left > 0)):
                        images, flipped = xp.take(points, kept, axis=0), signs.copy()
                        images[:, axis], flipped[axis] = moved[kept], sign
                        yield rows[kept], images, flipped
                        yield from branch(level + 1, rows[kept], images, (left if gaps_add else room)[kept], flipped)

        return branch(0, rows, xp.take(targets, rows, axis=0), rooms[rows], np.ones(len(widths)))

    def _maps(self, axis: int, reach: float) -> list[_Map]:
        """The images on one axis, for a kernel that reaches this far."""
        low, high, width = float(self.low[axis]), float(self.high[axis]), float(self.width[axis])
        if math.isinf(width):
            return [(-1, low if math.isinf(high) else high, 0.0)]
        # Past these copies, each point's terms are negligible beside its own nearest one.
        last = 1 + int(math.hypot(0.5 if self.periodic[axis] else 1, reach / width))
        return [
            (1, 0.0, side * step * width)
            if self.periodic[axis] or step % 2 == 0
            else (-1, edge, side * (step - 1) * width)
            for step in range(1, last + 1)
            for side, edge in ((-1, low), (1, high))
        ]


def _image(values: Array, sign: int, pivot: float, offset: float) -> Array:
    return (values if sign > 0 else pivot - (values - pivot)) + offset
