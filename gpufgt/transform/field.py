"""The public transform: input rules, the choice of device, and the kind of array that comes back."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from gpufgt._arrays import Array, like
from gpufgt._checks import check_bandwidth, check_eps, check_points, check_weights, require_finite
from gpufgt._devices import CPU, Device, choose_device, device_of
from gpufgt.transform.explanation import Explanation, check_method
from gpufgt.transform.kinds import MAX_POINTS, Handler, Inputs, handler_for
from gpufgt.transform.logarithm import LogSum, check_rtol
from gpufgt.transform.plain import PlainSum, cpu_seconds
from gpufgt.transform.scales import ScaledSum, check_scales

_OVERFLOW_MEMORY = 1 << 32
"""The most memory for the chunks of a call that overflowed its card."""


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
    sources, targets : (n, d) and (m, d), or (n,) and (m,)
        Lists, or NumPy, pandas, CuPy, PyTorch or JAX arrays. Above three dimensions the time is O(n m) unless
        the kernel is narrow. Memory-mapped files go through in chunks, Dask arrays give a lazy result, and
        tensors that require gradients give a differentiable one.
    weights : (n,) or (n, k), optional
        Of any sign; ones by default. Each column has its own P.
    bandwidth : scalar or (d,)
        The Gaussians' standard deviation.
    eps : float
        From 1e-12 (1e-6 for float32 results) to 0.1.
    source_scales, target_scales : (n,) and (m,), optional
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
    (m,) or (m, k), the same kind of array as `targets` and on their device. It is float32 when the points and
    weights all are, and otherwise float64.

    Examples
    --------
    >>> gauss_transform([0.0, 1.0], [0.0], bandwidth=1.0).round(4)
    array([1.6065])
    """
    handler = handler_for(sources, targets, weights, bandwidth, source_scales, target_scales)
    if handler or max_memory is not None or out is not None:
        inputs = Inputs(sources, targets, weights, source_scales, target_scales)
        return _module(handler or "streaming").transform(inputs, bandwidth, eps, method, device, max_memory, out)
    field = SingleUse(
        sources, weights, bandwidth=bandwidth, eps=eps, source_scales=source_scales, method=method, device=device
    )
    return field._evaluate(targets, target_scales, gradient=False)


