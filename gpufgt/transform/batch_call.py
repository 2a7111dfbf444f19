"""`gauss_transform` where the sources or the weights have leading axes: input rules, and the array that comes back."""

from typing import Any

import numpy as np

from gpufgt._arrays import Array, as_array, is_mps, like, namespace, off_card, on_its_card
from gpufgt._checks import as_floats, check_eps, require_finite
from gpufgt._devices import Device, choose_device
from gpufgt._points import Axes, Points, read_lengths, read_points
from gpufgt.transform.batches import Batch, batch_sums, choose_batch_device
from gpufgt.transform.explanation import check_method
from gpufgt.transform.far_flung import FarFlung
from gpufgt.transform.kinds import Inputs, is_dask
from gpufgt.transform.prepared import Prepared
from gpufgt.transform.shapes import Shape, as_rows, batch_shapes, count_axes, counted_as_rows
from gpufgt.transform.tails.scales import check_scales


def transform(given: Inputs, bandwidth: Any, eps: float, method: str, device: str, max_memory: Any, out: Any) -> Any:
    """The arguments are those of `gauss_transform`."""
    if max_memory is not None or out is not None or any(map(is_dask, given)):
        raise TypeError(
            "max_memory, out and Dask arrays need sources (n, d) and weights (n,) or (n, k); pass one cloud at a time"
        )
    with choose_device(device, *given).scope(*given):
        read = Inputs(*map(off_card, given, Inputs._fields)) if device == "cpu" else given
        sources, source_scales, source_shape = read_rows(read.sources, read.source_scales, "source")
        targets, target_scales, target_shape = read_rows(read.targets, read.target_scales, "target", sources.axes)
        weights = None if read.weights is None else as_floats(as_array(read.weights, "weights"))
        shapes = batch_shapes(source_shape, target_shape, None if weights is None else weights.shape)
        widths = read_lengths(bandwidth, sources.axes, dims := shapes.sources[-1])
        dtype = np.result_type(sources.values, targets.values, sources.values if weights is None else weights)
        settings = widths, check_eps(eps, np.float32 if is_mps(given.targets) else dtype), check_method(method, dims)
        with counted_as_rows(sources=source_shape, targets=target_shape):
            source_scales = check_scales(source_scales, len(sources.values), widths, "source_scales")
            target_scales = check_scales(target_scales, len(targets.values), widths, "target_scales")
    chosen = choose_batch_device(device, given, shapes, *settings[1:])
    with chosen.scope(*given):
        arrays = Inputs(
            shaped(sources.values, shapes.sources),
            shaped(targets.values, shapes.targets),
            shaped(weights, shapes.weights or ()),
            shaped(source_scales, shapes.sources[:-1]),
            shaped(target_scales, shapes.targets[:-1]),
        )
        if sources.long or targets.long:
            values = _far_flung_sums(arrays, sources, targets, settings, chosen)
        else:
            values = batch_sums(*arrays[:3], *settings, chosen, dtype, False, *arrays[3:])
        return like(values if shapes.has_columns else values[..., 0], given.targets)


def read_rows(points: Any, scales: Any, side: str, axes: Axes | None = None) -> tuple[Points, Any, Shape]:
    """The points and their scales as rows, and the points' own shape."""
    if count_axes(points) <= 2:
        read = read_points(points, f"{side}s", axes)
        return read, scales, read.values.shape[: count_axes(points) or 2]
    rows, scales, shape = as_rows(points, scales, side)
    with counted_as_rows(**{f"{side}s": shape}):
        return read_points(rows, f"{side}s", axes), scales, shape


def shaped(array: Array | None, shape: Shape) -> Array:
    """`array.reshape(shape)`, wherever it lies. None stays None."""
    with on_its_card(array):
        return None if array is None else array.reshape(shape)


def row_numbers(points: Array) -> Array:
    """(..., n, 1): where each of the points (..., n, d) is among their rows."""
    with on_its_card(points):
        return namespace(points).arange(points[..., 0].size).reshape(*points.shape[:-1], 1)


def _far_flung_sums(
    arrays: Inputs, sources: Points, targets: Points, settings: tuple[np.ndarray, float, str], device: Device
) -> Array:
    """For long integers and times. In place of the points, the batch deals out the numbers of their rows."""
    for name in ("sources", "weights", "targets"):
        if (array := getattr(arrays, name)) is not None:
            require_finite(array, name)

    def one_cloud(cloud: Inputs) -> Array:
        ours, theirs = sources.take(cloud.sources[:, 0]), targets.take(cloud.targets[:, 0])
        weights = np.ones((1, 1)) if cloud.weights is None else cloud.weights
        sums = FarFlung(ours, Prepared(ours.values, weights, cloud.source_scales, *settings, reused=False))
        return sums.values(theirs, cloud.target_scales, np.dtype(np.float64), False, device)

    batch = Batch(arrays._replace(sources=row_numbers(arrays.sources), targets=row_numbers(arrays.targets)))
    return batch.run(one_cloud, None, device, 1, np.float64)[..., 0]
