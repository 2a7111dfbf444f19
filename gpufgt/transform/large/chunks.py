"""A transform in chunks: its checked settings, its memory plan, and the reading of a chunk."""

import math
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import as_array, off_card, view_array
from gpufgt._checks import as_floats, check_eps, check_memory, check_points, check_weights
from gpufgt._devices import CPU, Device, choose_device
from gpufgt._origins import ROUNDING_PER_EPS, block_sides, long_axes
from gpufgt._plan.costs import Workload
from gpufgt._plan.lattice import AXES, Lattice, cut_off, lattice_for
from gpufgt._points import Axes, Points, read_lengths, read_points
from gpufgt._workloads import transform_workload
from gpufgt.transform.core.sources import checked_extremes
from gpufgt.transform.explanation import check_method
from gpufgt.transform.kinds import Inputs, is_dask, releasable_map
from gpufgt.transform.tails.scales import check_scales

DEFAULT_MEMORY = 1 << 30

_LATTICE_FACTOR = 0.317
"""Of eps. Chunks may use any of seven series or stencils, whose errors add: see docs/large-data.md."""
_SKIPPED_SHARE = 0.04
"""Of eps, for the chunks that are out of reach."""
_SCALED_BANDWIDTH = 2.0**46
"""Blocks for kernels up to this wide hold their whole numbers exactly."""
_MOST_ROWS = 1 << 24
_RESIDENT_BYTES = 1 << 22
_CACHED_BYTES = 1 << 25
"""Chunks gain no speed from being larger than this."""
_SPLIT = np.dtype([("value", np.float64), ("residue", np.float64)])
"""`Points` that have been read already, as one array that can be cut into chunks."""


