"""Points in SciPy's layout, one in each column, read without loss."""

from typing import Any

import numpy as np

from gpufgt._arrays import Array, as_array, namespace, to_host, view_array
from gpufgt._points import (
    ALL,
    PLAIN_AXES,
    Axes,
    Points,
    items_by_axis,
    order_by_name,
    split_points,
    write_points,
)
from gpufgt._threads import run_chunks
from gpufgt._times import NUMBER, SECOND
from gpufgt.density.limits import one_axis, read_limit

_FEW_AXES, _VALUES_AT_ONCE = 4, 1 << 17


def is_plain(points: Points) -> bool:
    """Whether `points.values` says everything: there are no long integers and no times."""
    return not (points.long or points.axes.kinds)


def read_columns(value: Any, name: str, axes: Axes | None = None, dims: int | None = None) -> Points:
    """The columns of `value` (d, n) or (n,), as rows (n, d). Given `dims`, a lone point may be (d,) or (1, d).

    The index of a DataFrame or of a lone point's Series names the axes. Plain values keep their type and memory.
    """
    if isinstance(value, Points):
        return value
    if type(value) is np.ndarray and value.dtype.kind == "f" and value.ndim in (1, 2) and not (axes and axes.kinds):
        rows = value.T if value.ndim == 2 else value[:, None] if dims in (None, 1) else value[None]
        if dims in (None, rows.shape[1]):
            return Points(as_array(rows, name))
    is_list, is_pandas = isinstance(value, list | tuple), hasattr(value, "iloc") or hasattr(value, "to_series")
    if not (is_list or is_pandas):
        value = view_array(value, name)
        if value.ndim > 2:
            raise ValueError(f"{name} must have at most two dimensions, not the shape {value.shape}")
        value = value if value.ndim else value[None]
    has_rows = (bool(value) and np.ndim(value[0]) > 0) if is_list else value.ndim == 2
    count, length = (len(value), len(value[0]) if is_list else value.shape[1]) if has_rows else (1, len(value))
    if dims is not None and count != dims:
        if (count, length) != (1, dims):
            raise ValueError(f"points have dimension {count}, dataset has dimension {dims}")
        row = value if not has_rows else value.iloc[0] if is_pandas else value[0]
        points = split_points(row.to_frame().T if is_pandas else [row] if is_list else row[None], name, axes)
    elif dims is None and count > length:
        points = Points(view_array(value, name).T)  # too few points, and maybe millions of axes to look through
    elif is_list and has_rows:
        points = _read_rows(value, name, axes)
    else:
        points = split_points(value.T if has_rows else value, name, axes)
    values = as_array(points.values, name)
    if values.ndim > 2:
        raise ValueError(f"{name} must have at most two dimensions, not the shape {values.T.shape}")
    return points._replace(values=values if values.ndim == 2 else values[:, None])


def read_corner(value: Any, name: str, axes: Axes, dims: int) -> Points:
    """One point on the host, with as many coordinates as `value` has entries. They may be infinite."""
    if not (items := items_by_axis(value, axes, name)) or np.ndim(items[0]):
        items = (
            list(to_host(view_array(value, name)).ravel())
            if hasattr(value, "shape")
            else np.array(value, object).ravel().tolist()
        )
    read = [read_limit(item, one_axis(axes, min(axis, dims - 1)), name) for axis, item in enumerate(items)]
    values, long = np.array([[value for value, _ in read]]), tuple(residue is not None for _, residue in read)
    residues = np.array([[residue or 0.0 for _, residue in read]])
    return Points(values, residues, long, axes) if any(long) else Points(values, axes=axes)


def offsets_to(corner: Points, points: Points) -> np.ndarray:
    """corner - points (n, d), on the host, in seconds along axes of times."""
    origin = np.broadcast_to(corner.values[0], points.values.shape[1])
    return ((0.0 if corner.residues is None else corner.residues) - points.around(origin)) / points.axes.per_second


def moved_by(points: Points, steps: np.ndarray) -> Points:
    """`points + steps`, on the host. Along long axes the residues take what the sum rounds away."""
    if points.long is None:
        return points._replace(values=points.values + steps)
    steps = steps if points.residues is None else steps + points.residues
    values = points.values + steps
    taken = values - points.values
    residues = (points.values - (values - taken)) + (steps - taken)
    return points._replace(values=values, residues=residues * points.long)


