"""A fitted density on one device: a mixture, seen through its metric, its domain, and origins for long integers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._origins import Group, Neighbours, block_sides, by_block, log_rounding, long_axes, put_together
from gpufgt._points import ALL, Points
from gpufgt.density.domain import Domain
from gpufgt.density.mixture import Mixture
from gpufgt.density.profiles import PROFILES
from gpufgt.density.terms import Terms
from gpufgt.density.weights import log_sum


class _Neighbourhood(NamedTuple):
    """The samples near a group of targets, measured from its origin. No mixture if none has weight."""

    mixture: Mixture | None
    centre: Array
    domain: Domain
    rows: Any


@dataclass
class FittedDensity:
    """Takes checked terms on any device, with no negative weights. Use it inside `device.scope()`."""

    terms: Terms
    device: Device
    _latest: dict[bytes, _Neighbourhood] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        terms, device = self.terms, self.device
        self.widths, self.kernel, self.metric, self.domain = terms.widths, terms.kernel, terms.metric, terms.domain
        self.samples = terms.samples.to(device)
        self.samples = self.samples._replace(values=device.asarray(self.samples.values, np.float64))
        self.scales = None if terms.scales is None else device.asarray(terms.scales)
        self.log_weights: Array = None if terms.log_weights is None else device.asarray(terms.log_weights)
        self._everything = Group(np.zeros(self.samples.values.shape[1]), ALL, lambda: ALL, b"")

    @lazy
    def weights(self) -> Array:
        """On the scale of any `log_weights`."""
        if self.log_weights is not None:
            return self.device.xp.exp(self.log_weights)
        given = self.terms.weights
        return self.device.xp.ones(len(self.samples.values)) if given is None else self.device.asarray(given)

    def log(self, targets: Points, rtol: float, *, gradient: bool = False) -> Array:
        """The log-density (m,), or (m, 1 + d) with its gradient. Both are per second along axes of times."""
        device = self.device
        residues = device.asarray(targets.residues) if targets.long else None
        targets = Points(device.asarray(targets.values, np.float64), residues, targets.long)
        if not len(targets.values):
            return device.xp.empty((0, 1 + targets.values.shape[1]) if gradient else 0)
        result = self._log(self.domain.wrap(targets), rtol, gradient, excluding=False)
        if gradient and self.metric.basis is not None:
            result = device.xp.concatenate([result[:, :1], self.metric.gradient(result[:, 1:])], axis=1)
        if gradient and self.samples.axes.kinds:
            result[:, 1:] *= device.xp.asarray(self.samples.axes.per_second)
        return result

    def log_at_samples(self, rtol: float, *, excluding: bool) -> Array:
        """The log-density at each sample. With `excluding` its own term is left out, and nothing is renormalised."""
        return self._log(self.samples, rtol, False, excluding)

    def _log(self, targets: Points, rtol: float, gradient: bool, excluding: bool) -> Array:
        if self.samples.long or targets.long:
            return self._in_groups(targets, rtol, gradient, partial(self._sum, targets, rtol, gradient, excluding))
        return self._sum(targets, rtol, gradient, excluding, self._everything)

    def _sum(self, targets: Points, rtol: float, gradient: bool, excluding: bool, group: Group) -> Array:
        """The logs at one group of targets, with any gradients along the axes of the metric's basis."""
        xp, (mixture, centre, domain, sources) = self.device.xp, self._neighbourhood(group)
        points, own = self._measure(targets, group, group.target_rows), None
        if mixture is None:
            empty = xp.tile(xp.asarray(np.r_[-np.inf, np.zeros(len(self.widths))]), (len(points), 1))
            return empty if gradient else empty[:, 0]
        if excluding:
            own = xp.arange(len(targets.values))[group.target_rows]
            own = own if sources is ALL else xp.searchsorted(xp.asarray(sources), own)
        points = self.metric.coordinates(points, centre)
        return domain.log_density(mixture, points, rtol, gradient=gradient, exclude=own)

    def _measure(self, points: Points, group: Group, rows: Any) -> Array:
        return points.values if group is self._everything else points.around(group.origin, rows)

    def _in_groups(self, targets: Points, rtol: float, gradient: bool, evaluate: Callable[[Group], Array]) -> Array:
        """Evaluate each block of targets from its own origin, and with only the samples in reach where that is sure."""
        profile, scales = PROFILES[self.kernel], np.ones(1) if self.scales is None else self.scales
        narrowest, widest = self.metric.extents(self.widths)
        narrowest, widest = narrowest * float(scales.min()), widest * float(scales.max())
        # The edge of a compact kernel turns any rounding into a jump.
        sides = block_sides(long_axes(self.samples, targets), narrowest, 0.0 if profile.compact else log_rounding(rtol))
        if self.kernel == "gaussian" and np.isfinite(widest).all():
            ceiling = -self._log_total - self.metric.space.log_volume(profile, self.widths * float(scales.min()))
            ceilings = np.r_[ceiling + log_sum(self.weights), np.full(len(self.widths), -np.inf)]
            return self._neighbours.logs(targets, sides, widest, ceilings if gradient else ceilings[0], evaluate)
        if profile.compact and np.isfinite(widest).all():
            groups = self._neighbours.groups(targets, sides, widest)
        else:
            groups = [Group(origin, rows, lambda: ALL, origin.tobytes()) for origin, rows in by_block(targets, sides)]
        return put_together([(group.target_rows, evaluate(group)) for group in groups], len(targets.values))

    def _neighbourhood(self, group: Group) -> _Neighbourhood:
        """Only the latest is kept, since each may hold all the samples."""
        if (near := self._latest.get(group.key)) is not None:
            return near
        rows, domain = group.source_rows(), self.domain.around(group.origin)
        logs, near = self.log_weights is not None, _Neighbourhood(None, 0.0, domain, rows)
        weights = self.log_weights[rows] if logs else None if self.terms.weights is None else self.weights[rows]
        if rows is ALL or (len(rows) if weights is None else (weights > (-np.inf if logs else 0.0)).any()):
            points = self._measure(self.samples, group, rows)
            centre, scales = self.metric.centre(points), None if self.scales is None else self.scales[rows]
            terms = self.metric.coordinates(points, centre), weights, self.widths, self.device, self.kernel, scales
            mixture = Mixture(*terms, space=self.metric.space, log_total=self._log_total, logs=logs)
            near = _Neighbourhood(mixture, centre, domain, rows)
        self._latest = {group.key: near}
        return near

    @lazy
    def _log_total(self) -> float:
        """What the sums are divided by: the weights' total, and the change of units."""
        log_per_second = float(np.log(self.samples.axes.per_second).sum()) if self.samples.axes.kinds else 0.0
        total = math.log(len(self.samples.values)) if self.terms.weights is None else log_sum(self.weights)
        return total - self.metric.log_stretch - log_per_second

    @lazy
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.samples)
