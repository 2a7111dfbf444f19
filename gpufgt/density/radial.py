"""Compiled sums of any kernel of the Euclidean distance, or of the great-circle distance."""

import math
from functools import cache, partial, reduce

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts.tails import GAUSSIAN, LONG_TERMS, SHORT_TERMS, UNNOTICED, Radial
from gpufgt._lazy import lazy
from gpufgt.density.blended import BlendedSum
from gpufgt.density.profiles import PROFILES, Profile, interpolant
from gpufgt.density.spaces import Space, Sphere
from gpufgt.transform.tails.balls import BallSum, Tiers, Walkable
from gpufgt.transform.tails.logarithm import working_rtol
from gpufgt.transform.tails.scan import scan_pays
from gpufgt.transform.tails.small_card import Chunks, Staged, add_logs

_SKIPPED_SHARE = 0.4  # of rtol; a gradient's error is twice the share, and the rest covers rounding
_SCANNED_PAIRS = 3  # what a pair costs here, in pairs of the Gaussian's scan


class RadialSum:
    """log sum_j w_j K(distance(t, s_j) / (bandwidth * scale_j)), with no normalisation.

    Takes checked arrays, as `LogSum` does. Places on the sphere are summed as unit vectors, whose chords the loops turn
    into arcs. Call it inside `device.scope()`.
    """

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        scales: Array | None,
        profile: Profile,
        space: Space,
        *,
        logs: bool,
    ) -> None:
        self._sources, self._bandwidth = space.embed(sources, sources, bandwidth)[0], bandwidth
        self._weights, self._device, self._scales, self._logs = weights, device, scales, logs
        self._profile, self._sphere = profile, space if isinstance(space, Sphere) else None
        if self._sphere:
            self._bandwidth = np.full(3, bandwidth[0])

    def evaluate(self, targets: Array, rtol: float, *, gradient: bool = False, exclude: Array | None = None) -> Array:
        """The log within `rtol`: (m,), or (m, 1 + d) with its gradient. `exclude` (m,) names a source to leave out."""
        xp, rtol = self._device.xp, working_rtol(rtol, len(targets) * len(self._sources))
        points = self._sphere.unit_vectors(targets) if self._sphere else targets
        if self._profile is PROFILES["tophat"]:
            logs = self._caps.evaluate(points, exclude=exclude)
            return xp.concatenate([logs[:, None], xp.zeros(targets.shape)], axis=1) if gradient else logs
        if gradient:
            # A far Gaussian adds more to the gradient than to the sum, so only rounding may be skipped.
            table = self._walk(points, 0.0 if self._profile.shape == GAUSSIAN else rtol, True, exclude)
            slopes = self._sphere.along_axes(targets, table[:, 1:]) if self._sphere else table[:, 1:]
            return xp.concatenate([table[:, :1], slopes], axis=1)
        blended = self._blended.evaluate(points, rtol, exclude) if self._may_blend and rtol else None
        if blended is None:
            return self._walk(points, rtol, False, exclude)[:, 0]
        logs, rest = blended
        if len(rest):
            logs[rest] = self._walk(points[rest], rtol, False, None if exclude is None else exclude[rest])[:, 0]
        return logs

    def _walk(self, targets: Array, rtol: float, gradient: bool, exclude: Array | None) -> Array:
        tiers, (count, dimensions) = self._tiers, self._sources.shape
        few = scan_pays(self._device, count, _SCANNED_PAIRS * len(targets), dimensions, 2)
        walk = partial(self._walk_tree, budget=max(_SKIPPED_SHARE * rtol, UNNOTICED), gradient=gradient)
        tables = [walk(tree, exclude, targets) for tree in (tiers.unsorted_trees if few else tiers.trees)]
        for table, exponent in zip(tables, tiers.exponents, strict=True):
            if exponent:
                table[:, 0] += exponent * math.log(2)
        return reduce(add_logs, tables)

    def _walk_tree(self, tree: Walkable, exclude: Array | None, targets: Array, budget: float, gradient: bool) -> Array:
        if isinstance(tree, Chunks):
            empty = np.r_[-np.inf, np.zeros(gradient * targets.shape[1])]
            return tree.reduce(
                partial(self._walk_tree, budget=budget, gradient=gradient), add_logs, empty, exclude, targets
            )
        return tree.radial_sums(targets, self._kernel, budget, gradient, exclude)

    @property
    def _may_blend(self) -> bool:
        plain = self._scales is None and not isinstance(self._device, Staged)
        return plain and not self._profile.compact and len(self._bandwidth) <= 3

    @lazy
    def _blended(self) -> BlendedSum:
        terms = self._sources, self._weights, self._bandwidth, self._device
        return BlendedSum(*terms, self._profile, on_sphere=self._sphere is not None, logs=self._logs)

    @lazy
    def _tiers(self) -> Tiers:
        return Tiers(self._sources, self._weights, self._bandwidth, self._device, self._scales, self._logs)

    @lazy
    def _kernel(self) -> Radial:
        card = self._device.card if isinstance(self._device, Staged) else self._device
        arcs = _arc_series() if self._sphere else np.empty(0)
        return Radial(self._profile.shape, card.asarray(self._profile.series), card.asarray(arcs))

    @lazy
    def _caps(self) -> BallSum:
        """A cap of the sphere is the part of it in a ball. One that reaches past the antipode holds everything."""
        xp, width = self._device.xp, float(self._bandwidth[0])
        chord, scales = 2 * math.sin(width / 2) if width < math.pi else 3.0, None
        if self._scales is not None:
            angles = width * self._scales
            scales = xp.where(angles < math.pi, 2 * xp.sin(angles / 2), 3.0) / chord
        terms = self._sources, self._weights, np.full(3, chord), self._device, scales
        return BallSum(*terms, kernel="flat", closed=False, logs=self._logs)


@cache
def _arc_series() -> np.ndarray:
    """(arc / chord)^2 in powers of the squared chord: its Taylor series for short chords, then its interpolant."""
    short = [2 / ((k + 1) ** 2 * math.comb(2 * k + 2, k + 1)) for k in range(SHORT_TERMS)]
    long = interpolant(lambda square: 4 * np.arcsin(np.sqrt(square) / 2) ** 2 / square, LONG_TERMS, 2.0)
    return np.r_[short[::-1], long]
