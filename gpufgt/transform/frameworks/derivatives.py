"""The first and second derivatives of both transforms, as further transforms of NumPy or CuPy arrays.

Let G be the transform of the weights w, and H that of the incoming gradient g, from the targets back to the sources.
Summing over the columns,

    d weights = H(s)        d sources = w grad H(s)        d targets = g grad G(t)

Stretching an axis of the points and its bandwidth together changes nothing, which gives the last one:

    d bandwidth = -(sum s d sources + sum t d targets) / bandwidth

The same formulas serve the log L, with w = 1 and each pair's kernel replaced by its share of its target's sum:
exp(log-weight - L) times the kernel. Those sums are taken in the log domain, so they are right in the tails.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._devices import Device, choose_device
from gpufgt.transform.frameworks.levers import Frame
from gpufgt.transform.frameworks.operation import Call, Job, Variables, widest_of
from gpufgt.transform.frameworks.passes import FINEST_FLOAT32_EPS, Passes, Side
from gpufgt.transform.frameworks.pulls import pulls_and_moments
from gpufgt.transform.log_transform import check_log_inputs


@dataclass(frozen=True, kw_only=True)
class Transform(Job):
    """`gauss_transform` within eps = `tolerance`, or `log_gauss_transform` within that rtol."""

    log: bool
    tolerance: float
    method: str = "auto"
    device: str = "auto"

    def home(self, call: Call) -> Device:
        # Host arrays stay there, so that a card which is too small can take them in chunks.
        arrays = *call.variables[:3], call.source_scales, call.target_scales
        return choose_device("auto" if self.device == "cuda" else self.device, *arrays)

    def values(self, call: Call) -> tuple[int, np.dtype]:
        weights = call.variables.weights
        return 1 if weights is None else weights.shape[-1], widest_of(*call.variables[:3])

    def saved(self, call: Call) -> tuple[int, np.dtype] | None:
        tracked = Variables(*self.tracked)
        sloped = tracked.targets or tracked.bandwidth
        if not (sloped or (self.log and any(tracked))):
            return None
        # The bandwidth's gradient mostly needs finer sums. If float32 proves too coarse, it sums again.
        is_wide = self.log or (tracked.bandwidth and self.tolerance < 100 * FINEST_FLOAT32_EPS)
        dtype = np.dtype(np.float64) if is_wide else self.values(call)[1]
        return 1 + (call.variables.targets.shape[-1] if sloped else 0), dtype

    def run(self, call: Call) -> list[Array]:
        xp, bandwidth = namespace(call.variables.targets), call.variables.bandwidth
        if not call.order and self.log:
            check_log_inputs(*call.variables[:3])
        if 0 in call.batch:
            return [xp.empty(shape, dtype) for shape, dtype, _ in self.results(call)]
        if call.order and (spoilt := nan_unless_finite(self, call)):
            return spoilt
        if axes := [axis for axis, size in enumerate(bandwidth.shape[:-1]) if size > 1]:
            parts = [self.run(_slice_of(call, axes[0], index)) for index in range(bandwidth.shape[axes[0]])]
            return [xp.concatenate(each, axes[0]) for each in zip(*parts, strict=True)]
        with np.errstate(over="ignore", under="ignore", divide="ignore"):
            return _Derivatives(self, call).results()


def nan_unless_finite(job: Job, call: Call) -> list[Array] | None:
    """Results of NaN if the incoming gradient or a direction has overflowed, which is what loss scalers look for."""
    xp = namespace(call.variables.targets)
    linear = call.incoming, *chain(*call.directions)
    if all(xp.isfinite(array).all() for array in linear if array is not None):
        return None
    return [xp.full(shape, math.nan, dtype) for shape, dtype, _ in job.results(call)]


def along(table: Array, steps: Array) -> Array:
    """The slopes in a table (..., rows, k, 1 + d) along each row's step (..., rows, d)."""
    return (table[..., 1:] * steps[..., None, :]).sum(axis=-1)


def _slice_of(call: Call, axis: int, index: int) -> Call:
    place = (slice(None),) * axis + (slice(index, index + 1),)
    return Call.of([array if array is None or array.shape[axis] == 1 else array[place] for array in call.flat])


class _Motion(NamedTuple):
    """A side in one frame and moving along one direction, with both measured in bandwidths."""

    side: Side
    places: Array
    steps: Array


