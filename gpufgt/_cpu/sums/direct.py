"""Sums over pairs: every pair in any dimension, the pairs in neighbouring cells, or those within each cloud.

Targets go through in groups that lie close together. Sources are copied, a block at a time, relative to the
group's first target and scaled, so float32 serves however far from zero the data lie.
"""

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.simd import exp2, item, load, put, rough_exp2, splat, store
from gpufgt._cpu.sums.partition import IN_ORDER, SLACK
from gpufgt._layouts.sums import EXP2_SCALE, Buckets, NearCells, Output, Range, Weights
from gpufgt._plan.lattice import working_dtype
from gpufgt._threads import run_chunks

_GROUP = 128
_AHEAD = 48
_BLOCK = 512
_PITCH = _BLOCK + 24
_FAR = 1e15
"""Scaled coordinates are clamped here, where their squares are still finite and their kernels exactly 0."""
_ROUGH_DOUBLE_EPS = 1e-7
_OWN_BUCKET = np.zeros(0, np.int64)


def pack_sources(points: np.ndarray, weights: Weights, by_cell: Buckets | None, extremes: Range | None) -> np.ndarray:
    """float64 rows of coordinates, then of scaled weights. This one form serves any `extremes`."""
    count = len(points) if by_cell is None else len(by_cell.order) - SLACK
    packed = np.empty((points.shape[1] + weights.columns, count + 4))
    order = IN_ORDER if by_cell is None else by_cell.order
    sources = (frozen(points), frozen(weights.values), weights.row_stride, weights.scales, order)
    run_chunks(lambda start, stop: _pack(*sources, start, stop, packed), count, 1 << 15)
    return packed


@bare
def _pack(
    points: np.ndarray,
    weights: np.ndarray,
    weight_stride: int,
    scales: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    packed: np.ndarray,
) -> None:
    dims, pitch = points.shape[1], packed.shape[1]
    for i in range(start, stop):
        row = i
        if len(order):
            row, ahead = item(order, i), item(order, i + SLACK - 1)
            simd.prefetch_row(points, ahead, dims)
            simd.prefetch_row(weights, ahead, weight_stride)
        for axis in range(dims):
            put(packed, axis * pitch + i, item(points, row * dims + axis))
        for column in range(len(scales)):
            put(packed, (dims + column) * pitch + i, item(weights, row * weight_stride + column) * item(scales, column))


def sum_pairs(
    packed: np.ndarray, targets: np.ndarray, near: NearCells | None, bandwidth: np.ndarray, eps: float, output: Output
) -> None:
    if not near:
        return sum_clouds(packed, targets, 1, bandwidth, eps, output)
    offsets, source_starts = near.cells.row_offsets(), near.sources.starts
    # Jobs are sized for the most crowded place, with a little for each target's own upkeep.
    sources_each = min(3 * len(offsets) * int(np.diff(source_starts).max()), packed.shape[1]) + 100
    sum_buckets(packed, source_starts, sources_each, targets, near.targets, offsets, bandwidth, eps, output)


def sum_clouds(
    packed: np.ndarray, targets: np.ndarray, clouds: int, bandwidth: np.ndarray, eps: float, output: Output
) -> None:
    """Each cloud is a bucket with no neighbours."""
    count, target_count = (packed.shape[1] - 4) // clouds, len(targets) // clouds
    starts = np.arange(0, clouds * count + 1, count, dtype=np.int32)
    by_cloud = Buckets(IN_ORDER, np.arange(0, len(targets) + 1, target_count, dtype=np.int32))
    sum_buckets(packed, starts, count + 20, targets, by_cloud, _OWN_BUCKET, bandwidth, eps, output)


