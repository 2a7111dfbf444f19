"""The input rules. Each error names the argument and, where there is one, the first bad row."""

import math
from numbers import Real
from typing import Any

import numpy as np

from gpufgt._arrays import Array, as_array, namespace, on_its_card, to_host
from gpufgt._threads import run_chunks

# Squares and reciprocals of anything in this range are ordinary floats.
SMALLEST_BANDWIDTH, LARGEST_BANDWIDTH = 1e-150, 1e150
LEAST_MEMORY = 1 << 20
_CHECK_BLOCK = 1 << 18


def require_finite(array: Array, name: str) -> None:
    """Raise a ValueError if `array` holds NaN or infinity. A row of a batch is named by all its leading indices."""
    if type(array) is np.ndarray and array.size <= _CHECK_BLOCK and 0 not in np.isfinite(array).tobytes():
        return  # For the few values of a tiny call, this is much quicker than `all`.
    xp = namespace(array)
    rows = max(1, _CHECK_BLOCK * len(array) // max(array.size, 1)) if xp is np else len(array)

    def first_bad_row(start: int, stop: int) -> list[int] | None:
        if (finite := xp.isfinite(array[start:stop])).all():
            return None
        first, *rest = np.argwhere(~to_host(finite))[0].tolist()
        return [start + first, *rest[:-1]]

    with on_its_card(array):
        if bad := next(filter(None, run_chunks(first_bad_row, len(array), rows)), None):
            row = tuple(bad) if array.ndim > 2 else bad[0]
            raise ValueError(f"{name} must be finite, but row {row} is {to_host(array[row])}")


def as_floats(array: Array) -> Array:
    """float32 and float64 as they are, and any other real type as float64."""
    if array.dtype.char in "fd":
        return array
    with on_its_card(array):
        return array.astype(np.float64)


def check_points(value: Any, name: str, dims: int | None = None, *, finite: bool = True) -> Array:
    """`value` as `(n, d)` floats, on the device where it lies and not copied if that can be helped.

    `dims` is the `d` that it must have. Callers that meet every coordinate anyway pass `finite=False`.
    """
    points = as_floats(as_array(value, name))
    if points.ndim == 1:
        points = points.reshape(len(points), dims if dims and not len(points) else 1)
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"{name} must have shape (n, d) with d >= 1, or (n,), not {points.shape}")
    if dims is not None and points.shape[1] != dims:
        raise ValueError(f"{name} must have shape (n, {dims}) like the sources, not {points.shape}")
    if finite:
        require_finite(points, name)
    return points


def check_weights(value: Any, count: int, name: str = "weights", *, finite: bool = True) -> Array:
    """`value` as `(count,)` or `(count, k)` floats."""
    weights = as_floats(as_array(value, name))
    if weights.ndim not in (1, 2) or len(weights) != count:
        raise ValueError(f"{name} must have shape ({count},) or ({count}, k), not {weights.shape}")
    if finite:
        require_finite(weights, name)
    return weights


def check_bandwidth(value: Any, dims: int, name: str = "bandwidth") -> np.ndarray:
    """A scalar or `(dims,)` bandwidth as a new float64 NumPy array of shape `(dims,)`."""
    if type(value) is float and SMALLEST_BANDWIDTH <= value <= LARGEST_BANDWIDTH:
        return np.array([value] * dims)
    given = to_host(as_array(value, name)).astype(np.float64)
    if given.shape not in ((), (dims,)):
        raise ValueError(f"{name} must be a scalar or have shape ({dims},), not {given.shape}")
    for axis, width in enumerate(given.ravel().tolist()):
        if SMALLEST_BANDWIDTH <= width <= LARGEST_BANDWIDTH:
            continue
        where = f"{name}[{axis}]" if given.ndim else name
        if not 0 < width < math.inf:
            raise ValueError(f"{where} must be positive and finite, not {width}")
        raise ValueError(f"{where} must lie between {SMALLEST_BANDWIDTH} and {LARGEST_BANDWIDTH}, not {width}")
    return given if given.ndim else given.repeat(dims)


def check_eps(eps: Any, dtype: Any = np.float64) -> float:
    """The tolerance of a result of type `dtype`."""
    if type(eps) is not float and (not isinstance(eps, Real) or isinstance(eps, bool)):
        raise TypeError(f"eps must be a number, not {type(eps).__name__}")
    # The slack lets np.float32(1e-6) and 0.1 ** 12 through.
    if not 0.999999e-12 <= float(eps) <= 0.100001:
        raise ValueError(f"eps must lie between 1e-12 and 0.1, not {eps}")
    if float(eps) < 0.999999e-6 and dtype == np.float32:
        raise ValueError(f"eps={eps} is finer than float32 results can be (1e-6); pass float64 arrays")
    return float(eps)


def require_between(value: Any, name: str, kind: type, low: float, high: float) -> None:
    """Raise unless `value` is a number of this `kind`, `Real` or `Integral`, from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, kind):
        raise TypeError(f"{name} must be {'a number' if kind is Real else 'an integer'}, not {value!r}")
    if not low <= value <= high:  # type: ignore[operator]
        raise ValueError(f"{name} must lie from {low} to {high}, not {value}")


def check_memory(memory: Any, default: int) -> int:
    """A user's `max_memory` in bytes, or `default` for None."""
    if memory is None:
        return default
    if not isinstance(memory, Real):
        raise TypeError(f"max_memory must be a number of bytes, not {type(memory).__name__}")
    if not LEAST_MEMORY <= float(memory) < math.inf:
        raise ValueError(f"max_memory must be finite and at least {LEAST_MEMORY} bytes, not {memory}")
    return int(float(memory))
