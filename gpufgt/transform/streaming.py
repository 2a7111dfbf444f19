"""Take inputs through the transform a chunk at a time, in bounded host and device memory.

One pass reduces the sources to a summary, and one more evaluates it at the targets. If the summary would
not fit, each chunk of targets meets the chunks of sources within its reach instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpufgt._arrays import like, to_host
from gpufgt._devices import CPU, choose_device
from gpufgt.transform.chunks import (
    LEAST_MEMORY,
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
from gpufgt.transform.kinds import Inputs
from gpufgt.transform.plain import cpu_seconds
from gpufgt.transform.summary import Summary, SummarySum, check_sources, merge, summarise

_MOST_UNMERGED = 64
"""Summaries are added in runs of up to this many, so that rounding does not grow with their number."""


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
    inputs = Inputs(*map(sliceable, given, Inputs._fields))
    job = replace(check_job(inputs, bandwidth, eps, method, device, max_memory), gradient=gradient)
    shape = (job.target_count, *job.row_shape)
    result = np.empty(shape, job.dtype) if out is None else _check_out(out, shape, job.dtype, inputs)
    seconds = cpu_seconds(job.source_count, job.target_count, job.dims, job.method)
    chosen = choose_device(device, *given, cpu_seconds=seconds)
    with chosen.scope(*given):
        room = job.memory if chosen == CPU else max(chosen.loops("runtime").free_bytes() // 2, LEAST_MEMORY)
        job = replace(job, device=chosen, memory=min(job.memory, room))
        whole, step = _summary_of_all(job, inputs), job.most_targets
        if whole is None:
            evaluate = _ChunkPairs(job, inputs).evaluate
        else:
            evaluate = SummarySum(job, whole).evaluate
            step = rows_at_once(job.source_bytes, step)
        for rows in _runs(job.target_count, step):
            arrays = (take_rows(array, rows) for array in (inputs.targets, inputs.target_scales))
            put_rows(result, rows, evaluate(check_chunk(job, "target", rows.start, *arrays), job.dtype))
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


def _summary_of_all(job: Job, inputs: Inputs) -> Summary | None:
    """None if it would not fit."""
    if job.lattice is None and job.source_count > job.most_sources:
        return None
    merged: list[Summary] = []
    fresh: list[Summary] = []
    for rows in _runs(job.source_count, rows_at_once(job.source_bytes, job.most_sources // 2 + 1)):
        fresh.append(summarise(job, rows.start, *_source_rows(inputs, rows)))
        crowded = len(fresh) == _MOST_UNMERGED or sum(part.nbytes for part in fresh) > job.summary_bytes // 2
        if crowded or rows.stop == job.source_count:
            merged, fresh = [merge(job, *fresh, *merged)], []
            if merged[0].nbytes > job.summary_bytes:
                return None
    return merged[0]


class _ChunkPairs:
    """Reads the sources anew for each chunk of targets, but for runs that are known to be out of reach."""

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self._job, self._inputs = job, inputs
        self._boxes: dict[int, np.ndarray] = {}

    def evaluate(self, targets: Chunk, dtype: np.dtype) -> np.ndarray:
        job = self._job
        total = np.zeros((len(targets.points), *job.row_shape))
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