def sum_buckets(
    packed: np.ndarray,
    source_starts: np.ndarray,
    sources_each: int,
    targets: np.ndarray,
    by_cell: Buckets,
    offsets: np.ndarray,
    bandwidth: np.ndarray,
    eps: float,
    output: Output,
) -> None:
    """Write each target's sum over the runs of three buckets at `offsets` from its own, about `sources_each` in all."""
    dtype, count, rows = working_dtype(eps), int(by_cell.starts[-1]), len(packed)
    # Rounding a coordinate moves the sum by at most 2.5 P for each bandwidth that it moves the point.
    radius = EXP2_SCALE * 0.1 * eps / (2.5 * 2.0 ** (-23 if dtype.itemsize == 4 else -52))
    settings = (frozen(targets), *by_cell, offsets, EXP2_SCALE / bandwidth, radius, eps < _ROUGH_DOUBLE_EPS, *output)

    def sum_chunk(start: int, stop: int) -> None:
        buffer = simd.aligned((rows + 4) * _PITCH + len(bandwidth) * (_GROUP + 4), dtype, zeroed=False)
        sums = np.empty(2 * len(output.factors) * (_GROUP + 4))
        _sum_buckets(packed, source_starts, *settings, start, stop, buffer, sums, np.empty(2 * _GROUP, np.int64))

    # Jobs are long enough to pay for a thread, and short enough for Ctrl-C.
    work = sources_each * (rows + 6) * dtype.itemsize
    jobs = max(count * work >> 31, min(32, count * work >> 23))
    run_chunks(sum_chunk, count, max(16, -(-count // (jobs + jobs % 2 or 1))))


@inline
def _add(sums: np.ndarray, at: int, more: simd.Vector) -> None:
    """Compensated addition to four sums, whose carries lie one row further on."""
    before = load(sums, at)
    more = more - load(sums, at + _GROUP + 4)
    after = before + more
    store(sums, at + _GROUP + 4, (after - before) - more)
    store(sums, at, after)


@inline
def _sum_four(
    buffer: np.ndarray, filled: int, first: int, dims: int, columns: int, variants: int, precise: bool, sums: np.ndarray
) -> None:
    """Add `filled` buffered sources to the sums of four of the group, from `first` on.

    `buffer` holds rows of source coordinates, of weights and of four targets' kernels, and then the targets.
    """
    width, zeros = simd.lanes(buffer), fours.zeros(buffer)
    weights, kernels = dims * _PITCH, (dims + columns) * _PITCH
    targets = kernels + 4 * _PITCH + first
    # The exponents first and the exponentials after: short chains of dependent steps overlap better.
    for axis in range(0, dims, 2):
        other = axis + (axis + 1 < dims)
        xs = fours.items(buffer, targets + axis * (_GROUP + 4), 1)
        ys = fours.items(buffer, targets + other * (_GROUP + 4), 1)
        i = 0
        while i < filled:
            simd.short_loop()
            exponents = fours.load(buffer, kernels + i, _PITCH) if axis else zeros
            exponents = fours.less_squares(exponents, xs, load(buffer, axis * _PITCH + i))
            if other != axis:
                exponents = fours.less_squares(exponents, ys, load(buffer, other * _PITCH + i))
            fours.store(buffer, kernels + i, _PITCH, exponents)
            i += width
    totals, i = zeros, 0
    while i < filled:
        k0, k1, k2, k3 = fours.load(buffer, kernels + i, _PITCH)
        if precise:
            values = exp2(k0), exp2(k1), exp2(k2), exp2(k3)
        else:
            values = rough_exp2(k0), rough_exp2(k1), rough_exp2(k2), rough_exp2(k3)
        if columns * variants > 1:
            fours.store(buffer, kernels + i, _PITCH, values)
        totals = fours.add_products(totals, values, load(buffer, weights + i))
        i += width
    _add(sums, first, simd.totals(*totals))
    for output in range(1, columns * variants):
        column, axis = output // variants, output % variants - 1
        totals, i = zeros, 0
        while i < filled:
            simd.short_loop()
            k0, k1, k2, k3 = fours.load(buffer, kernels + i, _PITCH)
            if axis >= 0:
                source = load(buffer, axis * _PITCH + i)
                t0, t1, t2, t3 = fours.items(buffer, targets + axis * (_GROUP + 4), 1)
                k0, k1, k2, k3 = (k0 * (source - t0), k1 * (source - t1), k2 * (source - t2), k3 * (source - t3))
            totals = fours.add_products(totals, (k0, k1, k2, k3), load(buffer, weights + column * _PITCH + i))
            i += width
        _add(sums, 2 * output * (_GROUP + 4) + first, simd.totals(*totals))


@bare
def _sum_buckets(
    packed: np.ndarray,
    source_starts: np.ndarray,
    targets: np.ndarray,
    order: np.ndarray,
    target_starts: np.ndarray,
    offsets: np.ndarray,
    scales: np.ndarray,
    radius: float,
    precise: bool,
    values: np.ndarray,
    variants: int,
    factors: np.ndarray,
    floors: np.ndarray,
    start: int,
    stop: int,
    buffer: np.ndarray,
    sums: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Write the results of the targets `order[start:stop]`.

    No `order` means in order. With no `offsets`, a target meets the sources of its own bucket alone.
    """
    dims, outputs, pitch, buckets = len(scales), len(factors), packed.shape[1], len(target_starts) - 1
    columns, placed = len(packed) - dims, (len(packed) + 4) * _PITCH
    bucket, above, waiting, none = (0, buckets, 0, 0 * dims)  # `none` is hidden from Numba's typing of literals.
    fetched = start
    while above - bucket > 1:
        middle = (bucket + above) >> 1
        bucket, above = (middle, above) if item(target_starts, middle) <= start else (bucket, middle)
    while waiting or start < stop:
        if not waiting:
            while item(target_starts, bucket + 1) <= start:
                bucket += 1
            while waiting < _GROUP and start < stop and start < item(target_starts, bucket + 1):
                put(rows, waiting, item(order, start) if len(order) else start)
                start, waiting = start + 1, waiting + 1

        # Those within `radius` of the first waiting target make the group; the rest wait for another.
        anchor, group, left = item(rows, 0) * dims, none, 0
        for i in range(waiting):
            row, distance = item(rows, i), 0.0
            for axis in range(dims):
                simd.short_loop()
                offset = np.float64(item(targets, row * dims + axis)) - item(targets, anchor + axis)
                put(buffer, placed + axis * (_GROUP + 4) + group, offset * item(scales, axis))
                distance += abs(offset * item(scales, axis))
            joins = not distance > radius
            put(rows, _GROUP + group if joins else left, row)
            group, left = group + joins, left + (not joins)
        waiting = left
        for axis in range(dims):
            simd.short_loop()
            store(buffer, placed + axis * (_GROUP + 4) + group, splat(sums, 0))
        for row in range(2 * outputs):
            for i in range(0, group, 4):
                simd.short_loop()
                store(sums, row * (_GROUP + 4) + i, splat(sums, 0))

        filled = run = first = last = wrapped = none
        while True:
            if first == last and wrapped > 0:  # The part of a run of three buckets past the end of the ring.
                first, last, wrapped = 0, item(source_starts, wrapped), 0
            elif first == last and (run < len(offsets) or run == 0):
                low = (bucket + item(offsets, run)) & (buckets - 1) if len(offsets) else bucket
                high = low + (3 if len(offsets) else 1)
                wrapped = high - buckets
                first, last = (item(source_starts, low), item(source_starts, high if wrapped < 0 else buckets))
                run += 1
            done = first == last and wrapped <= 0 and run >= len(offsets)
            count = last - first if last - first < _BLOCK - filled else _BLOCK - filled
            if count:
                for row in range(dims + columns):
                    centre = np.float64(item(targets, anchor + row)) if row < dims else 0.0
                    scale = item(scales, row) if row < dims else 1.0
                    i = 0
                    while i < count:
                        simd.short_loop()
                        scaled = (load(packed, row * pitch + first + i) - centre) * scale
                        store(buffer, row * _PITCH + filled + i, simd.minimum(simd.maximum(scaled, -_FAR), _FAR))
                        i += 4
                first, filled = first + count, filled + count
            if filled == _BLOCK or (done and filled):
                for row in range(dims + columns):
                    simd.short_loop()
                    store(buffer, row * _PITCH + filled, splat(buffer, 0))
                for four in range(none, group, 4):
                    # Later targets are prefetched a few at a time, so that the wait hides behind the sums.
                    while len(order) and fetched < start + _AHEAD + four + 4 - group and fetched < stop:
                        simd.prefetch_row(targets, item(order, fetched), dims)
                        simd.prefetch(values, item(order, fetched) * outputs)
                        fetched += 1
                    _sum_four(buffer, filled, four, dims, columns, variants, precise, sums)
                filled = 0
            if done:
                break

        for output in range(outputs):
            factor = item(factors, output) / (EXP2_SCALE if output % variants else 1.0)
            for i in range(group):
                simd.short_loop()
                value = item(sums, 2 * output * (_GROUP + 4) + i) * factor
                put(values, item(rows, _GROUP + i) * outputs + output, value)
