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
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._checks import check_bandwidth
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._lazy import lazy
from gpufgt.transform.batches import batch_sums, choose_batch_device
from gpufgt.transform.frameworks.levers import CLASS_RATIO, REACH, Frame, bounding_box, wrapped_frames
from gpufgt.transform.frameworks.operation import Call, Job, Variables, widest_of
from gpufgt.transform.frameworks.pulls import pulls_and_moments
from gpufgt.transform.log_transform import check_log_inputs, log_sums
from gpufgt.transform.shapes import batch_shapes
from gpufgt.transform.tails.scales import check_scales

_FINEST_EPS, _FINEST_RTOL = 1e-12, 1e-11
_FINEST_FLOAT32_EPS = 0.999999e-6
_PLAIN_LEVER = 16
"""Up to this lever, in bandwidths, the sums keep their tolerance. Beyond it they are made finer in proportion."""
_HARMLESS_LEVER = 1000
"""Up to this one the coordinates are never wrapped, even when the sums can be made no finer."""
_PARTS_AT_ONCE = 8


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
        is_wide = self.log or (tracked.bandwidth and self.tolerance < 100 * _FINEST_FLOAT32_EPS)
        dtype = np.dtype(np.float64) if is_wide else self.values(call)[1]
        return 1 + sloped * call.variables.targets.shape[-1], dtype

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


class _Side(NamedTuple):
    """The sources or the targets."""

    points: Array
    scales: Array | None
    logs: Array | None
    """For the log, what each point adds to the exponent of its pairs: its log-weight, or minus its result."""


class _Motion(NamedTuple):
    """A side in one frame and moving along one direction, with both measured in bandwidths."""

    side: _Side
    places: Array
    steps: Array


