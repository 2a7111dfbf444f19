"""The transforms that a derivative is made of: from the sources to the targets and back, as finely as it needs."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._checks import check_bandwidth
from gpufgt._devices import device_of
from gpufgt._lazy import lazy
from gpufgt.transform.batches import batch_sums, choose_batch_device
from gpufgt.transform.frameworks.levers import CLASS_RATIO, REACH, Frame, bounding_box, wrapped_frames
from gpufgt.transform.frameworks.operation import Call, Variables
from gpufgt.transform.frameworks.remote import RemoteTargets
from gpufgt.transform.log_transform import log_sums
from gpufgt.transform.shapes import batch_shapes
from gpufgt.transform.tails.scales import check_scales

if TYPE_CHECKING:
    from gpufgt.transform.frameworks.derivatives import Transform

_FINEST_EPS, _FINEST_RTOL = 1e-12, 1e-11
FINEST_FLOAT32_EPS = 0.999999e-6
_PLAIN_LEVER = 16
"""Up to this lever, in bandwidths, the sums keep their tolerance. Beyond it they are made finer in proportion."""
_HARMLESS_LEVER = 1000
"""Up to this one the coordinates are never wrapped, even when the sums can be made no finer."""
_PARTS_AT_ONCE = 8


class Side(NamedTuple):
    """The sources or the targets."""

    points: Array
    scales: Array | None
    logs: Array | None
    """For the log, what each point adds to the exponent of its pairs: its log-weight, or minus its result."""


class Passes:
    """The work of one call, whose clouds all have one bandwidth. `derivatives.py` adds the formulas."""

    def __init__(self, job: "Transform", call: Call) -> None:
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

    def _tables(self, ours: Side, theirs: Side, parts: list[Array]) -> Iterator[Array]:
        """`_sums` for each of several sets of columns, with slopes in bandwidths. A few share each transform."""
        xp, units = self._xp, self._xp.asarray(np.r_[1.0, self._bandwidth])
        for start in range(0, len(parts), _PARTS_AT_ONCE):
            group = xp.broadcast_arrays(*parts[start : start + _PARTS_AT_ONCE])
            tables = self._sums(ours, theirs, xp.concatenate(group, axis=-1)) * units
            yield from (tables[..., i * self._columns : (i + 1) * self._columns, :] for i in range(len(group)))

    def _sums(self, ours: Side, theirs: Side, columns: Array | None, sloped: bool = True) -> Array:
        """The sums of our columns (..., rows, c) at their points: (..., rows, c, 1 + d), or 1 without slopes."""
        if not self._job.log:
            return self._plain_sums(ours, theirs, columns, sloped)
        if not (remote := self._remote):
            return self._share_sums(ours, theirs, columns, sloped)
        others, at_targets = self._targets._replace(logs=remote.left_out(self._targets.logs)), theirs is self._targets
        table = self._share_sums(ours if at_targets else others, others if at_targets else theirs, columns, sloped)
        remote.add_sums(table, columns, at_targets)
        return table

    def _share_sums(self, ours: Side, theirs: Side, columns: Array, sloped: bool) -> Array:
        """For the log, where a pair's kernel is its share of its target's sum."""
        xp = self._xp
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

    def _plain_sums(self, ours: Side, theirs: Side, columns: Array | None, sloped: bool) -> Array:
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
        return self._call.order == 2 or self._tolerance < FINEST_FLOAT32_EPS

    @lazy
    def _slopes(self) -> Array:
        return self._saved if self._saved is not None and self._saved.shape[-1] > 1 else self._table(True)

    @lazy
    def _results(self) -> Array:
        """(..., m, k)."""
        return (self._table(False) if self._saved is None else self._saved)[..., 0]

    @lazy
    def _sources(self) -> Side:
        sources, _, logs, _ = self._variables
        if self._job.log and logs is None:
            logs = self._xp.zeros((*sources.shape[:-1], 1))
        return Side(sources, self._source_scales, logs if self._job.log else None)

    @lazy
    def _targets(self) -> Side:
        logs = None
        if self._job.log:  # An empty sum has no shares, and so no derivatives.
            logs = self._xp.where(self._results > -np.inf, -self._results, -np.inf)
        return Side(self._variables.targets, self._target_scales, logs)

    @lazy
    def _remote(self) -> RemoteTargets | None:
        arrays = *self._variables[:2], self._sources.logs, self._widths, self._results
        return RemoteTargets.among(*arrays, max(self._tolerance, _FINEST_RTOL))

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
