"""Points too sparse to share boxes: each writes to the lattice, or reads from it, by itself."""

import math
from typing import NamedTuple

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.simd import aligned, exp2, fma, item, load, put, rough_exp2, store
from gpufgt._cpu.sums import translate
from gpufgt._cpu.sums.jobs import patches_by_piece
from gpufgt._layouts.sums import Grid, Neighbourhood, Output, Tiles, Weights
from gpufgt._threads import run_jobs

_RUN = 32
"""Points whose factors are made together."""
_SPAN = 32
"""Room for the 2 * pad lattice points that a point touches on one axis."""
_AXIS = _RUN * _SPAN
_SLOPES = 3 * _AXIS
_PIECE_POINTS = 1 << 16
_FLUSH_POINTS = 8 * _RUN
_ROUGH_EPS = {4: 5e-4, 8: 1e-6}
"""By item size: the `eps` from which six rough exponentials in a product cost under a tenth of it."""


class _Factors(NamedTuple):
    """A grid as `_fill_factors` takes it, with one thread's buffers."""

    step: np.ndarray
    span: int
    spacing: float
    precise: bool
    ladder: np.ndarray
    """Where the lattice points around a point lie, scaled. Lanes past the last are so far away that they give 0."""
    fractions: np.ndarray
    firsts: np.ndarray
    """(axis, point): the first lattice point that each touches."""
    values: np.ndarray
    """(axis, point, lattice point): `exp(-gap^2)`, and then the same for its slope."""

    @classmethod
    def of(cls, grid: Grid) -> "_Factors":
        lattice, dtype = grid.lattice, grid.lattice.dtype
        spacing, span = lattice.spacing * math.sqrt(math.log2(math.e)), 2 * lattice.pad
        ladder, values = np.full(_SPAN, 1e4, dtype), aligned(2 * _SLOPES, dtype)
        ladder[:span] = spacing * np.arange(-lattice.pad, lattice.pad)
        values[lattice.dims * _AXIS : _SLOPES : _SPAN] = 1
        precise, firsts = lattice.eps < _ROUGH_EPS[dtype.itemsize], np.zeros(3 * _RUN, np.int32)
        return cls(grid.step, span, spacing, precise, ladder, np.empty(_RUN, dtype), firsts, values)


