"""Sums over pairs: every pair in any dimension, the pairs in neighbouring cells, or those within each cloud."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda import machine
from gpufgt._cuda.runs import most_in_a_launch
from gpufgt._cuda.runtime import Kernel, blocks_for, current_card, kernel, launch, wait
from gpufgt._cuda.sums.columns import finish_arguments
from gpufgt._cuda.sums.packing import Form
from gpufgt._layouts.sums import (
    EXP2_SCALE,
    PAIR_THREADS,
    THREADS,
    WIDE_TILE,
    Buckets,
    NearCells,
    Output,
    Range,
    Weights,
)
from gpufgt._plan.pairs import pair_cost, precision_for

_MOST_REGISTER_DIMS = 8
_MOST_SHARES = 65535  # the limit of a grid's second axis
_MOST_THREAD_SOURCES = 1 << 19
"""One thread adds no more in a launch. The error bound of split sums rests on this."""
_FULL_RUN_TARGETS = 32 * PAIR_THREADS
"""With fewer targets, a thread has too few to share its sources' loads."""
_UNTILED_COST = 2
"""A pair outside `tiled_sum`, relative to one in it."""
_THREAD_COST = 256
"""Cutting a target's coordinates and finishing its sums takes float64, and so may cost as much as so many pairs."""
_NO_CELLS = (None, 1, np.zeros(9), np.zeros(9, np.int32))


@dataclass
class Packed:
    """Sources to be summed in the order `order`. They are packed once the call decides their form."""

    points: Array
    weights: Weights
    order: Array | None
    extremes: Range | None
    forms: dict[Form, Array] = field(default_factory=dict)

    def in_form(self, form: Form) -> Array:
        if form not in self.forms:
            self.forms[form] = form.pack(self.points, self.weights, self.order, WIDE_TILE)
        return self.forms[form]


def pack_sources(points: Array, weights: Weights, by_cell: Buckets | None, extremes: Range | None) -> Packed:
    return Packed(points, weights, None if by_cell is None else by_cell.order, extremes)


class _Targets(NamedTuple):
    """Some of the targets, each of which meets at most `sources_each` sources."""

    rows: slice
    sources_each: int

    @property
    def size(self) -> int:
        return self.rows.stop - self.rows.start


def _runs(rows: slice, sources_each: Callable[[slice], int], most_pairs: int, fewest: int) -> Iterator[_Targets]:
    """Halve `rows` until each run has at most `most_pairs`, or is down to the `fewest` targets."""
    run = _Targets(rows, sources_each(rows))
    if run.size * (run.sources_each + _THREAD_COST) <= most_pairs or run.size <= fewest:
        yield run
    else:
        middle = rows.start + run.size // 2
        for half in (slice(rows.start, middle), slice(middle, rows.stop)):
            yield from _runs(half, sources_each, most_pairs, fewest)


