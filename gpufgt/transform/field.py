"""The public transform: input rules, the choice of device, and the kind of array that comes back."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from gpufgt._arrays import Array, card_of, is_float_array, is_mps, like, off_card, to_host
from gpufgt._checks import check_eps, check_weights, require_finite
from gpufgt._devices import CPU, Device, choose_device, device_of
from gpufgt._eager import eager, eager_unless
from gpufgt._lazy import lazy
from gpufgt._plan.costs import Workload
from gpufgt._points import PLAIN_AXES, Axes, Points, read_lengths, read_points
from gpufgt._stored import public
from gpufgt._workloads import SHORT_CALL_PRODUCTS, log_workload, transform_workload
from gpufgt.transform import batch_call, short_call
from gpufgt.transform.explanation import Explanation, check_method
from gpufgt.transform.far_flung import FarFlung
from gpufgt.transform.kinds import MAX_POINTS, Handler, Inputs, handler_for
from gpufgt.transform.prepared import Prepared
from gpufgt.transform.shapes import as_rows, count_axes, over_mesh
from gpufgt.transform.tails.logarithm import check_rtol
from gpufgt.transform.tails.scales import check_scales

_SCALED_COST = 10
"""Of a transform with scales, in plain ones."""


def _in_compiled_graph(*arguments: Any, **options: Any) -> Any:
    from gpufgt.transform.frameworks import compiling

    return compiling.gauss_transform(*arguments, **options)


@eager_unless(_in_compiled_graph)
def gauss_transform(
    sources: Any,
    targets: Any,
    weights: Any = None,
    *,
    bandwidth: Any,
    eps: float = 1e-6,
    source_scales: Any = None,
    target_scales: Any = None,
    method: str = "auto",
    device: str = "auto",
    max_memory: float | None = None,
    out: np.ndarray | None = None,
) -> Any:
    """Sum Gaussians centred on `sources` at each of `targets`, in time linear in their numbers.

        G(t) = sum_j w_j exp(-1/2 sum_k ((t_k - s_jk) / bandwidth_k)^2)

    Every result is within `eps * P`, where P is the largest value anywhere of the transform of |weights|.

    Parameters
    ----------
    sources, targets : (..., n, d) and (..., m, d), or (n,) and (m,)
        Lists, or NumPy, pandas, CuPy, PyTorch or JAX arrays. Above three dimensions the time is O(n m) unless
        the kernel is narrow. Memory-mapped files go through in chunks, Dask arrays give a lazy result, and
        PyTorch and JAX can differentiate, map and compile it. Integers, dates and durations lose nothing, and
        the columns of two tables are matched by name. Leading axes broadcast, for a batch of clouds or a mesh of
        targets.
    weights : (..., n) or (..., n, k), optional
        Of any sign; ones by default. They have columns when they have as many axes as the sources, or more. Each
        column of each cloud has its own P.
    bandwidth : scalar or (d,)
        The Gaussians' standard deviation: a duration on an axis of times. A Series or a dict goes by column name.
    eps : float
        From 1e-12 (1e-6 for float32 results) to 0.1.
    source_scales, target_scales : (..., n) and (..., m), optional
        Positive factors on the bandwidth, point by point. P at a target is then that of the transform with
        its scale. The time stays linear with one of the two; with both it follows the number of close pairs.
    method : str
        "auto" chooses by cost. "direct" sums every pair. "near", "hermite", "taylor" and "hermite-taylor" force
        one route; the last three need d <= 3.
    device : "auto", "cpu" or "cuda"
    max_memory : bytes, optional
        Work in chunks, in about this much memory beside the inputs and the result. For memory-mapped inputs,
        and for each task on Dask arrays, the default is 1 GiB.
    out : NumPy array or memmap, optional
        Where to write the result, a chunk at a time. It must have the result's shape and dtype.

    Returns
    -------
    (..., m) or (..., m, k), the same kind of array as `targets` and on their device. It is float32 when the points
    and weights all are, and otherwise float64.

    Examples
    --------
    >>> gauss_transform([0.0, 1.0], [0.0], bandwidth=1.0).round(4)
    array([1.6065])
    """
    if source_scales is target_scales is max_memory is out is None:
        values = short_call.transform(sources, targets, weights, bandwidth, eps, method, device)
        if values is not None:
            return values
    handler = handler_for(sources, targets, weights, bandwidth, source_scales, target_scales)
    is_batch = count_axes(sources) > 2 or count_axes(weights) > 2
    if handler or is_batch or count_axes(targets) > 2 or max_memory is not None or out is not None:
        inputs = Inputs(sources, targets, weights, source_scales, target_scales)
        if is_batch and handler in (None, "streaming", "distributed"):
            return batch_call.transform(inputs, bandwidth, eps, method, device, max_memory, out)
        if not is_batch and count_axes(targets) > 2:
            options = {"bandwidth": bandwidth, "eps": eps, "method": method, "device": device, "max_memory": max_memory}
            return _at_mesh(inputs, out, options)
        return _module(handler or "streaming").transform(inputs, bandwidth, eps, method, device, max_memory, out)
    field = SingleUse(
        sources, weights, bandwidth=bandwidth, eps=eps, source_scales=source_scales, method=method, device=device
    )
    return field._evaluate(targets, target_scales, gradient=False)


@public(
    "gpufgt",
    "_points _residues _long _axes _weights _has_columns _scales _bandwidth _eps _method _device",
    derived="_borrowed _prepared _far_flung _negative_row",
)
class GaussTransform:
    """The field of `gauss_transform`, with the work on its sources kept from call to call.

    It holds its own copy of the sources and weights. The arguments are those of `gauss_transform`, for one cloud.
    Targets may be a mesh (..., d), whose leading axes then stand for m in each result.
    """

    _reused = True
    _borrowed: tuple[Any, ...] = ()
    # With `_points`, these are the fields of the sources' `Points`.
    _residues: Array | None = None
    _long: tuple[bool, ...] | None = None
    _axes: Axes = PLAIN_AXES

    @eager
    def __init__(
        self,
        sources: Any,
        weights: Any = None,
        *,
        bandwidth: Any,
        eps: float = 1e-6,
        source_scales: Any = None,
        method: str = "auto",
        device: str = "auto",
    ) -> None:
        # Arrays that were not copied are read by the call itself, so its scope must guard them too.
        self._borrowed = () if self._reused else (sources, weights)
        # Floats that are only borrowed need no work here, so they skip the card's scope, which is slow to enter.
        as_given = not self._reused and is_float_array(sources) and (weights is None or is_float_array(weights))
        home = CPU if as_given and source_scales is None else choose_device(device, sources, weights, source_scales)
        with home.scope(sources, weights, source_scales):
            if device == "cpu":
                sources, weights = off_card(sources, "sources"), off_card(weights, "weights")
                source_scales = off_card(source_scales, "source_scales")
            self._points, self._residues, self._long, self._axes = _read(sources, "sources")
            count, dims = self._points.shape
            given = None if weights is None else check_weights(weights, count, finite=False)
            self._has_columns = given is not None and given.ndim == 2
            given = np.array([1], self._points.dtype) if given is None else given
            self._weights = given if self._has_columns else given[:, None]
            if self._reused:
                require_finite(self._points, "sources")
                require_finite(self._weights, "weights")
                self._points, self._weights = self._points.copy(), self._weights.copy()
            self._bandwidth, self._eps = read_lengths(bandwidth, self._axes, dims), check_eps(eps)
            self._scales = check_scales(source_scales, count, self._bandwidth, "source_scales")
        self._method, self._device = check_method(method, dims), device

    @eager
    def __call__(self, targets: Any, *, target_scales: Any = None) -> Any:
        """The values at `targets`: (m,) or (m, k), within `eps * P`. PyTorch and JAX can differentiate them."""
        if count_axes(targets) > 2:
            return over_mesh(lambda rows, scales: self(rows, target_scales=scales), targets, target_scales)
        if handler_for(targets, target_scales) == "frameworks":
            return self._record(targets, target_scales, None)
        return _by_chunks(partial(self._evaluate, gradient=False), targets, target_scales)

    @eager
    def gradient(self, targets: Any, *, target_scales: Any = None) -> Any:
        """The gradients at `targets`: (m, d) or (m, k, d), within `eps * P / bandwidth` on each axis.

        With scales, that is the narrowest scaled bandwidth that the target meets. The axes are in the sources'
        order, and along one of times the gradient is per second.
        """
        return _by_chunks(partial(self._evaluate, gradient=True), targets, target_scales)

    @eager
    def log(self, targets: Any, rtol: float = 1e-6, *, target_scales: Any = None) -> Any:
        """The natural log of the values, as float64 (m,) or (m, k), for weights that are not negative.

        Each is within `rtol`, plus its own rounding, however far out in the tail; `eps` plays no part.
        `rtol=0` gives the exact sum. The log is -inf only where no weight is positive. PyTorch and JAX can
        differentiate it.

        >>> GaussTransform([0.0, 1.0], bandwidth=1.0).log([101.0])
        array([-5000.])
        """
        rtol = check_rtol(rtol) * (self._method != "direct")
        if handler_for(targets, target_scales) == "frameworks":
            return over_mesh(partial(self._record, rtol=rtol), targets, target_scales)
        return _by_chunks(partial(self._log, rtol=rtol), targets, target_scales)

    @eager
    def explain(self, targets: Any, *, target_scales: Any = None) -> Explanation:
        """How the values at `targets` are computed: routes, box side, order and error bound."""
        if count_axes(targets) > 2:
            targets, target_scales, _ = as_rows(targets, target_scales, "target")
        device = self._choose_device(targets, target_scales, self._workload(targets, target_scales, False))
        with device.scope(targets, target_scales):
            points, scales = self._read_targets(targets, target_scales)
            require_finite(points.values, "targets")
            sums, at = self._sums_for(points)
            return sums.explain(at, scales, device)

    def _record(self, targets: Any, target_scales: Any, rtol: float | None) -> Any:
        """The values, or given `rtol` their logs, at targets that a framework is tracing."""
        return import_module("gpufgt.transform.frameworks.fields").record_field(self, targets, target_scales, rtol)

    def _evaluate(self, targets: Any, target_scales: Any, gradient: bool, with_values: bool = False) -> Any:
        """Values or gradients. `with_values` puts each value before its gradient on the last axis."""
        device = self._choose_device(targets, target_scales, self._workload(targets, target_scales, gradient))
        with device.scope(targets, target_scales, *self._borrowed):
            points, scales = self._read_targets(targets, target_scales)
            dtype = np.promote_types(np.promote_types(points.values.dtype, self._points.dtype), self._weights.dtype)
            if dtype.itemsize == 4 or is_mps(targets):
                check_eps(self._eps, np.float32)
            sums, at = self._sums_for(points)
            result = sums.values(at, scales, dtype, gradient, device)
            if gradient and self._axes.ticks:
                result[..., 1:] *= device_of(result).asarray(self._axes.per_second)
            result = result if self._has_columns else result[:, 0]
            return like(result[..., 1:].copy() if gradient and not with_values else result, targets)

    def _log(self, targets: Any, target_scales: Any, rtol: float, gradient: bool = False) -> Any:
        """Logs. `gradient` puts the gradient of each after it, on a last axis."""
        workload = log_workload(len(self._points), _count(targets), len(self._bandwidth), self._weights.shape[1])
        device = self._choose_device(targets, target_scales, workload)
        with device.scope(targets, target_scales):
            points, scales = self._read_targets(targets, target_scales)
            require_finite(points.values, "targets")
            if (row := self._negative_row) is not None:
                raise ValueError(
                    f"weights must not be negative for log, but row {row} is {to_host(self._weights[row])}"
                )
            sums, at = self._sums_for(points)
            logs = sums.logs(at, scales, rtol, device, gradient)
            return like(logs if self._has_columns else logs[:, 0], targets)

    def _read_targets(self, targets: Any, scales: Any) -> tuple[Points, Array | None]:
        if self._device == "cpu":
            targets, scales = off_card(targets, "targets"), off_card(scales, "target_scales")
        points = _read(targets, "targets", self._axes, len(self._bandwidth))
        return points, check_scales(scales, len(points.values), self._bandwidth, "target_scales")

    def _sums_for(self, targets: Points) -> tuple[Any, Any]:
        """The sums that serve `targets`, and the targets as those take them."""
        if self._long is None and targets.long is None:
            return self._prepared, targets.values
        require_finite(targets.values, "targets")
        return self._far_flung, targets

    @lazy
    def _prepared(self) -> Prepared:
        settings = (self._bandwidth, self._eps, self._method, self._reused)
        return Prepared(self._points, self._weights, self._scales, *settings)

    @lazy
    def _far_flung(self) -> FarFlung:
        return FarFlung(Points(self._points, self._residues, self._long, self._axes), self._prepared)

    @lazy
    def _negative_row(self) -> int | None:
        with (home := device_of(self._weights)).scope():
            negative = (home.asarray(self._weights, np.float64) < 0).any(axis=1)  # widened, or subnormals would pass
            return int(negative.argmax()) if negative.any() else None

    def _workload(self, targets: Any, target_scales: Any, gradient: bool) -> Workload | None:
        """None where no choice depends on it."""
        (count, dims), target_count = self._points.shape, _count(targets)
        results = self._weights.shape[1] * (1 + gradient * dims)
        results *= 1 if self._scales is None and target_scales is None else _SCALED_COST
        is_short = count * target_count * (dims + results) <= SHORT_CALL_PRODUCTS
        if self._device != "auto" or is_short or card_of(targets) is not None:
            return None
        return transform_workload(count, target_count, dims, results, self._eps, self._method, self._points.itemsize)

    def _choose_device(self, targets: Any, target_scales: Any, workload: Workload | None) -> Device:
        # Kept sources follow the targets to their card: after unpickling they lie on whichever was current.
        follows = self._reused and card_of(targets) is not None
        ours = () if follows else (self._points, self._weights, self._scales)
        return choose_device(self._device, *ours, targets, target_scales, workload=workload)


class SingleUse(GaussTransform):
    """Called once, so it copies nothing, and leaves the checks for NaN to the passes that read the points anyway."""

    _reused = False


def _module(handler: Handler) -> Any:
    """Loaded on first use, because Dask is optional and few calls need any of these."""
    return import_module("gpufgt.transform." + ("frameworks.calls" if handler == "frameworks" else f"large.{handler}"))


def _at_mesh(given: Inputs, out: Any, options: dict[str, Any]) -> Any:
    """One transform for all the targets (..., m, d) of one cloud."""
    rows_out = out
    if isinstance(out, np.ndarray):
        mesh = np.shape(given.targets)[:-1]
        if out.shape[: len(mesh)] != mesh or not out.flags.c_contiguous:
            raise ValueError(f"out must be C-contiguous, with a shape that begins {tuple(mesh)}; it has {out.shape}")
        rows_out = out.reshape(math.prod(mesh), *out.shape[len(mesh) :])

    def at_rows(rows: Any, scales: Any) -> Any:
        both = {"source_scales": given.source_scales, "target_scales": scales}
        return gauss_transform(given.sources, rows, given.weights, out=rows_out, **both, **options)

    values = over_mesh(at_rows, given.targets, given.target_scales)
    return values if out is None else out


def _by_chunks(function: Callable[[Any, Any], Any], targets: Any, target_scales: Any) -> Any:
    """`function(targets, target_scales)` on rows, in chunks if they are a Dask array or a large mapped file."""
    if count_axes(targets) > 2:
        return over_mesh(partial(_by_chunks, function), targets, target_scales)
    handler = handler_for(targets)
    if handler in ("distributed", "streaming"):
        return _module(handler).map_targets(function, targets, target_scales)
    return function(targets, target_scales)


def _count(targets: Any) -> int:
    """How many there are, if that is known before they are checked."""
    return len(targets) if getattr(targets, "ndim", 0) or isinstance(targets, list | tuple) else 0


def _read(value: Any, name: str, axes: Axes | None = None, dims: int | None = None) -> Points:
    points = read_points(value, name, axes, dims)
    if (count := len(points.values)) > MAX_POINTS:
        raise ValueError(f"{name} has {count} rows; the limit is {MAX_POINTS}. gauss_transform has none.")
    return points