class _Derivatives(Passes):
    """The formulas. Those of second order measure everything in bandwidths."""

    def results(self) -> list[Array]:
        call = self._call
        if not call.order:
            saved = self._job.saved(call)
            table = self._table(saved is not None and saved[0] > 1)
            # The user may edit the values in place, so they are a copy of what is saved.
            return [table[..., 0]] if saved is None else [table[..., 0].astype(self._dtype, "C"), table]
        if call.incoming is None:
            return [self._second_tangent(*call.directions) if call.order == 2 else self._tangent(*call.directions)]
        if call.directions:
            found = _total(self._moved_gradients(frame, *call.directions) for frame in self._frames)
        else:
            found = _total(self._gradients(frame) for frame in self._frames)
        return [gradient for gradient, wanted in zip(found, self._wanted, strict=True) if wanted]

    def _gradients(self, frame: Frame) -> Variables:
        wanted, incoming = self._wanted, _masked(self._call.incoming, frame.target_mask)
        weights = self._weights if frame.source_mask is None else _masked(self._every_weight, frame.source_mask)
        centre = frame.centre if wanted.bandwidth else None
        found = Variables()
        moments: Array = 0.0
        if wanted.targets or wanted.bandwidth:
            slopes = self._slopes if frame.source_mask is None else self._sums(self._sources, self._targets, weights)
            pulls, moments = pulls_and_moments(slopes, incoming, frame.targets, centre)
            found = found._replace(targets=pulls)
        if (sloped := wanted.sources or wanted.bandwidth) or wanted.weights:
            table = self._sums(self._targets, self._sources, incoming, sloped)
            found = found._replace(weights=_masked(table[..., 0], frame.source_mask))
        if sloped:
            pulls, source_moments = pulls_and_moments(table, weights, frame.sources, centre)
            found = found._replace(sources=pulls)
        return found._replace(bandwidth=self._by_bandwidth(moments + source_moments)) if wanted.bandwidth else found

    def _moved_gradients(self, frame: Frame, direction: Variables) -> Variables:
        """The derivative of the gradients along `direction`."""
        xp, (sources, targets), stretch = self._xp, self._motions(frame, direction), self._stretch(direction)
        weights, weight_steps = self._moving_weights(frame, direction)
        incoming = _masked(self._call.incoming.astype(np.float64), frame.target_mask)
        forth = self._moved(sources, targets, weights, weight_steps)
        incoming_steps = -incoming * forth[1][..., 0] if self._job.log else xp.zeros_like(incoming)
        back = self._moved(targets, sources, incoming, incoming_steps)
        gradients, moments = [], 0.0
        for motion, (table, change), factors, steps in (
            (sources, back, weights, weight_steps),
            (targets, forth, incoming, incoming_steps),
        ):
            pulls = _pulls(table, factors)
            moved = _pulls(change, factors) + _pulls(table, steps) - stretch * pulls
            gradients.append(moved / self._widths)
            moments = moments + (motion.steps * pulls + motion.places * moved).sum(axis=-2)
        by_weights = back[1][..., 0] + (weight_steps * back[0][..., 0] if self._job.log else 0.0)
        return Variables._make([*gradients, _masked(by_weights, frame.source_mask), self._by_bandwidth(moments)])

    def _tangent(self, direction: Variables) -> Array:
        """The derivative of the results along `direction`."""
        parts = []
        if direction.weights is not None:
            parts.append(self._sums(self._sources, self._targets, direction.weights, sloped=False)[..., 0])
        if direction.sources is None and direction.bandwidth is None:
            if direction.targets is not None:
                parts.append(along(self._slopes, direction.targets))
            return reduce(add, parts)
        for frame in self._frames:
            sources, targets = self._motions(frame, direction)
            weights = _masked(self._every_weight, frame.source_mask)
            columns = [weights, *(weights * sources.steps[..., axis, None] for axis in range(self._dims))]
            tables = self._tables(sources.side, targets.side, columns)
            part = along(next(tables), targets.steps) - sum(each[..., 1 + axis] for axis, each in enumerate(tables))
            parts.append(_masked(part, frame.target_mask))
        return reduce(add, parts)

    def _second_tangent(self, first: Variables, second: Variables) -> Array:
        """The derivative of `_tangent(first)` along `second`."""
        parts, stretches = [], (self._stretch(first), self._stretch(second))
        for frame in self._frames:
            inner, outer = self._motions(frame, first), self._motions(frame, second)
            (weights, inner_steps), (_, outer_steps) = (self._moving_weights(frame, each) for each in (first, second))
            source_bends, target_bends = (
                -one.steps * stretches[1] - other.steps * stretches[0] for one, other in zip(inner, outer, strict=True)
            )
            table, change = self._moved(*outer, weights, outer_steps)
            tangent, bend = along(table, inner[1].steps), along(change, inner[1].steps) + along(table, target_bends)
            if first.weights is not None:
                own = self._moved(*outer, inner_steps, inner_steps * outer_steps * self._job.log)
                tangent, bend = tangent + own[0][..., 0], bend + own[1][..., 0]
            for axis in range(self._dims) if first.sources is not None or first.bandwidth is not None else ():
                steps, bends = inner[0].steps[..., axis, None], source_bends[..., axis, None]
                own = self._moved(*outer, weights * steps, outer_steps * steps + weights * bends)
                tangent, bend = tangent - own[0][..., 1 + axis], bend - own[1][..., 1 + axis]
            parts.append(_masked(bend - tangent * change[..., 0] if self._job.log else bend, frame.target_mask))
        return reduce(add, parts)

    def _moved(self, ours: _Motion, theirs: _Motion, columns: Array, column_steps: Array) -> tuple[Array, Array]:
        """The sums of our `columns` at their points, with slopes in bandwidths, and the derivative of that table.

        A pair's exponent changes by (our place - their place) . (their step - our step) over its scale squared.
        Multiplied out, that is a few products of a factor of ours, which joins the columns, and a factor of theirs.
        """
        our_sharpness, sharpness = (
            1.0 if each.side.scales is None else each.side.scales[..., None] ** -2 for each in (ours, theirs)
        )
        sharp, axes = columns * our_sharpness, range(self._dims)
        our_product, product = ((each.places * each.steps).sum(axis=-1, keepdims=True) for each in (ours, theirs))
        parts = [columns, column_steps, sharp, sharp * our_product]
        parts += [sharp * factors[..., axis, None] for axis in axes for factors in (ours.places, ours.steps)]
        tables = self._tables(ours.side, theirs.side, parts)
        table, own, plain = next(tables), next(tables), next(tables)
        change = -plain * product[..., None] - next(tables)
        for axis in axes:
            by_place, by_step = next(tables), next(tables)
            steps, places = theirs.steps[..., axis, None], theirs.places[..., axis, None]
            change = change + by_place * steps[..., None] + by_step * places[..., None]
            change[..., 1 + axis] += by_step[..., 0] - steps * plain[..., 0]  # the slope's own offset moves too
        return table, own + change * self._xp.asarray(sharpness)[..., None]

    def _motions(self, frame: Frame, direction: Variables) -> tuple[_Motion, _Motion]:
        """Those of the sources and of the targets. A wider bandwidth draws all places towards zero."""

        def motion(side: Side, points: Array, moves: Array | None) -> _Motion:
            places = (points - frame.centre) / self._widths
            steps = self._xp.zeros_like(places) if direction.bandwidth is None else -places * self._stretch(direction)
            return _Motion(side, places, steps if moves is None else steps + moves / self._widths)

        sources = motion(self._sources, frame.sources, direction.sources)
        return sources, motion(self._targets, frame.targets, direction.targets)

    def _stretch(self, direction: Variables) -> Array:
        return 0.0 if direction.bandwidth is None else direction.bandwidth[..., None, :] / self._widths

    def _moving_weights(self, frame: Frame, direction: Variables) -> tuple[Array, Array]:
        weights = self._every_weight
        steps = self._xp.zeros_like(weights) if direction.weights is None else direction.weights.astype(np.float64)
        return _masked(weights, frame.source_mask), _masked(steps, frame.source_mask)

    def _by_bandwidth(self, moments: Array) -> Array:
        by_axis = -moments / self._widths
        return by_axis if self._variables.bandwidth.shape[-1] > 1 else by_axis.sum(axis=-1, keepdims=True)


def _masked(array: Array, mask: Array | None) -> Array:
    return array if mask is None else array * mask


def _pulls(table: Array, factors: Array) -> Array:
    return pulls_and_moments(table, factors, None, None)[0]


def _total(parts: Iterable[Variables]) -> Variables:
    def plus(one: Variables, other: Variables) -> Variables:
        return Variables(*(None if left is None else left + right for left, right in zip(one, other, strict=True)))

    return reduce(plus, parts)
