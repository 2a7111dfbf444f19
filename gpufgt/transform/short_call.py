"""`gauss_transform` on a few NumPy floats, past the layers that other inputs need, which take 30 microseconds."""

from typing import Any

import numpy as np

from gpufgt._checks import check_bandwidth, check_eps, check_points, check_weights
from gpufgt._devices import CPU
from gpufgt._workloads import SHORT_CALL_PRODUCTS
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.explanation import check_method

_MOST_VALUES = 1 << 18


def transform(
    sources: Any, targets: Any, weights: Any, bandwidth: Any, eps: float, method: str, device: str
) -> np.ndarray | None:
    """None unless the arguments are such arrays, and the work stays on the CPU."""
    is_plain = _is_plain(sources) and _is_plain(targets) and (weights is None or _is_plain(weights))
    if not (is_plain and (type(bandwidth) is float or _is_plain(bandwidth)) and type(device) is str):
        return None
    sources = check_points(sources, "sources", finite=False)
    count, dims = sources.shape
    weights = np.ones(1, sources.dtype) if weights is None else check_weights(weights, count, finite=False)
    columns = weights if weights.ndim == 2 else weights[:, None]
    products = count * targets.size // dims * (dims + columns.shape[1])
    if device != "cpu" and (device != "auto" or products > SHORT_CALL_PRODUCTS):
        return None
    widths, method = check_bandwidth(bandwidth, dims), check_method(method, dims)
    targets = check_points(targets, "targets", dims, finite=False)
    dtype = np.float32 if sources.itemsize == targets.itemsize == weights.itemsize == 4 else np.float64
    values = PlainSum(sources, columns, widths, check_eps(eps, dtype), method, CPU, reused=False).evaluate(
        targets, dtype
    )
    return values if weights.ndim == 2 else values[:, 0]


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.char in "fd" and value.ndim <= 2 and value.size <= _MOST_VALUES