class GaussTransform:
    """The field of `gauss_transform`, with the work on its sources kept from call to call.

    It holds its own copy of the sources and weights. The arguments are those of `gauss_transform`.
    """

    _reused = True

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
        with choose_device(device, sources, weights, source_scales).scope(sources, weights, source_scales):
            self._points = _within_limit(check_points(sources, "sources", finite=False), "sources")
            count, dims = self._points.shape
            given = None if weights is None else check_weights(weights, count, finite=False)
            self._has_columns = given is not None and given.ndim == 2
            given = np.ones(1, self._points.dtype) if given is None else given
            self._weights = given if self._has_columns else given[:, None]
            if self._reused:
                require_finite(self._points, "sources")
                require_finite(self._weights, "weights")
                self._points, self._weights = self._points.copy(), self._weights.copy()
            self._bandwidth, self._eps = check_bandwidth(bandwidth, dims), check_eps(eps)
            self._scales = check_scales(source_scales, count, self._bandwidth, "source_scales")
        self._method, self._device = check_method(method, dims), device
        # Arrays that were not copied are read by the call itself, so its scope must guard them too.
        self._borrowed = () if self._reused else (sources, weights)
        self._sums: dict[Device, PlainSum] = {}
        self._scaled_sums: dict[Device, ScaledSum] = {}
        self._log_sums: dict[Device, list[LogSum]] = {}

    def __call__(self, targets: Any, *, target_scales: Any = None) -> Any:
        """The values at `targets`: (m,) or (m, k), within `eps * P`. PyTorch can differentiate them."""
        if handler_for(targets) == "autograd":
            return _module("autograd").evaluate(self, targets, target_scales)
        return _by_chunks(partial(self._evaluate, gradient=False), targets, target_scales)

    def gradient(self, targets: Any, *, target_scales: Any = None) -> Any:
        """The gradients at `targets`: (m, d) or (m, k, d), within `eps * P / bandwidth` on each axis.

        With scales, that is the narrowest scaled bandwidth that the target meets.
        """
        return _by_chunks(partial(self._evaluate, gradient=True), targets, target_scales)

    def log(self, targets: Any, rtol: float = 1e-6, *, target_scales: Any = None) -> Any:
        """The natural log of the values, as float64 (m,) or (m, k), for weights that are not negative.

        Each is within `rtol`, plus its own rounding, however far out in the tail; `eps` plays no part.
        `rtol=0` gives the exact sum. The log is -inf only where no weight is positive.

        >>> GaussTransform([0.0, 1.0], bandwidth=1.0).log([101.0])
        array([-5000.])
        """
        rtol = check_rtol(rtol) * (self._method != "direct")
        return _by_chunks(partial(self._log, rtol=rtol), targets, target_scales)

    def _log(self, targets: Any, target_scales: Any, rtol: float) -> Any:
        device = self._choose_device(targets, target_scales)
        with device.scope(targets, target_scales):
            points = self._check_targets(targets)
            require_finite(points, "targets")
            scales = self._check_target_scales(target_scales, points, device)
            columns = [sums.evaluate(points, rtol, target_scales=scales) for sums in self._log_sums_on(device)]
            if not self._has_columns:
                return like(columns[0], targets)
            return like(device.xp.stack(columns, axis=1) if columns else device.xp.empty((len(points), 0)), targets)

    def explain(self, targets: Any, *, target_scales: Any = None) -> Explanation:
        """How the values at `targets` are computed: routes, box side, order and error bound."""
        device = self._choose_device(targets, target_scales)
        with device.scope(targets, target_scales):
            points = self._check_targets(targets)
            require_finite(points, "targets")
            if self._scales is None and target_scales is None:
                return self._sum_on(device).explain(points)
            scales = self._check_target_scales(target_scales, points, device)
            return self._scaled_sum_on(device).explain(points, self._eps, scales)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sums": {}, "_scaled_sums": {}, "_log_sums": {}}

    def _evaluate(self, targets: Any, target_scales: Any, gradient: bool, with_values: bool = False) -> Any:
        """Values or gradients. `with_values` puts each value before its gradient on the last axis."""
        device = self._choose_device(targets, target_scales)
        with device.scope(targets, target_scales, *self._borrowed):
            points = self._check_targets(targets)
            dtype = np.result_type(points.dtype, self._points.dtype, self._weights.dtype)
            check_eps(self._eps, dtype)
            try:
                result = self._at_once(points, target_scales, dtype, gradient, device)
            except MemoryError:
                if device == CPU or CPU not in (device_of(self._points), device_of(points)):
                    raise
                result = None
            if result is None:  # The failed attempt's arrays are freed only once its exception is gone.
                result = self._in_chunks(points, target_scales, gradient, device)
            result = result if self._has_columns else result[:, 0]
            return like(result[..., 1:].copy() if gradient and not with_values else result, targets)

    def _at_once(self, points: Array, target_scales: Any, dtype: np.dtype, gradient: bool, device: Device) -> Array:
        if self._scales is None and target_scales is None:
            return self._sum_on(device).evaluate(points, dtype, gradient)
        require_finite(points, "targets")
        scales = self._check_target_scales(target_scales, points, device)
        return self._scaled_sum_on(device).evaluate(points, self._eps, dtype, gradient, scales)

    def _in_chunks(self, points: Array, target_scales: Any, gradient: bool, device: Device) -> Array:
        """`_at_once` for host arrays that do not fit on the card together."""
        self._sums.pop(device, None)
        self._scaled_sums.pop(device, None)
        weights = device_of(self._weights).xp.broadcast_to(self._weights, (len(self._points), self._weights.shape[1]))
        inputs = Inputs(self._points, points, weights, self._scales, target_scales)
        settings = (self._bandwidth, self._eps, self._method, device, _OVERFLOW_MEMORY)
        return _module("streaming").transform(inputs, *settings, None, gradient)

    def _check_targets(self, targets: Any) -> Array:
        return _within_limit(check_points(targets, "targets", len(self._bandwidth), finite=False), "targets")

    def _check_target_scales(self, target_scales: Any, points: Array, device: Device) -> Array:
        scales = check_scales(target_scales, len(points), self._bandwidth, "target_scales")
        return None if scales is None else device.asarray(scales)

    def _choose_device(self, targets: Any, target_scales: Any) -> Device:
        count = len(targets) if getattr(targets, "ndim", 0) or isinstance(targets, list | tuple) else 0
        seconds = cpu_seconds(len(self._points), count, len(self._bandwidth), self._method)
        return choose_device(
            self._device, self._points, self._weights, self._scales, targets, target_scales, cpu_seconds=seconds
        )

    def _sum_on(self, device: Device) -> PlainSum:
        if device not in self._sums:
            settings = (self._bandwidth, self._eps, self._method, device)
            self._sums[device] = PlainSum(self._points, self._weights, *settings, reused=self._reused)
        return self._sums[device]

    def _scaled_sum_on(self, device: Device) -> ScaledSum:
        if device not in self._scaled_sums:
            require_finite(self._points, "sources")
            require_finite(self._weights, "weights")
            settings = (self._bandwidth, self._method, device, self._scales)
            self._scaled_sums[device] = ScaledSum(self._points, self._every_weight(device), *settings)
        return self._scaled_sums[device]

    def _log_sums_on(self, device: Device) -> list[LogSum]:
        if device not in self._log_sums:
            if (negative := (self._weights < 0).any(axis=1)).any():
                row = int(negative.argmax())
                raise ValueError(f"weights must not be negative for log, but row {row} is {self._weights[row]}")
            points, weights = device.asarray(self._points, np.float64), self._every_weight(device)
            settings = (self._bandwidth, device, self._scales)
            self._log_sums[device] = [LogSum(points, weights[:, k], *settings) for k in range(weights.shape[1])]
        return self._log_sums[device]

    def _every_weight(self, device: Device) -> Array:
        return device.xp.broadcast_to(device.asarray(self._weights), (len(self._points), self._weights.shape[1]))


class SingleUse(GaussTransform):
    """Called once, so it copies nothing, and leaves the checks for NaN to the passes that read the points anyway."""

    _reused = False


def _module(handler: Handler) -> Any:
    """Loaded on first use, because PyTorch and Dask are optional."""
    return import_module(f"gpufgt.transform.{handler}")


def _by_chunks(function: Callable[[Any, Any], Any], targets: Any, target_scales: Any) -> Any:
    """`function(targets, target_scales)`, in chunks if the targets are a Dask array or a large mapped file."""
    handler = handler_for(targets)
    if handler in ("distributed", "streaming"):
        return _module(handler).map_targets(function, targets, target_scales)
    return function(targets, target_scales)


def _within_limit(points: Array, name: str) -> Array:
    if len(points) > MAX_POINTS:
        raise ValueError(f"{name} has {len(points)} rows; the limit is {MAX_POINTS}. gauss_transform has none.")
    return points