class _Derivatives:
    """The work of one call, whose clouds all have one bandwidth."""

    def __init__(self, job: Transform, call: Call) -> None:
        self._job, self._call, self._variables = job, call, call.variables
        self._home = device_of(call.variables.targets)
        self._xp, self._dims = self._home.xp, call.variables.targets.shape[-1]
        widths = call.variables.bandwidth.reshape(-1)
        self._bandwidth = check_bandwidth(float(widths[0]) if len(widths) == 1 else widths, self._dims)
        self._source_scales, self._target_scales = (
            None
            if scales is None
            else check_scales(scales.ravel(), scales.size, self._bandwidth, name).reshape(scales.shape)
            for scales, name in zip(call[1:3], Call._fields[1:3], strict=True)
        )
        self._weights = None if job.log else call.variables.weights
        self._columns, self._dtype = job.values(call)
        self._wanted = Variables(*(job.wanted if call.incoming is not None else (False,) * 4))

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

        def motion(side: _Side, points: Array, moves: Array | None) -> _Motion:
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

    def _tables(self, ours: _Side, theirs: _Side, parts: list[Array]) -> Iterator[Array]:
        """`_sums` for each of several sets of columns, with slopes in bandwidths. A few share each transform."""
        xp, units = self._xp, self._xp.asarray(np.r_[1.0, self._bandwidth])
        for start in range(0, len(parts), _PARTS_AT_ONCE):
            group = xp.broadcast_arrays(*parts[start : start + _PARTS_AT_ONCE])
            tables = self._sums(ours, theirs, xp.concatenate(group, axis=-1)) * units
            yield from (tables[..., i * self._columns : (i + 1) * self._columns, :] for i in range(len(group)))

    def _sums(self, ours: _Side, theirs: _Side, columns: Array | None, sloped: bool = True) -> Array:
        """The sums of our columns (..., rows, c) at their points: (..., rows, c, 1 + d), or 1 without slopes."""
        xp = self._xp
        if ours.logs is None or theirs.logs is None:
            return self._plain_sums(ours, theirs, columns, sloped)
        assert columns is not None
        signs = [sign for sign in (1, -1) if (sign * columns > 0).any()] or [1]
        sizes, count = xp.concatenate([xp.maximum(sign * columns, 0) for sign in signs], axis=-1), columns.shape[-1]
        our_logs, their_logs = (xp.tile(side.logs, sizes.shape[-1] // max(self._columns, 1)) for side in (ours, theirs))
        table = self._logs(ours.points, theirs.points, xp.log(sizes, dtype=np.float64) + our_logs, sloped)
        table[..., 0] = sums = xp.exp(table[..., 0] + their_logs)
        for slopes in xp.moveaxis(table, -1, 0)[1:]:
            slopes *= sums
        if len(signs) == 2:
            return table[..., :count, :] - table[..., count:, :]
        return table if signs == [1] else -table

    def _plain_sums(self, ours: _Side, theirs: _Side, columns: Array | None, sloped: bool) -> Array:
        arrays, settings = (ours.points, theirs.points, columns), (self._tolerance, self._job.method)
        shapes = batch_shapes(ours.points.shape, theirs.points.shape, None if columns is None else columns.shape)
        device = choose_batch_device(self._job.device, arrays, shapes, *settings, sloped)
        dtype = np.dtype(np.float64) if self._needs_float64 else self._dtype
        with device.scope():
            sums = batch_sums(*arrays, self._bandwidth, *settings, device, dtype, sloped, ours.scales, theirs.scales)
            return self._home.asarray(sums if sloped else sums[..., None])

    def _logs(self, sources: Array, targets: Array, log_weights: Array, sloped: bool) -> Array:
        logs = log_sums(sources, targets, log_weights, self._bandwidth, self._tolerance, self._job.device, sloped)
        return self._home.asarray(logs if sloped else logs[..., None])

    def _table(self, sloped: bool) -> Array:
        """The transform, (..., m, k, 1 + d) with its slopes or (..., m, k, 1) without."""
        if self._job.log:
            return self._logs(self._variables.sources, self._variables.targets, self._sources.logs, sloped)
        return self._sums(self._sources, self._targets, self._weights, sloped)

    @lazy
    def _saved(self) -> Array | None:
        """What the transform saved, unless that is too coarse for this call's lever."""
        saved = self._call.saved
        if saved is None or self._power > Variables(*self._job.tracked).bandwidth:
            return None
        return None if saved.dtype == np.float32 and self._needs_float64 else saved

    @lazy
    def _needs_float64(self) -> bool:
        return self._call.order == 2 or self._tolerance < _FINEST_FLOAT32_EPS

    @lazy
    def _slopes(self) -> Array:
        return self._saved if self._saved is not None and self._saved.shape[-1] > 1 else self._table(True)

    @lazy
    def _results(self) -> Array:
        """(..., m, k)."""
        return (self._table(False) if self._saved is None else self._saved)[..., 0]

    @lazy
    def _sources(self) -> _Side:
        sources, _, logs, _ = self._variables
        if self._job.log and logs is None:
            logs = self._xp.zeros((*sources.shape[:-1], 1))
        return _Side(sources, self._source_scales, logs if self._job.log else None)

    @lazy
    def _targets(self) -> _Side:
        logs = None
        if self._job.log:  # An empty sum has no shares, and so no derivatives.
            logs = self._xp.where(self._results > -np.inf, -self._results, -np.inf)
        return _Side(self._variables.targets, self._target_scales, logs)

    @lazy
    def _every_weight(self) -> Array:
        if self._weights is None:
            return self._xp.ones((*self._variables.sources.shape[:-1], self._columns))
        return self._weights.astype(np.float64)

    @lazy
    def _widths(self) -> Array:
        return self._xp.asarray(self._bandwidth)

    @lazy
    def _power(self) -> int:
        """How many times this call multiplies its sums by a lever."""
        call = self._call
        if not call.order:
            return int(Variables(*self._job.tracked).bandwidth)
        stretches = sum(direction.bandwidth is not None for direction in call.directions)
        return call.order - 1 + stretches + self._wanted.bandwidth

    @lazy
    def _box(self) -> tuple[Array, np.ndarray]:
        return bounding_box(self._variables.sources, self._variables.targets)

    @lazy
    def _lever(self) -> float:
        """The half-width of the points, in the narrowest bandwidth, to this call's power."""
        if not self._power or not self._columns:
            return 0.0
        narrowest = math.prod(float(scales.min()) for scales in self._scales if scales.size)
        return float(np.max(self._box[1] / (self._bandwidth * narrowest)) ** self._power)

    @lazy
    def _scales(self) -> list[Array]:
        return [scales for scales in (self._source_scales, self._target_scales) if scales is not None]

    @lazy
    def _finest(self) -> float:
        return min(self._job.tolerance, _FINEST_RTOL if self._job.log else _FINEST_EPS)

    @lazy
    def _wraps(self) -> bool:
        """Whether the lever is too long to be made up for by finer sums."""
        return self._lever > _HARMLESS_LEVER and self._job.tolerance * _PLAIN_LEVER <= self._finest * self._lever

    @lazy
    def _tolerance(self) -> float:
        lever = self._lever
        if self._wraps and not self._job.log:
            lever = min(lever, ((self._dims + 1) * REACH * CLASS_RATIO ** len(self._scales)) ** self._power)
        return max(self._job.tolerance * _PLAIN_LEVER / max(lever, _PLAIN_LEVER), self._finest)

    @lazy
    def _frames(self) -> Iterable[Frame]:
        xp, (sources, targets, *_) = self._xp, self._variables
        whole = Frame(sources, targets, self._box[0] if self._power else xp.zeros(self._dims))
        if not self._wraps:
            return [whole]
        reaches = xp.full((*targets.shape[:-1], 1), REACH)
        if self._sources.logs is not None:  # In the tails, and beside heavier sources, a sum comes from farther away.
            heaviest = self._sources.logs.max(axis=-2, keepdims=True)
            gaps = xp.maximum(heaviest + self._targets.logs, 0.0).max(axis=-1, keepdims=True)
            reaches = xp.sqrt(2 * (gaps + math.log(sources.shape[-2])) + REACH**2)
        elif self._target_scales is not None:
            reaches = reaches * self._target_scales[..., None]
        return wrapped_frames(whole, self._box[1], self._bandwidth, reaches, self._source_scales)


def _masked(array: Array, mask: Array | None) -> Array:
    return array if mask is None else array * mask


def _pulls(table: Array, factors: Array) -> Array:
    return pulls_and_moments(table, factors, None, None)[0]


def _total(parts: Iterable[Variables]) -> Variables:
    def plus(one: Variables, other: Variables) -> Variables:
        return Variables(*(None if left is None else left + right for left, right in zip(one, other, strict=True)))

    return reduce(plus, parts)
