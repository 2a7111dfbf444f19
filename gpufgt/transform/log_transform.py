"""The log of the transform, from the logs of its weights: a log-sum-exp over Gaussians."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

from gpufgt._arrays import Array, as_array, like, namespace, off_card, on_its_card, to_host
from gpufgt._checks import as_floats, require_finite
from gpufgt._devices import Device, choose_device
from gpufgt._eager import eager_unless
from gpufgt._origins import Group, Neighbours, block_sides, log_rounding, long_axes
from gpufgt._points import Points, read_lengths
from gpufgt._workloads import DENSITY_EPS
from gpufgt.transform.batch_call import read_rows, row_numbers, shaped
from gpufgt.transform.batches import Batch, batch_logs, choose_batch_device
from gpufgt.transform.kinds import MAX_POINTS, Inputs, framework_for, handler_for
from gpufgt.transform.prepared import column_logs
from gpufgt.transform.shapes import Shapes, batch_shapes, broadcast_leading
from gpufgt.transform.tails.logarithm import LogSum, check_rtol
from gpufgt.transform.tails.small_card import run_within_memory
from gpufgt.transform.tails.towering import SplitLogSum, towering_limit


def _in_compiled_graph(*arguments: Any, **options: Any) -> Any:
    from gpufgt.transform.frameworks import compiling

    return compiling.log_gauss_transform(*arguments, **options)


@eager_unless(_in_compiled_graph)
def log_gauss_transform(
    sources: Any, targets: Any, log_weights: Any = None, *, bandwidth: Any, rtol: float = 1e-6, device: str = "auto"
) -> Any:
    """The log of `gauss_transform`, for weights given by their logs, with a relative error however small the sum.

        L(t) = log sum_j exp(log_weights_j - 1/2 sum_k ((t_k - s_jk) / bandwidth_k)^2)

    Every result is within `rtol`, plus its own rounding. It is -inf only where every log-weight is. PyTorch and JAX
    can differentiate it twice in the points, the log-weights and the bandwidth.

    Parameters
    ----------
    sources, targets, bandwidth, device
        As in `gauss_transform`, with leading axes that broadcast. Files and Dask arrays are read whole.
    log_weights : (..., n) or (..., n, k), optional
        Of any range, and zeros by default. -inf stands for a weight of zero.
    rtol : float
        0 gives the exact sum. In up to three dimensions the time is near-linear down to 1e-11.

    Returns
    -------
    (..., m) or (..., m, k), the same kind of array as `targets` and on their device. It is float32 when the points
    and log-weights all are, and otherwise float64.

    Examples
    --------
    >>> log_gauss_transform([0.0, 1.0], [101.0], [0.0, 2000.0], bandwidth=1.0)
    array([-3000.])
    """
    given, rtol = Inputs(sources, targets, log_weights, None, None), check_rtol(rtol)
    if handler_for(*given, bandwidth) == "frameworks":
        calls = import_module("gpufgt.transform.frameworks.calls")
        job = calls.Transform(log=True, tolerance=rtol, device=device)
        return calls.record(framework_for(*given, bandwidth), job, given, bandwidth)
    with (home := choose_device("auto" if device == "cuda" else device, *given)).scope(*given):
        read = Inputs(*map(off_card, given, Inputs._fields)) if device == "cpu" else given
        ours, _, source_shape = read_rows(read.sources, None, "source")
        theirs, _, target_shape = read_rows(read.targets, None, "target", ours.axes)
        logs = None if log_weights is None else as_floats(as_array(read.weights, "log_weights"))
        shapes = batch_shapes(source_shape, target_shape, None if logs is None else logs.shape, "log_weights")
        widths = read_lengths(bandwidth, ours.axes, shapes.sources[-1])
        points = shaped(ours.values, shapes.sources), shaped(theirs.values, shapes.targets)
        logs = shaped(logs, shapes.weights) if shapes.weights else np.zeros((shapes.sources[-2], 1), ours.values.dtype)
        check_log_inputs(*points, logs)
        if ours.long or theirs.long:
            results = _far_flung_logs(ours, theirs, Inputs(*points, logs, None, None), widths, rtol, device)
        else:
            results = log_sums(*points, logs, widths, rtol, device, gradient=False)
        with np.errstate(over="ignore"):
            results = home.asarray(results, np.result_type(*points, logs))
        return like(results if shapes.has_columns else results[..., 0], targets)


def check_log_inputs(sources: Array, targets: Array, log_weights: Array | None) -> None:
    """Raise a ValueError for numbers that `log_sums` cannot take."""
    for points, name in ((sources, "sources"), (targets, "targets")):
        if points.shape[-2] > MAX_POINTS:
            raise ValueError(f"{name} has {points.shape[-2]} rows; the limit is {MAX_POINTS}")
        require_finite(points, name)
    if log_weights is not None:
        check_log_weights(log_weights)


def check_log_weights(log_weights: Array) -> None:
    """Raise a ValueError if any of (..., n, k) is NaN or +inf."""
    with on_its_card(log_weights):
        if not (good := log_weights < np.inf).all():
            place = tuple(np.argwhere(~to_host(good))[0].tolist())
            row = place[:-1] if log_weights.ndim > 2 else place[0]
            raise ValueError(f"log_weights must be finite or -inf, but row {row} holds {float(log_weights[place])}")


def log_sums(
    sources: Array, targets: Array, log_weights: Array, bandwidth: np.ndarray, rtol: float, device: str, gradient: bool
) -> Array:
    """float64 logs (..., m, k), or (..., m, k, 1 + d) with their gradients, on whichever device found them.

    Takes checked floats (..., n, d), (..., m, d) and (..., n, k).
    """
    chosen = _choose_device(device, sources, targets, log_weights, gradient)
    with chosen.scope():
        one_cloud = _cloud_logs(bandwidth, rtol, chosen, gradient)
        return batch_logs(sources, targets, log_weights, bandwidth, rtol, chosen, gradient, one_cloud)


def _choose_device(device: str, sources: Array, targets: Array, log_weights: Array, gradient: bool) -> Device:
    arrays = sources, targets, log_weights
    batch = broadcast_leading({name: array.shape[:-2] for name, array in zip(Inputs._fields, arrays, strict=False)})
    shapes = Shapes(sources.shape, targets.shape, log_weights.shape, batch, has_columns=True)
    return choose_batch_device(device, arrays, shapes, DENSITY_EPS, "auto", gradient)


def _cloud_logs(
    bandwidth: np.ndarray, rtol: float, device: Device, gradient: bool
) -> Callable[[Array, Array, Array], Array]:
    """A function from one cloud's sources (n, d), targets (m, d) and log-weights (n, k) to its logs."""

    def logs(sources: Array, targets: Array, log_weights: Array) -> Array:
        def work(on: Device) -> Array:
            return column_logs(sums_on(on), on.asarray(targets, np.float64), rtol, gradient, on)

        def sums_on(on: Device) -> Iterator[Any]:
            first = None
            for column in log_weights.T:
                if (limit := towering_limit(column, len(bandwidth))) is not None:
                    yield SplitLogSum(sources, column, bandwidth, on, limit)
                elif first is None:
                    yield (first := LogSum(sources, column, bandwidth, on, logs=True))
                else:
                    yield first.with_weights(column, logs=True)

        return run_within_memory(work, device)

    return logs


