"""Record a transform of long integers or times: a call for each group of targets, from an origin of its own."""

from typing import Any

import numpy as np

from gpufgt._arrays import as_array, is_torch
from gpufgt._checks import require_finite
from gpufgt._devices import device_of
from gpufgt._origins import (
    GAUSSIAN_REACH,
    ROUNDING_PER_EPS,
    Group,
    Neighbours,
    block_sides,
    by_block,
    log_rounding,
    long_axes,
)
from gpufgt._points import ALL, PLAIN_AXES, Points, read_lengths, read_points
from gpufgt.transform.batch_call import row_numbers
from gpufgt.transform.far_flung import scale_range
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.frameworks.operation import Call, Framework, record_values, with_constants
from gpufgt.transform.kinds import Inputs, is_traced
from gpufgt.transform.log_transform import check_log_weights
from gpufgt.transform.tails.scales import check_scales


def detached(value: Any) -> Any:
    """`value`, in a form whose numbers may be read."""
    return value.detach() if is_torch(value) else value


class FarFlungCall:
    """`sides` are the sources and the targets as exact rows, or None for floats that are the framework's own."""

    def __init__(self, framework: Framework, job: Transform, call: Call, beside: Any, *sides: Points | None) -> None:
        self._framework, self._job, self._call, self._beside = framework, job, call, beside
        self._sides = []
        for points, array, name in zip(sides, call.variables, ("sources", "targets"), strict=False):
            with device_of(array := detached(array)).scope(array):
                self._sides.append(points or read_points(array.reshape(-1, array.shape[-1]), name))
                require_finite(self._sides[-1].values, name)
        self._widths = read_lengths(detached(call.variables.bandwidth).squeeze(), PLAIN_AXES, array.shape[-1])
        weights = detached(call.variables.weights)
        if weights is not None and not is_traced(weights):  # No group may hold a bad one.
            with device_of(weights).scope(weights):
                weights = as_array(weights, "weights")
                if job.log:
                    check_log_weights(weights)
                else:
                    require_finite(weights, "weights")

    def record(self) -> Any:
        """(..., m, k)."""
        batch, xp = self._call.batch, self._framework.xp
        clouds = [self._record_cloud(index) for index in np.ndindex(batch)]
        return xp.stack(clouds).reshape(*batch, *clouds[0].shape)

    def _record_cloud(self, index: tuple[int, ...]) -> Any:
        def own(array: Any) -> Any:
            return None if array is None else array[tuple(i % array.shape[axis] for axis, i in enumerate(index))]

        cloud = Call.of([own(array) for array in self._call.flat])
        sources, targets = (
            points.take(own(row_numbers(np.empty((*array.shape[:-1], 1), bool)))[:, 0])
            for points, array in zip(self._sides, self._call.variables, strict=False)
        )
        groups, parts = self._groups(cloud, sources, targets), []
        for group in groups:
            ours, theirs = group.source_rows(), group.target_rows
            variables = cloud.variables._replace(
                sources=self._around(cloud.variables.sources, sources, group.origin, ours),
                targets=self._around(cloud.variables.targets, targets, group.origin, theirs),
                weights=_rows_of(cloud.variables.weights, ours),
            )
            part = Call(variables, _rows_of(cloud.source_scales, ours), _rows_of(cloud.target_scales, theirs))
            parts.append(record_values(self._framework, self._job, with_constants(self._framework, part, self._beside)))
        if len(parts) == 1:
            return parts[0]
        return self._framework.xp.concatenate(parts)[np.concatenate([group.target_rows for group in groups]).argsort()]

    def _groups(self, cloud: Call, sources: Points, targets: Points) -> list[Group]:
        long, tolerance = long_axes(sources, targets), self._job.tolerance
        if self._job.log:  # With weights of any range, any source may matter.
            blocks = by_block(targets, block_sides(long, self._widths, log_rounding(tolerance)))
            return [Group(origin, rows, lambda: ALL, b"") for origin, rows in blocks]
        scales = np.ones(2)
        for given, points, name in zip(cloud[1:3], (sources, targets), Inputs._fields[3:], strict=True):
            with device_of(given).scope(given):
                scales *= scale_range(check_scales(given, len(points.values), self._widths, name))
        sides = block_sides(long, scales[0] * self._widths, ROUNDING_PER_EPS * tolerance)
        return Neighbours(sources).groups(targets, sides, GAUSSIAN_REACH * scales[1] * self._widths)

    def _around(self, array: Any, points: Points, origin: np.ndarray, rows: Any) -> Any:
        if not is_traced(array):
            return points.around(origin, rows)
        return _rows_of(array, rows) - self._framework.constant(origin, array)


def _rows_of(array: Any, rows: Any) -> Any:
    return array if array is None or rows is ALL else array[rows]
