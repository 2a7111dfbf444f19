"""Points too sparse to share boxes: each writes to the lattice, or reads from it, by itself."""

import math

import numpy as np

from gpufgt._cpu import simd, translate
from gpufgt._cpu.expansion import patches_by_piece, zero_patches
from gpufgt._cpu.jit import bare, frozen
from gpufgt._cpu.partition import SLACK
from gpufgt._cpu.simd import aligned, fma, item, load, put, splat, store
from gpufgt._cpu.threads import run_chunks
from gpufgt._plan.layout import Grid, Neighbourhood, Output, Tiles, Weights

_RUN = 16
"""Points whose factors are made together, so that their exponentials overlap in the pipeline."""
_ROW = 40
"""Room for the 2 * pad lattice points that a point touches on one axis, and for their alignment."""
_SLOPES = 3 * _RUN * _ROW
_PIECE_POINTS = 1 << 16
_FLUSH_POINTS = 16 * _RUN
_LANE_NUMBERS = _SLOPES * 2
_ROUGH_EPS = {4: 5e-4, 8: 1e-6}
"""By item size: the `eps` from which six rough exponentials in a product cost under a tenth of it."""

_Geometry = tuple[np.ndarray, int, float, bool, np.ndarray, np.ndarray]


def _geometry(grid: Grid) -> _Geometry:
    """The last arguments of `_factors`, with one thread's buffers."""
    lattice = grid.lattice
    factors = aligned(_LANE_NUMBERS + 8, lattice.dtype)
    factors[lattice.dims * _RUN * _ROW : _SLOPES : _ROW] = 1
    factors[_LANE_NUMBERS:] = np.arange(8)
    precise = lattice.eps < _ROUGH_EPS[lattice.dtype.itemsize]
    return grid.step, lattice.pad, lattice.spacing, precise, factors, np.zeros(3 * _RUN, np.int64)


