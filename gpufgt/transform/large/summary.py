"""Reduce chunks of sources to summaries, merge those, and evaluate one at any targets.

The transform is linear, so when all chunks share a grid, the lattice patches of their crowded tiles simply
add. Sources in other tiles are carried along as they are, until merging makes their tiles crowded too.
Long integers and times are summarised block by block, each from an origin of its own.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array, off_card, to_host
from gpufgt._checks import check_weights
from gpufgt._devices import CPU, Device, choose_device
from gpufgt._layouts.sums import Patches
from gpufgt._lazy import lazy
from gpufgt._origins import Neighbours, by_block
from gpufgt._plan import planner
from gpufgt._plan.lattice import AXES, CUT_OFF_SHARE, Lattice
from gpufgt._plan.sample import Sample, take_sample
from gpufgt._points import ALL
from gpufgt.transform.core.column_groups import expansion_sum
from gpufgt.transform.core.expansions import ExpansionSum
from gpufgt.transform.core.near import NearSum
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.core.sources import Sources, checked_sample
from gpufgt.transform.large.chunks import Chunk, Job, check_chunk, checked_extremes, counting_from
from gpufgt.transform.large.lanes import Lanes
from gpufgt.transform.tails.scales import ScaledSum

_PAIR_SHARE = 0.8
"""Of eps, divided among summaries without a lattice. The rest is for skipped chunks and rounding."""


class _Block(NamedTuple):
    """Sources that are measured from one origin: patches for their crowded tiles, and the rest one by one."""

    origin: np.ndarray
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

    def select(self, rows: np.ndarray, tiles: np.ndarray) -> "_Block":
        """Some of the points and patches of a block with no scales."""
        patches = self.patches[tiles] if len(self.coords) else self.patches
        points, weights = self.points.take(rows, axis=0), _rows_of(self.weights, rows)
        return self._replace(points=points, weights=weights, coords=self.coords[tiles], patches=patches)


class Summary(NamedTuple):
    """Some sources, on the host."""

    blocks: list[_Block]
    box: np.ndarray
    """(2, d): bounds on the sources, in the user's coordinates."""

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)


def check_sources(job: Job, first_row: int, points: Any, weights: Any, scales: Any) -> Summary:
    """A chunk of the user's arrays as a summary with no patches."""
    chunk = check_chunk(job, "source", first_row, points, scales)
    values, columns = chunk.points.values, math.prod(job.columns)
    with counting_from(first_row):
        if weights is None:
            weights, extremes = np.broadcast_to(np.ones(1, values.dtype), (len(values), 1)), np.ones((2, 1))
        else:
            weights = check_weights(off_card(weights, "weights"), len(values), finite=False)
            weights = CPU.asarray(weights).reshape(len(values), columns)
            extremes = checked_extremes(weights, "weights")
    nothing = np.empty((0, AXES), np.int64), np.empty(0)
    if not any(job.long):
        blocks = [_Block(np.zeros(job.dims), values, weights, chunk.scales, *nothing, chunk.box, extremes)]
        return Summary(blocks, chunk.box)
    blocks = []
    for origin, rows in by_block(chunk.points, job.block_sides):
        offsets, scales = chunk.points.around(origin, rows), None if chunk.scales is None else chunk.scales[rows]
        box = checked_extremes(offsets, "sources")
        blocks.append(_Block(origin, offsets, _rows_of(weights, rows), scales, *nothing, box, extremes))
    return Summary(blocks, chunk.box)


def summarise(job: Job, first_row: int, points: Any, weights: Any, scales: Any) -> Summary:
    """Check a chunk of the user's arrays, and reduce it."""
    return condense(job, check_sources(job, first_row, points, weights, scales))


def condense(job: Job, summary: Summary) -> Summary:
    """Replace the sources of each tile by its patch wherever that takes less memory."""
    return summary._replace(blocks=[_condense(job, block) for block in summary.blocks])


def merge(job: Job, *parts: Summary) -> Summary:
    """One summary of all the parts' sources."""
    return parts[0] if len(parts) == 1 else condense(job, join(*parts))


def join(*parts: Summary) -> Summary:
    """`merge` for parts that share no tile, and so have nothing more to condense."""
    by_origin: dict[bytes, list[_Block]] = {}
    for block in (block for part in parts for block in part.blocks):
        by_origin.setdefault(block.origin.tobytes(), []).append(block)
    return Summary([_join_blocks(blocks) for blocks in by_origin.values()], _enclose([part.box for part in parts]))