class _Sum:
    """One sum over pairs, in launches that each take at most `LAUNCH_SECONDS`.

    Targets go in runs. Where even a short run has too many pairs, its sources go in several passes.
    """

    def __init__(
        self, packed: Packed, targets: Array, bandwidth: np.ndarray, eps: float, share: float, output: Output
    ) -> None:
        self._targets, self._dims, self._columns = targets, len(bandwidth), packed.weights.columns
        self._values, self._variants, self._outputs = output.values, output.variants, len(output.factors)
        self._is_wide = self._dims > _MOST_REGISTER_DIMS
        self._group = self._columns if self._is_wide else _group_size(self._columns, output.variants)
        self._groups = blocks_for(self._columns, self._group)

        prices, card, far = machine.prices(), current_card(), Form.is_far(packed.extremes, bandwidth)
        arithmetic = precision_for(prices, eps, share, self._dims, self._outputs, output.variants > 1, far).arithmetic
        self._form = form = Form.of(arithmetic, packed.points, targets, packed.extremes, bandwidth)
        self._split = arithmetic == "split"
        self._partial = np.dtype(np.float64) if self._split else form.dtype
        self._scales = EXP2_SCALE / (bandwidth * form.factors)
        self._sources = packed.in_form(form)
        self._pitch = self._sources.shape[1]
        if output.variants > 1:
            is_slope = np.arange(self._outputs) % output.variants > 0
            output = output._replace(factors=np.where(is_slope, output.factors / EXP2_SCALE, output.factors))
        self._finish = finish_arguments(output)

        # Coordinates in parts cost nearly as much in plain float32 as in split arithmetic.
        priced = "split" if form.parts > 1 else arithmetic
        self._pair_cost = self._groups * pair_cost(prices, priced, self._dims, self._group * output.variants, far)
        self._full_card = card.multiprocessors * card.threads_per_multiprocessor
        self._is_first_launch = True
        self._cloud_sizes = len(targets), self._pitch
        """The targets and the sources of each cloud."""

    def every_pair(self) -> None:
        most = self._launch_pairs(not self._is_wide)
        fewest = min(2 * _FULL_RUN_TARGETS, math.isqrt(most))
        for run in _runs(slice(0, len(self._targets)), lambda rows: self._pitch, most, fewest):
            if self._is_wide:
                self._wide(run)
            elif run.size < PAIR_THREADS:
                self._ranged(run, _NO_CELLS, None)
            else:
                self._tiled(run)

    def cloud_pairs(self, clouds: int, sources_each: int) -> None:
        self._cloud_sizes = len(self._targets) // clouds, sources_each
        most = self._launch_pairs(False)
        fewest = min(2 * _FULL_RUN_TARGETS, math.isqrt(most))
        for run in _runs(slice(0, len(self._targets)), lambda rows: sources_each, most, fewest):
            if self._is_wide:
                self._wide(run)
            else:
                self._ranged(run, _NO_CELLS, None)

    def near_pairs(self, near: NearCells) -> None:
        cells, sources, by_cell, _ = near
        count, offsets = len(by_cell.order), cells.row_offsets()
        where = (sources.starts, cells.buckets, cells.as_array(), np.resize(offsets, 9))
        most, longest = self._launch_pairs(False), np.full(blocks_for(count, PAIR_THREADS), self._pitch)
        # Only a call that might be long waits to learn how crowded its cells are.
        if count * self._pitch > most or self._pitch > _MOST_THREAD_SOURCES:
            found = cupy.empty(len(longest), np.int32)
            arguments = (sources.starts, cells.buckets, where[-1], len(offsets), by_cell.starts, count, found)
            launch(kernel("sums/direct", "longest_runs"), len(found), PAIR_THREADS, *arguments)
            longest = found.get()

        def sources_each(rows: slice) -> int:
            blocks = slice(rows.start // PAIR_THREADS, blocks_for(rows.stop, PAIR_THREADS))
            return min(len(offsets) * int(longest[blocks].max()), self._pitch)

        # Short runs set the targets in crowded cells apart, and give each of them many threads.
        for run in _runs(slice(0, count), sources_each, most, min(PAIR_THREADS, math.isqrt(most))):
            self._ranged(run, where, by_cell.order[run.rows])

    def _launch_pairs(self, tiled: bool) -> int:
        return most_in_a_launch(1e-9 * self._pair_cost * (1 if tiled else _UNTILED_COST))

    def _passes(self, run: _Targets, slots: int, tiled: bool, threads: int, wanted: int, least: int) -> tuple[int, int]:
        """How many launches a run takes, and how many shares of its sources each of them has.

        The launch has room for `slots` targets, with `threads` for each in a share. `wanted` shares would fill
        the card, but no thread should have under `least` sources.
        """
        passes = max(1, blocks_for(slots * run.sources_each, self._launch_pairs(tiled)))
        shares = max(1, min(wanted, run.sources_each // (passes * threads * least), _MOST_SHARES))
        return max(passes, blocks_for(run.sources_each, shares * threads * _MOST_THREAD_SOURCES)), shares

    def _tiled(self, run: _Targets) -> None:
        form = self._form
        words = (self._dims * form.parts + 2 * self._group * self._variants) * form.dtype.itemsize // 4
        each = 1 if run.size < _FULL_RUN_TARGETS or words > 24 else 2 if words > 12 else 4
        blocks = blocks_for(run.size, each * PAIR_THREADS)
        # Several waves of blocks, so that the last, which leaves the card part empty, is a small share.
        wanted = 4 * self._full_card // (PAIR_THREADS * blocks * self._groups)
        passes, shares = self._passes(run, blocks * each * PAIR_THREADS, True, 1, wanted, _THREAD_COST)
        self._launch(self._kernel("tiled_sum", each), (blocks, shares), passes, run, None)

    def _ranged(self, run: _Targets, cells: tuple[Any, ...], order: Array | None) -> None:
        lanes = 1 if 8 * run.size * self._groups >= self._full_card or run.sources_each < _THREAD_COST else 32
        wanted = blocks_for(self._full_card, lanes * run.size * self._groups)
        # `sources_each` may be far too high, so a card that is well filled takes more threads only reluctantly.
        passes, shares = self._passes(run, run.size, False, lanes, wanted, 1 << 14 if lanes == 1 else _THREAD_COST)
        grid = blocks_for(lanes * run.size, PAIR_THREADS), shares
        clouds = (run.rows.start, *self._cloud_sizes)
        self._launch(self._kernel("ranged_sum"), grid, passes, run, order, *cells, clouds, order, lanes)

    def _kernel(self, name: str, *templates: int) -> Kernel:
        form = self._form
        is_round = form.parts == 1 and len(set(self._scales.tolist())) == 1
        shape = (form.dtype, self._dims, form.parts, self._split, self._group, self._variants, is_round, *templates)
        return kernel("sums/direct", name, *shape, self._targets.dtype, self._partial, self._values.dtype)

    def _launch(
        self, function: Kernel, grid: tuple[int, int], passes: int, run: _Targets, order: Array | None, *leading: Any
    ) -> None:
        """The run's targets are rows of the call's, or those that `order` lists."""
        form, shares, count, rows = self._form, grid[1], run.size, run.rows if order is None else slice(None)
        targets, values = self._targets[rows], self._values[rows]
        partials = cupy.empty((shares, self._outputs, count), self._partial) if shares * passes > 1 else None
        arguments = (*leading, self._sources, self._pitch, self._columns, targets, count)
        arguments += (form.origins, form.factors, self._scales, *self._finish, values)
        for turn in self._turns(passes, shares, partials, order, values):
            launch(function, (*grid, self._groups), PAIR_THREADS, *arguments, *turn, partials)

    def _wide(self, run: _Targets) -> None:
        form, count, targets, values = self._form, run.size, self._targets[run.rows], self._values[run.rows]
        passes, shares = self._passes(run, count, False, 1, self._full_card // count, WIDE_TILE)
        partials = cupy.empty((2 * shares, self._outputs, count), form.dtype)
        function = kernel("sums/direct", "wide_sum", form.dtype, form.parts, self._split)
        blocks = blocks_for(shares * count, PAIR_THREADS)
        clouds = (run.rows.start, *self._cloud_sizes)
        arguments = (self._sources, self._pitch, clouds, self._dims, self._columns, self._variants)
        places = (form.pack(targets, None, None, 1), count, cupy.asarray(self._scales.astype(form.dtype)))
        for turn in self._turns(passes, shares, partials, None, values):
            launch(function, blocks, PAIR_THREADS, *arguments, *places, shares, *turn, partials)

    def _turns(
        self, passes: int, shares: int, partials: Array | None, order: Array | None, values: Array
    ) -> Iterator[tuple[int, int]]:
        """The `first_share` and `all_shares` of each pass. After each, `partials` is added up."""
        earlier = cupy.zeros(partials.shape[1:]) if partials is not None and passes > 1 else None
        for done in range(passes):
            if not self._is_first_launch:
                wait()  # Ctrl-C lands here.
            self._is_first_launch = False
            yield done * shares, passes * shares
            if partials is not None:
                rows, outputs, count = partials.shape
                lanes = 32 if rows >= 256 else 1
                launch(
                    kernel("sums/direct", "sum_shares", partials.dtype, values.dtype),
                    blocks_for(lanes * outputs * count, THREADS),
                    THREADS,
                    *(partials, rows, lanes, earlier, order, count, outputs, *self._finish, values),
                )


def _group_size(columns: int, variants: int) -> int:
    """Columns share their exponentials in groups, as far as registers allow."""
    most = max(1, min(8, 16 // variants))
    return blocks_for(columns, blocks_for(columns, most))


def sum_pairs(
    packed: Packed, targets: Array, near: NearCells | None, bandwidth: np.ndarray, eps: float, output: Output
) -> None:
    sums = _Sum(packed, targets, bandwidth, eps, near.rounding_share if near else 1.0, output)
    return sums.near_pairs(near) if near else sums.every_pair()


def sum_clouds(packed: Packed, targets: Array, clouds: int, bandwidth: np.ndarray, eps: float, output: Output) -> None:
    if len(bandwidth) > _MOST_REGISTER_DIMS:
        packed = _in_whole_tiles(packed, clouds)
    _Sum(packed, targets, bandwidth, eps, 1.0, output).cloud_pairs(clouds, len(packed.points) // clouds)


def _in_whole_tiles(packed: Packed, clouds: int) -> Packed:
    """`wide_sum` takes its sources a tile at a time, so each cloud is filled up with sources of no weight."""
    count, weights = len(packed.points) // clouds, packed.weights
    if not (missing := -count % WIDE_TILE):
        return packed

    def filled(rows: Array) -> Array:
        longer = cupy.zeros((clouds, count + missing, rows.shape[1]), rows.dtype)
        longer[:, :count] = rows.reshape(clouds, count, -1) if len(rows) > 1 else rows
        return longer.reshape(-1, rows.shape[1])

    return Packed(filled(packed.points), weights._replace(values=filled(weights.values)), None, packed.extremes)
