"""The transform of Dask arrays, as a lazy graph that any Dask scheduler can run.

Each chunk of sources is reduced to a summary, the summaries merge up a tree, and the root is evaluated at
each chunk of targets. A summary that grows too large leaves the tree as a *stray*, and is split among lanes of space.
Each lane gathers its share of every stray. Lanes then join into *hands*, as many as fit in one task, and a hand meets
only the targets within its reach. The graph is built before any data is seen, so these tasks pass None when idle.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.graph_manipulation import clone
from dask.highlevelgraph import HighLevelGraph

from gpufgt._arrays import like, to_host
from gpufgt._plan.lattice import AXES
from gpufgt._threads import run_as_job
from gpufgt.transform.kinds import Inputs, is_dask
from gpufgt.transform.large.chunks import (
    Chunk,
    Job,
    check_chunk,
    check_job,
    check_length,
    counting_from,
    rows_at_once,
    sliceable,
    stand_in,
)
from gpufgt.transform.large.lanes import Lanes
from gpufgt.transform.large.summary import Summary, SummarySum, deal, join, merge, summarise

_FAN_IN = 8
_SPARE_TASKS, _SPARE_TASKS_PER_CHUNK = 4096, 16
"""How many tasks a graph may hold for summaries that leave the tree. They idle where expansions serve."""
_MOST_LANES = 32
_FEW_TARGET_CHUNKS = 1
_HAND_SHARE, _LANE_SHARE = 1 / 4, 1 / 2
"""Of a task's memory: what lanes are joined up to for evaluation, and what one lane may grow to."""

_Key = tuple[str, int]


class _Graph(dict[_Key, tuple[Any, ...]]):
    """Tasks whose names share a token."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self._token = token

    def name(self, step: str) -> str:
        return f"{step}-{self._token}"

    def add(self, step: str, function: Callable[..., Any], *arguments: Any, number: int | None = None) -> _Key:
        key = (self.name(step), len(self) if number is None else number)
        self[key] = (partial(run_as_job, function), *arguments)
        return key

    def as_array(self, step: str, rows: tuple[int, ...], meta: Any, inputs: list[Any]) -> da.Array:
        """The array whose chunks are the tasks of `step`, numbered from 0, with rows like `meta`'s."""
        name, tasks = self.name(step), dict[Any, Any](self)
        for number in range(len(rows)):
            tasks[(name, number, *[0] * (meta.ndim - 1))] = tasks.pop((name, number))
        layers = HighLevelGraph.from_collections(name, tasks, [array for array in inputs if array is not None])
        return da.Array(layers, name, (rows, *((length,) for length in meta.shape[1:])), meta=meta)


class _Node(NamedTuple):
    key: _Key
    most_bytes: int


class _Hand(NamedTuple):
    """A summary, and if it holds some lanes only, which."""

    summary: Summary
    lanes: Lanes | None = None
    chosen: np.ndarray | None = None

    def evaluate(self, job: Job, targets: Chunk) -> np.ndarray:
        in_reach = None if self.lanes is None or self.chosen is None else partial(self.lanes.in_reach, self.chosen)
        return SummarySum(job, self.summary, in_reach).evaluate(targets, np.dtype(np.float64))


def transform(
    given: Inputs, bandwidth: Any, eps: float, method: str, device: Any, max_memory: Any, out: Any
) -> da.Array:
    """`gauss_transform` of inputs of which at least one is a Dask array. Nothing is computed here."""
    if out is not None:
        raise TypeError("out cannot be used with Dask arrays; call .store(out) on the result")
    job, inputs = check_job(given, bandwidth, eps, method, device, max_memory)
    inputs = inputs._replace(targets=_apart(inputs.targets, inputs.sources, job.memory))
    ours = _by_rows([inputs.sources, inputs.weights, inputs.source_scales], job.most_sources)
    theirs = _by_rows([inputs.targets, inputs.target_scales], job.most_targets)
    graph = _Graph(tokenize(job, ours, theirs))

    leaves = [
        _Node(graph.add("summarise", partial(summarise, job, first), *keys), rows * job.source_bytes)
        for first, rows, keys in _chunks(ours)
    ]
    root, *others = _merge_all(graph, job, leaves, len(theirs[0].chunks[0]))
    # Where the others turn out empty, their tasks pass only None around, and so draw no targets to a worker.
    needed = _any_present(graph, others) if others else None
    for number, (first, _, keys) in enumerate(_chunks(theirs)):
        chunk = graph.add("check", partial(_check_if, job, first), needed, *keys) if others else None
        total = None
        for summary in others:
            total = graph.add("accumulate", partial(_accumulate, job), summary, chunk, total)
        graph.add("gauss_transform", partial(_finish, job, first), root, total, *keys, number=number)
    meta = like(np.empty((0, *job.row_shape), job.dtype), theirs[0]._meta)
    return graph.as_array("gauss_transform", theirs[0].chunks[0], meta, ours + theirs)


