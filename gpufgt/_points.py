"""Points as users hold them, read without loss: long integers, times, and tables with named columns.

float64 holds whole numbers only up to 2**53, which a timestamp in nanoseconds passes. So a coordinate is kept as
the nearest float and what that leaves over, until an origin near the point has been subtracted.
"""

import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array, as_array, is_float_array, is_torch, namespace, to_host, view_array
from gpufgt._checks import check_bandwidth, check_points
from gpufgt._devices import Device, device_of
from gpufgt._stored import stored
from gpufgt._times import DURATION, NUMBER, SECOND, TIME_TYPES, ZONED_DATE, Times, in_ticks, read_times, write_times

WHOLE_FLOATS = 2**53
"""float64 holds every whole number up to this."""
_LARGEST_INTEGER = 2.0**104
"""Up to here the residues are small enough to be exact too."""
_LOW_BITS = 2047
"""Without these 11 bits, any 64-bit integer is exact in float64."""
ALL = slice(None)


@stored("axes", "names kinds ticks")
class Axes(NamedTuple):
    """What the columns of some points mean. The default stands for unnamed numbers."""

    names: tuple[Any, ...] | None = None
    kinds: tuple[str, ...] | None = None
    """For each axis, one of the kinds in `_times`. None where all hold numbers."""
    ticks: tuple[int, ...] | None = None
    """With `kinds`: the attoseconds in one unit of each axis. Numbers count as seconds."""

    @property
    def per_second(self) -> Any:
        """(d,) or 1.0: the factor that turns a rate along each axis into one per second, for axes of times."""
        return 1.0 if self.ticks is None else np.array([SECOND / tick for tick in self.ticks])


PLAIN_AXES = Axes()


