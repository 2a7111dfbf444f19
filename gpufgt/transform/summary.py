"""Reduce chunks of sources to summaries, merge those, and evaluate one at any targets.

The transform is linear, so when all chunks share a grid, the lattice patches of their crowded tiles simply
add. Sources in other tiles are carried along as they are, until merging makes their tiles crowded too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._checks import check_weights
from gpufgt._devices import CPU, Device, choose_device
from gpufgt._lazy import lazy
from gpufgt._plan import planner
from gpufgt._plan.lattice import AXES, CUT_OFF_SHARE, Lattice
from gpufgt.transform.chunks import Chunk, Job, check_chunk, checked_extremes, counting_from
from gpufgt.transform.expansions import ExpansionSum, Patches
from gpufgt.transform.near import NearSum
from gpufgt.transform.plain import PlainSum, cpu_seconds
from gpufgt.transform.scales import ScaledSum
from gpufgt.transform.sources import Sources, checked_sample

_PAIR_SHARE = 0.8
"""Of eps, divided among summaries without a lattice. The rest is for skipped chunks and rounding."""


class Summary(NamedTuple):
    """Some sources, on the host: patches for their crowded tiles, and the rest one by one."""

    points: np.ndarray
    weights: np.ndarray
    """(n, k), perhaps broadcast from one row."""
    scales: np.ndarray | None
    coords: np.ndarray
    patches: np.ndarray
    """float64 (len(coords), k, z, y, x), in the weights' own units."""
    box: np.ndarray
    """(2, d): the lows and highs of all the sources, those in patches included."""
    extremes: np.ndarray
    """(2, k): the same for their weights."""

    @property
    def nbytes(self) -> int:
        arrays = (self.points, self.weights, self.scales, self.patches)
        return sum(array.nbytes for array in arrays if array is not None)


def check_sources(job: Job, first_row: int, points: Any, weights: Any, scales: Any) -> Summary:
    """A chunk of the user's arrays as a summary with no patches."""
    chunk = check_chunk(job, "source", first_row, points, scales)
    count, columns = len(chunk.points), math.prod(job.columns)
    with counting_from(first_row):
        if weights is None:
            weights, extremes = np.broadcast_to(np.ones(1, chunk.points.dtype), (count, 1)), np.ones((2, 1))
        else:
            weights = CPU.asarray(check_weights(weights, count, finite=False)).reshape(count, columns)
            extremes = checked_extremes(weights, "weights")
    nothing = np.empty((0, AXES), np.int64), np.empty(0)
    return Summary(chunk.points, weights, chunk.scales, *nothing, chunk.box, extremes)


def summarise(job: Job, first_row: int, points: Any, weights: Any, scales: Any) -> Summary:
    """Check a chunk of the user's arrays, and reduce it."""
    return _condense(job, check_sources(job, first_row, points, weights, scales))


def merge(job: Job, *parts: Summary) -> Summary:
    """One summary of all the parts' sources."""
    if len(parts) == 1:
        return parts[0]
    scales = [part.scales for part in parts if part.scales is not None]
    joined = Summary(
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate(scales) if scales else None,
        *_add_patches([(part.coords, part.patches) for part in parts]),
        _enclose([part.box for part in parts]),
        _enclose([part.extremes for part in parts]),
    )
    return _condense(job, joined)


def _enclose(boxes: list[np.ndarray]) -> np.ndarray:
    return np.array([np.min(boxes, axis=0)[0], np.max(boxes, axis=0)[1]])


