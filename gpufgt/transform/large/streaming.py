"""Take inputs through the transform a chunk at a time, in bounded host and device memory.

One pass reduces the sources to a summary, and one more evaluates it at the targets. If the summary would
not fit, those two passes are made for a few lanes of space at a time. Without a lattice, or for sorted points,
each chunk of targets meets the chunks of sources within its reach instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpufgt._arrays import like, to_host
from gpufgt._checks import LEAST_MEMORY
from gpufgt._devices import choose_device
from gpufgt.transform.kinds import Inputs
from gpufgt.transform.large.chunks import (
    Chunk,
    Job,
    check_chunk,
    check_job,
    check_length,
    counting_from,
    put_rows,
    rows_at_once,
    sliceable,
    take_rows,
)
from gpufgt.transform.large.lanes import Lanes
from gpufgt.transform.large.summary import Summary, SummarySum, check_sources, condense, deal, merge, summarise

_MOST_UNMERGED = 64
"""Summaries are added in runs of up to this many, so that rounding does not grow with their number."""
_LANES_PER_CHUNK = 4
_PAIRS_PER_CHUNK = 2
"""With no more pairs of chunks in reach than this, the points are as good as sorted."""


def transform(
    given: Inputs,
    bandwidth: Any,
    eps: float,
    method: str,
    device: Any,
    max_memory: Any,
    out: Any,
    gradient: bool = False,
) -> Any:
    """`gauss_transform` in chunks. With `gradient`, a last axis holds each value followed by its gradient."""
    job, inputs = check_job(given, bandwidth, eps, method, device, max_memory)
    job = replace(job, gradient=gradient)
    shape = (job.target_count, *job.row_shape)
    result = np.empty(shape, job.dtype) if out is None else _check_out(out, shape, job.dtype, inputs)
    chosen = choose_device(device, *given, workload=job.workload)
    with chosen.scope(*given):
        room = max(chosen.machine.free_bytes() // 2, LEAST_MEMORY)
        job = replace(job, device=chosen, memory=min(job.memory, room))
        if (whole := _summary_of(job, inputs, partial(summarise, job))) is not None:
            step = rows_at_once(job.source_bytes, job.most_targets)
            _write(job, inputs, SummarySum(job, whole).evaluate, step, result)
        elif job.lattice is None or _few_pairs(job, inputs):
            _write(job, inputs, _ChunkPairs(job, inputs).evaluate, job.most_targets, result)
        else:
            _by_lanes(job, inputs, result)
        return like(result, given.targets) if out is None else out


def map_targets(function: Callable[[Any, Any], Any], targets: np.ndarray, scales: Any) -> np.ndarray:
    """`function(targets, scales)`, a chunk of rows at a time."""
    scales = sliceable(scales, "target_scales")
    check_length(scales, len(targets), "target_scales")
    result = None
    for rows in _runs(len(targets), rows_at_once(8 * targets[:1].size)):
        with counting_from(rows.start):
            values = to_host(function(take_rows(targets, rows), take_rows(scales, rows)))
        if result is None:
            result = np.empty((len(targets), *values.shape[1:]), values.dtype)
        result[rows] = values
    assert result is not None
    return result


def _runs(count: int, step: int) -> Iterator[slice]:
    """Equal runs of at most `step` rows. No rows make one empty run, so the sources still get checked."""
    pieces = max(1, -(-count // step))
    return (slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces))


def _source_rows(inputs: Inputs, rows: slice) -> list[Any]:
    return [take_rows(array, rows) for array in (inputs.sources, inputs.weights, inputs.source_scales)]


def _chunks(job: Job, side: str, points: Any, scales: Any, step: int) -> Iterator[tuple[slice, Chunk]]:
    for rows in _runs(len(points), step):
        yield rows, check_chunk(job, side, rows.start, take_rows(points, rows), take_rows(scales, rows))


def _write(
    job: Job, inputs: Inputs, evaluate: Callable[..., np.ndarray], step: int, result: np.ndarray, add: bool = False
) -> None:
    for rows, chunk in _chunks(job, "target", inputs.targets, inputs.target_scales, step):
        values = evaluate(chunk, job.dtype)
        put_rows(result, rows, np.add(values, take_rows(result, rows), out=values) if add else values)


def _summary_of(job: Job, inputs: Inputs, reduce: Callable[..., Summary], must_fit: bool = True) -> Summary | None:
    """What `reduce(first_row, *arrays)` keeps of each chunk of sources, merged. None if it must fit and does not."""
    if job.lattice is None and job.source_count > job.most_sources:
        return None
    merged: list[Summary] = []
    fresh: list[Summary] = []
    for rows in _runs(job.source_count, rows_at_once(job.source_bytes, job.most_sources // 2 + 1)):
        fresh.append(reduce(rows.start, *_source_rows(inputs, rows)))
        crowded = len(fresh) == _MOST_UNMERGED or sum(part.nbytes for part in fresh) > job.summary_bytes // 2
        if crowded or rows.stop == job.source_count:
            merged, fresh = [merge(job, *fresh, *merged)], []
            if must_fit and merged[0].nbytes > job.summary_bytes:
                return None
    return merged[0]


def _by_lanes(job: Job, inputs: Inputs, result: np.ndarray) -> None:
    """Add up the results of as many lanes at a time as fit, which is found by trying half as many."""
    lanes = Lanes(job, _LANES_PER_CHUNK * -(-job.source_count // job.most_sources))
    first, width = 0, lanes.count // 2
    while first < lanes.count:
        chosen = np.isin(np.arange(lanes.count), range(first, first + width))
        summary = _summary_of(job, inputs, partial(_summarise_lanes, job, lanes, chosen), must_fit=width > 1)
        if summary is None:
            width //= 2
            continue
        if summary.blocks or not first:
            evaluate = SummarySum(job, summary, partial(lanes.in_reach, chosen)).evaluate
            _write(job, inputs, evaluate, job.most_targets, result, add=first > 0)
            del evaluate  # here and below, to free the memory for the next lanes
        first += width
        width *= 2 if summary.nbytes < job.summary_bytes // 4 else 1
        del summary


def _summarise_lanes(job: Job, lanes: Lanes, chosen: np.ndarray, first_row: int, *arrays: Any) -> Summary:
    return condense(job, deal(check_sources(job, first_row, *arrays), lanes, np.where(chosen, 0, -1))[0])


def _few_pairs(job: Job, inputs: Inputs) -> bool:
    """Whether so few chunks are in reach of each other that taking them pair by pair reads the least."""
    ours = [chunk.box for _, chunk in _chunks(job, "source", inputs.sources, None, job.most_sources)]
    pairs, most = 0, _PAIRS_PER_CHUNK * (len(ours) + -(-job.target_count // job.most_targets))
    for _, chunk in _chunks(job, "target", inputs.targets, None, job.most_targets):
        if (pairs := pairs + sum(job.in_reach(box, chunk.box) for box in ours)) > most:
            return False
    return True


class _ChunkPairs:
    """Reads the sources anew for each chunk of targets, but for runs that are known to be out of reach."""

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self._job, self._inputs = job, inputs
        self._boxes: dict[int, np.ndarray] = {}

    def evaluate(self, targets: Chunk, dtype: np.dtype) -> np.ndarray:
        job = self._job
        total = np.zeros((len(targets.points.values), *job.row_shape))
        for rows in _runs(job.source_count, job.most_sources):
            if rows.start in self._boxes and not job.in_reach(self._boxes[rows.start], targets.box):
                continue
            summary = check_sources(job, rows.start, *_source_rows(self._inputs, rows))
            self._boxes[rows.start] = summary.box
            total += SummarySum(job, summary).evaluate(targets, total.dtype)
        return total.astype(dtype, copy=False)


def _check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype, inputs: Inputs) -> np.ndarray:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array or memmap, not {type(out).__name__}")
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"out must have shape {shape} and dtype {dtype}, not {out.shape} and {out.dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    for name, array in zip(Inputs._fields, inputs, strict=True):
        if isinstance(array, np.ndarray) and np.shares_memory(out, array):
            raise ValueError(f"out must not share memory with {name}")
    return out
