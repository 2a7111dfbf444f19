"""Reading `bounds` and `period`, in the units of each axis."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpufgt._arrays import as_array, to_host
from gpufgt._points import Axes, items_by_axis, read_lengths, split_points
from gpufgt._times import TIME_TYPES


def read_bounds(bounds: Any, axes: Axes, dimensions: int, name: str = "bounds") -> tuple[np.ndarray, np.ndarray | None]:
    """The low and the high limits (2, d), infinite where free, and their residues if any is a long integer."""
    limits = np.array([[-np.inf] * dimensions, [np.inf] * dimensions])
    if bounds is None:
        return limits, None
    pairs = _by_axis(bounds, axes, name) if np.iterable(bounds) else []
    problem = f"{name} must hold a (low, high) pair or None for each of the {dimensions} axes, not {bounds!r}"
    if len(pairs) != dimensions:
        raise ValueError(problem)
    residues, long = np.zeros_like(limits), False
    for axis, pair in enumerate(pairs):
        try:
            low, high = (None, None) if pair is None else pair
        except (TypeError, ValueError):
            raise ValueError(problem) from None
        for side, limit in enumerate((low, high)):
            if limit is None:
                continue
            if np.ndim(limit) or isinstance(limit, str):
                raise ValueError(problem)
            limits[side, axis], residue = read_limit(limit, one_axis(axes, axis), name)
            residues[side, axis], long = residue or 0.0, long or residue is not None
        if not (limits[0, axis], residues[0, axis]) < (limits[1, axis], residues[1, axis]):
            raise ValueError(f"{name} must have low < high, but axis {axis} has {pair}")
    return limits, residues if long else None


def read_limit(limit: Any, axes: Axes, name: str) -> tuple[float, float | None]:
    """One coordinate on one axis, and its residue if it is long. Infinity suits an axis of any kind."""
    if hasattr(limit, "__dlpack__") and not isinstance(limit, np.ndarray):
        limit = to_host(as_array(limit, name))
    limit = limit[()] if isinstance(limit, np.ndarray) else limit
    if isinstance(limit, float | np.floating) and (axes.kinds is None or math.isinf(limit)):
        return float(limit), None
    point = split_points(np.array([limit, None])[:1], name, axes)
    return float(as_array(point.values, name).item()), None if point.residues is None else point.residues.item()


def read_periods(period: Any, axes: Axes, dimensions: int) -> np.ndarray:
    """The period of each axis, infinite where there is none."""
    periods = np.full(dimensions, np.inf)
    if period is None:
        return periods
    lengths = [period] * dimensions if _is_one_for_all(period) else _by_axis(period, axes, "period")
    if len(lengths) != dimensions:
        raise ValueError(f"period must hold a positive number or None for each of the {dimensions} axes: {period!r}")
    for axis, length in enumerate(lengths):
        if length is not None and (isinstance(length, TIME_TYPES) or length != math.inf):
            periods[axis] = read_lengths(length, one_axis(axes, axis), 1, "period")[0]
    return periods


def one_axis(axes: Axes, axis: int) -> Axes:
    """What one of the axes holds, without its name."""
    return Axes(None, axes.kinds and (axes.kinds[axis],), axes.ticks and (axes.ticks[axis],))


def select_option(value: Any, axes: Axes, kept: list[int]) -> Any:
    """`bounds` or `period`, which have been read once, for some of the axes."""
    if _is_one_for_all(value):
        return value
    entries = _by_axis(value, axes, "the option")
    return [entries[axis] for axis in kept]


def _is_one_for_all(value: Any) -> bool:
    return not isinstance(value, Mapping | list | tuple) and np.ndim(value) == 0


def _by_axis(value: Any, axes: Axes, name: str) -> list[Any]:
    """The entries of `value` in the order of the axes. A dict may leave out the columns that are free."""
    if isinstance(value, Mapping):
        value = dict.fromkeys(axes.names or ()) | dict(value)
    return items_by_axis(value, axes, name) or list(value)
