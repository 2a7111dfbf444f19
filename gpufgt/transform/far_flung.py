"""A field over long integers or times: each group of targets gets the sources around it, from an origin of its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpufgt._arrays import Array, on_its_card
from gpufgt._devices import Device, device_of
from gpufgt._lazy import lazy
from gpufgt._origins import (
    GAUSSIAN_REACH,
    ROUNDING_PER_EPS,
    Group,
    Neighbours,
    block_sides,
    log_rounding,
    long_axes,
    put_together,
)
from gpufgt._points import ALL, Points
from gpufgt.transform.explanation import Explanation
from gpufgt.transform.prepared import Prepared

_KEPT_COPIES, _PART_OVERHEAD = 4, 1000
"""The work on groups is kept up to this many times the sources, with each group counted as this many more."""


class FarFlung:
    """`Prepared` for finite `Points` on both sides. `rounded` has the same sources as their nearest floats."""

    def __init__(self, sources: Points, rounded: Prepared) -> None:
        rounded.require_finite()
        self._sources, self._rounded, self._neighbours = sources, rounded, Neighbours(sources)
        self._parts: dict[bytes, Prepared] = {}
        self._kept = 0

    def values(self, targets: Points, scales: Array | None, dtype: np.dtype, gradient: bool, device: Device) -> Array:
        """As `Prepared.values`. No group's P is above the whole's, and each target is in one group."""
        parts = [
            (group.target_rows, device.asarray(part.values(*arguments, dtype, gradient, device)))
            for group, part, arguments in self._groups(targets, scales)
        ]
        return put_together(parts, len(targets.values))

    def logs(self, targets: Points, scales: Array | None, rtol: float, device: Device, gradient: bool = False) -> Array:
        """As `Prepared.logs`."""

        def evaluate(group: Group) -> Array:
            return device.asarray(self._part(group).logs(*_arguments(group, targets, scales), rtol, device, gradient))

        sides, widest = self._measures(targets, scales, log_rounding(rtol))
        # Only the logs tell whether farther sources could matter, so no gradient is ever too low.
        ceiling = self._ceiling[:, None] + np.r_[0.0, np.full(len(sides), -np.inf)] if gradient else self._ceiling
        return self._neighbours.logs(targets, sides, widest, ceiling, evaluate)

    def explain(self, targets: Points, scales: Array | None, device: Device) -> Explanation:
        """That of the largest group, with the routes and the error bound of them all."""
        found = [
            (max(len(arguments[0]), 1), part.explain(*arguments, device))
            for _, part, arguments in self._groups(targets, scales)
        ]
        total = sum(count for count, _ in found)
        routes = {
            route: sum(count * each.routes.get(route, 0.0) for count, each in found) / total
            for route in dict.fromkeys(route for _, each in found for route in each.routes)
        }
        largest = max(found, key=lambda pair: pair[0])[1]
        return replace(largest, routes=routes, error_bound=max(each.error_bound for _, each in found))

    def _groups(self, targets: Points, scales: Array | None) -> Iterator[tuple[Group, Prepared, tuple[Array, Array]]]:
        sides, widest = self._measures(targets, scales, ROUNDING_PER_EPS * self._rounded.eps)
        for group in self._neighbours.groups(targets, sides, GAUSSIAN_REACH * widest):
            yield group, self._part(group), _arguments(group, targets, scales)

    def _measures(self, targets: Points, scales: Array | None, rounding: float) -> tuple[np.ndarray, np.ndarray]:
        """The sides of the blocks, and the widest kernel."""
        narrowest, widest = np.outer(self._scale_range * scale_range(scales), self._rounded.bandwidth)
        return block_sides(long_axes(self._sources, targets), narrowest, rounding), widest

    def _part(self, group: Group) -> Prepared:
        if (part := self._parts.get(group.key)) is not None:
            return part
        whole, rows = self._rounded, group.source_rows()
        weights = whole.weights if len(whole.weights) < len(whole.points) else _rows_of(whole.weights, rows)
        points = self._sources.around(group.origin, rows)
        part = replace(whole, points=points, weights=weights, scales=_rows_of(whole.scales, rows))
        if whole.reused:
            if self._kept > _KEPT_COPIES * len(whole.points) + 64 * _PART_OVERHEAD:
                self._parts, self._kept = {}, 0
            self._parts[group.key] = part
            self._kept += len(points) + _PART_OVERHEAD
        return part

    @lazy
    def _scale_range(self) -> np.ndarray:
        return scale_range(self._rounded.scales)

    @lazy
    def _ceiling(self) -> np.ndarray:
        """(k,): above every log."""
        weights, count = self._rounded.weights, len(self._rounded.points)
        if not weights.size:
            return np.full(weights.shape[1], -np.inf)
        with (home := device_of(weights)).scope(), np.errstate(divide="ignore"):
            return np.log(home.asarray(weights, np.float64).max(axis=0).tolist()) + np.log(count)


def scale_range(scales: Array | None) -> np.ndarray:
    """The least and the greatest of checked scales, which are 1 if there are none."""
    if scales is None or not len(scales):
        return np.ones(2)
    with on_its_card(scales):
        return np.array([float(scales.min()), float(scales.max())])


def _arguments(group: Group, targets: Points, scales: Array | None) -> tuple[Array, Array]:
    return targets.around(group.origin, group.target_rows), _rows_of(scales, group.target_rows)


def _rows_of(array: Array | None, rows: Any) -> Array:
    if array is None or rows is ALL:
        return array
    with on_its_card(array):
        return array[rows]