def copy_of(array: Array, dtype: Any = None) -> Array:
    """A C-contiguous copy of a 2-D array. A large one on the host is made on several threads."""
    if type(array) is not np.ndarray or array.size < 2 * _VALUES_AT_ONCE:
        return array.astype(dtype or array.dtype, order="C")
    copy = np.empty(array.shape, dtype or array.dtype)
    source, target = (array.T, copy.T) if array.shape[0] < array.shape[1] else (array, copy)
    # NumPy's innermost loop follows the rows of the copy, which is slow if they are short and must be gathered.
    columns = range(source.shape[1]) if source.shape[1] <= _FEW_AXES and not array.flags.c_contiguous else [ALL]

    def job(start: int, stop: int) -> None:
        for column in columns:
            target[start:stop, column] = source[start:stop, column]

    run_chunks(job, len(source), _VALUES_AT_ONCE // source.shape[1])
    return copy


def as_dataset(given: Any, points: Points) -> Array:
    """A new array (d, n) of `points`, which were read from `given`, in a type that holds them."""
    if is_plain(points):
        return copy_of(points.values.T)
    if hasattr(given, "__dlpack__") or isinstance(getattr(given, "dtype", None), np.dtype):
        return view_array(given, "dataset").reshape(points.values.T.shape).copy()
    xp, values = namespace(points.values), to_host(points.values)
    residues = np.zeros(values.shape) if points.residues is None else to_host(points.residues)
    long = points.long if xp is np else (True,) * values.shape[1]  # a card has no arrays of objects
    return xp.asarray(write_points(residues, values, points.axes, long).T.copy())


def select_axes(points: Points, kept: list[int]) -> Points:
    """The points along some of their axes."""

    def pick(each: Any) -> Any:
        return each and tuple(each[axis] for axis in kept)

    names, kinds, ticks, long = map(pick, (*points.axes, points.long))
    axes = Axes(names, kinds, ticks) if kinds and set(kinds) != {NUMBER} else Axes(names)
    if points.residues is None or not any(long):
        return Points(points.values[:, kept], axes=axes)
    return Points(points.values[:, kept], points.residues[:, kept], long, axes)


def match_axes(given: Axes, wanted: Axes, dims: int, name: str) -> list[int]:
    """Where each of the `wanted` axes is among the `given` ones, which must hold the same kinds."""
    order = (given.names and order_by_name(given.names, wanted.names, name)) or list(range(dims))
    for axis, place in enumerate(order):
        (kind, tick), (own_kind, own_tick) = _kind(given, place), _kind(wanted, axis)
        if kind != own_kind:
            raise TypeError(f"{name} holds {kind} on axis {axis}, where the dataset holds {own_kind}")
        if tick != own_tick:
            raise ValueError(f"{name} and the dataset differ in a unit below the nanosecond; give both in the finer")
    return order


def _kind(axes: Axes, axis: int) -> tuple[str, int]:
    return (axes.kinds[axis], axes.ticks[axis]) if axes.kinds and axes.ticks else (NUMBER, SECOND)


def _read_rows(rows: Any, name: str, axes: Axes | None) -> Points:
    """A list with a row for each axis. NumPy would round its integers, or refuse its times, to fit one type."""
    parts = [split_points(row, name, axes and one_axis(axes, axis)) for axis, row in enumerate(rows)]
    if all(map(is_plain, parts)):
        return Points(as_array(rows, name).T)
    columns = [to_host(as_array(part.values, name)).astype(np.float64).ravel() for part in parts]
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"{name} is not a rectangular array: its rows have different lengths")
    kinds, ticks = zip(*(_kind(part.axes, 0) for part in parts), strict=True)
    values, long = np.stack(columns, axis=1), tuple(bool(part.long) for part in parts)
    found = PLAIN_AXES if set(kinds) == {NUMBER} else Axes(None, kinds, ticks)
    if not any(long):
        return Points(values, axes=found)
    residues = [to_host(part.residues)[:, 0] if part.long else np.zeros(len(values)) for part in parts]
    return Points(values, np.stack(residues, axis=1), long, found)
