"""Gauss transforms whose bandwidth varies from point to point (Strain, 1991).

    G(t_i) = sum_j w_j exp(-1/2 |(t_i - s_j) / (bandwidth * source_scale_j * target_scale_i)|^2)

The error at target i is at most eps * P_i, where P_i is the largest value anywhere in space of the transform
of |weights| with that target's scale. A gradient is within eps * P_i / (bandwidth * target_scale_i * the
smallest source scale) on each axis.

Scales are split into bands a factor of two wide. A band is either a blend of plain transforms at a few fixed
bandwidths, in linear time, or a walk of the tree over its nearby pairs, whichever costs less.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array, as_array, to_host
from gpufgt._checks import LARGEST_BANDWIDTH, SMALLEST_BANDWIDTH
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES
from gpufgt.transform.core.magnitudes import moderate_columns, restore_columns
from gpufgt.transform.core.pairs import TINY_PAIRS, Pairs
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.explanation import Explanation
from gpufgt.transform.tails.bands import Band, ScaleRule, scale_rule, split_into_bands
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.tree import Tree, walk_cost

SMALLEST_SCALE, LARGEST_SCALE = 1e-30, 1e30
FINEST_PLAIN_EPS = 1e-12
_FLOAT32_SHARE = 0.75  # of eps; rounding the result takes the rest

_PLAIN_CALLS, _PLAIN_FIXED_POINTS, _PLAIN_POINT = 6, 60_000, {1: 4, 2: 6, 3: 50}
"""The cost of a plain transform at a fine eps, in the device's `lattice_call` and `window_point`."""


class _Part(NamedTuple):
    """The pairs of one band: its sources with every target, or its targets with every source."""

    band: Band
    tree: Tree
    rows: Array | slice
    targets: Array
    target_scales: Array | None
    eps: float


def check_scales(value: Any, count: int, bandwidth: np.ndarray, name: str) -> Array:
    """`value` as new float64 scales (count,), on the device where it lies. None stays None."""
    if value is None:
        return None
    scales = as_array(value, name).astype(np.float64)
    if scales.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one for each point, not {scales.shape}")
    low = max(SMALLEST_SCALE, SMALLEST_BANDWIDTH / float(bandwidth.min()))
    high = min(LARGEST_SCALE, LARGEST_BANDWIDTH / float(bandwidth.max()))
    good = (scales >= low) & (scales <= high)
    if not good.all():
        row = int(np.argmin(to_host(good)))
        raise ValueError(f"{name} must be positive, from {low:g} to {high:g}, but row {row} is {float(scales[row])}")
    return scales


def plain_eps(wanted: float) -> float:
    """The eps to ask of a plain transform: rounded down to a few values, so that many share their plans."""
    return FINEST_PLAIN_EPS * 10 ** (min(math.floor(2 * math.log10(max(wanted / FINEST_PLAIN_EPS, 1.0))), 20) / 2)