def deal(summary: Summary, lanes: Lanes, hands: np.ndarray) -> list[Summary]:
    """Split a summary by lane. `hands` (lanes,) numbers the part that takes each lane, or is -1 to drop it."""
    dealt = [Summary([], summary.box) for _ in range(hands.max() + 1)]
    for block in summary.blocks:
        of_points, of_tiles = hands[lanes.of_points(block.points)], hands[lanes.of_tiles(block.coords)]
        for hand, share in enumerate(dealt):
            rows, tiles = np.flatnonzero(of_points == hand), np.flatnonzero(of_tiles == hand)
            if len(rows) + len(tiles):
                share.blocks.append(block.select(rows, tiles))
    return dealt


def _rows_of(weights: np.ndarray, rows: Any) -> np.ndarray:
    """`weights[rows]`, still broadcast if they were."""
    return weights[rows] if rows is ALL or weights.strides[0] else weights[: len(rows)]


def _join_blocks(blocks: list[_Block]) -> _Block:
    if len(blocks) == 1:
        return blocks[0]
    scales = [block.scales for block in blocks if block.scales is not None]
    return _Block(
        blocks[0].origin,
        np.concatenate([block.points for block in blocks]),
        np.concatenate([block.weights for block in blocks]),
        np.concatenate(scales) if scales else None,
        *_add_patches([(block.coords, block.patches) for block in blocks]),
        _enclose([block.box for block in blocks]),
        _enclose([block.extremes for block in blocks]),
    )


def _enclose(boxes: list[np.ndarray]) -> np.ndarray:
    return np.array([np.min(boxes, axis=0)[0], np.max(boxes, axis=0)[1]])