def _jobs(tiles: Tiles, grid: Grid) -> list[slice]:
    lattice, size = grid.lattice, math.prod(grid.lattice.patch_shape)
    work = size + tiles.counts.mean() * (2 * lattice.pad + 8) ** lattice.dims
    each = max(1, min(int(1e7 / work), (1 << 17) // size))
    return [slice(start, start + each) for start in range(0, len(tiles.coords), each)]


def _with_slack(count: int, columns: int, grid: Grid) -> np.ndarray:
    """Flat room for patches. Rows go four at a time, and those past the span meet factors of zero."""
    planes, rows, row = grid.lattice.patch_shape
    return aligned((count * columns * planes * rows + 4) * row, grid.lattice.dtype)


@inline
def _fill_factors(
    points: np.ndarray,
    order: np.ndarray,
    start: int,
    count: int,
    origins: np.ndarray,
    tile: int,
    variants: int,
    step: np.ndarray,
    span: int,
    spacing: float,
    precise: bool,
    ladder: np.ndarray,
    fractions: np.ndarray,
    firsts: np.ndarray,
    values: np.ndarray,
) -> None:
    dims, width = points.shape[1], simd.lanes(values)
    for axis in range(dims):
        origin, size = simd.splat(step, -origins[tile, axis]), step[axis]
        for i in range(0, count, 4):
            place = fma(fma(origin, size, simd.gather(points, order, start + i, dims, axis)), 1 / size, 0.5)
            place = simd.minimum(simd.maximum(place, 0), 1e6)  # Lanes past the last point may hold anything.
            first = simd.floor(place)
            store(firsts, axis * _RUN + i, first)
            store(fractions, i, (place - first - 1) * spacing)
        for g in range(0, span, width):
            rungs = load(ladder, g)
            for i in range(0, count, 4):
                at, four = axis * _AXIS + i * _SPAN + g, fours.items(fractions, i, 1)
                fours.store(values, at, _SPAN, fours.less_squares(fours.zeros(values), four, rungs))
            for at in range(axis * _AXIS + g, axis * _AXIS + count * _SPAN, 4 * _SPAN):
                e0, e1, e2, e3 = fours.load(values, at, _SPAN)
                if precise:
                    fours.store(values, at, _SPAN, (exp2(e0), exp2(e1), exp2(e2), exp2(e3)))
                else:
                    fours.store(values, at, _SPAN, (rough_exp2(e0), rough_exp2(e1), rough_exp2(e2), rough_exp2(e3)))
            for i in range(count if variants > 1 else 0):
                at, gap = axis * _AXIS + i * _SPAN + g, rungs - item(fractions, i)
                store(values, _SLOPES + at, load(values, at) * gap * (2 * math.sqrt(math.log(2))))


def spread_lone(points: np.ndarray, weights: Weights, grid: Grid, tiles: Tiles) -> np.ndarray:
    scales = weights.scales * grid.lattice.height**grid.lattice.dims
    sources = (frozen(points), frozen(weights.values), weights.row_stride, scales)

    def fill(pieces: Tiles, patches: np.ndarray) -> None:
        origins, jobs = grid.origins(pieces.coords), _jobs(pieces, grid)

        def spread_run(job: int, own: tuple[tuple[object, ...], np.ndarray]) -> None:
            _spread(*sources, *pieces.select(jobs[job])[1:4], origins[jobs[job]], *own, patches[jobs[job]])

        run_jobs(spread_run, len(jobs), lambda: (tuple(_Factors.of(grid)), _with_slack(1, weights.columns, grid)))

    return patches_by_piece(tiles, _PIECE_POINTS, weights.columns, grid, fill)


@bare
def _spread(
    points: np.ndarray,
    weights: np.ndarray,
    weight_stride: int,
    scales: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    order: np.ndarray,
    origins: np.ndarray,
    factors: tuple,
    subtotal: np.ndarray,
    patches: np.ndarray,
) -> None:
    (tiles, columns, planes, rows, row), width = patches.shape, simd.lanes(patches)
    span, firsts, values, size = factors[1], factors[6], factors[7], planes * rows * row
    span_y, span_z = span if rows > 1 else 1, span if planes > 1 else 1
    for tile in range(tiles):
        for start in range(starts[tile], stops[tile], _RUN):
            count = stops[tile] - start if stops[tile] - start < _RUN else _RUN
            _fill_factors(points, order, start, count, origins, tile, 1, *factors)
            for column in range(columns):
                for i in range(count):
                    ahead = item(order, start + i + _RUN)
                    simd.prefetch(points, ahead * points.shape[1])
                    simd.prefetch(weights, ahead * weight_stride)
                    weight = item(weights, item(order, start + i) * weight_stride + column) * item(scales, column)
                    line = item(firsts, 2 * _RUN + i) * rows + item(firsts, _RUN + i)
                    corner, z = column * size + line * row + item(firsts, i), 0
                    while z < span_z:
                        scale, g = simd.splat(values, weight * item(values, 2 * _AXIS + i * _SPAN + z)), 0
                        while g < span:
                            along_x, at, y = scale * load(values, i * _SPAN + g), corner + g, 0
                            while y < span_y:
                                simd.short_loop()
                                along_y = fours.items(values, _AXIS + i * _SPAN + y, 1)
                                sums = fours.add_products(fours.load(subtotal, at, row), along_y, along_x)
                                fours.store(subtotal, at, row, sums)
                                at, y = at + 4 * row, y + 4
                            g += width
                        corner, z = corner + rows * row, z + 1
            if (stops[tile] - start - 1) % _FLUSH_POINTS < _RUN:
                for g in range(0, columns * size, width):
                    at = tile * columns * size + g
                    store(patches, at, load(patches, at) + load(subtotal, g))
                    store(subtotal, g, simd.splat(subtotal, 0))


def read_lone(around: Neighbourhood, points: np.ndarray, grid: Grid, tiles: Tiles, output: Output) -> None:
    pieces, owner = tiles.split(_PIECE_POINTS)
    around = [(patches, neighbours[owner]) for patches, neighbours in around]
    origins, jobs, lattice = grid.origins(pieces.coords), _jobs(pieces, grid), grid.lattice
    shape = (len(output.factors) // output.variants, *lattice.patch_shape)
    output = output._replace(factors=output.factors * lattice.height**lattice.dims)

    def read_run(job: int, own: tuple[tuple[object, ...], np.ndarray]) -> None:
        (factors, room), run = own, pieces.select(jobs[job])
        gathered = room[: len(run.coords) * math.prod(shape)].reshape(-1, *shape)
        translate.gather(around, jobs[job], lattice, gathered)
        places = (run.starts, run.stops, run.order, origins[jobs[job]])
        _read(frozen(points), *places, factors, room, gathered.shape, *output)

    most = min(jobs[0].stop, len(origins))
    run_jobs(read_run, len(jobs), lambda: (tuple(_Factors.of(grid)), _with_slack(most, shape[0], grid)))


@bare
def _read(
    points: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    order: np.ndarray,
    origins: np.ndarray,
    factors: tuple,
    gathered: np.ndarray,
    shape: tuple[int, ...],
    results: np.ndarray,
    variants: int,
    scales: np.ndarray,
    floors: np.ndarray,
) -> None:
    (tiles, columns, planes, rows, row), width = shape, simd.lanes(gathered)
    span, firsts, values, outputs = factors[1], factors[6], factors[7], len(scales)
    span_y, span_z, zero = span if rows > 1 else 1, span if planes > 1 else 1, simd.splat(gathered, 0)
    for tile in range(tiles):
        for start in range(starts[tile], stops[tile], _RUN):
            count = stops[tile] - start if stops[tile] - start < _RUN else _RUN
            _fill_factors(points, order, start, count, origins, tile, variants, *factors)
            for output in range(outputs):
                # A derivative takes the slopes on its own axis.
                variant, first = output % variants, (tile * columns + output // variants) * planes
                xs, ys = _SLOPES * (variant == 1), _AXIS + _SLOPES * (variant == 2)
                zs, scale, floor = 2 * _AXIS + _SLOPES * (variant == 3), scales[output], floors[output]
                for i in range(count):
                    ahead = item(order, start + i + _RUN)
                    simd.prefetch(points, ahead * points.shape[1])
                    simd.prefetch(results, ahead * outputs)
                    line = (first + item(firsts, 2 * _RUN + i)) * rows + item(firsts, _RUN + i)
                    corner, total, z = line * row + item(firsts, i), zero, 0
                    while z < span_z:
                        along_xy, g = zero, 0
                        while g < span:
                            along_y, at, y = zero, corner + g, 0
                            while y < span_y:
                                simd.short_loop()
                                four = fours.items(values, ys + i * _SPAN + y, 1)
                                along_y += fours.dot(fours.load(gathered, at, row), four)
                                at, y = at + 4 * row, y + 4
                            along_xy = fma(along_y, load(values, xs + i * _SPAN + g), along_xy)
                            g += width
                        total = fma(along_xy, item(values, zs + i * _SPAN + z), total)
                        corner, z = corner + rows * row, z + 1
                    value, at = simd.total(total) * scale, item(order, start + i) * outputs + output
                    put(results, at, item(results, at) + (value if value > floor else floor))