class ScaledSum:
    """`PlainSum` with scales. Takes checked arrays on `device`: weights are (n, k), and scales float64.

    `method` "direct" sums every pair, "near" forces the tree, and an expansion route forces the blend.
    Time is linear with scales on one side, up to three dimensions and down to an eps of about 1e-9. Otherwise
    it follows the number of pairs within a few bandwidths of each other.
    """

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        method: str,
        device: Device,
        source_scales: Array | None = None,
    ) -> None:
        self._sources = device.asarray(sources, np.float64)
        self._weights, self._factors = moderate_columns(device.asarray(weights, np.float64))
        self._scales = None if source_scales is None else device.asarray(source_scales)
        self._bandwidth, self._method, self._device = bandwidth, method, device
        self._trees: dict[int, Tree] = {}

    def evaluate(
        self,
        targets: Array,
        eps: float,
        dtype: DTypeLike = np.float64,
        gradient: bool = False,
        target_scales: Array | None = None,
    ) -> Array:
        """(m, k), or (m, k, 1 + d) holding the value and then the gradient."""
        xp, targets = self._device.xp, self._device.asarray(targets, np.float64)
        everything = Pairs(self._sources, targets, self._bandwidth, self._scales, target_scales)
        outputs = self._weights.shape[1] * (1 + gradient * targets.shape[1])
        if self._is_tiny(targets) or (self._method == "auto" and everything.serve(self._device, "sums", outputs)):
            return self._device.asarray(restore_columns(everything.sums(self._weights, gradient), self._factors), dtype)

        sums = xp.zeros((len(targets), self._weights.shape[1], *[1 + targets.shape[1]] * gradient))
        eps = eps if dtype == np.float64 else _FLOAT32_SHARE * eps
        for part in self._parts(targets, target_scales, eps):
            rule = self._choose_rule(part, gradient)
            sums[part.rows] += self._walk(part, gradient) if rule is None else self._blend(part, rule, gradient)
        values = sums[:, :, 0] if gradient else sums
        values[...] = xp.maximum(values, xp.where((self._weights < 0).any(axis=0), -np.inf, 0.0))
        return self._device.asarray(restore_columns(sums, self._factors), dtype)

    def explain(self, targets: Array, eps: float, target_scales: Array | None = None) -> Explanation:
        """The share of all pairs that goes to "blend" (plain transforms) and to "near" (the tree)."""
        targets = self._device.asarray(targets, np.float64)
        if self._is_tiny(targets) or self._method == "direct":
            return Explanation.of_one_route("direct", eps)
        routes: dict[str, float] = {}
        for part in self._parts(targets, target_scales, eps):
            route = "near" if self._choose_rule(part, False) is None else "blend"
            share = part.tree.count * len(part.targets) / (len(self._sources) * len(targets))
            routes[route] = routes.get(route, 0.0) + share
        plain = Explanation.of_one_route("near", eps)
        return replace(plain, routes=dict.fromkeys(plain.routes, 0.0) | routes)

    @lazy
    def _source_bands(self) -> list[Band]:
        return split_into_bands(self._scales)

    def bounded_sums(
        self, targets: Array, wanted_error: float, gradient: bool, target_scales: Array | None
    ) -> tuple[Array, Array]:
        """Sums (m, 1 [+ d]) of one column of weights from 0 to 1, with scales on one side, and their errors (m,).

        The errors are `wanted_error` where the plain transforms can reach it. They are bounded from each plain
        transform's own peak, which is a hundred times closer than what `evaluate` must assume.
        """
        xp, dimensions = self._device.xp, len(self._bandwidth)
        sums, errors = xp.zeros((len(targets), 1 + gradient * dimensions)), xp.zeros(len(targets))
        for part in self._parts(targets, target_scales, wanted_error):
            band, on_sources = part.band, self._scales is not None
            sources, weights = self._members(band) if on_sources else (self._sources, self._weights)
            narrowest = self._bandwidth * (band.low if on_sources else band.high)
            peak = peak_bound(sources, weights[:, 0], narrowest, self._device)
            if not peak:
                continue
            part = part._replace(eps=plain_eps(part.eps / peak))
            rule, error = scale_rule(band, dimensions, part.eps, gradient), part.eps * peak
            if rule.eps and self._blend_pays(part, rule):
                shares = abs(rule.blends())
                if on_sources:
                    widths = rule.scales[:, None] * self._bandwidth
                    terms = zip(shares * weights[:, 0], widths, strict=True)
                    peaks = sum(peak_bound(sources, *term, self._device) for term in terms)
                else:  # A node's gradient is bounded by its own scale, which may be half the target's.
                    peaks = (1 + gradient) * peak * float(shares.sum(axis=0).max())
                rule = replace(rule, eps=plain_eps(error / 2 / peaks))
                terms, error = self._blend(part, rule, gradient), error / 2 + rule.eps * peaks
            else:
                terms = self._walk(part, gradient)
            sums[part.rows] += terms.reshape(len(terms), -1)
            errors[part.rows] += error
        return sums, errors

    def _members(self, band: Band) -> tuple[Array, Array]:
        return self._sources.take(band.rows, axis=0), self._weights.take(band.rows, axis=0)

    def _is_tiny(self, targets: Array) -> bool:
        pairs = len(targets) * len(self._sources)
        return not pairs * self._weights.shape[1] or (pairs <= TINY_PAIRS and self._method in ("auto", "direct"))

    def _parts(self, targets: Array, target_scales: Array | None, eps: float) -> Iterator[_Part]:
        if self._scales is None:
            if not self._trees:
                self._trees[0] = Tree(self._sources, self._weights, self._bandwidth, self._device)
            for band in split_into_bands(target_scales):
                yield _Part(band, self._trees[0], band.rows, targets.take(band.rows, axis=0), band.scales, eps)
            return
        for number, band in enumerate(self._source_bands):
            if number not in self._trees:
                self._trees[number] = Tree(*self._members(band), self._bandwidth, self._device, band.scales)
            # No band's P is above the whole transform's, so they share eps equally.
            yield _Part(band, self._trees[number], slice(None), targets, target_scales, eps / len(self._source_bands))

    def _choose_rule(self, part: _Part, gradient: bool) -> ScaleRule | None:
        """How to blend plain transforms, or None to walk the tree: by cost unless `method` says which."""
        dimensions, rule = len(self._bandwidth), None
        one_sided = self._scales is None or part.target_scales is None
        if one_sided and self._method not in ("direct", "near") and dimensions <= AXES:
            rule = scale_rule(part.band, dimensions, part.eps, gradient)
        if rule is None or rule.eps < FINEST_PLAIN_EPS:
            if self._method not in ("auto", "direct", "near"):
                raise ValueError(
                    f"method={self._method!r} needs scales on one side only and an eps above about 1e-9; "
                    'use method="auto"'
                )
            return None
        return rule if self._method != "auto" or self._blend_pays(part, rule) else None

    def _blend_pays(self, part: _Part, rule: ScaleRule) -> bool:
        count, dimensions = part.targets.shape
        costs, points = self._device.machine.prices(), part.tree.count + count + _PLAIN_FIXED_POINTS
        plain = _PLAIN_CALLS * costs.lattice_call + _PLAIN_POINT[dimensions] * costs.window_point * points
        pairs = part.tree.visited_share(part.targets, part.eps, part.target_scales) * part.tree.count * count
        return len(rule.scales) * plain < walk_cost(self._device, dimensions, count, pairs)

    def _walk(self, part: _Part, gradient: bool) -> Array:
        eps = 0.0 if self._method == "direct" else part.eps
        return part.tree.gauss_sums(part.targets, eps, gradient=gradient, target_scales=part.target_scales)

    def _blend(self, part: _Part, rule: ScaleRule, gradient: bool) -> Array:
        on_sources = self._scales is not None
        sources, weights = self._members(part.band) if on_sources else (self._sources, self._weights)
        sums: Array = 0.0
        for scale, blend in zip(rule.scales.tolist(), rule.blends()[:, :, None], strict=True):
            # The plain transforms are not kept: a hundred of them could hold far more memory than the points.
            settings = self._bandwidth * scale, rule.eps, self._method, self._device
            plain = PlainSum(sources, weights * blend if on_sources else weights, *settings, reused=False)
            term = plain.evaluate(part.targets, gradient=gradient)
            if not on_sources:
                term *= blend[:, :, None] if gradient else blend
            sums += term
        return sums