def _tiles_per_job(tiles: Tiles, grid: Grid) -> int:
    lattice = grid.lattice
    work = math.prod(lattice.patch_shape) + tiles.counts.mean() * (2 * lattice.pad + 8) ** lattice.dims
    return max(1, min(int(1e7 / work), (1 << 16) // math.prod(lattice.patch_shape)))


@bare
def _factors(
    points: np.ndarray,
    order: np.ndarray,
    start: int,
    count: int,
    origins: np.ndarray,
    tile: int,
    variants: int,
    step: np.ndarray,
    pad: int,
    spacing: float,
    precise: bool,
    factors: np.ndarray,
    firsts: np.ndarray,
) -> None:
    """For each axis and point: the first of its nearest lattice points, and `exp(-gap^2)` at each of them.

    Along x the factors start up to a vector earlier, so that patches are read and written in aligned vectors.
    """
    dims, width, scale = points.shape[1], simd.lanes(factors), spacing * math.sqrt(math.log2(math.e))
    ladder = load(factors, _LANE_NUMBERS)
    for axis in range(dims):
        origin, size, inverse = -origins[tile, axis], step[axis], 1 / step[axis]
        for i in range(count):
            place = fma(origin, size, item(points, item(order, start + i) * dims + axis)) * inverse + 0.5
            first = int(place)
            lead = first & (width - 1) if axis == 0 else 0
            put(firsts, axis * _RUN + i, first)
            steps, at = ladder - (pad + lead), (axis * _RUN + i) * _ROW
            end, fraction = at + lead + 2 * pad, splat(factors, place - first - 1)
            while at < end:
                simd.short_loop()
                gap = (steps - fraction) * scale
                half = simd.exp2(gap * (0 - gap)) if precise else simd.rough_exp2(gap * (0 - gap))
                store(factors, at, half)
                if variants > 1:
                    store(factors, _SLOPES + at, gap * half * (2 * spacing / scale))
                steps, at = steps + width, at + width


def spread(points: np.ndarray, weights: Weights, grid: Grid, tiles: Tiles) -> np.ndarray:
    """The patch of each tile, source by source."""
    scales = weights.scales * grid.lattice.height**grid.lattice.dims
    sources = (frozen(points), frozen(weights.values), weights.row_stride, scales)

    def fill(pieces: Tiles, patches: np.ndarray) -> None:
        origins = grid.origins(pieces.coords)

        def spread_run(start: int, stop: int) -> None:
            run, subtotal = slice(start, stop), aligned(patches[0].size, patches.dtype)
            _spread(*sources, *pieces.select(run)[1:], origins[run], _geometry(grid), subtotal, patches[run])

        run_chunks(spread_run, len(origins), _tiles_per_job(pieces, grid))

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
    geometry: _Geometry,
    subtotal: np.ndarray,
    patches: np.ndarray,
) -> None:
    (tiles, columns, planes, rows, row), width = patches.shape, simd.lanes(patches)
    (_, pad, _, _, factors, firsts), size = geometry, planes * rows * row
    span_y, span_z = 2 * pad if rows > 1 else 1, 2 * pad if planes > 1 else 1
    for tile in range(tiles):
        for start in range(starts[tile], stops[tile], _RUN):
            count = stops[tile] - start if stops[tile] - start < _RUN else _RUN
            _factors(points, order, start, count, origins, tile, np.int64(1), *geometry)
            for i in range(count):
                ahead = item(order, start + i + SLACK - 1)
                simd.prefetch_row(points, ahead, points.shape[1])
                simd.prefetch_row(weights, ahead, weight_stride)
                lead, along_y = item(firsts, i) & (width - 1), (_RUN + i) * _ROW
                corner = (
                    (item(firsts, 2 * _RUN + i) * rows + item(firsts, _RUN + i)) * row
                    + item(firsts, i)
                    - lead
                )
                for column in range(columns):
                    weight = item(weights, item(order, start + i) * weight_stride + column) * item(
                        scales, column
                    )
                    for z in range(span_z):
                        scale, g = splat(factors, weight) * item(factors, (2 * _RUN + i) * _ROW + z), 0
                        while g < lead + 2 * pad:
                            along_x = scale * load(factors, i * _ROW + g)
                            at = column * size + corner + z * rows * row + g
                            for y in range(span_y):
                                simd.short_loop()
                                store(
                                    subtotal, at, fma(along_x, item(factors, along_y + y), load(subtotal, at))
                                )
                                at += row
                            g += width
            if (stops[tile] - start - 1) % _FLUSH_POINTS < _RUN:
                for g in range(0, columns * size, width):
                    simd.short_loop()
                    at = tile * columns * size + g
                    store(patches, at, load(patches, at) + load(subtotal, g))
                    store(subtotal, g, splat(subtotal, 0))


def read(around: Neighbourhood, points: np.ndarray, grid: Grid, tiles: Tiles, output: Output) -> None:
    """Add the lattice's value at each target in `tiles` to its result."""
    pieces, owner = tiles.split(_PIECE_POINTS)
    around = [(patches, neighbours[owner]) for patches, neighbours in around]
    origins, columns = grid.origins(pieces.coords), len(output.factors) // output.variants
    output = output._replace(factors=output.factors * grid.lattice.height**grid.lattice.dims)

    def read_run(start: int, stop: int) -> None:
        run, gathered = slice(start, stop), zero_patches(stop - start, columns, grid)
        translate.gather(around, run, grid.lattice, gathered)
        _read(frozen(points), *pieces.select(run)[1:], origins[run], _geometry(grid), gathered, *output)

    run_chunks(read_run, len(origins), _tiles_per_job(pieces, grid))


@bare
def _read(
    points: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    order: np.ndarray,
    origins: np.ndarray,
    geometry: _Geometry,
    gathered: np.ndarray,
    values: np.ndarray,
    variants: int,
    results: np.ndarray,
    floors: np.ndarray,
) -> None:
    (tiles, columns, planes, rows, row), width = gathered.shape, simd.lanes(gathered)
    (_, pad, _, _, factors, firsts), size, zero = geometry, planes * rows * row, splat(gathered, 0)
    # Rows go two at a time; in one dimension the second is the first again, with a factor of zero.
    span_y, span_z, next_row = 2 * pad if rows > 1 else 1, 2 * pad if planes > 1 else 1, row * (rows > 1)
    for tile in range(tiles):
        for start in range(starts[tile], stops[tile], _RUN):
            count = stops[tile] - start if stops[tile] - start < _RUN else _RUN
            _factors(points, order, start, count, origins, tile, variants, *geometry)
            for i in range(count):
                ahead = item(order, start + i + SLACK - 1)
                simd.prefetch_row(points, ahead, points.shape[1])
                simd.prefetch_row(values, ahead, columns * variants)
                lead, result = item(firsts, i) & (width - 1), item(order, start + i) * columns * variants
                corner = (
                    (item(firsts, 2 * _RUN + i) * rows + item(firsts, _RUN + i)) * row
                    + item(firsts, i)
                    - lead
                )
                for column in range(columns):
                    for variant in range(variants):
                        # A derivative takes the slopes on its own axis.
                        along_x = i * _ROW + _SLOPES * (variant == 1)
                        along_y = (_RUN + i) * _ROW + _SLOPES * (variant == 2)
                        along_z, total = (2 * _RUN + i) * _ROW + _SLOPES * (variant == 3), zero
                        for z in range(span_z):
                            g = 0
                            while g < lead + 2 * pad:
                                at = (tile * columns + column) * size + corner + z * rows * row + g
                                even, odd, y = zero, zero, 0
                                while y < span_y:
                                    simd.short_loop()
                                    even = fma(load(gathered, at), item(factors, along_y + y), even)
                                    odd = fma(
                                        load(gathered, at + next_row), item(factors, along_y + y + 1), odd
                                    )
                                    at, y = at + 2 * row, y + 2
                                total += (even + odd) * (
                                    load(factors, along_x + g) * item(factors, along_z + z)
                                )
                                g += width
                        output = column * variants + variant
                        value, floor = simd.total(total) * item(results, output), item(floors, output)
                        put(
                            values,
                            result + output,
                            item(values, result + output) + (value if value > floor else floor),
                        )
