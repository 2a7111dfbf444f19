"""Read the arguments of a transform that a framework is recording, some of which may have no numbers yet."""

from typing import Any

import numpy as np

from gpufgt._arrays import as_array
from gpufgt._checks import as_floats, check_eps
from gpufgt._devices import device_of
from gpufgt._points import PLAIN_AXES, Axes, Points, read_lengths, read_points
from gpufgt.transform.batch_call import read_rows, shaped
from gpufgt.transform.explanation import check_method
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.frameworks.far_flung import FarFlungCall, detached
from gpufgt.transform.frameworks.operation import (
    Call,
    Framework,
    Variables,
    record_values,
    refuse_scales,
    widest_of,
    with_constants,
)
from gpufgt.transform.kinds import Inputs, framework_for, is_traced
from gpufgt.transform.shapes import batch_shapes


def transform(given: Inputs, bandwidth: Any, eps: float, method: str, device: str, max_memory: Any, out: Any) -> Any:
    """`gauss_transform`, for arguments of which one is traced."""
    if max_memory is not None or out is not None:
        raise TypeError("max_memory and out cannot be used with arrays that require gradients or are being traced")
    job = Transform(log=False, tolerance=check_eps(eps), method=method, device=device)
    return record(framework_for(*given, bandwidth), job, given, bandwidth)


def record(framework: Framework, job: Transform, given: Inputs, bandwidth: Any) -> Any:
    """Either transform, as the framework's kind of array."""
    beside = given.targets if framework.owns(given.targets) else next(filter(is_traced, (*given, bandwidth)))
    refuse_scales(*map(framework.is_tracked, given[3:]))
    sources, read_sources = _read_points(framework, given.sources, "source", None)
    axes = PLAIN_AXES if read_sources is None else read_sources.axes
    targets, read_targets = _read_points(framework, given.targets, "target", axes)
    names = ("log_weights" if job.log else "weights", *Inputs._fields[3:])
    weights, *scales = (read_floats(framework, value, name) for value, name in zip(given[2:], names, strict=True))
    shapes = batch_shapes(sources.shape, targets.shape, None if weights is None else weights.shape, names[0])
    for array, shape, name in zip(scales, shapes[:2], names[1:], strict=True):
        require_one_each(array, shape, name)
    widths = _read_bandwidth(framework, bandwidth, axes, shapes.sources[-1])
    if not job.log:
        check_eps(job.tolerance, widest_of(sources, targets, weights))
        check_method(job.method, shapes.sources[-1])

    def lined_up(array: Any, shape: Any, last_axes: int) -> Any:
        axes = len(shapes.batch) + last_axes
        return array if array is None or array.ndim == axes else shaped(array, (1,) * (axes - len(shape)) + shape)

    variables = map(lined_up, (sources, targets, weights, widths), (*shapes[:3], tuple(widths.shape)), (2, 2, 2, 1))
    scales = [lined_up(array, shape[:-1], 1) for array, shape in zip(scales, shapes[:2], strict=True)]
    call = Call(Variables(*variables), *scales)
    if any(points is not None and points.long for points in (read_sources, read_targets)):
        values = FarFlungCall(framework, job, call, beside, read_sources, read_targets).record()
    else:
        values = record_values(framework, job, with_constants(framework, call, beside))
    values = values if shapes.has_columns else values.squeeze(-1)
    return framework.finish(values, beside, None if job.log else job.tolerance)


def read_floats(framework: Framework, value: Any, name: str) -> Any:
    """The framework's own array, or a NumPy or CuPy one, as float32 or float64. None stays None."""
    if value is None or framework.owns(value):
        return value if value is None else framework.floats(value, name)
    with device_of(value).scope(value):
        return as_floats(as_array(value, name))


def require_one_each(scales: Any, points_shape: tuple[int, ...], name: str) -> None:
    """Check the shape of scales, if there are any."""
    if scales is not None and tuple(scales.shape) != points_shape[:-1]:
        raise ValueError(f"{name} must have shape {points_shape[:-1]}, one for each point, not {tuple(scales.shape)}")


def _read_points(framework: Framework, value: Any, side: str, axes: Axes | None) -> tuple[Any, Points | None]:
    """The points in their own shape, and unless they stay with the framework, as exact rows."""
    if framework.owns(value) and not framework.may_be_long(value):
        if axes is not None and axes.kinds:  # raises, saying which axis holds times
            read_points(np.zeros((1, len(axes.kinds))), f"{side}s", axes)
        return framework.floats(value, f"{side}s"), None
    with device_of(value).scope(value):
        points, _, shape = read_rows(value, None, side, axes)
        return points.values.reshape(shape), points


def _read_bandwidth(framework: Framework, value: Any, axes: Axes, dims: int) -> Any:
    """(1,) or (d,). The framework's own are checked once they have numbers."""
    if not framework.owns(value) or axes.kinds:
        return read_lengths(detached(value), axes, dims)
    if tuple(value.shape) not in ((), (dims,)):
        raise ValueError(f"bandwidth must be a scalar or have shape ({dims},), not {tuple(value.shape)}")
    return framework.floats(value, "bandwidth").reshape(-1)