def _add_patches(groups: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    filled = [group for group in groups if len(group[0])]
    if len(filled) < 2:
        return (filled or groups)[0]
    coords, numbers = np.unique(np.concatenate([coords for coords, _ in filled]), axis=0, return_inverse=True)
    total = np.zeros((len(coords), *filled[0][1].shape[1:]))
    for number, patch in zip(numbers.ravel(), (patch for _, patches in filled for patch in patches), strict=True):
        total[number] += patch
    return coords, total


def _condense(job: Job, block: _Block) -> _Block:
    lattice, (count, columns) = job.lattice, block.weights.shape
    if lattice is None or job.method == "taylor" or not columns:
        return block
    row_bytes = (block.points[:1].nbytes + block.weights[:1].nbytes) or 1
    crowded = 8 * columns * math.prod(lattice.patch_shape) / row_bytes
    if count < crowded or _company(job, lattice, block.points) < crowded / 8:
        return block
    device = _device_for(job)
    with device.scope():
        sources = Sources(device.asarray(block.points), _weights_on(device, block), job.bandwidth, device)
        groups, rest = ExpansionSum(sources, lattice, job.method, **_shared(job, lattice)).condense(crowded)
        if not groups:
            return block
        units = 1 / sources.weights.scales[:, None, None, None]
        made = [(group.coords, to_host(group.patches) * units) for group in groups]
        rows = np.empty(0, np.int64) if rest is None else to_host(rest)
    coords, patches = _add_patches([(block.coords, block.patches), *made])
    points, weights = block.points.take(rows, axis=0), block.weights[rows]
    return block._replace(points=points, weights=weights, coords=coords, patches=patches)


def _company(job: Job, lattice: Lattice, points: np.ndarray) -> float:
    """An estimate of how many sources share the tile of an average one. Sorting lone ones gains nothing."""
    tile = job.bandwidth * lattice.spacing * lattice.steps
    sample = Sample(take_sample(points), len(points))
    return sample.crowding(tile, np.ones(1))[0].pairs / len(points)


def _device_for(job: Job) -> Device:
    return choose_device(job.device, workload=job.workload)


def _weights_on(device: Device, block: _Block) -> Array:
    return device.asarray(block.weights if block.weights.strides[0] else block.weights[:1])


def _shared(job: Job, lattice: Lattice) -> dict[str, Any]:
    """What all of a job's expansions have in common."""
    return {"grid": planner.grid_for(lattice, job.bandwidth, None), "budget": job.summary_bytes}


class SummarySum:
    """The transform of a summary's sources, with the work on them kept from call to call.

    `in_reach` may say which of some targets' coordinates (m, d) the sources can matter to.
    """

    def __init__(self, job: Job, summary: Summary, in_reach: Callable[[np.ndarray], np.ndarray] | None = None) -> None:
        self._job, self._box, self._in_reach = job, summary.box, in_reach
        self._sums = [_BlockEvaluator(job, block) for block in summary.blocks if len(block.points) + len(block.coords)]

    def evaluate(self, targets: Chunk, dtype: np.dtype) -> np.ndarray:
        """The results at `targets`, on the host."""
        job, points = self._job, targets.points
        shape = (len(points.values), *job.row_shape)
        if not (math.prod(shape) and self._sums and job.in_reach(self._box, targets.box)):
            return np.zeros(shape, dtype)
        if not any(job.long) and self._in_reach is None:
            return self._sums[0].evaluate(points.values, targets.scales, dtype)
        total, neighbours, sides = np.zeros(shape), Neighbours(points), job.block_sides
        for sums in self._sums:
            rows: Any = neighbours.near(sums.origin, sides, job.reach, len(self._sums)) if any(job.long) else ALL
            offsets = points.around(sums.origin, rows) if any(job.long) else points.values
            if self._in_reach:
                kept = np.flatnonzero(self._in_reach(offsets))
                rows, offsets = kept if isinstance(rows, slice) else rows[kept], offsets.take(kept, axis=0)
            if len(offsets):
                scales = None if targets.scales is None else targets.scales[rows]
                total[rows] += sums.evaluate(offsets, scales, total.dtype)
        return total.astype(dtype, copy=False)


class _BlockEvaluator:
    def __init__(self, job: Job, block: _Block) -> None:
        self.origin, self._job, self._block, self._device = block.origin, job, block, _device_for(job)
        # No block's P is above the whole transform's, so shares of eps that sum to less than 1 are safe.
        self._eps = _PAIR_SHARE * job.eps * len(block.points) / max(job.source_count, 1)

    def evaluate(self, targets: np.ndarray, scales: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
        device, gradient = self._device, self._job.gradient
        with device.scope():
            points = device.asarray(targets)
            if isinstance(self._sum, ScaledSum):
                scales = None if scales is None else device.asarray(scales)
                sums = self._sum.evaluate(points, self._eps, dtype, gradient, scales)
            else:
                sums = self._sum.evaluate(points, dtype, gradient)
            return to_host(sums).reshape(len(targets), *self._job.row_shape)

    @lazy
    def _sum(self) -> "_LatticeSum | ScaledSum | PlainSum":
        job, block, device = self._job, self._block, self._device
        if job.lattice:
            return _LatticeSum(job, job.lattice, block, device)
        if job.scaled:
            return ScaledSum(block.points, block.weights, job.bandwidth, job.method, device, block.scales)
        return PlainSum(block.points, _weights_on(device, block), job.bandwidth, self._eps, job.method, device)


class _LatticeSum:
    """`PlainSum` for a block, held to the grid and the cut-off that all of a job's summaries share."""

    def __init__(self, job: Job, lattice: Lattice, block: _Block, device: Device) -> None:
        if not len(block.points):  # The planner needs a source to look at, and a weightless one adds nothing.
            block = block._replace(points=block.box[:1], weights=np.zeros_like(block.extremes[:1]))
        points, weights = device.asarray(block.points), _weights_on(device, block)
        self._sources = Sources(points, weights, job.bandwidth, device, block.extremes)
        known, self._near = [], None
        if len(block.coords):
            patches = block.patches * self._sources.weights.scales[:, None, None, None]
            known.append(Patches(block.coords, device.asarray(patches, lattice.dtype)))
        elif job.method == "auto":
            self._near = NearSum(self._sources, None, lattice.eps, CUT_OFF_SHARE, job.gradient)
        self._expansions = expansion_sum(self._sources, lattice, job.method, known=known, **_shared(job, lattice))

    def evaluate(self, targets: Array, dtype: np.dtype, gradient: bool) -> Array:
        sources, near, sample = self._sources, self._near, checked_sample(targets, "targets")
        output = sources.output(len(targets), dtype, gradient)
        cost, layout = self._expansions.plan(sample, 1.0)
        if near and near.is_cheaper(sample, cost):
            near.write(targets, None, sample, output)
        else:
            self._expansions.write(targets, sample, layout, output)
        return output.values