@dataclass(frozen=True)
class Job:
    """What every chunk of a call has in common."""

    bandwidth: np.ndarray
    eps: float
    method: str
    device: str | Device
    memory: int
    source_count: int
    target_count: int
    columns: tuple[int, ...]
    """The weights' shape after its first axis."""
    dtype: np.dtype
    scaled: bool
    axes: Axes
    long: tuple[bool, ...]
    """The axes whose type can hold whole numbers beyond float64's, among the sources or the targets."""
    gradient: bool = False

    @property
    def dims(self) -> int:
        return len(self.bandwidth)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one target's result."""
        return self.columns + (1 + self.dims,) * self.gradient

    @property
    def lattice(self) -> Lattice | None:
        """The lattice that all chunks share, or None where expansions do not serve."""
        if self.dims > AXES or self.scaled or self.method in ("direct", "near"):
            return None
        # Each block has an origin and so a lattice of its own, and their errors add where blocks meet.
        return lattice_for(self.dims, _LATTICE_FACTOR * self.eps / 2 ** sum(self.long), self.gradient)

    @property
    def block_sides(self) -> np.ndarray:
        """(d,): the sources in one block share an origin."""
        if self.scaled:  # The narrowest kernel is not known, so nothing may be rounded.
            return block_sides(self.long, np.minimum(self.bandwidth, _SCALED_BANDWIDTH), 0.0)
        return block_sides(self.long, self.bandwidth, ROUNDING_PER_EPS * self.eps)

    @property
    def reach(self) -> np.ndarray:
        """(d,): how far apart points can matter to each other."""
        if self.scaled or self.method == "direct":
            return np.full(self.dims, np.inf)
        # Unlike cells, chunks can be skipped at this distance on both ends of an axis, so each end gets half.
        return cut_off(self.dims, _SKIPPED_SHARE * self.eps / 2, self.gradient) * self.bandwidth

    @property
    def workload(self) -> Workload:
        sizes = (self.source_count, self.target_count, self.dims, math.prod(self.row_shape))
        return transform_workload(*sizes, self.eps, self.method, self.dtype.itemsize)

    @property
    def summary_bytes(self) -> int:
        """The largest summary that is merged further. Merging needs several times as much."""
        return self.memory // 10

    @property
    def source_bytes(self) -> int:
        """What a source takes in a summary, at most."""
        return 8 * (self.dims + math.prod(self.columns) + self.scaled)

    @property
    def most_sources(self) -> int:
        """How many sources fit in a summary, however they lie."""
        return max(1, min(self.summary_bytes // self.source_bytes, _MOST_ROWS))

    @property
    def most_targets(self) -> int:
        """How many targets a third of the memory serves, with their sorted copies and running sums."""
        return max(1, min(self.memory // 3 // (48 + 16 * self.dims + 24 * math.prod(self.row_shape)), _MOST_ROWS))

    def in_reach(self, box: np.ndarray, other: np.ndarray) -> bool:
        """Whether points in two boxes, each (2, d) lows and highs, can matter to each other."""
        with np.errstate(over="ignore"):
            return bool((np.maximum(box[0] - other[1], other[0] - box[1]) <= self.reach).all())


def rows_at_once(row_bytes: int, most: int = _MOST_ROWS) -> int:
    return max(1, min(_CACHED_BYTES // max(row_bytes, 1), most))


def sliceable(value: Any, name: str) -> Any:
    """`value` in a form that can be read by rows. NumPy and Dask arrays are not touched."""
    return value if value is None or isinstance(value, np.ndarray) or is_dask(value) else as_array(value, name)


def stand_in(array: Any, name: str) -> np.ndarray:
    """An array that takes no memory, and that the input rules treat as they would `array`, values apart."""
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
    timed = name in ("sources", "targets") and (array.dtype.kind in "mM" or array.dtype == _SPLIT)
    dtype = np.float64 if timed else as_floats(as_array(np.empty(0, array.dtype), name)).dtype
    return np.broadcast_to(np.ones((), dtype), array.shape)


def check_length(scales: Any, count: int, name: str) -> None:
    if scales is not None and stand_in(scales, name).shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one for each point, not {scales.shape}")


def _sliceable_points(value: Any, name: str, axes: Axes | None, dims: int | None) -> tuple[Any, Points]:
    """`sliceable` for points, and `Points` that describe them: their values count only for shape and dtype."""
    is_array = is_dask(value) or (hasattr(value, "__dlpack__") and getattr(value, "dtype", np.object_) != np.object_)
    if not is_array:
        points = read_points(value, name, axes, dims)
        if not (points.long or points.axes.kinds):
            return points.values, points
        split = np.zeros(points.values.shape, _SPLIT)
        split["value"], split["residue"] = points.values, 0.0 if points.residues is None else points.residues
        return split, Points(stand_in(split, name), None, points.long, points.axes)
    array = value if isinstance(value, np.ndarray) or is_dask(value) else view_array(value, name)
    values = check_points(stand_in(array, name), name, dims, finite=False)
    found = read_points(np.zeros((min(len(values), 1), values.shape[1]), array.dtype), name, axes).axes
    may_be_long = array.dtype.kind in "iumMO" and array.dtype.itemsize == 8
    return array, Points(values, None, (may_be_long,) * values.shape[1], found)


def check_job(
    given: Inputs, bandwidth: Any, eps: Any, method: str, device: str | Device, memory: Any
) -> tuple[Job, Inputs]:
    """Apply the input rules that need no values, and make the inputs sliceable. Chunks are checked as they are read."""
    source_array, sources = _sliceable_points(given.sources, "sources", None, None)
    (count, dims), axes = sources.values.shape, sources.axes
    target_array, targets = _sliceable_points(given.targets, "targets", axes, dims)
    inputs = Inputs(source_array, target_array, *map(sliceable, given[2:], Inputs._fields[2:]))
    weights = sources.values[:, 0]
    if inputs.weights is not None:
        weights = check_weights(stand_in(inputs.weights, "weights"), count, finite=False)
    check_length(inputs.source_scales, count, "source_scales")
    check_length(inputs.target_scales, len(targets.values), "target_scales")
    if device != "cuda":  # The card may be on another machine.
        choose_device(device)
    dtype = np.result_type(sources.values.dtype, targets.values.dtype, weights.dtype)
    job = Job(
        bandwidth=read_lengths(bandwidth, axes, dims),
        eps=check_eps(eps, dtype),
        method=check_method(method, dims),
        device=device,
        memory=check_memory(memory, DEFAULT_MEMORY),
        source_count=count,
        target_count=len(targets.values),
        columns=weights.shape[1:],
        dtype=dtype,
        scaled=inputs.source_scales is not None or inputs.target_scales is not None,
        axes=axes,
        long=tuple(long_axes(sources, targets).tolist()),
    )
    return job, inputs


@contextmanager
def counting_from(first_row: int) -> Iterator[None]:
    """Make the input errors of a chunk name the row in the whole input."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if error.args and isinstance(error.args[0], str):
            shifted = re.sub(r"(?<=\brow )\d+", lambda row: str(int(row[0]) + first_row), error.args[0])
            error.args = (shifted, *error.args[1:])
        raise


def take_rows(array: Any, rows: slice) -> Any:
    """`array[rows]`. From a mapped file it is a copy, and the file's pages do not stay resident."""
    if array is None:
        return None
    part, mapping = array[rows], releasable_map(array)
    if mapping is None or isinstance(part, np.ma.MaskedArray):
        return part
    copy = np.empty(part.shape, part.dtype)
    _copy_rows(part, copy, mapping, part.strides[0])
    return copy


def put_rows(array: np.ndarray, rows: slice, values: np.ndarray) -> None:
    """`array[rows] = values`, without leaving a mapped file's pages resident."""
    if (mapping := releasable_map(array)) is None:
        array[rows] = values
    else:
        _copy_rows(values, array[rows], mapping, array.strides[0])


def _copy_rows(origin: np.ndarray, destination: np.ndarray, mapping: mmap.mmap, stride: int) -> None:
    # Rows that lie far apart bring in the pages between them, so the step follows the stride.
    step = max(1, _RESIDENT_BYTES // max(abs(stride), 1))
    for start in range(0, len(origin), step):
        destination[start : start + step] = origin[start : start + step]
        mapping.madvise(mmap.MADV_DONTNEED)


class Chunk(NamedTuple):
    """Checked points on the host."""

    points: Points
    scales: np.ndarray | None
    box: np.ndarray
    """(2, d): bounds on the points, below and above."""


def check_chunk(job: Job, side: str, first_row: int, points: Any, scales: Any) -> Chunk:
    """Rows of the "source" or "target" `side`, from `first_row` on."""
    with counting_from(first_row):
        if isinstance(points, np.ndarray) and points.dtype == _SPLIT:
            points = Points(points["value"], points["residue"], job.long).to(CPU)
        else:
            points = read_points(off_card(points, f"{side}s"), f"{side}s", job.axes, job.dims).to(CPU)
        box = checked_extremes(points.values, f"{side}s")
        scales = off_card(scales, f"{side}_scales")
        scales = check_scales(scales, len(points.values), job.bandwidth, f"{side}_scales")
    if points.long and len(points.values):  # The residues may lie just outside.
        box = np.nextafter(box, [[-np.inf], [np.inf]])
    return Chunk(points, scales, box)