def _add_patches(groups: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    filled = [group for group in groups if len(group[0])]
    if len(filled) < 2:
        return (filled or groups)[0]
    numbers, coords = CPU.loops("survey").number_rows(np.concatenate([coords for coords, _ in filled]))
    total = np.zeros((len(coords), *filled[0][1].shape[1:]))
    for number, patch in zip(numbers, (patch for _, patches in filled for patch in patches), strict=True):
        total[number] += patch
    return coords, total


def _condense(job: Job, summary: Summary) -> Summary:
    """Replace the sources of each tile by its patch wherever that takes less memory."""
    lattice, (count, columns) = job.lattice, summary.weights.shape
    if lattice is None or job.method == "taylor" or not columns:
        return summary
    row_bytes = (summary.points[:1].nbytes + summary.weights[:1].nbytes) or 1
    crowded = 8 * columns * math.prod(lattice.patch_shape) / row_bytes
    if count < crowded or _company(job, lattice, summary.points) < crowded / 8:
        return summary
    device = _device_for(job)
    with device.scope():
        sources = Sources(device.asarray(summary.points), _weights_on(device, summary), job.bandwidth, device)
        groups, rest = _expansions(job, lattice, sources, []).condense(crowded)
        if not groups:
            return summary
        units = 1 / sources.weights.scales[:, None, None, None]
        made = [(group.coords, to_host(group.patches) * units) for group in groups]
        rows = np.empty(0, np.int64) if rest is None else to_host(rest)
    coords, patches = _add_patches([(summary.coords, summary.patches), *made])
    points, weights = summary.points.take(rows, axis=0), summary.weights[rows]
    return summary._replace(points=points, weights=weights, coords=coords, patches=patches)


def _company(job: Job, lattice: Lattice, points: np.ndarray) -> float:
    """An estimate of how many sources share the tile of an average one. Sorting lone ones gains nothing."""
    tile = job.bandwidth * lattice.spacing * lattice.steps
    return checked_sample(points, "sources").crowding(tile, np.ones(1))[0].pairs / len(points)


def _device_for(job: Job) -> Device:
    seconds = cpu_seconds(job.source_count, job.target_count, job.dims, job.method)
    return choose_device(job.device, cpu_seconds=seconds)


def _weights_on(device: Device, summary: Summary) -> Array:
    return device.asarray(summary.weights if summary.weights.strides[0] else summary.weights[:1])


def _expansions(job: Job, lattice: Lattice, sources: Sources, known: list[Patches]) -> ExpansionSum:
    grid = planner.grid_for(lattice, job.bandwidth, None)
    return ExpansionSum(sources, lattice, job.method, grid=grid, known=known, budget=job.summary_bytes)


class SummarySum:
    """The transform of a summary's sources, with the work on them kept from call to call."""

    def __init__(self, job: Job, summary: Summary) -> None:
        self._job, self._summary, self._device = job, summary, _device_for(job)
        # No summary's P is above the whole transform's, so shares of eps that sum to less than 1 are safe.
        self._eps = _PAIR_SHARE * job.eps * len(summary.points) / max(job.source_count, 1)

    def evaluate(self, targets: Chunk, dtype: np.dtype) -> np.ndarray:
        """The results at `targets`, on the host."""
        job, summary = self._job, self._summary
        shape = (len(targets.points), *job.row_shape)
        empty = not math.prod(shape) or not len(summary.points) + len(summary.coords)
        if empty or not job.in_reach(summary.box, targets.box):
            return np.zeros(shape, dtype)
        with self._device.scope():
            points = self._device.asarray(targets.points)
            if isinstance(self._sum, ScaledSum):
                scales = None if targets.scales is None else self._device.asarray(targets.scales)
                sums = self._sum.evaluate(points, self._eps, dtype, job.gradient, scales)
            else:
                sums = self._sum.evaluate(points, dtype, job.gradient)
            return to_host(sums).reshape(shape)

    @lazy
    def _sum(self) -> "_LatticeSum | ScaledSum | PlainSum":
        job, summary, device = self._job, self._summary, self._device
        if job.lattice:
            return _LatticeSum(job, job.lattice, summary, device)
        if job.scaled:
            return ScaledSum(summary.points, summary.weights, job.bandwidth, job.method, device, summary.scales)
        return PlainSum(summary.points, _weights_on(device, summary), job.bandwidth, self._eps, job.method, device)


class _LatticeSum:
    """`PlainSum` for a summary, held to the grid and the cut-off that all of a job's summaries share."""

    def __init__(self, job: Job, lattice: Lattice, summary: Summary, device: Device) -> None:
        if not len(summary.points):  # The planner needs a source to look at, and a weightless one adds nothing.
            summary = summary._replace(points=summary.box[:1], weights=np.zeros_like(summary.extremes[:1]))
        points, weights = device.asarray(summary.points), _weights_on(device, summary)
        self._sources, self._eps = (Sources(points, weights, job.bandwidth, device, summary.extremes), lattice.eps)
        known, self._near = [], None
        if len(summary.coords):
            patches = summary.patches * self._sources.weights.scales[:, None, None, None]
            known.append(Patches(summary.coords, device.asarray(patches, lattice.dtype)))
        elif job.method == "auto":
            self._near = NearSum(self._sources, None, lattice.eps, CUT_OFF_SHARE, job.gradient)
        self._expansions = _expansions(job, lattice, self._sources, known)

    def evaluate(self, targets: Array, dtype: np.dtype, gradient: bool) -> Array:
        sources, near, sample = self._sources, self._near, checked_sample(targets, "targets")
        output = sources.output(len(targets), dtype, gradient)
        cost, layout = self._expansions.plan(sample, 1.0)
        sides = (len(output.factors), sources.sample, sample)
        if near and planner.near_cost(sources.costs, self._eps, near.reach, *sides) < cost:
            near.write(targets, None, sample, output)
        else:
            self._expansions.write(targets, sample, layout, output)
        return output.values