def _far_flung_logs(
    sources: Points, targets: Points, arrays: Inputs, bandwidth: np.ndarray, rtol: float, device: str
) -> Array:
    """For long integers and times. In place of the points, the batch deals out the numbers of their rows."""
    chosen = _choose_device(device, *arrays[:3], gradient=False)
    logs = _cloud_logs(bandwidth, rtol, chosen, gradient=False)
    sides = block_sides(long_axes(sources, targets), bandwidth, log_rounding(rtol))

    def one_cloud(cloud: Inputs) -> Array:
        ours, theirs, weights = sources.take(cloud.sources[:, 0]), targets.take(cloud.targets[:, 0]), cloud.weights

        def evaluate(group: Group) -> Array:
            rows = group.source_rows()
            found = logs(ours.around(group.origin, rows), theirs.around(group.origin, group.target_rows), weights[rows])
            return chosen.asarray(found)

        ceiling = to_host(namespace(weights).max(weights, axis=0)) + np.log(len(weights)) if len(weights) else -np.inf
        return Neighbours(ours).logs(theirs, sides, bandwidth, ceiling, evaluate)

    with chosen.scope():
        batch = Batch(arrays._replace(sources=row_numbers(arrays.sources), targets=row_numbers(arrays.targets)))
        return batch.run(one_cloud, None, chosen, 1, np.float64)[..., 0]