def map_targets(function: Callable[[Any, Any], Any], targets: Any, scales: Any) -> da.Array:
    """`function(targets, scales)` as a lazy array. The graph holds one copy of `function`."""
    scales = sliceable(scales, "target_scales")
    points = stand_in(targets, "targets")
    meta = function(points[:0] if points.ndim else points, None)
    check_length(scales, len(points), "target_scales")
    arrays = _by_rows([targets, scales], rows_at_once(8 * math.prod(points.shape[1:])))
    graph = _Graph(tokenize(function, arrays))
    shared = graph.add("field", partial(_itself, function))
    for number, (first, _, keys) in enumerate(_chunks(arrays)):
        graph.add("evaluate", partial(_apply, first), shared, *keys, number=number)
    return graph.as_array("evaluate", arrays[0].chunks[0], like(meta, arrays[0]._meta), arrays)


def _apart(targets: Any, sources: Any, memory: int) -> Any:
    """Large targets that share tasks with the sources load anew, or Dask would hold them until the sources are done."""
    shared = is_dask(targets) and is_dask(sources) and targets.dask.layers.keys() & sources.dask.layers.keys()
    return clone(targets, seed=0) if shared and targets.nbytes > memory else targets


def _by_rows(arrays: list[Any], most: int) -> list[Any]:
    """Dask arrays that are cut at the same rows, and nowhere else. No chunk is longer than `most`."""
    lengths = next((array.chunks[0] for array in arrays if is_dask(array)), (len(arrays[0]),))
    pieces = [(length, -(-length // most)) for length in lengths]
    rows = tuple((length + i) // count for length, count in pieces for i in range(count)) or (0,)

    def cut(array: Any) -> da.Array:
        chunks = (rows, *((length,) for length in array.shape[1:]))
        if is_dask(array):
            return array.rechunk(chunks)
        return da.from_array(array if isinstance(array, np.ndarray) else to_host(array), chunks)

    return [None if array is None else cut(array) for array in arrays]


def _chunks(arrays: list[Any]) -> Iterator[tuple[int, int, list[Any]]]:
    """Each chunk's first row, its length, and its key in each array."""
    lengths = arrays[0].chunks[0]
    for number, (stop, rows) in enumerate(zip(accumulate(lengths), lengths, strict=True)):
        keys = [None if array is None else (array.name, number, *[0] * (array.ndim - 1)) for array in arrays]
        yield stop - rows, rows, keys


def _merge_all(graph: _Graph, job: Job, nodes: list[_Node], target_chunks: int) -> list[_Key]:
    """The summaries that together hold all sources: the root, then those that may have left the tree."""
    limit = job.summary_bytes
    spare = _SPARE_TASKS + _SPARE_TASKS_PER_CHUNK * (len(nodes) + target_chunks)
    while len(runs := _pack(nodes, limit)) < len(nodes):
        nodes = [_merge_run(graph, job, run) for run in runs]
    keys = [node.key for node in nodes]
    if job.lattice is None:
        return keys

    # From here up, whether a summary fits depends on the data.
    strays, count = [], _lane_count(job, len(keys), target_chunks, spare)
    one_by_one = target_chunks <= _FEW_TARGET_CHUNKS  # Each stray is then evaluated once anyway, and needs no lanes.
    while len(keys) > 2:
        merged = []
        for pair in zip(keys[::2], keys[1::2], strict=False):
            key = graph.add("merge", partial(_merge_present, job), *pair)
            if count or one_by_one:
                strays.append(graph.add("stray", partial(_if_oversized, limit, True), key))
                merged.append(graph.add("keep", partial(_if_oversized, limit, False), key))
            else:
                merged.append(graph.add("keep", partial(_require_fit, job, limit), key))
        keys = merged + keys[2 * len(merged) :]
    root = keys[0] if len(keys) == 1 else graph.add("merge", partial(_merge_present, job), *keys)
    if one_by_one or not strays:
        return [root, *strays]
    # Once any summary has strayed, the root follows, so that no tile is evaluated twice.
    strayed = _any_present(graph, strays)
    strays.append(graph.add("stray", partial(_only_if, True), strayed, root))
    lanes, root = Lanes(job, count), graph.add("keep", partial(_only_if, False), strayed, root)
    if len(strays) > count and len(strays) * target_chunks > spare:
        return [root, *_gather(graph, job, lanes, strays, max(int(_LANE_SHARE * job.memory), 4 * lanes.cube_bytes))]
    # With tasks to spare, a set of lanes takes no more summaries than it can hold whatever the data.
    batches = (strays[start : start + count] for start in range(0, len(strays), count))
    return [root, *(hand for batch in batches for hand in _gather(graph, job, lanes, batch, math.inf))]


def _lane_count(job: Job, summaries: int, target_chunks: int, spare: int) -> int:
    """Each lane costs a task for every summary and every chunk of targets. Long graphs have them in 3-D only."""
    if job.dims == AXES or (summaries - 2) * target_chunks <= spare or summaries + target_chunks <= _SPARE_TASKS // 2:
        return min(2 * summaries, max(_MOST_LANES, _SPARE_TASKS // (summaries + target_chunks)))
    return 0


def _gather(graph: _Graph, job: Job, lanes: Lanes, strays: list[_Key], limit: float) -> list[_Key]:
    """Hands that together hold the sources of `strays`. Each takes as many lanes as fit, so most stay empty."""
    totals: list[_Key | None] = [None] * lanes.count
    for stray in strays:
        dealt = graph.add("deal", partial(_deal_present, lanes), stray)
        totals = [
            graph.add("gather", partial(_gather_lane, job, limit, lane), dealt, each)
            for lane, each in enumerate(totals)
        ]
    hands, held = [], None
    for lane, total in enumerate(totals):
        both = graph.add("join", partial(_join_lane, job, lanes, lane), held, total)
        hands.append(graph.add("hand", itemgetter(0), both))
        held = graph.add("held", itemgetter(1), both)
    assert held is not None
    return [*hands[1:], held]


def _any_present(graph: _Graph, keys: list[_Key]) -> _Key:
    return graph.add("needed", any, [graph.add("present", bool, key) for key in keys])


def _pack(nodes: list[_Node], limit: int) -> list[list[_Node]]:
    """Runs of neighbours that fit in one summary whatever the data."""
    runs: list[list[_Node]] = []
    for node in nodes:
        if runs and len(runs[-1]) < _FAN_IN and sum(each.most_bytes for each in [*runs[-1], node]) <= limit:
            runs[-1].append(node)
        else:
            runs.append([node])
    return runs


def _merge_run(graph: _Graph, job: Job, run: list[_Node]) -> _Node:
    if len(run) == 1:
        return run[0]
    key = graph.add("merge", partial(merge, job), *(node.key for node in run))
    return _Node(key, sum(node.most_bytes for node in run))


# What follows runs on the workers.


def _merge_present(job: Job, *parts: Summary | None) -> Summary | None:
    present = [part for part in parts if part is not None]
    return merge(job, *present) if present else None


def _if_oversized(limit: int, oversized: bool, summary: Summary | None) -> Summary | None:
    return summary if summary is not None and (summary.nbytes > limit) == oversized else None


def _only_if(wanted: bool, actual: bool, summary: Summary | None) -> Summary | None:
    return summary if actual == wanted else None


def _deal_present(lanes: Lanes, summary: Summary | None) -> list[Summary] | None:
    return None if summary is None else deal(summary, lanes, np.arange(lanes.count))


def _gather_lane(
    job: Job, limit: float, lane: int, dealt: list[Summary] | None, total: Summary | None
) -> Summary | None:
    if dealt is None or not dealt[lane].blocks:
        return total
    return _require_fit(job, limit, merge(job, dealt[lane], *([total] if total else [])))


def _join_lane(
    job: Job, lanes: Lanes, lane: int, held: _Hand | None, summary: Summary | None
) -> tuple[_Hand | None, _Hand | None]:
    """The hand that is full, if `summary` does not fit in it, and the one that is held now."""
    if summary is None:
        return None, held
    chosen = np.arange(lanes.count) == lane
    if held is None or held.summary.nbytes + summary.nbytes > _HAND_SHARE * job.memory:
        return held, _Hand(summary, lanes, chosen)
    return None, _Hand(join(held.summary, summary), lanes, held.chosen | chosen)


def _require_fit(job: Job, limit: float, summary: Summary) -> Summary:
    if summary.nbytes > limit:
        raise MemoryError(
            f"the sources cover too many bandwidths for a summary of {limit:,} bytes. Raise "
            f'max_memory from {job.memory:,}, or pass method="near" to sum the pairs of chunks within reach.'
        )
    return summary


def _check_if(job: Job, first_row: int, needed: bool, points: Any, scales: Any) -> Chunk | None:
    return check_chunk(job, "target", first_row, points, scales) if needed else None


def _accumulate(job: Job, sources: Summary | _Hand | None, targets: Chunk, total: Any) -> np.ndarray | None:
    hand = _Hand(sources) if isinstance(sources, Summary) else sources
    if hand is None or not job.in_reach(hand.summary.box, targets.box):
        return total
    sums = hand.evaluate(job, targets)
    # Not in place: a task's inputs must survive it, since it may be run again.
    return sums if total is None else sums + total


def _finish(job: Job, first_row: int, root: Summary | None, total: Any, points: Any, scales: Any) -> Any:
    targets = check_chunk(job, "target", first_row, points, scales)
    if root is not None and total is None:
        return like(SummarySum(job, root).evaluate(targets, job.dtype), points)
    total = np.zeros((len(targets.points.values), *job.row_shape)) if total is None else total
    return like(np.asarray(_accumulate(job, root, targets, total), job.dtype), points)


def _itself(value: Any) -> Any:
    return value


def _apply(first_row: int, function: Callable[[Any, Any], Any], targets: Any, scales: Any) -> Any:
    with counting_from(first_row):
        return function(targets, scales)