@stored("points", "values residues long axes")
class Points(NamedTuple):
    """(n, d) coordinates that are exactly `values + residues`, on the device where the user had them."""

    values: Array
    residues: Array | None = None
    """None where `values` alone are exact, and can be used as they are."""
    long: tuple[bool, ...] | None = None
    """With `residues`: the axes whose whole numbers pass 2**53."""
    axes: Axes = PLAIN_AXES

    def around(self, origin: np.ndarray, rows: Any = ALL) -> Array:
        """New float64 coordinates of `rows`, measured from `origin` (d,). Whole ones are exact up to 2**53."""
        with (device := device_of(self.values)).scope():
            offsets = device.asarray(self.values[rows], np.float64) - device.asarray(origin)
            if self.residues is not None:
                offsets += self.residues[rows]
            return offsets

    def middle(self) -> np.ndarray:
        """An origin (d,) among the bulk of the points, wherever the outliers are. It is zero but on long axes."""
        if self.long is None or not len(self.values):
            return np.zeros(self.values.shape[1])
        with device_of(self.values).scope():
            few = np.sort(to_host(self.values[:: max(1, len(self.values) // 256)]), axis=0)
        return np.where(self.long, few[len(few) // 2], 0.0)

    def take(self, rows: Any) -> "Points":
        """The points in `rows`."""
        with device_of(self.values).scope():
            residues = None if self.residues is None else self.residues[rows]
            return self._replace(values=self.values[rows], residues=residues)

    def to(self, device: Device) -> "Points":
        """The same points on `device`, not copied if they lie there."""
        residues = None if self.residues is None else device.asarray(self.residues)
        return self._replace(values=device.asarray(self.values), residues=residues)


def read_points(value: Any, name: str, axes: Axes | None = None, dims: int | None = None) -> Points:
    """`check_points` without loss, and with no check for NaN. `axes` and `dims` are those that it must match."""
    if is_float_array(value) and (axes is None or axes.kinds is None):
        return Points(check_points(value, name, dims, finite=False))
    points = split_points(value, name, axes)
    values = check_points(points.values, name, dims, finite=False)
    return points if values is points.values else points._replace(values=values)


def split_points(value: Any, name: str, axes: Axes | None = None) -> Points:
    """Put columns in the order of `axes`, and split long integers and times into floats and residues.

    Anything else comes back in `values` unchecked, for the caller's own input rules.
    """
    timed = axes is not None and axes.kinds is not None
    if not timed and getattr(getattr(value, "dtype", None), "kind", None) == "f":
        return Points(value)
    if is_dask_table(value):
        value = value.compute()
    names = tuple(getattr(value, "column_names", value.columns)) if hasattr(value, "columns") else None
    if names is not None and axes is not None and (order := order_by_name(names, axes.names, name)):
        value, names = _select(value, order), axes.names
    if names is None and not timed and is_torch(value) and value.is_floating_point():
        return Points(value)
    value, columns = _columns_of(value, name, names is not None, timed)
    if not any(_needs_care(_as_column(each)) for each in columns) and not (timed and columns and len(columns[0])):
        return Points(value, axes=PLAIN_AXES if names is None else Axes(names))
    return _split_columns(columns, name, names, axes)


def read_lengths(value: Any, axes: Axes, dims: int, name: str = "bandwidth") -> np.ndarray:
    """`check_bandwidth` for points with these `axes`: by name where it has names, and durations for times."""
    if axes.kinds is None and (type(value) is float or is_float_array(value)):
        return check_bandwidth(value, dims, name)
    items = items_by_axis(value, axes, name)
    if axes.kinds is None and not any(isinstance(item, TIME_TYPES) for item in items or [value]):
        return check_bandwidth(value if items is None else items, dims, name)
    items = [value[()] if isinstance(value, np.ndarray) else value] * dims if items is None else items
    if len(items) != dims:
        raise ValueError(f"{name} must be a scalar or have shape ({dims},), not ({len(items)},)")
    wanted = zip(items, axes.kinds or [NUMBER] * dims, axes.ticks or [SECOND] * dims, strict=True)
    return check_bandwidth([_length(*each, axis, name) for axis, each in enumerate(wanted)], dims, name)


def write_lengths(lengths: np.ndarray, axes: Axes) -> np.ndarray:
    """The reverse of `read_lengths`: (d,) floats, with durations on the axes of times."""
    kinds = axes.kinds and tuple(kind if kind == NUMBER else DURATION for kind in axes.kinds)
    return write_points(lengths[None], np.zeros(len(lengths)), axes._replace(kinds=kinds), None)[0]


def write_points(offsets: np.ndarray, origin: np.ndarray, axes: Axes, long: tuple[bool, ...] | None) -> np.ndarray:
    """`origin + offsets`, both on the host, in a type that holds them. `origin` is (d,) or (n, d).

    Times come back as times, and `long` axes as integers. Columns of different types make an array of objects.
    """
    if axes.kinds is None and long is None:
        return origin + offsets
    origins, dims, columns = np.broadcast_to(origin, offsets.shape), offsets.shape[1], []
    whole = np.frompyfunc(round, 1, 1)
    for axis, kind in enumerate(axes.kinds or [NUMBER] * dims):
        counts = whole(origins[:, axis]) + whole(offsets[:, axis] + (origins[:, axis] - np.rint(origins[:, axis])))
        if axes.ticks and kind != NUMBER:
            columns.append(write_times(Times(counts, axes.ticks[axis], kind)))
        elif long and long[axis]:
            low, high = counts.min(initial=0), counts.max(initial=0)
            fitting = (
                each for each in (np.int64, np.uint64) if np.iinfo(each).min <= low and high <= np.iinfo(each).max
            )
            columns.append(counts.astype(next(fitting, object)))
        else:
            columns.append(origins[:, axis] + offsets[:, axis])
    if len({column.dtype for column in columns}) == 1:
        return np.stack(columns, axis=1)
    table = np.empty(offsets.shape, object)
    for axis, column in enumerate(columns):
        table[:, axis] = list(column) if column.dtype.kind in "mM" else column
    return table


def is_dask_table(value: object) -> bool:
    """Whether `value` is a Dask DataFrame, Series or Index."""
    return hasattr(value, "to_dask_array")


def order_by_name(names: tuple[Any, ...], wanted: tuple[Any, ...] | None, name: str) -> list[int] | None:
    """Where each of `wanted` is among `names`. None where they already agree, or no name says otherwise."""
    if wanted is None or len(names) != len(wanted):
        return None
    if not any(given != own and given in wanted for given, own in zip(names, wanted, strict=True)):
        return None
    if set(names) != set(wanted) or len(set(names)) < len(names):
        raise ValueError(f"{name} has the names {list(names)}, which cannot be matched to the columns {list(wanted)}")
    return [names.index(each) for each in wanted]


def _select(table: Any, positions: Any) -> Any:
    """A column, or a table of several, from pandas, Arrow or Polars."""
    if hasattr(table, "iloc"):
        return table.iloc[:, positions]
    if hasattr(table, "column_names"):
        return table.select(positions) if isinstance(positions, list) else table.column(positions)
    return table[:, positions]


def _columns_of(value: Any, name: str, is_table: bool, timed: bool) -> tuple[Any, list[Any]]:
    """`value`, as an array if it had to become one, and its columns if they may hold times or long integers."""
    if is_table:
        floats = hasattr(value, "iloc") and all(dtype.kind == "f" for dtype in value.dtypes)
        return value, [] if floats and not timed else [_select(value, axis) for axis in range(len(value.columns))]
    if _is_pandas_column(value) or _has_zone(value):
        return value, [value]
    array = exact_array(value, name)
    if array.ndim not in (1, 2):
        if array.dtype.kind in "mM" or isinstance(value, TIME_TYPES):
            raise ValueError(f"{name} must have shape (n, d) or (n,), not {array.shape}")
        return value, []
    if not (timed or array.dtype.kind in "mMO" or _is_long(array)):
        return array, []
    return array, [array] if array.ndim == 1 else list(array.T)


def exact_array(value: Any, name: str) -> Array:
    """`view_array`, but of objects where a list's items would not all survive in one dtype."""
    array = view_array(value, name)
    if isinstance(value, list | tuple) and array.size and _may_have_merged_types(array, value):
        return np.array(value, object)
    return array


def _is_pandas_column(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return isinstance(value, (getattr(pandas, "Series", ()), getattr(pandas, "Index", ())))


def _may_have_merged_types(array: np.ndarray, rows: Any) -> bool:
    """NumPy rounds integers that share a list with floats, and takes those beside a duration for durations."""
    if array.dtype.kind == "m":
        return not isinstance(rows[0], np.ndarray)
    return array.dtype == np.float64 and bool((abs(array) >= WHOLE_FLOATS).any())


def _has_zone(column: Any) -> bool:
    """Whether a column from pandas, Arrow or Polars holds dates with a time zone, which NumPy would drop."""
    kind = column.dtype if hasattr(column, "dtype") else getattr(column, "type", None)
    return getattr(kind, "tz", None) is not None or getattr(kind, "time_zone", None) is not None


def _as_column(column: Any) -> Array:
    """A NumPy or CuPy array. Dates with a time zone are in UTC."""
    if _is_pandas_column(column) and _has_zone(column):
        return column.to_numpy(f"datetime64[{column.dtype.unit}]")
    if _is_pandas_column(column) and not isinstance(column.dtype, np.dtype) and column.hasnans:
        return column.to_numpy(object)  # NumPy's view of it would be rounded floats
    return namespace(column).asarray(column)


def _holds_times(column: Array) -> bool:
    return column.dtype.kind in "mM" or (column.dtype.kind == "O" and any(isinstance(i, TIME_TYPES) for i in column))


def _needs_care(column: Array) -> bool:
    """Whether float64 would lose something."""
    return _holds_times(column) or (any(map(_is_long_number, column)) if column.dtype.kind == "O" else _is_long(column))


def _is_long_number(item: Any) -> bool:
    if isinstance(item, float | np.floating) or not isinstance(item, Real | Decimal):
        return False
    number: Any = int(item) if isinstance(item, Integral) else item
    return number == number and WHOLE_FLOATS < abs(number) < math.inf


def _is_long(column: Array) -> bool:
    if column.dtype.kind not in "iu" or column.dtype.itemsize < 8 or not column.size:
        return False
    return max(-int(column.min()), int(column.max())) > WHOLE_FLOATS


def _split_columns(columns: list[Any], name: str, names: tuple[Any, ...] | None, axes: Axes | None) -> Points:
    dims = len(columns)
    if axes is not None and axes.kinds is not None and len(axes.kinds) != dims:
        raise ValueError(f"{name} must have shape (n, {len(axes.kinds)}) like the sources, not {dims} columns")
    xp = namespace(columns[0])
    values, residues = xp.empty((len(columns[0]), dims)), xp.zeros((len(columns[0]), dims))
    kinds, ticks, long = [], [], []
    for axis, column in enumerate(map(_as_column, columns)):
        times, kind, tick = None, NUMBER, SECOND
        if _holds_times(column):
            times = read_times(column, name)
            kind, tick = ZONED_DATE if _has_zone(columns[axis]) else times.kind, times.working_tick
        if axes is not None:
            wanted, tick = (axes.kinds[axis], axes.ticks[axis]) if axes.kinds and axes.ticks else (NUMBER, SECOND)
            if kind != wanted:
                raise TypeError(f"{name} holds {kind} on axis {axis}, where the sources hold {wanted}")
        values[:, axis], residue = _split_column(column if times is None else in_ticks(times, tick, name), name)
        if residue is not None:
            residues[:, axis] = residue
        kinds.append(kind)
        ticks.append(tick)
        long.append(residue is not None)
    found = Axes(names) if set(kinds) == {NUMBER} else Axes(names, tuple(kinds), tuple(ticks))
    return Points(values, residues, tuple(long), found) if any(long) else Points(values, axes=found)


def _split_column(column: Array, name: str) -> tuple[Array, Array | None]:
    """The nearest floats, and what they leave over if the column is long."""
    if column.dtype.kind == "O":
        return _split_objects(column, name)
    values = as_array(column, name).astype(np.float64)
    if not _is_long(column):
        return values, None
    low = column & column.dtype.type(_LOW_BITS)
    return values, ((column - low).astype(np.float64) - values) + low.astype(np.float64)


def _split_objects(column: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    rows = [row for row, item in enumerate(column) if _is_long_number(item)]
    if beyond := [row for row in rows if not -_LARGEST_INTEGER <= column[row] <= _LARGEST_INTEGER]:
        raise ValueError(f"{name} passes 2**104 in row {beyond[0]}; subtract an origin, or round it with float()")
    values, residues = as_array(column, name), np.zeros(len(column))
    exact = (int(item) if isinstance(item, Integral) else Fraction(item) for item in column[rows])
    residues[rows] = [item - int(value) for item, value in zip(exact, values[rows].tolist(), strict=True)]
    return values, residues if rows else None


def items_by_axis(value: Any, axes: Axes, name: str) -> list[Any] | None:
    """The entries of a 1-D `value` on the host, in the order of the axes. None for anything else."""
    if is_dask_table(value):
        value = value.compute()
    if isinstance(value, Mapping) or (_is_pandas_column(value) and hasattr(value, "keys")):
        names, items = tuple(value.keys()), [item for _, item in value.items()]
        if isinstance(value, Mapping) and set(names) != set(axes.names or ()):
            raise ValueError(
                f"{name} has the names {list(names)}, but the columns are {axes.names and list(axes.names)}"
            )
        return [items[i] for i in order_by_name(names, axes.names, name) or range(len(items))]
    on_host = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "mMO"
    return list(value) if on_host or isinstance(value, list | tuple) or _is_pandas_column(value) else None


def _length(item: Any, kind: str, tick: int, axis: int, name: str) -> Any:
    if kind == NUMBER:
        if isinstance(item, TIME_TYPES):
            raise TypeError(f"{name} is a {type(item).__name__}, but axis {axis} holds numbers and needs a number")
        return item
    if not isinstance(item, TIME_TYPES) or (times := read_times(np.array([item, None])[:1], name)).kind != DURATION:
        raise TypeError(
            f"axis {axis} holds {kind}, so its {name} must be a duration such as np.timedelta64(1, 's'), not {item!r}"
        )
    return int(times.counts[0]) * times.tick / tick
